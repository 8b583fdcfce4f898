"""Hidden sites that drive the others: each is a Markov chain, read one step back.

Each child sees one through its cavity: its distribution given all the data but that child's own
status at that step. The child's likelihood is linear in the cavity, so a hidden site is fitted and
tested like any other parent, and cannot explain a cell by having seen it.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from plait import progress
from plait.data.coded import Coded
from plait.infer.engine import infer
from plait.learn.optimize import k_means
from plait.learn.regression.mixture import TransitionMixture
from plait.learn.regression.score_test import whitener_of
from plait.learn.regression.screening import principal_axes
from plait.learn.select.knowledge import Knowledge
from plait.learn.select.links.granger import TargetRegression
from plait.learn.select.links.search import TestedLinks, find_links, rough_links
from plait.learn.select.links.series import Series
from plait.learn.select.links.shortlist import Candidates
from plait.model.history import History
from plait.model.lower import lower
from plait.model.rules import Table
from plait.model.site import Site
from plait.plan.verbs import Verb
from plait.threads import serial_blas

Structure = Mapping[int, Sequence[tuple[int, int]]]  # each target's (source, lag) parents

_MAX_ROUNDS = 60
_SETTLED = 1e-5  # nats per cell and round
_STEPS = 3  # of each child in a round: with many, all would make up for the same weakness
_FLOOR = 1e-6
_SMOOTHING = 0.3  # of the first guess, so that EM can still change any step's status
_LIKENESS = 0.5  # of the most driven site's closest companion, for another to join their group


def learn_hidden_sites(
    table: Coded,
    sizes: Mapping[int, int],
    lags: int | None,
    knowledge: Knowledge,
    alpha: float,
    seed: int,
    executor: Any = None,
) -> tuple[TestedLinks, np.ndarray]:
    """The links once the sources in `sizes` are learned, and a `(rows, hidden)` draw of those.

    A hidden site is looked for twice: in what the sites' own pasts leave unexplained, and in what
    their links do, since false links can hide it and true ones can pass for it.
    """
    rng = np.random.default_rng(seed)
    between_sites = np.zeros_like(knowledge.allowed)
    between_sites[:, : len(table.schema.sites)] = ~table.schema.is_input & ~table.schema.is_trait
    alone = Knowledge(knowledge.allowed & ~between_sites, knowledge.required & ~between_sites)
    with serial_blas():
        search = _Search(Series.of(table), lags or 1, executor)
        starts = [search(alone, {}), search(knowledge, {})]
        linked = any(len(parents) > 1 for parents in starts[1].structure.values())
        attempts = (
            _Attempt(search, knowledge, start, order, rng)
            for order in _orders(sizes)
            for start in starts[: 1 + linked]
        )
        best = max(attempts, key=lambda attempt: attempt.score)
        best.drop_idle()
    found = find_links(table, lags, best.knowledge, alpha, seed, executor, best.cavities)
    return found, np.column_stack([best.chains[latent].draw(rng) for latent in sizes])


def _orders(sizes: Mapping[int, int]) -> list[dict[int, int]]:
    """The first to be learned takes the clearest pattern, so each size gets that turn."""
    firsts = {size: latent for latent, size in sizes.items()}
    return [{latent: size, **sizes} for size, latent in firsts.items()]


class _Searched(NamedTuple):
    knowledge: Knowledge
    outcomes: dict[int, TargetRegression]
    structure: Structure  # each site's last status, and its links


@dataclass(frozen=True, eq=False)
class _Search:
    series: Series
    lags: int
    executor: Any
    undriven: dict[Any, "_Child"] = field(default_factory=dict)  # which no attempt changes

    def __call__(self, knowledge: Knowledge, cavities: Mapping[int, np.ndarray]) -> _Searched:
        candidates = Candidates(self.series, knowledge, self.lags, False, cavities)
        outcomes, links = rough_links(candidates, self.executor)
        structure = {target: [(target, 1)] for target in outcomes}
        for link in links:
            structure[link.target].append((link.parent.source, link.parent.lag))
        return _Searched(knowledge, outcomes, structure)


def _first_guess(residuals: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """`(size, rows)` distributions, from k-means on the residuals' principal components."""
    variances, axes = principal_axes(residuals, size - 1)
    excess = np.maximum(variances - 1, 0.01)  # over whitened noise
    points = residuals.T @ axes * np.sqrt(excess / np.maximum(variances, 1e-9))
    return (1 - _SMOOTHING) * np.eye(size)[:, k_means(points, size, rng).labels] + _SMOOTHING / size


def _closest_group(residuals: list[np.ndarray]) -> list[np.ndarray]:
    """Of several sites' residuals, those of one cause: the most driven site, and its like."""
    stacked = np.vstack(residuals)
    leading = stacked.T @ principal_axes(stacked, 1)[1]
    anchor = max(residuals, key=lambda block: np.linalg.norm(block @ leading))
    likeness = np.array([np.linalg.norm(block @ anchor.T) for block in residuals])
    least = _LIKENESS * np.sort(likeness)[-2:][0]
    return [block for block, like in zip(residuals, likeness, strict=True) if like >= least]


@dataclass
class _Stated:
    """An emission whose measurements are the log-likelihoods themselves."""

    states: int
    width: int

    def log_likelihood(self, values: np.ndarray) -> np.ndarray:
        return values

    def sample(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError


class _LatentChain:
    """One hidden site, as a model that the exact engine can smooth."""

    def __init__(self, guess: np.ndarray, starts: np.ndarray) -> None:
        size, self.starts = len(guess), starts
        pairs = guess[:, :-1] @ guess[:, 1:].T + 1
        rule = Table(["latent"], pairs / pairs.sum(1, keepdims=True))
        self.spec = lower({"latent": Site(size, rule, emission={"said": _Stated(size, size)})})
        self.evidence = np.zeros(guess.shape)  # what each row says of the row before it

    def ask(self, verb: Verb, rng: np.random.Generator | None = None) -> Any:
        said = np.ascontiguousarray(np.roll(self.evidence, -1, axis=1).T)
        codes = np.full((len(said), 1), -1, np.int32)
        coded = Coded(codes, self.starts, (said,), np.zeros((len(said), 0)))
        return infer(self.spec, coded, verb, rng=rng)

    def update(self) -> tuple[np.ndarray, float]:
        """One EM step. Returns each row's belief about the row before, and the log-likelihood."""
        answer, size = self.ask(Verb.COUNTS), len(self.evidence)
        parameters, first = self.spec.parameters.copy(), self.spec.blocks.offset[0]
        counts = answer.counts[first:].reshape(-1, size) + 1 / size
        parameters[first:] = (counts / counts.sum(1, keepdims=True)).ravel()
        self.spec = replace(self.spec, parameters=parameters)
        beliefs = np.roll(answer.marginals[:, :size].T, 1, axis=1)
        return beliefs + _FLOOR, float(answer.log_likelihoods.sum())

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return self.ask(Verb.SAMPLE, rng).paths[0, :, 0]


class _Child:
    def __init__(
        self, target: int, history: History, parents: Sequence[tuple[int, np.ndarray]]
    ) -> None:
        """`parents` has each one's source, and its `(statuses, rows)` distributions, lagged."""
        codes = history.codes(target)
        self.target, self.rows = target, np.flatnonzero((codes >= 0) & (history.positions > 0))
        blocks = [shares.take(self.rows, 1) for _, shares in parents]
        shares = history.profile(target).shares
        alike = [np.zeros((len(block), len(shares)), bool) for block in blocks]
        # A parent that is always known needs one slot, and not one for each status.
        for at, ((source, _), block) in enumerate(zip(parents, blocks, strict=True)):
            if source < len(history.table.schema.sites) and block.max(0).min(initial=1) == 1:
                blocks[at] = block.argmax(0)
        self.rule = TransitionMixture(blocks, codes[self.rows], shares, alike)
        self.rule.settle()
        self.places = {source: self.rule.slots == at for at, (source, _) in enumerate(parents)}

    def message(self, latent: int) -> np.ndarray:
        """The probability of each of the child's steps under each status of the hidden site."""
        terms, place = self.rule.terms(), self.places[latent]
        return (terms * self.rule.chances)[~place].sum(0) + terms[place]

    def refit(self) -> None:
        for _ in range(_STEPS):
            self.rule.step()

    def penalty(self) -> float:
        """Of its parameters, by BIC."""
        matrices = self.rule.matrices
        lines = sum(len(matrix) - 1 for matrix in matrices) + 1
        return (matrices[0].shape[1] - 1) * lines * np.log(len(self.rows)) / 2


class _Attempt:
    """The hidden sites that one starting structure leads to."""

    def __init__(
        self,
        search: _Search,
        knowledge: Knowledge,
        start: _Searched,
        sizes: Mapping[int, int],
        rng: np.random.Generator,
    ) -> None:
        self.history = history = search.series.table
        self.codings, self.undriven = search.series.codings, search.undriven
        self.knowledge = knowledge._replace(allowed=knowledge.allowed.copy())
        self.chains: dict[int, _LatentChain] = {}
        self.cavities: dict[int, np.ndarray] = {}
        for latent, size in sizes.items():
            found = search(start.knowledge, self.cavities) if self.cavities else start
            structure = {target: list(parents) for target, parents in found.structure.items()}
            children = [target for target in structure if knowledge.allowed[target, latent]]
            blocks = [found.outcomes[target].residuals for target in children]
            residuals = [whitener_of(block, history.rows) @ block for block in blocks]
            residuals = residuals or [np.zeros((1, history.rows), np.float32)]
            if len(self.chains) + 1 < len(sizes):  # leave the other patterns to the others
                residuals = _closest_group(residuals)
            guess = _first_guess(np.vstack(residuals), size, rng)
            sites = len(history.table.schema.sites)
            self.cavities[latent] = np.tile(guess.astype(np.float32), (sites, 1, 1))
            self.chains[latent] = _LatentChain(guess, history.table.starts)
            for target in children:
                structure[target].append((latent, 1))
            self.settle(structure)
            self.structure = search(knowledge, self.cavities).structure
            self.score = self.settle(self.structure)

    def drop_idle(self) -> None:
        """Bar each one that does not pay its way: one fitted to noise passes its own tests."""
        for latent in self.chains:
            if self.knowledge.required[:, latent].any():
                continue
            rest = {
                t: [p for p in parents if p[0] != latent] for t, parents in self.structure.items()
            }
            shared = {id(part): part for part in (self.history, self.codings, self.undriven)}
            if (score := deepcopy(self, shared).settle(rest)) >= self.score:
                self.knowledge.allowed[:, latent] = False
                self.structure, self.score = rest, score

    def child(self, target: int, parents: Sequence[tuple[int, int]]) -> _Child:
        def shares(source: int, lag: int) -> np.ndarray:
            if source in self.cavities:
                return self.cavities[source][target]
            if self.history.size(source):
                return self.history.lagged(self.history.probabilities(source), lag)
            return self.history.lagged(self.codings[source].indicators, lag)

        if (child := self.undriven.get(family := (target, frozenset(parents)))) is None:
            child = _Child(target, self.history, [(j, shares(j, lag)) for j, lag in parents])
            if child.places.keys().isdisjoint(self.chains):
                self.undriven[family] = child
        return child

    def settle(self, structure: Structure) -> float:
        """Learn the hidden sites and their children. Returns the penalised log-likelihood."""
        children = [self.child(*family) for family in structure.items()]
        driven = [child for child in children if child.places.keys() & self.chains.keys()]
        cells, objective = sum(len(child.rows) for child in driven), -np.inf
        for done in range(_MAX_ROUNDS):
            progress.report("Learning the hidden sites", done, _MAX_ROUNDS)
            gains = [self.update_cavities(latent, driven) for latent in self.chains]
            # Bethe's approximation, which is exact for one hidden site.
            previous, objective = (
                objective,
                sum(gains) + sum(c.rule.log_likelihood() for c in driven),
            )
            if abs(objective - previous) <= _SETTLED * max(cells, 1):
                break
            for child in driven:
                child.refit()
        progress.report("Learning the hidden sites", _MAX_ROUNDS, _MAX_ROUNDS)
        return sum(gains) + sum(child.rule.log_likelihood() - child.penalty() for child in children)

    def update_cavities(self, latent: int, children: list[_Child]) -> float:
        """Renew its cavities. Returns what it adds to the children's log-likelihoods."""
        chain, cavities = self.chains[latent], self.cavities[latent]
        messages = {child: child.message(latent) for child in children if latent in child.places}
        chain.evidence[:] = 0
        for child, message in messages.items():
            chain.evidence[:, child.rows] += np.log(message)
        beliefs, gain = chain.update()
        cavities[:] = beliefs / beliefs.sum(0)
        for child, message in messages.items():
            cavity = beliefs[:, child.rows] / message
            cavity /= cavity.sum(0)
            child.rule.chances[child.places[latent]] = cavity
            cavities[child.target][:, child.rows] = cavity
            gain -= np.log((cavity * message).sum(0)).sum()
        return gain

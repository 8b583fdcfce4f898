"""A mixture over sequences of statuses: a hidden group picks each site's rule and first status."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from plait.data.coded import Coded, coded_for
from plait.errors import InputError
from plait.infer.answer import Answer
from plait.infer.engine import first_beliefs, run
from plait.learn.em.driver import Effort, Outcome, stepped
from plait.learn.em.expectation import Expectation
from plait.learn.em.group_scores import Parents, ScoredGroups, scored_groups
from plait.learn.em.groups import guessed_groups, summaries
from plait.learn.em.problem import Problem
from plait.learn.em.unknowns import Values
from plait.learn.executors import spread
from plait.learn.select.knowledge import Knowledge
from plait.learn.select.links.confounding import CorrelatedPair
from plait.learn.select.links.network import link_sites
from plait.learn.select.links.search import Link, TestedLinks, find_links
from plait.learn.select.links.strength import Effect
from plait.learn.settings import (
    MIXTURE_DRAWN_CELLS,
    MIXTURE_PARENTS,
    MIXTURE_REDRAWS,
    MIXTURE_ROW_CASES,
    MIXTURE_STARTS,
    PRIOR,
)
from plait.model.lower import lower
from plait.model.rules import Influence, Input, Logistic, Rule, Switch, Table
from plait.model.site import Site
from plait.model.spec import Spec
from plait.plan.blocks import TIME_BUDGET
from plait.plan.effort import growth
from plait.plan.planner import make_plan
from plait.plan.verbs import Verb
from plait.ragged import owners, runs, starts_of

GROUP = "group"
_BRIEF, _ROUGH, _FULL = (
    Effort(10, 0.3, rough=True),
    Effort(80, 0.01, rough=True),
    Effort(2000, 0.01),
)
_QUESTIONS = 6  # a search asks about so many, which share one question's budget
_KINDS = 4  # of first guess: a large panel tries each once for each further group
_GLANCE = Effort(2, 0.01)  # which mends most of what drawing the holes has cost
# Gains then fall by a third at each dear step, so a few thousandths of a nat are left.
_LAST = Effort(2000, 0.001, rough=True)
# Placing a sequence for good costs its doubt in nats: little beside what groups must gain; and for
# the last fit under its tolerance, even for 10,000 sequences.
_SOME_DOUBT, _NO_DOUBT = 0.01, 1e-6
_NO_GROUPS = (
    "The sequences differ no more than chance allows, and the groups gain less than their "
    "parameters cost, by AIC, so the fit stopped early. "
    "They are faint, or there are none."
)


class GroupLinks(NamedTuple):
    """The link test on one group's sequences."""

    table: Coded
    found: TestedLinks | None  # None if there was nothing to test

    @property
    def effects(self) -> dict[Link, Effect]:
        return self.found.effects if self.found else {}

    @property
    def together(self) -> list[CorrelatedPair]:
        return sorted(self.found.together if self.found else [], key=lambda p: -abs(p.correlation))


def linked_sites(sites: dict[Hashable, Site], groups: list[GroupLinks]) -> dict[Hashable, Site]:
    """A mixture's sites, with the rules that each group's links describe."""
    described = {
        at: link_sites(table, found, list(table.schema.sites))
        for at, (table, found) in enumerate(groups)
        if found
    }
    linked = dict(sites)
    for name, site in sites.items():
        if isinstance(rule := site.rule, Switch):
            branches = dict(rule.branches)
            branches.update((at, of[name].rule) for at, of in described.items())
            linked[name] = site.replaced(rule=Switch(rule.selector, branches))
    return linked


class SequenceMixture:
    """Traits act on the group. The groups are found first, then the links within each."""

    def __init__(
        self,
        table: Coded,
        groups: int,
        knowledge: Knowledge,
        lags: int | None,
        alpha: float,
        seed: int,
        executor: Any,
    ) -> None:
        self.table, self.groups, self._seed, self._executor = table, groups, seed, executor
        self._test = partial(find_links, lags=lags, alpha=alpha, seed=seed, executor=executor)
        self.notes: list[str] = []
        schema = table.schema
        if GROUP in (*schema.sites, *schema.numeric_inputs):
            raise InputError(
                f"the data has a column named {GROUP!r}, which groups= needs: rename it"
            )
        if moving := [name for name in schema.numeric_inputs if name not in schema.traits]:
            raise InputError(f"with groups, input {moving[0]!r} must be a trait or have cuts")
        self._sites = np.flatnonzero(~schema.is_input & ~schema.is_trait).tolist()
        if not self._sites:
            raise InputError("no column changes within a sequence, so there is nothing to group")
        changing = np.r_[~schema.is_trait, np.zeros(len(schema.numeric_inputs), bool)]
        self._knowledge = Knowledge(*(mask & changing for mask in knowledge))
        self._sources = np.flatnonzero(changing).tolist()

    def fit(self) -> tuple[Problem, Outcome, list[GroupLinks]]:
        """The fitted problem, whose last site is the group, and each group's links."""
        allowed, inputs = self._knowledge.allowed, self.table.schema.is_input
        if len(self._sources) <= MIXTURE_PARENTS:  # groups may differ in nothing but their links
            pairs = [
                (s, t, 1 - int(inputs[s]))
                for t in self._sites
                for s in self._sources
                if allowed[t, s]
            ]
        else:
            pairs = [link[:3] for link in self._links(self.table).effects]
        problem = self._problem(parents := self._parents(pairs))
        scored = scored_groups(self.table, parents, self.groups, np.random.default_rng(self._seed))
        values, drawn = self._search(problem, scored)
        labels = self._joint_logs(problem, values).argmax(1)
        labels = np.argsort(np.argsort(-np.bincount(labels, minlength=self.groups), kind="stable"))[
            labels
        ]
        links = [self._links(self._part(labels == group)) for group in range(self.groups)]
        supported = self._parents([link[:3] for group in links for link in group.effects])
        if supported != parents:
            problem = self._problem(supported)
        if drawn is None:
            return problem, problem.solve(_FULL, _given_labels(problem, labels, 10)), links
        drawn = drawn.with_sites(problem.sites)
        return problem, self._finished(problem, drawn, labels, scored.evident), links

    def _joint_logs(self, problem: Problem, values: Values) -> np.ndarray:
        """`(sequences, groups)`. A known group ties no holes together, so each has its own pass."""
        spec, every = problem.unknowns.filled(values), np.ones(self.table.sequences, int)
        tables = [_labelled(problem.coded, group * every) for group in range(self.groups)]
        return np.column_stack([_logs(spec, table) for table in tables])

    def _finished(
        self, problem: Problem, drawn: Problem, labels: np.ndarray, evident: bool
    ) -> Outcome:
        """The fit to what was observed. It is cut short if nothing speaks for the groups.

        EM would take hundreds of dear steps to follow noise, and predict worse for them.
        """
        near, unknowns = _from_labels(drawn, _ROUGH, labels).values, problem.unknowns
        logs = self._joint_logs(problem, near)
        outcome = _placed(problem, logs, _SOME_DOUBT).solve(_GLANCE, near)
        price = unknowns.count * (1 - 1 / self.groups)  # by AIC
        if evident or self._gain(problem, drawn, outcome) > price:
            logs = self._joint_logs(problem, outcome.values)
            placed = _placed(problem, logs, _NO_DOUBT)
            if len(make_plan(unknowns.spec, placed.coded, Verb.COUNTS).approximate):
                placed = _placed(problem, logs, _SOME_DOUBT)
            outcome = placed.solve(_LAST, outcome.values)
        else:
            outcome = outcome._replace(converged=False)
            self.notes.append(_NO_GROUPS)
        # The last score is left to the model, which knows no sequence's group.
        return outcome._replace(history=outcome.history[:-1], scored=False)

    def _gain(self, problem: Problem, drawn: Problem, outcome: Outcome) -> float:
        """Over a fit with all sequences in one group."""
        labels = np.zeros(self.table.sequences, int)
        pooled = drawn.on(_labelled(drawn.coded, labels)).solve(_ROUGH).values
        alike = _logs(problem.unknowns.filled(pooled), _labelled(problem.coded, labels))
        return outcome.history[-1] - float(alike.sum())

    def _search(self, problem: Problem, scored: ScoredGroups) -> tuple[Values, Problem | None]:
        """The best of several starts, and the problem without holes that it came from, if any.

        Through the group, a hole couples its whole sequence, and an E-step takes thirty times as
        long. So a large table's holes are drawn: first under the groups that the scores show, or
        else with none, and then under those found.
        """
        table, rng, drawn = self.table, np.random.default_rng(self._seed), None
        large = table.codes.size >= MIXTURE_DRAWN_CELLS
        points = summaries(
            table.starts, np.zeros((table.rows, 0)), list(table.codes.T[self._sites])
        )
        count = min(_KINDS * (self.groups - 1), MIXTURE_STARTS) if large else MIXTURE_STARTS
        # Without evident groups, that guess is only the best way to follow noise.
        guesses = [scored.labels] * (scored.evident or not large) + [
            guessed_groups(points, self.groups, start, np.random.default_rng((self._seed, start)))
            for start in range(count)
        ]
        if large and table.codes.min() < 0:
            labels = (
                scored.labels if scored.evident else rng.permutation(table.sequences) % self.groups
            )
            drawn = _completed(problem, _given_labels(problem, labels, method="fast"), labels, rng)
        tried, executor = drawn or problem, self._executor
        field = spread(partial(_from_labels, tried, _BRIEF), guesses, executor, "trying starts")
        starts = [outcome.values for outcome in sorted(field, key=_rank)[: count // _KINDS]]
        best = min(spread(partial(tried.solve, _ROUGH), starts, executor, "refining"), key=_rank)
        for _ in range(MIXTURE_REDRAWS - scored.evident if drawn else 0):
            below = _shares(tried, best.values).cumsum(1)[:, :-1] < rng.random((table.sequences, 1))
            tried = drawn = _completed(problem, best.values, below.sum(1), rng)
            best = drawn.solve(_ROUGH, best.values)
        return best.values, drawn

    def _part(self, sequences: np.ndarray) -> Coded:
        lengths = np.diff(self.table.starts)[sequences]
        return self.table.take(runs(self.table.starts[:-1][sequences], lengths), starts_of(lengths))

    def _links(self, table: Coded) -> GroupLinks:
        if len(self._sources) < 2 or table.rows == table.sequences:
            return GroupLinks(table, None)
        return GroupLinks(table, self._test(table, knowledge=self._knowledge))

    def _parents(self, links: list[Any]) -> Parents:
        return {
            site: [(site, 1), *sorted({(s, lag) for s, t, lag in links if t == site != s})]
            for site in self._sites
        }

    def _rule(self, site: int, parents: list[tuple[int, int]]) -> Rule:
        schema, sizes = self.table.schema, self.table.schema.sizes
        names = [schema.sites[s] if lag == 1 else (schema.sites[s], lag) for s, lag in parents]
        shape, size = [sizes[source] for source, _ in parents], sizes[site]
        rule: Rule
        if len(parents) == 1 or prod(shape) * MIXTURE_ROW_CASES * self.groups <= self.table.rows:
            rule = Table(names, np.full((*shape, size), 1 / size))
        else:
            even = [(1 / len(shape), np.full((rows, size), 1 / size)) for rows in shape]
            rule = Influence(dict(zip(names, even, strict=True)))
        stays = {
            status: Table([], np.eye(size)[schema.statuses[site].index(status)])
            for status in schema.absorbing.get(names[0], ())
        }
        return Switch(names[0], stays, rule) if stays else rule

    def _problem(self, parents: Parents) -> Problem:
        table, schema, groups = self.table, self.table.schema, self.groups
        sites: dict[Hashable, Site] = {}
        effects, fixed = {}, []
        for site, (name, statuses) in enumerate(zip(schema.sites, schema.statuses, strict=True)):
            size, cuts = len(statuses), schema.cuts.get(site)
            if site in parents:
                rule = Switch(
                    (GROUP, 0), dict.fromkeys(range(groups), self._rule(site, parents[site]))
                )
                first = Table([GROUP], np.full((groups, size), 1 / size))
                sites[name] = Site(statuses, rule, first, cuts=cuts)
                continue
            shares = np.bincount(table.codes[:, site] + 1, minlength=size + 1)[1:] + PRIOR
            shares, trait = shares / shares.sum(), schema.is_trait[site]
            sites[name] = Site(
                statuses, Table([name], np.eye(size)) if trait else Input(shares), shares, cuts=cuts
            )
            if trait:
                effects[name] = np.zeros((size, groups))
                fixed.append((name, "all"))
        centres = {name: float(np.nanmean(table.numbers[name])) for name in schema.numeric_inputs}
        slopes = dict.fromkeys(centres, np.zeros(groups))
        initial = (
            Logistic(np.zeros(groups), effects, slopes, centres) if effects or slopes else None
        )
        sites[GROUP] = Site(groups, Table([GROUP], np.eye(groups)), initial)
        return Problem(sites, coded_for(lower(sites), table), PRIOR, fixed)


def _rank(outcome: Outcome) -> float:
    return -outcome.objective


def _shares(problem: Problem, values: Values) -> np.ndarray:
    return first_beliefs(problem.unknowns.filled(values), problem.coded, -1)


def _labelled(coded: Coded, labels: np.ndarray) -> Coded:
    """With each sequence's group known, unless it is -1."""
    codes = coded.codes.copy()
    codes[:, -1] = labels[owners(coded.starts)]
    return replace(coded, codes=codes)


def _quickly(
    spec: Spec, coded: Coded, verb: Verb, rng: np.random.Generator | None = None
) -> Answer:
    """For what only guides the fit: exact if that is cheap, and otherwise rough."""
    plan = make_plan(spec, coded, verb, budget=TIME_BUDGET * growth(coded.codes.size) / _QUESTIONS)
    return run(
        make_plan(spec, coded, verb, "fast") if len(plan.approximate) else plan,
        spec,
        coded,
        rng=rng,
    )


def _logs(spec: Spec, coded: Coded) -> np.ndarray:
    answer = _quickly(spec, coded, Verb.LIKELIHOOD)
    answer.log_likelihood(None)  # which adds what was deferred
    return answer.log_likelihoods


def _placed(problem: Problem, logs: np.ndarray, doubt: float) -> Problem:
    """With each group known that is in less doubt, so that it ties no holes."""
    sure = np.logaddexp.reduce(logs, 1) - logs.max(1) < doubt
    return problem.on(_labelled(problem.coded, np.where(sure, logs.argmax(1), -1)))


def _completed(
    problem: Problem, values: Values, labels: np.ndarray, rng: np.random.Generator
) -> Problem:
    """With a draw in each hole, given the groups. Those are then hidden again."""
    spec, known = problem.unknowns.filled(values), _labelled(problem.coded, labels)
    codes = _quickly(spec, known, Verb.SAMPLE, rng).paths[0]
    codes[:, -1] = -1
    return problem.on(replace(problem.coded, codes=codes))


def _from_labels(problem: Problem, effort: Effort, labels: np.ndarray) -> Outcome:
    return problem.solve(effort, _given_labels(problem, labels))


def _given_labels(
    problem: Problem, labels: np.ndarray, steps: int = 3, method: str = "auto"
) -> Values:
    """The rules that some steps of EM give, if each sequence's guessed group is taken as known."""
    return stepped(problem.unknowns, Expectation(_labelled(problem.coded, labels), method), steps)

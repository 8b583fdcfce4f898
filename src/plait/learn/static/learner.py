"""From a coded table of independent rows to the sites of a Bayesian network."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from plait import progress
from plait.data.coded import Coded
from plait.errors import InputError
from plait.learn import settings
from plait.learn.select.knowledge import Knowledge
from plait.learn.static.order_search import OrderSearch, first_order
from plait.learn.static.scores import CompleteRows, ParentSets, as_bits
from plait.learn.static.switches import Split, Tree, leaf_counts, parents_of, with_switches
from plait.learn.static.tables import posterior_means
from plait.model.lower import lower
from plait.model.rules import Rule, Switch, Table
from plait.model.schema import Schema
from plait.model.site import Site
from plait.model.spec import PROBABILITIES, Spec

_EAGER_STEPS, _LATER_STEPS = 3, 2  # of EM in a round; its draws have already made the first
# Of the networks that draw the holes. Under the usual prior their rare exceptions make false links.
_DRAWING_PRIOR = 0.02
_LAST_GAIN = 0.5  # nats a step: the tables' own prior then moves the fit by more than is left

Counts = list[list[np.ndarray]]  # for each variable, a table for each leaf of its tree


class LearnedBayesNet(NamedTuple):
    sites: dict[Hashable, Site]
    log_likelihood: float
    exact: bool
    history: np.ndarray
    converged: bool
    free_parameters: int


class _Structure(NamedTuple):
    trees: list[Tree]
    counts: Counts
    history: list[float]


def learn_network(table: Coded, knowledge: Knowledge, seed: int, executor: Any) -> LearnedBayesNet:
    """Search for the structure and estimate its tables; with holes, by structural EM."""
    schema = table.schema
    _check_required(knowledge, schema)
    if table.codes.min() < 0:
        return _learn_with_holes(table, knowledge, np.random.default_rng(seed), executor)
    found = _search(CompleteRows(table.codes, schema.sizes), knowledge)
    sites, means = _estimated(schema, found.trees, found.counts)
    pairs = zip(map(_stacked, found.counts), means, strict=True)
    log_likelihood = sum(float(np.vdot(count, np.log(mean))) for count, mean in pairs)
    return LearnedBayesNet(sites, log_likelihood, True, np.array(found.history), True, _free(means))


def _check_required(knowledge: Knowledge, schema: Schema) -> None:
    required = {v: np.flatnonzero(row).tolist() for v, row in enumerate(knowledge.required)}
    try:
        TopologicalSorter(required).prepare()
    except CycleError as error:
        cycle = " -> ".join(repr(schema.sites[variable]) for variable in error.args[1])
        raise InputError(f"required: the links form a cycle, {cycle}") from None


def _search(rows: CompleteRows, knowledge: Knowledge) -> _Structure:
    families = [
        ParentSets(rows, child, as_bits(allowed), tuple(required.nonzero()[0].tolist()))
        for child, (allowed, required) in enumerate(zip(*knowledge, strict=True))
    ]
    search = OrderSearch(families, first_order(families))
    history = search.run()
    rules = with_switches(families, search.choices)
    trees = [rule.tree for rule in rules]
    counts = [list(leaf_counts(rows, child, tree)) for child, tree in enumerate(trees)]
    return _Structure(trees, counts, [*history, sum(rule.score for rule in rules)])


def _stacked(tables: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([table.reshape(-1, table.shape[-1]) for table in tables])


def _free(tables: Sequence[np.ndarray]) -> int:
    return sum(table.size - len(table) for table in tables)


def _learn_with_holes(
    table: Coded, knowledge: Knowledge, rng: np.random.Generator, executor: Any
) -> LearnedBayesNet:
    """Each round draws the holes from the last network, searches the completed rows, and refits."""
    from plait.infer.engine import infer
    from plait.learn.em.driver import Effort, improve, stepped
    from plait.learn.em.expectation import Expectation
    from plait.learn.em.unknowns import Unknowns
    from plait.plan.verbs import Verb

    schema, draws = table.schema, settings.IMPUTATIONS
    observed = max(float(np.median((table.codes >= 0).mean(0))), 1 / 3)
    columns = zip(table.codes.T, schema.sizes, strict=True)
    counts = [[np.bincount(codes + 1, minlength=size + 1)[1:] + 0.0] for codes, size in columns]
    found, history = _Structure([()] * len(counts), counts, []), []
    spec = lower(_estimated(schema, found.trees, counts)[0], static=True)
    for done in range(settings.STRUCTURE_ROUNDS):
        progress.report("filling holes", done, settings.STRUCTURE_ROUNDS)
        filled = infer(spec, table, Verb.SAMPLE, draws=draws, rng=rng).paths
        # Draws made without a link dilute the evidence for it, so early rounds count them for more.
        is_early = done < settings.EAGER_ROUNDS
        weight = (observed**-2 if is_early else 1) / draws
        rows, before = (
            CompleteRows(np.concatenate(filled), schema.sizes, weight),
            _skeleton(found.trees),
        )
        found = _search(rows, knowledge)
        spec = lower(_estimated(schema, found.trees, found.counts)[0], static=True)
        history.append(found.history[-1])
        expectation = Expectation(table, executor=executor)
        repeats = not is_early and _skeleton(found.trees) == before
        if repeats or done + 1 == settings.STRUCTURE_ROUNDS:
            break
        unknowns = Unknowns(spec, table, prior=_DRAWING_PRIOR)
        steps = _EAGER_STEPS if is_early else _LATER_STEPS
        spec = unknowns.filled(stepped(unknowns, expectation, steps))
    unknowns, effort = (
        Unknowns(spec, table, prior=settings.PRIOR),
        Effort(200, _LAST_GAIN, rough=True),
    )
    outcome = improve(unknowns, table, effort, unknowns.start, executor, expectation)
    spec = unknowns.filled(outcome.values)
    sites, means = _estimated(schema, found.trees, _by_leaf(spec, expectation(spec).counts))
    last = expectation(lower(sites, static=True))
    return LearnedBayesNet(
        sites, last.log_likelihood, last.exact, np.array(history), outcome.converged, _free(means)
    )


def _by_leaf(spec: Spec, expected: np.ndarray) -> Counts:
    counts: Counts = [[] for _ in spec.sites]
    arrays = replace(spec, parameters=expected).arrays()
    for kind, site, array in zip(spec.blocks.kind, spec.blocks.site, arrays, strict=True):
        if kind == PROBABILITIES:
            counts[site].append(array)
    return counts


def _estimated(
    schema: Schema, trees: Sequence[Tree], counts: Counts
) -> tuple[dict[Hashable, Site], list[np.ndarray]]:
    means = posterior_means(list(map(_stacked, counts)))
    return _sites(schema, trees, means), means


def _skeleton(trees: Sequence[Tree]) -> set[frozenset[int]]:
    return {frozenset((p, child)) for child, tree in enumerate(trees) for p in parents_of(tree)}


def _sites(
    schema: Schema, trees: Sequence[Tree], means: Sequence[np.ndarray]
) -> dict[Hashable, Site]:
    """`means` holds the rows of each variable's leaves, end to end."""
    names, sizes = schema.sites, schema.sizes.tolist()
    statuses = [
        _intervals(schema.cuts[at]) if at in schema.cuts else labels
        for at, labels in enumerate(schema.statuses)
    ]

    def rule(tree: Tree, rows: np.ndarray) -> tuple[Rule, np.ndarray]:
        """A tree's rule, and the rows that it leaves."""
        if not isinstance(tree, Split):
            shape = [sizes[parent] for parent in tree]
            used = prod(shape)
            return Table([names[p] for p in tree], rows[:used].reshape(*shape, -1)), rows[used:]
        branches = {}
        for status, branch in zip(statuses[tree.selector], tree.branches, strict=True):
            branches[status], rows = rule(branch, rows)
        return Switch(names[tree.selector], branches), rows

    return {
        name: Site(statuses[at], rule(trees[at], means[at])[0], cuts=schema.cuts.get(at))
        for at, name in enumerate(names)
    }


def _intervals(cuts: np.ndarray) -> tuple[str, ...]:
    """Named statuses, so that a number given as evidence is always one to be cut."""
    ends = [repr(cut).removesuffix(".0") for cut in cuts.tolist()]
    return f"<= {ends[0]}", *(f"> {a} and <= {b}" for a, b in pairwise(ends)), f"> {ends[-1]}"

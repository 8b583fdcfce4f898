"""How tightly a model's numbers tie its variables, which decides the method that each one needs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from plait.infer.approximate.wiring import shadows
from plait.kernels.layout import (
    AGE,
    END_READ,
    FIRST_READ,
    GUARD,
    SLOT,
    SOFTMAX,
    STRIDE,
    TABLE,
    VARIABLE,
    WEIGHT,
)
from plait.model.spec import Spec, structural
from plait.plan import structure
from plait.ragged import owners, runs, starts_of

# A loop through a link this weak moves no belief by much, or only if both parents are strong too.
_NEGLIGIBLE, _MINOR = 0.02, 0.15
# A table of two parents misleads propagation as much as a sum this much stronger. Two rules that
# read the parity of the same pair are worst: at strength s they put it off by s²/2.
_JOINTLY = 2.8
_FLOAT_RANGE = 200.0  # nats, of the 708 that floats have, which leaves room for products


class Coupling(NamedTuple):
    """Of the rules after step 0."""

    parameters: np.ndarray  # from which the rest follows
    # Like structure.links: the most that the parent moves the child, in total variation.
    link_strengths: np.ndarray
    # By variable: the share of its steps that its parents decide (Dobrushin's coefficient is at
    # most this), and a lower bound on its probabilities. A logistic rule's bound is given as 1.
    strengths: np.ndarray
    least: np.ndarray
    unbounded: np.ndarray  # by variable: its neighbours can outweigh any evidence that fits a float


class _Shape(NamedTuple):
    """Terms whose tables are laid out alike."""

    terms: np.ndarray
    children: np.ndarray
    links: np.ndarray  # (terms, reads) positions in structure.links
    guarded: np.ndarray  # (reads,) bool
    entries: np.ndarray  # from the table's start: an axis for each read, then the child's status


def coupling_of(spec: Spec) -> Coupling:
    coupling = spec.memo.get(Coupling)
    if coupling is None or coupling.parameters is not spec.parameters:
        coupling = spec.memo[Coupling] = _measure(spec)
    return coupling


def loop_strengths(spec: Spec, hidden: np.ndarray) -> np.ndarray:
    """By variable, how strong the loops that its rule closes among the masked variables may be.

    Every loop passes a rule with two hidden parents. It is as strong as that rule is, or as the
    rules of two of those parents are. A chain closes none, however strong.
    """
    coupling, (source, target, _) = coupling_of(spec), structure.links(spec)
    timers = structure.marked(spec, [(timer.ended, timer.age) for timer in spec.timers])
    kept = hidden[source] & ~timers[source]
    source, target, links = source[kept], target[kept], coupling.link_strengths[kept]
    totals, greatest = np.bincount(target, links, spec.variables), np.zeros(spec.variables)
    np.maximum.at(greatest, target, links)
    # Parents that are seen dilute a rule only where they have most of the say.
    strengths = np.where(totals >= coupling.strengths / 2, coupling.strengths, totals)
    loops = np.minimum(strengths * np.where(_joint(spec), _JOINTLY, 1), 1)
    loops *= totals - greatest > _MINOR
    source, target = source[links > _NEGLIGIBLE], target[links > _NEGLIGIBLE]
    order = np.lexsort((-strengths[source], target))
    seconds = order[1:][target[order[1:]] == target[order[:-1]]]
    np.maximum.at(loops, target[seconds], strengths[source[seconds]])
    return loops * ~timers


def _measure(spec: Spec) -> Coupling:
    rules, theta, (source, target, _) = spec.rules, spec.parameters, structure.links(spec)
    logistic, (branch, branch_owners) = rules.kinds == SOFTMAX, _branches(spec)
    columns = starts_of(rules.sizes[branch_owners])
    links, floors = np.zeros(len(source)), np.zeros(columns[-1])
    for shape in _shapes(spec):
        starts, which = np.unique(rules.terms[shape.terms, TABLE], return_inverse=True)
        tables = theta[np.add.outer(starts, shape.entries)]
        weights, logits = theta[rules.terms[shape.terms, WEIGHT]], logistic[shape.children[0]]
        for read, guarded in enumerate(shape.guarded):
            moved = 1.0 if guarded else _moved(tables, read + 1, logits)[which]
            links += np.bincount(shape.links[:, read], weights * moved, len(links))
        if not logits:
            lowest = tables.reshape(len(tables), -1, tables.shape[-1]).min(1)[which]
            at = columns[branch[shape.terms], None] + np.arange(lowest.shape[1])
            floors += np.bincount(at.ravel(), (weights[:, None] * lowest).ravel(), len(floors))
    links = np.where(rules.kinds[target] == AGE, 1, links.clip(0, 1))
    for site in set(spec.blocks.site[list(spec.opening)].tolist()):  # step 0 may hang on a parent
        links[(target == site) & np.isin(source, spec.parents_of(2 * site)[:, 0])] = 1
    status_starts, widths = starts_of(rules.sizes), np.diff(columns)
    lowest = np.where(np.repeat(rules.kinds == AGE, rules.sizes), 0.0, 1.0)
    np.minimum.at(lowest, runs(status_starts[branch_owners], widths), floors)
    least = np.where(logistic, 1, np.minimum.reduceat(lowest, status_starts[:-1]))
    summed = np.bincount(target, links, spec.variables)
    strengths = np.minimum(summed, 1 - np.add.reduceat(lowest, status_starts[:-1]))
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        pulls = np.where((links > 0) & ~shadows(spec)[target], np.log1p(links / least[target]), 0)
        nats = np.bincount(source, pulls, spec.variables) - np.log(least)
    return Coupling(theta, links, strengths, least, nats > _FLOAT_RANGE)


def _moved(tables: np.ndarray, axis: int, logits: bool) -> np.ndarray:
    """For each table, the most that the parent on an axis moves the child's distribution."""
    if logits:
        moved = np.tanh(np.ptp(tables - tables.mean(-1, keepdims=True), axis).max(-1) / 2)
    else:
        moved = (tables.max(axis) - tables.min(axis)).sum(-1) / 2
        moved = np.minimum(moved, 1 - tables.min(axis).sum(-1))
    return np.asarray(moved.reshape(len(tables), -1).max(1))


@structural
def _joint(spec: Spec) -> np.ndarray:
    """The variables with a term that reads several parents together."""
    children = [shape.children for shape in _shapes(spec) if len(shape.guarded) > 1]
    return structure.marked(spec, np.concatenate([[], *children]))


@structural
def _branches(spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    """A later rule's terms with the same guards are a branch: each term's, and each one's child."""
    rules, rule = spec.rules, owners(spec.rules.term_starts)
    later, guards = rule % 2 == 1, rules.reads[:, GUARD] + 1
    keys = rule
    if guards.any():  # the sums of their places and of the squares tell sets of guards apart
        sums = np.stack([starts_of(guards), starts_of(guards**2)], 1)
        sums = sums[rules.terms[:, END_READ]] - sums[rules.terms[:, FIRST_READ]]
        keys = np.unique(np.column_stack([rule, sums]), axis=0, return_inverse=True)[1].ravel()
    branch = np.zeros(len(rule), np.int64)
    _, firsts, branch[later] = np.unique(keys[later], return_index=True, return_inverse=True)
    return branch, rule[later][firsts] // 2


@structural
def _shapes(spec: Spec) -> list[_Shape]:
    rule = owners(spec.rules.term_starts)
    counts = spec.rules.terms[:, END_READ] - spec.rules.terms[:, FIRST_READ]
    later = rule % 2 == 1
    return [
        shape
        for count in np.unique(counts[later])
        for shape in _split(spec, np.flatnonzero(later & (counts == count)), rule, count)
    ]


def _split(spec: Spec, terms: np.ndarray, rule: np.ndarray, count: int) -> Iterator[_Shape]:
    """Group terms that have `count` reads by the layout of their tables."""
    rules, rule = spec.rules, rule[terms]
    reads = rules.reads[rules.terms[terms, FIRST_READ, None] + np.arange(count)]
    parents = rules.parents[rules.parent_starts[rule, None] + reads[..., SLOT], VARIABLE]
    links = starts_of(np.diff(rules.parent_starts)[1::2])[rule // 2, None] + reads[..., SLOT]
    child, guarded, strides = rule // 2, reads[..., GUARD] >= 0, reads[..., STRIDE]
    heights = np.where(strides > 0, rules.sizes[parents], 1)
    keys = np.column_stack([rules.sizes[child], rules.kinds[child], heights, strides, guarded])
    left = np.arange(len(terms))
    while len(left):
        first, alike = left[0], (keys == keys[0]).all(1)
        chosen, left, keys = left[alike], left[~alike], keys[~alike]
        axes = np.indices((*heights[first], rules.sizes[child[first]]))
        entries = np.tensordot(np.r_[strides[first], 1], axes, 1)
        yield _Shape(terms[chosen], child[chosen], links[chosen], guarded[first], entries)

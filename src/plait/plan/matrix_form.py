"""The matrix form: a small group of sites as one chain, with a matrix for each context.

A context is a combination of the known cells and inputs that the group's factors read.

An observed child that reads only the old state would multiply the matrices by its own contexts.
Unless the question is about the past alone, it is taken as evidence on the row before instead.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from math import prod
from typing import NamedTuple

import numpy as np

from plait.data.coded import Coded
from plait.kernels.chain.softmax import TILE
from plait.kernels.exact import factors
from plait.kernels.exact.steps import ENTRY_COST, FACTOR_COST, TERM_COST
from plait.kernels.layout import COVARIATE, SOFTMAX
from plait.kernels.lowlevel.simd import padded
from plait.kernels.patterns import number_keys, write_keys
from plait.model.spec import Spec, Timer
from plait.ragged import starts_of

MOST_STATES = 512  # of several sites together
_MOST_ENTRIES = 2**25  # of all the matrices of a group
_CACHED_ENTRIES = 2**17  # matrices beyond this come from slower memory
_WINDOW_ENTRIES = 2**16  # with as many counts, they stay in the cache
_FEW_CONTEXTS = 64  # a sloped chain with more computes each row's matrix as it goes


class Factors(NamedTuple):
    """How some factors' tables map onto matrices: see kernels.exact.matrices."""

    reads: np.ndarray  # (variable, lag, place value) of each known cell of a context
    span: int  # every context's key is below this
    records: np.ndarray
    entries: np.ndarray
    runs: np.ndarray


class MatrixLayout(NamedTuple):
    whole: Factors
    split: tuple[Factors, Factors] | None  # the others, and children that read only the old state
    table_size: int
    tape_cost: float  # nanoseconds for a step, were it taken site by site


@dataclass(frozen=True, eq=False)
class MatrixGroup:
    factors: list[int]  # the members and their observed children
    members: list[int]
    sizes: list[int]  # of the members
    timer: Timer | None
    parents: list[list[list[list[int]]]]  # by factor, at step 0 and after: [variable, lag] pairs
    terms: int
    all_sizes: np.ndarray
    covariates: list[int]  # that the factors read
    # For a lone logistic chain with inputs, those that its first step reads; and otherwise None.
    opening: list[int] | None

    @property
    def states(self) -> int:
        return prod(self.sizes)

    @cached_property
    def statuses(self) -> np.ndarray:
        """`(members, states)`: each member's status in each joint state."""
        return np.indices(self.sizes).reshape(len(self.sizes), -1)

    @cached_property
    def indicators(self) -> np.ndarray:
        """`(states, statuses)`, padded to whole vectors: 1 where a state has a member's status."""
        table = np.zeros((self.states, padded(sum(self.sizes))))
        table[np.arange(self.states), starts_of(self.sizes)[:-1, None] + self.statuses] = 1
        return table

    @cached_property
    def layout(self) -> MatrixLayout:
        records = np.zeros((len(self.factors), 2, factors.RECORD_WIDTH), np.int64)
        entries = np.zeros((len(self.factors), 2, 2, self.states), np.int64)
        known = [{(variable, 0)} for variable in self.factors]
        tables = []
        for factor, variable in enumerate(self.factors):
            for later, parents in enumerate(self.parents[factor]):
                known[factor] |= {(v, lag) for v, lag in parents}
                hidden = [(v, lag) for v, lag in parents if v in self.members]
                self._describe(variable, hidden, records[factor, later], entries[factor, later])
            tables.append(int(self.all_sizes[variable] * records[factor, 1, factors.ROW_SIZE]))
        work = 3 * sum(tables) + self.states * (len(self.factors) + 4 * sum(self.sizes))
        cost = FACTOR_COST * len(tables) + TERM_COST * self.terms + ENTRY_COST * work

        def some(chosen: np.ndarray, columns: int) -> Factors:
            reads, span = [], 2
            for variable, lag in sorted(set().union(*compress(known, chosen))):
                if variable not in (*self.members, self.timer and self.timer.ended):
                    reads.append((variable, lag, min(span, 2**62)))
                    span *= int(self.all_sizes[variable])
            # The new statuses that a factor reads change at multiples of its run.
            changes = np.diff(entries[chosen, 1, 1, :columns], append=-1) != 0
            runs = np.array([np.gcd.reduce(np.flatnonzero(changed) + 1) for changed in changes])
            order = np.argsort(-runs, kind="stable")
            rest = records[chosen][order], entries[chosen][order], runs[order]
            return Factors(np.array(reads, np.int64).reshape(-1, 3), span, *rest)

        lagging = ~entries[:, :, 1].any((1, 2)) & ~np.isin(self.factors, self.members)
        split = None
        if lagging.any() and not (self.timer or self.covariates):
            split = some(~lagging, self.states), some(lagging, 1)
        return MatrixLayout(some(np.ones_like(lagging), self.states), split, max(tables), cost)

    def _describe(
        self, variable: int, hidden: list[tuple[int, int]], record: np.ndarray, entries: np.ndarray
    ) -> None:
        stride = 1
        for axis, (parent, lag) in reversed(list(enumerate(hidden))):
            record[factors.CELLS + axis] = parent - lag * len(self.all_sizes)
            entries[1 - lag] += stride * self.statuses[self.members.index(parent)]
            stride *= self.all_sizes[parent]
        if variable in self.members:
            entries[1] += stride * self.statuses[self.members.index(variable)]
        record[[factors.OWNER, factors.ROW_SIZE, factors.AXES]] = variable, stride, len(hidden)


def make_group(
    spec: Spec, variables: np.ndarray, is_member: np.ndarray, timer: Timer | None
) -> MatrixGroup:
    rules, members = spec.rules, variables[is_member[variables]]
    parents = [
        [spec.parents_of(rule).tolist() for rule in (2 * v, 2 * v + 1)] for v in variables.tolist()
    ]
    terms = int((rules.term_starts[2 * variables + 2] - rules.term_starts[2 * variables + 1]).sum())
    sizes = rules.sizes[members].tolist()
    first, later = (
        {int(c) for v in variables for c in spec.terms_of(2 * v + r)[:, COVARIATE] if c >= 0}
        for r in (0, 1)
    )
    lone = [parents[0][1]] == [[[v, 1]] for v in variables] and rules.kinds[members[0]] == SOFTMAX
    opening = sorted(first) if lone and later else None
    rest = parents, terms, rules.sizes, sorted(first | later), opening
    return MatrixGroup(variables.tolist(), members.tolist(), sizes, timer, *rest)


class Contexts(NamedTuple):
    """Those that some factors meet in particular data."""

    factors: Factors
    steps: np.ndarray  # (rows,) int32 each row's context
    rows: np.ndarray  # (contexts, 2) a row that has it, and the first row of that sequence
    homogeneous: bool = False  # the steps are `opening_steps`


class MatrixBlock(NamedTuple):
    """A group on particular data."""

    group: MatrixGroup
    contexts: Contexts  # of its matrices
    lagging: Contexts | None  # of the children that are taken as evidence
    partly_known: list[int]  # members with known cells, which count as evidence
    cost: float  # nanoseconds for one pass
    window: int = 0  # if not 0, only first rows have contexts: see infer.chain.sloped


def matrix_block(
    group: MatrixGroup, coded: Coded, hidden_counts: np.ndarray, filtering: bool
) -> MatrixBlock | None:
    """The group in matrix form, unless taking it site by site would be cheaper."""
    layout, rows, entries = group.layout, coded.rows, group.states**2
    if layout.whole.span > 2**62:
        return None
    split = None if filtering else layout.split
    contexts = _contexts(split[0] if split else layout.whole, coded)
    lagging = _contexts(split[1], coded) if split else None
    if group.covariates:
        steps, examples = _by_inputs(contexts.steps, coded.covariates[:, group.covariates])
        if group.opening is not None and len(examples) > _FEW_CONTEXTS:
            return _sloped(group, coded, hidden_counts)
        contexts = Contexts(layout.whole, steps, _with_first_rows(examples, coded))
    count, hidden = len(contexts.rows), hidden_counts[group.members].tolist()
    size = count * entries + (len(lagging.rows) * group.states if lagging else 0)
    step_cost = 10 + entries * (0.12 if count * entries < _CACHED_ENTRIES else 0.3)
    cost = rows * step_cost + 6 * size + count * TERM_COST * group.terms * bool(group.covariates)
    if count > 2 or lagging or len(hidden) > 1 or hidden[0] < rows / 10:
        by_site = max(layout.tape_cost * min(rows, 2 * sum(hidden)), 1e6)
        if size > _MOST_ENTRIES or (cost > by_site and group.timer is None):
            return None
    partly = [member for member, gaps in zip(group.members, hidden, strict=True) if gaps < rows]
    return MatrixBlock(group, contexts, lagging, partly, cost)


def _sloped(group: MatrixGroup, coded: Coded, hidden_counts: np.ndarray) -> MatrixBlock:
    rows, firsts, entries = coded.rows, coded.starts[:-1], group.states * padded(group.states)
    starting, examples = np.zeros(len(firsts), np.int32), np.zeros(1, np.int64)
    if group.opening:
        starting, examples = _by_inputs(starting, coded.covariates[firsts][:, group.opening])
    window = max(1 << min(2 * rows, _WINDOW_ENTRIES // entries + 1).bit_length() - 1, TILE)
    steps = (np.arange(rows, dtype=np.int32) & window - 1) + len(examples)
    steps[firsts] = starting
    partly = [member for member in group.members if hidden_counts[member] < rows]
    contexts = Contexts(group.layout.whole, steps, firsts[examples, None].repeat(2, 1))
    return MatrixBlock(group, contexts, None, partly, rows * (10 + 2 * entries), window)


def _by_inputs(steps: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split the contexts by the inputs' values; if few rows would share one, none do."""
    rows = np.arange(len(steps))
    for column in inputs.T:
        if len(np.unique(sample := column[:: len(column) // 2000 + 1])) > 0.8 * len(sample):
            return rows.astype(np.int32), rows
        keys = np.unique(column, return_inverse=True)[1] * len(steps) + steps
        _, examples, steps = np.unique(keys, return_index=True, return_inverse=True)
    return steps.astype(np.int32), examples


def _with_first_rows(rows: np.ndarray, coded: Coded) -> np.ndarray:
    return np.stack([rows, coded.starts[coded.starts.searchsorted(rows, "right") - 1]], 1)


def opening_steps(coded: Coded) -> np.ndarray:
    """0 at each first row, and 1 at the others."""
    steps = np.ones(coded.rows, np.int32)
    steps[coded.starts[:-1]] = 0
    return steps


def _contexts(factors: Factors, coded: Coded) -> Contexts:
    rows, starts = coded.rows, coded.starts
    if not len(factors.reads) and rows > coded.sequences:  # only first rows differ
        steps = opening_steps(coded)
        second = int(steps[: len(starts)].argmax())
        return Contexts(factors, steps, np.array([[0, 0], [second, second - 1]]), True)
    keys = np.empty(rows, np.int64)
    write_keys(coded.codes, starts, factors.reads, keys)
    if factors.span > 8 * rows + 4096:
        _, examples, numbered = np.unique(keys, return_index=True, return_inverse=True)
        return Contexts(factors, numbered.astype(np.int32), _with_first_rows(examples, coded))
    steps, examples = np.empty(rows, np.int32), np.empty((factors.span, 2), np.int64)
    return Contexts(factors, steps, examples[: number_keys(keys, starts, steps, examples)])

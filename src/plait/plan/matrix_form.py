"""The matrix form: a small group of sites as one chain, with a matrix for each context.

A context is a combination of the known cells and inputs that the group's factors read.

An observed child that reads only the old state would multiply the matrices by its own contexts.
Unless the question is about the past alone, it is taken as evidence on the row before instead.
Where children are so many that most rows would have a context of their own, those that read only
the new state are evidence too, and each few have their own contexts.
"""

from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from plait.arrays import filled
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
_MANY_ROWS = 300  # which outweigh the Python that each side costs
_SIDE_CONTEXTS = 256  # whose factors take about as long to work out as that Python


class Factors(NamedTuple):
    """How some factors' tables map onto matrices: see kernels.exact.matrices."""

    reads: np.ndarray  # (variable, lag, place value) of each known cell of a context
    span: int  # every context's key is below this
    records: np.ndarray
    entries: np.ndarray
    runs: np.ndarray
    lagging: bool  # they read only the old state


class MatrixLayout(NamedTuple):
    known: list[set[tuple[int, int]]]  # by factor: the (variable, lag) of each known cell it reads
    records: np.ndarray
    entries: np.ndarray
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
    sloped: list[bool]  # by factor, whether it reads a covariate
    _splits: dict[tuple[bool, bool], list[Factors]] = field(default_factory=dict)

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
        unknown = {*self.members, self.timer and self.timer.ended}
        known = [{cell for cell in cells if cell[0] not in unknown} for cells in known]
        return MatrixLayout(known, records, entries, max(tables), cost)

    def split(self, lagging: bool, apart: bool) -> list[Factors]:
        """Those of the matrices, and then the sides. Children that read only the old state may be
        a side, if `lagging`; and if `apart`, those and all others that can be are many sides."""
        if (lagging, apart) not in self._splits:
            old, new = np.transpose(self.layout.entries.any((1, 3)))
            free = ~np.isin(self.factors, self.members) & ~np.array(self.sloped)
            behind, beside = free & ~new & lagging, free & new & ~old & apart
            parts = [self._some(np.flatnonzero(~behind & ~beside).tolist(), False)]
            for mask in behind, beside:
                sets = self._few_at_a_time(mask, _SIDE_CONTEXTS if apart else np.inf)
                parts += [self._some(chosen, mask is behind) for chosen in sets]
            self._splits[lagging, apart] = parts
        return self._splits[lagging, apart]

    def _few_at_a_time(self, mask: np.ndarray, most_contexts: float) -> list[list[int]]:
        sets: list[list[int]] = []
        cells: set[tuple[int, int]] = set()
        for factor in np.flatnonzero(mask).tolist():
            cells |= self.layout.known[factor]
            if not sets or prod(int(self.all_sizes[v]) for v, _ in cells) > most_contexts:
                sets.append([])
                cells = set(self.layout.known[factor])
            sets[-1].append(factor)
        return sets

    def _some(self, chosen: list[int], lagging: bool) -> Factors:
        layout, reads, span = self.layout, [], 2
        for variable, lag in sorted(set().union(*(layout.known[factor] for factor in chosen))):
            reads.append((variable, lag, min(span, 2**62)))
            span *= int(self.all_sizes[variable])
        # The new statuses that a factor reads change at multiples of its run.
        shares = layout.entries[chosen, 1, 1, : 1 if lagging else self.states]
        changes = np.diff(shares, append=-1) != 0
        runs = np.array([np.gcd.reduce(np.flatnonzero(changed) + 1) for changed in changes])
        order = np.argsort(-runs, kind="stable")
        rest = layout.records[chosen][order], layout.entries[chosen][order], runs[order]
        return Factors(np.array(reads, np.int64).reshape(-1, 3), span, *rest, lagging)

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
    read = [
        [{c for c in spec.terms_of(2 * v + r)[:, COVARIATE].tolist() if c >= 0} for r in (0, 1)]
        for v in variables
    ]
    first, later = (set().union(*sets) for sets in zip(*read, strict=True))
    lone = [parents[0][1]] == [[[v, 1]] for v in variables] and rules.kinds[members[0]] == SOFTMAX
    opening = sorted(first) if lone and later else None
    rest = parents, terms, rules.sizes, sorted(first | later), opening, list(map(any, read))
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
    sides: list[Contexts]  # of the children that are taken as evidence
    partly_known: list[int]  # members with known cells, which count as evidence
    cost: float  # nanoseconds for one pass
    window: int = 0  # if not 0, only first rows have contexts: see infer.chain.sloped


def matrix_block(
    group: MatrixGroup, coded: Coded, hidden_counts: np.ndarray, filtering: bool
) -> MatrixBlock | None:
    """The group in matrix form, unless taking it site by site would be cheaper."""
    layout, rows, entries = group.layout, coded.rows, group.states**2
    parts = group.split(not filtering, False)
    if rows > _MANY_ROWS and max(part.span for part in parts) > rows:
        parts = group.split(not filtering, True)
    if max(part.span for part in parts) > 2**62:
        return None
    contexts, *sides = (_contexts(part, coded) for part in parts)
    if group.covariates:
        steps, examples = _by_inputs(contexts.steps, coded.covariates[:, group.covariates])
        if group.opening is not None and len(examples) > _FEW_CONTEXTS:
            return _sloped(group, coded, hidden_counts)
        contexts = Contexts(parts[0], steps, _with_first_rows(examples, coded))
    count, hidden = len(contexts.rows), hidden_counts[group.members].tolist()
    size = count * entries + sum(len(side.rows) for side in sides) * group.states
    step_cost = 10 + entries * (0.12 if count * entries < _CACHED_ENTRIES else 0.3)
    step_cost += group.states * len(sides[1:])
    cost = rows * step_cost + 6 * size + count * TERM_COST * group.terms * bool(group.covariates)
    if count > 2 or sides or len(hidden) > 1 or hidden[0] < rows / 10:
        by_site = max(layout.tape_cost * min(rows, 2 * sum(hidden)), 1e6)
        if size > _MOST_ENTRIES or (cost > by_site and group.timer is None):
            return None
    partly = [member for member, gaps in zip(group.members, hidden, strict=True) if gaps < rows]
    return MatrixBlock(group, contexts, sides, partly, cost)


def _sloped(group: MatrixGroup, coded: Coded, hidden_counts: np.ndarray) -> MatrixBlock:
    rows, firsts, entries = coded.rows, coded.starts[:-1], group.states * padded(group.states)
    starting, examples = np.zeros(len(firsts), np.int32), np.zeros(1, np.int64)
    if group.opening:
        starting, examples = _by_inputs(starting, coded.covariates[firsts][:, group.opening])
    window = max(1 << min(2 * rows, _WINDOW_ENTRIES // entries + 1).bit_length() - 1, TILE)
    steps = (np.arange(rows, dtype=np.int32) & window - 1) + len(examples)
    steps[firsts] = starting
    partly = [member for member in group.members if hidden_counts[member] < rows]
    contexts = Contexts(group.split(False, False)[0], steps, firsts[examples, None].repeat(2, 1))
    return MatrixBlock(group, contexts, [], partly, rows * (10 + 2 * entries), window)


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
    steps = filled(coded.rows, 1, np.int32)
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

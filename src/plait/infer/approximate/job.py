"""The cells that the approximate engine was given, and the ways to divide them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TypeVar

import numpy as np

from plait import threads
from plait.graph.paths import components
from plait.infer.answer import Answer
from plait.infer.approximate.coupling import coupling_of, loop_strengths
from plait.infer.approximate.wiring import logistic_variables, wiring_of
from plait.kernels.approximate.wiring import Wiring, mark_owned
from plait.kernels.layout import DROPPED, HIDDEN, OBSERVED, READOUT, SOFTMAX, VARIABLE, Cells
from plait.model.spec import Spec, structural
from plait.plan.effort import SECOND, growth
from plait.ragged import owners, places_within

Result = TypeVar("Result")

_WORTH_WATCHING = 0.2 * SECOND
_WORTH_A_THREAD = 0.001 * SECOND


@dataclass(frozen=True, eq=False)
class Job:
    spec: Spec
    cells: Cells  # read-outs are HIDDEN here, and a timer's two variables are hidden together
    origins: np.ndarray  # (rows,) the first row of each row's sequence
    owned: np.ndarray  # (rows, variables) bool: the cell's rule counts
    effort: float  # multiplies every budget
    left: float = 1.0  # and so does this, the share that other work has left over

    @classmethod
    def of(cls, spec: Spec, cells: Cells, effort: float = 1.0) -> "Job":
        origins = cells.starts[owners(cells.starts)]
        owned = np.empty(cells.roles.shape, bool)
        mark_owned(spec.rules, cells.roles, origins, owned)
        roles = np.where(owned & (cells.roles == READOUT), np.int8(HIDDEN), cells.roles)
        for timer in spec.timers:
            clock = [timer.ended, timer.age]
            ticking = (roles[:, [timer.site, *clock]] == HIDDEN).any(1)
            ticking[:-1] |= ticking[1:] & (origins[1:] == origins[:-1])
            roles[np.ix_(ticking, clock)], owned[np.ix_(ticking, clock)] = HIDDEN, True
        return cls(spec, cells._replace(roles=roles), origins, owned, effort)

    @property
    def rows(self) -> int:
        return len(self.origins)

    @property
    def wiring(self) -> Wiring:
        return wiring_of(self.spec)

    def budget(self, usual: float) -> float:
        """Processor time: the usual for a table of modest size, and in proportion for a larger."""
        return usual * self.effort * self.left * growth(self.rows * len(self.spec.sites))

    def after(self, cost: float, usual: float) -> "Job":
        """With that much of such a budget spent."""
        return replace(self, left=self.left * (1 - cost / self.budget(usual)))

    @cached_property
    def hidden(self) -> np.ndarray:
        return self.cells.roles == HIDDEN

    @cached_property
    def holes(self) -> np.ndarray:
        """How many hidden cells each variable has."""
        return np.count_nonzero(self.hidden, axis=0)

    @cached_property
    def needs_wide_numbers(self) -> bool:
        """Whether evidence beyond the range of floats could be overturned by other evidence."""
        return bool(coupling_of(self.spec).unbounded[self.holes > 0].any())

    @cached_property
    def loop_strengths(self) -> np.ndarray:
        return np.asarray(loop_strengths(self.spec, self.holes > 0) * self.owned.any(0))

    @cached_property
    def seen(self) -> np.ndarray:
        """The rows that hold any evidence."""
        return (self.cells.roles == OBSERVED).any(1) | (self.cells.soft_at >= 0).any(1)

    @cached_property
    def told(self) -> np.ndarray:
        """The cells whose rules count, and that are observed or measured."""
        told, measured = ~self.hidden, np.flatnonzero(self.cells.soft_column >= 0)
        told[:, measured] |= self.cells.soft_at[:, self.cells.soft_column[measured]] >= 0
        return np.asarray(told & self.owned)

    @cached_property
    def has_zeros(self) -> bool:
        """Whether a path that is drawn a cell at a time may be impossible."""
        rules = self.spec.rules
        positive = coupling_of(self.spec).least[self.owned.any(0)].all()
        first_parents = np.diff(rules.parent_starts)[::2][rules.kinds != SOFTMAX]
        return not (positive and not first_parents.any() and np.isfinite(self.cells.soft).all())

    def only(self, kept: np.ndarray) -> "Job":
        """The part that a mask keeps: whole groups of variables, or a column that masks rows."""
        if kept.all():
            return self
        roles = np.where(self.hidden & ~kept, np.int8(DROPPED), self.cells.roles)
        return replace(self, cells=self.cells._replace(roles=roles), owned=self.owned & kept)

    def groups(self) -> np.ndarray:
        """A label for each variable, shared by those that hidden cells tie together."""
        return tied_groups(self.spec, self.holes > 0)

    def shares(self, cost: float) -> list[tuple[int, int]]:
        """Stretches of whole sequences, as many as the cost is worth."""
        wanted = np.linspace(0, self.rows, int(np.clip(cost // (0.005 * SECOND), 1, 8)) + 1)
        return list(
            pairwise(np.unique(self.cells.starts[np.searchsorted(self.cells.starts, wanted)]))
        )

    def by_sequence(self, logs: np.ndarray) -> np.ndarray:
        return np.add.reduceat(logs, self.cells.starts[:-1])

    def report(
        self, source: np.ndarray, at: np.ndarray, target: np.ndarray, to: np.ndarray
    ) -> None:
        """Copy the hidden cells' marginals. Variables start at columns `at` and `to`, or -1."""
        variables = np.flatnonzero((self.holes > 0) & (at[: len(to)] >= 0) & (to >= 0))
        if not len(variables):
            return
        sizes = self.spec.rules.sizes[variables]
        each = np.repeat(variables, sizes)
        status = places_within(sizes)
        sources, targets = at[each] + status, to[each] + status
        batch = max(1, 2**20 // len(each))
        for low in range(0, self.rows, batch):
            rows = slice(low, low + batch)
            new, old = source[rows].take(sources, 1), target[rows].take(targets, 1)
            target[rows, targets] = np.where(self.hidden[rows].take(each, 1), new, old)


def seed_for(answer: Answer) -> int:
    assert answer.rng is not None
    return int(answer.rng.integers(2**63))


def whole_groups(variables: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Widen a mask of variables to every group that it touches."""
    return (np.bincount(groups, variables) > 0)[groups]


def tied_groups(spec: Spec, binding: np.ndarray) -> np.ndarray:
    """Label the variables by the links whose parent is masked."""
    children, parents = owners(spec.rules.parent_starts) // 2, spec.rules.parents[:, VARIABLE]
    kept = binding[parents]
    return components(children[kept], parents[kept], spec.variables)


@structural
def beside_logistic(spec: Spec) -> np.ndarray:
    """The variables that links join to a logistic rule, which has no cheap message.

    The holes have no say in this, or a filter's method would depend on rows still to come.
    """
    logistic = logistic_variables(spec)
    if logistic.all() or not logistic.any():
        return logistic
    labels = tied_groups(spec, np.ones(spec.variables, bool))
    return np.isin(labels, labels[logistic])


def side_by_side(
    work: Callable[[int, np.ndarray], Result], parts: int, cost: float, task: str, total: float
) -> list[Result]:
    """`work(part, monitor)` for each part: on threads, and open to Ctrl-C, if it is long enough."""
    monitor = threads.new_monitor()
    if cost < _WORTH_A_THREAD:
        return [work(part, monitor) for part in range(parts)]

    def run() -> list[Result]:
        return threads.each(lambda part: work(part, monitor), range(parts))

    return run() if cost < _WORTH_WATCHING else threads.watched(run, monitor, task, total)

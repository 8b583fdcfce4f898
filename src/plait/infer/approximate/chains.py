"""Gibbs chains over a job's hidden cells: starting them, sweeping them, and scoring their paths."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import deepcopy
from functools import cached_property
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from plait.infer.approximate.fans import row_of_odds
from plait.infer.approximate.job import Job, side_by_side
from plait.infer.approximate.ledger import Ledger
from plait.infer.approximate.net import net_of, new_chain, opening_costs, tables_of
from plait.infer.approximate.propagation import NO_MATRIX, NO_VECTOR, Smoother
from plait.infer.approximate.wiring import tangled, wiring_of
from plait.kernels.approximate import gibbs
from plait.kernels.approximate import wiring as w
from plait.kernels.approximate.conditionals import GibbsChain, Net, Tempering
from plait.kernels.approximate.trajectories import Segments
from plait.kernels.layout import OBSERVED
from plait.model.spec import Spec, structural
from plait.plan.effort import SECOND
from plait.plan.memory import require_room
from plait.plan.structure import reach, site_mask

Result = TypeVar("Result")

FAITHFUL, GREEDY = Tempering(1.0, 0.0, False), Tempering(1.0, 0.0, True)
_COOLING, _HEATING = np.linspace(0.3, 0.9, 10), 0.1 * SECOND  # powers, and their budget
_SLIGHT_LEAK = 1e-30
_NO_PLACES = np.empty((0, 0), np.int64)
_SCRATCH = 2**22  # numbers, which bound the rows of a run
_CACHED_ODDS = 2**15  # numbers, which bound the rows that are worked on together
_REPAIR_ROUNDS, _RESTARTS, _RESTARTING = 8, 30, SECOND


class Sampler(ABC):
    """Paths through a job's hidden cells, in sets that run side by side on threads.

    Nothing is allocated before they start.
    """

    width = 1  # chains in a set
    chains: list[Any]  # a state for each set

    def __init__(self, job: Job, task: str, cells: np.ndarray, costs: np.ndarray) -> None:
        """For each variable, how many cells are redrawn, and the cost of redrawing one."""
        self.job, self.task, self.cells, self.costs = job, task, cells, cells * costs
        self.focus(cells > 0)

    @cached_property
    def ledger(self) -> Ledger:
        """That of the `sums` of a sweep."""
        return Ledger(self.job, site_mask(self.job.spec))

    def places(self, sums: np.ndarray) -> np.ndarray:
        return self.ledger.places if len(sums) else _NO_PLACES

    def focus(self, variables: np.ndarray) -> None:
        """Redraw only the masked variables from now on."""
        order = self.job.wiring.order
        self.variables = order[(variables & (self.cells > 0))[order]]
        self.cost = float(self.costs[self.variables].sum())  # of one sweep of one set

    def each(self, work: Callable[[int, np.ndarray], Result], sweeps: int) -> list[Result]:
        """`work(k, monitor)` for each set, which takes about that many sweeps."""
        total = sweeps * len(self.chains)
        return side_by_side(work, len(self.chains), total * self.cost, self.task, total)

    @abstractmethod
    def start_from(self, count: int, smoother: Smoother, seed: int) -> bool:
        """Start that many sets on paths of positive probability; say whether any was found."""

    @abstractmethod
    def resume(self, paths: list[np.ndarray], seed: int) -> None:
        """Start a set on each of the `paths` that chains had under other parameters."""

    @abstractmethod
    def sweep(
        self, k: int, sweeps: int, monitor: np.ndarray, *, sums: np.ndarray = NO_VECTOR
    ) -> None:
        """Each sweep adds to any `sums` the set's mean of the distributions that it drew from."""

    @abstractmethod
    def add_counts(self, k: int, counts: np.ndarray) -> None:
        """Add the set's mean gradient, as in Answer.counts."""

    @abstractmethod
    def paths(self, k: int) -> np.ndarray:
        """(width, rows, variables) statuses."""


class Chains(Sampler):
    """One chain to a set, under any rules."""

    def __init__(self, job: Job, task: str) -> None:
        self.net, self.strides = net_of(job), _strides(job.spec)
        self.chains: list[GibbsChain] = []
        timing, timed = job.wiring.timing, job.wiring.forms[::2] == w.TIMED
        cells = job.holes * (job.wiring.forms[::2] != w.TIMER)
        self.states = job.spec.rules.sizes.copy()
        if timed.any():
            cells[timed] = job.holes[timing[timed, w.AGE_VARIABLE]]
            self.states[timed] *= timing[timed, w.AGES]
        moves = (self.strides > 0) * job.spec.rules.sizes**2
        costs = tables_of(job.spec).costs + 8 * self.strides * self.states + 4 * moves
        steps = job.rows / (len(job.cells.starts) - 1)
        costs = costs + opening_costs(job.spec, steps) / steps
        super().__init__(job, task, cells, costs * (2 if job.needs_wide_numbers else 1))

    def focus(self, variables: np.ndarray) -> None:
        super().focus(variables)
        together = self.strides[self.variables] > 0
        self.singles, self.whole = self.variables[~together], self.variables[together]

    def start_from(self, count: int, smoother: Smoother, seed: int) -> bool:
        if not self.start(count, smoother.guides(), seed):
            return False
        # Guides that are too sure would put all chains in one mode, where they would seem to agree.
        sweeps = 2 * len(_COOLING)
        if smoother.unreliable().any() and sweeps * count * self.cost < self.job.budget(_HEATING):
            self.each(self._anneal, sweeps)
        return True

    def resume(self, paths: list[np.ndarray], seed: int) -> None:
        job, seeds = self.job, np.random.default_rng(seed).integers(2**63, size=len(paths))
        self.chains = [
            new_chain(self.net, path[0].astype(np.int32, "C"), job.rows, (-1, -1), s)
            for path, s in zip(paths, seeds, strict=True)
        ]
        roles = np.where(job.hidden, np.int8(OBSERVED), job.cells.roles)

        def work(k: int, monitor: np.ndarray) -> None:
            """A start in which every cell is known draws none, and works out every rule."""
            known = job.cells._replace(codes=self.chains[k].statuses, roles=roles)
            self.sweep(k, 0, monitor, net=self.net._replace(cells=known))

        self.each(work, 1)

    def _anneal(self, k: int, monitor: np.ndarray) -> None:
        for power in _COOLING:
            self.sweep(k, 2, monitor, tempering=Tempering(power, 0.0, False))

    def start(self, count: int, guides: np.ndarray, seed: int, greedy: bool = False) -> bool:
        """Draw paths of positive probability, and say whether any was found.

        The first takes each cell's best status in turn, if `greedy`.
        """
        job, rng = self.job, np.random.default_rng(seed)
        room = job.rows * (12 * job.spec.variables + 8 * row_of_odds(self.net.fans))
        require_room(count * room, "Gibbs sampling")
        unknown = np.where(job.hidden, -1, job.cells.codes)
        found: list[GibbsChain] = []
        affordable = job.budget(_RESTARTING) // (100 * count * self.cost + 1)
        for _ in range(int(np.clip(affordable, 1, _RESTARTS))):
            seeds = rng.integers(2**63, size=count - len(found))
            self.chains = [
                new_chain(self.net, unknown.copy(), job.rows, (-1, -1), s) for s in seeds
            ]
            possible = self.each(
                lambda k, monitor: self._start(k, guides, greedy and not k, monitor), 3
            )
            found += compress(self.chains, possible)
            if len(found) == count:
                break
        self.chains = found + [deepcopy(chain) for chain in (found * count)[: count - len(found)]]
        for chain in self.chains[len(found) :]:
            chain.random[0] = rng.integers(2**63)
        return bool(found)

    def _start(self, k: int, guides: np.ndarray, greedy: bool, monitor: np.ndarray) -> bool:
        slight = Tempering(1.0, _SLIGHT_LEAK, greedy)
        self.sweep(k, 0, monitor, tempering=slight, guides=guides)
        if not self.job.has_zeros:
            return True
        for attempt in range(_REPAIR_ROUNDS):
            if self.score(k).min() > -np.inf:
                return True
            # At power 0 only zeros count, so no weight of evidence can hold a path on one.
            for leak in (0.1, 0.01, 0.001) if attempt > 1 else ():
                self.sweep(k, 2**attempt // 4, monitor, tempering=Tempering(0.0, leak, False))
            self.sweep(
                k,
                2 + attempt,
                monitor,
                tempering=Tempering(0.0, _SLIGHT_LEAK, False) if attempt else slight,
            )
        return bool(self.score(k).min() > -np.inf)

    def sweep(
        self,
        k: int,
        sweeps: int,
        monitor: np.ndarray,
        *,
        sums: np.ndarray = NO_VECTOR,
        tempering: Tempering = FAITHFUL,
        guides: np.ndarray = NO_MATRIX,
        net: Net | None = None,
    ) -> None:
        runs, window, chain = None, self.job.rows, self.chains[k]
        if not len(self.whole):
            window = max(2, _CACHED_ODDS // max(chain.odds.shape[1], 1))
        if len(self.whole):
            size, states = (
                self.job.spec.rules.sizes[self.whole].max(),
                self.states[self.whole].max(),
            )
            longest = np.diff(self.job.cells.starts).max()
            window = min(longest, max(_SCRATCH // (size * size + states), 4 * states // size))
            runs = Segments(
                self.whole,
                self.strides[self.whole],
                np.empty((window + 1, size * size)),
                np.empty((window + 1, states)),
                np.empty(states + 16),
                np.zeros((2, size + 16)),
            )
        gibbs.sweep(
            net or self.net,
            chain,
            self.singles,
            runs,
            window,
            sweeps,
            tempering,
            guides,
            sums,
            self.places(sums),
            monitor,
        )

    def add_counts(self, k: int, counts: np.ndarray) -> None:
        self.score(k, counts)

    def paths(self, k: int) -> np.ndarray:
        return self.chains[k].statuses[None]

    def score(self, k: int, counts: np.ndarray = NO_VECTOR) -> np.ndarray:
        """Each sequence's log-probability. The path's gradient is added to any `counts`."""
        logs = np.zeros(self.job.rows)
        gibbs.score(self.net, self.chains[k], logs, counts)
        return self.job.by_sequence(logs)


@structural
def _strides(spec: Spec) -> np.ndarray:
    """How far apart a variable's statuses must be to be redrawn together; 0 for one by one."""
    timed = wiring_of(spec).forms[::2] == w.TIMED
    return np.where(tangled(spec), np.where(timed, reach(spec) + 1, 0), 1)

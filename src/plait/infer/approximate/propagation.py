"""Belief propagation: sweeps over all rows for smoothing, and a moving window for filtering."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from plait.infer.approximate.job import Job, side_by_side
from plait.infer.approximate.wiring import MOST_UNROLLED, statuses_tag, wiring_of
from plait.kernels.approximate import wiring as w
from plait.kernels.approximate.messages import Scratch
from plait.kernels.approximate.propagate import UNREAD, State, place_messages, propagate
from plait.kernels.approximate.wide import to_logs
from plait.kernels.layout import END_READ, FIRST_READ, LAG, SLOT, STRIDE, VARIABLE
from plait.kernels.lowlevel.simd import LANES
from plait.model.spec import Spec, structural
from plait.plan.effort import SECOND
from plait.plan.memory import require_room
from plait.ragged import owners, runs, starts_of

WINDOW = 3  # the rows that a filter revisits after each new one, that one included
# Loop strengths from which propagation's worst errors may pass about 0.02 and 0.05.
STRONG, SEVERE = 0.75, 0.82
_SETTLED = 0.005  # no belief moved further than this in the last sweep
_FINISHED = 1e-5
_LEAST_SWEEPS, _MOST_SWEEPS = 4, 40
_BUDGET = 0.8 * SECOND
_LEAST_GUIDE = -200.0  # in nats: a start may still take any status
_DEAR = 0.05 * SECOND  # a pass that is not worth making for digits beyond the method's own error
_LEAST_STRETCH = 500  # rows of a sequence that are filtered apart, of which a tenth are run twice
_KEPT_RING = 1 << 21  # bytes of its messages, of which some fifty copies are then kept
_FORGOTTEN = 1e-8  # the relative gap between two filters' messages that counts as none

Ring = tuple[np.ndarray, ...]
NO_VECTOR, NO_MATRIX, NO_COLUMNS = np.empty(0), np.empty((0, 0)), np.empty(0, np.int64)


class _Propagation:
    """What smoothing and filtering share: the layout of messages, and the call of the kernel."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.wide = job.needs_wide_numbers or bool(job.spec.timers)
        self.places = np.empty(job.owned.shape, np.int32)
        self.lengths = np.empty(job.rows, np.int64)
        place_messages(
            job.wiring, job.cells.roles, job.origins, job.owned, self.places, self.lengths
        )
        self.cost = _cost(job.spec) * np.count_nonzero(self.places >= 0)  # of one pass
        self.cost *= 5 if self.wide else 3 if _shape(job.spec)[0] else 1

    def looped(self) -> np.ndarray:
        """The variables whose rules close a loop. Without one, propagation is exact."""
        job, looped = self.job, np.zeros(self.job.spec.variables, bool)
        roots = np.arange(job.owned.size)
        w.mark_loops(job.wiring, job.cells.roles, job.origins, self.places, roots, looped)
        return looped

    def unreliable(self) -> np.ndarray:
        """The variables that close loops so strong that beliefs may be far off even at rest."""
        severe = self.job.loop_strengths > SEVERE
        return severe & self.looped() if severe.any() else severe

    def run(
        self,
        state: State,
        rows: tuple[int, int],
        window: int,
        passes: int,
        monitor: np.ndarray,
        counts: np.ndarray = NO_VECTOR,
        reports: tuple[np.ndarray, ...] = (NO_VECTOR, NO_MATRIX, NO_COLUMNS),
    ) -> int:
        spec, wiring = self.job.spec, self.job.wiring
        general, slots, room, table_rows = _shape(spec)
        general |= self.wide
        arrays = *np.zeros((4, slots), np.int64), *np.zeros((3, slots)), *np.zeros((5, room))
        span = np.zeros(16, np.int64)  # the padding keeps threads out of each other's cache lines
        arrays += np.empty(table_rows, np.int64), np.empty(table_rows), span
        tags = self.wide or None, () if general else statuses_tag(spec, MOST_UNROLLED)
        scratch = Scratch._make((*arrays, *tags))
        return propagate(
            wiring,
            spec.rules if general else None,
            spec.parameters,
            self.job.cells,
            state,
            scratch,
            *rows,
            window,
            passes,
            counts,
            *reports,
            monitor,
        )


class Smoother(_Propagation):
    """Beliefs about every hidden cell, given all rows of its sequence."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        row_places, width = starts_of(self.lengths), job.wiring.columns[-1]
        needed = 8.0 * (row_places[-1] + 2 * job.rows * width)
        require_room(needed, "approximate smoothing", "Filter instead, or pass fewer rows")
        self.beliefs, self.logs = np.ones((job.rows, width)), np.zeros(job.rows)
        self.state = State(
            job.origins,
            job.owned,
            np.empty(0, bool),
            NO_COLUMNS,
            self.places,
            row_places,
            self.beliefs,
            self.logs,
            np.zeros(row_places[-1]),
            -1,
        )
        self.sweeps = 0
        self.moves = np.ones(1)  # by variable, the furthest that the last sweep moved a belief
        self.drifts = NO_VECTOR  # and how far it moved them all together
        self.impossible = np.zeros(len(job.cells.starts) - 1, bool)
        self._stretches = self._cut()

    def _cut(self) -> list[tuple[int, int]]:
        """Stretches of rows, of which those two apart share no belief and so run side by side."""
        shortest = max(16, self.job.spec.longest_lag)
        fours = int(min(self.job.rows // (4 * shortest), self.cost // (0.01 * SECOND), 4))
        return list(pairwise(np.linspace(0, self.job.rows, max(4 * fours, 1) + 1).astype(int)))

    def settle(self, most: int = _MOST_SWEEPS, tolerance: float = _FINISHED) -> "Smoother":
        most = int(np.clip(self.job.budget(_BUDGET) // max(2 * self.cost, 1), _LEAST_SWEEPS, most))
        tolerance = max(tolerance, _SETTLED / 5 * (self.cost > _DEAR))
        while self.sweeps < most and self.moves.max() >= tolerance:
            self.sweep()
        return self

    def marginals(self) -> np.ndarray:
        """The beliefs, as ordinary floats."""
        return np.maximum(self.beliefs, 0)

    def unsettled(self) -> np.ndarray:
        return self.moves > _SETTLED

    def log_likelihoods(self) -> np.ndarray:
        return np.where(self.impossible, -np.inf, self.job.by_sequence(self.logs))

    def sweep(self) -> None:
        before = self.marginals()
        for stretches in (self._stretches[::2], self._stretches[1::2]):
            self._pass(stretches, 2, 0)
        before -= self.marginals() if self.wide else self.beliefs
        moves, firsts = np.abs(before, out=before), self.job.wiring.columns[:-1]
        self.moves = np.maximum.reduceat(moves.max(0), firsts)
        self.drifts = np.add.reduceat(moves.sum(0), firsts) / 2
        self.sweeps += 1

    def counts(self) -> np.ndarray:
        """θ · ∂ log L / ∂θ, from one more pass."""
        size = len(self.job.spec.parameters)
        return self._pass(self._stretches[::2], 1, size) + self._pass(
            self._stretches[1::2], 1, size
        )

    def _pass(self, stretches: list[tuple[int, int]], passes: int, size: int) -> np.ndarray:
        starts = self.job.cells.starts

        def work(part: int, monitor: np.ndarray) -> np.ndarray:
            counts, (low, high) = np.zeros(size), stretches[part]
            while (row := self.run(self.state, (low, high), 0, passes, monitor, counts)) >= 0:
                sequence = np.searchsorted(starts, row, "right") - 1
                self.impossible[sequence] = True
                self.places[starts[sequence] : starts[sequence + 1]] = -1
                counts[:] = 0
            return counts

        rows = sum(high - low for low, high in stretches)
        cost, task = passes * self.cost * rows / self.job.rows, f"sweep {self.sweeps + 1}"
        return sum(side_by_side(work, len(stretches), cost, task, rows), np.zeros(size))

    def guides(self) -> np.ndarray:
        """What its children say of each hidden cell, laid out like the beliefs."""
        job, logs = self.job, np.zeros_like(self.beliefs)
        rows, variables = np.nonzero(job.hidden & (self.places >= 0))
        for status in range(job.spec.rules.sizes[variables].max(initial=0)):
            kept = job.spec.rules.sizes[variables] > status
            rows, variables = rows[kept], variables[kept]
            at = self.state.row_places[rows] + self.places[rows, variables] + status
            columns, message = job.wiring.columns[variables] + status, self.state.messages[at]
            logs[rows, columns] = to_logs(self.beliefs[rows, columns]) - to_logs(
                message + (message == 0)
            )
        starts = job.wiring.columns
        logs -= np.maximum.reduceat(logs, starts[:-1], 1).clip(-1e300).repeat(np.diff(starts), 1)
        return np.exp(logs.clip(_LEAST_GUIDE))


class Filter(_Propagation):
    """Beliefs about each row given those before, from a ring of the last rows' messages."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.told = np.asarray(job.told.any(1))
        self.soonest = _soonest(job.spec, np.asarray(job.told.any(0)))

    @property
    def whole_cost(self) -> float:
        return 2 * WINDOW * self.cost

    def advance(
        self,
        ring: Ring,
        rows: tuple[int, int],
        reports: tuple[np.ndarray, ...],
        monitor: np.ndarray,
    ) -> None:
        """Filter `rows` into the step logs, marginals and columns of `reports`."""
        job, (beliefs, logs, messages) = self.job, ring
        mask, (low, high) = len(logs) - 1, rows
        row_places = (np.arange(job.rows) & mask) * messages.shape[1]
        state = State(
            job.origins, job.owned, self.told, self.soonest, self.places, row_places, beliefs, logs,
            messages.ravel(), mask,
        )  # fmt: skip
        passes = _filter_passes(job.spec)
        while (row := self.run(state, (low, high), WINDOW, passes, monitor, reports=reports)) >= 0:
            reports[0][row] = -np.inf
            low = job.cells.starts[np.searchsorted(job.cells.starts, row, "right")]

    def step_logs(
        self, marginals: np.ndarray = NO_MATRIX, columns: np.ndarray = NO_COLUMNS
    ) -> np.ndarray:
        """Filter every sequence, and write the hidden cells' marginals."""
        logs, cost = np.zeros(self.job.rows), self.whole_cost
        parts, reports = self.job.shares(cost), (logs, marginals, columns)
        count = 2 * min(self.job.rows // (2 * _LEAST_STRETCH), 2)
        if len(parts) == 1 and cost > _DEAR and count and self._in_stretches(count, reports):
            return logs
        logs[:] = 0

        def work(part: int, monitor: np.ndarray) -> None:
            ring = new_ring(self.job.spec, self.job.spec.longest_lag)
            self.advance(ring, parts[part], reports, monitor)

        side_by_side(work, len(parts), cost, "filtering", self.job.rows)
        return logs

    def _in_stretches(self, count: int, reports: tuple[np.ndarray, ...]) -> bool:
        """Filter stretches side by side, each as if nothing were known before it. Then run each
        again from its true start, until that has been forgotten.

        False if that would not pay, or if a row seems impossible.
        """
        job, cost = self.job, self.whole_cost
        blank = new_ring(job.spec, job.spec.longest_lag)
        if blank[-1].nbytes > _KEPT_RING or 8 * len(blank[-1]) > job.rows / count:
            return False
        cuts = pairwise(np.linspace(0, job.rows, count + 1).astype(int).tolist())
        pieces = [list(pairwise(_growing_cuts(*stretch))) for stretch in cuts]

        def rings(part: int, ring: Ring, monitor: np.ndarray) -> Iterator[Ring]:
            for rows in pieces[part]:
                ring = tuple(map(np.copy, ring))
                self.advance(ring, rows, reports, monitor)
                yield ring

        guessed = side_by_side(
            lambda part, monitor: list(rings(part, blank, monitor)),
            count, cost, "filtering", job.rows,
        )  # fmt: skip

        def mend(_: int, monitor: np.ndarray) -> None:
            last = guessed[0][-1]
            for part in range(1, count):
                for true, guess in zip(rings(part, last, monitor), guessed[part], strict=True):
                    if forgotten := all(
                        map(partial(np.allclose, rtol=_FORGOTTEN, atol=0), true, guess)
                    ):
                        break
                last = guessed[part][-1] if forgotten else true

        if possible := np.isfinite(reports[0]).all():
            side_by_side(mend, 1, cost, "joining", job.rows)
        return bool(possible and np.isfinite(reports[0]).all())


def _growing_cuts(first: int, end: int) -> list[int]:
    cuts = [first]
    while cuts[-1] < end:
        cuts.append(min(cuts[-1] + 16 + (cuts[-1] - first) // 2, end))
    return cuts


def _soonest(spec: Spec, told: np.ndarray) -> np.ndarray:
    """For `State`. A child tells nothing if it has neither evidence nor children."""
    wiring = wiring_of(spec)
    real = wiring.links[:, VARIABLE] >= 0
    child, (parent, lag) = owners(wiring.link_starts)[real] // 2, wiring.links[real, :2].T
    telling = told | (wiring.forms[1::2] == w.TIMED)
    telling[parent] = True
    soonest = np.full(spec.variables, UNREAD)
    np.minimum.at(soonest, parent, np.where(telling[child], lag, np.int64(UNREAD - 1)))
    return soonest


def new_ring(spec: Spec, lag: int) -> Ring:
    """A filter's beliefs, logs and messages, each with a row for each row of the ring."""
    wiring, rows = wiring_of(spec), 1 << (WINDOW + max(lag, 1) - 1).bit_length()
    statuses = np.diff(starts_of(wiring.links[:, w.SIZE])[wiring.link_starts]).reshape(-1, 2)
    room = wiring.sizes.sum() + statuses.max(1).sum()
    require_room(8.0 * rows * room, "approximate filtering")
    return np.ones((rows, wiring.columns[-1])), np.zeros(rows), np.zeros((rows, room))


@structural
def _filter_passes(spec: Spec) -> int:
    """Within a row, news may have to go against the links and then along them, twice over."""
    links = wiring_of(spec).links
    same_step = (links[:, LAG] == 0) & (links[:, VARIABLE] >= 0)
    return 5 if (same_step & (links[:, VARIABLE] < len(spec.sites))).any() else 3


@structural
def _shape(spec: Spec) -> tuple[bool, int, int, int]:
    """Whether any rule is not plain, and the most slots, statuses and rows that a term reads."""
    wiring = wiring_of(spec)
    general = bool(np.isin(wiring.forms, (w.TERMS, w.TIMED)).any())
    statuses = np.diff(starts_of(wiring.links[:, w.SIZE])[wiring.link_starts])
    slots, room = np.diff(wiring.link_starts).max(), statuses.max() + wiring.sizes.max()
    return general, slots + 1, room + 2 * LANES, _most_rows(spec) if general else 1


def _most_rows(spec: Spec) -> int:
    """That a term has, if all its parents are hidden. It may read one of them twice."""
    rules, wiring = spec.rules, wiring_of(spec)
    rule = owners(rules.term_starts)
    walked = np.isin(wiring.forms, (w.TERMS, w.TIMED))[rule]
    counts = (rules.terms[:, END_READ] - rules.terms[:, FIRST_READ]) * walked
    term = np.arange(len(rule)).repeat(counts)
    reads = rules.reads[runs(rules.terms[:, FIRST_READ], counts)]
    term, slots = np.unique([term, rules.parent_starts[rule[term]] + reads[:, SLOT]], axis=1)
    logs = np.bincount(term, np.log(rules.sizes[rules.parents[slots, VARIABLE]]))
    return round(np.exp(logs.max(initial=0)))


@structural
def _cost(spec: Spec) -> float:
    """Of updating one rule, on average."""
    rules, wiring = spec.rules, wiring_of(spec)
    strides = starts_of(rules.reads[:, STRIDE])  # a term's add up to about half its entries
    entries = strides[rules.terms[:, END_READ]] - strides[rules.terms[:, FIRST_READ]]
    products = entries[wiring.forms[owners(rules.term_starts)] != w.LOGITS].sum()
    return float(6 * products + 5 * wiring.links[:, w.SIZE].sum()) / spec.variables + 20

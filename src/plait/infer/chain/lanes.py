"""Running a chain across lanes, where that is quicker and as safe."""

import threading
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from plait import threads
from plait.arrays import aligned, for_kernels, greatest, least
from plait.infer.chain.passes import CALL_WORK, NOTHING
from plait.infer.chain.scaling import Chain
from plait.kernels.chain.lane_sweep import (
    LOG_FLOOR,
    Room,
    Stretches,
    filter_span,
    follow_spans,
    sweep_backward,
    sweep_forward,
)
from plait.kernels.chain.lanes import scale_table
from plait.kernels.lowlevel.semirings import Max, Sum
from plait.kernels.lowlevel.simd import LANES
from plait.kernels.lowlevel.wide import MARKS
from plait.kernels.normal import RUN
from plait.kernels.vectors import WIDTH
from plait.model.emissions.gaussian import NormalEvidence
from plait.plan.verbs import Verb

LEAST_ROWS = 1024  # with fewer, a stretch is hardly longer than a chain's memory
_MOST_STATES = 512
# A stretch is as long as keeps its tables in the cache, but long enough to forget its guess.
LEAST_STEPS, CACHED_ENTRIES = 640, 6144
# Steps that may be run again, beyond one for each that is run: about what it costs to start afresh
# without lanes. Those of under 16 states are cheaper, down to 4.
PATIENCE = 256
# If no entry of the matrix is below this, no state falls further behind than this for more than a
# step, and nothing need be checked.
_LOG_LEAST_ENTRY = float(np.log(1e-30))
_ROUNDING = 1e-15  # by which the log of a probability may pass 0
_FEW_STATES = 8  # with more, it is too slow to bring each row's own matrix into the lanes
_NO_CHOICES, _NO_CODES = np.empty(0, np.uint8), np.empty(0, np.int32)
# Steps in each lane. A chain that remembers so many times 16 rows gains little from lanes.
_REHEARSED = 32
_SEAM = 1e-11  # the relative gap between two shares' messages that counts as rounding
_KEPT_ENTRIES = 1 << 19
_SMOOTHING = (Verb.SMOOTH, Verb.COUNTS)
_SUM, _MAX = Sum(), Max()
_thread = threading.local()


class Dense:
    """A chain that suits lanes. Unless `code` is None, all but its first rows have that matrix."""

    def __init__(self, chain: Chain, verb: Verb, code: int | None, zeros: bool = False) -> None:
        self.chain, self.verb, self.code, self.zeros = chain, verb, code, zeros
        self.states, self.logs = chain.log_matrices.shape[1], verb is Verb.DECODE
        self.semiring = _MAX if self.logs else _SUM
        self.matrices = chain.remembered((code, self.logs), self._matrices)
        table = normal = codes = sloped = None
        if isinstance(evidence := chain.evidence, NormalEvidence):
            normal = evidence.density, evidence.values
        else:
            table = self._table()
        if slopes := chain.slopes:
            logits = slopes.coefficients.reshape(self.states, self.states, -1)
            widest = -_LOG_LEAST_ENTRY - float(np.log(self.states))
            sloped = logits - logits.diagonal().T[:, None], slopes.covariates, slopes.inputs, widest
        if code is None:
            codes = _NO_CODES if slopes else chain.steps
        self.parts = table, normal, codes, sloped
        self.unscaled = table is None or table[1].shape[1] == self.states

    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        """A long one is left to be scaled in the lanes."""
        rows = len(self.chain.steps)
        index, table = self.chain.evidence or (np.zeros(rows, np.int32), np.zeros((1, self.states)))
        table = for_kernels(table)
        if 8 * len(table) < rows:
            logs, table = table, np.empty((len(table), self.states + 1))
            scale_table(self.semiring, logs, LOG_FLOOR if self.zeros else -np.inf, table)
        return for_kernels(index, np.int32), table

    @classmethod
    def of(cls, chain: Chain, verb: Verb) -> "Dense | None":
        steps, matrices = chain.steps, chain.log_matrices
        if len(steps) < LEAST_ROWS or chain.hazards is not None or verb is Verb.SAMPLE:
            return None
        # A best path has marks for few states. With more, one sequence is as quick from both ends.
        most = MARKS if verb is Verb.DECODE or len(chain.starts) <= 2 else _MOST_STATES
        if matrices.shape[1] > most:
            return None
        if chain.slopes:
            return cls(chain, verb, None) if matrices.shape[1] <= _FEW_STATES else None
        code, shared = 1, True
        if not chain.homogeneous:
            firsts, ends = chain.starts[:-1], chain.starts[1:]
            openers, code = steps[firsts], int(steps[ends[(ends - firsts).argmax()] - 1])
            shared = np.count_nonzero(steps != code) == np.count_nonzero(openers != code)
        if not shared and (matrices.shape[1] > _FEW_STATES or verb is Verb.COUNTS):
            return None
        above_one, sparse, faint = chain.remembered(_extremes, lambda: _extremes(matrices))
        zeros = sparse is not None and (
            sparse[code] or (not shared and sparse[steps].sum() > sparse[openers].sum())
        )
        if above_one or (zeros and faint):
            return None
        return cls(chain, verb, code if shared else None, bool(zeros))

    @property
    def step_work(self) -> int:
        """As `Scaled.step_work`, for all the verb's passes. From timings, by which a second thread
        pays from about a millisecond on."""
        matrix = self.states**2 * (8 if self.chain.slopes else 0.4)
        one_way = 28 + matrix + self.states * (16 if self.unscaled else 4)
        return int(one_way * (1.3 if self.verb in _SMOOTHING else 0.5))

    @property
    def most_shares(self) -> int:
        """Within one sequence each must rehearse, so there they are long if there are many."""
        rows, alone = len(self.chain.steps), len(self.chain.starts) == 2
        most = max(rows // (WIDTH * LEAST_STEPS), 2) if alone else rows
        return min(most, rows // (2 * LEAST_ROWS))

    def _matrices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `Stretches` holds them."""
        logs, code = self.chain.log_matrices, self.code
        scaled = for_kernels(logs) if self.logs else np.exp(logs, order="C")
        if code is None:
            return scaled, scaled, scaled if self.logs else scaled.mT.copy()
        return scaled, scaled[code : code + 1].mT.copy(), scaled[code : code + 1]


def _extremes(matrices: np.ndarray) -> tuple[bool, np.ndarray | None, bool]:
    """Whether an entry is above 1; which matrices have tiny ones, if any; and if one is not 0."""
    above_one = greatest(matrices) > _ROUNDING
    if least(matrices) >= _LOG_LEAST_ENTRY:
        return above_one, None, False
    tiny = matrices < _LOG_LEAST_ENTRY
    return above_one, np.asarray(tiny.any((1, 2))), bool(matrices[tiny].max() > -np.inf)


def _room(*key: int) -> Room:
    """A thread keeps these few megabytes, since fresh pages are slow."""
    if getattr(_thread, "key", None) != key:
        states, edges, slots, width, terms = key
        size, sloped = states * WIDTH, edges if terms else 0
        shapes = [
            (slots, edges * (size + WIDTH)),
            (slots, edges * WIDTH),
            (edges * size + LANES * WIDTH,),
            (edges * WIDTH,),
            ((4 + _FEW_STATES) * size + LANES * WIDTH,),
            (size,),
            ((RUN + 1) * width * WIDTH,),
            (sloped, terms, WIDTH),
            (sloped, states**2, WIDTH),
            (terms or 1, states, states, WIDTH),
        ]
        ends = [0, *accumulate(map(prod, shapes))]
        if len(getattr(_thread, "memory", ())) < ends[-1]:
            _thread.memory = aligned(ends[-1])
        parts = zip(pairwise(ends), shapes, strict=True)
        _thread.room = Room(*(_thread.memory[a:b].reshape(shape) for (a, b), shape in parts))
        _thread.key = key
    room: Room = _thread.room
    return room


class Lanes:
    """Some whole sequences, whose rows several threads may share.

    A share guesses the messages that enter it, by rehearsing the rows just outside. If its
    neighbour then ends on another message, the work is done again in one share.
    """

    def __init__(
        self, dense: Dense, starts: np.ndarray, monitor: np.ndarray, shares: int = 1
    ) -> None:
        self.dense, self.starts, self.monitor = dense, starts, monitor
        self.stretches = Stretches(starts, dense.chain.steps, *dense.matrices, dense.zeros)
        first, states = int(starts[0]), dense.states ** (2 if dense.chain.slopes else 1)
        steps = (int(starts[-1]) - first) // WIDTH
        longest = max(LEAST_STEPS // (1 + states // 128), CACHED_ENTRIES // states)
        self.each = -(-steps // (longest * shares))  # spans in a share
        self.shares = shares if steps >= self.each * shares else 1
        self.cut = first, steps, self.each * self.shares
        self.longest = -(-steps // self.cut[2])
        self.choices = _NO_CHOICES
        if dense.logs:
            self.choices = np.empty((steps + 1) * dense.states * WIDTH, np.uint8)

    def run(
        self, step_logs: np.ndarray, marginals: np.ndarray, paths: np.ndarray, scores: np.ndarray
    ) -> tuple[Any, Any] | None:
        """Do the work, and return its counts as `Piece.count` does; None if it is left undone.

        `scores` receives each sequence's log-likelihood. Only filtering writes each row's.
        """
        dense = self.dense
        logs = step_logs if dense.verb is Verb.FILTER else NOTHING
        if self.shares == 1:
            scores.fill(0)
            if not (whole := _Share(self, 0, scores)).run(logs, marginals):
                return None
            pairs = whole.pairs
        else:
            shares = [_Share(self, at, np.zeros(len(scores))) for at in range(self.shares)]
            done = threads.each_until_stopped(
                lambda share: share.run(logs, marginals), shares, self.monitor, parallel=True
            )
            if not all(done):
                return None
            if not all(early.meets(late) for early, late in pairwise(shares)):
                again = Lanes(dense, self.starts, self.monitor)
                return again.run(step_logs, marginals, paths, scores)
            scores[:] = sum(share.sums for share in shares)
            pairs = sum(share.pairs for share in shares)
        if dense.logs:
            follow_spans(self.starts, self.cut, dense.states, self.choices, paths[0])
        if dense.verb is not Verb.COUNTS:
            return None, None
        counts = np.zeros(dense.chain.log_matrices.shape)
        if dense.chain.slopes:
            return counts, pairs
        np.multiply(self.stretches.backward[0], pairs[0], out=counts[dense.code])
        return counts, None


class _Share:
    """One thread's spans."""

    pairs: Any = 0

    def __init__(self, lanes: Lanes, number: int, sums: np.ndarray) -> None:
        self.lanes, self.sums, self.final = lanes, sums, number == lanes.shares - 1
        self.first, self.end = number * lanes.each, (number + 1) * lanes.each + self.final
        # The messages that it carries forward and backward, and the guesses that they began as.
        self.ahead, self.behind = np.zeros(lanes.dense.states), np.zeros(lanes.dense.states)
        self.guessed: dict[int, np.ndarray] = {}

    def run(self, step_logs: np.ndarray, marginals: np.ndarray) -> bool:
        lanes, dense = self.lanes, self.lanes.dense
        smoothing, counting = dense.verb in _SMOOTHING, dense.verb is Verb.COUNTS
        room = self._room(smoothing)
        given = lanes.stretches, *dense.parts, room
        semiring, cut, cheaper = dense.semiring, lanes.cut, 256 // max(dense.states, 4) ** 2
        patience = PATIENCE * max(cheaper, 1)
        if lanes.shares > 1:
            self._rehearse(given, smoothing)
        filtering = len(marginals) and not smoothing
        most = 1 if filtering else CALL_WORK // (WIDTH * lanes.longest * dense.states**2) + 1
        runs = range(self.first, self.end, most)
        for first in runs:
            end = min(first + most, self.end)
            patience = sweep_forward(
                semiring, *given, cut, first, end, patience, self.ahead, self.sums, step_logs,
                marginals, lanes.choices,
            )  # fmt: skip
            if patience < 0 or lanes.monitor[threads.STOP]:
                return False
            if filtering:
                filter_span(lanes.starts, room, cut, first, marginals)
        if counting:
            room.pairs.fill(0)
        for first in reversed(runs) if smoothing else ():
            end = min(first + most, self.end)
            patience = sweep_backward(
                *given, cut, first, end, patience, self.behind, counting, marginals, _NO_CHOICES
            )
            if patience < 0 or lanes.monitor[threads.STOP]:
                return False
        if counting:
            self.pairs = np.add.reduce(room.pairs, 3)
        return True

    def _room(self, smoothing: bool) -> Room:
        dense, edges, spans = self.lanes.dense, (self.lanes.longest | 7) + 1, self.end - self.first
        # Evidence that is dear is kept for the way back, if that takes little room.
        small = spans * edges * dense.states * WIDTH <= _KEPT_ENTRIES
        keeps = smoothing and (self.lanes.each == 1 or (dense.unscaled and small))
        normal, slopes = dense.parts[1], dense.chain.slopes
        width, terms = normal[1].shape[1] if normal else 0, slopes.terms if slopes else 0
        return _room(dense.states, edges, spans if keeps else 1, width, terms)

    def _rehearse(self, given: tuple[Any, ...], smoothing: bool) -> None:
        lanes, (origin, steps, spans) = self.lanes, self.lanes.cut
        first, end = (origin + WIDTH * (at * steps // spans) for at in (self.first, self.end))
        steps = min(_REHEARSED, steps // spans)
        if self.first:
            semiring, cut = lanes.dense.semiring, (first - WIDTH * steps, steps, 1)
            self.ahead.fill(1)
            unused = np.zeros(len(self.sums)), NOTHING, NOTHING
            choices = np.empty(steps * len(self.ahead) * WIDTH, np.uint8)
            sweep_forward(semiring, *given, cut, 0, 1, WIDTH * steps, self.ahead, *unused, choices)
            self.guessed[1] = self.ahead.copy()
        if smoothing and not self.final:
            self.behind.fill(1)
            outputs = False, NOTHING, _NO_CHOICES
            sweep_backward(*given, (end, steps, 1), 0, 1, WIDTH * steps, self.behind, *outputs)
            self.guessed[-1] = self.behind.copy()

    def meets(self, later: "_Share") -> bool:
        pairs, logs = [(self.ahead, later.guessed[1])], self.lanes.dense.logs
        pairs += [(later.behind, self.guessed[-1])] if -1 in self.guessed else []
        for pair in pairs:
            true, guess = (np.exp(m - m.max()) if logs else m / m.max() for m in pair)
            if not (abs(true - guess) <= _SEAM * true).all():
                return False
        return True

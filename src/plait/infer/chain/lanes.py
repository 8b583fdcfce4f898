"""Running a chain across lanes, where that is quicker and as safe."""

import threading
from functools import cached_property, reduce
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from plait import threads
from plait.arrays import aligned, for_kernels
from plait.infer.chain.passes import NOTHING
from plait.infer.chain.scaling import Chain
from plait.kernels.chain import lane_softmax, lanes
from plait.kernels.chain.lanes import LOWEST
from plait.kernels.chain.layout import Outputs
from plait.kernels.lowlevel.semirings import Max, Sum
from plait.kernels.lowlevel.simd import LANES
from plait.kernels.lowlevel.wide import MARKS
from plait.kernels.normal import normal_lanes
from plait.kernels.vectors import WIDTH
from plait.model.emissions.gaussian import NormalEvidence
from plait.plan.verbs import Verb

LEAST_ROWS = 4096  # with fewer, a stretch is hardly longer than a chain's memory
_MOST_STATES = 512
# A stretch is as long as keeps its tables in the cache, but long enough to forget its guess.
LEAST_STEPS, CACHED_ENTRIES = 640, 6144
PATIENCE = 256  # steps that may be run again, beyond one for each that is run
# If no entry of the matrix is below this, no state falls further behind than this for more than a
# step. So what underflows is lost in rounding, unless a start vector overrules its evidence.
_LOG_LEAST_ENTRY, _LEAST_TOTAL = np.log(1e-30), 1e-200
# With zeros in the matrix, that must be checked: products stay above the first number, and totals
# above the second. Evidence is raised to the third, which is then lost in rounding, so that no
# zero comes from underflow.
_LEAST_PRODUCT, _LEAST_CHECKED_TOTAL, _LOG_FLOOR = 1e-100, 1e-50, np.log(1e-170)
_ROUNDING = 1e-15  # by which the log of a probability may pass 0
_FEW_STATES = 8  # with more, it is too slow to bring each row's own matrix into the lanes
_NO_CHOICES, _NO_CODES = np.empty(0, np.uint8), np.empty(0, np.int32)
# Steps in each lane. A chain that remembers so many times 16 rows gains little from lanes.
_REHEARSED = 32
_SEAM = 1e-11  # the relative gap between two shares' messages that counts as rounding
_KEPT_ENTRIES = 1 << 19
_SMOOTHING = (Verb.SMOOTH, Verb.COUNTS)
_thread = threading.local()


class Dense:
    """A chain that suits lanes. Unless `code` is None, all but its first rows have that matrix."""

    def __init__(self, chain: Chain, verb: Verb, code: int | None, zeros: bool = False) -> None:
        self.chain, self.verb, self.code = chain, verb, code
        self.states, self.logs = chain.log_matrices.shape[1], verb == Verb.DECODE
        self.semiring = Max() if self.logs else Sum()
        self.zeros, self.floor = zeros, _LOG_FLOOR if zeros and not self.logs else -np.inf
        self.matrices, self.openings = chain.remembered((code, self.logs), self._scaled_matrices)
        self.normal = chain.evidence if isinstance(chain.evidence, NormalEvidence) else None
        self.unscaled = bool(self.normal) or self._take_table(zeros)

    def _take_table(self, zeros: bool) -> bool:
        """Whether it is so long that it is left to be scaled in the lanes."""
        rows = len(self.chain.steps)
        index, table = self.chain.evidence or (np.zeros(rows, np.int32), np.zeros((1, self.states)))
        if short := 8 * len(table) < rows:
            shifts = table.max(1, keepdims=True, initial=LOWEST)
            table = table - shifts
            if zeros:
                table[(table > -np.inf) & (table < self.floor)] = self.floor
            table = np.concatenate([self._scaled(table), shifts], 1)
        self.index, self.table = for_kernels(index, np.int32), for_kernels(table)
        return not short

    @classmethod
    def of(cls, chain: Chain, verb: Verb) -> "Dense | None":
        steps, matrices = chain.steps, chain.log_matrices
        # A best path has marks for few states. With more, one sequence is as quick from both ends.
        most = MARKS if verb == Verb.DECODE or len(chain.starts) <= 2 else _MOST_STATES
        if len(steps) < LEAST_ROWS or matrices.shape[1] > most or verb == Verb.SAMPLE:
            return None
        if chain.hazards is not None:
            return None
        if chain.slopes:
            return cls(chain, verb, None) if matrices.shape[1] <= _FEW_STATES else None
        code, shared = 1, True
        if not chain.homogeneous:
            openers = steps[chain.starts[:-1]]
            code = int(steps[chain.starts[1:][np.diff(chain.starts).argmax()] - 1])
            shared = np.count_nonzero(steps != code) == np.count_nonzero(openers != code)
        if not shared and (matrices.shape[1] > _FEW_STATES or verb == Verb.COUNTS):
            return None
        above_one, sparse, faint = chain.remembered(_extremes, lambda: _extremes(matrices))
        zeros = sparse[code] or (
            not shared and sparse.any() and sparse[steps].sum() > sparse[openers].sum()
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
        return min(most, 2 * rows // LEAST_ROWS)

    def _scaled_matrices(self) -> tuple[np.ndarray, np.ndarray]:
        logs, code = self.chain.log_matrices, self.code
        return self._scaled(logs if code is None else logs[code : code + 1]), self._scaled(
            logs[:, 0]
        )

    @cached_property
    def turned(self) -> np.ndarray:
        return self.chain.remembered((self.code, self.logs, "turned"), self.matrices.mT.copy)

    def _scaled(self, logs: np.ndarray) -> np.ndarray:
        return logs.copy() if self.logs else np.exp(logs, order="C")


def _extremes(matrices: np.ndarray) -> tuple[bool, np.ndarray, bool]:
    """Whether an entry is above 1; which matrices have tiny ones; and whether any is not 0."""
    sparse = matrices.min((1, 2)) < _LOG_LEAST_ENTRY
    faint = sparse.any() and (matrices[matrices < _LOG_LEAST_ENTRY] > -np.inf).any()
    return bool(matrices.max() > _ROUNDING), sparse, bool(faint)


class _Span(NamedTuple):
    """Rows that run together. Those of the last are filled up with sequences of one row."""

    first: int
    end: int
    steps: int
    starts: np.ndarray  # of its sequences, from `first`
    earlier: int  # how many sequences start before it

    def within(self, array: np.ndarray, width: int = 1) -> np.ndarray:
        """Its part of a flat array by rows, or a copy that is filled up."""
        part, size = array[self.first * width : self.end * width], self.steps * WIDTH * width
        if len(part) == size:
            return part
        filled = np.zeros(size, array.dtype)
        filled[: len(part)] = part
        return filled

    def put(self, part: np.ndarray, array: np.ndarray, width: int = 1) -> None:
        """Complete the writing of what `within` gave."""
        if (rows := self.end - self.first) < self.steps * WIDTH:
            array[self.first * width : self.end * width] = part[: rows * width]


def _span(starts: np.ndarray, first: int, steps: int) -> _Span:
    end = first + WIDTH * steps
    low, high = starts.searchsorted((first, end + 1)).tolist()
    return _Span(first, end, steps, starts[low:high] - first, low)


def _spans(starts: np.ndarray, states: int, shares: int) -> list[list[_Span]]:
    """By share."""
    first, end = int(starts[0]), int(starts[-1])
    longest = max(LEAST_STEPS // (1 + states // 128), CACHED_ENTRIES // states)
    each = -((first - end) // (WIDTH * longest * shares))
    steps, rest = divmod(end - first, WIDTH * each * shares)
    if not steps:
        return _spans(starts, states, 1)
    spans = [_span(starts, row, steps) for row in range(first, end - rest, WIDTH * steps)]
    low, steps = int(starts.searchsorted(end - rest)), rest // WIDTH + 1
    filled = np.concatenate([starts[low:-1] - (end - rest), np.arange(rest, WIDTH * steps + 1)])
    by_share = [spans[at : at + each] for at in range(0, len(spans), each)]
    by_share[-1].append(_Span(end - rest, end, steps, filled, low))
    return by_share


def _tables(sizes: list[int]) -> list[np.ndarray]:
    """Each with a margin. A thread keeps these few megabytes, since fresh pages are slow."""
    edges = [0, *accumulate(size + LANES * WIDTH for size in sizes)]
    if len(getattr(_thread, "room", ())) < edges[-1]:
        _thread.room = aligned(edges[-1])
    return [_thread.room[first:end] for first, end in pairwise(edges)]


class Lanes:
    """Some whole sequences, whose rows several threads may share.

    A share guesses the messages that enter it, by rehearsing the rows just outside. If its
    neighbour then ends on another message, the work is done again in one share.
    """

    def __init__(
        self, dense: Dense, starts: np.ndarray, monitor: np.ndarray, shares: int = 1
    ) -> None:
        self.dense, self.starts, self.monitor = dense, starts, monitor
        self.spans = _spans(starts, dense.states ** (2 if dense.chain.slopes else 1), shares)

    def run(self, out: Outputs, paths: np.ndarray, scores: np.ndarray) -> tuple[Any, Any] | None:
        """Do the work, and return its counts as `Piece.count` does; None if it is left undone.

        `scores` receives each sequence's log-likelihood. Only filtering writes each row's.
        """
        dense = self.dense

        def work(spans: list[_Span]) -> "_Share | None":
            share = _Share(dense, self.starts, spans, self.monitor)
            return share if share.run(out) else None

        found = threads.each_until_stopped(work, self.spans, self.monitor, parallel=True)
        if len(shares := [share for share in found if share]) < len(found):
            return None
        if not all(early.meets(late) for early, late in pairwise(shares)):
            return Lanes(dense, self.starts, self.monitor).run(out, paths, scores)
        scores[:] = reduce(np.add, [share.sums[1 : len(scores) + 1] for share in shares])
        state = 0
        for span, choices in reversed([pair for share in shares for pair in share.choices]):
            state = lanes.follow(dense.states, state, choices, path := span.within(paths[0]))
            span.put(path, paths[0])
        if dense.verb != Verb.COUNTS:
            return None, None
        pairs = reduce(np.add, [share.pairs for share in shares])
        counts = np.zeros(dense.chain.log_matrices.shape)
        if dense.chain.slopes:
            return counts, pairs
        counts[dense.code] = dense.matrices[0] * pairs[0]
        return counts, None


class _Share:
    """One thread's rows, a span at a time."""

    def __init__(
        self, dense: Dense, starts: np.ndarray, spans: list[_Span], monitor: np.ndarray
    ) -> None:
        self.dense, self.monitor, self.states = dense, monitor, dense.states
        self.starts, self.spans = starts, spans
        self.slopes = slopes = dense.chain.slopes
        self.patience, self.carried = PATIENCE, np.zeros(self.states)
        self.sums = np.zeros(len(starts) + WIDTH + 2)  # with one before, and those that fill up
        self.choices: list[tuple[_Span, np.ndarray]] = []
        self.pairs: Any = None
        self.entering: dict[int, np.ndarray] = {}  # by direction
        self.leaving: dict[int, np.ndarray] = {}
        size, edges = self.states * WIDTH, max(spans[0].steps, spans[-1].steps) + 1
        # Evidence that is dear is kept for the way back, if that takes little room.
        self.keeps = dense.verb in _SMOOTHING and dense.unscaled and not slopes
        self.keeps &= len(spans) * edges * size <= _KEPT_ENTRIES
        sizes = [
            edges * size,
            edges * WIDTH,
            (4 + _FEW_STATES) * size,
            edges * WIDTH * slopes.terms if slopes else 0,
            edges * size * self.states if slopes else 0,
            *[edges * (size + WIDTH), edges * WIDTH] * (len(spans) if self.keeps else 1),
        ]
        tables = _tables(sizes)
        self.products, self.totals, self.messages, *self.sloped = tables[:5]
        self.loaded = list(zip(tables[5::2], tables[6::2], strict=True))
        self.evidence, self.breaks = self.loaded[0]

    def run(self, out: Outputs) -> bool:
        first, last = self.spans[0], self.spans[-1]
        steps, smoothing = min(_REHEARSED, first.steps), self.dense.verb in _SMOOTHING
        if smoothing and last.end < self.starts[-1]:
            self._rehearse(_span(self.starts, last.end, steps), -1)
        if first.first > self.starts[0]:
            self._rehearse(_span(self.starts, first.first - WIDTH * steps, steps), 1)
        kept = self._forward(out)
        return kept is not None and (not smoothing or self._backward(kept, out.marginals))

    def meets(self, later: "_Share") -> bool:
        pairs = [(self.leaving[1], later.entering[1])]
        pairs += [(later.leaving[-1], self.entering[-1])] if -1 in self.entering else []
        for pair in pairs:
            true, guess = (np.exp(m - m.max()) if self.dense.logs else m / m.max() for m in pair)
            if not (abs(true - guess) <= _SEAM * true).all():
                return False
        return True

    def _rehearse(self, span: _Span, direction: int) -> None:
        self.patience, self.carried = WIDTH * span.steps, np.full(self.states, 1.0)
        if self._load(span):
            self._settle(span, direction, self.products, self._room_for_choices(span))
        self.patience, self.entering[direction] = PATIENCE, self.carried.copy()

    def _room_for_choices(self, span: _Span) -> np.ndarray:
        size = span.steps * self.states * WIDTH
        return np.empty(size, np.uint8) if self.dense.logs else _NO_CHOICES

    def _forward(self, out: Outputs) -> list[np.ndarray] | None:
        """Each span's products."""
        dense, kept, filtering = self.dense, [], self.dense.verb == Verb.FILTER
        least = LOWEST if dense.logs else _LEAST_TOTAL
        for number, span in enumerate(self.spans):
            self.evidence, self.breaks = self.loaded[number * self.keeps]
            if not self._load(span):
                return None
            products, choices = self.products, self._room_for_choices(span)
            if dense.logs:
                self.choices.append((span, choices))
            elif len(out.marginals):  # they lend their room
                products = span.within(out.marginals, self.states)
            if not self._settle(span, 1, products, choices):
                return None
            logs = span.within(out.step_logs) if filtering else NOTHING
            if not lanes.sum_logs(
                dense.semiring, self.states, span.steps, least, self.evidence, self.totals,
                self.breaks, span.starts, self.sums[span.earlier :], logs,
            ):  # fmt: skip
                return None
            if filtering:
                span.put(logs, out.step_logs)
                if len(out.marginals):
                    self._report(span, products, None, out.marginals)
            kept.append(products)
        self.leaving[1] = self.carried.copy()
        return kept

    def _backward(self, forward: list[np.ndarray], marginals: np.ndarray) -> bool:
        pairs, terms, states = None, self.slopes.terms if self.slopes else 1, self.states
        if self.dense.verb == Verb.COUNTS:
            (pairs := aligned(terms * states**2 * WIDTH).reshape(terms, states, -1, WIDTH)).fill(0)
        self.carried[:] = self.entering.get(-1, 0.0)
        for span, products in zip(self.spans[::-1], forward[::-1], strict=True):
            if self.keeps:
                self.evidence, self.breaks = self.loaded.pop()
            elif span is not self.spans[-1]:
                self._load(span)
            if not self._settle(span, -1, self.products, _NO_CHOICES):
                return False
            self._report(span, products, pairs, marginals)
        self.leaving[-1], self.pairs = self.carried, None if pairs is None else pairs.sum(3)
        return True

    def _by_edge(self, span: _Span) -> tuple[np.ndarray, np.ndarray]:
        """The tables of the inputs and of the matrices that follow from them."""
        assert self.slopes
        (inputs, matrices), size = self.sloped, (span.steps + 1) * WIDTH
        return (
            inputs[: size * self.slopes.terms].reshape(span.steps + 1, -1, WIDTH),
            matrices[: size * self.states**2].reshape(span.steps + 1, -1, WIDTH),
        )

    def _load(self, span: _Span) -> bool:
        """False if the inputs make some move too unlikely for lanes."""
        dense, codes = self.dense, self.dense.chain.steps[span.first : span.end]
        if normal := dense.normal:
            values = normal.values[span.first : span.end]
            normal_lanes(normal.density, values, span.steps, self.evidence)
        else:
            lanes.gather(dense.table, span.within(dense.index), self.states, self.evidence)
        if dense.unscaled:
            lanes.scale(dense.semiring, self.states, span.steps, dense.floor, self.evidence)
        lanes.open_sequences(
            dense.logs, span.starts, codes, dense.openings, span.steps, self.evidence, self.breaks
        )
        if not self.slopes:
            return True
        logits = self.slopes.coefficients.reshape(self.states, self.states, -1)
        return lane_softmax.write_matrices(
            dense.semiring, logits - logits.diagonal().T[:, None], self.slopes.covariates,
            self.slopes.inputs, span.first, -_LOG_LEAST_ENTRY - np.log(self.states),
            *self._by_edge(span),
        )  # fmt: skip

    def _settle(self, span: _Span, direction: int, products: Any, choices: Any) -> bool:
        dense, codes = self.dense, None
        matrices = dense.turned if (direction > 0) == (dense.code is not None) else dense.matrices
        if self.slopes:
            matrices, codes = self._by_edge(span)[1], _NO_CODES
        elif dense.code is None:
            codes = span.within(dense.chain.steps[int(direction < 0) :])
        self.patience = lanes.settle(
            dense.semiring, matrices, codes, direction, span.steps, self.patience + span.steps,
            self.evidence, self.breaks, self.carried, self.messages, products, self.totals, choices,
        )  # fmt: skip
        if dense.zeros and self._lags(span, products):
            return False
        return self.patience >= 0 and not self.monitor[threads.STOP]

    def _lags(self, span: _Span, products: np.ndarray) -> bool:
        """Whether a state fell too far behind. A best path's marks would blur its score."""
        size, edges = span.steps * self.states * WIDTH, (span.steps + 1) * WIDTH
        if self.dense.logs:
            return lanes.any_faint(products, size, -np.inf, np.log(_LEAST_PRODUCT))
        return lanes.any_faint(products, size, 0.0, _LEAST_PRODUCT) or lanes.any_faint(
            self.totals, edges, 0.0, _LEAST_CHECKED_TOTAL
        )

    def _report(self, span: _Span, forward: np.ndarray, pairs: Any, marginals: np.ndarray) -> None:
        states, steps, size = self.states, span.steps, self.states * WIDTH
        lanes.combine(
            states, steps, self.dense.verb != Verb.FILTER, pairs is not None, self.evidence,
            self.breaks, self.totals, forward, self.products,
        )  # fmt: skip
        if pairs is not None:
            self.evidence[steps * (size + WIDTH) :][:size] = self.messages[:size]
            if self.slopes:
                lane_softmax.add_gradient(forward, self.evidence, *self._by_edge(span), pairs)
            else:
                lanes.add_pairs(states, steps, forward, self.evidence, pairs)
        lanes.scatter(states, steps, self.products, forward)
        span.put(forward, marginals, states)

"""Exact inference on one hidden variable: HMMs, semi-Markov models, and small blocks of networks.

Plain probabilities are fast, but one that falls far behind would underflow, and later data may yet
make it the winner. So whatever is not zero is raised to FLOOR, which makes every result an upper
bound, and the excess is bounded afterwards. Where it might be seen, the work is redone in logs.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from plait import threads
from plait.infer.chain import lanes
from plait.infer.chain.passes import NOTHING, THREAD_WORK, Piece
from plait.infer.chain.scaling import Chain, Scaled
from plait.kernels.chain.layout import NORMALISE, PASS, Outputs
from plait.kernels.lowlevel.semirings import LogSum, Max, Sum
from plait.kernels.lowlevel.simd import padded
from plait.kernels.measures import add_by_index
from plait.plan.verbs import Verb
from plait.threads import each_until_stopped

FLOOR = 1e-100  # a product of three does not underflow
CLEAR = 1e-78  # beside this, the floor is lost in rounding even after millions of steps
MOST_PIECES = 16

_WITH_MARGINALS = (Verb.FILTER, Verb.SMOOTH, Verb.COUNTS)
_NO_DRAWS = np.empty((0, 0), np.int32), np.empty((0, 0))  # the paths, and uniforms to draw them by
_VERBS = {
    Verb.LIKELIHOOD: Piece.likelihood,
    Verb.FILTER: Piece.filter,
    Verb.SMOOTH: Piece.smooth,
    Verb.COUNTS: Piece.count,
    Verb.DECODE: Piece.decode,
    Verb.SAMPLE: Piece.sample,
}


class ChainAnswer(NamedTuple):
    """What the verb does not call for is None. An impossible sequence has only its -inf."""

    log_likelihoods: np.ndarray  # (sequences,); for DECODE, of the path and the data together
    step_logs: Any = None  # (rows,) for FILTER; -inf from the first impossible row on
    marginals: Any = None  # (rows, N) for FILTER, SMOOTH and COUNTS; ages are summed out
    matrix_counts: Any = None  # (C, N, N) expected uses, for COUNTS; a start counts in row 0
    hazard_counts: Any = None  # (N, M, 2) for COUNTS
    paths: Any = None  # (draws, rows) int32, for DECODE and SAMPLE
    gradient: Any = None  # (terms, N, N) of the slopes, for COUNTS


def run_chain(
    chain: Chain,
    verb: Verb,
    draws: int = 1,
    rng: np.random.Generator | None = None,
    predicted: bool = False,
    into: np.ndarray | None = None,
) -> ChainAnswer:
    """If `predicted`, FILTER's marginals are those before each row's own evidence.

    The marginals, or else the paths, are written `into` an array of the right shape, if given.
    """
    work = Piece.predict if predicted else _VERBS[verb]
    return _ChainPass(chain, verb, draws, rng, work, into).answer()


class _ChainPass:
    def __init__(
        self,
        chain: Chain,
        verb: Verb,
        draws: int,
        rng: Any,
        work: Callable[[Piece], Any],
        into: np.ndarray | None,
    ) -> None:
        self.chain, self.verb, self.work, self.monitor = chain, verb, work, threads.new_monitor()
        self.dense = lanes.Dense.of(chain, verb) if work is _VERBS[verb] else None
        rows, states = len(chain.steps), chain.log_matrices.shape[1]
        self.marginals: Any = None
        self.paths: Any = None
        self.step_logs, self.flat, self.draws = np.empty(rows), NOTHING, _NO_DRAWS
        if verb in _WITH_MARGINALS:
            self.marginals = np.empty((rows, states)) if into is None else into
            self.flat = self.marginals.ravel()
        elif verb is not Verb.LIKELIHOOD:
            shape = (draws if verb is Verb.SAMPLE else 1, rows)
            self.paths = np.empty(shape, np.int32) if into is None else into
            self.draws = self.paths, rng.random(shape) if verb is Verb.SAMPLE else _NO_DRAWS[1]
        self.log_likelihoods = np.empty(len(chain.starts) - 1)
        self.shares = self.share_count()

    @cached_property
    def fast(self) -> Scaled:
        chain = self.chain
        return Scaled(chain, Max()) if self.verb == Verb.DECODE else Scaled(chain, Sum(), FLOOR)

    @cached_property
    def raised(self) -> Scaled:
        return Scaled(self.chain, Sum(), CLEAR)

    @cached_property
    def in_logs(self) -> Scaled:
        return Scaled(self.chain, LogSum())

    def answer(self) -> ChainAnswer:
        chain, verb = self.chain, self.verb
        if self.shares > 1:
            found = each_until_stopped(self.solve, self.pieces(), self.monitor, parallel=True)
        else:
            found = [self.solve(chain.starts)] if len(chain.steps) else []
        counts, hazard_counts = self.summed(found) if verb is Verb.COUNTS else (None, None)
        return ChainAnswer(
            self.log_likelihoods,
            self.step_logs if verb is Verb.FILTER else None,
            self.marginals,
            counts,
            hazard_counts,
            self.paths,
            sum(part for _, part in found) if counts is not None and chain.slopes else None,
        )

    def share_count(self) -> int:
        """Into how many parts the rows are best split for threads: an even number, or 1."""
        rows = len(self.chain.steps)
        # Each piece costs tens of microseconds under the GIL, so their number grows slowly.
        if (count := isqrt(rows * (self.dense or self.fast).step_work // THREAD_WORK)) < 2:
            return 1
        count = min(count, MOST_PIECES, self.dense.most_shares if self.dense else rows)
        if self.verb == Verb.COUNTS:  # each piece counts into matrices of its own
            count = min(count, rows // len(self.chain.log_matrices))
        return max(count - count % 2, 1)

    def pieces(self) -> list[np.ndarray]:
        """The starts of runs of sequences, of about equal length."""
        starts, rows, count = self.chain.starts, len(self.chain.steps), self.shares
        if len(starts) == 2:
            return [starts]
        marks = np.arange(count + 1) * rows // count
        # A sequence that spans a whole share gets a piece to itself, and so two threads.
        after = starts.searchsorted(marks)
        spanning = after[1:][np.diff(after) == 0] - 1
        cuts = sorted({*after.tolist(), *spanning.tolist()})
        return [starts[first : last + 1] for first, last in pairwise(cuts)]

    def solve(self, starts: np.ndarray) -> Any:
        scores, whole = self.log_likelihoods, self.chain.starts
        if starts is not whole:
            scores = scores[whole.searchsorted(starts[0]) :][: len(starts) - 1]
        if self.dense and (starts is whole or starts[-1] - starts[0] >= lanes.LEAST_ROWS):
            across = lanes.Lanes(
                self.dense, starts, self.monitor, self.shares if len(whole) == 2 else 1
            )
            if found := across.run(self.step_logs, self.flat, self.draws[0], scores):
                return found
        out = Outputs(self.step_logs, self.flat, NOTHING, NOTHING)
        piece = Piece(self.fast, starts, out, self.draws, self.monitor)
        found = self.work(piece)
        if not self.is_sound(piece):
            found = self.work(Piece(self.in_logs, starts, out, self.draws, self.monitor))
        with np.errstate(over="ignore"):
            np.add.reduceat(self.step_logs[: starts[-1]], starts[:-1], out=scores)
        return found

    def is_sound(self, piece: Piece) -> bool:
        """Whether what the floor added is lost in rounding."""
        product, overlap = map(min, zip(*piece.least, strict=True))
        if self.verb in (Verb.SMOOTH, Verb.COUNTS):
            # What is added in a row reaches the result through the other direction's message.
            return overlap >= CLEAR
        if product >= CLEAR:
            return True
        # The likelihood is convex in the floor. If a floor 1e22 times higher adds little, this one
        # adds 1e22 times less.
        out = Outputs(np.empty(len(self.chain.steps)), NOTHING, NOTHING, NOTHING)
        again = Piece(self.raised, piece.starts, out, self.draws, self.monitor)
        again.likelihood(NORMALISE if self.verb == Verb.FILTER else PASS)
        low, high = (logs[piece.first : piece.end] for logs in (self.step_logs, out.step_logs))
        with np.errstate(invalid="ignore"):  # impossible rows give NaN
            excess = high - low
            if self.verb != Verb.FILTER:
                excess = np.add.reduceat(excess, piece.starts[:-1] - piece.first)
        return bool(np.nansum(np.abs(excess)) < 1)

    def summed(self, found: list[Any]) -> tuple[np.ndarray, np.ndarray | None]:
        chain, firsts = self.chain, self.chain.starts[:-1]
        parts = [piece[0] for piece in found] or [np.zeros(chain.log_matrices.shape)]
        counts: np.ndarray = sum(parts[1:], parts[0])
        if len(firsts) == 1:
            counts[chain.steps[0], 0] += self.marginals[0]
        else:
            starting = np.zeros((len(counts), padded(counts.shape[2])))
            add_by_index(chain.steps.take(firsts), self.marginals.take(firsts, 0), starting)
            counts[:, 0] += starting[:, : counts.shape[2]]
        if chain.hazards is None:
            return counts, None
        hazard_counts = np.zeros(chain.hazards.shape)
        for _, reached in found:
            hazard_counts[:, : reached.shape[1]] += reached
        return counts, hazard_counts

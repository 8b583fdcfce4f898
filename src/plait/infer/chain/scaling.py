"""A chain, and its numbers as the kernels read them."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from plait import threads
from plait.arrays import aligned, for_kernels, logs
from plait.infer.chain.sloped import Slopes
from plait.kernels.chain.layout import Way
from plait.kernels.chain.panels import scale
from plait.kernels.chain.trace import FEW
from plait.kernels.lowlevel.semirings import Semiring, Sum
from plait.kernels.lowlevel.simd import padded
from plait.model.emissions import Evidence

Value = TypeVar("Value")

LATENCY = 200  # multiplications that would fit in a step's wait for the step before
SCALED_AT_ONCE = 1 << 16  # entries


class Chain(NamedTuple):
    """Sequences of one hidden variable with N states, end to end."""

    log_matrices: np.ndarray  # (C, N, N) log weight of i -> j; rows need not sum to 1
    # (rows,) int32 the matrix that leads into each row. At a sequence's first row, row 0 of that
    # matrix is the start vector.
    steps: np.ndarray
    starts: np.ndarray  # (sequences + 1,) int64; every sequence has at least one row
    evidence: Evidence | None = None
    # (N, M, 2) as `durations.hazards`, for a semi-Markov chain. The matrix applies when a visit
    # ends, and its weights are probabilities.
    hazards: np.ndarray | None = None
    slopes: Slopes | None = None  # of all matrices but the start vectors, if they follow inputs
    homogeneous: bool = False  # it is known that first rows have matrix 0, and all others 1
    memo: dict[Any, Any] | None = None  # shared by the chains that have these matrices

    def remembered(self, key: Any, make: Callable[[], Value]) -> Value:
        """`make()`, which depends on the matrices and the key alone."""
        memo = {} if self.memo is None else self.memo
        if key not in memo:
            memo[key] = make()
        return memo[key]


class Scaled:
    """A chain's numbers in one semiring, in which no probability is between 0 and `floor`."""

    def __init__(self, chain: Chain, semiring: Semiring, floor: float = 0.0) -> None:
        self.chain, self.semiring, self.floor = chain, semiring, floor
        self.plain = isinstance(semiring, Sum)
        self.zero = 0.0 if self.plain else -np.inf
        rows, states = len(chain.steps), chain.log_matrices.shape[1]
        lanes = padded(states)
        self.hazards = None if chain.hazards is None else self._hazards(chain.hazards, lanes)
        self.size = lanes if self.hazards is None else self.hazards[0].size
        self.step_work = LATENCY + states * states * (16 if chain.slopes else 1) + 8 * self.size
        codes = np.empty(rows + 1, np.int32)
        codes[:-1], codes[-1] = chain.steps, 0
        codes[chain.starts] = ~codes[chain.starts]
        index, table = chain.evidence or (np.zeros(rows, np.int32), np.zeros((1, states)))
        evidence = for_kernels(index, np.int32), *self._scale(table[:, None], shifted=True)
        self._shared = (states, lanes, self.size, floor, codes, *evidence)
        self.forward = self._way(1, chain.log_matrices)

    @cached_property
    def backward(self) -> Way:
        return self._way(-1, self.chain.log_matrices.mT)

    def _hazards(self, pairs: np.ndarray, lanes: int) -> np.ndarray:
        """No visit outlasts its sequence, so the ages beyond are left out."""
        given = pairs[:, : np.diff(self.chain.starts).max(initial=1)].T
        hazards = np.full((*given.shape[:2], lanes), self.zero)
        raised = np.maximum(given, self.floor) * (given > 0) if self.plain else logs(given)
        hazards[..., : len(pairs)] = raised
        return hazards

    def _way(self, direction: int, matrices: np.ndarray) -> Way:
        every_step = self.hazards is None  # a factor of only some paths cannot be taken out
        key = direction, type(self.semiring), self.floor
        scaled = self.chain.remembered(key, lambda: self._scale(matrices, every_step))
        return Way._make((direction, *self._shared, *scaled))

    def _scale(self, matrices: np.ndarray, shifted: bool) -> tuple[np.ndarray, np.ndarray]:
        matrices = for_kernels(matrices)
        count, length = len(matrices), matrices.shape[1] * padded(matrices.shape[2])
        out, shifts = aligned(count * length + FEW), np.empty(count)
        out[-FEW:] = 0  # `multiply_short` may read a row past the end
        step = SCALED_AT_ONCE // length + 1

        def scale_from(first: int) -> None:
            some = matrices[first : first + step]
            scale(self.semiring, some, self.floor, shifted, out[first * length :], shifts[first:])

        threads.each(scale_from, range(0, count, step))
        return out, shifts

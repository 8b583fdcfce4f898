"""The distribution of the missing cells of a Gaussian autoregression, given all the others."""

import numpy as np

from plait.arrays import aligned
from plait.kernels.jit import inline, kernel
from plait.kernels.lowlevel.simd import (
    LANES,
    doubled,
    fma,
    load,
    load_like,
    splat,
    splat_like,
    store,
)
from plait.kernels.vectors import WIDTH, wide

u = np.uint64
_RUN = 2 * WIDTH  # sums that are added up side by side


def new_ring(window: int) -> np.ndarray:
    """Scratch for `condition`: a square of holes, and a spare row. Its rows are a little longer
    than a power of two, lest a column's entries compete for the same lines of the cache."""
    side = 1 << (window + _RUN).bit_length()
    ring = aligned((side + 1) * (side + 2 * LANES)).reshape(side + 1, -1)
    ring.fill(0)
    return ring


@inline
def _factorise(
    starts: np.ndarray, lengths: np.ndarray, band: np.ndarray, moves: np.ndarray, row: np.ndarray
) -> None:
    """L D L', and the forward substitution."""
    for i in range(len(lengths)):
        at, length = starts[u(i)], lengths[u(i)]
        for k in range(0, length, LANES):
            store(row, k, load(band, at + k))
        store(row, length, splat(0.0))
        inverse = band[u(at)] = 1 / row[0]
        for j in range(1, length):
            factor = band[u(at + j)] = row[u(j)] * inverse
            moves[u(i + j)] -= factor * moves[u(i)]
            to = starts[u(i + j)] - j
            for k in range(j, length, LANES):
                store(band, to + k, fma(splat(-factor), load(row, k), load(band, to + k)))


@inline
def _invert(
    starts: np.ndarray, lengths: np.ndarray, band: np.ndarray, moves: np.ndarray, ring: np.ndarray
) -> None:
    """The back substitution, and Takahashi's recursion. The `ring` holds the latest covariances."""
    sums, mask, stride = ring[-1], len(ring) - 2, ring.shape[1]
    for i in range(len(lengths) - 1, -1, -1):
        at, length, own = starts[u(i)], lengths[u(i)], u(i & mask)
        for first in range((i + 1) & -_RUN, i + length, _RUN):
            total = doubled(wide(0.0))
            for j in range(1, length):
                line = load_like(total, ring, ((i + j) & mask) * stride + (first & mask))
                total = fma(splat_like(total, band, at + j), line, total)
            store(sums, first & mask, total)
        move, variance = moves[u(i)] * band[u(at)], band[u(at)]
        for j in range(1, length):
            other, factor = u((i + j) & mask), band[u(at + j)]
            move, variance = move - factor * moves[u(i + j)], variance + factor * sums[other]
            band[u(at + j)] = ring[own, other] = ring[other, own] = -sums[other]
        moves[u(i)] = move
        band[u(at)] = ring[own, own] = variance


@kernel(reorder=True)
def condition(
    cells: np.ndarray,
    firsts: np.ndarray,
    ends: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    kinds: np.ndarray,
    loadings: np.ndarray,
    precisions: np.ndarray,
    residuals: np.ndarray,
    band: np.ndarray,
    moves: np.ndarray,
    covariances: np.ndarray,
    ring: np.ndarray,
) -> None:
    """Solve with the holes' precision matrix, which is banded, and invert it within the band.

    `cells` are the holes' flat positions in the table. Row t's equations read a window of the
    table that ends with that row, and in it the holes `firsts[t]:ends[t]`. By the row's kind, they
    have `loadings` (window, equations) and `precisions` (window, window). `residuals` are the
    equations' at the holes' present values.

    `band`, zero at first, gets from `starts[i]` on the `lengths[i]` covariances of hole i with
    itself and those after it. Its rows are padded to whole vectors. `moves`, zero too, gets
    the way from each present value to its mean. `covariances`, unless empty, sums the windows'
    covariances by kind, on and above the diagonal.
    """
    width, window = residuals.shape[1], loadings.shape[1]
    for row in range(len(kinds)):
        kind, origin = kinds[row], (row + 1) * width - window
        for i in range(firsts[row], ends[row]):
            place, pull = cells[i] - origin, 0.0
            for equation in range(width):
                pull += loadings[kind, place, equation] * residuals[row, equation]
            moves[i] -= pull
            entries, later, line = band[starts[i] :], cells[i:], precisions[kind, place]
            for j in range(ends[row] - i):
                entries[j] += line[np.uint64(later[j] - origin)]

    _factorise(starts, lengths, band, moves, ring[-1])
    _invert(starts, lengths, band, moves, ring)

    for row in range(len(kinds) if len(covariances) else 0):
        kind, origin = kinds[row], (row + 1) * width - window
        for i in range(firsts[row], ends[row]):
            entries, later = band[starts[i] :], cells[i:]
            line = covariances[kind, cells[i] - origin]
            for j in range(ends[row] - i):
                line[np.uint64(later[j] - origin)] += entries[j]

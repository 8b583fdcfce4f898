"""Linear prediction of a row's missing entries from its other entries.

Each pattern of holes needs the factors of its own block of the precision matrix. The blocks are
too small to fill vectors, so WIDTH patterns are worked side by side, one in each lane.
"""

from typing import NamedTuple

import numpy as np

from plait.arrays import aligned
from plait.kernels.jit import inline, kernel
from plait.kernels.lowlevel.simd import fma, keep_compact, load_like, log, store
from plait.kernels.vectors import WIDTH, wide

u = np.uint64
_RUN = 32  # neighbouring rows with the same holes that share a lane; more would leave others idle
_MARK_BITS = 10


class Completed(NamedTuple):
    """By mean."""

    gaps: np.ndarray  # (·, rows, width): the rows less it, with each hole at its conditional mean
    spreads: np.ndarray  # (·, width, width): the weighted sum of the holes' conditional covariances
    log_dets: np.ndarray  # (·, rows) of those covariances


def by_holes(missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number of holes; and the rows that have any, in the order that is quickest to
    complete: by that number, and with like holes side by side."""
    width = missing.shape[1]
    counts, marks = np.array([np.ones(width), 2 ** (np.arange(width) % _MARK_BITS)]) @ missing.T
    holed = np.flatnonzero(counts)
    keys = (counts[holed] * (63 / max(width, 63))).astype(np.uint16) << _MARK_BITS
    keys += (marks[holed].astype(np.int64) % (1 << _MARK_BITS)).astype(np.uint16)
    return counts, holed[keys.argsort(kind="stable")]


def predict_missing(
    values: np.ndarray,
    rows: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    weights: np.ndarray | None = None,
) -> Completed:
    """Complete some `rows` of `values`, whose holes are NaN, under each of several Gaussians.

    Without `weights`, `(means, rows)`, the spreads are left at 0.
    """
    (count, width), size = means.shape, len(rows)
    found = Completed(
        np.empty((count, size, width)), np.zeros((count, width, width)), np.empty((count, size))
    )
    holes, runs = np.empty((WIDTH, width + 1), np.int64), np.empty((WIDTH, 3), np.int64)
    room = aligned((width + 1) * width * WIDTH + WIDTH)  # most of which is seldom touched
    weights = np.empty((0, 0)) if weights is None else weights
    _predict(values, rows, means, precisions, weights, *found, holes, runs, room)
    return found._replace(spreads=found.spreads + np.tril(found.spreads, -1).mT)


@inline
def _next_runs(
    values: np.ndarray, rows: np.ndarray, at: int, holes: np.ndarray, runs: np.ndarray
) -> int:
    """Give each lane a run, (first, length, number of holes), and its holes. Returns the end."""
    for lane in range(WIDTH):
        first, count, same = at, 0, at < len(rows)
        for column in range(values.shape[1] * same):
            holes[lane, u(count)] = column
            count += np.isnan(values[u(rows[first]), u(column)])
        while same:
            at += 1
            same = at < min(first + _RUN, len(rows))
            for column in range(values.shape[1] * same):
                hole = np.isnan(values[u(rows[first]), u(column)])
                same &= hole == np.isnan(values[u(rows[at]), u(column)])
        runs[lane, 0], runs[lane, 1], runs[lane, 2] = first, at - first, count
    return at


@inline
def _less_dot(room: np.ndarray, at: int, first: int, second: int, apart: int, count: int) -> None:
    """From the entry `at` subtract the products of two runs, the second's entries `apart`."""
    total = wide(0.0)
    for k in range(count):
        other = load_like(total, room, (second + k * apart) * WIDTH)
        total = fma(load_like(total, room, (first + k) * WIDTH), other, total)
    store(room, at * WIDTH, load_like(total, room, at * WIDTH) - total)


@inline
def _factorise(room: np.ndarray, n: int) -> None:
    """L D L' of the lower triangle: L below the diagonal, 1 / D on it, and L D above.

    The log-determinant of the inverse goes after the square and one more row.
    """
    log_det = wide(0.0)
    for i in range(n):
        for j in range(i + 1):
            _less_dot(room, i * n + j, i * n, j, n, j)
            entry = load_like(log_det, room, (i * n + j) * WIDTH)
            store(room, (j * n + i) * WIDTH, entry)
            if j < i:
                entry = entry * load_like(entry, room, (j * n + j) * WIDTH)
            else:
                entry, log_det = wide(1.0) / entry, log_det - log(entry)
            store(room, (i * n + j) * WIDTH, entry)
    store(room, (n + 1) * n * WIDTH, log_det)


@inline
def _solve(room: np.ndarray, n: int) -> None:
    """For the row after the square, in place."""
    line = n * n
    for i in range(n):
        _less_dot(room, line + i, line, i * n, 1, i)
    for i in range(n - 1, -1, -1):
        _less_dot(room, line + i, line + i + 1, i * n + i + 1, 1, n - i - 1)
        pivot = load_like(wide(0.0), room, (i * n + i) * WIDTH)
        store(room, (line + i) * WIDTH, pivot * load_like(pivot, room, (line + i) * WIDTH))


@inline
def _invert(room: np.ndarray, n: int) -> None:
    """From the factors to the whole inverse, by Takahashi's recursion."""
    line, zero = n * n, wide(0.0)
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            store(room, (line + j) * WIDTH, load_like(zero, room, (j * n + i) * WIDTH))
            store(room, (i * n + j) * WIDTH, zero)
        for j in range(n - 1, i - 1, -1):
            _less_dot(room, i * n + j, line + i + 1, j * n + i + 1, 1, n - i - 1)
            store(room, (j * n + i) * WIDTH, load_like(zero, room, (i * n + j) * WIDTH))


@kernel(reorder=True)
def _predict(
    values: np.ndarray,
    rows: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    weights: np.ndarray,
    gaps: np.ndarray,
    spreads: np.ndarray,
    log_dets: np.ndarray,
    holes: np.ndarray,
    runs: np.ndarray,
    room: np.ndarray,
) -> None:
    keep_compact()
    width, end = values.shape[1], 0
    while end < len(rows):
        end, n, longest = _next_runs(values, rows, end, holes, runs), 0, 0
        for lane in range(WIDTH):
            longest, n = max(longest, runs[lane, 1]), max(n, runs[lane, 2])
        for k in range(len(means)):
            for i in range(n):  # a lane with fewer holes is filled up with the identity
                for j in range(i + 1):
                    store(room, (i * n + j) * WIDTH, wide(float(i == j)))
                for lane in range(WIDTH):
                    for j in range((i + 1) * (i < runs[lane, 2])):
                        entry = precisions[k, u(holes[lane, i]), u(holes[lane, j])]
                        room[u((i * n + j) * WIDTH + lane)] = entry
            _factorise(room, n)
            for step in range(longest):
                for i in range(n):
                    store(room, (n * n + i) * WIDTH, wide(0.0))
                for lane in range(WIDTH):
                    if step < runs[lane, 1]:
                        at = u(runs[lane, 0] + step)
                        for column in range(width):
                            gap = values[u(rows[at]), column] - means[k, column]
                            gaps[k, at, column] = gap if gap == gap else 0.0
                        for i in range(runs[lane, 2]):
                            hole, pull = u(holes[lane, i]), 0.0
                            for column in range(width):
                                pull -= precisions[k, hole, column] * gaps[k, at, column]
                            room[u((n * n + i) * WIDTH + lane)] = pull
                        log_dets[k, at] = room[u((n + 1) * n * WIDTH + lane)]
                _solve(room, n)
                for lane in range(WIDTH):
                    for i in range(runs[lane, 2] * (step < runs[lane, 1])):
                        mean = room[u((n * n + i) * WIDTH + lane)]
                        gaps[k, u(runs[lane, 0] + step), u(holes[lane, i])] = mean
            if len(weights):
                _invert(room, n)
                for lane in range(WIDTH):
                    weight = 0.0
                    for step in range(runs[lane, 1]):
                        weight += weights[k, u(runs[lane, 0] + step)]
                    for i in range(runs[lane, 2]):
                        for j in range(i + 1):
                            entry = weight * room[u((i * n + j) * WIDTH + lane)]
                            spreads[k, u(holes[lane, i]), u(holes[lane, j])] += entry

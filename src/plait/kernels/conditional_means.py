"""Linear prediction of a row's missing entries from its other entries."""

import numpy as np

from plait.kernels.jit import inline, kernel
from plait.kernels.lowlevel.simd import LANES, fma, load, padded, splat, store

u = np.uint64


def predict_missing(
    values: np.ndarray, missing: np.ndarray, weights: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Set the missing entries of centred `values` to their Gaussian conditional means.

    Returns the sum of their conditional covariances by the rows' `weights`, and the
    log-determinant of each row's.
    """
    rows, width = values.shape
    results = np.zeros((width, width)), np.empty(rows)
    side = padded(width)
    scratch = np.zeros((width, side)), np.empty(2 * side), np.empty(width + 1, np.int64)
    _predict(values, missing, weights, precision, *results, *scratch)
    return results


@inline
def _invert(
    precision: np.ndarray, holes: np.ndarray, count: int, inverse: np.ndarray, line: np.ndarray
) -> float:
    """Sweep the holes' block on each pivot in turn; return the inverse's log-determinant.

    A sweep keeps it symmetric, so only the lower triangle is worked on.
    """
    side, log_det = inverse.shape[1], 0.0
    for i in range(count):
        store(inverse, i * side + (i & -LANES), splat(0.0))
        for j in range(i + 1):
            inverse[u(i), u(j)] = precision[u(holes[u(i)]), u(holes[u(j)])]
    for pivot in range(count):
        store(line, (count - 1) & -LANES, splat(0.0))
        for j in range(count):
            line[u(j)] = inverse[u(max(j, pivot)), u(min(j, pivot))]
        scale = 1.0 / line[u(pivot)]
        log_det += np.log(scale)
        for i in range(count):
            factor = splat(-scale * line[u(i)])
            for j in range(0, i + 1, LANES):
                at = i * side + j
                store(inverse, at, fma(factor, load(line, j), load(inverse, at)))
        for j in range(count):
            inverse[u(max(j, pivot)), u(min(j, pivot))] = scale * line[u(j)]
        inverse[u(pivot), u(pivot)] = -scale
    for i in range(count):
        for j in range(i + 1):
            inverse[u(i), u(j)] = inverse[u(j), u(i)] = -inverse[u(i), u(j)]
    return log_det


@kernel(reorder=True)
def _predict(
    values: np.ndarray,
    missing: np.ndarray,
    weights: np.ndarray,
    precision: np.ndarray,
    covariance: np.ndarray,
    log_dets: np.ndarray,
    inverse: np.ndarray,
    pulls: np.ndarray,
    holes: np.ndarray,
) -> None:
    """Neighbouring rows with the same holes share an inversion."""
    width, side = values.shape[1], inverse.shape[1]
    count, log_det, weight, changes = 0, 0.0, 0.0, True
    for row in range(len(values)):
        if changes:
            count, weight = 0, 0.0
            for column in range(width):
                holes[count] = column
                count += missing[row, column]
            log_det = _invert(precision, holes, count, inverse, pulls)
        log_dets[row], weight = log_det, weight + weights[row]
        for i in range(count):
            values[row, holes[u(i)]] = 0.0
        for i in range(count):
            hole, pull = u(holes[u(i)]), 0.0
            for column in range(width):
                pull += precision[hole, column] * values[row, column]
            pulls[u(i)] = pull
        for first in range(0, count, LANES):
            means = splat(0.0)
            for i in range(count):
                means = fma(splat(pulls[u(i)]), load(inverse, i * side + first), means)
            store(pulls, side + first, means)
        for i in range(count):
            values[row, u(holes[u(i)])] = -pulls[u(side + i)]
        changes = row + 1 == len(values)
        for column in range(0 if changes else width):
            changes |= missing[row, column] != missing[row + 1, column]
        for i in range(count * changes):
            for j in range(count):
                covariance[u(holes[u(i)]), u(holes[u(j)])] += weight * inverse[u(i), u(j)]

"""Conditional-mean imputation of missing regressors.

In a linear model, the value that keeps the tests honest is a regressor's expectation given all the
others. Its own past would not do: any site that resembles a missing parent would seem to be one.
"""

import numpy as np

from plait.learn.regression.repeats import row_patterns
from plait.learn.regression.ridge import inverse_root

_MAX_ROUNDS = 12
_SETTLED = 0.01  # the largest change of a correlation
_RIDGE = 1e-4
# Rows with like holes are worked as one matrix, if one by one they would outlast NumPy's calls.
_COMMON_PRODUCTS = 5e4


def conditional_means(guesses: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """`(columns, rows)` values, with the `missing` ones predicted linearly from their own row.

    The mean and covariance come from EM, which starts at the guesses.
    """
    from plait.kernels.conditional_means import predict_missing

    width, total = guesses.shape
    origin, scale = guesses.mean(1, np.float64), guesses.std(1, np.float64) + 1e-6
    origin, scale = (part.astype(guesses.dtype)[:, None] for part in (origin, scale))
    values = (guesses - origin) / scale
    common, rare = _by_pattern(missing)
    patterns = [_Pattern(values, rows, missing[:, rows[0]]) for rows in common]
    filled, weights = (
        np.array(values.take(rare, 1).T, np.float64, order="C"),
        np.ones((1, len(rare))),
    )
    holed, places = np.where(missing.take(rare, 1).T, np.nan, filled).copy(), np.arange(len(rare))
    # What the guesses lack of their columns' variance.
    seen = np.vecdot(values * ~missing, values) / np.maximum(total - missing.sum(1), 1)
    covariance, unexplained = np.eye(width), np.diag(total * np.maximum(seen - 1, 0))
    ridge = _RIDGE * np.eye(width)
    for _ in range(_MAX_ROUNDS):
        sums, products = weights[0] @ filled, filled.T @ filled + unexplained
        for pattern in patterns:
            sums += pattern.moments[-1, :-1]
            products += pattern.moments[:-1, :-1]
        previous, mean = covariance, sums / total
        covariance = products / total - mean[:, None] * mean
        root = inverse_root(covariance + ridge)
        precision, unexplained = root.T @ root, np.zeros_like(ridge)
        if len(rare):
            found = predict_missing(holed, places, mean[None], precision[None], weights)
            filled, unexplained = found.gaps[0] + mean, found.spreads[0]
        for pattern in patterns:
            pattern.update(mean, precision)
        if np.abs(covariance - previous).max() < _SETTLED:
            break
    values[:, rare] = filled.T
    for pattern in patterns:
        pattern.fill(values)
    return values * scale + origin


def _by_pattern(missing: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """The rows of each common pattern of holes; and the rest, with like holes side by side."""
    examples, kinds = row_patterns(missing)
    width, holes, counts = len(missing), missing[:, examples].sum(0), np.bincount(kinds)
    is_common = (holes == 0) | (holes * width * (counts - width / 8) > _COMMON_PRODUCTS)
    rare = np.flatnonzero(~is_common[kinds])
    rare = rare[
        np.argsort((holes * len(holes) + np.arange(len(holes)))[kinds[rare]], kind="stable")
    ]
    return [np.flatnonzero(kinds == kind) for kind in np.flatnonzero(is_common)], rare


class _Pattern:
    """Rows with the same holes, of which EM needs only the moments.

    Attributes:
        moments: The expected sums of products of the columns and of a last one of ones.
    """

    def __init__(self, values: np.ndarray, rows: np.ndarray, holes: np.ndarray) -> None:
        self._rows, self._holes = rows, np.flatnonzero(holes)
        block = np.vstack([values.take(rows, 1), np.ones(len(rows), values.dtype)])
        self.moments = (block @ block.T).astype(np.float64)
        self._known = known = np.flatnonzero(np.append(~holes, True))
        self._block, self._gram = block[known], self.moments[known].take(known, 1)

    def update(self, mean: np.ndarray, precision: np.ndarray) -> None:
        if not len(holes := self._holes):
            return
        lines, known = precision[holes], self._known
        root = inverse_root(lines.take(holes, 1))
        spread = root.T @ root
        pulls = -lines.take(known, 1, mode="clip")
        pulls[:, -1] = lines @ mean
        self._slopes = spread @ pulls
        cross = np.empty((len(holes), len(self.moments)))
        cross[:, known] = with_known = self._slopes @ self._gram
        cross[:, holes] = with_known @ self._slopes.T + len(self._rows) * spread
        self.moments[holes], self.moments[:, holes] = cross, cross.T

    def fill(self, values: np.ndarray) -> None:
        if len(self._holes):
            values[self._holes[:, None], self._rows] = (
                self._slopes.astype(values.dtype) @ self._block
            )

"""Conditional-mean imputation of missing regressors.

In a linear model, the value that keeps the tests honest is a regressor's expectation given all the
others. Its own past would not do: any site that resembles a missing parent would seem to be one.
"""

import numpy as np

from plait.learn.regression.ridge import inverse_root

_MAX_ROUNDS = 12
_SETTLED = 0.01  # the largest change of a correlation
_RIDGE = 1e-4


def conditional_means(guesses: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """`(columns, rows)` values, with the `missing` ones predicted linearly from their own row.

    The mean and covariance come from EM, which starts at the guesses.
    """
    from plait.kernels.conditional_means import by_holes, predict_missing

    width, total = guesses.shape
    origin, scale = guesses.mean(1, np.float64), guesses.std(1, np.float64) + 1e-6
    values = np.ascontiguousarray((guesses.T - origin) / scale)
    counts, holed = by_holes(missing.T)
    whole, filled, weights = values[counts == 0], values[holed], np.ones((1, len(holed)))
    whole_sums, whole_products = whole.sum(0), whole.T @ whole
    # What the guesses lack of their columns' variance.
    seen = np.einsum("rc,rc,cr->c", values, values, ~missing)
    seen /= np.maximum(total - missing.sum(1), 1)
    covariance, unexplained = np.eye(width), np.diag(total * np.maximum(seen - 1, 0))
    np.putmask(values, missing.T, np.nan)
    ridge = _RIDGE * np.eye(width)
    for _ in range(_MAX_ROUNDS):
        previous, mean = covariance, (whole_sums + weights[0] @ filled) / total
        products = whole_products + filled.T @ filled + unexplained
        covariance = products / total - mean[:, None] * mean
        root = inverse_root(covariance + ridge)
        found = predict_missing(values, holed, mean[None], (root.T @ root)[None], weights)
        filled, unexplained = found.gaps[0] + mean, found.spreads[0]
        if np.abs(covariance - previous).max() < _SETTLED:
            break
    values[holed] = filled
    return (values * scale + origin).T.astype(guesses.dtype, order="C")

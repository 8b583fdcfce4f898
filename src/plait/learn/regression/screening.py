"""Screening groups of regressors by least squares, without fitting any rule."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from plait.learn.regression.ridge import inverse_root, with_ridge
from plait.ragged import starts_of

_RIDGE = 100  # roundings of each column's own square
_SPARE_AXES = 6
_POWER_STEPS = 8


def normal_score(statistic: np.ndarray | float, dof: np.ndarray | float) -> np.ndarray:
    """A χ² statistic on the normal scale (Wilson and Hilferty), where sizes can be compared."""
    dof = np.maximum(dof, 1, dtype=np.float32)
    variance = 2 / (9 * dof)
    return (np.cbrt(np.maximum(statistic, 0) / dof) - 1 + variance) / np.sqrt(variance)


class Stepwise:
    """Stepwise regression of several outcomes on groups of columns, by sweeping a Gram matrix.

    Args:
        groups: Each group's `(columns, rows)` values. A constant is always in.
        outcomes: `(columns, rows)`.
    """

    def __init__(self, groups: Sequence[np.ndarray], outcomes: np.ndarray) -> None:
        self.rows = outcomes.shape[1]
        self.values = np.concatenate([*groups, outcomes])
        self.values -= self.values.sum(1, keepdims=True) / self.rows
        self.widths = np.array([len(group) for group in groups], np.int64)
        self.starts = starts_of(self.widths)
        self._spans = [slice(*ends) for ends in pairwise(self.starts.tolist())]
        self.outcomes = slice(int(self.starts[-1]), len(self.values))
        gram = (self.values @ self.values.T).astype(np.float64)
        ridge = _RIDGE * max(np.finfo(self.values.dtype).eps, 1e-11)
        self._gram = with_ridge(gram, ridge * gram.diagonal() + 1e-6)
        self.swept = self._gram.copy()
        self.entered = np.zeros(len(groups), bool)
        self._statistics: np.ndarray | None = None

    def span(self, slot: int) -> slice:
        return self._spans[slot]

    @cached_property
    def _by_width(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The slots of each width, and their columns."""
        return [
            (slots, self.starts[slots, None] + np.arange(width))
            for width in set(self.widths.tolist()) - {0}
            for slots in (self.widths == width).nonzero()
        ]

    @property
    def columns(self) -> np.ndarray:
        """Those of the groups that are in."""
        return self.entered.repeat(self.widths).nonzero()[0]

    def toggle(self, slot: int) -> None:
        """Take a group in, or out again."""
        self.entered[slot] ^= True
        self._statistics = None
        if self.entered[slot]:
            self._sweep(self.span(slot))
        else:  # a sweep in reverse would lose all precision where groups are near copies
            self.swept = self._gram.copy()
            self._sweep(self.columns)

    def _sweep(self, columns: slice | np.ndarray) -> None:
        swept, lines = self.swept, self.swept[columns]
        root = inverse_root(lines[:, columns])
        halves = root @ lines
        swept -= halves.T @ halves
        halves[:, columns] = -root
        swept[columns] = slopes = root.T @ halves
        swept[:, columns] = slopes.T

    def statistics(self) -> np.ndarray:
        """`(groups, outcomes)`: each group's χ² statistic, given the other groups that are in.

        The outcomes are whitened in order, so a row's first entry is the first outcome's own
        statistic and its sum is that of them all.
        """
        if self._statistics is not None:
            return self._statistics
        cross = self.swept[:, self.outcomes] @ self.whitener().T
        statistics = np.zeros((len(self.widths), cross.shape[1]))
        for slots, places in self._by_width:
            blocks = self.swept[places[:, :, None], places[:, None, :]]
            parts = cross[places]
            slopes = parts / blocks if places.shape[1] == 1 else np.linalg.solve(blocks, parts)
            statistics[slots] = (parts * slopes).sum(1)
        self._statistics = np.abs(statistics)
        return self._statistics

    def noise(self) -> np.ndarray:
        """The residuals' covariance."""
        dof = max(self.rows - 1 - self.widths @ self.entered, 1)
        return self.swept[self.outcomes, self.outcomes] / dof

    def whitener(self) -> np.ndarray:
        """The lower triangular matrix that gives the residuals unit variance."""
        return inverse_root(self.noise())

    def residuals(self) -> np.ndarray:
        """`(outcomes, rows)`, not whitened."""
        columns = self.columns
        slopes = self.swept[self.outcomes, columns].astype(self.values.dtype)
        return self.values[self.outcomes] - slopes @ self.values[columns]

    def partialled(self, slot: int) -> np.ndarray:
        """`(columns, rows)`: what the other groups that are in leave of a group that is in."""
        span, columns = self.span(slot), self.columns
        weights = np.linalg.solve(self.swept[span, span], self.swept[span, columns])
        return weights.astype(self.values.dtype) @ self.values[columns]


def lagged_products(
    residuals: np.ndarray, sources: np.ndarray, lags: Sequence[int], positions: np.ndarray
) -> np.ndarray:
    """`(lags, residuals, sources)`: each residual times each source some steps before, summed.

    Both are `(columns, rows)`. `positions` are the rows' steps within their sequences.
    """
    rows = len(positions)
    products = np.zeros((len(lags), len(residuals), len(sources)), np.float32)
    residuals = residuals.copy()
    for at, lag in enumerate(lags):  # in rising order, so rows once cleared stay so
        residuals[:, positions < lag] = 0
        products[at] = residuals[:, lag:] @ sources[:, : max(rows - lag, 0)].T
    return products


def principal_axes(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest variances of `(columns, rows)` values, and their `(columns, count)` axes.

    By subspace iteration, which finds those that stand out without forming the covariance.
    """
    axes = np.random.default_rng(0).standard_normal((len(values), count + _SPARE_AXES), np.float32)
    for _ in range(_POWER_STEPS):
        axes = np.linalg.qr(values @ (values.T @ axes)).Q
    scores = axes.T @ values
    variances, turn = np.linalg.eigh(scores @ scores.T / values.shape[1])
    return variances[::-1][:count], (axes @ turn)[:, ::-1][:, :count]

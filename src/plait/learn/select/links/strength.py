"""What a link does: its effects, and its strength, the share of steps that the source decides.

In terms of the link's cells Z the strength is `Σ_b (mean_a Z[b, a] - min_a Z[b, a])`. The minimum
of noisy numbers is too low, the more so when they tie or a status is rare, so cells that cannot be
told from a row's minimum are pooled first, each by its precision.

Cells are `(target's statuses, source's statuses)`, and draws of them have a last axis besides.
"""

from typing import NamedTuple

import numpy as np

DRAWS = 600
# A link of many cells gets fewer, which still place its interval to a fifth of a standard error.
_MANY_CELLS, _FEW_DRAWS = 200, 200
_TIE = 1.9  # standard errors within which a cell ties with the minimum
_CAUTION = 3.0  # standard errors added to each cell when choosing the minimum


class Strength(NamedTuple):
    strength: float
    low: float
    high: float


class Effect(NamedTuple):
    strength: Strength
    cells: np.ndarray  # the probability that a source's status adds, up to a constant in each row
    change: np.ndarray  # the probability after it, less that after the source's other statuses
    error: np.ndarray  # the standard error of that
    shares: np.ndarray  # of the source's statuses
    of_change: bool  # what acts is a number's last change, and a high status stands for a rise
    # Of the source and the target, where it is measured on ranges that are not their statuses.
    cuts: tuple[np.ndarray | None, np.ndarray | None] = None, None
    on_statuses: "Effect | None" = None  # and what their statuses then show of it


class LinkEstimate(NamedTuple):
    """A link's coefficients, and what turns them into cells."""

    coefficients: np.ndarray  # (source's columns, target's columns)
    # Of their covariance: one root for the flattened coefficients, or one for each axis.
    roots: tuple[np.ndarray, ...]
    means: np.ndarray  # (source's statuses, its columns)
    shares: np.ndarray
    loadings: np.ndarray  # (target's statuses, its columns)
    of_change: bool

    @property
    def cells(self) -> np.ndarray:
        return self.loadings @ (self.means @ self.coefficients).T

    def effect(self, rng: np.random.Generator) -> Effect:
        shape = (
            *self.coefficients.shape,
            DRAWS if self.coefficients.size <= _MANY_CELLS else _FEW_DRAWS,
        )
        errors = self.roots[0] @ rng.standard_normal(shape).reshape(len(self.roots[0]), -1)
        errors = errors.reshape(shape)
        errors = self.roots[1] @ errors if len(self.roots) > 1 else errors
        errors = self.means @ (self.loadings @ errors).swapaxes(0, 1)
        cells, shares = self.cells, self.shares
        seen, others = shares > 0, shares[:, None] * (1 - np.eye(len(shares)))
        contrasts = (np.eye(len(shares)) - others / np.maximum(others.sum(0), 1e-12)) * seen
        error = np.sqrt(np.square(contrasts.T @ errors).mean(2))
        strength = strength_of(cells[:, seen], errors[:, seen])
        cells = np.where(seen, cells, (cells @ shares)[:, None])  # an unseen status acts as usual
        return Effect(strength, cells, cells @ contrasts, error, shares, self.of_change)


def strength_of(cells: np.ndarray, errors: np.ndarray) -> Strength:
    """From a link's cells and draws of their error."""
    if min(cells.shape) < 2:
        return Strength(0.0, 0.0, 0.0)
    cells, pooling = cells[..., None], _Pooling(errors)
    pooled = pooling(cells)
    estimate, resampled = float((_weight(cells) - _floor(pooled))[0]), pooled + errors
    weights = _weight(cells + errors)
    low = 2 * estimate - upper_limit(weights - _floor(pooling(resampled)))
    # Unpooled, because a rare status may hide a lower cell than any that the data can show.
    high = upper_limit(weights - _floor(resampled))
    return Strength(*np.clip([estimate, min(low, estimate), max(high, estimate)], 0, 1).tolist())


def plain_strength(cells: np.ndarray) -> np.ndarray:
    return _weight(cells) - _floor(cells)


def upper_limit(draws: np.ndarray) -> float:
    """Of a two-sided 95% interval."""
    return float(np.sort(draws)[int(0.975 * len(draws))])


def _weight(cells: np.ndarray) -> np.ndarray:
    return cells.sum((0, 1)) / cells.shape[1]


def _floor(cells: np.ndarray) -> np.ndarray:
    """The part of the weight that is spent in the same way whatever the source's status."""
    return cells.min(1).sum(0)


class _Pooling:
    def __init__(self, errors: np.ndarray) -> None:
        # Only differences within a row are identified: measure each from the steadiest blend.
        errors = errors - errors.mean(1, keepdims=True)
        products = errors @ errors.swapaxes(1, 2) / errors.shape[2]
        squares = products.diagonal(0, 1, 2)
        gaps = np.maximum(squares[:, :, None] + squares[:, None, :] - 2 * products, 0)
        self.gap_errors = np.sqrt(gaps)
        nearest = np.sort(gaps, axis=-1)[:, :, 1:2] + 1e-18
        self.variances = nearest - nearest.min(1, keepdims=True) / 2

    def __call__(self, cells: np.ndarray) -> np.ndarray:
        """The cells, with ties for the minimum made exact."""
        cautious = cells + _CAUTION * np.sqrt(self.variances)
        lowest = (cautious == cautious.min(1, keepdims=True)).astype(np.float64)
        lowest /= lowest.sum(1, keepdims=True)
        gaps = cells - (cells * lowest).sum(1, keepdims=True)
        tied = gaps <= _TIE * (self.gap_errors @ lowest) + 1e-15
        weights = tied / self.variances
        floors = (weights * cells).sum(1, keepdims=True) / weights.sum(1, keepdims=True)
        return np.where(tied, floors, np.maximum(cells, floors))

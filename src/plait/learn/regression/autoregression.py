"""A Gaussian vector autoregression, fitted by EM to a table with holes.

Each column is regressed on the last rows, on covariates, and on the columns to its left at the same
step. Given the rest of the table the holes are jointly Gaussian, with a banded precision matrix, so
one linear solve lets each hear from both sides and from every column, whatever else is missing.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plait import progress
from plait.kernels.banded import condition, new_ring
from plait.kernels.lowlevel.simd import padded
from plait.learn.regression.ridge import (
    NestedRidges,
    evidence_penalties,
    inverse_root,
    with_ridge,
)
from plait.ragged import starts_of

_ROUNDS = 3  # of EM, which gains a digit a round where a tenth of the cells are missing
_FOCUS = 0.7  # more than a ridge's usual: a column follows a few of the others above all
_FOLDS, _BLOCKS = 4, 24
_LEAST_VARIANCE = 1e-7  # of a column's, so that exact sums of columns stay solvable
_FIRST_ROW_SHRINKAGE = 0.05  # towards independence, since levels have few independent rows
_BAND_ENTRIES = 1 << 24  # in one solve, which is 128 MB


@dataclass(frozen=True, eq=False)
class _Equations:
    """For each kind of row, the whitened residuals as a linear function of its window."""

    loadings: np.ndarray  # (kinds, window, columns)
    kinds: np.ndarray  # (rows,)
    residuals: np.ndarray  # (rows, columns), at `values`
    values: np.ndarray  # (rows, columns)

    @cached_property
    def precisions(self) -> np.ndarray:
        return self.loadings @ self.loadings.swapaxes(1, 2)


class AutoregressionLearner:
    """Fits `(rows, columns)` standard scores with NaN in the holes.

    `covariates` is `(rows, ·)`, and `positions` has each row's step within its sequence.
    """

    def __init__(
        self, scores: np.ndarray, covariates: np.ndarray, positions: np.ndarray, lags: int
    ) -> None:
        rows, self._width = scores.shape
        self._missing, self._lags = np.isnan(scores), lags
        self._covariates = np.column_stack([covariates, np.ones(rows)])
        self._orders = np.minimum(positions, lags)
        back = np.minimum(np.arange(lags, -1, -1), self._orders[:, None])
        self._steps = np.arange(rows)[:, None] - back
        self._folds = np.arange(rows) * _BLOCKS // rows % _FOLDS
        self._window = (lags + 1) * self._width
        self._shares = np.maximum(1 - self._missing.mean(0), 1 / rows)
        self._persistence = _persistence(scores, positions)
        self._basis, self._groups, self._allowed = self._regressors()
        self._penalties = np.where(self._groups == 0, 0.1, len(self._basis) / 4)

        weights = self._basis[:, self._window - self._width : self._window]
        weights = weights / np.sqrt(1 - self._persistence**2)
        self._opening = np.eye(self._width)
        self._whole = self._equations(weights[None], np.nan_to_num(scores))
        for done in range(_ROUNDS):
            progress.report("Relating the columns", done, _ROUNDS)
            values, grams = self._expected_grams()
            weights = self._maximize(grams.sum(0), adapt=True)
            self._whole = self._equations(weights[None], values)
        held_out = [self._maximize(grams.sum(0) - gram, adapt=False) for gram in grams]
        self._held_out = self._equations(np.array(held_out), values)

    def complete(self, hidden: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of every cell.

        Known cells that are `hidden` count as holes, and are predicted by equations that were
        fitted without their stretch of the table.
        """
        if hidden is None:
            return _conditioned(self._whole, self._missing)
        return _conditioned(self._held_out, self._missing | hidden)

    def _regressors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A basis of the window in which effects are about independent, and who may read what.

        It has older changes, the last row, the present row less what persists, and covariates.
        """
        width, window = self._width, self._window
        basis = np.eye(window + self._covariates.shape[1])
        older = np.arange(window - width)
        basis[older + width, older] = np.where(older < window - 2 * width, -1, 0)
        last = older[-width:]
        basis[last, last + width] = -self._persistence
        places = np.arange(len(basis))
        lag, column = self._lags - places // width, places % width
        targets = np.arange(width)[:, None]
        groups = np.where(lag < 0, 1, np.minimum(lag, 3) + 2) + np.zeros_like(targets)
        groups[(column == targets) & (lag > 0)] = 6
        groups[((column == targets) & (lag == 1)) | (places == len(basis) - 1)] = 0
        return basis, groups, (lag != 0) | (column < targets)

    def _windows(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A lag that passes the start of a sequence reads its first row."""
        cells = values.take(self._steps.take(rows, 0), 0).reshape(len(rows), self._window)
        return np.hstack([cells, self._covariates.take(rows, 0)])

    @cached_property
    def _folding(self) -> np.ndarray:
        """For each order, the matrix that makes of a raw window what `_windows` reads."""
        lags = np.arange(self._lags + 1)
        return np.array(
            [
                np.kron(np.maximum(lags, self._lags - order)[:, None] == lags, np.eye(self._width))
                for order in lags
            ]
        )

    def _equations(self, weights: np.ndarray, values: np.ndarray) -> _Equations:
        """From `(folds or 1, window and covariates, columns)` weights."""
        folds = self._folds % len(weights)
        loadings = self._folding.swapaxes(1, 2) @ weights[:, None, : self._window]
        loadings[:, 0] = 0
        loadings[:, 0, -self._width :] = self._opening
        residuals = np.empty_like(values)
        for fold, weight in enumerate(weights):
            for rows in _batches(np.flatnonzero(folds == fold)):
                residuals[rows] = self._windows(values, rows) @ weight
        firsts = self._orders == 0
        residuals[firsts] = values[firsts] @ self._opening
        kinds = folds * (self._lags + 1) + self._orders
        return _Equations(loadings.reshape(-1, *loadings.shape[2:]), kinds, residuals, values)

    def _expected_grams(self) -> tuple[np.ndarray, np.ndarray]:
        """The E-step: the completed table, and each fold's Gram matrix of the basis."""
        whole, window, orders = self._whole, self._window, self._lags + 1
        by_fold = _Equations(
            np.tile(whole.loadings, (_FOLDS, 1, 1)),
            self._folds * orders + self._orders,
            whole.residuals,
            whole.values,
        )
        sums = np.zeros((_FOLDS * orders, window, window))
        values, _ = _conditioned(by_fold, self._missing, sums)
        sums = (sums + np.triu(sums, 1).swapaxes(1, 2)).reshape(_FOLDS, orders, window, window)
        folding = self._folding[1:-1]  # the last order folds nothing
        grams = np.zeros((_FOLDS, *self._basis.shape))
        grams[:, :window, :window] = sums[:, -1] + (folding @ sums[:, 1:-1] @ folding.mT).sum(1)
        for fold, gram in enumerate(grams):
            for rows in _batches(np.flatnonzero((self._folds == fold) & (self._orders > 0))):
                windows = self._windows(values, rows)
                gram += windows.T @ windows
        levels = values.T @ values + sums.sum((0, 1))[-self._width :, -self._width :]
        levels = with_ridge(levels / len(values), np.array(_FIRST_ROW_SHRINKAGE))
        self._opening = inverse_root(levels).T
        return values, self._basis.T @ grams @ self._basis

    def _maximize(self, gram: np.ndarray, *, adapt: bool) -> np.ndarray:
        """The M-step: whitened weights. With `adapt`, the penalties move towards the evidence's."""
        count, allowed = gram[-1, -1], self._allowed
        targets = np.arange(self._window - self._width, self._window)
        sizes = np.sqrt((gram.diagonal() + _LEAST_VARIANCE) / (count + _LEAST_VARIANCE))
        gram = gram / np.outer(sizes, sizes)
        # A filled cell tells nothing of an effect, so a column with holes is shrunk harder.
        shares, least = self._shares[:, None], _LEAST_VARIANCE * count
        penalties = self._penalties / shares + least
        cross, equations = gram[targets] * allowed, NestedRidges(gram, targets, allowed)

        def noise_of(coefficients: np.ndarray, penalties: np.ndarray) -> np.ndarray:
            explained = np.vecdot(coefficients, cross + penalties * coefficients)
            left = np.maximum(count - self._used.sum(1), count / 4)
            return (np.maximum(gram[targets, targets] - explained, 0) + 1e-3) / (left + 1e-3)

        def adapted(focus: float) -> np.ndarray:
            scaled = noise_of(coefficients, penalties)[:, None] / shares
            found = evidence_penalties(coefficients, self._used, scaled, self._groups, focus)
            return np.where(self._groups == 0, self._penalties, found)

        if adapt:
            coefficients, self._used = equations.solve_and_count(penalties)
            self._penalties = adapted(0)
        else:
            coefficients = equations.solve(penalties)
        # Strong columns are picked out from this Gram matrix alone, so no fold sees its own.
        penalties = adapted(_FOCUS) / shares + least
        coefficients = equations.solve(penalties)
        noise = noise_of(coefficients, penalties)
        coefficients[np.arange(self._width), targets] = -1
        spreads = np.sqrt(noise + _LEAST_VARIANCE / sizes[targets] ** 2)
        return -self._basis @ (coefficients / sizes / spreads[:, None]).T


def _batches(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, len(rows) // 20_000 + 1)


def _persistence(scores: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Each column's correlation from a step to the next, judged from neighbouring known cells."""
    found = np.zeros(scores.shape[1])
    for column, values in enumerate(scores.T):
        rows = np.flatnonzero(~np.isnan(values))
        gaps = np.diff(rows)
        if (paired := gaps <= positions[rows[1:]]).any():
            gap = np.quantile(gaps[paired], 0.5, method="lower")
            changes = np.diff(values[rows])[paired & (gaps <= gap)]
            found[column] = np.clip(1 - np.square(changes).mean() / 2, 0, 1 - 1e-6) ** (1 / gap)
    return found


def _conditioned(
    equations: _Equations, missing: np.ndarray, covariances: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    loadings, (rows, width) = equations.loadings, missing.shape
    lags = loadings.shape[1] // width - 1
    means, deviations = equations.values.copy(), np.zeros(missing.shape)
    counts = missing.sum(1)
    # A table with too many holes for one solve is cut in stretches. At a cut, holes across it
    # count as known at their last estimates.
    entries = np.cumsum(counts * (lags + 1) * counts)
    cuts = np.searchsorted(entries, np.arange(_BAND_ENTRIES, entries[-1], _BAND_ENTRIES))
    for first, end in zip([0, *cuts], [*cuts, rows], strict=True):
        cells = np.flatnonzero(missing[first:end])
        stop = min(end + lags, rows)
        before = starts_of(np.pad(counts[first:end], (lags, 2 * lags)))
        reach = before[cells // width + 2 * lags + 1] - np.arange(len(cells))
        starts = starts_of(padded(reach))
        band, moves = np.zeros(starts[-1]), np.zeros(len(cells))
        condition(
            cells,
            before,
            before[lags + 1 :],
            starts,
            reach,
            equations.kinds[first:stop],
            loadings,
            equations.precisions,
            equations.residuals[first:stop],
            band,
            moves,
            np.zeros((0, 0, 0)) if covariances is None else covariances,
            new_ring(loadings.shape[1]),
        )
        means[first:end].reshape(-1)[cells] += moves
        deviations[first:end].reshape(-1)[cells] = np.sqrt(np.maximum(band[starts[:-1]], 0))
    return means, deviations

"""Normal measurements, with a diagonal or a full covariance."""

from collections.abc import Hashable, Iterator
from functools import cached_property, partial, reduce
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from plait import threads
from plait.arrays import for_kernels
from plait.errors import InputError
from plait.kernels.conditional_means import by_holes, predict_missing
from plait.kernels.lowlevel.simd import padded
from plait.kernels.measures import normal_moments
from plait.kernels.normal import Density, normal_rows
from plait.model import checks
from plait.model.emissions.coordinates import (
    POSITIVE,
    REAL,
    Estimate,
    Range,
    Slope,
    held_still,
    joined_slopes,
)
from plait.model.emissions.covariance import (
    ImaginedRows,
    Spread,
    blank_moments,
    check_constraint,
    checked_roots,
    covariance_estimates,
    imagined_rows,
    variances_of,
)
from plait.model.emissions.family import EMPTY, Estimator, Evidence, Family, Form, real_numbers

_PIECE = 1 << 19  # multiplications worth handing to a thread
_WIDE = 12  # dimensions, from which matrix products add up the moments of whole rows quicker too
_CACHED = 1 << 16  # numbers that stay in a core's cache
_UNFELT = 1e-16  # of a state's largest weight: a row with less is lost in the rounding of its sums
_FAR = 1e4  # variances: a mean that moves further leaves too few digits in its variance

_Kinds = tuple[np.ndarray, np.ndarray, np.ndarray]


class Gaussian(Family):
    """Normal measurements, whose `means` are `(states,)` or `(states, d)`.

    `covariances` have the same shape, and are then variances, or are `(states, d, d)`. A fit keeps
    the `constraint`: `"tied"` for the same covariance in all states, or `"spherical"` for the same
    variance in all dimensions.

    >>> Gaussian([0, 3], [1, 1], "tied").log_likelihood([0.0]).round(2).tolist()
    [[-0.92, -5.42]]
    """

    kind, joint = "gaussian", True
    ranges: ClassVar[dict[str, Range]] = {"means": REAL, "covariances": POSITIVE}

    def __init__(
        self, means: ArrayLike, covariances: ArrayLike, constraint: str | None = None
    ) -> None:
        means = checks.numbers(means, "Gaussian's means", 1, 2)
        covariances = checks.numbers(covariances, "Gaussian's covariances")
        if means.size == 0:
            raise InputError("Gaussian's means are empty")
        square = (len(means), *[means[0].size] * 2)
        if covariances.shape not in (square, means.shape):
            raise InputError(
                f"Gaussian's covariances must have shape {means.shape} (variances) or "
                f"{square}, not {covariances.shape}"
            )
        if covariances.shape != square and covariances.min() <= 0:
            raise InputError(f"Gaussian's variances must be positive, not {covariances.min()}")
        self._hold(means, covariances, constraint)
        _ = self._roots  # which checks the covariances
        check_constraint(self._covariances, constraint)

    def _hold(self, means: np.ndarray, covariances: np.ndarray, constraint: str | None) -> Self:
        self.means, self.covariances, self.constraint = means, covariances, constraint
        self._means, self._full = means.reshape(len(means), -1), covariances.ndim == 3
        self.states, self.width = self._means.shape
        self._covariances = covariances if self._full else covariances.reshape(self._means.shape)
        return self

    @cached_property
    def _roots(self) -> np.ndarray:
        return (checked_roots if self._full else np.sqrt)(self._covariances)

    def sample(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`(steps, width)`: a measurement for each of `states`."""
        noise = rng.standard_normal((len(states), self.width))
        if not self._full:
            return self._means[states] + noise * self._roots[states]
        for state, root in enumerate(self._roots):
            rows = np.flatnonzero(states == state)
            noise[rows] = noise[rows] @ root.T
        return self._means[states] + noise

    @classmethod
    def _blank(cls, values: np.ndarray, name: Hashable, form: Form) -> "Gaussian":
        return cls(*blank_moments(real_numbers(values, name), form.covariance))

    @cached_property
    def _density(self) -> Density:
        if self._full:
            i = np.arange(self.width)[:, None]
            bands = self._whitening[:, i, i - i.T]
        else:
            bands = 1 / self._roots[..., None]
        constants = np.log(bands[..., 0] / np.sqrt(2 * np.pi))
        return Density._make(map(for_kernels, (self._means, bands * np.sqrt(0.5), constants)))

    def _evidence(self, measurement: np.ndarray) -> list[Evidence]:
        if self._full and self.width > 1 and np.isnan(measurement).any():
            return [Evidence(*self._table(measurement, holes=True))]
        return [NormalEvidence(self, measurement)]

    def _table(self, measurement: np.ndarray, holes: bool) -> tuple[np.ndarray, np.ndarray]:
        """The arrays of `Evidence`. Only a full covariance needs to be told of `holes`."""
        table = np.empty((len(measurement) + 1, self.states))
        table[0] = 0
        density, out = self._density, table[1:]

        def work(rows: slice) -> None:
            values, logs = measurement[rows], out[rows]
            if not holes:
                normal_rows(density, values, logs)
                return
            whole, partial, seen = _kinds_of_rows(values)
            logs[:], some = 0, np.empty((len(whole), self.states))
            normal_rows(density, values.take(whole, 0), some)
            logs[whole], logs[partial] = some, self._holed_logs(values, partial, seen).T

        threads.each(work, self._pieces(len(measurement)))
        return np.arange(1, len(table), dtype=np.int32), table

    @cached_property
    def _whitening(self) -> np.ndarray:
        return np.linalg.inv(self._roots)

    @cached_property
    def _precisions(self) -> np.ndarray:
        return self._whitening.mT @ self._whitening if self._full else 1 / self._covariances

    @cached_property
    def _log_dets(self) -> np.ndarray:
        return 2 * np.log(variances_of(self._roots)).sum(1)

    def _holed_logs(self, values: np.ndarray, rows: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """`(states, rows)`: a completed row's density, over that of its holes given the rest."""
        gaps, _, log_dets = predict_missing(values, rows, self._density.means, self._precisions)
        white = gaps @ self._whitening.mT
        squares = np.einsum("ktd,ktd->kt", white, white)
        return (log_dets - self._log_dets[:, None] - squares - seen * np.log(2 * np.pi)) / 2

    def _pieces(self, rows: int) -> list[slice]:
        count = rows // max(1024, _PIECE // (self._roots.size + 8)) + 1
        step = rows // (count + count % 2 * (count > 1)) + 1  # an even number, for the threads
        return [slice(first, first + step) for first in range(0, max(rows, 1), step)]

    def _sums(self, values: np.ndarray, weights: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """`(states, d, 2 + bands)`, as `normal_moments` lays them out."""
        across, width = _across(centres), values.shape[1]

        def add(rows: slice) -> np.ndarray:
            sums = np.zeros((width, 2 + (width if self._full else 1), across.shape[1]))
            normal_moments(values[rows], weights[rows], across, sums)
            return sums

        sums = reduce(np.add, threads.each(add, self._pieces(len(values))))
        return sums.transpose(2, 0, 1)[: self.states]

    def _diagonal_moments(self, values: np.ndarray, weights: np.ndarray, centres: Any) -> Any:
        count, total, squares = self._sums(values, weights, centres).transpose(2, 0, 1)
        used, count = count > EMPTY, np.maximum(count, EMPTY)
        shifts = total / count * used
        return shifts, np.where(used, squares / count - shifts**2, self._covariances), count

    def _full_moments(
        self, values: np.ndarray, weights: np.ndarray, centres: Any, kinds: "_Kinds"
    ) -> Any:
        """A missing dimension counts as its regression on the measured ones, plus the residual."""
        old, (whole, partial, _) = self.covariances, kinds
        if self.width >= _WIDE:
            whole, partial = whole[:0], np.concatenate([whole, partial])
        some = slice(None) if len(whole) == len(values) else whole
        sums = self._sums(values[some], weights[some], centres)
        i = np.arange(self.width)[:, None]
        count, total = sums[:, :1, :1], sums[..., 1:2]
        squares = sums[:, np.maximum(i, i.T), 2 + abs(i - i.T)]

        def add(state: int) -> None:
            own, shares = slice(state, state + 1), weights[:, state].take(partial)
            felt = np.flatnonzero(shares > _UNFELT * shares.max())
            for first in range(0, len(felt), length := max(_CACHED // self.width, 1)):
                share = shares.take(piece := felt[first : first + length])
                normal = self._density.means[own], self._precisions[own]
                (gaps,), (spread,), _ = predict_missing(
                    values, partial[piece], *normal, share[None]
                )
                if centres is not self._means:
                    gaps += self._means[state] - centres[state]
                gaps *= (roots := np.sqrt(share)[:, None])
                count[state] += share.sum()
                total[state] += gaps.T @ roots
                squares[state] += gaps.T @ gaps + spread

        if len(partial):
            threads.each(add, range(self.states))
        used, count = count > EMPTY, np.maximum(count, EMPTY)
        shifts = total / count * used
        covariances = np.where(used, squares / count - shifts * shifts.mT, old)
        return shifts[..., 0], covariances, count[..., 0]

    def _shaped(self, means: np.ndarray, covariances: np.ndarray) -> "Gaussian":
        """Unchecked, since checks cost a short fit as much as its M-steps."""
        means = checks.frozen(means.reshape(self.means.shape))
        covariances = checks.frozen(covariances.reshape(self.covariances.shape))
        return object.__new__(Gaussian)._hold(means, covariances, self.constraint)

    def _estimator(
        self, measurement: np.ndarray, prior: float = 0, held: frozenset[str] = frozenset()
    ) -> Estimator:
        return _Moments(self, measurement, prior, held)

    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self._means, variances_of(self._covariances)

    def _cdf(self, values: np.ndarray) -> np.ndarray:
        from scipy.special import ndtr

        return ndtr((values[:, None] - self._means) / np.sqrt(variances_of(self._covariances)))

    def _estimates(self) -> list[Estimate]:
        spreads = covariance_estimates(self.covariances, self.constraint)
        return [Estimate("means", self.means, REAL), *spreads]


class NormalEvidence(Evidence):
    """Its table is made when it is read. A long chain takes the densities as it goes instead."""

    def __init__(self, family: Gaussian, values: np.ndarray) -> None:
        self._family, self.density, self.values = family, family._density, values

    def __iter__(self) -> Iterator[np.ndarray]:
        if not hasattr(self, "_arrays"):
            self._arrays = self._family._table(self.values, holes=False)
        return super().__iter__()


class _Moments(Estimator):
    @cached_property
    def _spread(self) -> Spread:
        return Spread(self.measurement, self.start.constraint)

    @cached_property
    def _imagined(self) -> ImaginedRows | None:
        if not self.prior or not self.start._full or "covariances" in self.held:
            return None
        return imagined_rows(self.measurement, self.start.states, self.prior)

    def log_prior(self, family: Any) -> float:
        if self._imagined is None:
            return 0.0
        return self._imagined.log_prior(family._precisions, family._log_dets)

    @cached_property
    def _kinds(self) -> _Kinds:
        return _kinds_of_rows(self.measurement)

    def improved(self, family: Any, weights: np.ndarray) -> Gaussian:
        moments = family._diagonal_moments
        if family._full:
            moments = partial(family._full_moments, kinds=self._kinds)
        means = family._means
        for _ in range(2):
            shifts, scatter, totals = moments(self.measurement, weights, means)
            if "means" in self.held:
                scatter = scatter + _squares(shifts, family._full)
                break
            means = means + shifts
            if (shifts**2 <= _FAR * variances_of(scatter)).all():
                break
        covariances = family._covariances
        if self._imagined is not None:
            scatter, totals = self._imagined.added(scatter, totals, family._precisions)
        if "covariances" not in self.held:
            covariances = self._spread.improved(scatter, totals, covariances)
        return family._shaped(means, covariances)

    def slope(self, family: Any, improved: Any, weights: np.ndarray) -> Slope:
        covariances, shifts = family._covariances, improved._means - family._means
        if family._full:  # the M-step fills in missing dimensions, so their rows count whole
            totals = np.einsum("tk,t->k", weights, self._measured)[:, None]
            gradient = (family._precisions @ shifts[..., None])[..., 0] * totals
        else:
            totals = self.totals(weights)
            gradient = shifts / covariances * totals

        def scaled(vector: np.ndarray) -> np.ndarray:
            given: Any = vector.reshape(shifts.shape) / np.maximum(totals, 1e-30)
            return np.ravel(covariances @ given[..., None] if family._full else covariances * given)

        moved, cases = _squares(shifts, family._full), totals
        if self._imagined is not None:
            cases = totals + self._imagined.cases
            moved *= (totals / cases)[..., None]
        scatter = improved._covariances + moved
        slopes = {
            "means": Slope(family._means.ravel(), gradient.ravel(), scaled),
            "covariances": self._spread.slope(covariances, family._precisions, scatter, cases),
        }
        return joined_slopes([held_still(s) if n in self.held else s for n, s in slopes.items()])

    @cached_property
    def _measured(self) -> np.ndarray:
        return np.where(self.missing.all(1), 0.0, 1.0)

    def at(self, point: np.ndarray, improved: Any) -> Gaussian:
        size = improved.means.size
        return improved._shaped(point[:size], self._spread.at(point[size:], improved._covariances))

    def collapsed(self, family: Any) -> bool:
        return self._spread.collapsed(family._covariances)


def _kinds_of_rows(values: np.ndarray) -> _Kinds:
    """The whole rows; those that are measured in part; and how many cells each of those has."""
    if not (missing := np.isnan(values)).any():
        return np.arange(len(values)), np.zeros(0, np.int64), np.zeros(0)
    counts, holed = by_holes(missing)
    partial = holed[counts[holed] < values.shape[1]]
    return np.flatnonzero(counts == 0), partial, values.shape[1] - counts[partial]


def _squares(shifts: np.ndarray, full: bool) -> np.ndarray:
    return shifts[:, :, None] * shifts[:, None] if full else shifts**2


def _across(array: np.ndarray) -> np.ndarray:
    """The first axis, the states, moved to the end and padded."""
    moved = np.zeros((*array.shape[1:], padded(len(array))))
    moved[..., : len(array)] = array.transpose(*range(1, array.ndim), 0)
    return moved

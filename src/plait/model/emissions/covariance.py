"""Covariances: `(states, d)` variances or `(states, d, d)` matrices, and how they are learned."""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from plait.errors import InputError
from plait.model.emissions.coordinates import POSITIVE, REAL, Estimate, Slope

FORMS = ("full", "diagonal", "tied", "spherical")  # as `fit_hmm` names them
CONSTRAINTS = FORMS[2:]
_FLATTEST = 1e-10  # the least ratio between the variances of a covariance's axes
# Whole rows for each state and dimension. With these, a state of a fifth of the usual share still
# has more rows than a plane can pass through.
_WHOLE_ROWS = 5
# Each hole in a row lets a plane tilt once more. Held-out likelihood still rises at this strength
# for factors, bands and random covariances, and more would blur a true constraint among columns.
_ROWS_PER_HOLE = 6
_LARGEST = 1e100
_NORMAL_FLOOR = 4e-6  # the variance floor of standard normal data


def blank_moments(values: np.ndarray, form: str) -> tuple[np.ndarray, np.ndarray, str | None]:
    """The means, covariances and constraint of one state that covers `(rows, d)` values."""
    if (largest := np.nanmax(np.abs(values))) > _LARGEST:
        raise InputError(f"a measurement of {largest:.3g} is too large to square: rescale it")
    means, variances = np.nanmean(values, 0), np.nanvar(values, 0)
    variances[variances == 0] = 1
    if len(means) == 1:
        return means, variances, "tied" if form == "tied" else None
    if form == "spherical":
        variances[:] = variances.mean()
    spread = np.diag(variances) if form in ("full", "tied") else variances
    return means[None], spread[None], form if form in CONSTRAINTS else None


def check_constraint(covariances: np.ndarray, constraint: str | None) -> None:
    if constraint is None:
        return
    if constraint not in CONSTRAINTS:
        raise InputError(f"constraint must be 'tied', 'spherical' or None, not {constraint!r}")
    if constraint == "spherical" and covariances.ndim == 3:
        raise InputError("spherical covariances are variances, in the shape of the means")
    if (covariances != (covariances[:1] if constraint == "tied" else covariances[:, :1])).any():
        same = "all states" if constraint == "tied" else "all dimensions"
        raise InputError(f"{constraint} covariances must be the same for {same}")


def covariance_estimates(covariances: np.ndarray, constraint: str | None) -> list[Estimate]:
    """Each distinct number once."""
    listed = np.ones(covariances.shape, bool)
    if constraint == "tied":
        listed[1:] = False
    elif constraint == "spherical" and listed.ndim == 2:
        listed[:, 1:] = False
    if listed.ndim < 3:
        return [Estimate("covariances", covariances, POSITIVE, listed)]
    diagonal = listed & (np.eye(covariances.shape[-1]) > 0)
    return [
        Estimate("covariances", covariances, POSITIVE, diagonal),
        Estimate("covariances", covariances, REAL, np.triu(listed, 1)),
    ]


class Spread:
    """Learns the covariances of `(rows, d)` values. `totals` are `(states, d or 1)` weights.

    Variances are a stack of 1 × 1 matrices, so one formula serves both kinds.
    """

    def __init__(self, values: np.ndarray, constraint: str | None) -> None:
        self._values, self._constraint = values, constraint
        self._axis = 0 if constraint == "tied" else 1  # along which numbers are shared

    @cached_property
    def _floor(self) -> np.ndarray:
        floor = variance_floor(self._values)
        return np.full_like(floor, floor.min()) if self._constraint == "spherical" else floor

    def _shared(self, array: np.ndarray) -> np.ndarray:
        if self._constraint is None:
            return array
        size = array.shape[self._axis]
        return (array.sum(self._axis, keepdims=True) / size).repeat(size, self._axis)

    def improved(self, scatter: np.ndarray, totals: np.ndarray, old: np.ndarray) -> np.ndarray:
        """The M-step, from each state's mean squared residual."""
        if self._constraint is not None:
            totals = _like(totals, old) + 1e-300
            scatter = self._shared(scatter * totals) / self._shared(totals)
        # A model that starts below the floor may stay there, or its likelihood would fall.
        if old.ndim == 3:
            return self._shared(_floored(scatter, self._floor, old))
        return np.maximum(scatter, np.minimum(self._floor, old))

    def slope(
        self, covariances: np.ndarray, inverses: np.ndarray, scatter: np.ndarray, totals: np.ndarray
    ) -> Slope:
        """`scatter` is the mean squared residual about the present means."""
        shape, matrices = covariances.shape, _matrices(covariances)
        totals, precisions = _like(totals, covariances), _matrices(inverses)
        change = precisions @ _matrices(scatter - covariances) @ precisions
        gradient = self._shared(totals / 2 * change.reshape(shape))
        scale = 2 / np.maximum(self._shared(totals), 1e-30)

        def scaled(vector: np.ndarray) -> np.ndarray:
            given = _matrices(self._shared(vector.reshape(shape)))
            return ((matrices @ (given + given.mT) @ matrices).reshape(shape) * scale / 2).ravel()

        return Slope(covariances.ravel(), gradient.ravel(), scaled)

    def at(self, point: np.ndarray, improved: np.ndarray) -> np.ndarray:
        covariances = self._shared(point.reshape(improved.shape))
        if improved.ndim < 3:
            return np.where(covariances > self._floor, covariances, improved)
        covariances = (covariances + covariances.mT) / 2
        scaled = self._in_floors(covariances)
        if _axes_exceed(scaled, max(1, _FLATTEST * variances_of(scaled).sum(1).max())):
            return covariances
        axes = np.linalg.eigvalsh(scaled)[..., None]
        return np.where(
            axes[:, :1] > np.maximum(1, _FLATTEST * axes[:, -1:]), covariances, improved
        )

    def collapsed(self, covariances: np.ndarray) -> bool:
        scaled = self._in_floors(covariances)
        return not (_axes_exceed(scaled, 2) if scaled.ndim == 3 else scaled.min() >= 2)

    def _in_floors(self, covariances: np.ndarray) -> np.ndarray:
        if covariances.ndim < 3:
            return covariances / self._floor
        root = np.sqrt(self._floor)
        return covariances / (root * root[:, None])


class ImaginedRows(NamedTuple):
    """A prior for full covariances: rows of independent dimensions, in each state.

    The `fixed` ones have these `variances`. The `own` ones have the state's variance of each
    dimension given the others, so they shrink its partial correlations and suit any scale.
    """

    variances: np.ndarray
    fixed: float
    own: float

    @property
    def cases(self) -> float:
        return self.fixed + self.own

    def log_prior(self, precisions: np.ndarray, log_dets: np.ndarray) -> float:
        diagonals = variances_of(precisions)
        fixed = (np.log(self.variances) + 1 - diagonals * self.variances).sum()
        own = -np.log(diagonals).sum()
        return float(self.fixed * fixed + self.own * own - self.cases * log_dets.sum()) / 2

    def added(
        self, scatter: np.ndarray, totals: np.ndarray, precisions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean squared residuals and the `(states, 1)` weights, with these rows among them."""
        squares = self.fixed * self.variances + self.own / variances_of(precisions)
        cases = totals + self.cases
        diagonal = (squares / cases)[..., None] * np.eye(len(self.variances))
        return scatter * (totals / cases)[..., None] + diagonal, cases


def imagined_rows(values: np.ndarray, states: int, prior: float) -> ImaginedRows | None:
    """The prior, if holes leave too few whole rows to do without.

    A plane through a state's few whole rows would have an unbounded likelihood. If all rows are
    few, such planes abound, and EM crawls toward them for hundreds of harmful steps.
    """
    missing, (_, width) = np.isnan(values), values.shape
    holes, needed = missing.sum(1), _WHOLE_ROWS * states * (width + 1)
    holes = holes[holes < width]
    if np.count_nonzero(holes == 0) >= needed or not holes.any() or missing.all(0).any():
        return None
    own = _ROWS_PER_HOLE * prior * holes.mean() * min(needed / len(holes), 1)
    return ImaginedRows(local_variances(values), prior, own)


def _axes_exceed(covariances: np.ndarray, least: float) -> bool:
    """Whether the variances along all principal axes do: a tenth of the work of finding them."""
    with suppress(np.linalg.LinAlgError):
        roots = np.linalg.cholesky(covariances - least * np.eye(covariances.shape[1]))
        return bool(np.isfinite(variances_of(roots)).all())
    return False


def _like(totals: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    return totals[..., None] if covariances.ndim == 3 else totals + np.zeros(covariances.shape)


def _matrices(covariances: np.ndarray) -> np.ndarray:
    return covariances if covariances.ndim == 3 else covariances.reshape(-1, 1, 1)


def variance_floor(measurement: np.ndarray) -> np.ndarray:
    """The least variance that fitting gives each dimension.

    It follows the typical width of a fiftieth of the distinct values, which outliers and the
    gaps between clusters do not move.
    """
    floors = []
    for column in measurement.T:
        for stride in (len(column) // 1000 + 1, 1):
            values = np.unique(column[::stride])
            if len(values := values[values == values]) > 1:
                break
        span = len(values) // 50 + 1
        widths = np.sort(values[span:] - values[:-span])
        size = np.abs(values).max(initial=0)
        floors.append(0.03 * widths[(len(widths) - 1) // 2] if len(widths) else 1e-3 * (size or 1))
    return np.maximum(np.square(floors), 1e-300)


def local_variances(measurement: np.ndarray) -> np.ndarray:
    """Each dimension's variance, or that within its clusters if they are far apart."""
    floor = variance_floor(measurement)
    return np.clip(np.nanvar(measurement, 0), floor, floor / _NORMAL_FLOOR)


def variances_of(covariances: np.ndarray) -> np.ndarray:
    return covariances.diagonal(0, 1, 2) if covariances.ndim == 3 else covariances


def _floored(covariances: np.ndarray, floor: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Raise each axis to the floor, which is the best fit that respects it."""
    covariances = (covariances + covariances.mT) / 2
    root = np.sqrt(np.maximum(floor, _FLATTEST * variances_of(covariances)))
    units = root[:, :, None] * root[:, None]
    if _axes_exceed(covariances / units, 1):
        return covariances
    sizes, axes = np.linalg.eigh(covariances / units)
    least = np.clip(np.linalg.eigvalsh(old / units)[:, :1], 1e-4, 1)
    raised = (axes * np.maximum(least - sizes, 0)[:, None]) @ axes.mT
    return covariances + (raised + raised.mT) / 2 * units


def checked_roots(covariances: np.ndarray) -> np.ndarray:
    spreads = np.sqrt(np.abs(variances_of(covariances)))
    if (np.abs(covariances - covariances.mT) > 1e-8 * spreads[..., None] * spreads[:, None]).any():
        raise InputError("covariances must be symmetric")
    try:
        return np.linalg.cholesky(covariances)
    except np.linalg.LinAlgError as error:
        state = np.linalg.eigvalsh(covariances)[:, 0].argmin()
        raise InputError(f"the covariance of state {state} is not positive definite") from error

"""Normal measurements whose mean follows other columns and their own past: switching regression.

Its measurement is the values, then the inputs, then the values of each earlier step.
"""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from plait.errors import InputError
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
from plait.model.emissions.covariance import Spread, covariance_estimates, variances_of
from plait.model.emissions.family import EMPTY, Estimator, Evidence, Family, Form
from plait.model.emissions.gaussian import Gaussian

_PRODUCTS = 1 << 22  # numbers: up to this size, every row's outer product is kept
_JITTER = 1e-12  # on whitened columns, so that a state with too few rows keeps its old slopes


class Regression(Family):
    """In state `k`, `y[t]` is normal about `intercepts[k] + slopes[k] @ x[t]` plus
    `autoregression[k, l - 1] * y[t - l]` for each lag `l`.

    A row whose inputs or earlier values are missing, as the first rows' are, is conditioned on: it
    adds nothing to the likelihood.

    Args:
        intercepts, covariances, constraint: As the arguments of `Gaussian`.
        slopes: `(states, inputs)`, or `(states, d, inputs)` for `d` dimensions.
        inputs: The names of the numeric columns `x`.
        autoregression: `(states, lags)`, or `(states, lags, d, d)`, whose rows are the outcomes.

    >>> Regression([1], [1], autoregression=[[0.5]]).log_likelihood([4.0, 3.0]).round(2).tolist()
    [[0.0], [-0.92]]
    """

    kind, joint = "regression", True
    ranges: ClassVar[dict[str, Range]] = {
        "intercepts": REAL,
        "slopes": REAL,
        "autoregression": REAL,
        "covariances": POSITIVE,
    }

    def __init__(
        self,
        intercepts: ArrayLike,
        covariances: ArrayLike,
        slopes: ArrayLike | None = None,
        inputs: Sequence[Hashable] | None = None,
        autoregression: ArrayLike | None = None,
        constraint: str | None = None,
    ) -> None:
        self._noise = noise = Gaussian(intercepts, covariances, constraint)
        self.intercepts, self.covariances = noise.means, noise.covariances
        self.states, self.width, self.constraint = noise.states, noise.width, constraint
        self.inputs = checks.labels(inputs, "Regression's inputs") if inputs else ()
        each = noise.means.shape[1:]
        self.slopes = _shaped(slopes, "slopes", (self.states, *each, len(self.inputs)))
        if autoregression is not None:
            autoregression = checks.numbers(autoregression, "Regression's autoregression")
        self.lags: int = 0 if autoregression is None else (*np.shape(autoregression), 0, 0)[1]
        shape = (self.states, self.lags, *each, *each)
        self.autoregression = _shaped(autoregression, "autoregression", shape)
        states, width = self.states, self.width
        past = self.autoregression.reshape(states, self.lags, width, width).swapaxes(1, 2)
        parts = noise._means, self.slopes, past
        # (states, width, 1 + inputs + lags * width)
        self._coefficients = np.concatenate(
            [part.reshape(states, width, part.size // (states * width)) for part in parts], 2
        )

    def sample(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`(steps, width)`: one sequence, with any inputs at 0."""
        return self._drawn(states[None], np.zeros((len(states), len(self.inputs))), rng)[0]

    def _drawn(
        self,
        states: np.ndarray,
        inputs: np.ndarray,
        rng: np.random.Generator,
        past: np.ndarray | None = None,
    ) -> np.ndarray:
        """`(paths, steps, width)`, after the `(lags, width)` values in `past`, oldest first."""
        (paths, steps), first = states.shape, 1 + len(self.inputs)
        drawn = self._noise.sample(states.ravel(), rng).reshape(paths, steps, self.width)
        drawn += np.einsum("ptdi,ti->ptd", self._coefficients[:, :, 1:first][states], inputs)
        if not self.lags or not steps:
            return drawn
        values = np.concatenate([np.zeros((paths, self.lags, self.width)), drawn], 1)
        values[:, : self.lags] = self._levels()[states[:, :1]] if past is None else past
        oldest_first = self.autoregression.reshape(self.states, -1, self.width, self.width)[:, ::-1]
        for step in range(steps):
            before, weights = values[:, step : step + self.lags], oldest_first[states[:, step]]
            values[:, step + self.lags] += np.einsum("plde,ple->pd", weights, before)
        return values[:, self.lags :]

    def _levels(self) -> np.ndarray:
        """Where each state's values would settle, or 0 if they would not."""
        total = self.autoregression.reshape(self.states, -1, self.width, self.width).sum(1)
        stable = np.abs(np.linalg.eigvals(total)).max(1)[:, None, None] < 0.9999
        system = np.eye(self.width) - total * stable
        return np.linalg.solve(system, self._noise._means[..., None] * stable)[..., 0]

    def _measurement(self, values: ArrayLike) -> np.ndarray:
        """From one sequence of the values and then the inputs."""
        given = super()._measurement(values)
        return self._extended(given[:, : self.width], given[:, self.width :].T, np.zeros(1, int))

    def _extended(self, values: np.ndarray, inputs: Any, firsts: np.ndarray) -> np.ndarray:
        """The whole measurement. `inputs` are columns, and sequences begin at the `firsts`."""
        rows, width, at = len(values), self.width, self.width + len(self.inputs)
        columns = np.empty((at + self.lags * width, rows))
        columns[:width] = values.T
        columns[width:at] = np.reshape(inputs, (at - width, rows))
        before = columns[:width]
        for lagged in columns[at:].reshape(self.lags, width, rows):
            lagged[:, 1:], lagged[:, firsts[firsts < rows]] = before[:, :-1], np.nan
            before = lagged
        return columns.T

    @classmethod
    def _blank(cls, values: np.ndarray, name: Hashable, form: Form) -> "Regression":
        noise = Gaussian._blank(values, name, form)
        each = noise.means.shape[1:]
        slopes, past = (
            np.zeros((1, *each, len(form.inputs))),
            np.zeros((1, form.lags, *each, *each)),
        )
        return cls(noise.means, noise.covariances, slopes, form.inputs, past, noise.constraint)

    def _from(self, coefficients: np.ndarray, covariances: np.ndarray) -> "Regression":
        """Unchecked, as `Gaussian._shaped` is."""
        first, made = 1 + len(self.inputs), object.__new__(Regression)
        noise = self._noise._shaped(coefficients[..., 0].copy(), covariances)
        past = coefficients[..., first:].reshape(self.states, self.width, self.lags, self.width)
        vars(made).update(
            vars(self),
            _noise=noise,
            _coefficients=checks.frozen(coefficients),
            intercepts=noise.means,
            covariances=noise.covariances,
            slopes=checks.frozen(coefficients[..., 1:first].reshape(self.slopes.shape)),
            autoregression=checks.frozen(past.swapaxes(1, 2).reshape(self.autoregression.shape)),
        )
        return made

    def _residuals(self, measurement: np.ndarray) -> np.ndarray:
        """`(states, width, rows)`."""
        columns, width = measurement.T, self.width
        slopes = self._coefficients[..., 1:].reshape(self.states * width, -1)
        means = (slopes @ columns[width:]).reshape(self.states, width, -1)
        means += self._coefficients[..., :1]
        return np.subtract(columns[:width], means, out=means)

    def _evidence(self, measurement: np.ndarray) -> list[Evidence]:
        z, roots = self._residuals(measurement), self._noise._roots
        if self._noise._full:
            z, roots = np.linalg.inv(roots) @ z, roots.diagonal(0, 1, 2)
        else:
            z /= roots[..., None]
        table = np.empty((len(measurement) + 1, self.states))
        squares = np.einsum("kdt,kdt->kt", z, z)
        squares *= -0.5
        squares -= np.log(roots * np.sqrt(2 * np.pi)).sum(1)[:, None]
        for state, column in enumerate(squares):
            table[1:, state] = column
        table[0] = table[1:][np.isnan(squares[0])] = 0
        return [Evidence(np.arange(1, len(table), dtype=np.int32), table)]

    def _estimator(
        self, measurement: np.ndarray, prior: float = 0, held: frozenset[str] = frozenset()
    ) -> Estimator:
        return _LeastSquares(self, measurement, prior, held)

    def _features(self, measurement: np.ndarray) -> np.ndarray:
        """What one regression for all states leaves over."""
        whole = measurement[~np.isnan(measurement).any(1)]
        centred = measurement - whole.sum(0) / max(len(whole), 1)
        whole, width = centred[~np.isnan(measurement).any(1)], self.width
        slopes = np.linalg.lstsq(whole[:, width:], whole[:, :width])[0]
        return centred[:, :width] - centred[:, width:] @ slopes

    def _scores(self, measurement: np.ndarray) -> np.ndarray:
        """`(rows, ·)`: how each row pulls on that one regression's level, slopes and spread."""
        residuals, regressors = self._features(measurement), measurement[:, self.width :]
        pulls = residuals[:, :, None] * (regressors - np.nanmean(regressors, 0))[:, None]
        return np.hstack([residuals, np.abs(residuals), pulls.reshape(len(pulls), -1)])

    def _cdf(self, values: np.ndarray) -> np.ndarray:
        from scipy.special import ndtr

        spreads = np.sqrt(variances_of(self._noise._covariances))
        return ndtr(self._residuals(values).transpose(2, 0, 1) / spreads)

    def _estimates(self) -> list[Estimate]:
        each = (None,) * (self.intercepts.ndim - 1)
        lags = [f"lag {lag + 1}" for lag in range(self.lags)]
        return [
            Estimate("intercepts", self.intercepts, REAL),
            Estimate("slopes", self.slopes, REAL, axes=(*each, self.inputs)),
            Estimate("autoregression", self.autoregression, REAL, axes=(lags,)),
            *covariance_estimates(self.covariances, self.constraint),
        ]


def _shaped(values: ArrayLike | None, name: str, shape: tuple[int, ...]) -> np.ndarray:
    if values is None and 0 in shape:
        return checks.frozen(np.zeros(shape))
    array = checks.numbers(values, f"Regression's {name}")
    if array.shape != shape:
        raise InputError(f"Regression's {name} must have shape {shape}, not {array.shape}")
    return array


class _LeastSquares(Estimator):
    """Works on the free regressors made orthonormal, and on what the pooled regression leaves.

    A large level, or nearly equal lags, then costs the sums of squares no digits.
    """

    def __init__(
        self, start: Regression, measurement: np.ndarray, prior: float, held: frozenset[str]
    ) -> None:
        super().__init__(start, measurement, prior, held)
        width, whole = start.width, ~np.isnan(measurement).any(1)
        names = ["intercepts", *["slopes"] * len(start.inputs)]
        names += ["autoregression"] * (start.lags * width)
        free = np.array([name not in held for name in names])
        design = np.column_stack([np.ones(whole.sum()), measurement[whole, width:]])
        if not whole.any():
            raise InputError(
                "no row has a measurement together with all of its inputs and earlier values"
            )
        order = np.argsort(~free, kind="stable")
        basis, triangle = np.linalg.qr(design[:, order])
        sizes = np.linalg.norm(design[:, order], axis=0)
        if len(design) < len(free) or (np.abs(triangle.diagonal()) <= 1e-12 * sizes).any():
            raise InputError(
                "the regression's inputs and earlier values are constant or collinear, or there "
                "are too few rows to tell their slopes apart"
            )
        # Coordinates are `coefficients @ _forward - _pooled`. Free ones come first.
        self._forward = triangle[:, np.argsort(order)].T
        self._backward, self._free = np.linalg.inv(self._forward), int(free.sum())
        self._pooled = measurement[whole, :width].T @ basis
        left = measurement[whole, :width] - basis @ self._pooled.T
        self._columns = np.zeros((len(measurement), len(free) + width + 1))
        self._columns[whole] = np.column_stack([basis, left, np.ones(len(left))])
        self._spread = Spread(left, start.constraint)
        self._held_columns, self._jitter = ~free, _JITTER * np.eye(self._free)

    @cached_property
    def _products(self) -> np.ndarray | None:
        rows, size = self._columns.shape
        if rows * size * size > _PRODUCTS:
            return None
        return np.einsum("ti,tj->tij", self._columns, self._columns).reshape(rows, -1)

    def _sums(self, weights: np.ndarray) -> tuple[np.ndarray, ...]:
        """By state: regressors squared, values by regressors, values squared, and the weight."""
        size, split = self._columns.shape[1], len(self._forward)
        if self._products is None:
            gram = np.array([(self._columns.T * column) @ self._columns for column in weights.T])
        else:
            gram = (weights.T @ self._products).reshape(-1, size, size)
        values = gram[:, split:-1]
        return gram[:, :split, :split], values[..., :split], values[..., split:-1], gram[:, -1, -1:]

    def _coordinates(self, family: Any) -> np.ndarray:
        return family._coefficients @ self._forward - self._pooled

    def _family(self, like: Any, point: np.ndarray, covariances: np.ndarray) -> Regression:
        coefficients = (point + self._pooled) @ self._backward
        return like._from(
            np.where(self._held_columns, like._coefficients, coefficients), covariances
        )

    def _scatter(self, family: Any, point: np.ndarray, sums: tuple[np.ndarray, ...]) -> np.ndarray:
        gram, cross, squares, totals = sums
        products = squares - point @ cross.mT - (cross - point @ gram) @ point.mT
        old = family._noise._covariances
        if old.ndim == 2:
            products = products.diagonal(0, 1, 2)
        totals = totals if old.ndim == 2 else totals[..., None]
        return np.where(totals > EMPTY, products / np.maximum(totals, EMPTY), old)

    def _inverse(self, gram: np.ndarray) -> np.ndarray:
        free, inverse = self._free, np.zeros(gram.shape)
        inverse[:, :free, :free] = np.linalg.inv(gram[:, :free, :free] + self._jitter)
        return inverse

    def improved(self, family: Any, weights: np.ndarray) -> Regression:
        gram, cross, _, totals = sums = self._sums(weights)
        point, covariances = self._coordinates(family), family._noise._covariances
        point = point + (cross - point @ gram) @ self._inverse(gram)
        if "covariances" not in self.held:
            scatter = self._scatter(family, point, sums)
            covariances = self._spread.improved(scatter, totals, covariances)
        return self._family(family, point, covariances)

    def slope(self, family: Any, improved: Any, weights: np.ndarray) -> Slope:
        gram, cross, _, totals = sums = self._sums(weights)
        point, covariances = self._coordinates(family), family._noise._covariances
        full, pull, inverse = covariances.ndim == 3, cross - point @ gram, self._inverse(gram)
        gradient = np.linalg.solve(covariances, pull) if full else pull / covariances[..., None]

        def scaled(vector: np.ndarray) -> np.ndarray:
            step = vector.reshape(point.shape) @ inverse
            return (covariances @ step if full else covariances[..., None] * step).ravel()

        scatter = self._scatter(family, point, sums)
        if self._spread.collapsed(improved._noise._covariances):
            scatter = improved._noise._covariances
        spread = self._spread.slope(covariances, family._noise._precisions, scatter, totals)
        spread = held_still(spread) if "covariances" in self.held else spread
        return joined_slopes([Slope(point.ravel(), gradient.ravel(), scaled), spread])

    def at(self, point: np.ndarray, improved: Any) -> Regression:
        shape = improved._coefficients.shape
        coefficients, rest = point[: (size := improved._coefficients.size)], point[size:]
        covariances = self._spread.at(rest, improved._noise._covariances)
        return self._family(improved, coefficients.reshape(shape), covariances)

    def collapsed(self, family: Any) -> bool:
        return self._spread.collapsed(family._noise._covariances)

"""What a family of measurements must offer, and what the built-in ones add."""

import inspect
from collections.abc import Hashable, Iterator
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple, NoReturn, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from plait.arrays import for_kernels
from plait.errors import InputError
from plait.model import checks
from plait.model.emissions.coordinates import FLAT, Estimate, Range, Slope
from plait.text import listing

EMPTY = 1e-100  # a state with less weight than this keeps its parameters


@runtime_checkable
class Emission(Protocol):
    """A family of measurements. Values are `(steps, width)` floats, NaN where not measured.

    One that also has `fit(values, weights)` can be learned. The weights are `(steps, states)`,
    and it returns a new family.
    """

    states: int
    width: int

    def log_likelihood(self, values: np.ndarray) -> np.ndarray:
        """`(steps, states)`: the log density of the measured part of each row."""

    def sample(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`(steps, width)`: a measurement for each of `states`."""


class Evidence:
    """What measurements say about one site: `log_rows[index[t]]` is a log-likelihood by status.

    Row 0 is all zeros, and stands for a step with no measurement.
    """

    def __init__(self, index: np.ndarray, log_rows: np.ndarray) -> None:
        self._arrays = index, log_rows  # (steps,) int32 and (·, statuses) float64

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self._arrays)

    @property
    def index(self) -> np.ndarray:
        return next(iter(self))

    @property
    def log_rows(self) -> np.ndarray:
        return [*self][1]


class Form(NamedTuple):
    """What `fit_hmm` was told about a channel. Each family reads what concerns it."""

    covariance: str = "full"
    components: int = 2
    inputs: tuple[Hashable, ...] = ()
    lags: int = 0
    symbols: tuple[Hashable, ...] | None = None


class Family(checks.Immutable):
    """A built-in family. It encodes values once, in the form that it reads fastest.

    Each argument of the constructor is kept as an attribute, which is all that the model file and
    `repr` need.
    """

    kind: ClassVar[str]  # its name in `fit_hmm`
    ranges: ClassVar[dict[str, Range]]  # the arguments that are learned; their first axis is states
    joint: ClassVar[bool] = False  # `fit_hmm` makes one channel of several columns
    circular: ClassVar[bool] = False
    states: int
    width: int

    def log_likelihood(self, values: ArrayLike) -> np.ndarray:
        """`(steps, states)`: the log density of the measured part of each row."""
        parts = self._evidence(self._measurement(values))
        return np.sum([part.log_rows[part.index] for part in parts], axis=0)

    def sample(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`(steps, width)`: a measurement for each of `states`."""
        raise NotImplementedError

    def fit(self, values: ArrayLike, weights: ArrayLike) -> Self:
        """The M-step: a family that explains `values` better, given `(steps, states)` weights."""
        measurement, weights = self._measurement(values), checks.numbers(weights, "weights", 2)
        if weights.shape != (len(measurement), self.states) or weights.min(initial=0) < 0:
            raise InputError(f"weights must be {len(measurement)} by {self.states}, none negative")
        return self._estimator(measurement).improved(self, weights.copy())

    def _measurement(self, values: ArrayLike) -> np.ndarray:
        array, width = np.asarray(values), self.width + len(getattr(self, "inputs", ()))
        array = array[:, None] if array.ndim == 1 else array
        if array.shape[1:] != (width,):
            raise InputError(f"values must be (steps, {width}), not {array.shape}")
        return self._encode(array, "values", False)

    @classmethod
    def _blank(cls, values: np.ndarray, name: Hashable, form: Form) -> "Family":
        """A family of one state that can read `(rows, width)` values, for a fit to start from."""
        raise NotImplementedError

    def _encode(self, values: np.ndarray, name: Hashable, labelled: bool) -> np.ndarray:
        """Floats with NaN for none, or whole numbers plus one with 0 for none."""
        return real_numbers(values, name)

    def _evidence(self, measurement: np.ndarray) -> list[Evidence]:
        """Independent parts, whose logs add."""
        raise NotImplementedError

    def _estimator(
        self, measurement: np.ndarray, prior: float = 0, held: frozenset[str] = frozenset()
    ) -> "Estimator":
        raise NotImplementedError

    def _features(self, measurement: np.ndarray) -> np.ndarray:
        """`(rows, ·)` numbers in which the states form clusters, for a first guess."""
        return measurement

    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """`(states, width)` means and variances."""
        raise NotImplementedError

    def _cdf(self, values: np.ndarray) -> np.ndarray:
        """`(rows, states, width)`: each dimension's probability of being at most `values`."""
        raise NotImplementedError

    def _estimates(self) -> list[Estimate]:
        return [Estimate(name, getattr(self, name), kind) for name, kind in self.ranges.items()]

    def _with(self, **changes: Any) -> Self:
        return type(self)(**{**arguments_of(self), **changes})

    def _take(self, states: np.ndarray) -> Self:
        return self._with(**{name: getattr(self, name)[states] for name in self.ranges})

    def __repr__(self) -> str:
        return described(self)


class Estimator:
    """Learns one family from one measurement. `weights` are `(rows, states)` throughout.

    `prior` is the number of imagined cases that keep every outcome possible, and `held` names the
    arguments that keep their numbers.
    """

    def __init__(
        self, start: Any, measurement: np.ndarray, prior: float, held: frozenset[str]
    ) -> None:
        self.start, self.measurement, self.prior, self.held = start, measurement, prior, held

    @property
    def count(self) -> float:
        """The number of free parameters."""
        return sum(
            int(np.broadcast_to(estimate.listed, estimate.values.shape).sum())
            for estimate in self.estimates(self.start)
        )

    def estimates(self, family: Any) -> list[Estimate]:
        """Listed as the start's are, so that all of a fit's values list the same parameters."""
        return [
            first._replace(values=estimate.values)
            for first, estimate in zip(self.start._estimates(), family._estimates(), strict=True)
            if first.name not in self.held
        ]

    def improved(self, family: Any, weights: np.ndarray) -> Any:
        """The M-step. A state with no weight keeps its numbers."""
        raise NotImplementedError

    def seeded(self, weights: np.ndarray, rng: np.random.Generator) -> Any:
        """A start for a fit, from a guess at the weights."""
        return self.improved(self.start, weights)

    def random(self, rng: np.random.Generator) -> Any:
        """A random start, for a family whose states form no clusters; or else None."""

    def log_prior(self, family: Any) -> float:
        return 0.0

    def slope(self, family: Any, improved: Any, weights: np.ndarray) -> Slope:
        return FLAT

    def at(self, point: np.ndarray, improved: Any) -> Any:
        """The valid family nearest to the coordinates, or `improved` where they give none."""
        return improved

    def collapsed(self, family: Any) -> bool:
        """Whether some state has shrunk onto a few equal values."""
        return False

    @cached_property
    def missing(self) -> np.ndarray:
        """A mask like the measurement."""
        values = self.measurement
        return np.isnan(values) if values.dtype.kind == "f" else values == 0

    @cached_property
    def _missing_rows(self) -> list[np.ndarray]:
        return [np.flatnonzero(column) for column in self.missing.T]

    def totals(self, weights: np.ndarray) -> np.ndarray:
        """`(states, dimensions)`: the weight of the measured cells."""
        missed = np.array([np.einsum("tk->k", weights[rows]) for rows in self._missing_rows])
        return np.maximum(np.einsum("tk->k", weights) - missed, 0).T


def decoded(measurement: np.ndarray) -> np.ndarray:
    """A measurement as floats, with NaN for none. Symbols are their positions."""
    if measurement.dtype.kind == "f":
        return measurement
    return np.where(measurement > 0, measurement - 1.0, np.nan)


def by_row(log_densities: np.ndarray, rows: np.ndarray, count: int) -> Evidence:
    """The evidence of `count` rows, of which `rows` were measured."""
    index = np.zeros(count, np.int32)
    index[rows] = np.arange(1, len(log_densities) + 1)
    return Evidence(index, np.concatenate([np.zeros((1, log_densities.shape[1])), log_densities]))


@cache
def argument_names(kind: type) -> tuple[str, ...]:
    return tuple(inspect.signature(kind).parameters)


def arguments_of(family: Any) -> dict[str, Any]:
    kind: Any = type(family)
    return {name: getattr(family, name) for name in argument_names(kind)}


def shown(value: Any) -> str:
    """An array on one line, rounded, and cut short when it is large."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {shown(part)}" for key, part in value.items()) + "}"
    if not isinstance(value, np.ndarray):
        return f"[{listing(value)}]" if isinstance(value, tuple) else repr(value)
    style: Any = {"float": "{:.4g}".format}
    text = np.array2string(value, separator=", ", formatter=style, threshold=64, edgeitems=2)
    return " ".join(text.split())


def _size(value: tuple[Any, ...] | np.ndarray) -> int:
    return len(value) if isinstance(value, tuple) else value.size


def described(family: Any) -> str:
    """A family as the call that builds it. Each argument is kept as an attribute."""
    given = [
        f"{name}={shown(value)}"
        for name, value in arguments_of(family).items()
        if value is not None and (not isinstance(value, tuple | np.ndarray) or _size(value))
    ]
    return f"{type(family).__name__}({', '.join(given)})"


def refuse(values: np.ndarray, wrong: np.ndarray, name: Hashable, reason: str) -> NoReturn:
    """Name the first of the `wrong` cells."""
    row, dimension = np.argwhere(wrong)[0]
    where = f"column {name!r}" + (f", dimension {dimension}" if values.shape[1] > 1 else "")
    raise InputError(f"{where}, row {row}: {checks.plain(values[row, dimension])!r} {reason}")


def real_numbers(values: np.ndarray, name: Hashable) -> np.ndarray:
    """Finite floats and NaN, in an array that kernels accept."""
    if values.dtype.kind not in "biuf":
        import pandas as pd

        cells = pd.Series(values.ravel(), dtype=object)
        if values.dtype.kind in "cmM":
            refuse(values, np.ones(values.shape, bool), name, "is not a real number")
        found = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        if (wrong := np.isnan(found) & cells.notna().to_numpy()).any():
            refuse(values, wrong.reshape(values.shape), name, "is not a number")
        values = found.reshape(values.shape)
    array = for_kernels(values)
    if (wrong := np.isinf(array)).any():
        refuse(values, wrong, name, "is not finite; NaN means 'not measured'")
    return array

"""What is measured of a site's status: the calls that serve built-in and users' families alike."""

from collections.abc import Hashable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from plait.errors import InputError
from plait.model import checks
from plait.model.emissions.categorical import Categorical
from plait.model.emissions.custom import CustomEstimator, Taken, asked
from plait.model.emissions.family import Emission, Estimator, Evidence, Family, real_numbers
from plait.model.emissions.gamma import Gamma
from plait.model.emissions.gaussian import Gaussian
from plait.model.emissions.gaussian_mixture import GaussianMixture
from plait.model.emissions.negative_binomial import NegativeBinomial
from plait.model.emissions.poisson import Poisson
from plait.model.emissions.regression import Regression
from plait.model.emissions.student_t import StudentT
from plait.model.emissions.von_mises import VonMises

__all__ = ["Categorical", "Emission", "Evidence", "Family", "Gaussian", "Poisson", "Regression"]

# The registry: a family that is listed here works in `fit_hmm`, `plait hmm` and the model file.
FAMILIES: tuple[type[Family], ...] = (
    Gaussian,
    Poisson,
    Categorical,
    Gamma,
    VonMises,
    StudentT,
    NegativeBinomial,
    GaussianMixture,
    Regression,
)


def checked_channels(emission: Any, statuses: int) -> Mapping[Hashable, Emission]:
    channels = checks.mapping({} if emission is None else emission, "emission", "{column: family}")
    for column, family in channels.items():
        if not isinstance(family, Family | Emission):
            raise InputError(f"the emission of {column!r} must be a family such as Gaussian")
        if family.states != statuses:
            raise InputError(
                f"the emission of {column!r} has {family.states} states for {statuses} statuses"
            )
    return checks.FrozenDict(channels)


def encode(family: Emission, values: np.ndarray, name: Hashable, labelled: bool) -> np.ndarray:
    """`(rows, width)` values as the family reads them. Labelled symbols are not positions."""
    if isinstance(family, Family):
        return family._encode(values, name, labelled)
    return real_numbers(values, name)


def evidence(families: Sequence[Emission], measurements: Sequence[np.ndarray]) -> Evidence:
    """What the channels of one site say together."""
    parts: list[Evidence] = []
    for family, measurement in zip(families, measurements, strict=True):
        if isinstance(family, Family):
            parts += family._evidence(measurement)
        else:
            parts.append(asked(family, measurement))
    if len(parts) == 1:
        return parts[0]
    return reduce(joined, sorted(parts, key=lambda part: len(part.log_rows)))


def joined(a: Evidence, b: Evidence) -> Evidence:
    """Two independent pieces of evidence as one: a table of all pairs while that is shorter."""
    rows, states = len(a.index), a.log_rows.shape[1]
    if len(a.log_rows) * len(b.log_rows) <= rows:
        pairs = a.log_rows[:, None] + b.log_rows
        return Evidence(a.index * np.int32(len(b.log_rows)) + b.index, pairs.reshape(-1, states))
    table = np.zeros((rows + 1, states))
    np.add(a.log_rows.take(a.index, 0), b.log_rows.take(b.index, 0), out=table[1:])
    return Evidence(np.arange(1, rows + 1, dtype=np.int32), table)


def draw(
    family: Emission, states: np.ndarray, rng: np.random.Generator, numbers: Any = None
) -> list[np.ndarray]:
    """A column for each dimension, holding labels for symbols. `numbers` are inputs, by name."""
    if isinstance(family, Regression):
        inputs = np.array([numbers[name] for name in family.inputs]).reshape(
            len(family.inputs), len(states)
        )
        return list(family._drawn(states[None], inputs.T, rng)[0].T)
    values = np.asarray(family.sample(states, rng))
    if values.size != len(states) * family.width:
        wanted = (len(states), family.width)
        raise InputError(f"{type(family).__name__}.sample must return {wanted}, not {values.shape}")
    if isinstance(family, Categorical) and family.symbols is not None:
        kinds = set(map(type, family.symbols))
        kind = kinds.pop() if kinds in ({int}, {float}, {bool}) else object
        values = np.fromiter(family.symbols, kind)[values]
    return list(values.reshape(len(states), family.width).T)


def estimator(
    family: Emission, measurement: np.ndarray, prior: float = 0, held: frozenset[str] = frozenset()
) -> Estimator:
    if isinstance(family, Family):
        return family._estimator(measurement, prior, held)
    return CustomEstimator(family, measurement, prior, held)


def inputs_of(family: Emission) -> tuple[Hashable, ...]:
    """The numeric columns that a regression reads."""
    return family.inputs if isinstance(family, Regression) else ()


def lags_of(family: Emission) -> int:
    return family.lags if isinstance(family, Regression) else 0


def take(family: Emission, states: np.ndarray) -> Emission:
    """A family whose state `k` emits as `states[k]` does."""
    return family._take(states) if isinstance(family, Family) else Taken(family, states)

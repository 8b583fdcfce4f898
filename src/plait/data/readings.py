"""Measurements as their families read them: for a regression, beside its inputs and its past."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from plait.data.coded import Coded
from plait.errors import InputError
from plait.model.emissions import Regression
from plait.model.spec import Channel, Spec


class Earlier(NamedTuple):
    """A key of `Coded.numbers` that gives a lagged value from outside the table's own rows."""

    column: Hashable
    lag: int


def readings(spec: Spec, coded: Coded) -> tuple[np.ndarray, ...]:
    pairs = zip(spec.channels, coded.measurements, strict=True)
    return tuple(_reading(channel, values, coded) for channel, values in pairs)


def _reading(channel: Channel, values: np.ndarray, coded: Coded) -> np.ndarray:
    family = channel.family
    if not isinstance(family, Regression) or values.shape[1] > family.width:  # already read
        return values
    inputs = [coded.numbers[name] for name in family.inputs]
    for name, column in zip(family.inputs, inputs, strict=True):
        absent = np.isnan(column[:8]).all() and np.isnan(column).all()
        if absent and (~np.isnan(values).any(1)).sum() > 1:
            raise InputError(
                f"{channel.name!r} is regressed on {name!r}, of which there is no value"
            )
    whole = family._extended(values, inputs, coded.starts[:-1])
    lags = range(1, family.lags + 1)
    keys = [Earlier(column, lag) for lag in lags for column in channel.columns]
    for at, key in enumerate(keys, family.width + len(inputs)):
        if key in coded.numbers:
            whole[:, at] = coded.numbers[key]
    return whole

"""The last rows of a stream, as many as the model's features read."""

from dataclasses import replace
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from plait.data.coded import Coded, with_features
from plait.data.coding import blank
from plait.errors import InputError
from plait.model.spec import Spec


class Recent(NamedTuple):
    codes: np.ndarray  # (rows, variables)
    numbers: np.ndarray  # (columns that hold numbers, rows)


class PlainRecent(msgspec.Struct):
    codes: list[list[Annotated[int, msgspec.Meta(ge=-1, lt=2**31)]]]
    numbers: list[list[float | None]]


def with_recent(spec: Spec, recent: Recent | None, new: Coded) -> tuple[Coded, Recent | None]:
    """The new rows with their features, and what to remember for the next."""
    if not spec.offsets:
        return new, None
    codes, numbers = new.codes, np.array(list(new.numbers.values())).reshape(-1, new.rows)
    if recent is not None:
        codes, numbers = np.vstack([recent.codes, codes]), np.hstack([recent.numbers, numbers])
    # Of times and covariates, only a row's own are read.
    own = np.arange(new.rows - len(codes), new.rows).clip(0)
    window = Coded(
        codes,
        np.array([0, len(codes)]),
        (),
        new.covariates[own],
        numbers=dict(zip(new.numbers, numbers, strict=True)),
        times=None if new.times is None else new.times[own],
    )
    new = replace(new, covariates=with_features(spec, window).covariates[-new.rows :])
    return new, Recent(codes[-spec.reach :], numbers[:, -spec.reach :])


def to_plain(recent: Recent) -> PlainRecent:
    numbers = recent.numbers.astype(object)
    numbers[~np.isfinite(recent.numbers)] = None
    return PlainRecent(recent.codes.tolist(), numbers.tolist())


def from_plain(spec: Spec, plain: PlainRecent) -> Recent:
    rows, columns = len(plain.codes), len(blank(spec, 0).numbers)
    if {len(row) for row in plain.codes} == {spec.variables} and [
        len(column) for column in plain.numbers
    ] == [rows] * columns:
        codes = np.array(plain.codes, np.int32)
        if (codes < spec.rules.sizes).all():
            return Recent(codes, np.array(plain.numbers, float).reshape(columns, rows))
    raise InputError("state is damaged: its recent rows do not fit the model")

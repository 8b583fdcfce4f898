"""From users' tables to the coded arrays of a given model."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from plait.arrays import filled, least
from plait.data import totals
from plait.data.bookkeeping import is_bookkeeping
from plait.data.coded import Coded, with_features
from plait.data.columns import marker_in, nearest_count, without
from plait.data.dates.timing import Timing, find_timing
from plait.data.panels import carried
from plait.data.stacking import Stacked, reading_of, stack
from plait.errors import InputError
from plait.kernels.layout import INPUT
from plait.model import checks, emissions
from plait.model.schema import Schema
from plait.model.site import apply_cuts
from plait.model.spec import Spec, structural
from plait.text import listing


def code(
    spec: Spec, data: Any, *, measured: bool = False, empty: bool = False, independent: bool = False
) -> Coded:
    """Code `data` for the model.

    An array holds the sites' statuses or, if `measured`, the channels' measurements. Only if
    `empty` may a sequence have no rows. `independent` rows are cases, whose dates mean nothing.
    """
    channel_columns = _channel_columns(spec)
    stacked = stack(data, len(channel_columns) if measured else len(spec.sites))
    if not empty and not stacked.batch and not len(stacked.table):
        raise InputError("data has no rows")
    if (
        not empty
        and stacked.batch
        and not least(lengths := stacked.starts[1:] - stacked.starts[:-1])
    ):
        raise InputError(f"sequence {lengths.argmin()} has no rows")
    if spec.cuts and stacked.batch:
        _refuse_mixed_cuts(spec, data, stacked.table)
    if isinstance(stacked.table, np.ndarray) and not measured and _numbers_inputs(spec, stacked):
        return replace(code(spec, _labelled(spec, stacked), empty=empty), indexes=None)
    if isinstance(stacked.table, np.ndarray):
        reader = _Measurements(spec, stacked) if measured else _Positions(spec, stacked)
        return with_features(spec, reader.coded())
    coded = _Labels(spec, stacked, channel_columns, measured, independent).coded()
    coded = with_features(spec, coded)
    if not coded.schema.reading and (reading := reading_of(data)):
        return replace(coded, schema=replace(coded.schema, reading=reading))
    return coded


@structural
def schema_of(spec: Spec) -> Schema:
    """The model's own sites, and what it remembers of its table."""
    kinds, known = spec.rules.kinds[: len(spec.sites)], spec.schema or Schema()
    inputs = [name for name, kind in zip(spec.sites, kinds, strict=True) if kind == INPUT]
    return replace(
        known,
        sites=spec.sites,
        statuses=spec.statuses,
        cuts=spec.cuts,
        inputs=tuple(inputs),
        numeric_inputs=known.numeric_inputs
        or tuple(dict.fromkeys(name for name, _ in spec.covariates)),
    )


@structural
def _channel_columns(spec: Spec) -> list[Hashable]:
    return [column for channel in spec.channels for column in channel.columns]


@structural
def _numeric_columns(spec: Spec) -> list[Hashable]:
    return [*(spec.sites[site] for site in spec.cuts), *schema_of(spec).numeric_inputs]


def _numbers_inputs(spec: Spec, stacked: Stacked) -> bool:
    """Whether the model was learned from an array like this, with numeric inputs as columns."""
    if not (inputs := set(schema_of(spec).numeric_inputs)) or stacked.table.dtype.kind != "f":
        return False
    named = {site for site in spec.sites if not isinstance(site, str)}
    return named | inputs == set(range(stacked.table.shape[1]))


def _labelled(spec: Spec, stacked: Stacked) -> pd.DataFrame | list[pd.DataFrame]:
    """Such an array's sequences as DataFrames. A status is its own position, and -1 a hole."""
    values = stacked.table.copy()
    plain = [n for at, n in enumerate(spec.sites) if isinstance(n, int) and at not in spec.cuts]
    values[:, plain] = np.where(values[:, plain] == -1, np.nan, values[:, plain])
    frames = list(map(pd.DataFrame, np.split(values, stacked.starts[1:-1])))
    return frames if stacked.batch else frames[0]


def _refuse_mixed_cuts(spec: Spec, batch: Any, whole: Any) -> None:
    """Stacking would turn statuses into numbers, which would then be cut again."""
    if isinstance(whole, np.ndarray):
        kinds = {table.dtype.kind for table in batch if type(table) is np.ndarray and table.size}
        if whole.dtype.kind == "f" and kinds - {"f"}:
            raise InputError(
                "the arrays hold status positions in some sequences and numbers in others"
            )
        return
    cut = {spec.sites[site] for site in spec.cuts}
    as_numbers = [name for name in whole if name in cut and whole[name].dtype != "category"]
    for table in batch if as_numbers else ():
        if isinstance(table, pd.DataFrame):
            for name, kind in table.dtypes.items():
                if isinstance(kind, pd.CategoricalDtype) and name in as_numbers:
                    raise InputError(
                        f"column {name!r} holds statuses in some sequences and numbers in others"
                    )


def blank(spec: Spec, rows: int) -> Coded:
    """One sequence in which nothing is observed."""
    return _Reader(spec, Stacked(np.empty((rows, 0)), np.array([0, rows]), None, False)).coded()


class _Reader:
    """Reads nothing; each kind of table overrides what it can hold."""

    def __init__(self, spec: Spec, stacked: Stacked) -> None:
        self.spec, self.stacked, self.table = spec, stacked, stacked.table
        self.schema, self.timing = schema_of(spec), Timing(stacked.starts)
        self._numbers: dict[Hashable, np.ndarray] = {}
        self.totals: dict[Hashable, np.ndarray] = {}
        self.markers: dict[Hashable, float] = {}  # found in the columns, and not known before

    @property
    def rows(self) -> int:
        return len(self.table)

    def coded(self) -> Coded:
        codes, timing = self.codes(), self.timing
        for site in np.flatnonzero(self.schema.is_trait) if self.schema.traits else ():
            codes[:, site] = carried(codes[:, site], codes[:, site] >= 0, timing.starts)
        measurements, covariates = self.measurements(), self.covariates()
        numbers = {name: self.numbers(name) for name in _numeric_columns(self.spec)}
        schema, notes = timing.noted_in(self.schema), timing.notes
        for name, marker in self.markers.items():
            schema = schema.with_markers([marker])
            notes += (f"Read {marker:.7g} as not observed: {name}.",)
        return Coded(
            codes,
            timing.starts,
            measurements,
            covariates,
            self.stacked.indexes,
            self.stacked.batch,
            schema,
            numbers,
            timing.times,
            timing.given,
            notes,
            self.totals,
            timing.dates,
        )

    def numbers(self, name: Hashable) -> np.ndarray:
        """A column as the model reads it: without markers, and a running total by its increases."""
        if name not in self._numbers:
            numbers, schema = self.raw_numbers(name), self.schema
            if schema.numeric_markers:
                numbers = np.where(np.isin(numbers, schema.numeric_markers), np.nan, numbers)
            if self.spec.schema and (marker := marker_in(numbers)) is not None:
                numbers = without(numbers, marker)
                self.markers[name] = marker
            if name in schema.differenced:
                self.totals[name] = numbers
                numbers = totals.increases(numbers, self.timing.starts)
            elif name in schema.traits:
                numbers = carried(numbers, ~np.isnan(numbers), self.timing.starts)
            self._numbers[name] = numbers
        return self._numbers[name]

    def raw_numbers(self, name: Hashable) -> np.ndarray:
        return np.full(self.rows, np.nan)

    def codes(self) -> np.ndarray:
        return filled((self.rows, self.spec.variables), -1, np.int32)

    def measurements(self) -> tuple[np.ndarray, ...]:
        return tuple(
            emissions.encode(c.family, np.full((self.rows, len(c.columns)), np.nan), c.name, False)
            for c in self.spec.channels
        )

    def covariates(self) -> np.ndarray:
        return np.zeros((self.rows, self.spec.covariate_count))

    def place(self, row: int, column: Hashable) -> str:
        starts, indexes = self.stacked.starts, self.stacked.indexes
        if self.timing.given is not None:
            row = int(self.timing.given.searchsorted(row))
        sequence = int(np.searchsorted(starts, row, "right")) - 1
        step = row - starts[sequence]
        within = f"sequence {sequence}, " if self.stacked.batch else ""
        return f"{within}row {indexes[sequence][step] if indexes else step}, column {column!r}"

    def require_width(self, width: int, what: str) -> None:
        if self.table.shape[1] != width:
            raise InputError(
                f"the array has {self.table.shape[1]} columns, but the model has {width} {what}"
            )


class _Measurements(_Reader):
    def measurements(self) -> tuple[np.ndarray, ...]:
        self.require_width(len(_channel_columns(self.spec)), "measured")
        encoded, end = [], 0
        for _, name, columns, family in self.spec.channels:
            first, end = end, end + len(columns)
            encoded.append(emissions.encode(family, self.table[:, first:end], name, False))
        return tuple(encoded)


class _Positions(_Reader):
    def raw_numbers(self, name: Hashable) -> np.ndarray:
        site = self.spec.positions.get(name, self.table.shape[1])
        if self.table.dtype.kind != "f" or site >= self.table.shape[1]:
            return super().raw_numbers(name)
        return self.table[:, site].astype(np.float64)

    def codes(self) -> np.ndarray:
        spec, values, sites = self.spec, self.table, len(self.spec.sites)
        # A model learned from an array names its columns 0, 1, ..., and then its hidden sites.
        width = values.shape[1]
        rest = spec.sites[width:]
        if rest and set(map(type, rest)) == {str} and spec.sites[:width] == tuple(range(width)):
            sites = width
        self.require_width(sites, "sites")
        if values.dtype.kind not in "biuf":
            raise InputError(
                f"an array must hold status positions, not {values.dtype}; "
                "use a DataFrame for labels"
            )
        if values.dtype.kind == "f":
            values = np.where(np.isnan(values), -1, values)
            for site in (site for site in spec.cuts if site < sites):
                values[:, site] = apply_cuts(self.numbers(spec.sites[site]), spec.cuts[site])
        sizes = spec.rules.sizes[:sites]
        if self.schema.counts:
            counts = [site for site in range(sites) if spec.sites[site] in self.schema.counts]
            values = values.copy()
            values[:, counts] = np.minimum(values[:, counts], sizes[counts] - 1)
        if (wrong := _misfits(values, sizes, -1)) is not None:
            row, site = np.argwhere(wrong)[0]
            hint = "; pass numbers to be cut as floats" if site in spec.cuts else ""
            raise InputError(
                f"{self.place(row, spec.sites[site])}: {values[row, site]} is not a status "
                f"position, which is 0 to {sizes[site] - 1}, or -1 for not observed{hint}"
            )
        if sites == spec.variables:
            return values.astype(np.int32, order="C")
        codes = super().codes()
        codes[:, :sites] = values
        return codes


class _Labels(_Reader):
    def __init__(
        self,
        spec: Spec,
        stacked: Stacked,
        channel_columns: list[Hashable],
        measured: bool,
        independent: bool,
    ) -> None:
        super().__init__(spec, stacked)
        self.found = {name: at for at, name in enumerate(self.table.columns.tolist())}
        others = [*channel_columns, *(column for column, _ in spec.covariates)]
        others += self.schema.numeric_inputs
        strays = [name for name in self.found if name not in spec.positions and name not in others]
        if strays:  # polars and CSV files turn every name into text
            absent = {str(name): name for name in (*spec.sites, *others) if name not in self.found}
            meant = {name: absent[name] for name in strays if name in absent}
            self.found = {meant.get(name, name): at for name, at in self.found.items()}
            strays = [name for name in strays if name not in meant]
        # A chain's lone channel takes its columns by position, whatever they are called.
        unnamed = len(spec.channels) == 1 and not self.found.keys() & set(channel_columns)
        room = len(channel_columns) if measured and unnamed else 0
        if not independent:
            self.timing = find_timing(stacked, strays if len(strays) != room else [], self.schema)
        if len(strays) != room:
            strays = [name for name in strays if not self.set_aside(name)]
        if room and len(strays) == room:
            self.found.update(zip(channel_columns, map(self.found.pop, strays), strict=True))
        elif strays := [name for name in strays if self.column(name).notna().any()]:
            raise InputError(
                f"the model has no site or measurement named {strays[0]!r}; "
                f"its columns are {listing(dict.fromkeys([*spec.sites, *others]), near=strays[0])}"
            )
        if self.timing.given is not None:
            self.table = self.table.set_axis(self.timing.given).reindex(
                range(self.timing.starts[-1])
            )
            self.__dict__.pop("columns", None)

    @cached_property
    def columns(self) -> list[pd.Series]:
        return [column for _, column in self.table.items()]

    def set_aside(self, name: Hashable) -> bool:
        """Whether the model's fit left a column out, or it only says which row is which."""
        if self.timing.is_in(name) or self.schema.ignores(name):
            return True
        return is_bookkeeping(self.column(name), self.stacked.starts)

    def column(self, name: Hashable) -> pd.Series:
        return self.columns[self.found[name]]

    def codes(self) -> np.ndarray:
        spec, codes = self.spec, super().codes()
        present = [site for site, name in enumerate(spec.sites) if name in self.found]
        if len(present) < len(self.found) or not self.fill_as_positions(codes):
            for site in present:
                codes[:, site] = self.site_codes(site)
        return codes

    def fill_as_positions(self, codes: np.ndarray) -> bool:
        """All at once, if each label is its own position: a wide table has many columns."""
        if not self.spec.labelled_by_position:
            return False
        if not all(isinstance(t, np.dtype) and t.kind in "iuf" for t in set(self.table.dtypes)):
            return False
        sites = [self.spec.positions[name] for name in self.found]
        values = self.table.to_numpy()
        empty = np.isnan(values) if values.dtype.kind == "f" else None
        filled = values if empty is None else np.where(empty, 0, values)
        if _misfits(filled, self.spec.rules.sizes[sites], 0) is not None:
            return False
        codes[:, sites] = filled if empty is None else filled - empty
        return True

    def site_codes(self, site: int) -> np.ndarray:
        name, statuses = self.spec.sites[site], self.spec.statuses[site]
        column = self.column(name)
        if site in self.spec.cuts and not isinstance(column.dtype, pd.CategoricalDtype):
            return apply_cuts(self.numbers(name), self.spec.cuts[site])
        if (codes := _text_codes(column, statuses)) is not None:
            return codes
        try:
            which, labels = column.array.factorize()
        except TypeError:
            raise InputError(f"column {name!r} must hold one status in each cell") from None
        positions = {"": -1, **{status: at for at, status in enumerate(statuses)}}
        for at, label in enumerate(labels := labels.tolist()):
            if label not in positions and (found := self.fallback_code(site, label)) is not None:
                positions[label] = found
            elif label not in positions:
                raise InputError(
                    f"{self.place(int(np.argmax(which == at)), name)}: unknown status "
                    f"{checks.plain(label)!r}; the statuses are {listing(statuses)}"
                )
        return np.array([*map(positions.get, labels), -1], np.int32)[which]

    def fallback_code(self, site: int, label: Any) -> int | None:
        """The code of a cell that is no status: a marker of holes, a boolean that a file spells
        as text, or a count not seen before."""
        if self.schema.is_marker(label):
            return -1
        if (text := str(label).lower()) in ("true", "false"):
            texts = [str(status).lower() for status in self.spec.statuses[site]]
            if texts.count(text) == 1:
                return texts.index(text)
        is_count = self.spec.sites[site] in self.schema.counts
        return nearest_count(self.spec.statuses[site], checks.plain(label)) if is_count else None

    def raw_numbers(self, name: Hashable) -> np.ndarray:
        if name not in self.found:
            return super().raw_numbers(name)
        column = self.column(name)
        if name in self.spec.positions and isinstance(column.dtype, pd.CategoricalDtype):
            return super().raw_numbers(name)  # it holds statuses
        if column.dtype.kind in "biuf":
            return column.to_numpy(float, na_value=np.nan)
        values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
        holes = column.isna() | column.isin(["", *self.schema.reading.get("missing", ())])
        if (wrong := np.isnan(values) & ~holes.to_numpy(bool)).any():
            row = int(wrong.argmax())
            raise InputError(f"{self.place(row, name)}: {column.iloc[row]!r} is not a number")
        return values

    def values(self, name: Hashable) -> np.ndarray:
        if name not in self.found:
            return np.full(self.rows, np.nan)
        column = self.column(name)
        if column.dtype.kind in "iuf" and self.spec.schema and np.isnan(self.numbers(name)).any():
            return self.numbers(name)
        if column.dtype.kind == "O":
            holes = column.isin(["", *self.schema.reading.get("missing", ())])
            return column.astype(object).mask(holes).to_numpy(object, na_value=None)
        return column.to_numpy() if isinstance(column.dtype, np.dtype) else self.numbers(name)

    def measurements(self) -> tuple[np.ndarray, ...]:
        encoded = []
        for channel in self.spec.channels:
            columns = [self.values(name) for name in channel.columns]
            values = columns[0][:, None] if len(columns) == 1 else np.stack(columns, 1)
            encoded.append(emissions.encode(channel.family, values, channel.name, True))
        return tuple(encoded)

    def covariates(self) -> np.ndarray:
        covariates = super().covariates()
        for at, (name, centre) in enumerate(self.spec.covariates):
            if name in self.found:
                values = self.numbers(name) - centre
                if np.isinf(values).any():
                    row = int(np.isinf(values).argmax())
                    raise InputError(f"{self.place(row, name)}: an input cannot be infinite")
                covariates[:, at] = np.where(np.isnan(values), 0, values)
        return covariates


def _text_codes(column: pd.Series, statuses: tuple[Hashable, ...]) -> np.ndarray | None:
    """In one pass, for text that Arrow holds and in which every label is known."""
    if not isinstance(column.array, pd.arrays.ArrowStringArray):
        return None
    if not all(type(status) is str and status.isprintable() for status in statuses):
        return None
    text = column.array.__arrow_array__()
    found = pc.index_in(text, pa.array([*statuses, None], text.type))
    if found.null_count:
        return None
    codes = found.to_numpy()
    return np.where(codes == len(statuses), -1, codes)


def _misfits(values: np.ndarray, sizes: np.ndarray, least: int) -> np.ndarray | None:
    """Which values are not whole numbers from `least` to their column's size less 1, if any."""
    if not values.size:
        return None
    whole = values.dtype.kind != "f" or bool((values == np.floor(values)).all())
    if whole and values.min() >= least and values.max() < sizes.min():
        return None
    wrong = (values < least) | (values >= sizes) | (False if whole else values != np.floor(values))
    return wrong if wrong.any() else None

"""A log: a row for each occurrence of a site, perhaps on an entity."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from datetime import tzinfo
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from plait.data.dates.lengths import Duration, duration, duration_text, round_duration
from plait.data.frames import label_index
from plait.data.limits import MAX_CELLS, MAX_STEPS
from plait.errors import InputError
from plait.files import File
from plait.text import counted

Pairs = tuple[tuple[Hashable, Hashable], ...]
Topology: TypeAlias = Iterable[tuple[Hashable, Hashable]] | pd.DataFrame | File
LONE_ENTITY = "all"  # the entity of a log that has no column for them


class LogColumns(NamedTuple):
    """What a log calls its columns, which is how later logs of its model are read."""

    time: tuple[Hashable, ...]  # one, or a date and a clock time
    site: Hashable
    entity: Hashable | None = None
    end: Hashable | None = None
    day_first: bool | None = None  # how its dates were read, if they could be read two ways


@dataclass(frozen=True, eq=False, repr=False)
class Events:
    """A log, as `plait.read_events` returns it. `events[rows]` takes a slice or a mask of it.

    Attributes:
        sites: The kinds of event, as the log labels them.
        entities: Where they happen.
        topology: Pairs of neighbouring entities.
        notes: What was done to the log, in plain sentences.

    Example:
        >>> import plait
        >>> events = plait.example("plant-alarms")
        >>> len(events[:100])
        100
    """

    times: np.ndarray  # float64, in the log's order; seconds since 1970 if `dated`
    site_codes: np.ndarray
    entity_codes: np.ndarray
    ends: np.ndarray | None  # NaN where an interval is still open
    sites: tuple[Hashable, ...]
    entities: tuple[Hashable, ...]
    columns: LogColumns
    index: pd.Index
    dated: bool = False
    zone: tzinfo | None = None  # in which dates are shown
    topology: Pairs = ()
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | np.ndarray | pd.Series) -> "Events":
        kept = np.atleast_1d(np.arange(len(self))[rows])
        return replace(
            self,
            times=self.times[kept],
            site_codes=self.site_codes[kept],
            entity_codes=self.entity_codes[kept],
            ends=None if self.ends is None else self.ends[kept],
            index=self.index[kept],
        )

    def __repr__(self) -> str:
        text = f"Log of {counted(len(self), 'event')} of {counted(len(self.sites), 'site')}"
        if self.columns.entity is not None:
            text += f" on {entity_count(len(self.entities))}"
        if len(self):
            first, last = self.shown(np.array([self.times.min(), self.times.max()]))
            text += f", from {first} to {last}"
        return text

    def shown(self, times: np.ndarray) -> pd.Index:
        """Times as the log has them: dates, whole numbers or fractions."""
        if self.dated:
            moments = pd.DatetimeIndex(np.round(times * 1e6).astype("datetime64[us]"))
            return moments.tz_localize("UTC").tz_convert(self.zone) if self.zone else moments
        whole = (times % 1 == 0).all() and abs(times).max(initial=0) < 2**63
        return pd.Index(times.astype(np.int64) if whole else times)

    def described(self, row: int) -> str:
        """What happened in a row, and where."""
        site, entity = self.sites[self.site_codes[row]], self.entities[self.entity_codes[row]]
        return str(site) if self.columns.entity is None else f"{site} on {entity}"

    def time_of(self, moments: Any) -> np.ndarray:
        """Dates or numbers, as the floats that `times` holds."""
        try:
            if not self.dated:
                times = np.atleast_1d(np.asarray(moments, float))
            elif (given := pd.Index(np.atleast_1d(moments))).dtype.kind in "iuf":
                raise TypeError
            else:
                dates = pd.DatetimeIndex(given)
                times = seconds_of(dates if dates.tz else dates.tz_localize(self.zone))
            if np.isfinite(times).all():
                return times
        except (TypeError, ValueError):
            pass
        kind = "dates" if self.dated else "numbers"
        raise InputError(f"the log's times are {kind}, and {moments!r:.60} is not one")

    def to_frame(self) -> pd.DataFrame:
        """The log's rows, with its own names for the time, the site, the entity and the end.

        Example:
            >>> import plait
            >>> list(plait.example("plant-alarms").to_frame().columns)
            ['time', 'alarm', 'unit']
        """
        time, site, entity, end, _ = self.columns
        columns = {
            time[0]: self.shown(self.times),
            site: label_index(self.sites)[self.site_codes],
        }
        if entity is not None:
            columns[entity] = label_index(self.entities)[self.entity_codes]
        if self.ends is not None:
            columns[end] = self.shown(self.ends)
        return pd.DataFrame(columns, self.index)

    def to_table(self, step: Duration | None = None) -> pd.DataFrame | list[pd.DataFrame]:
        """The log as a table of statuses, which `plait.fit` and every model of tables take.

        A site is "yes" at a step if one of its intervals covers any of it or, in a log without
        ends, if it occurs in it. Otherwise it is "no".

        Args:
            step: The length of a step, in the log's units or such as `"5min"`. By default it is
                a round number under half of the typical interval.

        Returns:
            A table with a column for each site. A log with entities gives a list, with a table
            for each entity from its first event to its last, and its name in `attrs["sequence"]`.

        Example:
            >>> import pandas as pd, plait
            >>> log = pd.DataFrame({"start": [0, 2], "end": [2, 3], "who": ["Ann", "Bo"]})
            >>> plait.read_events(log, "start", "who", end="end").to_table(1).to_dict("list")
            {'Ann': ['yes', 'yes', 'no'], 'Bo': ['no', 'no', 'yes']}
        """
        if not len(self):
            raise InputError("the log has no events")
        ends = self.times if self.ends is None else self.ends
        latest = pd.Series(np.fmax(self.times, ends)).groupby(self.entity_codes).transform("max")
        ends = np.where(np.isnan(ends), latest, ends)
        length = self._round_step(ends) if step is None else duration(step, self.dated, "step")
        firsts = np.floor(np.round(self.times / length, 6))
        stops = np.maximum(np.ceil(np.round(ends / length, 6)), firsts + 1)
        groups = pd.Series(firsts).groupby(self.entity_codes).indices
        steps = sum(stops[rows].max() - firsts[rows].min() for rows in groups.values())
        if steps > MAX_STEPS or steps * len(self.sites) > MAX_CELLS:
            raise InputError(
                f"the table would have {steps:,.0f} steps of {counted(len(self.sites), 'site')}; "
                "give a longer `step=`, or fit the log as it is"
            )
        tables, reading = [], {"log": self._record(length)}
        for entity, rows in groups.items():
            tables.append(self._statuses(rows, firsts[rows], stops[rows], length))
            tables[-1].attrs["reading"] = reading
            if self.columns.entity is not None:
                tables[-1].attrs["sequence"] = self.entities[entity]
        tables[0].attrs["notes"] = (
            *self.notes,
            f"Made a table with steps of {duration_text(length, self.dated)}. A site is 'yes' in a "
            f"step {'in which it occurs' if self.ends is None else 'that its interval touches'}.",
        )
        return tables[0] if self.columns.entity is None else tables

    def _record(self, step: float) -> dict[str, Any]:
        """As plain data, what a model of the table needs to make one of a later log."""
        time, site, entity, end, day_first = self.columns
        names = {"site": site, "entity": entity, "end": end}
        record = {role: str(name) for role, name in names.items() if name is not None}
        order = {} if day_first is None else {"day_first": bool(day_first)}
        return {"time": [*map(str, time)], "step": float(step), **record, **order}

    def _round_step(self, ends: np.ndarray) -> float:
        if not len(lengths := (ends - self.times)[ends > self.times]):
            raise InputError(
                "the log has no intervals to choose a step by; give `step=`, or read it with `end=`"
            )
        return round_duration(float(np.median(lengths)) / 2, self.dated)

    def _statuses(
        self, rows: np.ndarray, firsts: np.ndarray, stops: np.ndarray, length: float
    ) -> pd.DataFrame:
        origin, end = firsts.min(), stops.max()
        changes = np.zeros((len(self.sites), int(end - origin) + 1), np.int32)
        for steps, change in (firsts, 1), (stops, -1):
            np.add.at(changes, (self.site_codes[rows], (steps - origin).astype(np.int64)), change)
        active = (changes.cumsum(1, out=changes)[:, :-1] > 0).view(np.int8)
        index = self.shown(np.round(np.arange(origin, end) * length, 9)).rename(
            self.columns.time[0]
        )
        columns = [pd.Categorical.from_codes(codes, ["no", "yes"]) for codes in active]
        table = pd.DataFrame(dict(enumerate(columns)), index)
        table.columns = label_index(self.sites)
        return table


def seconds_of(dates: pd.DatetimeIndex) -> np.ndarray:
    """Since 1970, in UTC if the dates have a zone. NaN where there is no date."""
    ticks = dates.as_unit("us").asi8
    return np.where(dates.isna(), np.nan, ticks / 1e6)


def entity_count(number: int) -> str:
    return f"{number:,} {'entity' if number == 1 else 'entities'}"

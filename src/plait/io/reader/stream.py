"""Rows that arrive one at a time, as CSV below a header or as JSON objects."""

import csv
import json
import math
import re
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from plait.data import words
from plait.data.cells import FileCells, FileColumn, folded, tidy
from plait.data.dates import parsing
from plait.data.dates.scale import scale_of
from plait.errors import InputError
from plait.io.reader.delimited import find_separator
from plait.io.reader.known import NO_MATCH, Known
from plait.io.reader.options import Options, several
from plait.io.reader.remembered import as_before
from plait.io.reader.values import Converter
from plait.text import listing

_REMEMBERED = 100_000  # distinct cells
_TIME, _IGNORED = object(), object()
# A number whose mark cannot be a thousands separator.
_DECIMAL = re.compile(r"\s*[-+]?(?![1-9]\d{0,2}[.,]\d{3}\s*$)\d+([.,])\d+\s*")


class Row(NamedTuple):
    observed: dict[Hashable, Any]
    time: str | None  # as typed
    moment: np.ndarray | None  # one date or number
    clock_time: Any = None  # the date on the local clock


class RowReader:
    """Turns each line into what the model takes."""

    def __init__(self, source: str, known: Known, options: Options) -> None:
        self.source, self.known = source, known
        self.options = as_before(options, known.schema)
        self.header: list[str] | None = None
        self.separator, self.line = ",", 0
        self._roles: dict[str, Any] = {}
        self._values: dict[tuple[Hashable, str], Any] = {}
        self._marks: set[str] = set()  # the decimal marks that numbers have shown
        self.counting = False  # the times are known to be plain numbers

    def read(self, line: str, number: int) -> Row | None:
        """None for the header and for empty lines."""
        self.line = number
        if (cells := self._cells(line.strip("\r\n"))) is None:
            return None
        self._note_marks(cells)
        observed, times = {}, {}
        for name, text in cells.items():
            if (role := self._role(name)) is _TIME:
                times[name] = text.strip()
            elif role is not _IGNORED and (value := self._value(role, name, text)) is not None:
                observed[role] = value
        if not times:
            return Row(observed, None, None)
        name, text = next(iter(times.items()))
        if ":" in text or not name:  # further columns are parts of the time only after a bare date
            times = {name: text}
        time = " ".join(times.values())
        readings = self._moments(times, time)
        clock_time = readings[-1][0] if readings[-1].dtype == parsing.MOMENT else None
        return Row(observed, time, readings[0], clock_time)

    def step(self, moment: np.ndarray) -> Any:
        """The user's step, or else the model's if its times were of this kind."""
        schema = self.known.schema
        usual = scale_of(schema.step if moment.dtype == parsing.MOMENT else schema.numeric_step)
        return usual if self.options.step is None else self.options.step

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.source}, row {self.line}: {problem}")

    def _cells(self, line: str) -> dict[str, str] | None:
        if not line.strip() and len(self.header or ()) != 1:
            return None
        try:
            if self.header is None and line.lstrip().startswith("{"):
                return {k: "" if v is None else str(v) for k, v in json.loads(line).items()}
            if self.header is None:
                self.separator = find_separator([line])
            rows = csv.reader([line], delimiter=self.separator, skipinitialspace=True, strict=True)
            fields = next(rows) or [""]
        except (ValueError, RecursionError, csv.Error) as error:
            raise self.error(f"the row cannot be read ({error})") from error
        if self.header is None:
            self._take_header([tidy(name) for name in fields])
            return None
        repeats = all(map(str.__eq__, map(tidy, fields), self.header))
        if repeats and len(fields) >= len(self.header) and self._is_heading():
            return None
        if len(fields) < len(self.header) or "".join(fields[len(self.header) :]).strip():
            raise self.error(
                f"the header has {len(self.header)} cells, but this row has {len(fields)}"
            )
        return dict(zip(self.header, fields, strict=False))

    def _is_heading(self) -> bool:
        """Whether a row that repeats the header cannot be meant as values."""
        for name, role in self._roles.items():
            if role is not _TIME and role is not _IGNORED:
                try:
                    self._value(role, name, name)
                except InputError:
                    return True
        return _TIME in self._roles.values()

    def _note_marks(self, cells: dict[str, str]) -> None:
        for name, text in cells.items():
            found, role = _DECIMAL.fullmatch(text), self._role(name)
            new = found and found[1] not in self._marks and role not in (_TIME, _IGNORED)
            if found and new and not self.known.statuses(role):
                self._marks.add(found[1])
                self._values.clear()

    @property
    def _decimal(self) -> str | None:
        return self.options.decimal or (
            min(self._marks) if len(self._marks) == 1 else self.options.usual.get("decimal")
        )

    def _take_header(self, names: list[str]) -> None:
        while names[1:] and not names[-1]:
            names.pop()
        if self._roles:
            raise self.error("the row is not a JSON object, as those before it were")
        try:
            sites = [role for role in map(self._role, names) if role not in (_TIME, _IGNORED)]
        except InputError as error:
            raise HeaderError(f"{error}. The first row must name the columns") from error
        if len(set(sites)) < len(sites):
            raise HeaderError(f"{self.source}, row {self.line}: the header names a column twice")
        self.header = names

    def _role(self, name: str) -> Any:
        if name not in self._roles:
            time = [folded(part) for part in several(self.options.time)]
            if folded(name) in map(folded, several(self.options.ignore)):
                role = _IGNORED
            elif folded(name) in time:
                role = _TIME
            elif (role := self.known.columns.find(name)) is NO_MATCH:
                role = self._stranger(name, bool(time) or self.options.time is False)
            self._roles[name] = role
        return self._roles[name]

    def _stranger(self, name: str, time_is_named: bool) -> Any:
        if not name or set(words.words_of(name)) & (words.TIME | words.CALENDAR):
            return _IGNORED if time_is_named else _TIME
        if self.known.left_out(name):
            return _IGNORED
        taken = any(role not in (_TIME, _IGNORED) for role in self._roles.values())
        if not taken and (unnamed := self.known.by_position([name])):
            return unnamed[0]
        raise self.error(
            f"the model has no column {name!r}, only {listing(self.known.columns.labels)}; name it "
            "with `time=`, or leave it out with `ignore=`"
        )

    def _column(self, name: str, text: str) -> FileColumn:
        line = self.line
        safe = text.encode(errors="replace").decode()
        return FileColumn(name, pa.array([safe], pa.large_string()), self.source, lambda _: line)

    def _value(self, role: Hashable, name: str, text: str) -> Any:
        """What the model takes for a cell, or None for a hole."""
        if (role, text) in self._values:
            return self._values[role, text]
        statuses = self.known.statuses(role)
        if not statuses and not self.options.missing and self._decimal != ",":
            with suppress(ValueError):
                if math.isfinite(number := float(text)) and "_" not in text:
                    return number
        column = self._column(name, text)
        options = self.options if statuses else replace(self.options, decimal=self._decimal)
        converter = Converter(FileCells(self.source, {name: column}), options)
        if statuses:
            code = converter.as_statuses(column, statuses).codes[0]
            value = statuses.labels[code] if code >= 0 else None
        else:
            number = float(converter.as_numbers(column)[0])
            value = None if math.isnan(number) else number
        if len(self._values) < _REMEMBERED:
            self._values[role, text] = value
        return value

    def _moments(self, times: dict[str, str], text: str) -> list[np.ndarray]:
        """The commonest spellings take a short cut, since they come with every row."""
        if self.counting and text.isdecimal() and len(text) < 15:
            return [np.array([float(text)])]
        with suppress(ValueError):
            if (
                len(times) == 1
                and "-" in text
                and not (moment := datetime.fromisoformat(text)).tzinfo
            ):
                return [np.array([moment], parsing.MOMENT)]
        parts = [self._column(name, cell) for name, cell in times.items()]
        ways = parsing.read_times(
            parts, self.options.day_first, self.options.usual.get("day_first")
        )
        if ways[0].rival:
            raise parsing.undecided(parts[0], 0)
        return [way.values for way in (ways if ways[0].zone else ways[:1])]


class HeaderError(InputError):
    """No later row can be read."""

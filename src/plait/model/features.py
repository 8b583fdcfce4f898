"""The things that a regression can read of a table's past and of its calendar.

A feature is a few columns of about unit size, in which 0 means that nothing is known. It names a
column of the table by position: the sites, and then the numeric inputs. No feature looks across the
end of a sequence, and only a lag of 0 looks at a row's present.

To add one, write its class and list it in `AnyFeature`, which the model file reads.
"""

from typing import Annotated, Literal

import msgspec
import numpy as np

from plait.model.history import MEMORY, History, Rows, history_of

Column = Annotated[int, msgspec.Meta(ge=0)]
Steps = Annotated[int, msgspec.Meta(ge=0, le=1000)]
Positive = Annotated[int, msgspec.Meta(ge=1, le=1000)]

_HALF_LIVES = 4  # that a fading memory spans; what is older would have 6% of the weight
_PRIOR_ROWS = 0.5  # of the overall mean, to which a fading memory returns in a long hole
_RESPONSE_PRIOR_ROWS = 4.0  # likewise, for a status that has seldom been seen
_YEAR = 365.2425  # days


class Feature(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    """The base of all features."""

    def values(self, history: History) -> np.ndarray:
        """`(width, rows)` float32, for every row. The caller must not change it."""
        raise NotImplementedError

    def columns(self, table: Rows | History, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """`(rows, width)` float32. A `History` shares its work among features."""
        return self.values(history_of(table))[:, rows].T

    @property
    def sources(self) -> tuple[int, ...]:
        """The table's columns that it reads."""
        return (self.column,) if hasattr(self, "column") else ()

    @property
    def reach(self) -> int:
        """How many rows before a row its values can depend on."""
        return 0

    @property
    def dated(self) -> bool:
        """Whether it reads the dates."""
        return False

    def unknown(self, history: History) -> np.ndarray | None:
        """For each row, the share of its variance that holes hide. None if they hide nothing."""
        return None


class _Lagged(Feature, frozen=True):
    """A feature of one cell, `lag` steps back."""

    column: Column
    lag: Steps = 1

    @property
    def reach(self) -> int:
        return self.lag + MEMORY

    def unknown(self, history: History) -> np.ndarray | None:
        shares = history.unknown(self.column, isinstance(self, Lag))
        return None if shares is None else history.lagged(shares, self.lag)


class Lag(_Lagged, frozen=True):
    """A site's status `lag` steps back, as one column fewer than it has statuses."""

    def values(self, history: History) -> np.ndarray:
        return history.lagged(history.statuses(self.column), self.lag)


class Number(_Lagged, frozen=True):
    """A column's standard score `lag` steps back or, if `ranked`, a score that no outlier sways."""

    ranked: bool = False

    def values(self, history: History) -> np.ndarray:
        return history.lagged(history.scores(self.column, self.ranked), self.lag)


class Level(_Lagged, frozen=True):
    """A number `lag` steps back, on a scale that is linear in the bulk and logarithmic beyond."""

    def values(self, history: History) -> np.ndarray:
        return history.lagged(history.levels(self.column), self.lag)


class Reading(Feature, frozen=True):
    """A numeric input's standard score at the same step, as a slope reads it: 0 in a hole."""

    column: Column

    def values(self, history: History) -> np.ndarray:
        return history.scores(self.column, False) * ~np.isnan(history.measured(self.column))

    def unknown(self, history: History) -> np.ndarray | None:
        holes = np.isnan(history.measured(self.column))
        return holes if holes.any() else None


class Distance(_Lagged, frozen=True):
    """How far a site's number was from each of its cuts, in typical steps, on a log-like scale."""

    def values(self, history: History) -> np.ndarray:
        scale = history.scale(self.column)
        steps = (history.numbers(self.column) - scale.cuts[:, None]) / scale.step
        return history.lagged(np.arcsinh(steps).astype(np.float32), self.lag)


class Change(_Lagged, frozen=True):
    """How a number moved in the step that ended `lag` steps back, on the same scale."""

    def values(self, history: History) -> np.ndarray:
        numbers = history.numbers(self.column)
        steps = np.diff(numbers, prepend=numbers[:1]) / history.scale(self.column).step
        steps[history.positions == 0] = 0
        return history.lagged(np.arcsinh(steps).astype(np.float32)[None], self.lag)

    @property
    def reach(self) -> int:
        return self.lag + 1 + MEMORY

    def unknown(self, history: History) -> np.ndarray | None:
        holes = np.isnan(history.measured(self.column))
        return history.lagged(holes.astype(np.float32), self.lag) if holes.any() else None


class FadingMemory(Feature, frozen=True):
    """A mean of the known cells before a row, whose weights halve every `half_life` of them.

    It is of the statuses, or of the numbers on one of their scales. With a `period`, it is over
    the rows that are whole periods back, and so follows a cycle without knowing its phase.
    """

    column: Column
    half_life: Positive
    of: Literal["statuses", "numbers", "ranks", "levels"] = "statuses"
    period: Positive = 1
    delay: Steps = 0  # the mean as it stood this many steps before

    def values(self, history: History) -> np.ndarray:
        if self.of == "statuses":
            cells, known = history.statuses(self.column), history.codes(self.column) >= 0
        else:
            column, ranked = self.column, self.of == "ranks"
            cells = (
                history.levels(column) if self.of == "levels" else history.scores(column, ranked)
            )
            known = ~np.isnan(history.given(self.column))
        sums = fading_sums(cells, known, history.positions, self.half_life, self.period)
        return history.lagged(sums[:-1] / (sums[-1] + _PRIOR_ROWS), self.delay)

    @property
    def reach(self) -> int:
        return _span(self.half_life, self.period) + self.delay

    def unknown(self, history: History) -> np.ndarray | None:
        shares = history.unknown(self.column, self.of == "statuses")
        return None if shares is None else history.lagged(shares, self.period)


class FadingResponse(Feature, frozen=True):
    """A fading mean of a site's statuses, over the rows at which `given` was as it is now.

    It follows a link, or the site's own persistence, as it drifts or differs between sequences.
    """

    column: Column
    given: Lag
    half_life: Positive

    def values(self, history: History) -> np.ndarray:
        given = history.lagged(history.probabilities(self.given.column), self.given.lag)
        cells = np.vstack([history.statuses(self.column), np.ones(history.rows, np.float32)])
        pairs, known = (
            (given[:, None] * cells).reshape(-1, history.rows),
            history.codes(self.column) >= 0,
        )
        sums = fading_sums(pairs, known, history.positions, self.half_life)[:-1]
        sums = sums.reshape(len(given), len(cells), history.rows)
        means = sums[:, :-1] / (sums[:, -1:] + _RESPONSE_PRIOR_ROWS)
        return np.einsum("gr,gcr->cr", given, means)

    @property
    def sources(self) -> tuple[int, ...]:
        return self.column, self.given.column

    @property
    def reach(self) -> int:
        return _span(self.half_life, 1) + self.given.reach

    def unknown(self, history: History) -> np.ndarray | None:
        return self.given.unknown(history)


class Age(Feature, frozen=True):
    """For each status, the log of how long the site had held it at the last step, up to `limit`.

    A visit lasts through a hole. Several limits together make a curve.
    """

    column: Column
    limit: Positive = 256

    def values(self, history: History) -> np.ndarray:
        codes, rows = history.codes(self.column), np.arange(history.rows)
        if (codes < 0).any():
            gaps = history.gaps(codes >= 0)
            codes = np.where(gaps < MEMORY, codes[np.maximum(rows - gaps, 0)], -1)
        begins = (history.positions == 0) | (codes < 0)
        begins[1:] |= codes[1:] != codes[:-1]
        ages = rows + 1 - np.maximum.accumulate(np.where(begins, rows, 0))
        logs = np.log(np.minimum(ages, self.limit), dtype=np.float32)
        logs /= np.float32(np.sqrt(np.log(self.limit + 1)))
        return history.lagged(history.probabilities(self.column) * logs, 1)

    @property
    def reach(self) -> int:
        return self.limit + MEMORY + 1


class Elapsed(Feature, frozen=True):
    """The step within the sequence, as a rise from -1 to 0 that is complete at step `limit`."""

    limit: Positive

    def values(self, history: History) -> np.ndarray:
        return (np.minimum(history.positions / self.limit, 1) - 1).astype(np.float32)[None]

    @property
    def reach(self) -> int:
        return self.limit


class Calendar(Feature, frozen=True):
    """A row's place in a cycle, as its first `harmonics` sines and cosines. No date gives zeros.

    The cycles are the day (`"hour"`), the week (`"weekday"`, in whole days), the year (`"season"`),
    and `period` steps from the start of the sequence (`"cycle"`). `"weekend"` is one column, so
    that hour by weekday is `Product(Calendar("hour"), Calendar("weekend"))`, or with `"weekday"`.
    """

    kind: Literal["hour", "weekday", "weekend", "season", "cycle"]
    harmonics: Positive = 3
    period: Positive = 1

    def values(self, history: History) -> np.ndarray:
        if self not in history.memo:
            history.memo[self] = self._values(history)
        return history.memo[self]

    @property
    def dated(self) -> bool:
        return self.kind != "cycle"

    def unknown(self, history: History) -> np.ndarray | None:
        return history.undated if self.dated and history.undated.any() else None

    def _values(self, history: History) -> np.ndarray:
        if self.kind == "cycle":
            waves = _waves(history.positions % self.period / self.period, self.harmonics)
            return waves[: self.period - 1]
        times = history.table.times
        if times is None:
            times = np.full(history.rows, np.datetime64("NaT", "s"))
        dated = ~history.undated
        days = np.where(dated, times.astype("datetime64[s]").astype(np.int64), 0) / 86400
        weekdays = (np.floor(days) + 3) % 7  # 1970 began on a Thursday
        if self.kind == "weekend":
            return (((weekdays > 4) - 2 / 7) * dated).astype(np.float32)[None]
        phases = {"hour": days % 1, "weekday": weekdays / 7, "season": days / _YEAR % 1}
        harmonics = min(self.harmonics, 3) if self.kind == "weekday" else self.harmonics
        return _waves(phases[self.kind], harmonics) * dated


class Product(Feature, frozen=True):
    """Each column of one feature times each column of another."""

    first: "AnyFeature"
    second: "AnyFeature"

    def values(self, history: History) -> np.ndarray:
        first, second = self.first.values(history), self.second.values(history)
        return (first[:, None] * second).reshape(len(first) * len(second), history.rows)

    @property
    def sources(self) -> tuple[int, ...]:
        return (*self.first.sources, *self.second.sources)

    @property
    def reach(self) -> int:
        return max(self.first.reach, self.second.reach)

    @property
    def dated(self) -> bool:
        return self.first.dated or self.second.dated

    def unknown(self, history: History) -> np.ndarray | None:
        first, second = self.first.unknown(history), self.second.unknown(history)
        return first if second is None else second if first is None else np.maximum(first, second)


class Above(Feature, frozen=True):
    """Whether one `line` of a feature is above a `level`, less the `share` of rows where it was."""

    of: "AnyFeature"
    line: Column
    level: float
    share: float

    def values(self, history: History) -> np.ndarray:
        above = (self.of.values(history)[[self.line]] > self.level) - np.float32(self.share)
        unknown = self.unknown(history)
        return above if unknown is None else above * (1 - unknown).clip(0).astype(np.float32)

    @property
    def sources(self) -> tuple[int, ...]:
        return self.of.sources

    @property
    def reach(self) -> int:
        return self.of.reach

    def unknown(self, history: History) -> np.ndarray | None:
        return self.of.unknown(history)


AnyFeature = (
    Lag
    | Number
    | Level
    | Reading
    | Distance
    | Change
    | FadingMemory
    | FadingResponse
    | Age
    | Elapsed
    | Calendar
    | Product
    | Above
)


def statuses_in(feature: AnyFeature) -> tuple[Lag, ...]:
    """The one or two statuses that it is made of, which inference can sum over; or none."""
    parts = (feature.first, feature.second) if isinstance(feature, Product) else (feature,)
    lags = tuple(part for part in parts if isinstance(part, Lag))
    return lags if len(lags) == len(parts) else ()


def fading_sums(
    values: np.ndarray, known: np.ndarray, positions: np.ndarray, half_life: int, period: int = 1
) -> np.ndarray:
    """Fading sums of the `known` ones among `(width, rows)` values before each row.

    The result has one more line, which is the sum of the weights.
    """
    rows = len(known)
    sums = np.zeros((len(values) + 1, rows), np.float32)
    np.multiply(values[:, :-period], known[:-period], out=sums[:-1, period:], casting="unsafe")
    sums[-1, period:] = known[:-period]
    if panel := rows and positions[-1] < rows - 1:
        sums *= positions >= period
    # Each pass doubles the span of the sums.
    span, longest = period, min(_span(half_life, period), positions.max() + 1 if panel else rows)
    while span < longest:
        kept = np.float32(0.5 ** (span / period / half_life))
        sums[:, span:] += sums[:, :-span] * (kept * (positions[span:] >= span) if panel else kept)
        span *= 2
    return sums


def _span(half_life: int, period: int) -> int:
    return period << (_HALF_LIVES * half_life - 1).bit_length()


def _waves(phases: np.ndarray, harmonics: int) -> np.ndarray:
    """The cosine and then the sine of each harmonic, for phases from 0 to 1."""
    angles = (2 * np.pi * np.arange(1, harmonics + 1)[:, None] * phases).astype(np.float32)
    return np.stack([np.cos(angles), np.sin(angles)], 1).reshape(2 * harmonics, len(phases))

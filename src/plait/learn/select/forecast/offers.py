"""What a forecaster may read: the features on offer."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from plait.learn import settings
from plait.learn.regression.cycles import calendar_features, find_period
from plait.learn.regression.multinomial import MANY_STATUSES
from plait.learn.select.forecast.delays import long_delays
from plait.learn.select.forecast.screen import PROMISING, CoarseScreen, Residuals, Screen, bar
from plait.model.features import AnyFeature, Elapsed, Lag, Number, Reading
from plait.model.history import History

_POOL_COLUMNS = 300  # of other sites' statuses, which bounds the lags that are chosen
_SCREEN_WORK = 1e5  # products for each cell of the table, which take about ten microseconds
_FEWEST_CONTRASTS = 4  # of a site, which bring a link that can be learned into the best few
_MOST_BENDING = 2
_NATURAL_PERIODS = (1, 7, 365.25)  # days


@dataclass(eq=False)
class Offers:
    """A table's rows to learn from, and what any of its sites may read at them."""

    history: History
    rows: np.ndarray  # those that follow another
    learned: np.ndarray  # a mask over them; the others are held out
    lags: int | None
    allowed: np.ndarray  # (target, column) bool
    required: np.ndarray
    hidden: int  # how many of the last sites nobody measured; their codes are a draw
    calendar: list[AnyFeature]
    period: int | None
    _values: dict[AnyFeature, np.ndarray] = field(default_factory=dict, repr=False)

    def __getstate__(self) -> dict[str, object]:
        return {name: self.__dict__[name] for name in self.__dataclass_fields__} | {"_values": {}}

    def emptied(self, **changes: Any) -> "Offers":
        """A copy that keeps no arrays of features."""
        return replace(self, history=History(self.history.table), _values={}, **changes)

    @cached_property
    def sites(self) -> list[int]:
        """Those that have more than one status."""
        return np.flatnonzero(self.history.table.schema.sizes > 1).tolist()

    @cached_property
    def targets(self) -> list[int]:
        """The sites that there is something to forecast about."""
        schema = self.history.table.schema
        return [s for s in self.sites if not schema.is_input[s] and not schema.is_trait[s]]

    @cached_property
    def furthest(self) -> int:
        """The longest lag at which another site is read."""
        if self.lags is not None:
            return self.lags
        width = max(sum(self.history.size(site) - 1 for site in self.sites), 1)
        longest = int(self.history.positions.max())
        return max(min(max(_POOL_COLUMNS // width, 3), 8, longest // 2), 1)

    @cached_property
    def statuses(self) -> list[Lag]:
        """Every site at every lag. An input also acts within the step, and a trait has one lag."""
        schema, offered = self.history.table.schema, []
        for site in self.sites:
            first = 0 if schema.is_input[site] and not schema.is_trait[site] else 1
            last = 1 if schema.is_trait[site] else self.furthest
            offered += [Lag(site, lag) for lag in range(first, last + 1)]
        return offered + [Lag(site, lag) for site, lag in self.delays]

    @cached_property
    def delays(self) -> list[tuple[int, int]]:
        """Sources and lags beyond the `furthest`, at which some site plainly follows them."""
        if self.lags is not None or self.hidden:
            return []
        changing = [site for site in self.sites if not self.history.table.schema.is_trait[site]]
        return long_delays(self.history, changing, self.rows[self.learned], self.furthest + 1)

    @cached_property
    def readings(self) -> list[AnyFeature]:
        """The numeric traits and inputs. One that never changes is carried through holes."""
        history, schema = self.history, self.history.table.schema
        traits = [Number(s) for s in self.sites if schema.is_trait[s] and history.has_numbers(s)]
        inputs: list[AnyFeature] = [
            Number(column, 0) if history.scale(column).persistence == 1 else Reading(column)
            for column in range(len(schema.sites), self.allowed.shape[1])
            if history.has_numbers(column)
        ]
        return [*traits, *inputs]

    @cached_property
    def clock(self) -> list[AnyFeature]:
        """The calendar and, in a panel, the step within the sequence."""
        lengths = np.diff(self.history.table.starts)
        if len(lengths) < 10:
            return self.calendar
        typical = min(np.quantile(lengths, 0.75), 256)
        limits = np.unique(np.rint(typical * np.array([1, 2, 4, 6, 8]) / 8).astype(int))
        return [*self.calendar, *(Elapsed(limit) for limit in limits.tolist() if limit > 1)]

    @cached_property
    def pool(self) -> Screen:
        """Over `statuses`."""
        return self._screen(self.statuses)

    @cached_property
    def last_step(self) -> Screen:
        """Over the last status of each of `sites`."""
        return self._screen(list(map(Lag, self.sites)))

    @cached_property
    def narrowest(self) -> int:
        """The fewest columns of any site's status."""
        return min(map(self.history.size, self.sites)) - 1

    @cached_property
    def _bends(self) -> tuple[np.ndarray, Screen | None]:
        """The sites that have numbers, and a screen over how far those are from their middle."""
        sites = [site for site in self.sites if self.history.has_numbers(site)]
        blocks = [np.abs(self.values(Number(site, ranked=True))) for site in sites]
        return np.array(sites), Screen(blocks) if sites else None

    def bending(self, target: int, residuals: Residuals, rows: int) -> list[int]:
        """The sites whose low and high numbers plainly act alike, so that no line shows them."""
        sites, screen = self._bends
        if screen is None:
            return []
        evidence = screen.scores([residuals])[0].evidence() * self.allowed[target, sites]
        evidence[sites == target] = 0
        best = np.argsort(-evidence)[:_MOST_BENDING]
        least = settings.PAIR_SHARE * rows + 2 * bar(len(sites))
        return sites[best[evidence[best] > least]].tolist()

    def _screen(self, lags: list[Lag]) -> Screen:
        """Its cost for each cell grows with the sites, and with the square of their statuses."""
        blocks = list(map(self.values, lags))
        lines = sum(map(self.history.size, self.targets)) / len(self.targets)
        width = max(int(_SCREEN_WORK / lines / len(lags)), _FEWEST_CONTRASTS)
        widest = max(map(len, blocks))
        if len(blocks) < 2 * PROMISING:
            return Screen(blocks)
        if 2 * width < widest:
            return CoarseScreen(blocks, width)
        # Of many statuses, even all the columns are quicker to read roughly at first.
        dear = lines > MANY_STATUSES and width < 4 * widest
        return CoarseScreen(blocks, min(width, widest)) if dear else Screen(blocks)

    @cached_property
    def pool_layout(self) -> np.ndarray:
        """The site and the lag of each of `statuses`."""
        return np.array([(feature.column, feature.lag) for feature in self.statuses]).T

    def may_read(self, target: int, feature: AnyFeature) -> bool:
        return all(source == target or self.allowed[target, source] for source in feature.sources)

    def values(self, feature: AnyFeature) -> np.ndarray:
        """`(width, rows)` of a feature that many sites read."""
        if (values := self._values.get(feature)) is None:
            values = self._values[feature] = feature.values(self.history).take(self.rows, 1)
        return values


def make_offers(
    history: History,
    lags: int | None,
    allowed: np.ndarray,
    required: np.ndarray,
    hidden: int,
) -> Offers:
    calendar = list(calendar_features(history).values())
    period = find_period(history) or _natural_period(history)
    rows = np.flatnonzero(history.positions > 0)
    learned = np.ones(len(rows), bool)
    return Offers(history, rows, learned, lags, allowed, required, hidden, calendar, period)


def _natural_period(history: History) -> int | None:
    """The steps in the shortest of a day, a week and a year that has several."""
    times, follows = history.table.times, history.positions[1:] > 0
    if times is None or not follows.any():
        return None
    step = np.median(np.diff(times)[follows] / np.timedelta64(1, "D"))
    periods = [round(days / step) for days in _NATURAL_PERIODS if days > 1.5 * step > 0]
    return periods[0] if periods and periods[0] <= min(400, history.positions.max() / 3) else None

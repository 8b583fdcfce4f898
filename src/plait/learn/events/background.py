"""What a log's clock and its quiet rhythm are: the tick, the time observed, and the daily cycle."""

from typing import NamedTuple

import numpy as np

from plait.learn import settings
from plait.model.hawkes import HOURS, hours_of, time_by_hour

# A day in the units that logs are kept in: hours, minutes, seconds, and their thousandths.
_DAYS = (24.0, 1440.0, 86400.0, 86400e3, 86400e6, 86400e9, 1.0)


class LogCalendar(NamedTuple):
    tick: float
    windows: np.ndarray  # (·, 2) the stretches in which the log was kept
    day: float
    profile: np.ndarray = np.ones(HOURS)  # of all the sites together
    periods: tuple[float, ...] = ()  # hours, days and weeks, in which a timetable may repeat

    @property
    def span(self) -> float:
        return float(np.diff(self.windows).sum())

    @property
    def hours(self) -> np.ndarray:
        """The time observed in each hour of the day."""
        return time_by_hour(self.windows[:, 0], self.windows[:, 1], self.day).sum(0)


def find_clock(times: np.ndarray, dated: bool) -> LogCalendar:
    """`times` are sorted, and are seconds if `dated`."""
    distinct = np.unique(times)
    tick = _tick(distinct)
    windows = _windows(distinct)
    windows[:, 1] += tick
    gains = {day: _cycle_gain(times, LogCalendar(tick, windows, day)) for day in _DAYS}
    day = 86400.0 if dated else max(gains, key=gains.__getitem__)
    cyclic = gains[day] > settings.LOG_CYCLE_GAIN
    periods = _periods(day if cyclic or dated else 0.0, dated, tick, np.ptp(windows))
    if not cyclic:
        return LogCalendar(tick, windows, 0.0, periods=periods)
    clock = LogCalendar(tick, windows, day, periods=periods)
    counts = np.bincount(hours_of(times, day), minlength=HOURS)
    return clock._replace(profile=shrunk_ratios(counts, clock.hours * len(times) / clock.span))


def _periods(day: float, dated: bool, tick: float, length: float) -> tuple[float, ...]:
    """The hours, days and weeks that the log can show. `day` is 0 if its length is unknown."""
    days = [day]
    if not dated:
        # An hourly job can pass for a day in some other unit, so the longest is tried too.
        days += sorted(other for other in _DAYS if 2 * other <= length)[-1:]
    periods = sorted({day * factor for day in days for factor in (1 / HOURS, 1, 7)})
    return tuple(period for period in periods if tick < period < length / 2)


def _tick(distinct: np.ndarray) -> float:
    """The greatest decimal step that all the gaps are multiples of, or 0."""
    gaps, rounding = np.diff(distinct), 2 * np.spacing(abs(distinct).max())
    for scale in 10.0 ** np.arange(7):
        whole = np.round(gaps * scale)
        if whole.min() > 0 and whole.max() < 2**62 and abs(whole / scale - gaps).max() <= rounding:
            return float(np.gcd.reduce(whole.astype(np.int64)) / scale)
    return 0.0


def _windows(distinct: np.ndarray) -> np.ndarray:
    """The log without its outages: silences that dwarf the time between all its other events."""
    gaps = np.diff(distinct)
    longest = np.argsort(-gaps, stable=True)[: len(gaps) // settings.LOG_EVENTS_PER_OUTAGE]
    rest = gaps.sum() - gaps[longest].cumsum()
    dwarfs = gaps[longest] > settings.LOG_OUTAGE_SHARE * rest
    cuts = np.sort(longest[: np.flatnonzero(dwarfs).max(initial=-1) + 1])
    return np.stack([distinct[np.r_[0, cuts + 1]], distinct[np.r_[cuts, -1]]], 1)


def _cycle_gain(times: np.ndarray, clock: LogCalendar) -> float:
    """How much better the hours of the even days predict the odd ones, and the reverse, in nats."""
    day = clock.day
    if clock.tick > day / HOURS or clock.span < 2 * day:
        return -np.inf
    halves = (times // day).astype(np.int64) % 2
    counts = np.bincount(halves * HOURS + hours_of(times, day), minlength=2 * HOURS)
    observed = time_by_hour(clock.windows[:, 0], clock.windows[:, 1], day, 2).sum(0).reshape(2, -1)
    counts = counts.reshape(2, HOURS)
    if not (counts.sum(1) * observed.sum(1)).all():
        return -np.inf
    expected = observed * (counts.sum(1) / observed.sum(1))[:, None]
    factors = np.array([shrunk_ratios(*half) for half in zip(counts, expected, strict=True)])[::-1]
    factors /= ((factors * observed).sum(1) / observed.sum(1))[:, None]
    return float((counts * np.log(factors)).sum())


def shrunk_ratios(counts: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """`counts / expected` as gamma-Poisson posterior means, with the prior's spread fitted.

    The prior has mean 1, and its shape is the likeliest on a grid (empirical Bayes).
    """
    from scipy.special import gammaln

    shapes = np.geomspace(0.01, 1e4, 25)[:, None]
    marginal = gammaln(counts + shapes) - gammaln(shapes) + shapes * np.log(shapes)
    shape = shapes[(marginal - (counts + shapes) * np.log(expected + shapes)).sum(1).argmax()]
    return (counts + shape) / (expected + shape)

"""Who leads, between sites that are read only now and then.

A reading holds the news of all the steps since the one before. So if two sites share anything, the
one that is read first seems to lead, and they are too seldom read together to leave a footprint.

An estimate here is an array: its value, and then each block's part in its error.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from itertools import compress
from typing import Literal

import numpy as np
from scipy.special import ndtr

from plait.learn import settings
from plait.learn.regression.false_discovery import discoveries
from plait.learn.select.links.granger import Tested
from plait.learn.select.links.series import Series


def is_polled(series: Series, link: Tested) -> bool:
    """Whether a link is between two sites, one of which is seldom read on successive steps."""
    schema, source = series.table.table.schema, link.parent.source
    if source >= len(schema.sites) or schema.is_input[source] or schema.is_trait[source]:
        return False
    return bool(series.adjacent[list(link.ends)].min() < settings.SPARSE_READINGS)


class _Readings:
    """A site's `(columns, rows)` values, and their news: what the last reading does not imply."""

    def __init__(self, series: Series, site: int, values: np.ndarray) -> None:
        self.known, self.positions = series.known[site], series.table.positions
        self.values, self.decay = values * self.known, series.decay(site)
        rows = np.flatnonzero(self.known)
        early, late, gaps = rows[:-1], rows[1:], np.diff(rows)
        self.spacing = min(int(np.median(gaps)), settings.HORIZON) if len(gaps) else 1
        kept = self.decay**gaps * (gaps <= self.positions[late])
        self.news, self.reversed_news = np.zeros((2, *values.shape), values.dtype)
        self.news[:, late] = values[:, late] - kept * values[:, early]
        self.reversed_news[:, early] = values[:, early] - kept * values[:, late]

    def after(self, other: "_Readings", gap: int) -> np.ndarray:
        """The rows in which it is read so many steps after the other."""
        return np.flatnonzero(np.roll(other.known, gap) & self.known & (self.positions >= gap))

    def gaps_after(self, other: "_Readings", lag: int = 0) -> list[int]:
        """Those that occur often enough, up to one round of readings past the lag."""
        gaps = range(lag + max(self.spacing, other.spacing) + 1)
        return [gap for gap in gaps if len(self.after(other, gap)) >= settings.BLOCKS]


class PolledLink:
    """A link's source and target, both in the target's columns."""

    def __init__(self, series: Series, link: Tested) -> None:
        (source, target), (width, outcomes) = link.ends, link.direction.shape
        self.link = link
        self.source = _Readings(series, source, link.direction.T @ series.columns(source)[:width])
        self.target = _Readings(series, target, series.columns(target)[:outcomes])

    @cached_property
    def follows(self) -> bool:
        """Whether the source's next reading correlates with the target, too."""
        return _correlate(self.target, self.source)

    @cached_property
    def lead(self) -> float:
        """A normal score of how much more the source leads than it would with time reversed.

        A common cause fades with the gap, so a gap that never occurs in reverse is held against a
        shorter one. The gaps are summed from the shortest, for as long as that helps.
        """
        source, target, lag = self.source, self.target, self.link.parent.lag
        gaps, backs = target.gaps_after(source, lag), source.gaps_after(target, lag)
        if not backs:
            return 0.0
        shock = _covariance(target, source, backs[0], "values") / source.decay ** backs[0]
        total, best = np.zeros(1), 0.0
        for gap in (gap for gap in gaps if gap >= max(lag, backs[0])):
            back = max(back for back in backs if back <= gap)
            reverse = _covariance(target, source, back, "reversed_news")
            if _score(reverse) < -settings.CLEAR_LEAD:  # a link in reverse, with the opposite sign
                reverse = -reverse
            lingering = max(self._after_shock(gap) - self._after_shock(-back, -1), 0)
            total = total + _covariance(source, target, gap, "news") - reverse
            total -= shock * lingering * (shock[0] > 0)
            best = max(best, _score(total))
        return best

    def _after_shock(self, gap: int, time: int = 1) -> float:
        """The news' covariance if both took the same shocks, and forgot them at their own pace."""
        source, target = self.source, self.target
        gaps = gap + time * np.subtract.outer([0, source.spacing], [0, target.spacing])
        covariances = np.where(gaps > 0, target.decay, source.decay) ** np.abs(gaps)
        first, second = (np.array([1, -(side.decay**side.spacing)]) for side in (source, target))
        return float(first @ covariances @ second)


def leading(polled: Mapping[int, PolledLink]) -> list[int]:
    """Those with a clear lead, at a false discovery rate among these few.

    A true parent hands on a common cause late, so that all who share it seem to lead the target. Of
    sources that resemble each other, only the clearest counts.
    """
    order = sorted(polled, key=lambda at: -polled[at].lead)
    chances = ndtr(np.array([-polled[at].lead for at in order]))
    kept: dict[int, list[int]] = defaultdict(list)
    for at in compress(order, discoveries(chances, len(order), settings.ORDER_RATE, False)):
        source, rivals = polled[at].source, kept[polled[at].link.target]
        others = (polled[other].source for other in rivals)
        if not any(_correlate(source, other) or _correlate(other, source) for other in others):
            rivals.append(at)
    return [at for rivals in kept.values() for at in rivals]


def aligned_news(series: Series, link: Tested) -> dict[int, np.ndarray]:
    """Of a link's two sites, with the source's moved up to the target's next reading."""
    source, target = (_Readings(series, site, series.columns(site)) for site in link.ends)
    lag = link.parent.lag
    gap = min((gap for gap in target.gaps_after(source, lag) if gap >= lag), default=lag)
    return {link.parent.source: np.roll(source.news, gap, 1), link.target: target.news}


def _correlate(first: _Readings, second: _Readings) -> bool:
    """Whether a reading's news correlates with that of the second site's next one."""
    gaps = second.gaps_after(first)[:1]
    scores = (_score(_covariance(first, second, gap, "news")) for gap in gaps)
    return any(abs(score) > settings.SHARED_NEWS for score in scores)


def _covariance(
    first: _Readings, second: _Readings, gap: int, part: Literal["values", "news", "reversed_news"]
) -> np.ndarray:
    """An estimate, from the second's readings that come `gap` steps after one of the first."""
    rows, width = second.after(first, gap), min(len(first.values), len(second.values))
    terms = (getattr(first, part)[:width, rows - gap] * getattr(second, part)[:width, rows]).sum(0)
    blocks = rows * settings.BLOCKS // len(first.known)
    errors = np.bincount(blocks, terms - terms.mean(), settings.BLOCKS) / len(rows)
    return np.r_[terms.mean(), errors]


def _score(estimate: np.ndarray) -> float:
    return float(estimate[0] / np.sqrt(estimate[1:] @ estimate[1:] + 1e-30))

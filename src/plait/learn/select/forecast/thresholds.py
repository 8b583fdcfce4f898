"""Levels of a number, or ages of a visit, at which a site's chances jump."""

from collections.abc import Callable, Collection, Iterable
from itertools import pairwise

import numpy as np

from plait.learn import settings
from plait.learn.select.forecast.offers import Offers
from plait.learn.select.forecast.screen import Residuals, Scores
from plait.model.features import Above, Age, AnyFeature

_AT_ONCE = 3  # thresholds between refits
_STRETCH = 16  # rows that may err alike
_APART = 1e-4  # the numbers on either side of a level, so that rounding moves none across it


def find_thresholds(
    offers: Offers,
    features: Iterable[AnyFeature],
    values: Callable[[AnyFeature], np.ndarray],
    fitted: Collection[AnyFeature],
    residuals: Residuals,
    rows: np.ndarray,
    least: float = 0,
) -> list[Above]:
    """The clearest splits of the features' lines, between any levels that are already `fitted`."""
    if not (lines := [(f, at, numbers) for f in features for at, numbers in enumerate(values(f))]):
        return []
    table, size = offers.history.table, len(residuals.values)
    least += settings.THRESHOLD_NATS + np.log(len(lines))
    free = 1 if size == 2 else size  # of two statuses, each mirrors the other
    both = np.concatenate([part[:free] for part in residuals])

    def weighed(statistic: float) -> float:
        return float(Scores(np.array(statistic * (size - 1) / free), np.array(size - 1)).evidence())

    found: list[tuple[float, Above]] = []
    for feature, line, numbers in lines:
        levels = [
            f.level for f in fitted if isinstance(f, Above) and (f.of, f.line) == (feature, line)
        ]
        lowest = 0 if isinstance(feature, Age) else -np.inf  # an age is 0 in the other statuses
        for low, high in pairwise([lowest, *sorted(levels), np.inf]):
            inside = np.flatnonzero(rows & (numbers > low) & (numbers <= high))
            statistic, level = _best_split(numbers[inside], both.take(inside, 1))
            if not statistic or (evidence := weighed(statistic)) < least:
                continue
            places, above = offers.rows[inside], numbers[inside] > level
            fixed = offers.history.profile(feature.sources[0]).name in table.schema.traits
            groups = table.starts.searchsorted(places) if fixed else places // _STRETCH
            scores = both[:free, inside] * (above - above.mean())
            if weighed(_by_groups(scores, groups)) > settings.THRESHOLD_NATS:
                share = float(np.mean(numbers[rows] > level))
                found.append((evidence, Above(feature, line, level, share)))
    return [feature for _, feature in sorted(found, key=lambda pair: -pair[0])[:_AT_ONCE]]


def _best_split(numbers: np.ndarray, both: np.ndarray) -> tuple[float, float]:
    """The largest score statistic and its level. `both` has residuals, and then their variances."""
    order = numbers.argsort()
    numbers = numbers[order]
    if not len(ends := np.flatnonzero(np.diff(numbers) > _APART)):
        return 0, 0
    sums, free = both.take(order, 1).cumsum(1), len(both) // 2
    below, totals = sums.take(ends, 1), sums[:, -1:]
    shares = below[free:] / (totals[free:] + 1e-9)
    excess = below[:free] - shares * totals[:free]
    statistics = (np.square(excess) / (below[free:] * (1 - shares) + 1)).sum(0)
    at = ends[statistics.argmax()]
    return float(statistics.max()), float(numbers[at : at + 2].mean())


def _by_groups(scores: np.ndarray, groups: np.ndarray) -> float:
    """The statistic if the rows of a group err alike, as do those of one person."""
    sums = np.add.reduceat(scores, np.flatnonzero(np.diff(groups, prepend=-1)), 1)
    return float((np.square(sums.sum(1)) / (np.square(sums).sum(1) + 1)).sum())

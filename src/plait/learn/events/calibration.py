"""Making warnings come true as often as they say, by replaying the log that was fitted.

A real log is no Hawkes process: entities differ in how readily they answer, alarms repeat on
timers, and floods end abruptly. A log that does follow the model is left as it is.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from plait import progress
from plait.infer.events.history import EventHistory, Stream
from plait.infer.events.records import common_factors, readiness, track_record
from plait.infer.events.risk import GOALS_AT_ONCE, Risk
from plait.learn import settings
from plait.learn.events.curves import Cases, fitted_curves
from plait.model.hawkes import ANY, Hawkes

_SUREST = 1e-4  # no one moment may cost more than this chance would


def calibrated(hawkes: Hawkes, history: EventHistory, delays: tuple[float, ...]) -> Hawkes:
    """With its `prior_events`, and any `corrections` for horizons that span the rising `delays`."""
    doublings = round(np.log2(delays[-1] / delays[0]))
    horizons = delays[0] * 2.0 ** np.arange(doublings + 1)
    replay = _Replay(hawkes, history, horizons)
    priors = settings.LOG_PRIOR_EVENTS
    scores = [replay.score(p) - settings.LOG_WARNING_GAIN * (p != priors[0]) for p in priors]
    hawkes = replace(hawkes, prior_events=priors[np.argmax(scores)])
    corrections = fitted_curves(replay.cases(hawkes.prior_events))
    if corrections is None:
        return hawkes
    return replace(hawkes, horizons=tuple(horizons.tolist()), corrections=corrections)


class _Replay:
    """The process's hazards for every site at a sample of moments, and what followed."""

    def __init__(self, hawkes: Hawkes, history: EventHistory, horizons: np.ndarray) -> None:
        self.at = at = _moments(history)
        self.hawkes, self.horizons, sites = hawkes, horizons, range(len(hawkes.sites))
        self.records = np.stack([track_record(hawkes, history, site, at) for site in sites], 1)
        checks = at.times[:: len(at.times) // settings.LOG_RECORD_DELAYS + 1]
        common = np.array([common_factors(hawkes, history, site, checks) for site in sites])
        self.common = common[:, np.searchsorted(checks, at.times, "right") - 1]
        self.left = history[ANY].times[-1] - at.times
        self.since, self.gaps, self.until = np.stack([history.gaps(site, at) for site in sites], 1)
        self.memories = np.zeros((2, len(hawkes.excitations), len(at.times)), np.float32)
        for (i, term), place in product(enumerate(hawkes.excitations), (0, 1)):
            self.memories[place, i] = history.remaining_at(term.source, bool(place), term.rate, at)
        self.targets = [term.target for term in hawkes.excitations]
        self.direct = np.tile(self.targets, 2) == np.array(sites)[:, None]
        self.levels = hawkes.levels[:, at.entities].astype(np.float32)
        self.arrivals, self.responses = _responses(hawkes, horizons)

    def hazards(self, prior: float, positions: range) -> Iterator[np.ndarray]:
        """`(2, sites, moments)` within each of these horizons: the whole, and the triggered."""
        factors = readiness(prior, self.common, *self.records).astype(np.float32)
        weighed = (self.memories * factors[self.targets]).reshape(-1, factors.shape[1])
        for position in positions:
            progress.report("Checking warnings", position, len(self.horizons))
            # The first step of a cascade gets its site's factor, and the last step the goal's.
            response = self.responses[position]
            first, later = (response * self.direct) @ weighed, (response * ~self.direct) @ weighed
            daily = self.hawkes.mean_profiles(self.at.times, self.horizons[position]).T
            triggered = first + factors * later
            yield np.array([self.arrivals[position] @ (self.levels * daily) + triggered, triggered])

    def score(self, prior: float) -> float:
        """Over some shorter horizons; the longer ones mostly measure the spontaneous rates."""
        positions, total = range(len(self.horizons) // 2, -1, -4), 0.0
        for position, hazards in zip(positions, self.hazards(prior, positions), strict=True):
            risks = (-np.expm1(-hazards[0])).clip(_SUREST, 1 - _SUREST)
            horizon = self.horizons[position]
            given = np.where(self.until <= horizon, risks, 1 - risks)
            total += np.log(given).sum(0, dtype=float) @ (self.left >= horizon)
        return total / len(positions)

    def cases(self, prior: float) -> Cases:
        """Each band of each warning that was still open."""
        times, entities, _ = self.at
        late = times > np.quantile(times, 1 - settings.LOG_WARNING_HELD_OUT)
        cases = Cases(self.horizons, self.since, self.gaps, late)
        keys = entities * len(times) + np.arange(len(times))
        by_entity = np.sort(keys)
        start, before = 0.0, np.zeros((), np.float32)
        for band, hazards in enumerate(self.hazards(prior, range(len(self.horizons)))):
            end = self.horizons[band]
            # Warnings on one entity that overlap are about the same events, so share one vote.
            oldest = entities * len(times) + np.searchsorted(times, times - end)
            overlaps = np.searchsorted(by_entity, keys, "right") - np.searchsorted(
                by_entity, oldest
            )
            waiting = (self.until > start) & (self.left >= end)
            cases.add(band, hazards - before, waiting, self.until <= end, 1 / overlaps)
            start, before = end, hazards
        return cases


def _moments(history: EventHistory) -> Stream:
    """Just after a sample of events: on the event's entity, and on that of an earlier event."""
    times, entities, _ = history[ANY]
    rows = np.arange(0, len(times), len(times) // settings.LOG_WARNING_MOMENTS + 1)
    earlier = (rows - 2 ** (np.arange(len(rows)) % 14)).clip(0)
    pairs = np.unique(np.c_[times[np.r_[rows, rows]], entities[np.r_[rows, earlier]]], axis=0)
    return Stream(pairs[:, 0].copy(), pairs[:, 1].astype(np.int64), np.arange(len(pairs)))


def _responses(hawkes: Hawkes, horizons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By horizon and site, the hazard of a unit of each level, and of each memory in both places.

    One neighbour stands for them all, so the cost does not grow with the number of entities.
    """
    count = len(hawkes.sites)
    pair = replace(hawkes, entities=(0, 1), edges=np.array([[0, 1]]), levels=np.ones((count, 2)))
    arrivals = np.zeros((len(horizons), count, count), np.float32)
    memories = np.zeros((len(horizons), count, 2, len(hawkes.excitations)), np.float32)
    for first in range(0, count, GOALS_AT_ONCE):
        progress.report("Checking warnings", 0)
        sites = np.arange(first, min(first + GOALS_AT_ONCE, count))
        risk = Risk(pair, sites, np.zeros_like(sites), horizons)
        arrivals[:, sites] = risk.arrivals
        goals = sites.repeat(np.diff(risk.starts))
        memories[:, goals[:, None], risk.entities[:, None], risk.terms] = risk.coefficients
    return arrivals, memories.reshape(len(horizons), count, -1)

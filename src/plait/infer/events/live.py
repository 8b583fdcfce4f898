"""Following a log an event at a time: each event's trigger, and the risks that it raises."""

from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from plait.infer.events.corrections import chances_of, marks_for
from plait.infer.events.records import faded_span, panel, pooled, readiness
from plait.infer.events.risk import Risk
from plait.model.hawkes import ANY, Hawkes, columns_of, hours_of, peak_density

_CACHED_BYTES = 2**28
_NEVER = -1e290  # a time; infinity would make NaN of a rate of 0, and has no place in JSON


class Recollection(NamedTuple):
    """All that is kept of the past, with a row for each entity."""

    clocks: np.ndarray  # the time of its last event
    memories: np.ndarray  # (·, excitations) at that time
    # (·, sites) of each site's last event: its time, its row, its root's row, and its repeats
    times: np.ndarray
    rows: np.ndarray
    roots: np.ndarray
    counts: np.ndarray
    gaps: np.ndarray  # (·, sites) from the time of the event before that
    first_times: np.ndarray
    seen: np.ndarray  # (·, sites) its events, as its track record has them at its last event
    warned: np.ndarray  # (·, sites) the last time at which an alert stood, while it is open

    @classmethod
    def blank(cls, hawkes: Hawkes, entities: int) -> "Recollection":
        shape = entities, len(hawkes.sites)
        memories = np.zeros((entities, len(hawkes.excitations)))
        rows, roots, counts = (np.zeros(shape, np.int64) for _ in range(3))
        clocks, times = np.full(entities, _NEVER), np.full(shape, _NEVER)
        seen, warned = np.zeros(shape), times.copy()
        return cls(clocks, memories, times, rows, roots, counts, -times, -clocks, seen, warned)


class Trigger(NamedTuple):
    row: int  # -1 if the event was most probably spontaneous
    probability: float
    root: int


class Alert(NamedTuple):
    site: int
    entity: int
    chance: float
    cause: tuple[int, int, int] | None  # the site, entity and row that add most to the chance


class LiveLog:
    """`thresholds` has, for each site to warn of, the chance `within` the horizon that alerts."""

    def __init__(self, hawkes: Hawkes, thresholds: dict[int, float], within: float) -> None:
        self.hawkes, self.within = hawkes, within
        self.past = Recollection.blank(hawkes, len(hawkes.entities))
        self.watched, self.thresholds = (
            np.array([*thresholds], int),
            np.array([*thresholds.values()]),
        )
        source, target, neighbour, rate, self._weights = columns_of(hawkes.excitations)
        self._causes = np.array([t.source if t.is_cause else ANY for t in hawkes.excitations], int)
        self._sources, self._instant = source.astype(np.int64), rate == np.inf
        self._rates = np.where(self._instant, 0, rate)
        self._peaks = self._weights * peak_density(rate, hawkes.tick)
        sites = np.arange(len(hawkes.sites))[:, None]
        self._feeds = ((source == sites) | (source == ANY)) & ~self._instant
        self._into = [
            [np.flatnonzero((target == site) & (neighbour == place)) for place in (0, 1)]
            for site in range(len(hawkes.sites))
        ]
        self._targets, self._on_neighbour = target.astype(np.int64), neighbour > 0
        self._marks = marks_for(hawkes, within)
        self._spreads = bool(neighbour.any())
        self._children = self._weights[:, None] * (target[:, None] == sites.T)
        # Bytes, with 20 entities nearby.
        typical = 4 * 20 * len(self._marks) * max(len(thresholds) * len(source), 1)
        self._risk = lru_cache(max(_CACHED_BYTES // typical, 16))(self._solved)

    def add_entity(self, label: Hashable) -> int:
        self.hawkes = self.hawkes.with_entities([label])
        pairs = zip(self.past, Recollection.blank(self.hawkes, 1), strict=True)
        self.past = Recollection(*map(np.concatenate, pairs))
        return len(self.hawkes.entities) - 1

    def take(self, row: int, time: float, site: int, entity: int) -> tuple[Trigger, list[Alert]]:
        """An event that comes a little late counts as at its entity's last time.

        One that is later than the horizon shows a mistyped time, and its entity starts afresh.
        """
        past = self.past
        if time < past.clocks[entity] - self.within:
            for array, blank in zip(past, Recollection.blank(self.hawkes, 1), strict=True):
                array[entity] = blank[0]
        time = max(time, past.clocks[entity])
        trigger = self._trigger(row, time, site, entity)
        past.memories[entity] = self._faded(np.array([entity]), time)[0] + self._feeds[site]
        past.seen[entity] = self._seen(np.array([entity]), time)[0]
        past.clocks[entity], cell = time, (entity, site)
        past.seen[cell] += 1
        past.first_times[entity] = min(past.first_times[entity], time)
        if past.times[cell] < time:
            past.gaps[cell] = time - past.times[cell]
            past.times[cell], past.rows[cell], past.roots[cell] = time, row, trigger.root
            past.counts[cell] = 0
        past.counts[cell] += 1
        if not len(self.watched):
            return trigger, []
        places = [entity, *self._heard(entity, True).tolist()] if self._spreads else [entity]
        pairs = zip(places, self._factors(time, np.array(places)), strict=True)
        return trigger, [alert for pair in pairs for alert in self._alerts(time, *pair)]

    def _heard(self, entity: int, neighbour: bool) -> np.ndarray:
        starts, heard, _ = self.hawkes.reaches[neighbour]
        return heard[starts[entity] : starts[entity + 1]]

    def _faded(self, entities: np.ndarray, time: float) -> np.ndarray:
        ages = np.maximum(time - self.past.clocks[entities], 0)
        return self.past.memories[entities] * np.exp(-ages[:, None] * self._rates)

    def _seen(self, entities: np.ndarray, time: float) -> np.ndarray:
        ages = np.maximum(time - self.past.clocks[entities], 0)
        return self.past.seen[entities] * np.exp(-ages[:, None] * self.hawkes.record_rate)

    def _run_out(self, entities: np.ndarray, time: float) -> np.ndarray:
        """`(entities, excitations)` the source's events whose delays are over, as on record."""
        seen = self._seen(entities, time)
        every = np.where(self._sources == ANY, seen.sum(1)[:, None], seen[:, self._sources])
        return np.maximum(every - self._faded(entities, time), 0)

    def _factors(self, time: float, places: np.ndarray) -> np.ndarray:
        """`(places, sites)` from the track records."""
        hawkes = self.hawkes
        if not hawkes.record_rate:
            return np.ones((len(places), len(hawkes.sites)))
        entities = np.concatenate([places, panel(len(hawkes.entities))])
        run_out = self._run_out(entities, time)
        if self._spreads:
            positions, heard = hawkes.reaches[True].pairs(entities)
            heard, again = np.unique(heard, return_inverse=True)
            parts = self._run_out(heard, time) * hawkes.reaches[True].shares[heard, None]
            for term in np.flatnonzero(self._on_neighbour):
                run_out[:, term] = np.bincount(positions, parts[again, term], len(entities))
        spans = faded_span(time - self.past.first_times[entities], hawkes.record_rate)
        due = hawkes.levels[:, entities] * spans, (run_out @ self._children).T
        own, others = np.split(np.array([self._seen(entities, time).T, *due]), [len(places)], 2)
        return readiness(hawkes.prior_events, pooled(*others)[:, None], *own).T

    def _trigger(self, row: int, time: float, site: int, entity: int) -> Trigger:
        hawkes, past, tick = self.hawkes, self.past, self.hawkes.tick
        hour = hours_of(np.array([time]), hawkes.day)[0]
        total = background = hawkes.levels[site, entity] * hawkes.profiles[site, hour]
        best = (0.0, -1, row)
        for neighbour, terms in enumerate(self._into[site]):
            if not len(terms) or not len(heard := self._heard(entity, bool(neighbour))):
                continue
            sources, rates, instant = self._sources[terms], self._rates[terms], self._instant[terms]
            scales = hawkes.reaches[neighbour].shares[heard, None] * self._peaks[terms]
            gaps = np.maximum(time - past.times[heard][:, sources], 0)
            tied = (gaps == 0) * past.counts[heard][:, sources] * (sources != ANY)
            older = np.maximum(self._faded(heard, time)[:, terms] - tied, 0) * np.exp(rates * tick)
            parts = scales * np.where(instant, tied, older)
            causes = self._causes[terms]
            total, background = total + parts.sum(), background + parts[:, causes == ANY].sum()
            latest = scales * np.exp(-rates * np.maximum(gaps - tick, 0)) * ((gaps == 0) == instant)
            latest = latest @ ((causes[:, None] == causes) & (causes != ANY))
            place, term = divmod(int(latest.argmax()), len(terms))
            cell = heard[place], sources[term]
            best = max(best, (latest[place, term], int(past.rows[cell]), int(past.roots[cell])))
        rate, cause, root = best if best[0] > background else (background, -1, row)
        return Trigger(cause, min(float(rate / total), 1.0) if total else 1.0, root)

    def _solved(self, entity: int) -> Risk:
        return Risk(self.hawkes, self.watched, np.full_like(self.watched, entity), self._marks)

    def _alerts(self, time: float, entity: int, factors: np.ndarray) -> list[Alert]:
        """For the risks on `entity` that are over their bars, unless an alert for one is open.

        It stays open for the horizon after the risk was last seen over the bar, or until the site
        occurs and the risk is below it.
        """
        risk, past, watched = self._risk(entity), self.past, self.watched
        near, targets = risk.entities[: risk.starts[1]], self._targets[risk.terms]
        coefficients = risk.coefficients.reshape(len(self._marks), len(watched), len(near), -1)
        # The first step of a cascade gets its site's factor, and the last step the goal's.
        steps = np.where(targets == watched[:, None], 1, factors[targets]) * factors[watched, None]
        memories = self._faded(near, time)[:, risk.terms] * steps[:, None]
        triggered = np.einsum("hget,get->hg", coefficients, memories)
        hazards = np.array([risk.background(np.array([time]))[:, 0] + triggered, triggered])
        occurred, warned = past.times[entity, watched], past.warned[entity, watched]
        risks = chances_of(
            self.hawkes, hazards, watched, time - occurred, past.gaps[entity, watched]
        )
        high = risks >= self.thresholds
        past.warned[entity, watched] = np.where(
            high, time, np.where(occurred >= warned, _NEVER, warned)
        )
        alerts = []
        for goal in np.flatnonzero(high & (time - warned > self.within)):
            by_site = self._causes[risk.terms, None] == np.arange(len(self.hawkes.sites))
            parts = (coefficients[-1, goal] * memories[goal]) @ by_site
            place, cause = np.unravel_index(parts.argmax(), parts.shape)
            found = int(cause), int(near[place]), int(self.past.rows[near[place], cause])
            alert = Alert(int(self.watched[goal]), entity, float(risks[goal]), None)
            alerts.append(alert._replace(cause=found) if parts.max() > 0 else alert)
        return alerts

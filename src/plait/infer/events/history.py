"""A log in order of time, and what each event remembers of those before it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from plait.kernels.events import fading_memories
from plait.model.hawkes import ANY, Reach, peak_density


class Stream(NamedTuple):
    """Some events, in order of time."""

    times: np.ndarray
    entities: np.ndarray
    rows: np.ndarray  # their positions in the log

    @classmethod
    def of_all(cls, times: np.ndarray, entities: np.ndarray) -> "Stream":
        """Each of the sorted `times` on each of `entities`, as moments that have no rows."""
        return cls(times.repeat(len(entities)), np.tile(entities, len(times)), np.arange(0))


class EventHistory:
    """`history[site]` is that site's stream, and `history[ANY]` has every event."""

    def __init__(
        self,
        times: np.ndarray,
        sites: np.ndarray,
        entities: np.ndarray,
        site_count: int,
        reaches: tuple[Reach, Reach],
        tick: float,
    ) -> None:
        """A site numbered `site_count` is one that the model lacks, and is in no stream."""
        self.rows = len(times)
        order = np.lexsort((entities, times))  # so that the order of the rows changes no sum
        order = order[sites[order] < site_count]
        by_site = order[np.argsort(sites[order], stable=True)]
        parts = np.split(by_site, np.bincount(sites, minlength=site_count).cumsum()[:-1])
        self._streams = [Stream(times[rows], entities[rows], rows) for rows in [*parts, order]]
        self.site_count, self.entity_count = site_count, len(reaches[0].shares)
        self.reaches, self.tick = reaches, tick
        self.memo: dict[tuple[int, int, float], tuple[float, float]] = {}
        self.ladder_scales: dict[tuple[int, int], np.ndarray] = {}
        self.surges: dict[int, np.ndarray] = {}  # the densities of those that a fit allows for
        self._heard = [
            [np.count_nonzero(reach.shares[stream.entities]) for reach in reaches]
            for stream in self._streams
        ]

    def __getitem__(self, site: int) -> Stream:
        return self._streams[-1 if site == ANY else site]

    def heard_count(self, site: int, neighbour: int) -> float:
        """How many of a site's events some entity hears."""
        return float(self._heard[-1 if site == ANY else site][neighbour])

    @cached_property
    def first_times(self) -> np.ndarray:
        """Of each entity's first event; infinite if it has none."""
        times = np.full(self.entity_count, np.inf)
        np.minimum.at(times, self[ANY].entities, self[ANY].times)
        return times

    @cached_property
    def entity_shares(self) -> np.ndarray:
        """Of all the events."""
        return np.bincount(self[ANY].entities, minlength=self.entity_count) / self.rows

    def remaining_at(self, source: int, neighbour: int, rate: float, at: Stream) -> np.ndarray:
        """How many of the source's delays have yet to run out, on average, at each moment.

        Events at the moment itself are counted.
        """
        out, stream = np.zeros((2, len(at.times))), self[source]
        if rate < np.inf:
            fading_memories(
                stream.times, stream.entities, np.nextafter(at.times, np.inf), at.entities,
                *self.reaches[neighbour], float(rate), 0.0, np.zeros((self.entity_count, 3)), out,
            )  # fmt: skip
        return out[0]

    def gaps(self, site: int, at: Stream) -> np.ndarray:
        """`(3, moments)` on each moment's entity, or infinity where there is no such event.

        They are the time since the site's last event, the gap before that, and the wait for the
        next. Events at one time count as one.
        """
        stream = self[site]
        order = np.argsort(stream.entities, stable=True)
        times, entities = stream.times[order], stream.entities[order]
        first = np.diff(entities, prepend=-1) != 0
        new = first | (np.diff(times, prepend=-np.inf) != 0)
        size, order, times, entities = len(order) + 1, order[new], times[new], entities[new]
        later = np.searchsorted(stream.times, at.times, "right")
        following = np.searchsorted(entities * size + order, at.entities * size + later)
        before = np.r_[np.where(first[new], np.inf, np.diff(times, prepend=0)), np.inf]
        times, entities, last = np.r_[times, np.inf], np.r_[entities, -1], following - 1
        spans = at.times - times[last], before[last], times[following] - at.times
        return np.where(entities[[last, last, following]] == at.entities, spans, np.inf)

    def memories(
        self, source: int, neighbour: int, rate: float, at: Stream, scales: int = 1
    ) -> np.ndarray:
        """`(scales + 1, events)`, as `fading_memories` describes."""
        out, stream = np.zeros((scales + 1, len(at.times))), self[source]
        fading_memories(
            stream.times, stream.entities, at.times, at.entities, *self.reaches[neighbour],
            float(rate), float(self.tick), np.zeros((self.entity_count, scales + 2)), out,
        )  # fmt: skip
        return out

    def response(self, source: int, neighbour: int, rate: float, at: Stream) -> np.ndarray:
        """At each event, the rate that an excitation of weight 1 adds."""
        if rate == np.inf:
            return self.simultaneous(source, neighbour, at) / self.tick
        return self.memories(source, neighbour, rate, at)[0] * peak_density(rate, self.tick)

    def simultaneous(self, source: int, neighbour: int, at: Stream) -> np.ndarray:
        """For each event, the shares of the source's events that it hears in its own tick."""
        if not self.tick:
            return np.zeros(len(at.times))
        # Half a tick later, a memory that fades this fast holds those and nothing else.
        later = at._replace(times=at.times + self.tick / 2)
        return self.memories(source, neighbour, 200 / self.tick, later)[0]

    def latest(
        self, source: int, neighbour: int, at: Stream, same_tick: bool = False
    ) -> tuple[np.ndarray, ...]:
        """The source's last earlier event on each entity that an event hears, if it has one.

        Returns the event's position in `at`, the source's row, the gap between them, and its
        share. With `same_tick`, the sources are those at the event's own time.
        """
        stream, reach = self[source], self.reaches[neighbour]
        events, heard = reach.pairs(at.entities)
        size = len(stream.times) + 1
        order = np.argsort(stream.entities, stable=True)
        keys = (stream.entities * size + np.searchsorted(stream.times, stream.times))[order]
        before = np.searchsorted(stream.times, at.times, "right" if same_tick else "left")
        ends = np.searchsorted(keys, heard * size + before[events])
        found = np.flatnonzero(np.r_[-1, keys // size][ends] == heard)
        if same_tick:
            found = found[stream.times[order[ends[found] - 1]] == at.times[events[found]]]
        events, ends = events[found], ends[found]
        chosen = order[np.searchsorted(keys, keys)[ends - 1]]  # the first, if the row is repeated
        gaps = at.times[events] - stream.times[chosen]
        return events, stream.rows[chosen], gaps, reach.shares[heard[found]]

"""A Hawkes process on a graph of entities: the arrays behind a model of a log."""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from plait.ragged import runs, starts_of

ANY = -1  # as a source: every site alike, which stands for a busy spell and is no link
HOURS = 24
# Log hazards at which warnings are corrected, closer where the chance changes most.
HAZARD_KNOTS = (-7.0, -5.0, -4.0, -3.0, -2.5, -2.0, -1.5, -1.0, -0.5, 0.0, 1.0, 2.0)
# The goal's last gap is far from over, nearly, over in the band, just, or long over.
TIMER_KNOTS = 5


def curve_knots(horizons: int) -> tuple[int, ...]:
    """How many knots each curve has: over the hazard, its triggered part, the age and the timer."""
    return len(HAZARD_KNOTS), len(HAZARD_KNOTS), horizons, TIMER_KNOTS


class Reach(NamedTuple):
    """Entity `e` hears `heard[starts[e] : starts[e + 1]]`, each of them with its own share."""

    starts: np.ndarray
    heard: np.ndarray
    shares: np.ndarray  # (entities,) an event's effect is split evenly among those that hear it

    def pairs(self, entities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Positions in `entities`, each once for every entity that it hears; and those."""
        counts = self.starts[entities + 1] - self.starts[entities]
        heard = self.heard[runs(self.starts[entities], counts)]
        return np.repeat(np.arange(len(entities)), counts), heard


def reaches(entities: int, edges: np.ndarray) -> tuple[Reach, Reach]:
    """Each entity hearing itself, and hearing its neighbours. `edges` has each pair once."""
    listeners, heard = np.r_[edges, edges[:, ::-1]].T
    degrees = np.bincount(listeners, minlength=entities)
    shares = np.divide(1, degrees, out=np.zeros(entities), where=degrees > 0)
    return (
        Reach(np.arange(entities + 1), np.arange(entities), np.ones(entities)),
        Reach(starts_of(degrees), heard[np.lexsort((heard, listeners))], shares),
    )


class Excitation(NamedTuple):
    """Each event of `source` triggers `weight` events of `target`, on average."""

    source: int
    target: int
    neighbour: bool  # on a neighbouring entity, rather than on its own
    rate: float  # of the exponential delay; infinite for the same tick
    weight: float
    coincides: bool = False  # as on a shared timetable: it helps a forecast, and is no cause

    @property
    def is_cause(self) -> bool:
        return self.source != ANY and not self.coincides

    @property
    def is_link(self) -> bool:
        return self.is_cause and self.source != self.target


def columns_of(excitations: Sequence[Excitation]) -> np.ndarray:
    """Their sources, targets, places, rates and weights."""
    return np.reshape([term[:5] for term in excitations], (-1, 5)).T


def peak_density(rate: np.ndarray | float, tick: float) -> np.ndarray:
    """The density of a delay of one tick. On a clock that ticks, delays are geometric."""
    return -np.expm1(-np.asarray(rate) * tick) / tick if tick else np.asarray(rate)


def mean_delay(rate: float, tick: float) -> float:
    return 0.0 if rate == np.inf else float(1 / peak_density(rate, tick))


def acyclic(links: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The links that may act within a tick: each, in order, unless it would close a cycle."""
    kept: list[tuple[int, int]] = []
    size = max(map(max, links), default=0) + 1
    leads_to = np.eye(size, dtype=bool)
    for source, target in links:
        if source != ANY and not leads_to[target, source]:
            kept.append((source, target))
            leads_to[leads_to[:, source]] |= leads_to[target]
    return kept


def hours_of(times: np.ndarray, day: float) -> np.ndarray:
    """Which 24th of a day each time is in; 0 if there is no `day`."""
    if not day:
        return np.zeros(len(times), np.int64)
    return (times // (day / HOURS)).astype(np.int64) % HOURS


def time_by_hour(start: ArrayLike, end: ArrayLike, day: float, cycle: int = 1) -> np.ndarray:
    """How much of each stretch of time falls in each hour of a `cycle` of days, on a last axis."""
    bounds, hour = np.array([start, end])[..., None], day / HOURS
    if not day:
        return np.eye(1, HOURS)[0] * (bounds[1] - bounds[0])
    cycles, rest = np.divmod(bounds, cycle * day)
    partly = np.minimum(np.maximum(rest / hour - np.arange(cycle * HOURS), 0), 1)
    return (cycles[1] - cycles[0] + partly[1] - partly[0]) * hour


@dataclass(frozen=True, eq=False)
class Hawkes:
    """A site's rate on an entity is its level times its daily profile, plus the excitations."""

    sites: tuple[Hashable, ...]
    entities: tuple[Hashable, ...]
    edges: np.ndarray  # (·, 2) positions of neighbouring entities
    levels: np.ndarray  # (sites, entities) spontaneous events in a unit of time
    profiles: np.ndarray  # (sites, HOURS) factors on the levels
    excitations: tuple[Excitation, ...]
    day: float  # in the log's units, or 0 if it shows no daily cycle
    tick: float  # the resolution of the log's clock, or 0
    horizons: tuple[float, ...] = ()  # rising, and none if warnings need no correction
    # (sites, horizons, knots) log odds added in the band that ends at each horizon. The knots are
    # those of `curve_knots`, end to end; the age's are at the horizons.
    corrections: np.ndarray = field(default_factory=lambda: np.zeros(0))
    record_rate: float = 0.0  # at which an entity's track record fades, or 0 if none is kept
    prior_events: float = 1.0  # how many events of a track record the shared links are worth

    @cached_property
    def reaches(self) -> tuple[Reach, Reach]:
        return reaches(len(self.entities), self.edges)

    @cached_property
    def by_target(self) -> list[list[Excitation]]:
        grouped: list[list[Excitation]] = [[] for _ in self.sites]
        for excitation in self.excitations:
            grouped[excitation.target].append(excitation)
        return grouped

    def mean_profiles(self, times: np.ndarray, within: np.ndarray | float) -> np.ndarray:
        """Of each site, on a last axis, over the span `within` after each of `times`."""
        starts, spans = np.broadcast_arrays(times + self.tick, within)
        return time_by_hour(starts, starts + spans, self.day) / spans[..., None] @ self.profiles.T

    def with_entities(self, new: list[Hashable]) -> "Hawkes":
        """With further entities, which have the mean levels and no neighbours."""
        means = self.levels.mean(1, keepdims=True).repeat(len(new), 1)
        return replace(
            self, entities=(*self.entities, *new), levels=np.hstack([self.levels, means])
        )

    def fingerprint(self) -> str:
        """Of all that a memory of the past depends on."""
        terms = [(int(t.source), float(t.rate)) for t in self.excitations]
        parts = self.sites, self.entities, terms, float(self.record_rate)
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]

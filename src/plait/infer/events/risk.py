"""The chance that a site occurs on an entity within a horizon, cascades included.

Future events that nothing yet to come has triggered arrive as a Poisson process, and each starts a
cascade of its own. So the chance of no occurrence is `exp(-hazard)`, where the hazard counts the
arrivals whose cascade reaches the goal in time. That is linear in the present memories, with
coefficients that solve the branching process's backward equation, once for each goal.
"""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from plait import progress
from plait.infer.events.corrections import chances_of, marks_for
from plait.infer.events.history import EventHistory, Stream
from plait.infer.events.records import common_factors, readiness, track_record
from plait.model.hawkes import ANY, Hawkes, columns_of
from plait.ragged import owners, starts_of

_MAX_HOPS = 3  # a cascade over more neighbours than this is left out
_MAX_NEARBY = 500  # entities; the hop that would pass this is left out, unless it is the first
_GROWTH = 1.25  # of the steps in time, which start well below the shortest delay
GOALS_AT_ONCE = 128


class Risk:
    """For goals, which are pairs of a site and an entity.

    Goal `g` depends on `entities[starts[g] : starts[g + 1]]`, which are its places. `coefficients`
    is `(horizons, places, terms)`, where `terms` are positions among the excitations.
    """

    def __init__(
        self, hawkes: Hawkes, sites: np.ndarray, entities: np.ndarray, horizons: np.ndarray
    ) -> None:
        self.hawkes, self.horizons = hawkes, horizons
        self.terms = _upstream(hawkes, set(sites.tolist()))
        excitations = [hawkes.excitations[i] for i in self.terms]
        source, target, neighbour, rate, weight = columns_of(excitations)
        near = _nearby(hawkes, entities, _MAX_HOPS if neighbour.any() else 0)
        self.starts, self.entities, goal = near.indptr, near.indices, owners(near.indptr)
        mean_over_neighbours = _neighbour_means(hawkes, goal, self.entities)
        is_goal = np.flatnonzero(self.entities == entities[goal]), sites
        count = len(hawkes.sites)
        offspring = weight[:, None] * (
            (source[:, None] == np.arange(count)) | (source == ANY)[:, None]
        )
        picks = target.astype(np.int64) + count * neighbour.astype(np.int64)

        def reaches_goal(children: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """By place and site, that an event is or starts the goal; and by term, its child."""
            reached = -np.expm1(-children @ offspring)
            reached[is_goal] = 1
            return reached, np.hstack([reached, mean_over_neighbours @ reached])[:, picks]

        def advanced(state: tuple[np.ndarray, ...], step: float) -> tuple[np.ndarray, ...]:
            """Exact for a child's chance that is linear over the step, however short the delay."""
            delayed, integral, before, child = state
            decay, mean = np.exp(-rate * step), -np.expm1(-rate * step) / (rate * step)
            known = delayed * decay + child * (mean - decay)
            for _ in range(2):
                reached, child = reaches_goal(known + child * (1 - mean))
            integral = integral + (before + reached) * (step / 2)
            return known + child * (1 - mean), integral, reached, child

        waiting = np.zeros((len(goal), len(excitations)))
        state: tuple[np.ndarray, ...]
        state = waiting, np.zeros((len(goal), count)), *reaches_goal(waiting)
        self.coefficients = np.empty((len(horizons), *waiting.shape), np.float32)
        # Spontaneous arrivals of each site that reach the goal, at the day's mean rate.
        self.arrivals = np.empty((len(horizons), len(sites), count))
        # The steps do not depend on the horizons, so no longer one can come out lower.
        now, following = 0.0, 0.25 / rate[rate < np.inf].max(initial=1e-300)
        for position in np.argsort(horizons):
            while following < horizons[position]:
                state = advanced(state, following - now)
                now, following = following, following * _GROWTH
            delayed, integral, *_ = advanced(state, horizons[position] - now)
            self.coefficients[position] = delayed * weight
            arrivals = integral * hawkes.levels.T[self.entities]
            self.arrivals[position] = np.add.reduceat(arrivals, self.starts[:-1])

    def background(self, times: np.ndarray) -> np.ndarray:
        """`(horizons, times, goals)` hazards from the spontaneous events to come."""
        daily = self.hawkes.mean_profiles(times, self.horizons[:, None])
        return daily @ self.arrivals.swapaxes(1, 2)

    def from_memory(self, column: int, history: EventHistory, times: np.ndarray) -> np.ndarray:
        """`(horizons, times, goals)` hazards from the events so far, through one of the terms."""
        term = self.hawkes.excitations[self.terms[column]]
        nearby, spread = self._spread
        at = Stream.of_all(times, nearby)
        remaining = history.remaining_at(term.source, False, term.rate, at)
        spread.data = self.coefficients[..., column].ravel()
        hazards = spread @ remaining.reshape(len(times), len(nearby)).T
        return hazards.reshape(*self.arrivals.shape[:2], len(times)).swapaxes(1, 2)

    @cached_property
    def _spread(self) -> tuple[np.ndarray, csr_array]:
        """The entities of all the places, and a matrix from them to each horizon and goal."""
        nearby, positions = np.unique(self.entities, return_inverse=True)
        columns = np.tile(positions, len(self.horizons))
        starts = starts_of(np.tile(np.diff(self.starts), len(self.horizons)))
        return nearby, csr_array((np.ones(len(columns)), columns, starts))


def risks_within(
    hawkes: Hawkes,
    history: EventHistory,
    sites: np.ndarray,
    entities: np.ndarray,
    within: float,
    times: np.ndarray,
) -> np.ndarray:
    """`(times, goals)`, each from the events up to its time."""
    order, chances = np.argsort(times), np.empty((len(times), len(sites)))
    times, marks = times[order], marks_for(hawkes, within)
    factors = np.ones((len(hawkes.sites), *chances.shape), np.float32)
    past, at = np.empty((2, *chances.shape)), Stream.of_all(times, entities)
    stepped = {hawkes.excitations[i].target for i in _upstream(hawkes, set(sites.tolist()))}
    for site in stepped if hawkes.record_rate else ():
        common = common_factors(hawkes, history, site, times).repeat(len(sites))
        record = track_record(hawkes, history, site, at)
        factors[site] = readiness(hawkes.prior_events, common, *record).reshape(chances.shape)
    for site in np.unique(sites).tolist():
        gaps = history.gaps(site, Stream.of_all(times, entities[sites == site]))[:2]
        past[..., sites == site] = gaps.reshape(2, len(times), (sites == site).sum())
    for first in range(0, len(sites), GOALS_AT_ONCE):
        progress.report("Following cascades", first, len(sites))
        goals = np.arange(first, min(first + GOALS_AT_ONCE, len(sites)))
        risk = Risk(hawkes, sites[goals], entities[goals], marks)
        triggered = np.zeros((len(marks), len(times), len(goals)))
        last_step = factors[sites[goals], :, goals].T
        for column, position in enumerate(risk.terms.tolist()):
            # The first step of a cascade gets its site's factor, and the last step the goal's.
            target = hawkes.excitations[position].target
            first_step = np.where(sites[goals] == target, 1, factors[target][:, goals])
            triggered += risk.from_memory(column, history, times) * (first_step * last_step)
        hazards = np.array([risk.background(times) + triggered, triggered])
        chances[order[:, None], goals] = chances_of(
            hawkes, hazards, sites[goals], *past[..., goals]
        )
    return chances


def _upstream(hawkes: Hawkes, sites: set[int]) -> np.ndarray:
    """The excitations from which a cascade can reach these sites."""
    while True:
        terms = [i for i, term in enumerate(hawkes.excitations) if {term.target, ANY} & sites]
        if (sources := {hawkes.excitations[i].source for i in terms}) <= sites:
            return np.array(terms, np.int64)
        sites = sites | sources


def _nearby(hawkes: Hawkes, entities: np.ndarray, hops: int) -> csr_array:
    """A row for each of `entities`, which marks those within so many hops of it."""
    starts, heard, _ = hawkes.reaches[True]
    size, count = len(hawkes.entities), len(entities)
    adjacency = csr_array((np.ones(len(heard)), heard, starts), (size, size))
    near = csr_array((np.ones(count), entities, np.arange(count + 1)), (count, size))
    for hop in range(hops):
        wider = near @ adjacency
        fits = (np.diff(wider.indptr) <= _MAX_NEARBY) | (hop == 0)
        near = csr_array(near + wider * fits[:, None])
    near.eliminate_zeros()
    near.sort_indices()
    return near


def _neighbour_means(hawkes: Hawkes, goals: np.ndarray, entities: np.ndarray) -> csr_array:
    """The matrix that averages over each place's neighbours, for the same goal."""
    reach, size = hawkes.reaches[True], len(hawkes.entities)
    keys, (places, heard) = goals * size + entities, reach.pairs(entities)
    wanted = goals[places] * size + heard
    found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    inside = keys[found] == wanted
    shares = reach.shares[entities[places[inside]]]
    return csr_array((shares, (places[inside], found[inside])), (len(keys), len(keys)))

"""Surges: rises in all sites' rates that no one source explains, and which the tests allow for.

A term for one has the source `ANY`, and its kind as its `place`. Its densities are
`(rungs, rows)`, for the ladder and the log's rows, and integrate to 1 over time and entities.
"""

import numpy as np

from plait.infer.events.history import EventHistory
from plait.model.hawkes import ANY, peak_density, reaches

FLOOD = 2  # a dense run of events on one entity
STORM = 3  # more events on all entities together: a working week, or an outage upstream


def flood_densities(history: EventHistory, ladder: np.ndarray) -> np.ndarray:
    """By the square of the entity's memory of any event, in which a lone cascade hardly counts."""
    events, tick = history[ANY], history.tick
    memories = history.memories(ANY, False, ladder[0], events, len(ladder))[:-1]
    # The events add this to the square, which then fades at twice the rate.
    jumps = 2 * np.exp(-ladder * tick) * memories.sum(1)
    jumps += history.simultaneous(ANY, False, events).clip(1).sum()
    memories *= memories * (peak_density(2 * ladder, tick) / jumps)[:, None]
    return _by_row(memories, events.rows)


def storm_densities(history: EventHistory, ladder: np.ndarray) -> np.ndarray:
    """By the other entities' events on both sides in time, shared out as the events are.

    Looking ahead too follows a sudden start, which a memory lags behind.
    """
    times, entities, rows = history[ANY]
    densities, others = np.zeros((len(ladder), len(rows))), 1 - history.entity_shares
    for sign in 1, -1:
        for places, weight in (np.zeros_like(entities), 1), (entities, -1):
            alone = reaches(places.max() + 1, np.zeros((0, 2), np.int64))
            seen = EventHistory(sign * times, 0 * places, places, 1, alone, history.tick)
            memories = seen.memories(ANY, False, ladder[0], seen[ANY], len(ladder))[:-1]
            densities[:, seen[ANY].rows] += weight * memories
    total = 2 * len(rows) * (history.entity_shares @ others)
    densities = densities.clip(0) * peak_density(ladder, history.tick)[:, None] / total
    return _by_row(densities * history.entity_shares[entities], rows)


def _by_row(densities: np.ndarray, rows: np.ndarray) -> np.ndarray:
    placed = np.empty(densities.shape, np.float32)
    placed[:, rows] = densities
    return placed

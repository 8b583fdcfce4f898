"""Which earlier event triggered each event of a log."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from plait import progress
from plait.infer.events.history import EventHistory, Stream
from plait.model.hawkes import Excitation, Hawkes, hours_of, peak_density

_PAIRS_AT_ONCE = 4_000_000  # of an event and a neighbour, so that a hub needs no more memory


def likeliest_triggers(hawkes: Hawkes, history: EventHistory) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the row that most probably triggered it, or -1; and that probability.

    An event's chance of being the trigger is its share of the rate. Memories only fade, so of one
    site's events on one entity, the latest has the largest share.
    """
    causes, probabilities = np.full(history.rows, -1), np.ones(history.rows)
    for site, at in _pieces(history):
        progress.report("Finding causes", site, len(hawkes.sites))
        excitations = hawkes.by_target[site]
        best = (
            hawkes.levels[site, at.entities] * hawkes.profiles[site, hours_of(at.times, hawkes.day)]
        )
        groups: dict[tuple[int, bool, bool], list[Excitation]] = {}
        for term in excitations:
            if term.is_cause:
                key = term.source, term.neighbour, term.rate == np.inf
                groups.setdefault(key, []).append(term)
        triggered = np.zeros(len(best))
        for term in excitations:  # a busy spell or a timetable counts as spontaneous
            rate = triggered if term.is_cause else best
            rate += term.weight * history.response(term.source, term.neighbour, term.rate, at)
        total, rows = best + triggered, np.full(len(best), -1)
        for (source, neighbour, same_tick), terms in groups.items():
            events, sources, gaps, shares = history.latest(source, neighbour, at, same_tick)
            rates = shares * sum(_rate_after(term, gaps, hawkes.tick) for term in terms)
            order = np.flatnonzero(rates > best[events])
            order = order[np.lexsort((-rates[order], events[order]))]
            winners = order[np.diff(events[order], prepend=-1) > 0]
            best[events[winners]], rows[events[winners]] = rates[winners], sources[winners]
        causes[at.rows] = rows
        probabilities[at.rows] = np.divide(best, total, out=np.ones(len(best)), where=total > 0)
    return causes, probabilities.clip(0, 1)


def _pieces(history: EventHistory) -> Iterator[tuple[int, Stream]]:
    degrees = np.diff(history.reaches[True].starts)
    for site in range(history.site_count):
        stream = history[site]
        cuts = np.flatnonzero(np.diff(degrees[stream.entities].cumsum() // _PAIRS_AT_ONCE)) + 1
        for piece in zip(*(np.split(array, cuts) for array in stream), strict=True):
            yield site, Stream(*piece)


def _rate_after(term: Excitation, gaps: np.ndarray, tick: float) -> np.ndarray:
    if term.rate == np.inf:
        return np.full(len(gaps), term.weight / tick)
    return term.weight * peak_density(term.rate, tick) * np.exp(-term.rate * (gaps - tick).clip(0))


def roots_of(causes: np.ndarray) -> np.ndarray:
    """The spontaneous row at the head of each row's chain, by pointer doubling."""
    roots = np.where(causes < 0, np.arange(len(causes)), causes)
    while ((higher := roots[roots]) != roots).any():
        roots = higher
    return roots


def ranked_incidents(
    roots: np.ndarray, sites: np.ndarray, entities: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each incident's root and size, largest first, and then by their numbers of events.

    A site on one entity counts once, so that an alarm which flaps is no large incident.
    """
    cells = pd.factorize(sites.astype(np.int64) * (entities.max() + 1) + entities)[0]
    sizes = np.bincount(pd.unique(cells * len(roots) + roots) % len(roots))
    heads = np.flatnonzero(sizes)
    heads = heads[np.lexsort((-np.bincount(roots)[heads], -sizes[heads]))]
    return heads, sizes[heads]

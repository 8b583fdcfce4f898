"""An entity's track record: how many events of a site it has had, against how many were due.

The links are shared, but entities differ in how readily they answer. The record gives a factor for
that, so a flood that has failed to set a site off stops warning of it. The entities together give
the factor's prior mean, so warnings follow a link that weakens or grows everywhere.
"""

import numpy as np

from plait.infer.events.history import EventHistory, Stream
from plait.model.hawkes import Hawkes

_PANEL = 128  # entities, which give the common factor to a few percent
# The common factor's prior is worth this many events, and so is one entity at most: a flood on one
# says little of the others.
_COMMON_EVENTS = 10.0


def track_record(
    hawkes: Hawkes, history: EventHistory, site: int, at: Stream
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The events seen, and the spontaneous and the triggered ones due, up to and at each moment."""
    fading = hawkes.record_rate
    triggered = np.zeros(len(at.times))
    spontaneous = hawkes.levels[site, at.entities] * faded_span(
        at.times - history.first_times[at.entities], fading
    )
    for source, _, neighbour, rate, weight, _ in hawkes.by_target[site]:
        every, waiting = (history.remaining_at(source, neighbour, r, at) for r in (fading, rate))
        triggered += weight * (every - waiting).clip(0)
    return history.remaining_at(site, False, fading, at), spontaneous, triggered


def panel(entities: int) -> np.ndarray:
    """The entities whose records stand for all."""
    return np.arange(0, entities, -(-entities // _PANEL))


def common_factors(
    hawkes: Hawkes, history: EventHistory, site: int, times: np.ndarray
) -> np.ndarray:
    """`pooled` over the panel, at each of the sorted `times`."""
    entities = panel(len(hawkes.entities))
    record = track_record(hawkes, history, site, Stream.of_all(times, entities))
    return pooled(*np.reshape(record, (3, len(times), len(entities))))


def pooled(seen: np.ndarray, spontaneous: np.ndarray, triggered: np.ndarray) -> np.ndarray:
    """The factor that the records of the entities on the last axis have in common."""
    weight = _signal_share(spontaneous, triggered)
    due = weight * triggered
    # Twice the due and three more is beyond chance, and so is that entity's own.
    excess = np.minimum(weight * (seen - spontaneous), 2 * due + 3)
    say = _COMMON_EVENTS / (_COMMON_EVENTS + due)
    return (_COMMON_EVENTS + (say * excess).sum(-1).clip(0)) / (
        _COMMON_EVENTS + (say * due).sum(-1)
    )


def readiness(
    prior: float,
    common: np.ndarray,
    seen: np.ndarray,
    spontaneous: np.ndarray,
    triggered: np.ndarray,
) -> np.ndarray:
    """The factor on the triggered events, whose prior has mean `common` and `prior` events' worth.

    This is the gamma-Poisson posterior mean if none are spontaneous. Otherwise those are noise,
    and it is the best linear estimate.
    """
    weight = _signal_share(spontaneous, triggered)
    excess = weight * np.maximum(seen - spontaneous, 0)
    return (prior * common + excess) / (prior + weight * triggered)


def _signal_share(spontaneous: np.ndarray, triggered: np.ndarray) -> np.ndarray:
    return (triggered + 1e-9) / (triggered + spontaneous + 1e-9)


def faded_span(span: np.ndarray, rate: float) -> np.ndarray:
    """The length of a stretch of time that ends now, with its past fading at `rate`."""
    return -np.expm1(-rate * np.maximum(span, 0)) / rate

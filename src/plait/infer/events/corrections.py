"""From the process's own hazards to the chance that is given, as in discrete-time survival.

The model's `horizons` cut the future into bands. Each band has a chance of the goal given that it
has not yet come, whose log odds are the process's plus four learned curves: over the band's
hazard, over its triggered part, over the time since the goal last occurred, and over whether a
timer would be due. Bands only add, so a longer horizon is never less sure.
"""

import numpy as np

from plait.model.hawkes import HAZARD_KNOTS, TIMER_KNOTS, Hawkes, curve_knots

_TIMER_JITTER = 0.1  # a timer repeats its last gap to within this share; polls and queues delay it
_MOST_HAZARD = 4.0  # a chance of 98%; more would only be the Poisson law, which no replay can check


def marks_for(hawkes: Hawkes, within: float) -> np.ndarray:
    """The ends of the bands that `within` reaches into, and then `within`."""
    return np.array([*hawkes.horizons[: np.searchsorted(hawkes.horizons, within) + 1], within])


def log_odds(hazards: np.ndarray) -> np.ndarray:
    return np.log(np.expm1(hazards.clip(1e-30, _MOST_HAZARD)))


def places_of(
    horizons: tuple[float, ...],
    bands: np.ndarray | int,
    hazards: np.ndarray,
    ages: np.ndarray,
    gaps: np.ndarray,
) -> list[np.ndarray]:
    """Positions along the knots of each curve.

    `hazards` holds the bands' whole hazards, and then their triggered parts. `ages` are the times
    since the goal's last event, and `gaps` from the event before to that.
    """
    ends, log_horizons = np.array([0, *horizons]), np.log(horizons)
    by_hazards = np.interp(np.log(hazards.clip(1e-30)), HAZARD_KNOTS, np.arange(len(HAZARD_KNOTS)))
    by_age = np.interp(np.log(ages.clip(horizons[0])), log_horizons, np.arange(len(horizons)))
    # From not yet due, through due within the band, to overdue.
    at_start, at_end = (
        (((ages.clip(max=1e30) + ends[end]) / gaps.clip(1e-30) - 1) / _TIMER_JITTER).clip(-1, 1)
        for end in (bands, bands + 1)
    )
    return [*by_hazards, by_age, (TIMER_KNOTS - 1) * (at_start + at_end + 2) / 4]


def knot_weights(horizons: int, places: list[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
    """The knots on either side of each place, with their weights.

    These fade with the hazard, since the fit knows rare events' rates better than a replay does.
    The age fades with the triggered part, as it mostly tells whether a trigger is spent.
    """
    whole, triggered = np.minimum(places[:2], 1)
    fadings, pairs = (whole, triggered, triggered, whole), []
    starts = np.cumsum([0, *curve_knots(horizons)[:-1]])
    for start, place, fading in zip(starts, places, fadings, strict=True):
        below, above = start + np.floor(place), start + np.ceil(place)
        pairs += [(below, fading * (1 - place % 1)), (above, fading * (place % 1))]
    return [(knots.astype(np.int64), weights) for knots, weights in pairs]


def chances_of(
    hawkes: Hawkes, hazards: np.ndarray, sites: np.ndarray, ages: np.ndarray, gaps: np.ndarray
) -> np.ndarray:
    """`hazards` is `(2, marks, ..., goals)`. It, `ages` and `gaps` are as for `places_of`."""
    ends, asked = hazards[0, :-1], hazards[0, -1]
    if not hawkes.horizons:
        return -np.expm1(-asked)
    parts = np.maximum(np.diff(hazards[:, :-1], axis=1, prepend=0), 1e-30)
    bands, odds = np.arange(len(ends)).reshape(-1, *[1] * asked.ndim), log_odds(parts[0])
    places = places_of(hawkes.horizons, bands, parts, ages, gaps)
    for knots, weights in knot_weights(len(hawkes.horizons), places):
        odds += weights * hawkes.corrections[sites, bands, knots]
    passed = (1 - (ends - asked) / parts[0]).clip(0, 1)
    beyond = np.maximum(asked - ends[-1], 0)
    return -np.expm1(-(passed * np.logaddexp(0, odds)).sum(0) - beyond)

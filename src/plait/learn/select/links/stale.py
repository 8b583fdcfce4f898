"""Cells that were filled in between a site's readings: with the last one, or along a line."""

import numpy as np

from plait.data.coded import Coded
from plait.learn import settings
from plait.ragged import places_within

_STRAIGHT = 1e-3  # of a step: a bend that six printed digits can leave


def stale_cells(table: Coded) -> np.ndarray:
    """A `(sites, rows)` mask."""
    schema, follows = table.schema, places_within(np.diff(table.starts)) > 0
    codes = np.ascontiguousarray(table.codes.T)
    pairs, repeats = np.zeros((2, *codes.shape), bool)
    pairs[:, 1:] = follows[1:] & (codes[:, 1:] >= 0) & (codes[:, :-1] >= 0)
    repeats[:, 1:] = codes[:, 1:] == codes[:, :-1]
    for site, name in enumerate(schema.sites):
        if (numbers := table.numbers.get(name)) is not None:
            repeats[site, 1:] = numbers[1:] == numbers[:-1]
    repeats &= pairs
    changes, stale = pairs & ~repeats, np.zeros_like(pairs)
    held = np.count_nonzero(repeats, 1) >= settings.STALE_SHARE * table.rows
    successive = np.count_nonzero(changes[:, 1:] & changes[:, :-1], 1)
    paced = successive <= (1 - settings.ON_THE_BEAT) * np.count_nonzero(changes, 1)
    for site in np.flatnonzero(held & ~schema.is_input & ~schema.is_trait).tolist():
        numbers = table.numbers.get(schema.sites[site])
        between = _between_polls(changes[site], codes[site], table.starts) if paced[site] else None
        if between is not None:
            stale[site] = repeats[site] & between
        elif numbers is not None:
            steps = np.abs(np.diff(numbers))[changes[site, 1:]]
            stale[site] = repeats[site] & _never_ties(numbers[repeats[site]], steps)
    for site in np.flatnonzero(~schema.is_input & ~schema.is_trait).tolist():
        if (numbers := table.numbers.get(schema.sites[site])) is not None:
            stale[site, 1:-1] |= _interpolated(numbers, changes[site])
    return stale


def _interpolated(numbers: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """A mask of the inner rows that lie on a straight line between two readings."""
    steps, inner = np.diff(numbers), changes[1:-1] & changes[2:]
    bends = np.abs(np.diff(steps))
    straight = inner & (bends < _STRAIGHT * np.abs(steps[1:]))
    if np.count_nonzero(straight) < settings.STALE_SHARE * len(numbers):
        return np.zeros_like(straight)
    return straight & _never_ties(numbers[1:-1][straight], bends[inner & ~straight])


def _between_polls(changes: np.ndarray, codes: np.ndarray, starts: np.ndarray) -> np.ndarray | None:
    """A mask of the rows off the beat, if a site changes only on every so many steps."""
    rows = np.flatnonzero(changes)
    sequences = starts.searchsorted(rows, "right")
    gaps = np.diff(rows)[np.diff(sequences) == 0]
    if len(gaps) < settings.FEWEST_POLLS:
        return None
    lengths, counts = np.unique(gaps, return_counts=True)
    periods = np.arange(2, settings.HORIZON + 1)
    fitting = (lengths % periods[:, None] == 0) @ counts >= settings.ON_THE_BEAT * len(gaps)
    if not fitting.any():
        return None
    # Among many statuses a poll seldom finds no change, but a timetable also keeps their order.
    moves = np.unique(codes[rows - 1] * (codes.max() + 1) + codes[rows])
    in_order = len(moves) <= settings.TIMETABLE_MOVES * len(np.unique(codes[rows]))
    if len(lengths) < settings.FEWEST_HOLDS and in_order:
        return None
    # Each change sets the beat anew, since a poller may slip.
    every = np.arange(len(changes))
    own, last = starts.searchsorted(every, "right"), (rows.searchsorted(every, "right") - 1).clip(0)
    nearest = np.where(sequences[last] == own, last, np.minimum(last + 1, len(rows) - 1))
    return (every - rows[nearest]) % periods[fitting][-1] != 0


def _never_ties(repeated: np.ndarray, steps: np.ndarray) -> bool:
    """Whether numbers repeat briefly, and far more often than rounding or a floor explains."""
    if len(repeated) > settings.LONGEST_HOLD * len(steps):
        return False
    # A reading with no change is about as common as one with the smallest change.
    ties = np.count_nonzero(steps < 1.5 * steps.min())
    floor = np.unique(repeated, return_counts=True)[1].max()
    return bool(max(ties, floor) < settings.STALE_SHARE * len(repeated))

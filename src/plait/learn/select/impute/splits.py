"""Rules such as "the lamp is on above this light level", which fixed knots would miss."""

from typing import NamedTuple

import numpy as np

from plait.learn.select.impute.context import Context, sides_of
from plait.learn.select.impute.scores import MOST_STATUSES

_SERIES = 3  # the most relevant, that are split
_MOST_POINTS = 200  # that are tried for many statuses, of which no one split says much
_FEWEST_CELLS = 200  # to go by
_PRIOR_CELLS = 4.0  # that each side borrows from the column's frequencies


class Split(NamedTuple):
    """A series at the point that best parts a column's statuses, found without the cell's fold."""

    sides: np.ndarray  # (cells,) from -1/2 to 1/2
    logs: np.ndarray  # (statuses, cells): how many times more common each status is on that side


def best_splits(context: Context, counts: np.ndarray) -> list[Split]:
    """For the `(statuses, practice cells)` counts."""
    if counts.shape[1] < _FEWEST_CELLS:
        return []
    present = context.others_at(context.holes.rows, _SERIES)
    series = zip(present, context.vagueness, strict=False)
    outcomes = (np.arange(len(counts), dtype=np.float32) @ counts).astype(np.int64), len(counts)
    return [_split(values, vague, context.holes.folds, *outcomes) for values, vague in series]


def _split(
    values: np.ndarray, vague: np.ndarray, folds: np.ndarray, codes: np.ndarray, statuses: int
) -> Split:
    order = np.argsort(values[: len(codes)])
    ordered, size = values[order], folds.max() + 1
    ends = np.flatnonzero(np.diff(ordered, append=np.inf))  # of runs of equal values
    if statuses > MOST_STATUSES:
        ends = ends[::-1][:: len(ends) // _MOST_POINTS + 1][::-1]
    runs = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=-1))
    places = (folds[order] * statuses + codes[order]) * len(ends) + runs
    # (folds, statuses, runs). NumPy accumulates whole numbers ten times as fast as floats.
    held = np.bincount(places, minlength=size * statuses * len(ends))
    held = held.reshape(size, statuses, -1).cumsum(2, np.int32)
    below = (held.sum(0, np.int32) - held).astype(np.float32)
    left, totals = below.sum(1), below[..., -1:]
    usual = (totals + 0.5) / (totals + 0.5).sum(1, keepdims=True)
    excess = usual * left[:, None]
    excess -= below
    gains = np.einsum("fkc,fkc->fc", excess, excess) / ((left + 1) * (left[:, -1:] - left + 1))
    best = gains.argmax(1)
    points = (ordered[ends[best]] + ordered.take(ends[best] + 1, mode="clip")) / 2
    sides = sides_of(values - points[folds], vague, np.zeros(1))[0]
    lower, totals, usual = below[np.arange(size), :, best].T, totals[..., 0].T, usual[..., 0].T
    low, high = (
        ((seen / usual + _PRIOR_CELLS) / (seen.sum(0) + _PRIOR_CELLS)).take(folds, 1)
        for seen in (lower, totals - lower)
    )
    return Split(sides, np.log(low * (0.5 - sides) + high * (0.5 + sides)))

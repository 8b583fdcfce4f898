"""Look-up tables of a column's statuses by the other columns, for what no curve describes."""

from itertools import combinations

import numpy as np

from plait.learn import settings
from plait.learn.select.impute.context import Context

_CANDIDATES, _PAIRED = 6, 4  # of the most relevant series, alone and in pairs
_CELLS_A_BIN, _MOST_BINS = 30, 64  # a share is then known to a tenth
_PRIOR_CELLS = 4.0  # that a bin borrows from the other experts


def lookup_expert(context: Context, counts: np.ndarray, logs: np.ndarray) -> np.ndarray | None:
    """A correction to `(statuses, cells)` logs: observed over expected counts in a cell's bin.

    The bins are of the series, or the pair of them, that does best on held-out folds.
    """
    holes, practice = context.holes, context.holes.practice
    bins = min(counts.shape[1] // _CELLS_A_BIN, _MOST_BINS)
    if bins < 8 or not len(context.others):
        return None
    present, side = context.others_at(holes.rows, _CANDIDATES), int(np.sqrt(bins))
    places = (np.arange(1, bins) * counts.shape[1]) // bins
    fine = [np.sort(line[practice])[places].searchsorted(line) for line in present]
    coarse = [line * side // bins for line in fine[:_PAIRED]]
    keys = fine + [first * side + second for first, second in combinations(coarse, 2)]
    expected, folds = np.exp(logs[:, practice]), len(holes.bounds)
    best, most, lines = None, 0.0, np.concatenate([counts, expected], dtype=np.float64)
    for key in keys:
        cells = holes.folds * bins + key
        tables = np.array([np.bincount(cells[practice], line, folds * bins) for line in lines])
        tables = tables.reshape(2, len(counts), folds, bins)
        seen, due = tables.sum(2, keepdims=True) - tables + _PRIOR_CELLS / len(counts)
        shifts = np.log((seen / due).astype(np.float32)).reshape(len(counts), -1)
        # A score test of the shifts, whose sums over cells are the tables' but for one term.
        means = np.einsum("kc,kc->c", shifts.take(cells[practice], 1), expected)
        gradient = np.vdot(shifts, tables[0]) - means.sum()
        hessian = np.vdot(np.square(shifts), tables[1]) - means @ means + 1
        if gradient > 0 and (gain := gradient**2 / hessian / 2) > most:
            best, most = shifts.take(cells, 1), gain
    return best if most > settings.FILL_CHANCE_GAIN else None

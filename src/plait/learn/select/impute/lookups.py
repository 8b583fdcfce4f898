"""Look-up tables of a column's statuses by the other columns, for what no curve describes."""

from itertools import combinations

import numpy as np

from plait.learn import settings
from plait.learn.select.impute.context import Context
from plait.learn.select.impute.holes import Holes
from plait.learn.select.impute.scores import MOST_STATUSES

_CANDIDATES, _PAIRED = 6, 4  # of the most relevant series, alone and in pairs
_CELLS_A_BIN, _MOST_BINS = 30, 64  # a share is then known to a tenth
_PRIOR_CELLS = 4.0  # that a bin borrows from the other experts


def series_keys(context: Context) -> list[np.ndarray]:
    """Each cell's bin of the most relevant series, and of pairs of them."""
    holes, cells = context.holes, context.holes.bounds[-1]
    bins = min(cells // _CELLS_A_BIN, _MOST_BINS)
    if bins < 8 or not len(context.others):
        return []
    present, side = context.others_at(holes.rows, _CANDIDATES), int(np.sqrt(bins))
    places = (np.arange(1, bins) * cells) // bins
    fine = [np.sort(line[holes.practice])[places].searchsorted(line) for line in present]
    coarse = [line * side // bins for line in fine[:_PAIRED]]
    return fine + [first * side + second for first, second in combinations(coarse, 2)]


def lookup_expert(
    holes: Holes, keys: list[np.ndarray], counts: np.ndarray, logs: np.ndarray
) -> np.ndarray | None:
    """A correction to `(statuses, cells)` logs: observed over expected counts in a cell's bin.

    The bins are by the key that does best on held-out folds.
    """
    size, practice = len(counts), holes.practice
    lines = np.concatenate([counts, np.exp(logs[:, practice])], dtype=np.float32)
    lines = np.ascontiguousarray(lines.T) if size > MOST_STATUSES else lines.T
    best, most, expected = None, 0.0, lines[:, size:]
    # Of many statuses, a bin may rule most out, or merely favour one. Laplace's prior suits that.
    priors = [_PRIOR_CELLS / size, *[1.0] * (size > MOST_STATUSES)]
    for key in keys:
        tables, cells = holes.sums_by(key, lines)
        others = (tables.sum(0) - tables).reshape(-1, 2 * size)
        tables = tables.reshape(others.shape)
        for prior in priors:
            shifts = np.log((others[:, :size] + prior) / (others[:, size:] + prior))
            # A score test of the shifts, whose sums over cells are the tables' but for one term.
            taken = shifts.astype(np.float32, copy=False).take(cells[practice], 0)
            means = np.einsum("ck,ck->c", taken, expected)
            gradient = (shifts * tables[:, :size]).sum() - means.sum()
            hessian = (np.square(shifts) * tables[:, size:]).sum() - means @ means + 1
            if gradient > 0 and (gain := gradient**2 / hessian / 2) > most:
                best, most = (shifts, cells), gain
    return best[0].T.take(best[1], 1) if best and most > settings.FILL_CHANCE_GAIN else None

"""Steps at which several numbers jump to new levels, and stay there.

A spline for drift rounds such a step off, and what it leaves is shared. So the table is read as a
panel, with a sequence between each two jumps.
"""

import numpy as np
from scipy.ndimage import correlate1d, maximum_filter1d
from scipy.special import chdtri

from plait.learn import settings
from plait.learn.regression.screening import principal_axes

_ORDINARY = 3.0  # standard errors; a score past this may be a jump's, and is no measure of noise
_ROUNDS = 3  # each finds the jumps that a larger one nearby had hidden


def shared_jumps(news: np.ndarray, persistence: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The first rows at new levels, from `(sites, rows)` numbers less that share of their last."""
    reach, lasting = settings.JUMP_REACH, 1 - persistence[:, None]
    offsets = np.arange(-reach, reach + 1)
    # A step adds all of itself to the news at once, and afterwards the part that the past forgets.
    shapes = np.where(offsets == 0, 1, lasting * (offsets > 0))
    news, weights = news * known, known.astype(np.float64)

    def sums(values: np.ndarray, kernels: np.ndarray) -> np.ndarray:
        pairs = zip(values, kernels, strict=True)
        return np.array([correlate1d(row, kernel, mode="constant") for row, kernel in pairs])

    flat = np.ones_like(shapes)
    means = sums(weights, shapes) / np.maximum(sums(weights, flat), 1)
    information = np.maximum(sums(weights, shapes**2) - means * sums(weights, shapes), 1e-3)
    level, found = settings.BASELINE_LEVEL / news.shape[1], []
    for _ in range(_ROUNDS):
        sizes = (sums(news, shapes) - means * sums(news, flat)) / information
        squares = np.square(sizes) * information
        # Most rows hold no jump, and so give the scale.
        usual = [np.median(row[seen]) for row, seen in zip(squares, known, strict=True)]
        squares *= chdtri(1, 0.5) / (np.array(usual)[:, None] + 1e-30)
        # Shocks that the sites share make large totals commoner.
        scores = np.sign(sizes) * np.sqrt(squares).clip(max=_ORDINARY)
        shared = max(principal_axes(scores, 1)[0][0] - 1, 0)
        bar, totals = chdtri(len(news) - 1, level) + shared * chdtri(1, level), squares.sum(0)
        peaks = totals == maximum_filter1d(totals, 2 * reach + 1)
        rows = np.flatnonzero(peaks & (totals - squares.max(0) > bar))  # one site's fools no test
        if not len(rows):
            break
        found += rows.tolist()
        jumps = np.zeros_like(sizes)
        jumps[:, rows] = sizes[:, rows]
        news = news - (persistence[:, None] * jumps + lasting * jumps.cumsum(1)) * known
    return np.unique(np.array(found, np.int64))

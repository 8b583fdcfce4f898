"""Links with a long delay, which lie beyond the lags that every site is offered."""

from collections.abc import Sequence

import numpy as np

from plait.learn.settings import HORIZON
from plait.model.history import History

_OPERATIONS = 2e9  # of the scan, which reads fewer rows of a wide table to stay within this
_FEWEST_ROWS = 200
_CLEAR = 6.0  # standard errors: chance gives that once in 500 million pairs and lags
_PEAK = 1.5  # times the pair's correlation at any short lag, which a shared cycle would match
_MOST = 100


def long_delays(
    history: History, sites: Sequence[int], rows: np.ndarray, nearest: int
) -> list[tuple[int, int]]:
    """Each `(source, lag)` from lag `nearest` on at which a site's surprises echo in another's."""
    widths = [history.size(site) - 1 for site in sites]
    rows = rows[history.positions[rows] > HORIZON]
    rows = rows[: int(_OPERATIONS / (4 * HORIZON * max(sum(widths), 1) ** 2))]
    if len(sites) < 2 or len(rows) < _FEWEST_ROWS or nearest > HORIZON:
        return []
    values = np.concatenate([history.statuses(site)[:, : rows[-1] + 1] for site in sites])
    before, now = values[:, :-1], values[:, 1:]
    slopes = (before * now).sum(1) / (np.square(before).sum(1) + 1e-9)
    surprises = np.ascontiguousarray((now - slopes[:, None] * before).T)
    surprises -= surprises.mean(0)
    targets = surprises[rows - 1]
    sizes = np.sqrt(np.square(targets).sum(0)) + 1e-9
    plain = np.outer(sizes, sizes) / np.float32(np.sqrt(len(rows)))
    (near, far), lags = np.zeros((2, *plain.shape), np.float32), np.zeros(plain.shape, np.int64)
    for lag in range(HORIZON + 1):
        sources = surprises[rows - 1 - lag]
        products = abs(sources.T @ targets)
        scores = products / plain
        if lag < nearest:
            np.maximum(near, scores, out=near)
        elif scores.max() > _CLEAR:
            # Two rare changes that happen to fall together have a larger error than that.
            scores = products / np.maximum(
                plain, np.sqrt(np.square(sources).T @ np.square(targets))
            )
            lags[scores > far] = lag
            np.maximum(far, scores, out=far)
    owners = np.repeat(sites, widths)
    far[(owners[:, None] == owners) | (far < _PEAK * near)] = 0
    pairs = sorted(map(tuple, np.argwhere(far > _CLEAR)), key=lambda pair: -far[pair])
    return list(dict.fromkeys((int(owners[pair[0]]), int(lags[pair])) for pair in pairs))[:_MOST]

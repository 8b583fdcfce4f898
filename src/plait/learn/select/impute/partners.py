"""Relations that the draft misses: after many steps, along a curve, or between many statuses."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from plait.learn import settings
from plait.learn.regression.ridge import inverse_root, with_ridge
from plait.learn.regression.screening import normal_score
from plait.learn.select.impute.scores import MOST_STATUSES
from plait.model.history import History, contrasts
from plait.ragged import pieces, starts_of

_MOST = 4  # that a column reads
_ROWS, _CELLS = (1000, 10_000), 3_000_000  # that are read
_WORK = 5e4  # products for each cell, which take about a microsecond
_CURVES = 3  # cosines of a number's rank, and the fewest contrasts of statuses
_CLEAR = 1.5  # standard errors beyond the best that chance gives among the candidates
_LEAST = 0.15  # the correlation that is worth reading
_PEAK = 1.5  # times that within a step, which in a shared cycle is as high


class Partner(NamedTuple):
    site: int
    steps: int  # later, at which it is read


class Partners:
    """Tests of independence between the sites' surprises, at every delay."""

    def __init__(self, history: History) -> None:
        sites = range(len(history.table.schema.sites))
        longest = int(history.positions.max()) // settings.STEPS_PER_LAG
        self._reach = max(min(settings.HORIZON, longest), 1)
        width = max(int(np.sqrt(_WORK / len(sites) / (2 * self._reach + 1))), _CURVES)
        rows = int(np.clip(_CELLS // len(sites), *_ROWS))
        blocks = [_surprises(history, site, width, rows) for site in sites]
        self._lines, self._widths = np.concatenate(blocks), np.array(list(map(len, blocks)))
        self._blocks = pieces(self._lines, starts_of(self._widths))
        self._labelled = np.array([not history.has_numbers(site) for site in sites])
        seen = np.array([np.count_nonzero(np.bincount(history.codes(s) + 1)[1:]) for s in sites])
        self._lumped = self._labelled & (seen > MOST_STATUSES)

    def of(self, site: int, relevant: np.ndarray, curved: int) -> list[Partner]:
        """The closest, given the sites whose series it reads, and how many of those as curves."""
        own, widths, reach = self._blocks[site], self._widths, self._reach
        if not 0 < len(own) < len(self._lines):
            return []
        # In a wide table, only the relevant sites are tried at long delays.
        near = int(np.clip(_WORK / len(own) / len(self._lines) // 2, 1, reach))
        sizes = np.zeros((2 * reach + 1, len(widths)))
        sizes[reach - near : reach + near + 1] = _sizes(own, self._lines, widths, near)
        if near < reach:
            some = np.unique(relevant[relevant < len(widths)])
            lines = np.concatenate([own[:0], *(self._blocks[other] for other in some)])
            sizes[:, some] = _sizes(own, lines, widths[some], reach)
        sizes[:, site] = 0
        dof, rows = len(own) * widths, np.count_nonzero(own[0]) + 1
        sizes -= dof / rows
        within = sizes[reach - 1 : reach + 2].max(0)
        missed = ~np.isin(np.arange(len(widths)), relevant[:curved]) & (2 * within > within.max())
        missed |= self._lumped | (self._labelled & self._lumped[site])
        wanted = sizes > _PEAK**2 * within
        wanted[reach - 1 : reach + 2] = missed
        at, of = (wanted := wanted & (sizes > _LEAST**2)).nonzero()
        scores = normal_score(rows * sizes[at, of] + dof[of], dof[of])
        wanted[at, of] = scores > np.sqrt(2 * np.log(sizes.size)) + _CLEAR
        if not wanted.any():
            return []
        # A number is read at one delay, since its neighbours are read with it.
        wanted &= self._labelled | (sizes == np.where(wanted, sizes, 0).max(0))
        delays, sites = wanted.nonzero()
        best = np.argsort(-sizes[wanted], kind="stable")[:_MOST]
        return list(map(Partner, sites[best].tolist(), (delays[best] - reach).tolist()))


def _sizes(own: np.ndarray, lines: np.ndarray, widths: np.ndarray, reach: int) -> np.ndarray:
    """`(delays, sites)`: the sum of the squared correlations between own lines and each site's."""
    rows, delays = own.shape[1], 2 * reach + 1
    windows = sliding_window_view(np.pad(own, ((0, 0), (reach, reach))), rows, 1)[:, ::-1]
    squares = np.square(windows.reshape(-1, rows) @ lines.T).reshape(len(own), delays, len(lines))
    sizes = np.zeros((delays, len(widths)))
    sizes[:, widths > 0] = np.add.reduceat(squares.sum(0), starts_of(widths)[:-1][widths > 0], 1)
    return sizes


def _surprises(history: History, site: int, width: int, rows: int) -> np.ndarray:
    """Orthonormal lines: what the last step leaves unexplained of a few contrasts, bounded."""
    codes = history.codes(site)[:rows]
    known, seen = codes >= 0, np.flatnonzero(np.bincount(codes + 1)[1:])
    if len(seen) < 2:
        return np.zeros((0, len(codes)), np.float32)
    if history.has_numbers(site):
        numbers = history.given(site)[:rows]
        ordered = np.sort(numbers[known])
        ranks = ordered.searchsorted(numbers) + ordered.searchsorted(numbers, "right")
        angles = np.arange(1, _CURVES + 1)[:, None] * ranks * (np.pi / 2 / len(ordered))
        lines = np.cos(angles, dtype=np.float32)
    else:
        lines = contrasts(len(seen)).T[:width].take(seen.searchsorted(codes), 1)
    lines -= (lines @ known / np.count_nonzero(known))[:, None]
    lines *= known
    before = lines[:, :-1] * (history.positions[1:rows] > 0) * known[1:]
    slopes = np.vecdot(before, lines[:, 1:]) / (np.vecdot(before, before) + 1e-9)
    slopes = slopes.clip(-1, 1)[:, None]
    # After a hole, a slow line's level is no surprise.
    lines[:, 1:] = np.where(before, lines[:, 1:] - slopes * before, (1 - slopes**2) * lines[:, 1:])
    lines[:, :1] *= 1 - slopes**2
    lines = np.tanh(lines / (3 * np.abs(lines).sum(1, keepdims=True) / known.sum() + 1e-9))
    lines -= known * (lines @ known / np.count_nonzero(known))[:, None]
    gram = (lines @ lines.T).astype(np.float64)
    return (inverse_root(with_ridge(gram, 1e-3 * gram.diagonal() + 1e-9)) @ lines).astype(
        np.float32
    )

"""Columns that tell of each other by statuses too many for the draft, as a sensor and its spare."""

import numpy as np

from plait.data.coded import Coded
from plait.learn.select.impute.context import shifted
from plait.learn.select.impute.holes import Holes
from plait.learn.select.impute.scores import MOST_STATUSES

_MOST = 4  # that a column reads
_STEPS = np.arange(-3, 4)  # later, at which they are sought
_PAIRS, _COMPARISONS = (300, 4000), 2e6  # of rows, and of cells while those are enough
_NEIGHBOURS = 8  # rows of its own status that each is paired with, at most
_CLEAR = 1.0  # standard errors beyond the best that chance gives among the candidates


class Partners:
    """For a table, and the `(sites, rows)` folds of its practice holes."""

    def __init__(self, table: Coded, folds: np.ndarray, positions: np.ndarray) -> None:
        schema, codes = table.schema, table.codes
        self._codes, self._labels = codes, schema.statuses
        self._folds, self._positions = folds, positions
        self._numbers = [table.numbers.get(name) for name in schema.sites]
        labelled = np.array([numbers is None for numbers in self._numbers])
        counts = [np.bincount(column + 1)[1:] for column in codes.T]
        self._many = labelled & np.array([np.count_nonzero(c) > MOST_STATUSES for c in counts])
        self._chances = np.array([np.square(c / max(c.sum(), 1)).sum() for c in counts])
        self._labelled = labelled

    def statuses(self, site: int, holes: Holes) -> np.ndarray:
        """`(partners, cells)`: their statuses as each hole could see them, or -1.

        A label that the site has too gets the site's code, and any other a higher one.
        """
        found = []
        for other, steps in self._best(site):
            rows, folds = shifted(self._positions, holes.rows, steps), self._folds[other]
            codes = self._codes[rows, other]
            if np.array_equal(folds, self._folds[site]):  # the two columns fail together
                codes[holes.practice][(folds[rows] == holes.folds)[holes.practice]] = -1
            labels = list(dict.fromkeys([*self._labels[site], *self._labels[other]]))
            found.append(np.array([*map(labels.index, self._labels[other]), -1])[codes])
        return np.array(found, np.int64).reshape(-1, len(holes.rows))

    def _best(self, site: int) -> list[tuple[int, int]]:
        """Sites and steps, by how often two rows with the same status agree in theirs too."""
        offered = (self._labelled if self._many[site] else self._many).copy()
        offered[site] = False
        if not len(others := np.flatnonzero(offered)):
            return []
        wanted = int(np.clip(_COMPARISONS / len(others) / len(_STEPS), *_PAIRS))
        pairs = _alike(self._codes[:, site], self._numbers[site], wanted)
        chances = self._chances[others]
        scores = np.empty((len(_STEPS), len(others)))
        for score, steps in zip(scores, _STEPS.tolist(), strict=True):
            rows = shifted(self._positions, pairs, steps)
            first, second = self._codes.take(rows, 0).take(others, 2)
            known = (first >= 0) & (second >= 0)
            expected = chances * known.sum(0)
            score[:] = 2 * (np.sqrt((known & (first == second)).sum(0)) - np.sqrt(expected))
        scores /= np.sqrt(1 - chances + 1e-9)
        least = np.sqrt(2 * np.log(scores.size)) + _CLEAR
        best = np.argsort(-scores, None, kind="stable")[:_MOST]
        places = np.divmod(best[scores.flat[best] > least], len(others))
        return list(zip(others[places[1]].tolist(), _STEPS[places[0]].tolist(), strict=True))


def _alike(codes: np.ndarray, numbers: np.ndarray | None, wanted: int) -> np.ndarray:
    """`(2, pairs)` of rows that have the same status, and are neighbours by any numbers."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(codes >= 0))[:wanted]
    rows = rows[(codes if numbers is None else numbers)[rows].argsort(kind="stable")]
    gaps = range(1, min(wanted // max(len(rows), 1), _NEIGHBOURS) + 1)
    pairs = np.hstack([[rows[:-gap], rows[gap:]] for gap in gaps])
    return pairs[:, codes[pairs[0]] == codes[pairs[1]]]

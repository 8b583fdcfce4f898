"""Features side by side, as the design matrix of a regression."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from plait.model.features import Feature
from plait.model.history import History, Rows, history_of
from plait.ragged import pieces, starts_of


@dataclass(frozen=True, eq=False)
class Design:
    features: tuple[Feature, ...]
    matrix: np.ndarray  # (rows, columns) float32, column-major, with no intercept and no NaN
    starts: np.ndarray  # feature `i` has columns `starts[i] : starts[i + 1]`

    @property
    def widths(self) -> np.ndarray:
        return np.diff(self.starts)

    def split(self, values: np.ndarray) -> dict[Feature, np.ndarray]:
        """Each feature's part of an array whose last axis runs over the columns."""
        return dict(zip(self.features, pieces(values, self.starts, values.ndim - 1), strict=True))


def make_design(
    table: Rows | History, features: Iterable[Feature], rows: np.ndarray | slice = slice(None)
) -> Design:
    """The features at some rows of a table. A `History` shares its work among designs."""
    history, features = history_of(table), tuple(features)
    blocks = [_at(feature.values(history), rows) for feature in features]
    nothing = _at(np.zeros((0, history.rows), np.float32), rows)
    starts = starts_of([len(block) for block in blocks])
    return Design(features, np.concatenate([nothing, *blocks]).T, starts)


def _at(values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
    if isinstance(rows, slice):
        return values[:, rows]
    return values.compress(rows, 1) if rows.dtype == bool else values.take(rows, 1)

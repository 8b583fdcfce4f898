"""A first estimate of every hole, real or for practice, from a Gaussian autoregression."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from plait.learn.executors import spread
from plait.learn.regression.autoregression import AutoregressionLearner
from plait.learn.regression.ridge import inverse_root, with_ridge
from plait.threads import serial_blas

MAX_LAGS = 24
_GROUP = 40  # series in one autoregression, whose fit costs the fourth power of their number
# Many statuses or holes make groups dear, and then they shrink as far as this. On real tables of
# statuses, that costs under 1% of the log-loss.
_LEAST_GROUP = 17
_LEAST_IN_OUTAGES = (
    8  # where most holes are whole rows, and so no other series is known beside them
)
_CELL_COST, _LEAST_CELLS = 3e3, 1e5  # nanoseconds for a cell of the table, and as if it had so many
_HOLE_COST = 3  # nanoseconds, in all solves, for each pair of the holes in a hole's window
_EQUATION_COST = 0.5  # and in all M-steps, for the cube of the window
_WINDOW = 48  # series times lags, when plait chooses the lags
_LAGS = 2, 4
_THREADED_CELLS = 10_000  # with fewer, threads would only queue for the interpreter
_RIDGE = 0.05  # keeps near copies from taking all of each other's relevance
_SAMPLE = 20_000  # rows, from which series are compared


@dataclass(frozen=True, eq=False)
class Draft:
    """`(series, folds + 1, rows)`: the table as it is filled with each fold hidden, then none."""

    means: np.ndarray
    deviations: np.ndarray


def make_draft(
    scores: np.ndarray,
    folds: np.ndarray,
    count: int,
    calendar: np.ndarray,
    positions: np.ndarray,
    lags: int | None,
    cells: int,
    executor: Any,
) -> Draft:
    """For the `(series, rows)` scores of a table of so many `cells`, and their folds, of which
    the first `count` are used."""
    size = _group_size(scores, lags or _LAGS[0], cells)
    if size < min(len(scores), _GROUP):  # what smaller groups save is not spent on more lags
        lags = lags or _LAGS[0]
    groups = _groups(scores, size)
    work = partial(_completions, count, calendar.T, positions, lags)
    items = [(scores[group].T.copy(), folds[group].T) for group in groups]
    if len(items) == 1:
        results = [work(items[0])]
    else:
        results = spread(work, items, executor, "Relating the columns")
    both = np.empty((2, len(scores), count + 1, len(positions)), np.float32)
    for group, result in zip(groups, results, strict=True):
        both[:, group] = result
    return Draft(*both)


def _group_size(scores: np.ndarray, lags: int, cells: int) -> int:
    most = min(_GROUP, 4 * _GROUP // (lags + 1))
    shares = np.isnan(scores).sum(0) / max(len(scores), 1)
    in_outages = 2 * np.count_nonzero(shares == 1) > shares.sum()
    sizes = np.arange(min(_LEAST_IN_OUTAGES if in_outages else _LEAST_GROUP, most), most + 1)
    nearby = np.convolve(shares, np.ones(lags + 1))[: len(shares)]
    costs = (
        _HOLE_COST * (shares @ nearby**2) * sizes**2 + _EQUATION_COST * (sizes * (lags + 1)) ** 3
    )
    affordable = len(scores) * costs <= _CELL_COST * max(cells, _LEAST_CELLS)
    return int(sizes.max(initial=sizes[0], where=affordable))


@serial_blas()
def _completions(
    count: int,
    calendar: np.ndarray,
    positions: np.ndarray,
    lags: int | None,
    item: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    scores, folds = item
    lags = lags or int(np.clip(_WINDOW // scores.shape[1], *_LAGS))
    model = AutoregressionLearner(scores, calendar, positions, max(min(lags, positions.max()), 1))
    both = np.empty((2, scores.shape[1], count + 1, len(scores)), np.float32)

    def complete(fold: int) -> None:
        means, deviations = model.complete(folds == fold if fold < count else None)
        both[0, :, fold], both[1, :, fold] = means.T, deviations.T

    spread(complete, range(count + 1), None, "Drafting", scores.size >= _THREADED_CELLS)
    return both


def _groups(scores: np.ndarray, most: int) -> list[np.ndarray]:
    """Series that go together, each group grown from the best connected series that is left."""
    if len(scores) <= most:
        return [np.arange(len(scores))][: len(scores)]
    units = _unit_rows(np.nan_to_num(scores[:, :_SAMPLE]))
    likeness = np.square(np.square(units @ units.T))
    size, groups = -(-len(scores) // -(-len(scores) // most)), []
    left, ties = np.ones(len(scores), bool), likeness.sum(0)
    while left.any():
        pull, group = ties * 1e-9, []
        for _ in range(min(size, left.sum())):
            group.append(np.where(left, pull, -1).argmax())
            left[group[-1]] = False
            pull += likeness[group[-1]]
        ties -= likeness[group].sum(0)
        groups.append(np.sort(group))
    return groups


def _unit_rows(series: np.ndarray) -> np.ndarray:
    return series / (np.sqrt(np.vecdot(series, series))[:, None] + 1e-9)


def relevance(completed: np.ndarray) -> np.ndarray:
    """`(series, series)`: how much one tells of another, in levels or changes, alone or besides."""
    completed = completed[:, :: completed.shape[1] // _SAMPLE + 1]
    total = np.zeros((len(completed), len(completed)), np.float32)
    for units in map(_unit_rows, (completed, np.diff(completed))):
        plain = units @ units.T
        total += np.square(_partial_correlations(units, plain)) + np.square(plain) / 4
    return total


def _partial_correlations(units: np.ndarray, plain: np.ndarray) -> np.ndarray:
    """But for their sign. With more series than rows, Woodbury's identity inverts less."""
    wide = len(units) > units.shape[1]
    gram = (units.T @ units if wide else plain).astype(np.float64)
    root = inverse_root(with_ridge(gram, np.array(_RIDGE))).astype(np.float32)
    root = root @ units.T if wide else root
    precision = with_ridge(-(root.T @ root), np.array(1)) if wide else root.T @ root
    sizes = np.sqrt(precision.diagonal())
    return precision / sizes / sizes[:, None]

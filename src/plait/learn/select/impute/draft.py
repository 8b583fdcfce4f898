"""A first estimate of every hole, real or for practice, from a Gaussian autoregression."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from plait.learn.executors import spread
from plait.learn.regression.autoregression import AutoregressionLearner
from plait.learn.regression.ridge import with_ridge
from plait.threads import serial_blas

MAX_LAGS = 24
_GROUP = 40  # series in one autoregression, whose fit costs the fourth power of their number
_WINDOW = 48  # series times lags, when plait chooses the lags
_LAGS = 2, 4
_THREADED_CELLS = 10_000  # with fewer, threads would only queue for the interpreter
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
    executor: Any,
) -> Draft:
    """For `(series, rows)` scores and their folds, of which the first `count` are used."""
    groups = _groups(scores, min(_GROUP, 4 * _GROUP // ((lags or 0) + 1)))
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
    likeness = _correlations(np.nan_to_num(scores[:, :_SAMPLE])) ** 4
    size, groups = -(-len(scores) // -(-len(scores) // most)), []
    left = np.ones(len(scores), bool)
    while left.any():
        pull, group = likeness @ left * 1e-9, []
        for _ in range(min(size, left.sum())):
            group.append(np.where(left, pull, -1).argmax())
            left[group[-1]] = False
            pull += likeness[group[-1]]
        groups.append(np.sort(group))
    return groups


def _correlations(series: np.ndarray) -> np.ndarray:
    gram = series @ series.T
    sizes = np.sqrt(gram.diagonal()) + 1e-9
    return gram / np.outer(sizes, sizes)


def relevance(completed: np.ndarray) -> np.ndarray:
    """`(series, series)`: how much one tells of another, in levels or changes, alone or besides."""
    completed = completed[:, :: completed.shape[1] // _SAMPLE + 1]
    total = np.zeros((len(completed), len(completed)))
    for series in completed, np.diff(completed):
        plain = _correlations(series)
        precision = np.linalg.inv(with_ridge(plain, np.array(0.05)))
        sizes = np.sqrt(precision.diagonal())
        total += np.square(precision / np.outer(sizes, sizes)) + np.square(plain) / 4
    return total

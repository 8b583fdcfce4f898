"""Groups of sequences, as the scores of the pooled rules show them.

A sequence's score is the way in which it would move the rules that all share. Without groups the
scores are noise. Groups add a few directions in which they vary more, which principal components
find with no local maxima, and from observed cells alone.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from plait.data.coded import Coded
from plait.learn.optimize import k_means
from plait.ragged import owners

Parents = dict[int, list[tuple[int, int]]]  # by site: (source, lag), itself first

_STATUSES = 6  # the commonest of a column: rarer ones add more noise than they can show
_MOST_NUMBERS = 1 << 22  # in the scores: a larger panel keeps fewer statuses
_FLAT = 1e-3  # a direction with less variance rests on a row in a thousand
_NULLS = 3  # their mean adds a sixth to the spread of the comparison
# In Tracy and Widom's unit, whose standard deviation is 1.27: chance passes it once in a hundred.
_EVIDENT = 4


class ScoredGroups(NamedTuple):
    labels: np.ndarray
    evident: bool  # the scores vary in one direction by more than chance allows


def scored_groups(
    table: Coded, parents: Parents, groups: int, rng: np.random.Generator
) -> ScoredGroups:
    """Chance is measured by giving each row a random sign, which cancels what a sequence shares."""
    signs = np.vstack([np.ones(table.rows), rng.choice([-1.0, 1.0], (_NULLS, table.rows))])
    scores = np.concatenate([*_scores(table, parents, signs)], 2)
    if not scores.size:
        return ScoredGroups(np.arange(table.sequences) % groups, False)
    # No sequence may make a direction of its own, by its length or by a rare event.
    count, width = scores.shape[1:]
    scores -= scores.mean(1, keepdims=True)  # as the regressions have left the true ones
    scores *= np.sqrt(width / np.maximum(np.square(scores).sum(2, keepdims=True), 1e-12))
    scores -= scores.mean(1, keepdims=True)
    products = scores @ scores.mT if count < width else scores.mT @ scores
    sizes, axes = np.linalg.eigh(products[0])
    sizes, axes = sizes[:-groups:-1], axes[:, :-groups:-1]
    points = axes * np.sqrt(np.abs(sizes)) if count < width else scores[0] @ axes
    chance = np.linalg.eigvalsh(products[1:])[:, -1].mean()
    unit = (count**0.5 + width**0.5) * (count**-0.5 + width**-0.5) ** (1 / 3)
    tries = [k_means(points, groups, rng) for _ in range(groups)]
    labels = min(tries, key=lambda found: found.inertia).labels
    return ScoredGroups(labels, bool(sizes[0] - chance > _EVIDENT * unit))


def _scores(table: Coded, parents: Parents, signs: np.ndarray) -> Iterator[np.ndarray]:
    """`(signs, sequences, ·)` for each site's first status, and for its regression on parents."""
    steps, starts = np.arange(table.rows), table.starts[:-1]
    first, roots = starts[owners(table.starts)], np.sqrt(np.diff(table.starts))[:, None]
    room = _MOST_NUMBERS / table.sequences / sum(map(len, parents.values()))
    most = int(np.clip(room**0.5, 2, _STATUSES))
    read = {source for sources in parents.values() for source, _ in sources}
    columns = {source: _indicators(table.codes[:, source], most) for source in read}
    for site, sources in parents.items():
        seen = table.codes[:, site] >= 0
        opening = _white(_indicators(table.codes[starts, site], most))
        yield signs[:, starts, None] * opening
        used = (seen & (steps > first))[:, None]
        earlier = [columns[source][np.maximum(steps - lag, first)] for source, lag in sources]
        design = _white(np.hstack([used, *earlier]) * used)
        outcome = columns[site] * used
        residuals = _white(outcome - design @ (design.T @ outcome / table.rows))
        rows = np.einsum("ta,tb->tab", design, residuals * used.mean() ** 0.5)
        rows = rows.reshape(table.rows, -1)
        yield np.array([np.add.reduceat(rows * sign[:, None], starts) for sign in signs]) / roots


def _indicators(codes: np.ndarray, most: int) -> np.ndarray:
    """Of the commonest statuses, centred, so that a hole counts as the mean."""
    seen = codes >= 0
    counts = np.bincount(codes[seen], minlength=1)
    kept = np.argsort(-counts, kind="stable")[:most]
    return ((codes[:, None] == kept) - counts[kept] / max(counts.sum(), 1)) * seen[:, None]


def _white(columns: np.ndarray) -> np.ndarray:
    sizes, axes = np.linalg.eigh(columns.T @ columns / len(columns))
    return columns @ (axes[:, sizes > _FLAT] / np.sqrt(sizes[sizes > _FLAT]))

"""Testing the links of a coupled HMM on its own forecasts.

An influence rule is linear in its parents, so the chance of a site's next measurement is linear in
their filtered marginals, and in each link's cells: its weight times its matrix. Unlike a test on
the measurements, this one does not credit a site for what it says of a noisy neighbour.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations, islice
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert
from scipy.special import chdtrc

from plait.data.coded import Coded
from plait.data.coding import blank
from plait.infer.simulation import draw_unknown
from plait.learn import settings
from plait.learn.select.links.confounding import (
    CorrelatedPair,
    Pair,
    among_mutual,
    lasting_footprint,
    with_neighbours,
)
from plait.learn.select.links.search import Link
from plait.learn.select.links.strength import Effect, LinkEstimate
from plait.model.lower import lower
from plait.model.site import Site, apply_cuts
from plait.ragged import starts_of

_POINTS = 100
_MOST_ROWS, _COPIES = 3000, 3  # that are compared with simulations, and the number of those
_MOST_SIBLINGS = 16  # pairs that are compared; more would only cost time
_contrasts = cache(helmert)  # (statuses - 1, statuses), orthonormal and each summing to 0


class LinkTest(NamedTuple):
    """What the forecasts say of one link."""

    p_value: float
    covariance: np.ndarray  # of its contrasts: the source's by the target's, flattened
    shares: np.ndarray  # of the source's statuses

    def p_value_at(self, cells: np.ndarray) -> float:
        """Of the same test, with these cells as its estimate."""
        source, target = map(_contrasts, cells.shape)
        return _wald((source @ cells @ target.T).ravel(), self.covariance, self.shares).p_value

    def effect(self, cells: np.ndarray, rng: np.random.Generator) -> Effect:
        """From the link's `(source, target)` cells."""
        source, target = map(_contrasts, cells.shape)
        roots, effects = (np.linalg.cholesky(self.covariance),), source @ cells @ target.T
        return LinkEstimate(effects, roots, source.T, self.shares, target.T, False).effect(rng)


class MeasurementForecasts:
    """A site's forecasts of its next measurement.

    Args:
        likelihoods: `(rows, statuses)` of the measurements.
        beliefs: For each parent, its `(rows, statuses)` marginals before those rows.
        cells: For each parent, its weight times its matrix.
    """

    def __init__(
        self, likelihoods: np.ndarray, beliefs: list[np.ndarray], cells: list[np.ndarray]
    ) -> None:
        self._likelihoods, self._beliefs, self._cells = likelihoods, beliefs, cells
        self._forecasts = np.sum([b @ link for b, link in zip(beliefs, cells, strict=True)], 0)
        self._target = _contrasts(likelihoods.shape[1])
        totals = (self._forecasts * likelihoods).sum(1, keepdims=True)
        self._residuals = likelihoods @ self._target.T / totals
        self._centred = self._residuals - self._residuals.mean(0)

    def promises(self, marginals: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """A rough score for each site as another parent, from its `columns` of the marginals."""
        squares = np.square(marginals.T @ self._centred).sum(1)
        sums, variances = np.add.reduceat([squares, marginals.var(0)], columns[:-1], axis=1)
        return sums / (variances + 1e-9)

    def consider(self, beliefs: np.ndarray) -> None:
        """Add a parent that so far has no effect."""
        self._beliefs.append(beliefs)
        self._cells.append(np.zeros((beliefs.shape[1], self._likelihoods.shape[1])))

    def evidence(self, kept: Sequence[bool], level: float) -> dict[int, LinkTest]:
        """Drop the weakest parent until the rest pass `level` or are `kept`; return those."""
        target, sources = self._target, [_contrasts(len(link)) for link in self._cells]
        columns = [beliefs @ s.T for beliefs, s in zip(self._beliefs, sources, strict=True)]
        design = np.hstack([np.ones((len(self._residuals), 1)), *columns])
        effects = [
            (s @ link @ target.T).ravel() for s, link in zip(sources, self._cells, strict=True)
        ]
        starts = len(target) + starts_of(list(map(len, effects)))
        information = _information(design, self._forecasts, self._likelihoods)
        # One step of Fisher scoring from the present cells, none of which is uncertain by over 1.
        covariance = np.linalg.inv(information + np.eye(len(information)))
        estimate = np.concatenate([np.zeros(len(target)), *effects])
        estimate += covariance @ (design.T @ self._residuals).ravel()
        spans = {slot: slice(*starts[slot : slot + 2]) for slot in range(len(effects))}
        shares = [beliefs.mean(0) for beliefs in self._beliefs]
        while True:
            found = {
                slot: _wald(estimate[span], covariance[span, span], shares[slot])
                for slot, span in spans.items()
            }
            if not (failing := [s for s in spans if not kept[s] and found[s].p_value > level]):
                return found
            span = spans.pop(max(failing, key=lambda slot: found[slot].p_value))
            gain = np.linalg.solve(covariance[span, span], covariance[span]).T
            estimate = estimate - gain @ estimate[span]
            covariance = covariance - gain @ covariance[span]


def _wald(estimate: np.ndarray, covariance: np.ndarray, shares: np.ndarray) -> LinkTest:
    statistic = estimate @ np.linalg.solve(covariance, estimate)
    return LinkTest(float(chdtrc(max(len(estimate), 1), statistic)), covariance, shares)


def _information(design: np.ndarray, forecasts: np.ndarray, likelihoods: np.ndarray) -> np.ndarray:
    """Fisher's, since the outer product of the scores finds links in a few surprising rows.

    The expectation over a measurement is taken on some of those that were seen, evenly by rank.
    """
    size = likelihoods.shape[1]
    ranked = likelihoods[np.argsort(likelihoods @ np.arange(size))]
    points = ranked[((np.arange(_POINTS) + 0.5) * len(ranked) / _POINTS).astype(int)]
    points = points + 0.5 / len(ranked)  # a rare status may be in none of them
    points /= (points @ forecasts.mean(0))[:, None]
    points /= points.sum(0)  # each status's distribution over the points
    contrasts = points @ _contrasts(size).T
    products = (contrasts[:, :, None] * contrasts[:, None]).reshape(_POINTS, -1)
    weights = (1 / (forecasts @ points.T)) @ products
    blocks = np.array([(design.T * column) @ design for column in weights.T])
    width = design.shape[1] * (size - 1)
    return (
        blocks.reshape(size - 1, size - 1, *blocks.shape[1:])
        .transpose(2, 0, 3, 1)
        .reshape(width, width)
    )


class ModelCheck:
    """The table's columns beside the model's own draws of them, with the same holes."""

    def __init__(self, sites: Mapping[Hashable, Site], table: Coded, seed: int) -> None:
        spec, rows, rng = lower(sites), min(table.rows, _MOST_ROWS), np.random.default_rng(seed)
        ends = np.union1d(table.starts[table.starts < _MOST_ROWS], rows)
        copies = np.r_[(ends[:-1] + rows * np.arange(_COPIES)[:, None]).ravel(), _COPIES * rows]
        drawn = replace(blank(spec, _COPIES * rows), starts=copies)
        draw_unknown(spec, drawn, drawn.codes, rng)
        real = np.where(table.codes[:rows] < 0, np.nan, table.codes[:rows]).T.copy()
        simulated = drawn.codes.T.astype(float, order="C")
        for channel in spec.channels:
            real[channel.site] = table.numbers[channel.name][:rows]
            simulated[channel.site] = channel.family.sample(drawn.codes[:, channel.site], rng)[:, 0]
            # A correlation is at the mercy of a few outliers.
            bounds = np.nanquantile(table.numbers[channel.name], [0.01, 0.99])
            for side in real[channel.site], simulated[channel.site]:
                side.clip(*bounds, out=side)
        self._measured = {channel.site for channel in spec.channels}
        self._sides = (real, ends), (simulated + 0 * np.tile(real, _COPIES), copies)

    def _miss(self, read: Callable[[np.ndarray], Sequence[np.ndarray]]) -> tuple[float, ...]:
        """By how many standard errors the model misses a correlation; that, and the model's."""
        (seen, count), (expected, _) = (_within_step(read(c), s) for c, s in self._sides)
        return abs(seen - expected) * np.sqrt(count / (1 + 1 / _COPIES)), seen, expected

    def has_common_cause(self, links: Iterable[Link]) -> bool:
        """Whether the draws miss how linked columns, or two that share one, move within a step.

        A cause of many columns shows a little in each pair, so their misses are also summed.
        """
        linked = sorted({tuple(sorted(k[:2])) for k in links if {*k[:2]} <= self._measured})
        ends = ({*a} ^ {*b} for a, b in combinations(linked, 2))
        siblings = list(islice((pair for pair in ends if len(pair) == 2), _MOST_SIBLINGS))
        for pairs in linked, siblings:
            misses = np.array([self._miss(itemgetter(*sorted(pair)))[0] for pair in pairs])
            excess = (misses**2 - settings.COMMON_CAUSE_SLACK).sum()
            if (misses > settings.COMMON_CAUSE_ERRORS).any() or excess > settings.COMMON_CAUSE_SUM:
                return True
        return False

    def confounded(self, ends: set[tuple[int, int]]) -> set[Pair]:
        """The pairs that, with those that share a site, leave more footprint than the draws do."""
        misses = {}
        for pair in among_mutual(
            {frozenset(pair) for pair in ends if {*pair} <= self._measured}, ends
        ):
            (real, slope, _), (drawn, _, _) = (
                _residuals(c[sorted(pair)], s) for c, s in self._sides
            )
            seen, expected = (lasting_footprint(*errors[:, None]) for errors in (real, drawn))
            misses[pair] = np.array([1, np.sign(slope) * (seen - expected / _COPIES**0.5)])
        return {
            pair
            for pair, (count, total) in with_neighbours(misses).items()
            if total > settings.POOLED_MISS * np.sqrt(count * (1 + 1 / _COPIES))
        }

    def explains(self, pair: CorrelatedPair, cuts: Mapping[int, np.ndarray]) -> bool:
        """Whether most of it is expected, as when both ends hear one parent that is seen dimly."""

        def indicators(columns: np.ndarray) -> Iterator[np.ndarray]:
            for at, status in (pair.a, pair.a_status), (pair.b, pair.b_status):
                codes = apply_cuts(columns[at], cuts[at]) if at in cuts else columns[at]
                yield (codes == status) + 0 * columns[at]

        errors, seen, expected = self._miss(lambda columns: list(indicators(columns)))
        return errors < settings.NORMAL_95 or abs(seen - expected) < abs(expected)


def _residuals(pair: Iterable[np.ndarray], starts: np.ndarray) -> tuple[np.ndarray, float, int]:
    """Of two columns given their last values, in the rows that have all four; the sum of each
    one's slope on the other; and the number of those rows."""
    a, b = pair
    values = np.array([a[1:], b[1:], a[:-1], b[:-1]])
    values[:, starts[1:-1] - 1] = np.nan
    values = values[:, ~np.isnan(values).any(0)]
    if values.shape[1] < settings.FEWEST_ROWS:
        return np.zeros((2, 1)), 0.0, 0
    values -= values.mean(1, keepdims=True)
    values /= values.std(1, keepdims=True) + 1e-300
    slopes = np.linalg.lstsq(values[2:].T, values[:2].T)[0]
    return values[:2] - slopes.T @ values[2:], slopes[0, 1] + slopes[1, 0], values.shape[1]


def _within_step(pair: Sequence[np.ndarray], starts: np.ndarray) -> tuple[float, int]:
    """Fisher's z of two columns' correlation given their last values, and its number of rows."""
    (a, b), _, rows = _residuals(pair, starts)
    correlation = a @ b / (np.sqrt((a @ a) * (b @ b)) + 1e-9)
    return float(np.arctanh(np.clip(correlation, -0.999, 0.999))), rows

"""Testing each parent on a shortlist against the others, and measuring what it does."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc

from plait.learn import settings
from plait.learn.regression.missing import conditional_means
from plait.learn.regression.score_test import Score, WeightedLeastSquares, serial_effect
from plait.learn.regression.screening import Stepwise
from plait.learn.select.links.series import Coding, Series, by_status
from plait.learn.select.links.shortlist import Parent, Shortlist, log_p_values
from plait.learn.select.links.strength import LinkEstimate
from plait.ragged import owners

_MOST_WEIGHTED = 400  # coefficients; beyond them, weights would cost more than they gain
_WIDEST = 64  # columns, beyond which a parent's own past no longer helps to impute it
_MANY_CELLS = 25  # coefficients, among which no one coincidence of rare statuses weighs much
_FEWEST_CELLS = 100  # coefficients of a link; with fewer, the sandwich leaves it more power
_DECISIVE = 1e-12  # a p-value that no sharper test need improve


@dataclass(frozen=True, eq=False)
class Tested:
    """A parent that helps predict its target."""

    parent: Parent
    target: int
    statistic: float
    p_value: float
    weight: float  # its view's share of the link's test
    # (source's columns, target's columns): the coefficients, over the residuals' covariance
    direction: np.ndarray
    estimate: LinkEstimate
    spreads: np.ndarray  # the part of each source column's range over which it was measured

    @property
    def ends(self) -> tuple[int, int]:
        return self.parent.source, self.target


@dataclass(frozen=True, eq=False)
class TargetRegression:
    """A target's regression."""

    tested: list[Tested]
    residuals: np.ndarray  # (columns, steps), and 0 where the target or its last step is missing


def tested(shortlist: Shortlist, level: float) -> TargetRegression:
    """Drop the weakest regressor until all pass `level`, and measure the links that are left."""
    regression = _Regression(shortlist)
    fit, candidates, target = regression.fit, shortlist.candidates, shortlist.target
    regressors, forced = list(shortlist.values), candidates.forced(target)
    outcomes = np.array([candidates.outcomes(regressor, target) for regressor in regressors])
    links = {s: r for s, r in enumerate(regressors) if isinstance(r, Parent) and r.source != target}
    levels = np.full(len(regressors), settings.MEMORY_LEVEL)
    for slot, parent in links.items():
        levels[slot] = level * (1 if parent in forced else shortlist.priors([parent])[0])

    def is_required(slot: int) -> bool:
        source = links[slot].source
        lags = sum(other.source == source and fit.entered[s] for s, other in links.items())
        return lags == 1 and candidates.knowledge.required[target, source]

    tests: dict[int, tuple[float, float]] = {}  # of those that have passed since the last drop
    optional = range(len(forced), len(regressors))
    while len(waiting := np.array([s for s in optional if fit.entered[s] and s not in tests])):
        margins = log_p_values(fit, waiting, outcomes[waiting]) - np.log(levels[waiting])
        slot = int(waiting[margins.argmax()])
        _, p_value = tests[slot] = regression.test(slot) if slot in links else (0.0, 0.0)
        if p_value > _DECISIVE and shortlist.is_curve(links[slot]):
            # A few rows can inflate a curve's least squares, and win it the place of a sound line.
            (plain,) = log_p_values(fit, np.array([slot]), np.array([1]))
            if plain < min(2 * np.log(p_value), np.log(levels[slot])):
                shortlist.straighten(links[slot])
                return tested(shortlist, level)
        if p_value > levels[slot] and not is_required(slot) if slot in links else margins.max() > 0:
            regression.drop(slot)
            tests.clear()
    found = []
    for slot in (slot for slot in links if fit.entered[slot]):
        statistic, p_value = tests.get(slot) or regression.test(slot)
        if p_value <= levels[slot] or is_required(slot):
            weight = candidates.weight(links[slot], target)
            measures = regression.direction(slot), *regression.estimate(slot)
            found.append(Tested(links[slot], target, statistic, p_value, weight, *measures))
    return TargetRegression(found, regression.innovations())


class _Regression:
    """A shortlist's regression, with its missing parents imputed."""

    def __init__(self, shortlist: Shortlist) -> None:
        self.candidates, self.target, self.rows = (
            shortlist.candidates,
            shortlist.target,
            shortlist.rows,
        )
        self.series, self.regressors = self.candidates.series, list(shortlist.values)
        self.coding = self.series.codings[self.target]
        self.follows = self.series.known[self.target, self.rows - 1]
        self.fit = self._fitted(_imputed(shortlist), shortlist.outcomes)
        self.residuals = self.fit.residuals()
        self.inflation: dict[int, float] = {}

    def _fitted(self, groups: list[np.ndarray], outcomes: np.ndarray) -> Stepwise:
        fit = Stepwise(groups, outcomes)
        for slot in range(len(groups)):
            fit.toggle(slot)
        if self.coding.numeric and settings.FEWEST_ROWS <= self.follows.sum() < len(self.rows):
            # A step after a hole is noisier, and would drown the others.
            squares = np.square(fit.residuals()[0])
            ratio = squares[self.follows].mean() / (squares[~self.follows].mean() + 1e-30)
            scales = np.where(self.follows, 1, np.sqrt(np.clip(ratio, 1e-6, 1))).astype(
                outcomes.dtype
            )
            scaled = [fit.values[fit.span(slot)] * scales for slot in range(len(groups))]
            fit = Stepwise(scaled, fit.values[fit.outcomes] * scales)
            for slot in range(len(groups)):
                fit.toggle(slot)
        return fit

    def drop(self, slot: int) -> None:
        self.fit.toggle(slot)
        self.residuals = self.fit.residuals()

    def coefficients(self, slot: int) -> np.ndarray:
        """`(columns, outcomes)`, for the outcomes that its test reads."""
        outcomes = self.candidates.outcomes(self.regressors[slot], self.target)
        return self.fit.swept[self.fit.span(slot), self.fit.outcomes][:, :outcomes]

    def test(self, slot: int) -> tuple[float, float]:
        """The corrected χ² statistic, and its p-value."""
        parent, coefficients = self.regressors[slot], self.coefficients(slot)
        assert isinstance(parent, Parent)
        if self._is_in_baseline(slot, parent):
            self.inflation[slot] = 1.0
            return 0.0, 1.0
        group = self.fit.partialled(slot)
        change = coefficients.T.astype(self.residuals.dtype) @ group
        outcomes, spare = len(change), len(self.rows) - len(self.fit.columns)
        score = Score.whitened(change, self.residuals[:outcomes], spare)
        change_in_time, left = self._in_time(score.change), self._in_time(score.residuals)
        left_with = left - change_in_time
        # An input may itself be a cycle, which must not count against it.
        given = parent in self.candidates.given
        serial = serial_effect(change_in_time, left_with, given)
        serial = max(serial, self._cluster_effect(score, parent))
        self.inflation[slot] = serial if self._weighs else serial * max(score.sandwich, 1)
        unbiased = self._beyond_bias(score, change_in_time, left_with) ** 2
        if parent.view != "change" and self._wander(parent.source):
            unbiased /= settings.UNIT_ROOT_INFLATION
        statistic, dof = unbiased * score.robust() / serial, coefficients.size
        if not self.coding.numeric and chdtrc(dof, statistic) > _DECISIVE:
            least = unbiased * self._from_distant_rows(slot, group, score, dof) / serial
            if outcomes == self.coding.width and self._weighs:
                weighted = self._weighted(self.residuals + change)
                score = weighted.score(self._columns(slot))
                # The weights follow the target's own past, and so belong to its side.
                source = self._in_time(score.change / weighted.roots)
                noise = self._in_time((score.residuals - score.change) * weighted.roots)
                serial = max(serial, serial_effect(source, noise, given))
                serial = max(serial, self._cluster_effect(score, parent))
            dispersion = score.dispersion(group) if dof >= _MANY_CELLS else 1
            statistic = max(unbiased * score.deviance(outcomes, dispersion) / serial, least)
        return statistic, float(chdtrc(dof, statistic))

    def _from_distant_rows(self, slot: int, group: np.ndarray, score: Score, dof: int) -> float:
        """A statistic that keeps its power where each coefficient has few rows; or else 0."""
        spread, span, columns = np.sqrt(2 * dof), self.fit.span(slot), self.fit.columns
        if dof < _FEWEST_CELLS or score.statistic < dof + settings.AGREEMENT_SLACK * spread:
            return 0.0
        others = self.fit.values[columns[(columns < span.start) | (columns >= span.stop)]]
        beyond = score.agreement(group, others) - settings.AGREEMENT_SLACK
        return float(min(dof + beyond * spread, score.statistic))

    def _is_in_baseline(self, slot: int, parent: Parent) -> bool:
        """Whether nothing is left to test, as of a flag for a sequence's first step."""
        source, codings = parent.source, self.series.codings
        if (
            source < len(codings)
            and codings[source].numeric
            and source not in self.candidates.traits
        ):
            return False  # a number's small moves about a large trend are real
        return bool(self.fit.values[self.fit.span(slot)].std(1).max() < settings.LEAST_SPREAD_LEFT)

    def _wander(self, source: int) -> bool:
        """Whether the source and the target are both near a unit root."""
        persistence = self.series.persistence
        return (
            source < len(persistence)
            and persistence[[source, self.target]].min() > settings.UNIT_ROOT
            and self.coding.numeric
        )

    def _cluster_effect(self, score: Score, parent: Parent) -> float:
        """How much more the score varies between a panel's sequences than between rows.

        Sequences may differ in their memory, and a trait is drawn just once for each.
        """
        starts, is_trait = self.series.table.table.starts, parent.source in self.candidates.traits
        if not is_trait and len(starts) <= settings.FEWEST_CLUSTERS:
            return 1.0
        terms = score.terms if is_trait else score.terms - score.information
        sums = np.bincount(owners(starts)[self.rows], terms)
        return float(sums @ sums / (terms @ terms + 1e-30))

    def _beyond_bias(self, score: Score, change: np.ndarray, residuals: np.ndarray) -> float:
        """The part of an effect that fitting the baseline cannot have made.

        A baseline looks both ways, so it leaks a target's effect on a source into the opposite
        direction, with the opposite sign (Nickell's bias).
        """
        if not (share := self.series.baseline.share):
            return 1.0
        reach = int(np.clip(0.5 / share, 1, settings.LEAK_REACH))
        sums = np.pad(change, [(0, 0), (0, reach)]).cumsum(1, np.float64)
        later = np.vdot(sums[:, reach:] - sums[:, :-reach], residuals)
        leak = settings.LEAK_FACTOR * share / (1 - share) ** 2 * later / score.statistic
        return float(np.clip(1 + leak, 0, 1))

    def _in_time(self, values: np.ndarray) -> np.ndarray:
        spread = np.zeros((len(values), self.series.table.rows), values.dtype)
        unbroken = len(self.rows) == spread.shape[1] - 1
        spread[:, slice(1, None) if unbroken else self.rows] = values
        return spread

    @cached_property
    def _weighs(self) -> bool:
        """Whether the linear model's probabilities are good enough to weight the rows by."""
        if self.coding.numeric or len(self.fit.columns) * self.coding.width > _MOST_WEIGHTED:
            return False
        residuals, variances = self._by_status(self.residuals)
        pearson = float((np.square(residuals) / variances).sum(0).mean()) / self.coding.width
        return abs(np.log(pearson + 1e-9)) < np.log(settings.CALIBRATION)

    @cached_property
    def _indicators(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the statuses that occur, and the least that their probabilities are taken to be."""
        seen, codes = np.flatnonzero(self.coding.shares), self.coding.codes
        size, after, before = len(self.coding.shares), codes[self.rows], codes[self.rows - 1] + 1
        counts = np.bincount(before * size + after, minlength=(size + 1) * size).reshape(-1, size)
        chain = (counts[:, seen] + 0.5) / (counts[:, seen] + 0.5).sum(1, keepdims=True)
        floors = (settings.VARIANCE_FLOOR * chain.T).astype(np.float32).take(before, 1)
        return (after == seen[:, None]).astype(np.float32), floors

    def _by_status(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each status's residuals, and their variances."""
        indicators, floors = self._indicators
        residuals = self.coding.loadings[self.coding.shares > 0].astype(residuals.dtype) @ residuals
        return residuals, np.maximum(indicators - residuals, floors)

    def _weighted(self, residuals: np.ndarray) -> WeightedLeastSquares:
        design, loadings = self.fit.values[self.fit.columns], self.coding.loadings
        return WeightedLeastSquares(
            design, loadings[self.coding.shares > 0], *self._by_status(residuals)
        )

    @cached_property
    def _efficient(self) -> WeightedLeastSquares:
        return self._weighted(self.residuals)

    def direction(self, slot: int) -> np.ndarray:
        coefficients = self.coefficients(slot)
        parent, statistics = self.regressors[slot], self.fit.statistics()[slot]
        assert isinstance(parent, Parent)
        ordered = parent.view != "bend" and (
            parent.source < len(self.series.codings) and self.series.codings[parent.source].ordered
        )
        if ordered and self.coding.ordered and statistics[0] > statistics.sum() / 2:
            first = self.fit.partialled(slot)[0]
            explained = coefficients[0, 0] ** 2 * (first @ first) / self.fit.noise()[0, 0]
            if explained > statistics[0] / 2:  # a curve that is mostly a line leads as a line does
                coefficients = coefficients[:1, :1]
        outcomes = coefficients.shape[1]
        return np.linalg.solve(self.fit.noise()[:outcomes, :outcomes], coefficients.T).T

    def estimate(self, slot: int) -> tuple[LinkEstimate, np.ndarray]:
        """It, and the `Tested.spreads`."""
        parent, coefficients = self.regressors[slot], self.coefficients(slot).copy()
        assert isinstance(parent, Parent)
        (width, outcomes), scale = coefficients.shape, np.sqrt(self.inflation[slot])
        # Of a required link that the baseline has absorbed, the data can measure nothing.
        spreads = np.full(width, float(not self._is_in_baseline(slot, parent)))
        if parent.source in self.candidates.latent:
            shares = self.candidates.latent[parent.source][self.target].mean(1, np.float64)
            means, scale = np.eye(len(shares))[:, 1:] * spreads, scale * settings.LATENT_WIDENING
        else:
            source = self.series.codings[parent.source]
            if source.numeric:  # a slope holds over the range that it was measured in
                spreads[0] *= min(self.fit.values[self.fit.starts[slot]].std(), 1)
            shares, means = source.shares, source_means(self.series, parent, source, spreads)
        if self._weighs and outcomes == self.coding.width:
            places = self._efficient.places(self._columns(slot))
            coefficients += self._efficient.step[places].reshape(width, outcomes)
            covariances = [self._efficient.covariance[np.ix_(places, places)]]
        else:
            span = self.fit.span(slot)
            covariances = [-self.fit.swept[span, span], self.fit.noise()[:outcomes, :outcomes]]
        first, *others = map(np.linalg.cholesky, covariances)
        loadings = self.coding.loadings[:, :outcomes]
        roots, of_change = (scale * first, *others), parent.view == "change"
        return LinkEstimate(coefficients, roots, means, shares, loadings, of_change), spreads

    def _columns(self, slot: int) -> np.ndarray:
        """A regressor's places among the columns that are in."""
        return np.searchsorted(self.fit.columns, np.arange(*self.fit.starts[slot : slot + 2]))

    def innovations(self) -> np.ndarray:
        # A missing last step is a hidden common cause of the site and its children.
        enough = self.follows.mean() >= settings.FEWEST_PAIRS
        return self._in_time(self.residuals * self.follows if enough else self.residuals).astype(
            "f4"
        )


def source_means(series: Series, parent: Parent, coding: Coding, spreads: np.ndarray) -> np.ndarray:
    """`(statuses, columns)`: the mean of what a link reads, in each of its source's statuses."""
    if parent.view != "bend":
        return coding.means[:, : len(spreads)] * spreads
    # Rank for rank, since a number that follows the season is high or low for its season.
    known = series.known[parent.source]
    order = np.argsort(series.columns(parent.source)[0, known])
    bends = series.bends[parent.source, known][None, order]
    means, _ = by_status(bends, np.sort(coding.codes[known]), len(coding.shares))
    return np.c_[coding.means[:, 0], means] * spreads


def _imputed(shortlist: Shortlist) -> list[np.ndarray]:
    """Each regressor's values. A parent with holes is predicted from its step before, too."""
    candidates, target, rows = shortlist.candidates, shortlist.target, shortlist.rows
    groups = dict(shortlist.values)
    holes = {regressor: candidates.holes(regressor, rows) for regressor in groups}
    polled = np.flatnonzero(candidates.series.polled).tolist()
    for parent in shortlist.parents():
        holes[parent] &= parent.source not in polled
    holed = [parent for parent in shortlist.parents() if holes[parent].any()]
    # With no link to test, each hole's guess from its own past will do.
    if not holed or all(parent.source == target for parent in shortlist.parents()):
        return list(groups.values())
    held = {parent[:2] for parent in shortlist.parents()}
    for source, lag, view in holed if sum(map(len, groups.values())) <= _WIDEST else ():
        if (source, lag + 1) not in held:
            older = Parent(source, lag + 1, view)
            groups[older] = candidates.values(older, target, rows)
            holes[older] = candidates.holes(older, rows)
    widths = [len(values) for values in groups.values()]
    missing = np.repeat(list(holes.values()), widths, 0)
    values = conditional_means(np.vstack(list(groups.values())), missing)
    return np.split(values, np.cumsum(widths))[: len(shortlist.values)]

"""Choosing what a site reads at a fresh row: numbers, long memory, products and many sources."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from plait.learn.regression.multinomial import MANY_STATUSES
from plait.learn.select.forecast.plain import FEWEST_ROWS, PlainLearner
from plait.learn.select.forecast.screen import Residuals, Scores, bar
from plait.learn.select.forecast.stages import Kinds, Regression, Stage
from plait.model.features import (
    Age,
    AnyFeature,
    Change,
    Distance,
    FadingMemory,
    FadingResponse,
    Lag,
    Number,
    Product,
    Reading,
)

_NEAR = 6  # sources whose further features are tried
_PICKS = 6
_FEW_NATS = 600
_DENSE_COEFFICIENTS = 64  # of other sites' statuses, read all together
_ADDED_COEFFICIENTS = 2700  # at one go: three features of 30 statuses. Long tables may add more.
_WIDEST = 32  # coefficients of one feature, past which it must earn its place


class SiteLearner(PlainLearner):
    """After `choose_parents`, score what is `unexplained`, and run `enrich`.

    Attributes:
        rich: The regression for fresh rows, if it should forecast them better.
    """

    rich: Regression | None = None
    _optimism = 0.0  # nats that reading only the best of very many sites would gain by chance

    def unexplained(self) -> list[Residuals]:
        """The plain rule's residuals; then those times the last status, and times slow waves.

        The products show a link that has no effect on average: one that turns with the site's own
        status, or with time.
        """
        left = Residuals.of(self.counts, self.plain.probabilities, self.fresh, lenient=True)
        robust = self._left = Residuals.of(self.counts, self.plain.probabilities, self.fresh)
        if self.offers.narrowest * (self.size - 1) > _WIDEST:  # no such product could be read
            return [left]
        wave = np.cos(np.linspace(0, np.pi, len(self.fresh), dtype=np.float32))
        return [left, *map(robust.times, (2 * self.values(Lag(self.site))[0], wave))]

    def enrich(self, scores: Scores, products: Sequence[Scores]) -> None:
        """`scores` are over `Offers.pool`, and those of the `products` over `Offers.last_step`."""
        offers, history, margins = self.offers, self.offers.history, None
        evidence = np.max([product.evidence() for product in products] or [np.zeros(1)], 0)
        turning = (
            offers.sites[at]
            for at in np.argsort(-evidence)[:2]
            if evidence[at] > 3 * bar(len(evidence))
        )
        self._turning = [source for source in turning if source in self.sources]
        if offers.hidden or self.fresh.sum() < FEWEST_ROWS:
            return
        if not self.by_numbers:
            self._turning += offers.bending(self.site, self._left, self.fresh.sum())
        if self.numbers and self.by_numbers:
            margins = self.numbers.regression.margins(history, self.site, self.numbers.expected)
            margins, drafted = margins.take(offers.rows, 1), self._beside_numbers()
        elif not (drafted := self._with_statuses(scores)):
            return
        rows = self.fresh if self.by_numbers else self.known
        regression = self.regression(drafted, rows, margins)
        draft = regression(0)
        kinds = drafted | (self._beyond_numbers(drafted, draft) if self.by_numbers else {})
        further = [feature for feature in self._further() if feature not in kinds]
        kinds |= self._picked(further, draft, len(further))
        kinds = self.with_thresholds(self._graded(), kinds, draft, self.fresh, margins)
        if not self.by_numbers and self.adopt(kinds):
            kinds |= self.kinds
        stage = (regression if kinds == drafted else self.regression(kinds, rows, margins))(2)
        stage = replace(stage, dof=stage.dof + self._optimism)
        # An older status of its own shows a memory, which in a short table is seldom of that lag.
        remembers = any(parent.column == self.site for parent in self.parents)
        if self._beats(stage, self.plain, self.fresh, remembers):
            self.rich = stage

    def _beside_numbers(self) -> Kinds:
        """The autoregression has read the other sites, so a few features do."""
        site = self.site
        kinds: Kinds = {Lag(site): "last status beside numbers"}
        return kinds | dict.fromkeys(
            [Distance(site), Change(site), FadingMemory(site, 8)], "own past"
        )

    def _beyond_numbers(self, drafted: Kinds, draft: Stage) -> Kinds:
        """What a draft from those misses."""
        features = [f for f in dict.fromkeys([*self._own_past(), *self.kinds]) if f not in drafted]
        evidence = self.scores(features, draft, self.fresh).evidence()
        kinds = {features[at]: "own past" for at in np.flatnonzero(evidence > 1)}
        # Where most numbers are equal, as on dry days, the statuses say more than the levels.
        lags = [Lag(source) for source in self.sources[: _DENSE_COEFFICIENTS // (self.size - 1)]]
        if lags and self.scores(lags, draft, self.fresh).joint_evidence() > 0:
            kinds |= {lag: "others' statuses" for lag in lags if lag not in kinds}
        return kinds

    def _with_statuses(self, scores: Scores) -> Kinds:
        """All that may help a little, since shrinkage beats selection; or nothing at all."""
        offers, pool = self.offers, self.offers.statuses
        free = self._readable.copy()
        free[[pool.index(parent) for parent in self.parents]] = False
        evidence = np.where(free, scores.evidence() - self._lag_penalties, -np.inf)
        recent = free & (offers.pool_layout[1] <= 1)
        together = scores.joint_evidence(recent)
        if not self._has_a_lead(max(evidence.max() - bar(free.sum()), together - 1)):
            return {}
        past = [f for f in (*self._own_past(), Lag(self.site, 3)) if f not in self.kinds]
        wide = [feature for feature in past if len(self.values(feature)) * self.size > _WIDEST]
        weights = self.scores(wide, self.plain, self.fresh).evidence()
        kept = self._affordable([wide[at] for at in np.argsort(-weights) if weights[at] > 1])
        kinds = self.kinds | {f: "own past" for f in past if f not in wide or f in kept}
        order = np.argsort(-evidence, kind="stable")
        if together > 0:
            kinds |= self._dense([pool[at] for at in order[recent[order]]])
        strongest = [pool[at] for at in order[:_PICKS] if free[at]]
        return kinds | self._picked(strongest, self.plain, free.sum())

    def _has_a_lead(self, from_others: float) -> bool:
        """Whether a few quick scores, or the evidence `from_others`, make a fit worth its time."""
        # Where few nats are at stake, scores are too weak to go by.
        if self._turning or self.expected_loss(self.plain, self.fresh) < _FEW_NATS:
            return True
        least = self._margin(self.plain, self.fresh) / 8  # many weak features may add the rest
        if from_others > least:
            return True
        site, period = self.site, self.offers.period
        probes: list[AnyFeature] = [Age(site, 32), FadingMemory(site, 4), FadingMemory(site, 32)]
        probes += [FadingMemory(site, 8, period=period)] if period else []
        features = [*probes, *self._further(thorough=False)]
        evidence = self.scores(features, self.plain, self.fresh).evidence()
        return bool(evidence.max() - bar(len(probes)) > least)

    def _own_past(self) -> list[AnyFeature]:
        site, period = self.site, self.offers.period
        features: list[AnyFeature] = [Lag(site, 2), *(Age(site, limit) for limit in (4, 32, 256))]
        features += [FadingMemory(site, half_life) for half_life in (4, 16, 64)]
        features += [FadingMemory(site, 8, period=period)] if period else []
        return [*features, *self.offers.clock]

    def _dense(self, statuses: list[Lag]) -> Kinds:
        """The first of these, each with its number or its recent mean."""
        history, kinds = self.offers.history, Kinds()
        widths = np.cumsum([len(self.values(feature)) for feature in statuses]) * (self.size - 1)
        chosen = statuses[: widths.searchsorted(_DENSE_COEFFICIENTS, "right")]
        if len(statuses) > 2 * len(chosen) > 0:
            self._optimism = len(chosen) * np.log(len(statuses) / (2 * len(chosen)))
        for feature in chosen:
            kinds[feature] = "others' statuses"
            if history.has_numbers(feature.column):
                kinds[Number(feature.column, feature.lag, ranked=True)] = "others' statuses"
            elif self.offers.lags is None and not history.table.schema.is_trait[feature.column]:
                kinds[FadingMemory(feature.column, 4)] = "others' memory"
        return kinds

    def _near(self) -> list[int]:
        parents = [parent.column for parent in self.parents if parent.column != self.site]
        # With fewer rows than pairs of statuses, only a plain effect could be picked.
        sparse = self.size > MANY_STATUSES and self.size * self.offers.narrowest > len(self.known)
        near = dict.fromkeys([*self._turning, *parents, *self.sources])
        return list(near)[: max(_NEAR // 3 if sparse else _NEAR, len(parents))]

    def _further(self, thorough: bool = True) -> list[AnyFeature]:
        """More of the nearest sources, products, and links that drift."""
        offers, history, site = self.offers, self.offers.history, self.site
        sources = self._near()
        inputs = self.inputs
        factors: list[AnyFeature] = [*offers.clock, *inputs, *self.parents]
        features: list[AnyFeature] = [Product(f, f) for f in inputs if isinstance(f, Reading)]
        for source in sources:
            if history.has_numbers(source):
                features += [Number(source, ranked=True), *[Change(source)] * (offers.furthest > 1)]
            elif thorough and offers.lags is None:
                features += [FadingMemory(source, 4), FadingMemory(source, 32), Age(source, 32)]
        links = [Lag(site)]
        if thorough:
            features += map(Lag, sources)
            factors += [*map(Lag, sources), Lag(site, 2), FadingMemory(site, 16)]
            links += dict.fromkeys([*map(Lag, self._turning), *self.parents[:3]])
        if self.numbers:
            factors.append(Change(site))
            features += [Change(site, 2), Product(Change(site), Change(site))]
        features += [FadingResponse(site, link, 64) for link in links if self._is_narrow(link)]
        features += [Product(Lag(site), f) for f in dict.fromkeys(factors) if self._is_narrow(f)]
        # Where sources are few, two may act together though neither does alone.
        paired = (
            list(map(Lag, sources)) if len(self.sources) <= _NEAR and not self.by_numbers else []
        )
        for first, second in combinations(paired or self.parents[: 3 * thorough], 2):
            if len(self.values(first)) * len(self.values(second)) * (self.size - 1) <= _WIDEST / 2:
                features.append(Product(first, second))
        for lag in paired or self.parents[:2] * (not self.by_numbers):
            products = (Product(lag, f) for f in (*offers.calendar[:2], *inputs[:_NEAR]))
            features += filter(self._is_narrow, products)
        return features

    def _graded(self) -> list[AnyFeature]:
        """What may have a threshold. Among numbers, those that are found seldom last."""
        history, sites = self.offers.history, [] if self.by_numbers else [self.site, *self._near()]
        numeric = (s for s in sites if history.has_numbers(s) and Number(s) not in self.inputs)
        return [Age(self.site, 256), *map(Number, numeric)]

    def _is_narrow(self, factor: AnyFeature) -> bool:
        return len(self.values(factor)) * (self.size - 1) <= _WIDEST

    def _picked(self, features: Sequence[AnyFeature], draft: Stage, among: int) -> Kinds:
        """The few of the features that add most to a draft."""
        evidence = self.scores(features, draft, self.fresh).evidence()
        best = np.argsort(-evidence, kind="stable")[:_PICKS]
        picked = [features[at] for at in best if evidence[at] > bar(among)]
        return dict.fromkeys(self._affordable(picked), "picked")

    def _affordable(self, features: list[AnyFeature]) -> list[AnyFeature]:
        """The first of these. A fit costs the square of their width, for each status."""
        sizes = np.cumsum([len(self.values(feature)) for feature in features]) * (self.size - 1)
        most = max(_ADDED_COEFFICIENTS, len(self.known) / 4)
        return features[: max(sizes.searchsorted(most, "right"), 1)]

    def held_losses(self) -> np.ndarray:
        """At each row on offer, with a parent's expected status standing in where it is a hole."""
        losses = self.losses(self.plain)
        if self.rich:
            losses = np.where(self.follows_known, self.losses(self.rich), losses)
        return losses * self.scored

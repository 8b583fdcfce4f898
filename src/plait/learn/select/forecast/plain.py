"""Choosing a site's plain rule: its parents, and what needs no recent cell to be known."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from plait.learn import settings
from plait.learn.regression.screening import Stepwise
from plait.learn.select.forecast.numbers import Fitted, fit_autoregression
from plait.learn.select.forecast.offers import Offers
from plait.learn.select.forecast.screen import Residuals, Scores, bar
from plait.learn.select.forecast.stages import (
    FEW_STATUSES,
    Kinds,
    Regression,
    Stage,
    Target,
)
from plait.model.features import AnyFeature, FadingMemory, Lag, statuses_in

FEWEST_ROWS = 10
_SHORT_LIST = 12  # of parents, for stepwise selection
_OLDER_STATUSES = 2  # of the site's own, as parents; features hold any longer memory
_NUMERIC_LEADS = 2  # sources of the regression of a number that become parents
_MOST_COEFFICIENTS = 1000  # of a regression that is tried beside an influence rule


class PlainLearner(Target):
    """Run `choose_parents` with the scores of `Offers.pool` against the `first_residuals`.

    Attributes:
        inputs: The numeric inputs and traits that it may read.
        parents: The statuses that the rule reads, besides the site's last.
        sources: The other sites that it may read, the most promising first.
        undated: The rule over the parents and the inputs, for rows with no date.
        plain: That with the calendar, if it helps.
        kinds: The features of `plain`.
        numbers: The regression of the site's numbers, if it has any.
    """

    numbers: Fitted | None = None
    parents: list[Lag]

    def __init__(self, offers: Offers, site: int) -> None:
        super().__init__(offers, site)
        columns, lags = offers.pool_layout
        is_site = columns == site
        self._readable = np.where(is_site, lags > 1, offers.allowed[site, columns])
        self.inputs = [feature for feature in offers.readings if offers.may_read(site, feature)]
        self._lag_penalties = settings.LAG_PENALTY * np.log(np.maximum(lags, 1))

    def first_residuals(self) -> list[Residuals]:
        """Those of the site's own chain and, if it has numbers, of their first-order regression."""
        history, rows = self.offers.history, self.offers.rows
        if not history.has_numbers(self.site):
            return [self.own_chain()]
        levels, persistence = history.levels(self.site)[0], history.scale(self.site).persistence
        errors = levels[rows] - persistence * levels[rows - 1]
        return [self.own_chain(), Residuals.of_numbers(errors, self.fresh)]

    def choose_parents(self, scores: Sequence[Scores]) -> None:
        offers, site, pool = self.offers, self.site, self.offers.statuses
        columns, readable = offers.pool_layout[0], np.flatnonzero(self._readable)
        by_kind = np.array([score.evidence() for score in scores]) - self._lag_penalties
        evidence, least = by_kind[0], bar(len(readable))
        order = readable[np.argsort(-by_kind.max(0)[readable], kind="stable")]
        others = order[columns[order] != site]
        firsts = others[np.sort(np.unique(columns[others], return_index=True)[1])]
        self.sources: list[int] = columns[firsts].tolist()
        best = dict(zip(self.sources, firsts.tolist(), strict=True))
        needed = set(np.flatnonzero(offers.required[site]).tolist())
        required = [pool[best[source]] for source in self.sources if source in needed]
        strongest = []
        if len(scores) > 1:
            leads = [pool[at] for at in order[:_SHORT_LIST] if by_kind[:, at].max() > least]
            strongest = self._fit_numbers([lead for lead in leads if lead.column != site])
        order = readable[np.argsort(-evidence[readable], kind="stable")]
        is_site = columns[order] == site
        listed = order[~is_site | (is_site.cumsum() <= _OLDER_STATUSES)][:_SHORT_LIST]
        short = [pool[at] for at in listed if evidence[at] > least]
        self.parents = self._stepwise(required, short, least + 1)
        unread = set(strongest) - {parent.column for parent in self.parents}
        self.parents += [Lag(s, min(pool[best[s]].lag, 1)) for s in strongest if s in unread]
        self._fit_plain({})
        if self.numbers:
            self.adopt(self.numbers.regression.linear.features)

    @property
    def by_numbers(self) -> bool:
        """Whether the site's status is forecast from its numbers, rather than the reverse."""
        return self.numbers is not None and self.offers.history.profile(self.site).gradual

    def adopt(self, features: Iterable[AnyFeature]) -> bool:
        """Make the strong products of statuses among these terms of the plain rule, if any.

        Their factors become parents, so that they act where those are holes or lie ahead.
        """
        pairs = [feature for feature in features if len(statuses_in(feature)) == 2]
        if not pairs:
            return False
        evidence = self.scores(pairs, self.plain, self.known).evidence()
        least = settings.PAIR_SHARE * self.expected_loss(self.plain, self.known)
        strong = Kinds()
        for at in np.argsort(-evidence, kind="stable"):
            parents = dict.fromkeys([Lag(self.site), *self.parents, *statuses_in(pairs[at])])
            room = len(parents) <= max(settings.MOST_PARENTS + 2, len(self.parents)) + 1
            if room and evidence[at] > least + settings.RICHER_MARGIN:
                self.parents, strong[pairs[at]] = list(parents)[1:], "last status"
        if strong:
            self._fit_plain(strong)
        return bool(strong)

    def _fit_plain(self, pairs: Kinds) -> None:
        offers, site = self.offers, self.site
        self.__dict__.pop("additive", None)
        self.kinds: Kinds = {Lag(site): "last status"}
        self.kinds |= dict.fromkeys(self.parents, "parent") | pairs
        needed = offers.required[site]
        self.kinds |= {f: "last status" for f in offers.readings if needed[f.sources[0]]}
        self._needed = dict(self.kinds)
        self.plain: Stage = self._by_parents()
        steady = [*self.inputs, *offers.clock]
        if offers.period and not offers.calendar:
            steady += [FadingMemory(site, life, period=offers.period) for life in (2, 16)]
        if 2 * self.fresh.sum() < self.known.sum():  # it is seldom seen at two steps in a row
            steady += [FadingMemory(site, life) for life in (8, 64)]
        self._add_steady([f for f in steady if not f.dated and f not in self.kinds])
        if self.inputs:
            self._try(self.with_thresholds(self.inputs, self.kinds, self.plain, self.known))
        self.undated: Stage = self.plain
        self._add_steady([f for f in steady if f.dated])

    def _fit_numbers(self, leads: list[Lag]) -> list[int]:
        """Fit `numbers`, and return the few sites that drive them.

        Those become parents, so that a what-if acts through them even if the site's status seldom
        changes. A hidden site is not read: its draw has seen the future.
        """
        offers = self.offers
        measured = len(offers.history.table.schema.sites) - offers.hidden
        sources = [source for source in self.sources if source < measured]
        leads = [lead for lead in leads if lead.column < measured]
        self.numbers = fit_autoregression(offers, self.site, sources, leads, self.values)
        if self.numbers is None:
            return []
        shares = {s: self.numbers.shares.get(s, 0) for s in dict.fromkeys(f.column for f in leads)}
        strongest = sorted(shares, key=shares.__getitem__, reverse=True)[:_NUMERIC_LEADS]
        return [source for source in strongest if shares[source] > settings.NUMERIC_LEAD_SHARE]

    def _by_parents(self) -> Stage:
        """The influence rule or the regression. With many statuses, only the former is tried."""
        parents, history = [Lag(self.site), *self.parents], self.offers.history
        if history.has_numbers(self.site) or self.absorbing or len(parents) < len(self.kinds):
            return self.additive
        if not self.known.any() or (not self.parents and self.size <= FEW_STATUSES):
            return self.additive
        mixture = self.mixture(parents)
        coefficients = self.size * sum(history.size(parent.column) for parent in parents)
        if coefficients < _MOST_COEFFICIENTS and self._beats(self.additive, mixture, self.known):
            return self.additive
        return mixture

    @cached_property
    def additive(self) -> Regression:
        """The regression on the parents and any required inputs."""
        return self.regression(self._needed, self.known)(1)

    @property
    def logistic(self) -> Regression:
        """The plain rule, in the form that features can add to."""
        return self.plain if isinstance(self.plain, Regression) else self.additive

    def _stepwise(self, required: list[Lag], short: list[Lag], least: float) -> list[Lag]:
        """Those of the `short` list that add to each other, by least squares on the indicators."""
        short = [feature for feature in short if feature not in required]
        if not short or self.known.sum() < FEWEST_ROWS:
            return required
        features = [Lag(self.site), *required, *short]
        outcomes = self.offers.history.statuses(self.site).take(self.offers.rows[self.known], 1)
        lags = np.array([max(feature.lag, 1) for feature in features])
        # With the calendar in, no older status is taken for the time of day.
        clock = self.offers.calendar if lags.max() > 1 else []
        blocks = [self.values(feature).compress(self.known, 1) for feature in (*features, *clock)]
        if self.inputs:  # nor for what those decide
            self.parents = []
            self._fit_plain({})
            blocks.append(self.plain.probabilities[1:].compress(self.known, 1))
        search, count = Stepwise(blocks, outcomes), len(features)
        penalties = settings.LAG_PENALTY * np.log(lags)
        if self.by_numbers:  # their regression reads older steps, at no cost to inference
            penalties += settings.OLD_PARENT_NATS * self.known.sum() * (lags > 1)
        forced = np.arange(len(features)) <= len(required)
        for slot in *range(1 + len(required)), *range(count, len(blocks)):
            search.toggle(slot)
        for _ in range(2 * settings.MOST_PARENTS):
            scores = Scores(search.statistics().sum(1), search.widths * (self.size - 1))
            entered = search.entered[:count]
            gains = (scores.evidence()[:count] - penalties - least) * np.where(entered, -1, 1)
            gains[forced | ((entered.sum() > settings.MOST_PARENTS) & ~entered)] = 0
            if gains.max() <= 0:
                break
            search.toggle(int(gains.argmax()))
        return [features[at] for at in np.flatnonzero(search.entered[:count])[1:]]

    def _add_steady(self, features: list[AnyFeature]) -> None:
        evidence = self.scores(features, self.plain, self.known).evidence()
        more = {
            feature: "parent" if feature.sources else "clock"
            for feature, weight in zip(features, evidence, strict=True)
            if weight > 1
        }
        self._try(self.kinds | more)

    def _try(self, kinds: Kinds) -> None:
        if len(kinds) > len(self.kinds):
            stage = self.regression(kinds, self.known)(1)
            if self._beats(stage, self.plain, self.known):
                self.plain, self.kinds = stage, kinds

    def _margin(self, plainer: Stage, rows: np.ndarray, expected: bool = False) -> float:
        """The nats that a richer rule must gain. An `expected` gain is not put down to luck."""
        if self.offers.history.has_numbers(self.site):
            return settings.RICHER_MARGIN
        loss = self.expected_loss(plainer, rows)
        linear = not isinstance(plainer, Regression) or len(plainer.weights) == 1
        luck = settings.RICHER_MARGIN + min(settings.SCARCE_NATS / loss, loss / 4)
        return luck * (not expected) + linear * settings.INFLUENCE_MARGIN * loss

    def _beats(
        self, richer: Stage, plainer: Stage, rows: np.ndarray, expected: bool = False
    ) -> bool:
        gain = self.expected_loss(plainer, rows) - self.expected_loss(richer, rows)
        return gain > self._margin(plainer, rows, expected)

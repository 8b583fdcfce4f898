"""A coupled HMM from nothing: the link test finds a sparse graph, and EM fits the rules on it."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import log
from typing import Any, NamedTuple

import numpy as np

from plait import progress
from plait.arrays import softmax
from plait.data.coded import Coded
from plait.infer.engine import infer
from plait.learn import settings
from plait.learn.em.absorbing import never_leaving
from plait.learn.em.ascent import Ascent, Position
from plait.learn.em.coupled_links import LinkTest, MeasurementForecasts, ModelCheck
from plait.learn.em.coupled_start import influence_start
from plait.learn.em.expectation import Expectation
from plait.learn.em.panel import changing_sites
from plait.learn.em.sensors import Sensor, sensor_of
from plait.learn.em.unknowns import Unknowns
from plait.learn.regression.false_discovery import discoveries
from plait.learn.select.knowledge import Knowledge
from plait.learn.select.links.confounding import CorrelatedPair
from plait.learn.select.links.search import Link, TestedLinks, find_links
from plait.learn.select.links.strength import Effect
from plait.model import emissions
from plait.model.emissions import Gaussian
from plait.model.lower import lower, refilled
from plait.model.rules import Influence, Input, Rule, Table
from plait.model.site import Site, apply_cuts
from plait.plan.verbs import Verb
from plait.ragged import places_within

_ROUGH_STEPS, _PLAIN_STEPS, _MOST_STEPS = 1, 2, 200
_MOST_ADDED = 2  # parents of a site that the first test missed
_COMMON_CAUSES = "hidden common causes"


class LaggedLink(NamedTuple):
    source: int
    target: int
    lag: int


class Coupled(NamedTuple):
    sites: dict[Hashable, Site]  # in the order of the table's columns
    coded: Coded  # the table as those sites read it
    links: dict[Link, Effect]
    history: list[float]
    converged: bool
    free_parameters: int
    allowed_for: tuple[str, ...] = ()  # by the link test, and not by the model
    together: Callable[[], list[CorrelatedPair]] = list

    @property
    def criterion(self) -> float:
        """Hannan and Quinn's. BIC misses statuses that overlap, and AIC invents some."""
        return self.history[-1] - self.free_parameters * log(log(max(self.coded.rows, 16)))


@dataclass(frozen=True)
class CoupledSearch:
    table: Coded
    measured: Sequence[int]  # the columns that measure a hidden site
    lags: int
    knowledge: Knowledge
    alpha: float
    seed: int
    executor: Any

    def best(self, choices: Sequence[int]) -> Coupled:
        found, schema = max(map(self.fit, choices), key=lambda f: f.criterion), self.table.schema
        for name, last in schema.absorbing.items():
            if site := found.sites.get(name):
                found.sites[name] = never_leaving(name, site, list(map(site.statuses.index, last)))
        return found

    def fit(self, states: int) -> Coupled:
        """The noise of a lasting parent looks like a hidden common cause, which the link test
        guards against. So its guard applies only if the model cannot explain the table without."""
        table, rng = self.table, np.random.default_rng(self.seed)
        numbers = {at: table.numbers[table.schema.sites[at]] for at in self.measured}
        sensors = {at: sensor_of(y, table.starts, states, rng) for at, y in numbers.items()}
        codes = table.codes.copy()
        codes[:, self.measured] = -1
        measurements = tuple(
            emissions.encode(sensor.family, numbers[at][:, None], table.schema.sites[at], False)
            for at, sensor in sensors.items()
        )
        coded = replace(table, codes=codes, measurements=measurements)
        options = self.lags, self.knowledge, self.alpha, self.seed, self.executor
        screen = find_links(self._clustered(sensors, keep_numbers=False), *options)
        rest = table, self.seed
        if not screen.adjustments:
            tested = (link for outcome in screen.outcomes.values() for link in outcome.tested)
            pairs = dict.fromkeys(
                LaggedLink(k.parent.source, k.target, k.parent.lag) for k in tested
            )
            found = self._fit_links(sensors, coded, list(pairs), may_add=True)
            check = ModelCheck(found.sites, table, self.seed)
            if not check.has_common_cause(found.links):
                kept = self._unconfounded(found, pairs, check)
                if len(kept) < len(found.links):
                    found = self._fit_links(sensors, coded, kept, may_add=False)
                    found = found._replace(allowed_for=(_COMMON_CAUSES,))
                return found._replace(together=partial(_together, found, screen, sensors, *rest))
        screen = find_links(self._clustered(sensors, keep_numbers=True), *options)
        found = self._fit_links(
            sensors, coded, [LaggedLink(*k[:3]) for k in screen.links], may_add=False
        )
        allowed_for = (*screen.adjustments, _COMMON_CAUSES)
        together = partial(_together, found, screen, sensors, *rest)
        return found._replace(allowed_for=allowed_for, together=together)

    def _unconfounded(
        self, found: Coupled, proposed: Iterable[LaggedLink], check: ModelCheck
    ) -> list[LaggedLink]:
        links = [LaggedLink(*link[:3]) for link in found.links]
        confounded = check.confounded({(k.source, k.target) for k in (*proposed, *links)})
        return [
            link
            for link in links
            if frozenset(link[:2]) not in confounded
            or self.knowledge.required[link.target, link.source]
        ]

    def _fit_links(
        self, sensors: dict[int, Sensor], coded: Coded, candidates: list[LaggedLink], may_add: bool
    ) -> Coupled:
        rough = self._ascend(self._first_sites(sensors, candidates), coded, _ROUGH_STEPS)
        evidence, rng = self._tested(rough, candidates, may_add), np.random.default_rng(self.seed)
        found = self._refitted(rough, sensors, list(evidence))
        # The test's one step may have led where no probabilities can follow.
        lasting = [
            link
            for link, tested in evidence.items()
            if tested.p_value_at(self._link_cells(found, link)) <= self.alpha
            or self.knowledge.required[link.target, link.source]
        ]
        if len(lasting) < len(evidence):
            found = self._refitted(found, sensors, lasting)
        links = {}
        for link in lasting:
            effect = evidence[link].effect(self._link_cells(found, link), rng)
            links[Link(*link, *effect.strength, evidence[link].p_value)] = effect
        return found._replace(links=links)

    def _link_cells(self, found: Coupled, link: LaggedLink) -> np.ndarray:
        return _cells(found.sites[self._names[link.target]])[self._key(link)]

    def _refitted(
        self, earlier: Coupled, sensors: dict[int, Sensor], links: list[LaggedLink]
    ) -> Coupled:
        """With only these links. A rule whose parents change starts afresh."""
        sites = self._first_sites(sensors, links)
        for at, (name, site) in enumerate(earlier.sites.items()):
            rule = site.rule if site.rule.parents == sites[name].rule.parents else sites[name].rule
            emission = {c: _tied(family, sensors[at]) for c, family in site.emission.items()}
            sites[name] = site.replaced(rule=rule, emission=emission)
        return self._ascend(sites, earlier.coded, _MOST_STEPS)

    def _ascend(self, sites: dict[Hashable, Site], coded: Coded, steps: int) -> Coupled:
        """EM until its gains are nothing beside the estimate's own sampling error."""
        unknowns = Unknowns(lower(sites), coded, prior=settings.PRIOR)
        least = settings.COUPLED_GAIN * unknowns.count
        here = Position(unknowns, Expectation(coded, "fast", self.executor), unknowns.start)
        ascent, converged = Ascent(here, least, _PLAIN_STEPS), False
        history = ascent.history
        while len(history) < steps and not converged:
            ascent.step()
            progress.report("fitting", len(history))
            converged = ascent.stopped or (
                len(history) > 2 and history[-1] - history[-3] < 2 * least
            )
        sites = refilled(sites, unknowns.filled(ascent.here.improved))
        return Coupled(sites, coded, {}, history, converged, int(unknowns.count))

    def _tested(
        self, rough: Coupled, candidates: list[LaggedLink], may_add: bool
    ) -> dict[LaggedLink, LinkTest]:
        """The links that improve the model's own forecasts."""
        spec, table, schema = lower(rough.sites), self.table, self.table.schema
        marginals = infer(spec, rough.coded, Verb.FILTER, "fast").marginals
        beliefs = spec.by_site(marginals)
        positions, targets = places_within(np.diff(table.starts)), changing_sites(table)
        allowed = self.knowledge.allowed & ~np.eye(len(beliefs), dtype=bool)
        pairs = max(int(allowed[targets].sum()), 1) * self.lags
        level = self.alpha * max(len(candidates), 1) / pairs
        untried = allowed & ~schema.is_input & ~schema.is_trait & may_add
        found: dict[LaggedLink, LinkTest] = {}
        for target in targets.tolist():
            site = rough.sites[self._names[target]]
            links = [link for link in candidates if link.target == target]
            parents = [(target, 1), *((link.source, link.lag) for link in links)]
            reach = max(lag for _, lag in parents)
            rows = np.flatnonzero((positions >= reach) & (table.codes[:, target] >= 0))
            if len(site.statuses) < 2 or not len(rows):
                continue
            likelihoods = beliefs[target][rows]
            for column, family in site.emission.items():
                likelihoods = softmax(family.log_likelihood(table.numbers[column][rows]))
            before = [beliefs[source][rows - lag] for source, lag in parents]
            forecasts = MeasurementForecasts(likelihoods, before, list(_cells(site).values()))
            others = [s for s in np.flatnonzero(untried[target]).tolist() if (s, 1) not in parents]
            promises = forecasts.promises(marginals[rows - 1], spec.columns)
            others.sort(key=promises.__getitem__, reverse=True)
            for source in (s for s in others[:_MOST_ADDED] if beliefs[s].shape[1] > 1):
                links.append(LaggedLink(source, target, 1))
                forecasts.consider(beliefs[source][rows - 1])
            kept = [True, *(self.knowledge.required[target, link.source] for link in links)]
            found |= {
                links[slot - 1]: e for slot, e in forecasts.evidence(kept, level).items() if slot
            }
        p_values = np.array([evidence.p_value for evidence in found.values()])
        passing = discoveries(p_values, pairs, self.alpha)
        return {
            link: evidence
            for (link, evidence), passes in zip(found.items(), passing, strict=True)
            if passes or self.knowledge.required[link.target, link.source]
        }

    def _clustered(self, sensors: dict[int, Sensor], keep_numbers: bool) -> Coded:
        """Unordered statuses show best a link that permutes them, and numbers show a baseline."""
        schema, codes = self.table.schema, self.table.codes.copy()
        statuses, numbers, cuts = list(schema.statuses), dict(self.table.numbers), dict(schema.cuts)
        for at, sensor in sensors.items():
            statuses[at], cuts[at] = tuple(map(str, range(len(sensor.cuts) + 1))), sensor.cuts
            codes[:, at] = apply_cuts(numbers[schema.sites[at]], sensor.cuts)
            if not keep_numbers:
                del numbers[schema.sites[at]], cuts[at]
        schema = replace(schema, statuses=tuple(statuses), cuts=cuts)
        return replace(self.table, codes=codes, schema=schema, numbers=numbers)

    def _first_sites(
        self, sensors: dict[int, Sensor], links: list[LaggedLink]
    ) -> dict[Hashable, Site]:
        table, schema = self.table, self.table.schema
        names, positions = self._names, places_within(np.diff(table.starts))
        weights = [
            sensors[at].weights if at in sensors else 1.0 * (codes[:, None] == np.arange(size))
            for at, (codes, size) in enumerate(zip(table.codes.T, schema.sizes, strict=True))
        ]
        sites = {}
        for at, column in enumerate(schema.sites):
            size = weights[at].shape[1]
            frequencies = (weights[at].sum(0) + 1) / (weights[at].sum() + size)
            rule: Rule
            if schema.is_trait[at]:
                rule = Table([names[at]], np.eye(size))
            elif schema.is_input[at]:
                rule = Input(frequencies)
            else:
                into = [link for link in links if link.target == at]
                parents = [(at, 1), *((link.source, link.lag) for link in into)]
                rows = np.flatnonzero(positions >= max(lag for _, lag in parents))
                start = influence_start(
                    weights[at][rows], [weights[p][rows - lag] for p, lag in parents]
                )
                rule = Influence(dict(zip([names[at], *map(self._key, into)], start, strict=True)))
            if at in sensors:
                sites[names[at]] = Site(size, rule, frequencies, {column: sensors[at].family})
            else:
                sites[column] = Site(
                    schema.statuses[at], rule, frequencies, cuts=schema.cuts.get(at)
                )
        return sites

    def _key(self, link: LaggedLink) -> Hashable:
        return self._names[link.source] if link.lag == 1 else (self._names[link.source], link.lag)

    @cached_property
    def _names(self) -> list[Hashable]:
        """A site cannot share the name of the column that measures it."""
        names = list(self.table.schema.sites)
        for at in self.measured:
            name = f"{names[at]}_state"
            while name in names:
                name += "_"
            names[at] = name
        return names


def _together(
    found: Coupled, screen: TestedLinks, sensors: dict[int, Sensor], table: Coded, seed: int
) -> list[CorrelatedPair]:
    """The link test's pairs of clusters that the model does not explain, by hidden status."""

    def status(at: int, cluster: int) -> int:
        if at not in sensors:
            return cluster
        rows = apply_cuts(table.numbers[table.schema.sites[at]], cuts[at]) == cluster
        return int(sensors[at].weights[rows].sum(0).argmax())

    check, cuts = ModelCheck(found.sites, table, seed), {at: s.cuts for at, s in sensors.items()}
    linked = {frozenset(link[:2]) for link in found.links}
    return [
        pair._replace(
            a_status=status(pair.a, pair.a_status), b_status=status(pair.b, pair.b_status)
        )
        for pair in sorted(screen.together, key=lambda pair: -abs(pair.correlation))
        if frozenset(pair[:2]) not in linked and not check.explains(pair, cuts)
    ]


def _cells(site: Site) -> dict[Hashable, np.ndarray]:
    assert isinstance(site.rule, Influence)
    return {parent: weight * matrix for parent, (weight, matrix) in site.rule.links.items()}


def _tied(family: Any, sensor: Sensor) -> Any:
    """With one variance for all statuses, unless Bartlett's statistic says that they differ."""
    if not isinstance(family, Gaussian):
        return family
    counts, variances = sensor.weights.sum(0), family.covariances
    pooled = counts @ variances / counts.sum()
    if counts @ np.log(pooled / variances) > settings.TIED_VARIANCE_LIMIT * (len(counts) - 1):
        return family
    return Gaussian(family.means, np.full(len(counts), pooled), "tied")

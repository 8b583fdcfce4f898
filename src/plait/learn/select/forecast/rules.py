"""From a site's chosen fits to the rule of a network."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plait.arrays import softmax
from plait.learn import settings
from plait.learn.regression.multinomial import MANY_STATUSES
from plait.learn.regression.shrinkage import Prior, ShrunkMultinomial, fit_ridge
from plait.learn.select.forecast.linear import GOLDEN, linear_of
from plait.learn.select.forecast.screen import Residuals, Screen
from plait.learn.select.forecast.site import SiteLearner
from plait.learn.select.forecast.stages import Mixture, Regression
from plait.model.features import (
    Above,
    AnyFeature,
    Change,
    Distance,
    FadingMemory,
    Lag,
    Reading,
    statuses_in,
)
from plait.model.history import MEMORY, History
from plait.model.offsets import DECAYS, Linear, Offsets, decays
from plait.model.rules import Influence, Logistic, Rule
from plait.ragged import pieces, starts_of


class RuleFit(NamedTuple):
    rule: Rule
    dof: float
    history: list[float]  # the penalised loss of the stage that reads most
    converged: bool


def rule_of(learner: SiteLearner) -> RuleFit:
    plain, rich, history = learner.plain, learner.rich, learner.offers.history
    if isinstance(plain, Mixture) and not rich:
        rule: Rule = Influence({_name(history, p): link for p, link in plain.links.items()})
        return RuleFit(rule, plain.dof, list(plain.history), plain.converged)
    stale, stale_converged = _stale(learner) if rich else (None, True)
    last = rich or learner.logistic
    stages = learner.undated, learner.logistic, last
    dof = last.dof + (learner.numbers.dof if rich and learner.numbers else 0)
    converged = stale_converged and all(stage.converged for stage in stages)
    return RuleFit(_logistic(learner, stale), dof, list(last.history), converged)


def _name(history: History, parent: Lag) -> Hashable:
    name = history.profile(parent.column).name
    return name if parent.lag == 1 else (name, parent.lag)


def _logistic(learner: SiteLearner, stale: Linear | None) -> Rule:
    """In the form that is cheapest to use."""
    history, plain = learner.offers.history, learner.logistic
    effects, slopes, centres = {}, {}, {}
    for feature, weights in plain.weights.items():
        if isinstance(feature, Lag):
            effects[_name(history, feature)] = history.profile(feature.column).coding @ weights.T
        elif isinstance(feature, Reading):
            name, scale = history.profile(feature.column).name, history.scale(feature.column)
            slopes[name], centres[name] = weights[:, 0].astype(float) / scale.spread, scale.centre
    self_effects = effects[history.profile(learner.site).name]
    for status in learner.absorbing:  # twice over, so that no other parent undoes it
        self_effects[status] = 2 * np.log(settings.NEVER) * (np.arange(len(self_effects)) != status)
    offsets = _offsets(learner, stale)
    if offsets or slopes or len(effects) > 1:
        return Logistic(plain.intercepts, effects, slopes, centres, features=offsets)
    return Influence({name: (1, softmax(plain.intercepts + self_effects)) for name in effects})


def _offsets(learner: SiteLearner, stale: Linear | None) -> Offsets | None:
    plain, rich, numbers = learner.logistic, learner.rich, learner.numbers
    rows = np.flatnonzero(learner.known)

    def beyond_parents(stage: Regression) -> Linear | None:
        """What a stage adds to the rule's own terms."""
        weights = dict(stage.weights)
        for feature, term in plain.weights.items():
            if statuses_in(feature) or isinstance(feature, Reading):
                weights[feature] = weights.get(feature, 0) - term
        weights = {feature: part for feature, part in weights.items() if np.count_nonzero(part)}
        shift = stage.intercepts - plain.intercepts
        return linear_of(weights, shift, learner.values, rows) if weights else None

    steady, fresh = beyond_parents(plain), beyond_parents(rich) if rich else None
    undated, closed = None, _closed(learner)
    if learner.undated is not learner.plain:
        base = learner.undated
        base = base if isinstance(base, Regression) else learner.additive
        undated = beyond_parents(_level_kept(learner, base) if closed else base)
    whole, levels = _with_inputs(learner), numbers.regression.linear if numbers else None
    products = {f: part for f, part in plain.weights.items() if len(statuses_in(f)) == 2}
    pairs = linear_of(products, 0 * plain.intercepts, learner.values, rows) if products else None
    parts = [part for part in (steady, undated, fresh, stale, whole, levels, pairs) if part]
    if not parts:
        return None
    parents = {p.column for p in learner.parents} - {learner.site}
    columns = {
        learner.site,
        *parents,
        *(s for part in parts for f in part.features for s in f.sources),
    }
    return Offsets(
        learner.site,
        {column: learner.offers.history.profile(column) for column in sorted(columns)},
        steady,
        undated,
        fresh,
        stale,
        numbers.regression if numbers else None,
        rich.extra_weights.astype(float) if rich and learner.by_numbers else None,
        learner.absorbing,
        tuple(sorted(parents)),
        closed if rich and not learner.by_numbers else None,
        whole,
        pairs,
    )


def _level_kept(learner: SiteLearner, stage: Regression) -> Regression:
    """The rule with intercepts under which a run without the closed hours keeps the site's shares.

    Where delays build up all day and clear unseen at night, most steps that are seen go up. A rule
    learned from those alone would settle too high. Its parents then average less than their shares.
    """
    intercepts = stage.intercepts.copy()
    for feature, weights in stage.weights.items():
        if isinstance(feature, Lag):
            intercepts += weights @ learner.values(feature).mean(1, where=learner.known)
    return replace(stage, intercepts=intercepts)


def _with_inputs(learner: SiteLearner) -> Linear | None:
    """The plain rule, if it reads numeric inputs, with the variances of those alone."""
    plain = learner.logistic
    slopes = [(f.of if isinstance(f, Above) else f) in learner.inputs for f in plain.weights]
    if not any(slopes):
        return None
    whole = linear_of(
        plain.weights, plain.intercepts, learner.values, np.flatnonzero(learner.known)
    )
    return replace(whole, variances=whole.variances * slopes)


def _closed(learner: SiteLearner) -> Linear | None:
    """A regression of the site's holes on the calendar, if that explains much of them."""
    holes, calendar = (learner.codes < 0).astype(float), learner.offers.calendar
    if not calendar or not holes.any():
        return None
    blocks = list(map(learner.values, calendar))
    widths = list(map(len, blocks))
    fit = fit_ridge(np.concatenate(blocks), holes, Prior(widths, ["cycle"] * len(widths)), 0)
    if fit.errors.var() > holes.var() / 2:
        return None
    parts = pieces(fit.coefficients[None], starts_of(widths), 1)
    weights, rows = dict(zip(calendar, parts, strict=True)), np.arange(len(holes))
    return linear_of(weights, np.array([fit.intercept]), learner.values, rows)


def _stale(learner: SiteLearner) -> tuple[Linear | None, bool]:
    """What the site's older past adds to its parents, learned as if each row ended an outage."""
    offers, history, site = learner.offers, learner.offers.history, learner.site
    features: list[AnyFeature] = [Lag(site), FadingMemory(site, 4), FadingMemory(site, 64)]
    if learner.by_numbers:
        features = [Distance(site), Change(site), FadingMemory(site, 8, "levels"), features[2]]
    else:
        features.append(FadingMemory(site, 16))
    at = np.flatnonzero(learner.known)
    room = np.minimum(history.positions[offers.rows[at]], MEMORY)
    at, room = at[room > 1], room[room > 1]
    gaps = (room ** (at * GOLDEN % 1)).astype(int)  # as many of 1 as of 2 to 3, and so on
    usable = learner.follows_known[at - gaps]
    at, gaps = at[usable], gaps[usable]
    if len(at) < MEMORY:
        return None, True
    values = [learner.values(feature).take(at - gaps, 1) for feature in features]
    last = np.concatenate(values)
    means = last.mean(1)
    design = ((last - means[:, None]) * decays(gaps)[:, None]).reshape(-1, len(at))
    widths, counts = list(map(len, values)), learner.counts.take(at, 1)
    prior = Prior(widths * len(DECAYS), ["stale"] * len(DECAYS) * len(widths))
    offsets = learner.logistic.logs.take(at, 1)
    if learner.size > MANY_STATUSES:  # a fit is then dear, and seldom kept
        residuals = Residuals.of(counts, np.exp(offsets), np.ones(len(at), bool))
        (scores,) = Screen(pieces(design, starts_of(widths * len(DECAYS)))).scores([residuals])
        if max(scores.evidence().max(), scores.joint_evidence()) < 1:
            return None, True
    fit, dof = ShrunkMultinomial(design, counts, prior, offsets).after(1)
    gain = float(((fit.log_probabilities(design.T, offsets) - offsets) * counts).sum()) - dof
    if gain < settings.RICHER_MARGIN:
        return None, fit.converged
    weights = np.concatenate(np.split(fit.coefficients, len(DECAYS), 1))
    parts = pieces(weights, starts_of(widths), 1)
    by_feature = dict(zip(features, parts, strict=True))
    return linear_of(by_feature, -weights @ means, learner.values, at - gaps), fit.converged

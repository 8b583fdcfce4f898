"""The autoregression of a site's numbers, which says how near it is to crossing a cut."""

from collections.abc import Callable
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from plait.learn import settings
from plait.learn.regression.shrinkage import Prior, fit_ridge
from plait.learn.select.forecast.linear import linear_of
from plait.learn.select.forecast.offers import Offers
from plait.learn.select.forecast.screen import Residuals, Screen, bar
from plait.learn.select.forecast.thresholds import find_thresholds
from plait.model.features import AnyFeature, FadingMemory, Lag, Level, Product
from plait.model.offsets import Autoregression, volatility
from plait.ragged import pieces, starts_of

_ERRORS = 200  # that a model keeps: enough for a 95% interval
_SOURCES = 24
_FEWEST_ROWS = 3
_BENDING_ROUNDS = 3  # of adding strong thresholds and products
_PAIRED, _MOST_STATUSES = 6, 4


class Fitted(NamedTuple):
    regression: Autoregression
    expected: np.ndarray  # the level at each row of the table, without having seen that row
    dof: float
    shares: dict[int, float]  # by source: the variance that it adds, over that of the errors


def fit_autoregression(
    offers: Offers,
    site: int,
    sources: list[int],
    leads: list[Lag],
    values: Callable[[AnyFeature], np.ndarray],
) -> Fitted | None:
    """A ridge regression on the site's past, the calendar and the `sources`. None if too short."""
    history, kinds = offers.history, _offered(offers, site, sources[:_SOURCES], leads)
    known = ~np.isnan(history.measured(site))
    if (known & np.roll(known, 1))[offers.rows].sum() > len(offers.rows) / 10:
        known &= np.roll(known, 1)
    if len(used := np.flatnonzero(known[offers.rows] & offers.learned)) < _FEWEST_ROWS:
        return None
    fitted = _fit(offers, site, kinds, values, used)
    rows = np.zeros(len(offers.rows), bool)
    rows[used] = True
    graded = [feature for feature in offers.readings if feature in kinds]
    products = _products(offers, sources, graded)
    for _ in range(_BENDING_ROUNDS):
        errors = (history.levels(site)[0] - fitted.expected)[offers.rows]
        residuals, least = Residuals.of_numbers(errors, rows), settings.PAIR_SHARE * len(used)
        bending = map(Level, offers.bending(site, residuals, len(used)))
        graded += [level for level in bending if level not in graded]
        found: list[AnyFeature] = [
            *find_thresholds(offers, graded, values, kinds, residuals, rows, least)
        ]
        if products:
            evidence = Screen(list(map(values, products))).scores([residuals])[0].evidence()
            if evidence.max() > least + 2 * bar(len(products)):
                found.append(products[evidence.argmax()])
        if not found:
            break
        kinds |= dict.fromkeys(found, "threshold")
        fitted = _fit(offers, site, kinds, values, used)
    return fitted


def _products(offers: Offers, sources: list[int], inputs: list[AnyFeature]) -> list[AnyFeature]:
    """Of a few sources and inputs with each other, and of statuses with the calendar."""
    history = offers.history
    lags = [Lag(s, 1 - int(history.table.schema.is_input[s])) for s in sorted(sources[:_PAIRED])]
    lags = [lag for lag in lags if history.size(lag.column) <= _MOST_STATUSES]
    # A source's numbers bend an effect smoothly, which its statuses would only mimic.
    named = [lag for lag in lags if not history.has_numbers(lag.column)]
    levels = [Level(s) for s in sorted(sources[:_PAIRED]) if history.has_numbers(s)]
    slopes = [*inputs[:_PAIRED], *levels]
    pairs = [*combinations(named, 2), *product(named, [*offers.calendar[:2], *slopes])]
    return [Product(*pair) for pair in (*pairs, *combinations(slopes, 2))]


def _fit(
    offers: Offers,
    site: int,
    kinds: dict[AnyFeature, str],
    values: Callable[[AnyFeature], np.ndarray],
    used: np.ndarray,
) -> Fitted:
    history, blocks = offers.history, [values(feature) for feature in kinds]
    starts, whole = starts_of([len(block) for block in blocks]), np.concatenate(blocks)
    design = whole.take(used, 1) if len(used) < whole.shape[1] else whole.copy()
    design -= (means := design.mean(1))[:, None]

    # A source's older numbers enter as what its last one does not say, on a scale of their own.
    # Otherwise one penalty could not suit both its level and its much smaller changes.
    first = dict(zip(kinds, starts.tolist(), strict=False))
    lasts = {f.column: at for f, at in first.items() if isinstance(f, Level) and f.lag == 1}
    pairs = [
        (at, lasts[f.column]) for f, at in first.items() if isinstance(f, Level | FadingMemory)
    ]
    older, anchors = np.array([pair for pair in pairs if pair[0] != pair[1]]).T
    rest, last = design[older], design[anchors]
    slopes = np.vecdot(rest, last) / (np.vecdot(last, last) + 1e-9)
    rest -= np.multiply(last, slopes[:, None], out=last)
    scales = 1 / np.maximum(np.sqrt(np.vecdot(rest, rest) / len(used)), 0.01)
    design[older] = np.multiply(rest, scales[:, None], out=rest)
    basis = np.eye(len(design))
    basis[older, older], basis[anchors, older] = scales, -slopes * scales

    levels = history.levels(site)[0, offers.rows[used]]
    prior = Prior(list(map(len, blocks)), list(kinds.values()))
    usual = float(np.abs(np.diff(levels)).mean()) + 1e-9
    recent = volatility(history, site, usual)[offers.rows[used]] / usual
    ridge = fit_ridge(design, levels, prior, 3, 1 / (np.square(recent) + settings.CALM_VARIANCE))
    weights = basis @ ridge.coefficients
    intercept = ridge.intercept - weights @ means
    expected = np.zeros(history.rows)
    expected[offers.rows] = weights.astype(np.float32) @ whole + intercept
    expected[offers.rows[used]] = levels - ridge.errors
    by_feature = dict(zip(kinds, pieces(weights[None], starts, 1), strict=True))
    linear = linear_of(by_feature, np.array([intercept]), values, used)
    picks = np.searchsorted(used, (np.arange(_ERRORS) + 0.5) * whole.shape[1] // _ERRORS)
    errors = ridge.errors[np.minimum(picks, len(used) - 1)].astype(float)
    owner = np.array([(*feature.sources, site)[0] for feature in kinds]).repeat(np.diff(starts))
    read = np.unique(owner)
    members = read[:, None] == owner
    added = ((members * ridge.coefficients).astype(np.float32) @ design).var(1)
    shares = dict(zip(read.tolist(), added / (ridge.errors.var() + 1e-12), strict=True))
    return Fitted(
        Autoregression(linear, errors, float(ridge.dof) / len(used)), expected, ridge.dof, shares
    )


def _offered(
    offers: Offers, site: int, sources: list[int], leads: list[Lag]
) -> dict[AnyFeature, str]:
    history, period = offers.history, offers.period
    past_levels: list[AnyFeature] = [Level(site, 2), Level(site, 3)]
    past_levels += [FadingMemory(site, half_life, "levels") for half_life in (2, 8, 64)]
    kinds: dict[AnyFeature, str] = {Level(site): "last level"}
    kinds |= dict.fromkeys(past_levels, "own levels")
    if period:
        cycle: list[AnyFeature] = [Level(site, period), Level(site, period + 1)]
        cycle += [
            FadingMemory(site, 4, "levels", period),
            FadingMemory(site, 4, "levels", period, 1),
        ]
        kinds |= dict.fromkeys(cycle, "cycle")
    kinds |= dict.fromkeys(offers.clock, "cycle")
    kinds |= {
        feature: "own levels" for feature in offers.readings if offers.may_read(site, feature)
    }
    for source in sources:
        if not history.has_numbers(source):
            kinds[Lag(source)] = "others' levels"
            continue
        kinds[Level(source)] = "others' levels"
        if offers.furthest > 1:
            kinds[Level(source, 2)] = "others' changes"
        if offers.lags is None:
            kinds[FadingMemory(source, 8, "levels")] = "others' means"
    inputs = [Lag(source, 0) for source in sources if history.table.schema.is_input[source]]
    for lead in *inputs, *leads:
        if history.has_numbers(lead.column):
            kinds.setdefault(Level(lead.column), "others' levels")
            kinds.setdefault(Level(lead.column, lead.lag), "others' changes")
        else:
            kinds.setdefault(lead, "others' levels")
    return kinds

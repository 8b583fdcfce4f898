"""The ranges of a number on which a link is measured, where the table's cuts cannot express it.

A U is the same on both sides of the median, and a cut that only tells a shutdown from the other
steps has all the readings on one side.
"""

from dataclasses import replace

import numpy as np

from plait.data.coded import Coded
from plait.learn.select.links.granger import Tested, source_means
from plait.learn.select.links.series import Coding, Series, by_status
from plait.learn.select.links.strength import Effect, LinkEstimate, plain_strength
from plait.model.site import apply_cuts

_HALVES = (0.5,)
_QUARTILES = 0.25, 0.75  # which halve the distance from the middle, as the median does the number
_LOPSIDED = 0.1  # of the readings on one side of a cut, where it shows under half of a line
_GAIN = 2  # times the strength at the median; of a line, the quartiles show only 1.6 times


def working_codings(table: Coded, series: Series) -> dict[int, Coding]:
    """Halves of the readings, for sites whose cuts mostly told them from the cells set aside."""
    codings = {}
    for site in table.schema.cuts:
        coding, codes = series.codings[site], table.codes[:, site]
        if coding.numeric and coding.width:
            before = np.mean(codes[codes >= 0] != coding.shares.argmax())
            if 1 - coding.shares.max() < min(_LOPSIDED, before / 2):
                codings[site] = _cut(series, site, _HALVES)
    return codings


def measured(
    link: Tested, series: Series, working: dict[int, Coding], rng: np.random.Generator
) -> Effect:
    """On the table's statuses, unless other ranges show far more of the link."""
    (source, target), estimate = link.ends, link.estimate
    plain = estimate.effect(rng)
    source_cuts = target_cuts = None
    if target in working:
        loadings = working[target].loadings[:, : estimate.loadings.shape[1]]
        estimate, target_cuts = estimate._replace(loadings=loadings), working[target].cuts
    if source in working:
        estimate, source_cuts = _from(working[source], estimate, link, series), working[source].cuts
    is_curve = len(estimate.coefficients) > 1 and source < len(series.codings)
    if is_curve and series.codings[source].numeric:
        coding = _cut(series, source, _QUARTILES)
        finer = _from(coding, estimate, link, series)
        if _size(finer) > _GAIN * _size(estimate):
            estimate, source_cuts = finer, coding.cuts
    if estimate is link.estimate:
        return plain
    return estimate.effect(rng)._replace(cuts=(source_cuts, target_cuts), on_statuses=plain)


def _from(source: Coding, estimate: LinkEstimate, link: Tested, series: Series) -> LinkEstimate:
    means = source_means(series, link.parent, source, link.spreads)
    return estimate._replace(means=means, shares=source.shares)


def _size(estimate: LinkEstimate) -> float:
    return float(plain_strength(estimate.cells[:, estimate.shares > 0]))


def _cut(series: Series, source: int, levels: tuple[float, ...]) -> Coding:
    """At round numbers near these quantiles."""
    known, scale = series.known[source], series.table.scale(source)
    numbers = np.where(known, series.table.given(source), np.nan)
    low, high, *cuts = np.nanquantile(numbers, [*_QUARTILES, *levels])
    digits = 2 - int(np.floor(np.log10(high - low or scale.spread)))
    rounded = np.unique(np.round(cuts, digits)) + 0.0  # no negative zero
    codes = apply_cuts(numbers, rounded)
    columns = series.scores[slice(*series.starts[source : source + 2]), known]
    means, shares = by_status(columns, codes[known], len(rounded) + 1)
    return replace(series.codings[source], codes=codes, means=means, shares=shares, cuts=rounded)

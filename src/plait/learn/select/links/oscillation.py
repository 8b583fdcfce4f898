"""A shared cycle whose phase wanders, which no baseline can follow.

Every site then helps to tell the phase, and so seems to lead all the others. Most of what they tell
lies in two principal components, and the rest at frequencies near the cycle's.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from plait.learn import settings
from plait.learn.regression.cycles import wandering_period
from plait.learn.regression.missing import conditional_means
from plait.learn.regression.screening import Stepwise, lagged_products, principal_axes
from plait.learn.select.links.series import Series


class Oscillation(NamedTuple):
    past: np.ndarray  # (columns, rows) regressors that foretell it
    parameters: int  # that were fitted to make those
    notched: dict[int, np.ndarray]  # the columns of each site that has it, less its frequencies
    leftovers: dict[int, float]  # the lead, as a correlation, that it still gives such a site


def find_oscillation(series: Series, sites: Sequence[int]) -> Oscillation | None:
    """That of these sorted sites' first two principal components, if either oscillates."""
    blocks = [series.columns(site) for site in sites]
    owners = np.repeat(sites, [len(block) for block in blocks])
    leading = np.concatenate(
        [np.arange(len(b)) < series.codings[s].leading for s, b in zip(sites, blocks, strict=True)]
    )
    values = np.vstack(blocks)
    values /= (spreads := values.std(1, keepdims=True) + 1e-30)
    variances, axes = principal_axes(values[leading], 2)
    period = wandering_period(axes.T @ values[leading], int(series.steps))
    # Slow numbers less their drift swing too, at periods of over its knots' spacing.
    if period is None or period > series.baseline.drift_spacing:
        return None
    members = np.unique(owners[leading][np.square(axes) @ variances > settings.OSCILLATING_SHARE])
    if len(members) < settings.FEWEST_OSCILLATING:
        return None
    from scipy.signal import lfilter  # which takes a quarter of a second, and few tables need it

    if (missing := ~series.known[owners]).any():
        values = conditional_means(values, missing)
    components = (axes.T @ values[leading]).astype(values.dtype)
    # Their own forecasts sum up the older steps.
    reach = int(np.clip(series.steps / settings.STEPS_PER_LAG / 2, 3, settings.HORIZON))
    steps = [series.table.lagged(components, lag) for lag in range(1, reach + 1)]
    fit = Stepwise([np.vstack(steps)], components)
    fit.toggle(0)
    forecasts = components - fit.residuals()
    past = np.vstack([*steps[:2], forecasts, series.table.lagged(forecasts, 1)])
    zeros = np.array([1, -2 * np.cos(2 * np.pi / period), 1])
    for radius in settings.NOTCH_RADII:
        notched = lfilter(zeros, zeros * radius ** np.arange(3), values * spreads)
        leftovers = _usual_leads(
            series, notched[owners.searchsorted(members)] * series.known[members]
        )
        if np.median(leftovers) < settings.NOTCH_LEFTOVER * series.table.rows**-0.5:
            break
    by_site = {site: notched[owners == site] for site in members.tolist()}
    return Oscillation(past, 4 * reach, by_site, dict(zip(by_site, leftovers, strict=True)))


def _usual_leads(series: Series, values: np.ndarray) -> list[float]:
    """Each site's largest lead or lag, beyond chance, with a usual partner.

    Links join few of the pairs, and a broad cycle's skirts join nearly all.
    """
    values = values / np.linalg.norm(values, axis=1, keepdims=True)
    lags, share = range(1, settings.HORIZON + 1), settings.USUAL_PARTNER
    products = lagged_products(values, values, lags, series.table.positions)
    squares = np.square(products - products.swapaxes(1, 2))[:, ~np.eye(len(values), dtype=bool)]
    chance = np.median(squares) / chdtri(1, 0.5) * chdtri(1, 1 - share ** (1 / len(lags)))
    usual = np.quantile(squares.max(0).reshape(len(values), -1), share, 1, method="lower")
    return np.sqrt(np.maximum(usual - chance, 0)).tolist()

"""A shared cycle whose phase wanders, which no baseline can follow.

Every site then helps to tell the phase, and so seems to lead all the others. Most of what they tell
lies in two principal components, and the rest at frequencies near the cycle's.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from plait.learn import settings
from plait.learn.regression.cycles import wandering_period
from plait.learn.regression.missing import conditional_means
from plait.learn.regression.screening import Stepwise, principal_axes
from plait.learn.select.links.series import Series


class Oscillation(NamedTuple):
    past: np.ndarray  # (columns, rows) regressors that foretell it
    parameters: int  # that were fitted to make those
    notched: dict[int, np.ndarray]  # the columns of each site that has it, less its frequencies


def find_oscillation(series: Series, sites: Sequence[int]) -> Oscillation | None:
    """That of these sites' first two principal components, if either oscillates."""
    blocks = [series.columns(site) for site in sites]
    owners = np.repeat(sites, [len(block) for block in blocks])
    leading = np.concatenate(
        [np.arange(len(b)) < series.codings[s].leading for s, b in zip(sites, blocks, strict=True)]
    )
    values = np.vstack(blocks)
    values /= (spreads := values.std(1, keepdims=True) + 1e-30)
    variances, axes = principal_axes(values[leading], 2)
    if (period := wandering_period(axes.T @ values[leading], int(series.steps))) is None:
        return None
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
    notched = lfilter(zeros, zeros * settings.NOTCH_RADIUS ** np.arange(3), values * spreads)
    members = owners[leading][np.square(axes) @ variances > settings.OSCILLATING_SHARE]
    return Oscillation(past, 4 * reach, {s: notched[owners == s] for s in members.tolist()})

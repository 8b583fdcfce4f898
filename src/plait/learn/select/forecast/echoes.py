"""Effects that all of a site's statuses share: whichever was held lately is likelier to be held.

With many statuses, a ridge about zero would learn that afresh for each. So one coefficient for each
such feature is fitted first, as a conditional logit, and the ridge is centred there.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from plait.learn import settings
from plait.learn.optimize import minimize
from plait.learn.regression.multinomial import log_softmax
from plait.model.features import Age, AnyFeature, FadingMemory, FadingResponse, Lag
from plait.model.history import History, contrasts
from plait.ragged import starts_of

_MAX_STEPS = 30


def shared_effects(
    history: History,
    site: int,
    features: Sequence[AnyFeature],
    widths: Sequence[int],
    design: np.ndarray,
    counts: np.ndarray,
) -> np.ndarray:
    """`(statuses, columns)` coefficients, for a `(columns, rows)` design and its `counts`."""
    labels, starts, size = history.table.schema.statuses, starts_of(widths), len(counts)
    identity = np.eye(size, dtype=np.float32)
    echoes = [
        (slice(*span), identity if isinstance(feature, Age) else contrasts(size))
        for span, feature in zip(pairwise(starts.tolist()), features, strict=True)
        if isinstance(feature, Lag | Age | FadingMemory | FadingResponse)
        and labels[feature.column] == labels[site]
    ]
    values = np.array([(matrix @ design[span]).ravel() for span, matrix in echoes])
    totals, penalty = counts.sum(0), 1 / settings.PRIOR_VARIANCES["shared"]
    base = np.log(history.profile(site).shares, dtype=np.float32)[:, None]

    def loss(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logs = log_softmax(base + (points.astype(np.float32) @ values).reshape(counts.shape))
        gradient = values @ (np.exp(logs) * totals - counts).ravel() + penalty * points
        return np.array(penalty * points @ points / 2 - (logs * counts).sum(dtype=float)), gradient

    scaled = values * np.sqrt(np.exp(base) * totals).ravel()
    inverse = np.linalg.inv(scaled @ scaled.T + penalty * np.eye(len(values)))
    found = minimize(loss, np.zeros(len(values)), inverse.__matmul__, 0.1, _MAX_STEPS, max_move=3)
    coefficients = np.zeros((size, len(design)), np.float32)
    for (span, matrix), effect in zip(echoes, found.points.tolist(), strict=True):
        coefficients[:, span] = effect * matrix
    return coefficients - coefficients.sum(0) / size

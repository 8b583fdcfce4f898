"""From fitted weights to the `Linear` that a model keeps."""

from collections.abc import Callable, Mapping

import numpy as np

from plait.model.features import AnyFeature
from plait.model.offsets import Linear
from plait.ragged import owners, starts_of

GOLDEN = (5**0.5 - 1) / 2  # its multiples are spread evenly, and fall in with no cycle
_SAMPLE = 600  # rows, which give a variance to within a tenth


def linear_of(
    weights: Mapping[AnyFeature, np.ndarray],
    intercepts: np.ndarray,
    values: Callable[[AnyFeature], np.ndarray],
    rows: np.ndarray,
) -> Linear:
    """Each feature has `(outputs, width)` weights, which were fitted at `rows` of its values."""
    stacked = np.concatenate(list(weights.values()), 1, dtype=float)
    if len(rows) > _SAMPLE:
        rows = rows[(np.arange(_SAMPLE) * GOLDEN % 1 * len(rows)).astype(int)]
    blocks = [values(feature).take(rows, 1) for feature in weights]
    sample, owner = np.concatenate(blocks), owners(starts_of(list(map(len, blocks))))
    means = sample.sum(1) / max(len(rows), 1)
    sample -= means[:, None]
    shares = (sample @ sample.T) * (stacked.T @ stacked) * (owner[:, None] == owner)
    variances = np.bincount(owner, shares.sum(1)).clip(0) / max(len(rows), 1)
    if len(stacked) > 1:  # of the difference between two logits
        variances *= 2 / (len(stacked) - 1)
    undated = stacked @ (means * np.array([feature.dated for feature in weights])[owner])
    return Linear(tuple(weights), stacked, intercepts.astype(float), variances, undated)

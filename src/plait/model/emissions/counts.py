"""Whole numbers. A measurement is encoded as its value plus one, and 0 if it is missing."""

from collections.abc import Hashable

import numpy as np

from plait.arrays import for_kernels, greatest, least
from plait.kernels.lowlevel.simd import padded
from plait.kernels.measures import add_by_index
from plait.model.emissions.family import decoded, real_numbers, refuse


def shifted(values: np.ndarray, name: Hashable, limit: int, reason: str) -> np.ndarray:
    """Whole numbers below `limit`, plus one. NaN and -1 are missing."""
    whole = values
    if values.dtype.kind not in "iu":
        whole = np.nan_to_num(real_numbers(values, name), nan=-1)
        if (wrong := whole != np.floor(whole)).any():
            refuse(values, wrong, name, reason)
    smallest, largest = (least(whole), greatest(whole)) if whole.size else (0, 0)
    if smallest < -1 or largest >= limit:
        refuse(values, (whole < -1) | (whole >= limit), name, reason)
    encoded: np.ndarray = whole.astype(np.int32 if largest < 2**31 - 1 else np.int64, order="C")
    encoded += 1
    return encoded


def tally(index: np.ndarray, weights: np.ndarray, values: int) -> np.ndarray:
    """`(values, states)`: the weight that each state gives to each measured value."""
    states = weights.shape[1]
    sums = np.zeros((values + 1, padded(states)))
    add_by_index(for_kernels(index, np.int32), weights, sums)
    return sums[1:, :states]


def distinct_counts(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A short list of counts, and each row's place in it, from 1."""
    largest = int(column.max(initial=0))
    if largest <= max(64, len(column) // 8):
        return np.ascontiguousarray(column, np.int32), np.arange(float(largest))
    found, index = np.unique(np.append(column, 0), return_inverse=True)
    return index[:-1].astype(np.int32), found[1:] - 1.0


def encoded_counts(values: np.ndarray, name: Hashable) -> np.ndarray:
    return shifted(values, name, 2**53, "is not a count: a whole number, 0 or more")


def imagined_count(measurement: np.ndarray, prior: float) -> tuple[np.ndarray, np.ndarray]:
    """For each dimension, a value that every state is imagined to have shown, and its weight.

    It is the overall mean, weighted to add `prior / 2` events: a gamma prior that keeps a rate
    from zero, yet hardly moves a small rate beside a huge one.
    """
    counts = decoded(measurement)
    means = (np.nansum(counts, 0) + 0.5) / np.maximum((measurement > 0).sum(0), 1)
    return means, prior / 2 / means

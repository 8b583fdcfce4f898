"""Weighted sums of measurements. States lie across the lanes of a vector."""

import numpy as np

from plait.kernels.jit import kernel
from plait.kernels.lowlevel.simd import (
    LANES,
    first_lane,
    fma,
    keep_compact,
    load,
    load_first,
    splat,
    splat_like,
    store,
)

_BLOCK = 128  # rows that stay in the cache while each parameter, in a register, passes over them


@kernel
def normal_moments(
    values: np.ndarray, weights: np.ndarray, means: np.ndarray, out: np.ndarray
) -> None:
    """Add to `out[i, :, k]` the weighted sums of 1, `gap[i]` and each band's `gap[i] * gap[i - b]`.

    A gap is a value less its mean, which keeps large means from cancelling.
    """
    keep_compact()
    width, sums, lanes = out.shape
    rows, states = weights.shape
    zero = splat(0.0)
    for first in range(0, rows, _BLOCK):
        for k in range(0, states, LANES):
            for i in range(width):
                for b in range(min(sums - 2, i + 1)):
                    mean, other_mean = load(means, i * lanes + k), load(means, (i - b) * lanes + k)
                    count = total = products = zero
                    for t in range(first, min(first + _BLOCK, rows)):
                        value = splat_like(zero, values, t * width + i)
                        if first_lane(value) == first_lane(value):
                            weight = load_first(weights, t * states + k, states - k, 0.0)
                            gap = weight * (value - mean)
                            count, total = count + weight, total + gap
                            other = splat_like(zero, values, t * width + i - b) - other_mean
                            products = fma(gap, other, products)
                    at = i * sums * lanes + k
                    if b == 0:
                        store(out, at, load(out, at) + count)
                        store(out, at + lanes, load(out, at + lanes) + total)
                    at += (2 + b) * lanes
                    store(out, at, load(out, at) + products)


@kernel
def add_by_index(index: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """`out[index[t]] += weights[t]`, where the rows of `out` are padded."""
    keep_compact()
    states, lanes = weights.shape[1], out.shape[1]
    for t in range(len(index)):
        for k in range(0, states, LANES):
            at = index[t] * lanes + k
            store(out, at, load(out, at) + load_first(weights, t * states + k, states - k, 0.0))

"""Normal log-densities, with WIDTH rows across the lanes of a vector.

A row's is `Σ_i constants[k, i] - z²` in state `k`, over its measured dimensions `i`, where
`z = Σ_b whitening[k, i, b] * (value[i - b] - means[k, i - b])`. A diagonal covariance has one band.
"""

from typing import NamedTuple

import numpy as np

from plait.kernels.jit import inline, kernel
from plait.kernels.lowlevel.simd import fma, keep_compact, load_like, splat_like, store, where_above
from plait.kernels.vectors import WIDTH, wide


class Density(NamedTuple):
    means: np.ndarray  # (states, d)
    whitening: np.ndarray  # (states, d, bands)
    constants: np.ndarray  # (states, d)


@inline
def _write_logs(
    density: Density,
    values: np.ndarray,
    first: int,
    apart: int,
    room: np.ndarray,
    out: np.ndarray,
    at: int,
) -> None:
    """A vector for each state, of the rows `first + lane * apart`. Those past the end have 0."""
    keep_compact()
    u, (states, width, bands), nothing = np.uint64, density.whitening.shape, wide(0.0)
    for lane in range(WIDTH):
        row = first + lane * apart
        for i in range(width):
            room[u(i * WIDTH + lane)] = values[u(row), u(i)] if row < len(values) else np.nan
    for k in range(states):
        total = nothing
        for i in range(width):
            entry, value = k * width + i, load_like(nothing, room, i * WIDTH)
            gap = value - splat_like(value, density.means, entry)
            store(room, (width + i) * WIDTH, gap)
            z = gap * splat_like(value, density.whitening, entry * bands)
            for b in range(1, min(bands, i + 1)):
                factor = splat_like(value, density.whitening, entry * bands + b)
                z = fma(load_like(value, room, (width + i - b) * WIDTH), factor, z)
            term = splat_like(value, density.constants, entry) - z * z
            total = total + where_above(value, wide(-np.inf), term, nothing)
        store(out, at + k * WIDTH, total)


@kernel
def normal_rows(density: Density, values: np.ndarray, out: np.ndarray) -> None:
    """`out` is `(rows, states)`."""
    keep_compact()
    u, (rows, states) = np.uint64, out.shape
    room, logs = np.empty(2 * values.shape[1] * WIDTH), np.empty(states * WIDTH)
    for first in range(0, rows, WIDTH):
        _write_logs(density, values, first, 1, room, logs, 0)
        for k in range(states):
            for lane in range(min(WIDTH, rows - first)):
                out[u(first + lane), u(k)] = logs[u(k * WIDTH + lane)]


@kernel
def normal_lanes(density: Density, values: np.ndarray, steps: int, evidence: np.ndarray) -> None:
    """`evidence` is laid out for a chain that runs across lanes."""
    keep_compact()
    room, size = np.empty(2 * values.shape[1] * WIDTH), (len(density.means) + 1) * WIDTH
    for t in range(steps):
        _write_logs(density, values, t, steps, room, evidence, t * size)

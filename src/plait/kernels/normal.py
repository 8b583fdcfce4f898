"""Normal log-densities, with WIDTH rows across the lanes of a vector.

A row's is `Σ_i constants[k, i] - z²` in state `k`, over its measured dimensions `i`, where
`z = Σ_b whitening[k, i, b] * (value[i - b] - means[k, i - b])`. A diagonal covariance has one band.
"""

from typing import NamedTuple

import numpy as np

from plait.kernels.jit import inline, kernel
from plait.kernels.lowlevel.simd import fma, keep_compact, load_like, splat_like, store, where_above
from plait.kernels.vectors import WIDTH, wide

_RUN = 32  # steps whose values are brought into the lanes together, and stay in the cache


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
    steps: int,
    room: np.ndarray,
    out: np.ndarray,
) -> None:
    """Of the rows `first + lane * apart + step`, into `(steps, states + 1, WIDTH)`.

    Those past the end have 0.
    """
    keep_compact()
    u, (states, width, bands), nothing = np.uint64, density.whitening.shape, wide(0.0)
    for lane in range(WIDTH):
        row = first + lane * apart
        known = max(min(steps, len(values) - row), 0)
        for i in range(width):
            at = (width + i) * WIDTH + lane
            for t in range(known):
                room[u(at + t * width * WIDTH)] = values[u(row + t), u(i)]
            for t in range(known, steps):
                room[u(at + t * width * WIDTH)] = np.nan
    for t in range(steps):
        for k in range(states):
            total = nothing
            for i in range(width):
                entry, value = k * width + i, load_like(total, room, ((t + 1) * width + i) * WIDTH)
                gap = value - splat_like(value, density.means, entry)
                store(room, i * WIDTH, gap)
                z = gap * splat_like(value, density.whitening, entry * bands)
                for b in range(1, min(bands, i + 1)):
                    factor = splat_like(value, density.whitening, entry * bands + b)
                    z = fma(load_like(value, room, (i - b) * WIDTH), factor, z)
                term = splat_like(value, density.constants, entry) - z * z
                total = total + where_above(value, wide(-np.inf), term, nothing)
            store(out, (t * (states + 1) + k) * WIDTH, total)


@kernel
def normal_rows(density: Density, values: np.ndarray, out: np.ndarray) -> None:
    """`out` is `(rows, states)`."""
    keep_compact()
    u, (rows, states) = np.uint64, out.shape
    room = np.empty((_RUN + 1) * values.shape[1] * WIDTH)
    logs = np.empty(_RUN * (states + 1) * WIDTH)
    for first in range(0, rows, _RUN * WIDTH):
        steps = min(_RUN, (rows - first - 1) // WIDTH + 1)
        _write_logs(density, values, first, steps, steps, room, logs)
        for lane in range(WIDTH):
            row = first + lane * steps
            for t in range(min(steps, rows - row)):
                for k in range(states):
                    out[u(row + t), u(k)] = logs[u((t * (states + 1) + k) * WIDTH + lane)]


@kernel
def normal_lanes(density: Density, values: np.ndarray, steps: int, evidence: np.ndarray) -> None:
    """`evidence` is laid out for a chain that runs across lanes."""
    keep_compact()
    room, size = np.empty((_RUN + 1) * values.shape[1] * WIDTH), (len(density.means) + 1) * WIDTH
    for t in range(0, steps, _RUN):
        _write_logs(density, values, t, steps, min(_RUN, steps - t), room, evidence[t * size :])

"""Normal log-densities, with WIDTH rows across the lanes of a vector.

A row's is `Σ_i constants[k, i] - z²` in state `k`, over its measured dimensions `i`, where
`z = Σ_b whitening[k, i, b] * (value[i - b] - means[k, i - b])`. A diagonal covariance has one band.
"""

from typing import Any, NamedTuple

import numpy as np

from plait.kernels.jit import inline, kernel, shared
from plait.kernels.lowlevel.simd import (
    LANES,
    fma,
    keep_compact,
    load_first,
    load_like,
    splat,
    splat_like,
    store,
    where_above,
)
from plait.kernels.lowlevel.wide import transposed
from plait.kernels.vectors import WIDTH, wide

RUN = 32  # steps whose values are brought into the lanes together, and stay in the cache


class Density(NamedTuple):
    means: np.ndarray  # (states, d)
    whitening: np.ndarray  # (states, d, bands)
    constants: np.ndarray  # (states, d)


@inline
def _some(values: np.ndarray, at: int) -> Any:
    return load_first(values, at, values.size - at, np.nan) if at < values.size else splat(np.nan)


@inline
def _add_terms(density: Density, shape: Any, room: np.ndarray, out: np.ndarray) -> None:
    keep_compact()
    (steps, states, width, bands), nothing = shape, wide(0.0)
    for t in range(steps):
        for k in range(states):
            total = nothing
            for i in range(width):
                entry, value = k * width + i, load_like(total, room, ((t + 1) * width + i) * WIDTH)
                gap = value - splat_like(value, density.means, entry)
                if bands > 1:
                    store(room, i * WIDTH, gap)
                z = gap * splat_like(value, density.whitening, entry * bands)
                for b in range(1, min(bands, i + 1)):
                    factor = splat_like(value, density.whitening, entry * bands + b)
                    z = fma(load_like(value, room, (i - b) * WIDTH), factor, z)
                term = splat_like(value, density.constants, entry) - z * z
                total = total + where_above(value, wide(-np.inf), term, nothing)
            store(out, (t * (states + 1) + k) * WIDTH, total)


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

    Those past the end have 0. `room` holds RUN + 1 steps of values.
    """
    keep_compact()
    states, width, bands = density.whitening.shape
    stretch = apart * width
    for lane in range(0, WIDTH, LANES):
        for entry in range(0, steps * width, LANES):
            at = (first + lane * apart) * width + entry
            four = transposed(
                _some(values, at), _some(values, at + stretch),
                _some(values, at + 2 * stretch), _some(values, at + 3 * stretch),
            )  # fmt: skip
            to = (width + entry) * WIDTH + lane
            store(room, to, four[0])
            store(room, to + WIDTH, four[1])
            store(room, to + 2 * WIDTH, four[2])
            store(room, to + 3 * WIDTH, four[3])
    if width == 1:  # the commonest, in a copy with no loop over dimensions
        _add_terms(density, (steps, states, 1, 1), room, out)
    else:
        _add_terms(density, (steps, states, width, bands), room, out)


@kernel
def normal_rows(density: Density, values: np.ndarray, out: np.ndarray) -> None:
    """`out` is `(rows, states)`."""
    keep_compact()
    u, (rows, states) = np.uint64, out.shape
    room = np.empty((RUN + 1) * values.shape[1] * WIDTH)
    logs = np.empty(RUN * (states + 1) * WIDTH)
    for first in range(0, rows, RUN * WIDTH):
        steps = min(RUN, (rows - first - 1) // WIDTH + 1)
        _write_logs(density, values, first, steps, steps, room, logs)
        for lane in range(WIDTH):
            row = first + lane * steps
            for t in range(min(steps, rows - row)):
                for k in range(states):
                    out[u(row + t), u(k)] = logs[u((t * (states + 1) + k) * WIDTH + lane)]


@shared
def normal_lanes(
    density: Density, values: np.ndarray, steps: int, room: np.ndarray, evidence: np.ndarray
) -> None:
    """`evidence` is laid out for a chain that runs across lanes."""
    keep_compact()
    size = (len(density.means) + 1) * WIDTH
    for t in range(0, steps, RUN):
        _write_logs(density, values, t, steps, min(RUN, steps - t), room, evidence[t * size :])

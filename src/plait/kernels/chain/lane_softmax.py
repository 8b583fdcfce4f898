"""Matrices that are a softmax of each row's inputs, for a chain that runs across lanes.

`inputs` are `(edges, terms, WIDTH)` and `matrices` are `(edges, from × to, WIDTH)`.
"""

import numpy as np

from plait.kernels.jit import shared
from plait.kernels.lowlevel.semirings import Semiring, holds_logs
from plait.kernels.lowlevel.simd import (
    exp,
    fma,
    keep_compact,
    larger,
    load_like,
    log,
    splat_like,
    store,
)
from plait.kernels.lowlevel.wide import any_above
from plait.kernels.vectors import WIDTH, wide


@shared
def write_matrices(
    semiring: Semiring,
    coefficients: np.ndarray,
    covariates: np.ndarray,
    columns: np.ndarray,
    first: int,
    widest: float,
    inputs: np.ndarray,
    matrices: np.ndarray,
) -> bool:
    """Fill both tables for the rows from `first`. False if two logits are over `widest` apart.

    `coefficients` are `(from, to, terms)`, against staying. Slopes are on `columns`.
    """
    keep_compact()
    u, (states, _, terms), steps = np.uint64, coefficients.shape, len(inputs) - 1
    nothing, unit, last = wide(0.0), wide(1.0), len(covariates) - 1
    spread = nothing
    for t in range(steps + 1):
        store(inputs, t * terms * WIDTH, unit)
        for term in range(1, terms):
            column = u(columns[term - 1])
            for lane in range(WIDTH):
                row = min(first + lane * steps + t, last)
                inputs[u(t), u(term), u(lane)] = covariates[u(row), column]
    for t in range(steps + 1):
        for i in range(states):
            origin, mass, high, low = (t * states + i) * states * WIDTH, unit, nothing, nothing
            store(matrices, origin + i * WIDTH, nothing if holds_logs(semiring) else unit)
            for other in range(states - 1):
                j, logit = other + (other >= i), nothing
                for term in range(terms):
                    slope = splat_like(unit, coefficients, (i * states + j) * terms + term)
                    logit = fma(slope, load_like(unit, inputs, (t * terms + term) * WIDTH), logit)
                high, low = larger(logit, high), larger(nothing - logit, low)
                odds = exp(logit)
                store(matrices, origin + j * WIDTH, logit if holds_logs(semiring) else odds)
                mass = mass + odds
            spread = larger(high + low, spread)
            scale = log(mass) if holds_logs(semiring) else unit / mass
            for at in range(origin, origin + states * WIDTH, WIDTH):
                entry = load_like(unit, matrices, at)
                store(matrices, at, entry - scale if holds_logs(semiring) else entry * scale)
    return not any_above(spread, wide(widest))


@shared
def add_gradient(
    before: np.ndarray,
    after: np.ndarray,
    inputs: np.ndarray,
    matrices: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """As `add_pairs`, for the coefficients: `gradient` is `(terms, from, to, WIDTH)`."""
    keep_compact()
    terms, states, nothing = len(gradient), gradient.shape[1], wide(0.0)
    size = states * WIDTH
    for t in range(1, len(inputs)):
        seen = t * (size + WIDTH)
        for i in range(states):
            origin, mean = (t * states + i) * size, nothing
            for j in range(0, size, WIDTH):
                entry = load_like(nothing, matrices, origin + j)
                mean = fma(entry, load_like(nothing, after, seen + j), mean)
            weight = load_like(nothing, before, (t - 1) * size + i * WIDTH)
            for j in range(0, size, WIDTH):
                entry = weight * load_like(nothing, matrices, origin + j)
                residual = entry * (load_like(nothing, after, seen + j) - mean)
                for term in range(terms):
                    at = (term * states + i) * size + j
                    value = load_like(nothing, inputs, (t * terms + term) * WIDTH)
                    store(gradient, at, fma(value, residual, load_like(nothing, gradient, at)))

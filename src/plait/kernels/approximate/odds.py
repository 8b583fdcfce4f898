"""The odds of logistic rules, kept up to date as their parents are redrawn.

A row of a chain's `odds` has a plane for each status but the first, which holds every variable's
odds against its first status, and then a plane for each status, which marks the variables that have
it. A variable with no mark does not count. What a parent does to its children is a few dense runs
of factors, so a cell is weighed against four children at a time, with no exponential. Where
statuses are many, the layout is that of `tall_odds` instead.
"""

from typing import NamedTuple

import numpy as np

from plait.kernels.approximate.tall_odds import read_tall, shift_tall
from plait.kernels.jit import inline
from plait.kernels.lowlevel.simd import (
    LANES,
    exp,
    fma,
    lane_product,
    larger,
    load,
    smaller,
    splat,
    store,
    where_above,
)

u = np.uint64
STEEPEST = 300.0  # logits beyond it could overflow the odds
# Columns of Fans.runs: the children LOW up to HIGH read the parent at RUN_LAG.
RUN_LAG, LOW, HIGH, AT = range(4)


class Fans(NamedTuple):
    covered: np.ndarray  # (variables,) bool: its rule after step 0 is kept as odds
    run_starts: np.ndarray  # (variables + 1,) each parent's runs
    runs: np.ndarray  # (·, 4)
    # From AT: [parent's status + 1, child's status - 1, child - LOW]. Status -1 has factor 1.
    factors: np.ndarray
    inverses: np.ndarray
    logits: np.ndarray  # (1 + covariates, planes, padded variables): the bias, then the slopes
    sizes: np.ndarray  # as in Rules
    tall: bool  # if so, `logits` are laid out like a row of tall odds
    binary: tuple  # a pair if every variable has two statuses, else empty


@inline
def is_tall(fans: Fans) -> bool:
    return not len(fans.binary) and fans.tall


@inline
def tall_place(fans: Fans, variable: int, odds: np.ndarray, kept: int) -> int:
    return kept * odds.shape[1] + variable * fans.logits.shape[2]


@inline
def _planes(fans: Fans) -> int:
    return 1 if len(fans.binary) else fans.logits.shape[1]


@inline
def reset_odds(fans: Fans, covariates: np.ndarray, row: int, odds: np.ndarray, kept: int) -> None:
    """Start from the bias and the covariates, with no marks."""
    area, room = fans.logits.shape[1] * fans.logits.shape[2], odds.shape[1]
    for at in range(0, area, LANES):
        bias = logit = load(fans.logits, at)
        for column in range(len(fans.logits) - 1):
            slope = load(fans.logits, (column + 1) * area + at)
            logit = fma(slope, splat(covariates[row, column]), logit)
        logit = smaller(larger(logit, splat(-STEEPEST)), splat(STEEPEST))
        store(odds, kept * room + at, where_above(bias, splat(-np.inf), exp(logit), splat(0.0)))
    for at in range(area, room, LANES):
        store(odds, kept * room + at, splat(0.0))


@inline
def shift_odds(fans: Fans, run: int, old: int, new: int, odds: np.ndarray, kept: int) -> None:
    """Follow a change of the parent's status."""
    if is_tall(fans):
        child, table = fans.runs[u(run), LOW], fans.runs[u(run), AT]
        at = tall_place(fans, child, odds, kept)
        shift_tall(fans, table, old, new, fans.sizes[u(child)], odds, at)
        return
    planes, width = _planes(fans), fans.logits.shape[2]
    length = fans.runs[run, HIGH] - fans.runs[run, LOW]
    for plane in range(planes):
        gained = fans.runs[run, AT] + ((new + 1) * planes + plane) * length
        lost = fans.runs[run, AT] + ((old + 1) * planes + plane) * length
        at = kept * odds.shape[1] + plane * width + fans.runs[run, LOW]
        for c in range(0, length, LANES):
            change = load(fans.factors, gained + c) * load(fans.inverses, lost + c)
            store(odds, at + c, load(odds, at + c) * change)


@inline
def odds_ratio(fans: Fans, run: int, old: int, new: int, odds: np.ndarray, kept: int) -> float:
    """How many times likelier the children's statuses would be after that change."""
    planes, width = _planes(fans), fans.logits.shape[2]
    length = fans.runs[run, HIGH] - fans.runs[run, LOW]
    gained = fans.runs[run, AT] + (new + 1) * planes * length
    lost = fans.runs[run, AT] + (old + 1) * planes * length
    at = kept * odds.shape[1] + fans.runs[run, LOW]
    marks, one = at + planes * width, splat(1.0)
    product = one
    for c in range(0, length, LANES):
        before, after, chosen = one, one, load(odds, marks + c)
        for plane in range(planes):
            step = plane * length + c
            change = load(fans.factors, gained + step) * load(fans.inverses, lost + step)
            present = load(odds, at + plane * width + c)
            before, after = before + present, fma(present, change, after)
            chosen = fma(load(odds, marks + (plane + 1) * width + c), change, chosen)
        product = product * where_above(chosen, splat(0.0), chosen * (before / after), one)
        if c % 32 == 0:
            product = smaller(larger(product, splat(1e-100)), splat(1e100))
    return lane_product(smaller(larger(product, splat(1e-40)), splat(1e40)))


@inline
def mark_status(fans: Fans, variable: int, status: int, odds: np.ndarray, kept: int) -> None:
    planes, width = _planes(fans), fans.logits.shape[2]
    for b in range(0 if is_tall(fans) else planes + 1):
        odds[kept, (planes + b) * width + variable] = 1.0 * (b == status)


@inline
def read_odds(
    fans: Fans, variable: int, size: int, odds: np.ndarray, kept: int, out: np.ndarray
) -> None:
    """The variable's probabilities."""
    if is_tall(fans):
        read_tall(size, odds, tall_place(fans, variable, odds, kept), out)
        return
    out[0] = whole = 1.0
    for b in range(1, size):
        out[b] = odds[kept, (b - 1) * fans.logits.shape[2] + variable]
        whole += out[b]
    for b in range(size):
        out[b] /= whole

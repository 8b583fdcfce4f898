"""Kept odds where statuses are many, so that vectors go along the statuses of one child.

A row of a chain's `odds` is `(variables, statuses)`, padded with zeros to whole vectors, and each
run is one child. From AT, its factors are `[parent's status + 1, child's status]`, and then again
as `[child's status, parent's status]`, both with padded rows.
"""

from typing import Any

import numpy as np

from plait.kernels.jit import helper, inline
from plait.kernels.lowlevel.semirings import Sum, total
from plait.kernels.lowlevel.simd import (
    LANES,
    first_lane,
    fma,
    larger,
    load,
    load_like,
    smaller,
    splat,
    splat_like,
    store,
)
from plait.kernels.vectors import half_wide

TALL = 2 * LANES


@inline
def _padded(size: int) -> int:
    return (size + TALL - 1) & -TALL


@inline
def shift_tall(fans: Any, table: int, old: int, new: int, size: int, odds: Any, at: int) -> None:
    """Follow a change of the parent's status, in the child's odds from `at` on."""
    like, height = half_wide(0.0), _padded(size)
    gained, lost = table + (new + 1) * height, table + (old + 1) * height
    for b in range(0, height, TALL):
        change = load_like(like, fans.factors, gained + b) * load_like(
            like, fans.inverses, lost + b
        )
        store(odds, at + b, load_like(like, odds, at + b) * change)


@inline
def sum_tall(size: int, odds: np.ndarray, at: int) -> float:
    near = far = splat(0.0)
    for b in range(at, at + size, TALL):
        near, far = near + load(odds, b), far + load(odds, b + LANES)
    return first_lane(total(Sum(), near + far))


@inline
def read_tall(size: int, odds: np.ndarray, at: int, out: np.ndarray) -> None:
    inverse = half_wide(1.0 / sum_tall(size, odds, at))
    for b in range(0, size, TALL):
        store(out, b, load_like(inverse, odds, at + b) * inverse)


@helper
def tall_ratios(
    fans: Any,
    table: int,
    parent: tuple[int, int],
    child: tuple[int, int],
    odds: np.ndarray,
    at: int,
    room: np.ndarray,
    out: np.ndarray,
) -> None:
    """How many times likelier the child's status would be, for each status of the parent.

    `parent` and `child` are each a number of statuses and the present one.
    """
    (sources, old), (size, status), like = parent, child, half_wide(0.0)
    height, width = _padded(size), _padded(sources)
    lost, turned = table + (old + 1) * height, table + (sources + 1) * height
    for b in range(0, height, TALL):
        store(room, b, load_like(like, odds, at + b) * load_like(like, fans.inverses, lost + b))
    before = half_wide(sum_tall(size, odds, at))
    inverse = splat_like(like, fans.inverses, lost + status)
    for new in range(0, width, TALL):
        after = other = like
        for b in range(size):  # two sums take turns
            factors = load_like(like, fans.factors, turned + b * width + new)
            after, other = fma(splat_like(like, room, b), factors, other), after
        change = load_like(like, fans.factors, turned + status * width + new) * inverse
        ratios = before / (after + other) * change
        store(out, new, smaller(larger(ratios, half_wide(1e-40)), half_wide(1e40)))

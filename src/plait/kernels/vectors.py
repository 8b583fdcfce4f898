"""The wide vector, four of the machine's side by side, in which chains and tiles are worked."""

from typing import Any

from plait.kernels.jit import inline
from plait.kernels.lowlevel.simd import LANES, doubled, splat

WIDTH = 4 * LANES


@inline
def half_wide(value: float) -> Any:
    return doubled(splat(value))


@inline
def wide(value: float) -> Any:
    return doubled(half_wide(value))

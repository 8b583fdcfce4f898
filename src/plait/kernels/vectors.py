"""The wide vector, four of the machine's side by side, in which chains and tiles are worked."""

from typing import Any

from numba.core.registry import cpu_target

from plait.kernels.jit import inline
from plait.kernels.lowlevel.simd import LANES, doubled, splat

WIDTH = 4 * LANES
# Whether a dozen wide vectors fit in the registers, as they do with AVX-512.
ROOMY = "+avx512f" in str(cpu_target.target_context.codegen().magic_tuple())


@inline
def wide(value: float) -> Any:
    return doubled(doubled(splat(value)))

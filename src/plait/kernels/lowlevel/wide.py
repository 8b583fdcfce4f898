"""Instructions for vectors whose lanes hold separate problems."""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from plait.kernels.lowlevel.semirings import Max
from plait.kernels.lowlevel.simd import LANES, Vector, constant, instruction, lanes_above

MARKS = 64  # a score's lowest bits can hold a number below this
# Whether the registers hold a dozen vectors of 16, as they do with AVX-512.
ROOMY = "+avx512f" in str(cpu_target.target_context.codegen().magic_tuple())


def _integers(vector: Any, bits: int) -> ir.VectorType:
    return ir.VectorType(ir.IntType(bits), vector.type.count)


@instruction(lambda like: types.UniTuple(like, LANES), Vector, Vector, Vector, Vector)
def transposed(builder: Any, *rows: Any) -> Any:
    """The columns of four vectors of four."""

    def mixed(a: Any, b: Any, order: list[int]) -> Any:
        return builder.shuffle_vector(a, b, ir.Constant(_integers(a, 32), order))

    pairs = [
        [mixed(a, b, order) for a, b in (rows[:2], rows[2:])]
        for order in ([0, 4, 2, 6], [1, 5, 3, 7])
    ]
    columns = [mixed(a, b, order) for order in ([0, 1, 4, 5], [2, 3, 6, 7]) for a, b in pairs]
    return cgutils.pack_array(builder, columns)


@instruction(types.boolean, Vector, Vector)
def any_above(builder: Any, a: Any, b: Any) -> Any:
    lanes = lanes_above(builder, a, b)
    return builder.icmp_unsigned("!=", lanes, lanes.type(0))


def _places(builder: Any, vector: Any) -> list[Any]:
    whole = builder.fptosi(vector, _integers(vector, 32))
    lanes = (builder.extract_element(whole, ir.IntType(32)(k)) for k in range(vector.type.count))
    return [builder.zext(lane, ir.IntType(64)) for lane in lanes]


def _furthest(builder: Any, data: Any, at: Any, places: Any) -> Any:
    def later(a: Any, b: Any) -> Any:
        return builder.select(builder.icmp_unsigned(">", a, b), a, b)

    return builder.add(reduce(later, _places(builder, places)), at.type(1))


@instruction(Vector, types.Array, types.intp, Vector, reach=_furthest)
def look_up(builder: Any, data: Any, at: Any, places: Any) -> Any:
    """`data[at + place]` for the whole number in each lane."""
    found, start = ir.Constant(places.type, ir.Undefined), builder.gep(data, [at])
    for lane, place in enumerate(_places(builder, places)):
        entry = builder.load(builder.gep(start, [place]))
        found = builder.insert_element(found, entry, ir.IntType(32)(lane))
    return found


@instruction(Vector, types.BaseNamedTuple, Vector, types.intp)
def with_mark(builder: Any, semiring: type, vector: Any, mark: Any) -> Any:
    """As `simd.marked`, with the same mark in every lane. Only `Max` needs marks."""
    if semiring is not Max:
        return vector
    kind = _integers(vector, 64)
    first = builder.or_(mark, mark.type(-(2**63)))
    marks = builder.insert_element(ir.Constant(kind, ir.Undefined), first, ir.IntType(32)(0))
    marks = builder.shuffle_vector(marks, marks, ir.Constant(_integers(vector, 32), None))
    bits = builder.bitcast(vector, kind)
    return builder.bitcast(
        builder.or_(builder.and_(bits, constant(bits, -MARKS)), marks), vector.type
    )


@instruction(
    types.none,
    types.Array,
    types.intp,
    Vector,
    reach=lambda builder, data, at, vector: at.type(vector.type.count),
)
def store_marks(builder: Any, data: Any, at: Any, vector: Any) -> None:
    """Into an array of bytes."""
    low = builder.trunc(builder.bitcast(vector, _integers(vector, 64)), _integers(vector, 8))
    address = builder.bitcast(builder.gep(data, [at]), low.type.as_pointer())
    builder.store(builder.and_(low, constant(low, MARKS - 1)), address, align=1)

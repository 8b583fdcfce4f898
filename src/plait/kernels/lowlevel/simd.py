"""Vectors of doubles for compiled code: four of them, unless `doubled`.

They are LLVM's own vectors, so they run on any processor, as fast as its registers allow. Arrays
are addressed by flat position, and must be C-contiguous.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

Size = TypeVar("Size", int, np.ndarray)

LANES = 4
_INT32, _INT64, _DOUBLE = ir.IntType(32), ir.IntType(64), ir.DoubleType()
_COUNTING = ir.Constant(ir.VectorType(_INT64, LANES), list(range(LANES)))


def padded(size: Size) -> Size:
    return -(-size // LANES) * LANES


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"plait.Vector{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(_DOUBLE, kind.lanes))


def instruction(
    result: Any, *kinds: Any, reach: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """Make `emit(builder, *values)`, which writes LLVM code, callable from kernels.

    A `Vector` result is as wide as the first vector given. An array arrives as its address, and
    a named tuple as its class. `reach(builder, *values)` is how many entries it touches in the
    array, from the position that follows it, for Numba's bounds checks.
    """

    def result_of(given: tuple[Any, ...]) -> Any:
        like = next((kind for kind in given if isinstance(kind, Vector)), Vector(LANES))
        if result is Vector:
            return like
        return result if isinstance(result, types.Type) else result(like)

    def declare(emit: Callable[..., Any]) -> Any:
        def name() -> None:
            raise NotImplementedError("vectors exist in compiled code only")

        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            entries = zip(arguments, signature.args, kinds, strict=True)
            values = [_argument(context, builder, *entry) for entry in entries]
            if reach and config.BOUNDSCHECK:
                place = kinds.index(types.Array)
                array = context.make_array(signature.args[place])(
                    context, builder, arguments[place]
                )
                at, count = values[place + 1], reach(builder, *values)
                for index in (at, builder.add(at, builder.sub(count, _INT64(1)))):
                    cgutils.do_boundscheck(context, builder, index, array.nitems)
            made = emit(builder, *values)
            return context.get_dummy_value() if made is None else made

        name.__name__ = name.__qualname__ = emit.__name__
        type_callable(name)(
            lambda _: lambda a=None, b=None, c=None, d=None: result_of((a, b, c, d))
        )
        lower_builtin(name, types.VarArg(types.Any))(lower)
        name.emit = emit  # type: ignore[attr-defined]
        return name

    return declare


def _argument(context: Any, builder: Any, value: Any, given: Any, kind: Any) -> Any:
    if kind is types.Array:
        model = context.data_model_manager[given]
        return builder.extract_value(value, model.get_field_position("data"))
    if kind is types.BaseNamedTuple:
        return given.instance_class
    return value if kind is Vector else context.cast(builder, value, given, kind)


def _whole(builder: Any, *values: Any) -> Any:
    vectors = [value.type for value in values if isinstance(value.type, ir.VectorType)]
    return _INT64(vectors[0].count if vectors else LANES)


def _some(builder: Any, data: Any, at: Any, count: Any, _: Any) -> Any:
    return builder.select(builder.icmp_signed("<", count, _INT64(LANES)), count, _INT64(LANES))


def constant(like: Any, value: float) -> ir.Constant:
    return ir.Constant(like.type, [value] * like.type.count)


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INT32, len(order)), order)
    return builder.shuffle_vector(vector, vector, mask)


def _spread(builder: Any, value: Any, lanes: int = LANES) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, value, _INT32(0)), [0] * lanes)


def _address(builder: Any, data: Any, at: Any, lanes: int = LANES) -> Any:
    return builder.bitcast(builder.gep(data, [at]), ir.VectorType(_DOUBLE, lanes).as_pointer())


def _bits(builder: Any, vector: Any) -> Any:
    return builder.bitcast(vector, ir.VectorType(_INT64, vector.type.count))


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def lanes_above(builder: Any, a: Any, b: Any) -> Any:
    """An integer with a bit set for each lane in which `a > b`."""
    return builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(a.type.count))


def fold(builder: Any, vector: Any, join: Callable[[Any, Any], Any]) -> Any:
    """The join of all four lanes, in each of them."""
    for order in ([2, 3, 0, 1], [1, 0, 3, 2]):
        vector = join(vector, _shuffle(builder, vector, order))
    return vector


for _operator, _name in [
    (operator.add, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
    (operator.truediv, "fdiv"),
]:
    type_callable(_operator)(lambda _: lambda a, b: a if isinstance(a, Vector) and a == b else None)
    lower_builtin(_operator, Vector, Vector)(
        lambda context, builder, signature, values, name=_name: getattr(builder, name)(*values)
    )


@instruction(Vector, types.float64)
def splat(builder: Any, value: Any) -> Any:
    return _spread(builder, value)


@instruction(lambda like: Vector(2 * like.lanes), Vector)
def doubled(builder: Any, vector: Any) -> Any:
    return _shuffle(builder, vector, 2 * list(range(vector.type.count)))


@instruction(Vector, Vector)
def even_lanes(builder: Any, vector: Any) -> Any:
    return _shuffle(builder, vector, [0, 0, 2, 2])


@instruction(Vector, Vector)
def odd_lanes(builder: Any, vector: Any) -> Any:
    return _shuffle(builder, vector, [1, 1, 3, 3])


@instruction(Vector, Vector, types.intp)
def splat_lane(builder: Any, vector: Any, lane: Any) -> Any:
    return _spread(builder, builder.extract_element(vector, lane))


@instruction(Vector, types.Array, types.intp, reach=_whole)
def load(builder: Any, data: Any, at: Any) -> Any:
    return builder.load(_address(builder, data, at), align=8)


@instruction(Vector, Vector, types.Array, types.intp, reach=_whole)
def load_like(builder: Any, like: Any, data: Any, at: Any) -> Any:
    return builder.load(_address(builder, data, at, like.type.count), align=8)


@instruction(Vector, Vector, types.Array, types.intp, reach=lambda *_: _INT64(1))
def splat_like(builder: Any, like: Any, data: Any, at: Any) -> Any:
    """One entry, in every lane."""
    return _spread(builder, builder.load(builder.gep(data, [at])), like.type.count)


@instruction(types.none, types.Array, types.intp, Vector, reach=_whole)
def store(builder: Any, data: Any, at: Any, vector: Any) -> None:
    builder.store(vector, _address(builder, data, at, vector.type.count), align=8)


@instruction(Vector, types.Array, types.intp, types.intp, types.float64, reach=_some)
def load_first(builder: Any, data: Any, at: Any, count: Any, filler: Any) -> Any:
    """Read at most `count` entries, and fill the other lanes."""
    wanted = builder.icmp_signed("<", _COUNTING, _spread(builder, count))
    address, rest = _address(builder, data, at), _spread(builder, filler)
    return _call(builder, "llvm.masked.load.v4f64.p0", rest.type, address, _INT32(8), wanted, rest)


@instruction(types.none, types.Array, types.intp, types.intp, Vector, reach=_some)
def store_first(builder: Any, data: Any, at: Any, count: Any, vector: Any) -> None:
    """Write at most `count` entries, which is 1 or more. Masked stores are slow on AMD."""
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES))) as (whole, part):
        with whole:
            store.emit(builder, data, at, vector)
        with part:
            last = builder.sub(count, count.type(1))
            for lane in map(count.type, reversed(range(LANES - 1))):
                # A lane that is not wanted lands on the last entry, which is then overwritten.
                offset = builder.select(builder.icmp_signed("<", lane, last), lane, last)
                address = builder.gep(data, [builder.add(at, offset)])
                builder.store(builder.extract_element(vector, lane), address)


@instruction(Vector, Vector, Vector, Vector)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.v{a.type.count}f64", a.type, a, b, c)


@instruction(Vector, Vector, Vector, Vector, Vector)
def where_above(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where `a > b`, which no NaN is."""
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


@instruction(Vector, Vector, Vector)
def larger(builder: Any, a: Any, b: Any) -> Any:
    return where_above.emit(builder, a, b, a, b)


@instruction(Vector, Vector, Vector)
def smaller(builder: Any, a: Any, b: Any) -> Any:
    return where_above.emit(builder, b, a, a, b)


@instruction(types.float64, Vector)
def first_lane(builder: Any, vector: Any) -> Any:
    return builder.extract_element(vector, _INT32(0))


@instruction(Vector, Vector, types.intp, types.intp, types.intp)
def marked(builder: Any, vector: Any, first: Any, step: Any, mask: Any) -> Any:
    """Scores of at most zero, with `first`, `first + step`, ... in their lowest bits, the `mask`.

    The largest then tells its own position, the first among equals. -inf may become NaN.
    """
    marks = builder.mul(_COUNTING, _spread(builder, step))
    marks = builder.add(marks, _spread(builder, builder.or_(first, first.type(-(2**63)))))
    kept = builder.and_(_bits(builder, vector), _spread(builder, builder.not_(mask)))
    return builder.bitcast(builder.or_(kept, marks), vector.type)


@instruction(types.intp, Vector, types.intp)
def first_mark(builder: Any, vector: Any, mask: Any) -> Any:
    return builder.and_(first_lane.emit(builder, _bits(builder, vector)), mask)


@instruction(types.uint64, types.float64)
def to_bits(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, _INT64)


@instruction(types.float64, types.uint64)
def from_bits(builder: Any, bits: Any) -> Any:
    return builder.bitcast(bits, _DOUBLE)


@instruction(types.none)
def keep_compact(builder: Any) -> None:
    """Do not unroll the calling function's loops: they are short, and compile faster so."""
    builder.function.attributes.add("optsize")


@instruction(types.float64, Vector)
def lane_product(builder: Any, vector: Any) -> Any:
    return first_lane.emit(builder, fold(builder, vector, builder.fmul))


@instruction(types.float64, Vector)
def lane_max(builder: Any, vector: Any) -> Any:
    return first_lane.emit(builder, fold(builder, vector, lambda a, b: larger.emit(builder, a, b)))


_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the lowest bits
_LEAST_EXPONENT = -708.0


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """Estrin's scheme, whose chain of dependent operations is short."""
    terms = [constant(x, coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        joined = [fma.emit(builder, high, x, low) for low, high in pairs]
        terms, x = joined + terms[2 * len(joined) :], builder.fmul(x, x)
    return terms[0]


@instruction(Vector, Vector)
def exp(builder: Any, x: Any) -> Any:
    """For `x` up to 709. NaN gives zero, and so does anything that would give a denormal."""
    least = constant(x, _LEAST_EXPONENT)
    clipped = larger.emit(builder, x, least)
    rounded = fma.emit(builder, clipped, constant(x, 1 / math.log(2)), constant(x, _ROUNDER))
    twos = builder.fsub(rounded, constant(x, _ROUNDER))
    rest = fma.emit(builder, twos, constant(x, -_LOG2_HIGH), clipped)
    rest = fma.emit(builder, twos, constant(x, -_LOG2_LOW), rest)
    series = _bits(builder, _polynomial(builder, rest, [1 / math.factorial(n) for n in range(13)]))
    exponent = builder.shl(_bits(builder, rounded), constant(series, 52))
    result = builder.bitcast(builder.add(series, exponent), x.type)
    return where_above.emit(builder, x, least, result, constant(x, 0.0))


@instruction(Vector, Vector)
def log(builder: Any, x: Any) -> Any:
    """For zero and for positive numbers that are finite and not denormal."""
    root_half, bias, bits = 0x3FE6A09E667F3BCD, 1023 << 52, _bits(builder, x)
    bits = builder.add(bits, constant(bits, bias - root_half))
    exponent = builder.lshr(bits, constant(bits, 52))
    exponent = builder.or_(exponent, _bits(builder, constant(x, 2.0**52)))
    twos = builder.fsub(builder.bitcast(exponent, x.type), constant(x, 2.0**52 + 1023))
    fraction = builder.and_(bits, constant(bits, (1 << 52) - 1))
    near_one = builder.bitcast(builder.add(fraction, constant(bits, root_half)), x.type)
    one = constant(x, 1.0)
    s = builder.fdiv(builder.fsub(near_one, one), builder.fadd(near_one, one))
    series = _polynomial(builder, builder.fmul(s, s), [2 / (2 * n + 1) for n in range(10)])
    result = fma.emit(builder, twos, constant(x, math.log(2)), builder.fmul(s, series))
    return where_above.emit(builder, x, constant(x, 0.0), result, constant(x, -math.inf))

"""A vector of `BLOCK` numbers for Numba code, since its compiler vectorises neither exp nor short loops.

The vectors are LLVM's own, so they become AVX-512, AVX2 or NEON as the machine allows. They support
+, - and * with each other and with scalars. A comparison gives an integer with one bit a lane, and takes
integers as unsigned.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from thanos_gnn.kernels.types import BLOCK

ALL_LANES = 2**BLOCK - 1

_I32 = ir.IntType(32)
_I64 = ir.IntType(64)
_INTS = ir.VectorType(_I32, BLOCK)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), BLOCK))


_SINGLES, _DOUBLES = Lanes(types.float32), Lanes(types.float64)


def typed(signature: Any) -> Callable[[Callable[..., Any]], tuple[Any, Any]]:
    """Turn `emit(builder, *values)` into what an intrinsic returns. Arrays arrive as their data pointers."""

    def wrap(emit: Callable[..., Any]) -> tuple[Any, Any]:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            values = [
                context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            result = emit(builder, *values)
            return context.get_dummy_value() if signature.return_type == types.none else result

        return signature, generate

    return wrap


def _call(builder: Any, name: str, returns: Any, *values: Any) -> Any:
    kind = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), values)


def _shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    return builder.shuffle_vector(first, second, _INTS(list(order)))


def spread(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    vector = builder.insert_element(ir.VectorType(value.type, BLOCK)(None), value, _I32(0))
    return _shuffle(builder, vector, vector, [0] * BLOCK)


def _mask(builder: Any, bits: Any) -> Any:
    """A cast would be simpler, but without AVX-512 LLVM then builds the mask one lane at a time."""
    chosen = builder.and_(spread(builder, builder.trunc(bits, _I32)), _INTS([1 << i for i in range(BLOCK)]))
    return builder.icmp_unsigned("!=", chosen, _INTS(None))


def _vector_name(dtype: Any) -> str:
    return f"v{BLOCK}{'i' if isinstance(dtype, types.Integer) else 'f'}{dtype.bitwidth}"


def _operand(lanes: Lanes, other: Any) -> Any:
    return other if other == lanes else lanes.dtype


def _define(operation: Any, instruction: str) -> None:
    """Give `operation` to vectors, as an LLVM instruction or, for a symbol, as a comparison."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        returns = left if instruction.isalpha() else types.int64

        def emit(builder: Any, a: Any, b: Any) -> Any:
            whole = isinstance(left.dtype, types.Integer)
            if instruction.isalpha():
                return getattr(builder, instruction if whole else f"f{instruction}")(a, spread(builder, b))
            holds = (builder.icmp_unsigned if whole else builder.fcmp_ordered)(instruction, a, spread(builder, b))
            return builder.zext(builder.bitcast(holds, ir.IntType(BLOCK)), _I64)

        return typed(returns(left, _operand(left, right)))(emit)

    overload(operation, strict=False)(lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, Lanes) else None)


_define(operator.add, "add")
_define(operator.sub, "sub")
_define(operator.mul, "mul")
_define(operator.gt, ">")
_define(operator.ge, ">=")


@intrinsic
def lane(_: Any, lanes: Any, index: Any) -> Any:
    return typed(lanes.dtype(lanes, types.int64))(lambda builder, v, i: builder.extract_element(v, i))


@intrinsic
def load(_: Any, array: Any, start: Any, bits: Any, fill: Any) -> Any:
    """The values from flat position `start` in the lanes of `bits`, and `fill` in the others."""

    def emit(builder: Any, data: Any, at: Any, on: Any, off: Any) -> Any:
        off = spread(builder, off)
        address = builder.bitcast(builder.gep(data, [at]), off.type.as_pointer())
        name = f"masked.load.{_vector_name(array.dtype)}.p0"
        return _call(builder, name, off.type, address, _I32(4), _mask(builder, on), off)

    return typed(Lanes(array.dtype)(array, types.int64, types.int64, array.dtype))(emit)


@intrinsic
def store(_: Any, array: Any, start: Any, bits: Any, lanes: Any) -> Any:
    def emit(builder: Any, data: Any, at: Any, on: Any, v: Any) -> Any:
        address = builder.bitcast(builder.gep(data, [at]), v.type.as_pointer())
        name = f"masked.store.{_vector_name(array.dtype)}.p0"
        return _call(builder, name, ir.VoidType(), v, address, _I32(4), _mask(builder, on))

    return typed(types.none(array, types.int64, types.int64, Lanes(array.dtype)))(emit)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line of flat position `index`, which may lie outside the array."""

    def emit(builder: Any, data: Any, at: Any) -> Any:
        address = builder.bitcast(builder.gep(data, [at]), cgutils.voidptr_t)
        return _call(builder, "prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return typed(types.none(array, types.int64))(emit)


@intrinsic
def stream(_: Any, array: Any, start: Any, out: Any, to: Any) -> Any:
    """Copy four int32 to a place that is a multiple of 16 bytes, without reading its cache line or keeping it."""

    def emit(builder: Any, data: Any, at: Any, target: Any, place: Any) -> Any:
        pointer = ir.VectorType(_I32, 4).as_pointer()
        words = builder.load(builder.bitcast(builder.gep(data, [at]), pointer), align=4)
        stored = builder.store(words, builder.bitcast(builder.gep(target, [place]), pointer), align=16)
        stored.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))

    return typed(types.none(array, types.int64, out, types.int64))(emit)


@intrinsic
def where(_: Any, bits: Any, lanes: Any, other: Any) -> Any:
    return typed(lanes(types.int64, lanes, _operand(lanes, other)))(
        lambda builder, on, a, b: builder.select(_mask(builder, on), a, spread(builder, b))
    )


@intrinsic
def ones_above(_: Any, lanes: Any, limit: Any) -> Any:
    """1 in the lanes of unsigned integers that are above `limit`, and 0 in the others."""
    return typed(lanes(lanes, lanes.dtype))(
        lambda builder, v, b: builder.zext(builder.icmp_unsigned(">", v, spread(builder, b)), v.type)
    )


@intrinsic
def unzip(_: Any, first: Any, second: Any, parity: Any) -> Any:
    """The even (`parity` 0) or odd (1) lanes of two vectors."""

    def emit(builder: Any, a: Any, b: Any, odd: Any) -> Any:
        evens, odds = (_shuffle(builder, a, b, range(start, 2 * BLOCK, 2)) for start in (0, 1))
        return builder.select(builder.trunc(odd, ir.IntType(1)), odds, evens)

    return typed(first(first, second, types.int64))(emit)


@intrinsic
def widen(_: Any, lanes: Any) -> Any:
    doubles = ir.VectorType(ir.DoubleType(), BLOCK)
    return typed(_DOUBLES(_SINGLES))(lambda builder, v: builder.fpext(v, doubles))


@intrinsic
def narrow(_: Any, lanes: Any) -> Any:
    singles = ir.VectorType(ir.FloatType(), BLOCK)
    return typed(_SINGLES(_DOUBLES))(lambda builder, v: builder.fptrunc(v, singles))


def _reduce(builder: Any, v: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for level in reversed(range(BLOCK.bit_length() - 1)):
        v = combine(v, _shuffle(builder, v, v, (i ^ (1 << level) for i in range(BLOCK))))
    return builder.extract_element(v, _I32(0))


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    return typed(lanes.dtype(lanes))(lambda builder, v: _reduce(builder, v, builder.fadd))


@intrinsic
def largest(_: Any, lanes: Any) -> Any:
    return typed(lanes.dtype(lanes))(
        lambda builder, v: _reduce(builder, v, lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
    )


@intrinsic
def running_sum(_: Any, lanes: Any) -> Any:
    def emit(builder: Any, v: Any) -> Any:
        for level in range(BLOCK.bit_length() - 1):
            shift = 1 << level
            v = builder.fadd(v, _shuffle(builder, v.type(None), v, range(BLOCK - shift, 2 * BLOCK - shift)))
        return v

    return typed(lanes(lanes))(emit)


@intrinsic
def exp(_: Any, lanes: Any) -> Any:
    """e^x for x <= 0, to about one float32 rounding; 0 below -87, where float32 turns subnormal."""

    def emit(builder: Any, x: Any) -> Any:
        def number(value: float) -> Any:
            return x.type([value] * BLOCK)

        def multiply_add(a: Any, b: Any, c: Any) -> Any:
            return _call(builder, f"fmuladd.v{BLOCK}f32", x.type, a, b, c)

        # x = n ln 2 + r. Adding 1.5 * 2^23 rounds to a whole n and leaves it in the low bits.
        # ln 2 is split in two so that n times the first part is exact.
        in_range = builder.fcmp_ordered(">", x, number(-87))
        x = builder.select(in_range, x, number(0))
        shifted = multiply_add(x, number(1 / math.log(2)), number(1.5 * 2**23))
        n = builder.fsub(shifted, number(1.5 * 2**23))
        r = multiply_add(n, number(355 / 512 - math.log(2)), multiply_add(n, number(-355 / 512), x))
        series = number(1 / math.factorial(7))
        for power in reversed(range(7)):
            series = multiply_add(series, r, number(1 / math.factorial(power)))
        exponent = builder.shl(builder.bitcast(shifted, _INTS), _INTS([23] * BLOCK))
        result = builder.bitcast(builder.add(builder.bitcast(series, _INTS), exponent), x.type)
        return builder.select(in_range, result, number(0))

    return typed(_SINGLES(_SINGLES))(emit)


@intrinsic
def first_lanes(_: Any, count: Any) -> Any:
    """The bits of the first `count` lanes: none below 0, and all from `BLOCK` up."""

    def emit(builder: Any, n: Any) -> Any:
        n = _call(builder, "smax.i64", _I64, _call(builder, "smin.i64", _I64, n, _I64(BLOCK)), _I64(0))
        return builder.sub(builder.shl(_I64(1), n), _I64(1))

    return typed(types.int64(types.int64))(emit)


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return typed(types.int64(types.int64))(lambda builder, b: builder.ctpop(b))


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    return typed(types.int64(types.int64))(lambda builder, b: builder.cttz(b, cgutils.false_bit))


@intrinsic
def highest_bit(_: Any, bits: Any) -> Any:
    return typed(types.int64(types.int64))(lambda builder, b: builder.sub(_I64(63), builder.ctlz(b, cgutils.false_bit)))

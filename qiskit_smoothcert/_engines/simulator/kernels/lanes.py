"""A Numba type for a SIMD vector, in portable LLVM IR, and arithmetic on it.

``Real`` stands for one such vector, and ``Complex`` for a pair of them, whose products are written
to fuse with their sums. Vectors are read from and written to contiguous arrays whose last axis is
the lanes; an index counts whole vectors.
"""

import operator
from functools import reduce
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from ..arrays import Array
from .compiling import VECTOR_BYTES, inlined, intrinsic

Real: TypeAlias = Any
Complex: TypeAlias = tuple[Real, Real]

_INDEX = ir.IntType(32)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Lanes({dtype})")

    @property
    def vector(self) -> Any:
        element = ir.FloatType() if self.dtype.bitwidth == 32 else ir.DoubleType()
        return ir.VectorType(element, self.count)


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, lanes.vector)


def _define(symbol: Any, instruction: str) -> None:
    def typer(a: Any, b: Any) -> Any:
        return a if isinstance(a, _Lanes) and a == b else None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args, flags=("contract",))

    type_callable(symbol)(lambda context: typer)
    lower_builtin(symbol, _Lanes, _Lanes)(emit)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def _pointer(context: Any, builder: Any, signature: Any, args: Any, vector: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [args[1]])


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """``load(array, index)``"""
    lanes = _Lanes(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args, lanes.vector), align=4)

    return lanes(array, types.int64), emit


@intrinsic
def number_at(_: Any, array: Any, index: Any) -> Any:
    """``number_at(array, index)``: a single number, without Numba's test of the index's sign."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_data_type(array.dtype)
        return builder.load(_pointer(context, builder, signature, args, element))

    return array.dtype(array, types.int64), emit


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """``store(array, index, value)``"""
    lanes = _Lanes(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, signature, args, lanes.vector), align=4)

    return types.void(array, types.int64, lanes), emit


@intrinsic
def store_rounded(_: Any, array: Any, index: Any, value: Any) -> Any:
    """``store_rounded(array, index, value)``: doubles, in the precision of the array."""
    vector = ir.VectorType(_Lanes(array.dtype).vector.element, value.count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        rounded = args[2] if value.vector == vector else builder.fptrunc(args[2], vector)
        builder.store(rounded, _pointer(context, builder, signature, args, vector), align=4)

    return types.void(array, types.int64, value), emit


@intrinsic
def load_column(_: Any, table: Any, row: Any, column: Any) -> Any:
    """``load_column(table, row, column)``: from `row` down, repeating the last row at the end."""
    lanes = _Lanes(table.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(table)(context, builder, args[0])
        rows, width = (builder.extract_value(array.shape, axis) for axis in range(2))
        last, vector = builder.sub(rows, rows.type(1)), lanes.vector(ir.Undefined)
        for lane in range(lanes.count):
            own = builder.add(args[1], rows.type(lane))
            own = builder.select(builder.icmp_signed("<", own, last), own, last)
            pointer = builder.gep(builder.gep(array.data, [builder.mul(own, width)]), [args[2]])
            vector = builder.insert_element(vector, builder.load(pointer), _INDEX(lane))
        return vector

    return lanes(table, types.int64, types.int64), emit


@intrinsic
def sum_of_lanes(_: Any, value: Any) -> Any:
    """``sum_of_lanes(value)``"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        numbers = (builder.extract_element(args[0], _INDEX(lane)) for lane in range(value.count))
        return reduce(builder.fadd, numbers)

    return value.dtype(value), emit


@intrinsic
def bit_count(_: Any, bits: Any) -> Any:
    """``bit_count(bits)``"""
    return types.int64(types.int64), lambda context, builder, _, args: builder.ctpop(args[0])


@intrinsic
def add_to(_: Any, totals: Any, index: Any, value: Any) -> Any:
    """``add_to(totals, index, value)``, where the totals are in double precision."""
    wide = ir.VectorType(ir.DoubleType(), value.count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _pointer(context, builder, signature, args, wide)
        term = args[2] if value.vector == wide else builder.fpext(args[2], wide)
        builder.store(builder.fadd(builder.load(pointer, align=8), term), pointer, align=8)

    return types.void(totals, types.int64, value), emit


@intrinsic
def splat(_: Any, like: Any, number: Any) -> Any:
    """``splat(like, number)``: the number in every lane, in the precision of the array `like`."""
    lanes = _Lanes(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(lanes.vector(ir.Undefined), args[1], _INDEX(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, lanes.count)(None))

    return lanes(like, like.dtype), emit


@intrinsic
def switch_at(_: Any, lane: Any, before: Any, after: Any) -> Any:
    """``switch_at(lane, before, after)``: one vector up to that lane, the other from it on."""
    indices = ir.VectorType(_INDEX, before.count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(indices(ir.Undefined), args[0], _INDEX(0))
        edge = builder.shuffle_vector(first, first, indices(None))
        earlier = builder.icmp_signed("<", indices(list(range(before.count))), edge)
        return builder.select(earlier, args[1], args[2])

    return before(types.int32, before, after), emit


@intrinsic
def align_stack(_: Any) -> Any:
    """``align_stack()``: for a kernel with more vectors than registers.

    Without it, one on the stack may straddle two pages, which can halve the speed of a process.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.function.attributes.alignstack = VECTOR_BYTES
        builder.function.attributes.add("noinline")

    return types.void(), emit


@inlined
def get(array: Array, index: int) -> Complex:
    return load(array, 2 * index), load(array, 2 * index + 1)


@inlined
def put(array: Array, index: int, value: Complex) -> None:
    store(array, 2 * index, value[0])
    store(array, 2 * index + 1, value[1])


@inlined
def clear(array: Array) -> None:
    for index in range(array.size):
        array.flat[index] = 0


@inlined
def smaller(a: Any, b: Any) -> Any:
    """``min``, which takes Numba several times as long to compile."""
    return b if b < a else a


@inlined
def larger(a: Any, b: Any) -> Any:
    return b if b > a else a


@inlined
def constant(like: Array, value: complex) -> Complex:
    return splat(like, value.real), splat(like, value.imag)


@inlined
def plus_scaled(total: Complex, weight: Real, value: Complex) -> Complex:
    return total[0] + weight * value[0], total[1] + weight * value[1]


@inlined
def plus_product(total: Complex, a: Complex, b: Complex) -> Complex:
    return total[0] + a[0] * b[0] - a[1] * b[1], total[1] + a[0] * b[1] + a[1] * b[0]


@inlined
def plus_overlap(total: Complex, a: Complex, b: Complex) -> Complex:
    """``total + conj(a) * b``"""
    return total[0] + a[0] * b[0] + a[1] * b[1], total[1] + a[0] * b[1] - a[1] * b[0]


@inlined
def parity_sign(bits: int) -> int:
    """-1 if an odd number of bits is set, else 1."""
    return -1 if bit_count(bits) & 1 else 1


@inlined
def choices(free: int) -> int:
    """How many numbers have all their bits among the `free` ones."""
    count: int = bit_count(free)
    return 1 << count


@inlined
def following(index: int, free: int) -> int:
    """The next larger of those numbers; 0 after the last."""
    return (index - free) & free

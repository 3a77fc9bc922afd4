"""Raw pointers to floats, for kernels that keep many vectors in one piece of scratch memory.

Numba compiles `pointer[i]` several times faster than array indexing, which shortens the first `fit`. Nothing
checks the bounds.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin

from fastgd._jit.simd.memory import prefetch_line
from fastgd._jit.simd.vectors import LANES, VECTOR_IR, rows_of, shuffle, splat, strip, tile, transposed_ir, vector
from fastgd._jit.structs import Pointer as Pointer

_pointer, _indices = types.CPointer(types.float64), types.CPointer(types.intp)
_ROWS = types.UniTuple(types.intp, LANES)


@infer_global(operator.add)
@infer_global(operator.iadd)
class _Advance(AbstractTemplate):
    def generic(self, operands: Any, keywords: Any) -> Any:
        if isinstance(operands[0], types.CPointer) and isinstance(operands[1], types.Integer):
            return operands[0](operands[0], types.intp)


@lower_builtin(operator.add, types.CPointer, types.intp)
@lower_builtin(operator.iadd, types.CPointer, types.intp)
def _advance(context: Any, builder: Any, _: Any, values: Any) -> Any:
    return builder.gep(values[0], [values[1]])


@infer_global(bool)
class _IsSet(AbstractTemplate):
    def generic(self, operands: Any, keywords: Any) -> Any:
        return types.boolean(*operands) if len(operands) == 1 and isinstance(operands[0], types.CPointer) else None


@lower_builtin(bool, types.CPointer)
def _is_set(context: Any, builder: Any, _: Any, values: Any) -> Any:
    return cgutils.is_not_null(builder, values[0])


def _vector_at(builder: Any, pointer: Any, index: Any, kind: Any = VECTOR_IR) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), kind.as_pointer())


def _store(builder: Any, pointer: Any, index: Any, value: Any) -> None:
    stored = ir.VectorType(pointer.type.pointee, value.type.count)
    builder.store(builder.fptrunc(value, stored), _vector_at(builder, pointer, index, stored), align=4)


@intrinsic(prefer_literal=True)
def narrowed(typing: Any, pointer: Any, is_single: Any) -> Any:
    """The same memory as float32, if this constant is true."""
    if not isinstance(is_single, types.BooleanLiteral):
        return None
    kind = types.CPointer(types.float32) if is_single.literal_value else _pointer

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(kind))

    return kind(_pointer, is_single), emit


@intrinsic
def start_of(typing: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def at_address(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(_pointer))

    return _pointer(types.intp), emit


@intrinsic
def read(typing: Any, pointer: Any, index: Any) -> Any:
    """The vector that starts at `pointer[index]`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        stored = ir.VectorType(context.get_value_type(pointer.dtype), LANES)
        return _widened(builder, builder.load(_vector_at(builder, values[0], values[1], stored), align=4))

    return vector(pointer, types.intp), emit


@intrinsic
def read_strip(typing: Any, pointer: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_vector_at(builder, values[0], values[1], strip.ir_type), align=8)

    return strip(_pointer, types.intp), emit


@intrinsic
def write(typing: Any, pointer: Any, index: Any, value: Any) -> Any:
    """A vector or a strip, to floats of either width."""
    return types.none(pointer, types.intp, value), lambda context, builder, _, values: _store(builder, *values)


@intrinsic
def read_tile(typing: Any, pointer: Any, stride: Any) -> Any:
    """The tile whose rows start `stride` apart, from floats of either width and any alignment."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        starts = (builder.mul(values[1], cgutils.intp_t(row)) for row in range(LANES))
        stored = ir.VectorType(context.get_value_type(pointer.dtype), LANES)
        parts = (builder.load(_vector_at(builder, values[0], at, stored), align=1) for at in starts)
        return cgutils.pack_array(builder, [_widened(builder, part) for part in parts])

    return tile(pointer, types.intp), emit


@intrinsic(prefer_literal=True)
def read_columns(typing: Any, pointer: Any, count: Any) -> Any:
    """The tile whose first rows are the columns of `LANES` rows of `count` floats, a constant. The rest are zeros."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    n = count.literal_value

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        stored = ir.VectorType(context.get_value_type(pointer.dtype), n * LANES)
        run = builder.load(builder.bitcast(values[0], stored.as_pointer()), align=1)
        columns = [_widened(builder, shuffle(builder, run, run, list(range(j, n * LANES, n)))) for j in range(n)]
        return cgutils.pack_array(builder, columns + [VECTOR_IR(None)] * (LANES - n))

    return tile(pointer, count), emit


@intrinsic
def write_tile(typing: Any, pointer: Any, stride: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        for row, part in enumerate(rows_of(builder, values[2])):
            _store(builder, values[0], builder.mul(values[1], cgutils.intp_t(row)), part)

    return types.none(pointer, types.intp, tile), emit


@intrinsic
def write_transposed(typing: Any, pointer: Any, stride: Any, value: Any) -> Any:
    """It narrows the tile first. If that was read from float32, the optimiser then never widens it."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        stored = ir.VectorType(context.get_value_type(pointer.dtype), LANES)
        parts = transposed_ir(builder, [builder.fptrunc(part, stored) for part in rows_of(builder, values[2])])
        for row, part in enumerate(parts):
            _store(builder, values[0], builder.mul(values[1], cgutils.intp_t(row)), part)

    return types.none(pointer, types.intp, tile), emit


def _apart(builder: Any, pointer: Any, stride: Any) -> list[Any]:
    return [builder.gep(pointer, [builder.mul(stride, cgutils.intp_t(lane))]) for lane in range(LANES)]


@intrinsic
def spread_apart(typing: Any, pointer: Any, stride: Any) -> Any:
    """The tile whose row i is filled with `pointer[i * stride]`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        rows = (splat(builder, builder.load(at)) for at in _apart(builder, *values))
        return cgutils.pack_array(builder, [_widened(builder, row) for row in rows])

    return tile(pointer, types.intp), emit


@intrinsic
def write_apart(typing: Any, pointer: Any, stride: Any, value: Any) -> Any:
    """Lane i goes to `pointer[i * stride]`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        for lane, at in enumerate(_apart(builder, *values[:2])):
            builder.store(builder.extract_element(values[2], cgutils.int32_t(lane)), at)

    return types.none(_pointer, types.intp, vector), emit


@intrinsic
def row_numbers(typing: Any, order: Any, first: Any, last: Any) -> Any:
    """`LANES` entries of `order` from the first on, repeating the last. A null order stands for 0, 1, 2, …"""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        places = [builder.add(values[1], cgutils.intp_t(lane)) for lane in range(LANES)]
        places = [builder.select(builder.icmp_signed("<", place, values[2]), place, values[2]) for place in places]
        rows = cgutils.alloca_once_value(builder, cgutils.pack_array(builder, places))
        with builder.if_then(cgutils.is_not_null(builder, values[0])):
            listed = [builder.load(builder.gep(values[0], [place])) for place in places]
            builder.store(cgutils.pack_array(builder, listed), rows)
        return builder.load(rows)

    return _ROWS(_indices, types.intp, types.intp), emit


@intrinsic
def no_order(typing: Any) -> Any:
    return _indices(), lambda context, *_: context.get_constant_null(_indices)


def _widened(builder: Any, value: Any) -> Any:
    return value if value.type == VECTOR_IR else builder.fpext(value, VECTOR_IR)


@intrinsic
def pick(typing: Any, pointer: Any, rows: Any, stride: Any) -> Any:
    """The vector of `pointer[row * stride]`, from floats of either width and any alignment."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        result = ir.VectorType(context.get_value_type(pointer.dtype), LANES)(ir.Undefined)
        for lane, row in enumerate(rows_of(builder, values[1])):
            number = builder.load(builder.gep(values[0], [builder.mul(row, values[2])]), align=1)
            result = builder.insert_element(result, number, cgutils.int32_t(lane))
        return _widened(builder, result)

    return vector(pointer, _ROWS, types.intp), emit


@intrinsic
def claim(typing: Any, counter: Any) -> Any:
    """Add 1 to a counter that threads share, and return what it was. Its bits are an integer's, which 0.0 clears."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        word = builder.bitcast(values[0], cgutils.intp_t.as_pointer())
        return builder.atomic_rmw("add", word, cgutils.intp_t(1), "monotonic")

    return types.intp(_pointer), emit


@intrinsic
def prefetch_at(typing: Any, pointer: Any, index: Any) -> Any:
    """Start fetching the cache line of `pointer[index]`, which need not exist."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        prefetch_line(builder, builder.bitcast(builder.gep(values[0], [values[1]]), cgutils.voidptr_t))

    return types.none(pointer, types.intp), emit

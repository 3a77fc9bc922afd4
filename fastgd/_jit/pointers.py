"""Raw pointers to floats, for kernels that keep many vectors in one piece of scratch memory.

Numba compiles `pointer[i]` several times faster than array indexing, which shortens the first `fit`. Nothing
checks the bounds.
"""

import operator
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin

from fastgd._jit.simd.vectors import LANES, VECTOR_IR, splat, tile, vector

Pointer = Any
_pointer = types.CPointer(types.float64)


@infer_global(operator.add)
class _Advance(AbstractTemplate):
    def generic(self, operands: Any, keywords: Any) -> Any:
        if operands[0] == _pointer and isinstance(operands[1], types.Integer):
            return _pointer(_pointer, types.intp)


@lower_builtin(operator.add, _pointer, types.intp)
def _advance(context: Any, builder: Any, _: Any, values: Any) -> Any:
    return builder.gep(values[0], [values[1]])


def _vector_at(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), VECTOR_IR.as_pointer())


@intrinsic
def start_of(typing: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return _pointer(array), emit


@intrinsic
def read(typing: Any, pointer: Any, index: Any) -> Any:
    """The vector that starts at `pointer[index]`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_vector_at(builder, *values), align=8)

    return vector(_pointer, types.intp), emit


@intrinsic
def write(typing: Any, pointer: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _vector_at(builder, *values[:2]), align=8)

    return types.none(_pointer, types.intp, vector), emit


@intrinsic
def read_tile(typing: Any, pointer: Any, stride: Any) -> Any:
    """The tile whose rows start `stride` apart."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        starts = (builder.mul(values[1], cgutils.intp_t(row)) for row in range(LANES))
        return cgutils.pack_array(builder, [builder.load(_vector_at(builder, values[0], at), align=8) for at in starts])

    return tile(_pointer, types.intp), emit


@intrinsic
def read_spread(typing: Any, pointer: Any) -> Any:
    """The tile whose row i is filled with `pointer[i]`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        numbers = (builder.load(builder.gep(values[0], [cgutils.intp_t(row)])) for row in range(LANES))
        return cgutils.pack_array(builder, [splat(builder, number) for number in numbers])

    return tile(_pointer), emit

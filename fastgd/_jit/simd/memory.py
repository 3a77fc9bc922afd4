"""Moving vectors and tiles to and from arrays.

A vector runs along the array's contiguous axis, and a tile's rows along the axis next to it. So a tile of an F-ordered
matrix holds a column in each of its rows, and one of a flat array holds `TILE` numbers in a row. float32 is widened as
it is read. `NUMBA_BOUNDSCHECK=1` checks every access. No alignment is assumed, not even an element's: a chunk that Dask
has sent to a worker starts at any byte.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastgd._jit import target
from fastgd._jit.simd import vectors
from fastgd._jit.simd.vectors import LANES, VECTOR_IR, tile, vector

CACHE_LINE = 64  # bytes
TILE = LANES * LANES  # elements in a tile
# A prefetch fills the second-level cache, which spares the first's few miss buffers. AMD's cores, known by SSE4a, have
# enough of those to fill the first, and a pass is then a tenth quicker.
_LOCALITY = 3 if "sse4a" in target.FEATURES else 2


class _Place:
    """An array and an index into it, while code is being emitted."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.kind = context, builder, signature.args[0]
        self.array = context.make_array(self.kind)(context, builder, values[0])
        self.shape = cgutils.unpack_tuple(builder, self.array.shape)
        self.index = cgutils.unpack_tuple(builder, values[1]) if self.kind.ndim > 1 else [values[1]]
        self.along, self.across = (0, 1) if self.kind.layout == "F" else (-1, -2)
        self.element = context.get_data_type(self.kind.dtype)
        self.stored = ir.VectorType(self.element, LANES)

    def pointer(self, lane: int = 0, row: int = 0) -> Any:
        """The address `lane` elements further on in memory, `row` rows down."""
        builder, index = self.builder, list(self.index)
        if self.kind.ndim == 1:
            lane += row * LANES
        elif row:
            index[self.across] = builder.add(index[self.across], cgutils.intp_t(row))
        checked = self.context.enable_boundscheck
        corner = cgutils.get_item_pointer(self.context, builder, self.kind, self.array, index, boundscheck=checked)
        pointer = builder.gep(corner, [cgutils.intp_t(lane)])
        if checked:
            reach = builder.sub(*(builder.ptrtoint(end, cgutils.intp_t) for end in (pointer, self.array.data)))
            cgutils.do_boundscheck(self.context, builder, reach, builder.mul(self.array.nitems, self.array.itemsize))
        return pointer

    def whole(self, row: int) -> Any:
        if self.context.enable_boundscheck:
            self.pointer(LANES - 1, row)
        return self.builder.bitcast(self.pointer(0, row), self.stored.as_pointer())

    def read(self, row: int = 0) -> Any:
        return self.widen(self.builder.load(self.whole(row), align=1))

    def read_padded(self) -> Any:
        builder = self.builder
        left = builder.sub(self.shape[self.along], self.index[self.along])
        result = cgutils.alloca_once(builder, VECTOR_IR)
        with builder.if_else(builder.icmp_signed(">=", left, left.type(LANES)), likely=True) as (inside, at_the_end):
            with inside:
                builder.store(self.read(), result)
            with at_the_end:
                pointer = builder.bitcast(self.pointer(), self.stored.as_pointer())
                lanes, align = vectors.first_lanes_ir(builder, left), cgutils.int32_t(1)
                name = f"masked.load.v{LANES}f{self.kind.dtype.bitwidth}.p0"
                part = vectors.call_llvm(builder, name, self.stored, pointer, align, lanes, self.stored(None))
                builder.store(self.widen(part), result)
        return builder.load(result)

    def widen(self, value: Any) -> Any:
        return value if value.type == VECTOR_IR else self.builder.fpext(value, VECTOR_IR)


def _signature(result: Any, array: Any, *rest: Any) -> Any:
    if array.layout not in "CF":
        return None
    return result(array, types.UniTuple(types.intp, array.ndim) if array.ndim > 1 else types.intp, *rest)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The vector that starts at `array[index]`, all of which lies inside the array."""
    return _signature(vector, array), lambda *call: _Place(*call).read()


@intrinsic
def load_one(typing: Any, array: Any, index: Any) -> Any:
    """`array[index]`, without Numba's negative-index check, and with no alignment assumed."""
    return _signature(array.dtype, array), lambda *call: call[1].load(_Place(*call).pointer(), align=1)


@intrinsic
def load_padded(typing: Any, array: Any, index: Any) -> Any:
    """The vector that starts at `array[index]`, with zeros past the end of the contiguous axis."""
    return _signature(vector, array), lambda *call: _Place(*call).read_padded()


@intrinsic
def load_tile(typing: Any, array: Any, index: Any) -> Any:
    """The tile whose corner is `array[index]`. Its rows may run on into the next row, but not out of the array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _Place(context, builder, signature, values)
        return cgutils.pack_array(builder, [place.read(row) for row in range(LANES)])

    return _signature(tile, array), emit


@intrinsic
def spread(typing: Any, array: Any, index: Any) -> Any:
    """The tile whose row i is filled with the i-th number from `array[index]` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _Place(context, builder, signature, values)
        rows = [vectors.splat(builder, builder.load(place.pointer(lane))) for lane in range(LANES)]
        return cgutils.pack_array(builder, rows)

    return _signature(tile, array), emit


def _writer(accumulate: bool) -> Any:
    @intrinsic
    def write(typing: Any, array: Any, index: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            place = _Place(context, builder, signature, values)
            for row, part in enumerate(vectors.rows_of(builder, values[2]) if value == tile else [values[2]]):
                part = builder.fadd(place.read(row), part, flags=("contract",)) if accumulate else part
                builder.store(part, place.whole(row), align=1)

        return _signature(types.none, array, value), emit

    return write


# `array[index] = value` and `array[index] += value`, for a vector or a tile that lies wholly inside the array.
store, add_to = _writer(accumulate=False), _writer(accumulate=True)


def _indexed(context: Any, builder: Any, signature: Any, values: Any) -> Iterator[Any]:
    """The addresses of `source[indices[position + lane]]`. Scalar loads beat the hardware gather."""
    indices = _Place(context, builder, signature.replace(args=signature.args[1:]), values[1:])
    for lane in range(LANES):
        index = context.cast(builder, builder.load(indices.pointer(lane)), indices.kind.dtype, types.intp)
        yield _Place(context, builder, signature, [values[0], index]).pointer()


@intrinsic
def gather(typing: Any, source: Any, indices: Any, position: Any) -> Any:
    """`source[indices[position : position + LANES]]`, of flat arrays."""

    def emit(context: Any, builder: Any, *call: Any) -> Any:
        result = VECTOR_IR(ir.Undefined)
        for lane, pointer in enumerate(_indexed(context, builder, *call)):
            result = builder.insert_element(result, builder.load(pointer), cgutils.int32_t(lane))
        return result

    return vector(source, indices, types.intp), emit


@intrinsic
def scatter_add(typing: Any, source: Any, indices: Any, position: Any, value: Any) -> Any:
    """Add each lane to the number that `gather` would read for it. An index may repeat."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for lane, pointer in enumerate(_indexed(context, builder, signature, values)):
            term = builder.extract_element(values[3], cgutils.int32_t(lane))
            builder.store(builder.fadd(builder.load(pointer), term), pointer)

    return types.none(source, indices, types.intp, vector), emit


def array_ir(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    """A contiguous array that owns nothing."""
    itemsize, forwards = cgutils.intp_t(kind.dtype.bitwidth // 8), 1 if kind.layout == "F" else -1
    *strides, _ = itertools.accumulate(shape[::forwards], builder.mul, initial=itemsize)
    nothing, count = cgutils.voidptr_t(None), functools.reduce(builder.mul, shape)
    sizes = (cgutils.pack_array(builder, each) for each in (shape, strides[::forwards]))
    return cgutils.make_anonymous_struct(builder, [nothing, nothing, count, itemsize, data, *sizes])


@intrinsic
def as_array(typing: Any, pointer: Any, *shape: Any) -> Any:
    """The C-ordered array that starts at this pointer."""
    kind = types.Array(pointer.dtype, len(shape), "C")

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return array_ir(context, builder, kind, values[0], cgutils.unpack_tuple(builder, values[1]))

    return kind(pointer, types.StarArgUniTuple(types.intp, len(shape))), emit


@intrinsic(prefer_literal=True)
def stack_array(typing: Any, rows: Any, columns: Any) -> Any:
    """An uninitialised 2-D array of constant shape on the caller's stack, aligned to a cache line."""
    kind = types.float64[:, ::1]

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        shape = rows.literal_value, columns.literal_value
        data = cgutils.alloca_once(builder, ir.DoubleType(), size=shape[0] * shape[1])
        data.align = CACHE_LINE
        return array_ir(context, builder, kind, data, list(map(cgutils.intp_t, shape)))

    return (kind(rows, columns), emit) if isinstance(rows, types.IntegerLiteral) else None


@intrinsic(prefer_literal=True)
def prefetch(typing: Any, array: Any, position: Any, length: Any) -> Any:
    """Start fetching `length` elements, a constant, from an array's or pointer's flat `position`, even past its end."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        is_pointer = isinstance(array, types.CPointer)
        data = values[0] if is_pointer else context.make_array(array)(context, builder, values[0]).data
        start = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        for offset in range(0, length.literal_value * array.dtype.bitwidth // 8, CACHE_LINE):
            prefetch_line(builder, builder.gep(start, [cgutils.intp_t(offset)]))

    return (types.none(array, types.intp, length), emit) if isinstance(length, types.IntegerLiteral) else None


@intrinsic(prefer_literal=True)
def prefetch_address(typing: Any, address: Any, length: Any) -> Any:
    """The same for `length` bytes."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        for offset in range(0, length.literal_value, CACHE_LINE):
            prefetch_line(builder, builder.inttoptr(builder.add(values[0], cgutils.intp_t(offset)), cgutils.voidptr_t))

    return (types.none(types.intp, length), emit) if isinstance(length, types.IntegerLiteral) else None


def prefetch_line(builder: Any, pointer: Any) -> None:
    for_reading, locality, as_data = map(cgutils.int32_t, (0, _LOCALITY, 1))
    vectors.call_llvm(builder, "prefetch.p0", ir.VoidType(), pointer, for_reading, locality, as_data)

"""Copies some rows of a dense X, centred, into the one layout that the compiled solver computes on.

A piece holds y, the weights and the offsets of its rows, and then strips. A strip has `STRIP` rows of [1, X − centre],
one column after another. So every sum over the rows is a product of whole vectors, read from memory in order.
"""

from numba import types

from fastgd._jit.calls import caller
from fastgd._jit.compile import Callee
from fastgd._jit.pointers import pick, prefetch_at, read, read_strip, read_tile, row_numbers, write, write_tile
from fastgd._jit.procedures import helper, keep_small
from fastgd._jit.simd.vectors import LANES, STRIP, first_lanes, full, full_strip, transposed, where
from fastgd._jit.structs import Indices, Pointer, numba_type, record

Y, WEIGHTS, OFFSETS, FIRST_STRIP = range(4)  # in a piece, as multiples of its rows
_VALUES_AHEAD = 1 << 12  # X is prefetched this far on, or a piece on if that is further
_IN_ORDER, _QUARTERS = tuple(range(LANES)), tuple(range(0, STRIP, LANES))


@record
class Source:
    """The user's arrays. Null weights stand for ones, and null offsets for zeros."""

    pack: int  # the address of `PACK` for X's dtype
    X: Pointer
    row_stride: int
    column_stride: int
    n: int
    one: float  # the intercept's column, which is 0 if there is none
    y: Pointer
    weights: Pointer
    offsets: Pointer


@helper
def place_in(length: int, p: int, i: int) -> int:
    """Where row i starts, in a piece of this length and p columns. Its values are STRIP apart."""
    return FIRST_STRIP * length + (i & -STRIP) * p + (i & STRIP - 1)


def _pack(
    X: Pointer, source: Source, order: Indices, first: int, count: int, centre: Pointer,
    piece: Pointer, length: int, columns: Pointer, spacing: int,
) -> None:  # fmt: skip
    """Take the rows `order[first : first + count]`. The last strip is filled with repeats that have no weight.

    A `spacing` of STRIP between the columns gives strips, and a larger one plain columns.
    """
    keep_small()
    n, row_stride, column_stride = source.n, source.row_stride, source.column_stride
    y, weights, offsets, one = source.y, source.weights, source.offsets, full(source.one)
    width, whole = n + 1 if spacing == STRIP else 1, 0 if order else count & -STRIP
    for i in range(0, whole, STRIP):
        write(piece, Y * length + i, read_strip(y, first + i))
        write(piece, WEIGHTS * length + i, read_strip(weights, first + i) if weights else full_strip(1.0))
        write(piece, OFFSETS * length + i, read_strip(offsets, first + i) if offsets else full_strip(0.0))
        write(columns, i * width, full_strip(source.one))
    ahead = max(length, _VALUES_AHEAD // n) * row_stride
    if column_stride == 1 and n >= LANES:
        for i in range(0, whole, STRIP):
            start, target = X + (first + i) * row_stride, columns + (i * width + spacing)
            for k in range(0, n, LANES):
                j = min(k, n - LANES)  # the last tiles may overlap those before
                for quarter in _QUARTERS:
                    for line in range(0, LANES * LANES, 8):
                        prefetch_at(start, ahead + k * STRIP + quarter * LANES + line)
                    tile = read_tile(start + (quarter * row_stride + j), row_stride) - read(centre, j)
                    write_tile(target + (j * spacing + quarter), spacing, transposed(tile))
    else:
        for j in range(n):
            for i in range(0, whole, LANES):
                start = X + ((first + i) * row_stride + j * column_stride)
                prefetch_at(start, ahead)
                place = (i & -STRIP) * width + (i & STRIP - 1) + (j + 1) * spacing
                write(columns, place, pick(start, _IN_ORDER, row_stride) - centre[j])

    for i in range(whole, count + STRIP - 1 & -STRIP, LANES):  # those that are listed, or left over
        rows = row_numbers(order, first + i, first + count - 1)
        given = pick(weights, rows, 1) if weights else full(1.0)
        target = columns + ((i & -STRIP) * width + (i & STRIP - 1))
        write(piece, Y * length + i, pick(y, rows, 1))
        write(piece, WEIGHTS * length + i, where(first_lanes(count - i), given, 0.0))
        write(piece, OFFSETS * length + i, pick(offsets, rows, 1) if offsets else full(0.0))
        write(target, 0, one)
        for j in range(n):
            write(target, (j + 1) * spacing, pick(X + j * column_stride, rows, row_stride) - centre[j])


_ARGUMENTS = list(map(numba_type, (Source, Indices, int, int, Pointer, Pointer, int, Pointer, int)))
PACK = {kind.bitwidth // 8: Callee(_pack, types.none(types.CPointer(kind), *_ARGUMENTS)) for kind in types.real_domain}
call_pack = caller(types.none)

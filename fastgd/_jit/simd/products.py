"""The inner loops of matrix products, in either precision. In float32, a vector holds twice as many numbers."""

import itertools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastgd._jit.simd.memory import CACHE_LINE, prefetch_line
from fastgd._jit.simd.vectors import LANES, VECTOR_IR, shuffle, splat, tile

_POINTER = types.CPointer(types.float64)
_SINGLES_IR = ir.VectorType(ir.FloatType(), 2 * LANES)


def _dot_products(element: Any) -> Any:
    @intrinsic
    def products(typing: Any, three: Any, others: Any, spacing: Any, length: Any) -> Any:
        """Three columns against `LANES` others, as a tile for each of the three, whose row sums are the products.

        On AVX2 the sums and four operands fill the registers exactly, so the order of the loads is spelt out.
        """

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def load(columns: Any, k: int, i: Any) -> Any:
                start = builder.gep(columns, [builder.add(builder.mul(values[2], cgutils.intp_t(k)), i)])
                return builder.load(builder.bitcast(start, element.as_pointer()), align=8)

            sums = [[cgutils.alloca_once_value(builder, element(None)) for _ in range(LANES)] for _ in range(3)]
            with cgutils.for_range_slice(builder, cgutils.intp_t(0), values[3], cgutils.intp_t(LANES)) as (i, _):
                shared = [load(values[0], k, i) for k in range(3)]
                for j in range(LANES):
                    other = load(values[1], j, i)
                    for own, factor in zip(sums, shared, strict=True):
                        product = builder.fmul(other, factor, flags=("contract",))
                        builder.store(builder.fadd(builder.load(own[j]), product, flags=("contract",)), own[j])
            tiles = [
                cgutils.pack_array(builder, [_as_doubles(builder, builder.load(each)) for each in own]) for own in sums
            ]
            return context.make_tuple(builder, signature.return_type, tiles)

        return types.UniTuple(tile, 3)(_POINTER, _POINTER, types.intp, types.intp), emit

    return products


def _as_doubles(builder: Any, sums: Any) -> Any:
    if sums.type == VECTOR_IR:
        return sums
    halves = (shuffle(builder, sums, sums, list(range(at, at + LANES))) for at in (0, LANES))
    return builder.fpext(builder.fadd(*halves), VECTOR_IR)


double_products, single_products = _dot_products(VECTOR_IR), _dot_products(_SINGLES_IR)


@intrinsic(prefer_literal=True)
def add_tile(typing: Any, sums: Any, factors: Any, panel: Any, steps: Any, depth: Any, height: Any, count: Any) -> Any:
    """sums += factors @ panel, over `height` rows and `count` of the panel's vectors, which must be constants.

    The factors and the panel have one precision, and the sums are float64. The `steps` are those of the sums from row
    to row, of the factors from row to row and in depth, and of the panel from vector to vector and in depth.
    """
    if not (isinstance(height, types.IntegerLiteral) and isinstance(count, types.IntegerLiteral)):
        return None
    rows, columns = range(height.literal_value), range(count.literal_value)
    kind = VECTOR_IR if panel == _POINTER else _SINGLES_IR

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        sums_down, factors_down, factors_deep, panel_across, panel_deep = cgutils.unpack_tuple(builder, values[3])

        def moved(pointer: Any, step: Any, times: Any) -> Any:
            return builder.gep(pointer, [builder.mul(step, step.type(times) if isinstance(times, int) else times)])

        def place(row: int, column: int) -> Any:
            start = builder.gep(moved(values[0], sums_down, row), [cgutils.intp_t(column)])
            return builder.bitcast(start, VECTOR_IR.as_pointer())

        for row, column in itertools.product(rows, range(0, len(columns) * kind.count, CACHE_LINE // 8)):
            prefetch_line(builder, builder.bitcast(place(row, column), cgutils.voidptr_t))
        running = [[cgutils.alloca_once_value(builder, kind(None)) for _ in columns] for _ in rows]
        with cgutils.for_range(builder, values[4]) as loop:
            left, right = moved(values[1], factors_deep, loop.index), moved(values[2], panel_deep, loop.index)
            starts = (builder.bitcast(moved(right, panel_across, k), kind.as_pointer()) for k in columns)
            operands = [builder.load(start, align=4) for start in starts]
            for row, totals in enumerate(running):
                factor = splat(builder, builder.load(moved(left, factors_down, row)), kind.count)
                for operand, total in zip(operands, totals, strict=True):
                    product = builder.fmul(factor, operand, flags=("contract",))
                    builder.store(builder.fadd(builder.load(total), product, flags=("contract",)), total)
        for row, k, lane in itertools.product(rows, columns, range(0, kind.count, LANES)):
            total, target = builder.load(running[row][k]), place(row, k * kind.count + lane)
            part = builder.fpext(shuffle(builder, total, total, list(range(lane, lane + LANES))), VECTOR_IR)
            builder.store(builder.fadd(builder.load(target, align=8), part), target, align=8)

    return types.none(_POINTER, panel, panel, types.UniTuple(types.intp, 5), types.intp, height, count), emit

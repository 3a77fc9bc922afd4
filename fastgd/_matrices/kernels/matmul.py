"""The stages of a blocked pass for many outputs at once, as matrix products (Goto and van de Geijn, 2008).

    add_scores(X, centre, coef, start, stop, scores)       scores += coef @ (X[start:stop] − centre)ᵀ
    add_gradient(X, centre, slopes, start, stop, sums)     sums += slopes @ (X[start:stop] − centre)

A piece of X is centred, converted to float64 and, if needed, transposed into a panel that stays in L1 cache. The
outputs multiply that panel a few at a time, accumulating in registers. Rows of `scores` and `sums` are padded to a
multiple of `WIDTH`.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastgd._base.types import Array
from fastgd._jit.compile import helper, keep_small, linked
from fastgd._jit.simd.memory import load, load_padded, load_tile, prefetch, spread, stack_array, store
from fastgd._jit.simd.vectors import LANES, VECTOR_IR, Vector, full, splat, transposed

# The accumulator tile, in outputs by vectors. It leaves just enough registers for the operands.
_HEIGHT, _VECTORS = 6, 4 if LANES == 8 else 2
WIDTH, DEPTH = _VECTORS * LANES, 32  # a panel's columns and rows


@intrinsic(prefer_literal=True)
def _add_tile(typing: Any, sums: Any, factors: Any, panel: Any, place: Any, height: Any) -> Any:
    """sums[k : k + height, column : column + WIDTH] += factors[k : k + height, first : first + depth] @ panel[:depth],
    where `place` is (k, column, first, depth)."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        k, column, first, depth = cgutils.unpack_tuple(builder, values[3])

        def pointer(argument: int, *index: Any) -> Any:
            kind, checked = signature.args[argument], context.enable_boundscheck
            array = context.make_array(kind)(context, builder, values[argument])
            return cgutils.get_item_pointer(context, builder, kind, array, index, boundscheck=checked)

        def vectors(argument: int, row: Any, start: Any) -> list[Any]:
            starts = (builder.add(start, cgutils.intp_t(v * LANES)) for v in range(_VECTORS))
            return [builder.bitcast(pointer(argument, row, at), VECTOR_IR.as_pointer()) for at in starts]

        rows = [builder.add(k, cgutils.intp_t(r)) for r in range(height.literal_value)]
        running = [[cgutils.alloca_once_value(builder, VECTOR_IR(None)) for _ in range(_VECTORS)] for _ in rows]
        with cgutils.for_range(builder, depth) as loop:
            operands = [builder.load(at, align=8) for at in vectors(2, loop.index, cgutils.intp_t(0))]
            for row, totals in zip(rows, running, strict=True):
                factor = splat(builder, builder.load(pointer(1, row, builder.add(first, loop.index))))
                for operand, total in zip(operands, totals, strict=True):
                    product = builder.fmul(factor, operand, flags=("contract",))
                    builder.store(builder.fadd(builder.load(total), product, flags=("contract",)), total)
        for row, totals in zip(rows, running, strict=True):
            for at, total in zip(vectors(0, row, column), totals, strict=True):
                builder.store(builder.fadd(builder.load(at, align=8), builder.load(total)), at, align=8)

    return (types.none(sums, factors, panel, place, height), emit) if isinstance(height, types.IntegerLiteral) else None


@linked
def _add_panel(sums: Array, factors: Array, panel: Array, column: int, first: int, depth: int) -> None:
    keep_small()
    k = 0
    while k + _HEIGHT <= len(sums):
        _add_tile(sums, factors, panel, (k, column, first, depth), _HEIGHT)
        k += _HEIGHT
    if k + 4 <= len(sums):
        _add_tile(sums, factors, panel, (k, column, first, depth), 4)
        k += 4
    if k + 2 <= len(sums):
        _add_tile(sums, factors, panel, (k, column, first, depth), 2)
        k += 2
    if k < len(sums):
        _add_tile(sums, factors, panel, (k, column, first, depth), 1)


def _tile_reader(by_rows: bool) -> Any:
    @helper
    def read(X: Array, centre: Array, i: int, j: int, ahead: int, edge: Array) -> Vector:
        """The tile of X − centre at [i, j], in memory order. Prefetches the tile |ahead| rows on: its even lines, or
        its odd ones if `ahead` is negative, so that the two stages share the work."""
        (m, n), parity = X.shape, 1 if ahead < 0 else 0
        for k in range(parity, LANES, 2):
            prefetch(X, (i + abs(ahead) + k) * n + j if by_rows else (j + k) * m + i + abs(ahead), 1)
        if i + LANES <= m and j + LANES <= n:
            values = load_tile(X, (i, j))
        else:
            for k in range(LANES):
                is_inside = i + k < m if by_rows else j + k < n
                store(edge, (k, 0), load_padded(X, (i + k, j) if by_rows else (i, j + k)) if is_inside else full(0.0))
            values = load_tile(edge, (0, 0))
        if len(centre) == 0:
            return values
        return values - load(centre, j) if by_rows else values - spread(centre, j)

    return read


@helper
def _zeroed_panel(panel: Array) -> Array:
    """Zero the panel: uninitialised stack memory may hold subnormals, which would slow the padding lanes."""
    for row in range(DEPTH):
        for column in range(0, WIDTH, LANES):
            store(panel, (row, column), full(0.0))
    return panel


def stages(by_rows: bool) -> tuple[Any, Any]:
    read = _tile_reader(by_rows)

    def add_scores(X: Array, centre: Array, coef: Array, start: int, stop: int, scores: Array) -> None:
        keep_small()
        panel, edge, n = _zeroed_panel(stack_array(DEPTH, WIDTH)), stack_array(LANES, LANES), X.shape[1]
        for first in range(0, n, DEPTH):
            last = min(first + DEPTH, n)
            for column in range(start, stop, WIDTH):
                for i in range(column, min(column + WIDTH, stop), LANES):
                    for j in range(first, last, LANES):
                        values = read(X, centre, i, j, stop - start, edge)
                        store(panel, (j - first, i - column), transposed(values) if by_rows else values)
                _add_panel(scores, coef, panel, column - start, first, last - first)

    def add_gradient(X: Array, centre: Array, slopes: Array, start: int, stop: int, sums: Array) -> None:
        keep_small()
        panel, edge, n = _zeroed_panel(stack_array(DEPTH, WIDTH)), stack_array(LANES, LANES), X.shape[1]
        for column in range(0, n, WIDTH):
            for first in range(start, stop, DEPTH):
                last = min(first + DEPTH, stop)
                for i in range(first, last, LANES):
                    for j in range(column, min(column + WIDTH, n), LANES):
                        values = read(X, centre, i, j, start - stop, edge)
                        store(panel, (i - first, j - column), values if by_rows else transposed(values))
                _add_panel(sums, slopes, panel, column, first - start, last - first)

    return add_scores, add_gradient

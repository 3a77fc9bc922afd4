"""The stages of a blocked pass for many outputs at once, as matrix products (Goto and van de Geijn, 2008).

    add_scores(X, centre, coef, start, stop, scores)       scores += coef @ (X[start:stop] − centre)ᵀ
    add_gradient(X, centre, slopes, start, stop, sums)     sums += slopes @ (X[start:stop] − centre)

A piece of X is centred, converted and, if needed, transposed into a panel that stays in L1 cache. The outputs multiply
that panel a few at a time, accumulating in registers. In float32 they do so at twice the rate, and each panel's product
is still added in float64. Rows of `coef`, `scores` and `sums` are padded to a multiple of `width`.
"""

from typing import Any

from fastgd._base.types import Array
from fastgd._jit.opaque import Handle, opened
from fastgd._jit.pointers import (
    Pointer,
    narrowed,
    prefetch_at,
    read,
    read_tile,
    spread_apart,
    start_of,
    write,
    write_tile,
    write_transposed,
)
from fastgd._jit.procedures import helper, keep_small, linked
from fastgd._jit.simd.memory import load, load_padded, load_tile, stack_array, store
from fastgd._jit.simd.products import add_tile
from fastgd._jit.simd.vectors import LANES, Vector, full

# The accumulator tile, in outputs by vectors. It leaves just enough registers for the operands.
_HEIGHT, _VECTORS = 6, 4 if LANES == 8 else 2
_DEPTH = 96 if LANES == 8 else 192  # a panel's rows
OUTPUTS = 96  # that take a panel in turn. Their factors are copied, to lie close together in the panel's precision.
_PANEL_WORDS = _VECTORS * LANES
_EVEN_LINES = tuple(range(0, LANES, 2))
BLOCK_ROWS = 192


def width(is_single: bool) -> int:
    """A panel's columns."""
    return _PANEL_WORDS << is_single


def _packer(by_rows: bool, is_transposed: bool, columns: int, is_narrow: bool) -> Any:
    """A line of X is a row or a column, whichever is contiguous. It becomes a row of the panel, unless transposed.

    With `is_narrow`, both are in float32, and so is the subtraction of the centre.
    """

    @helper
    def put(panel: Any, line: int, at: int, values: Vector) -> None:
        if is_transposed:
            write_transposed(panel + (at * columns + line), columns, values)
        else:
            write_tile(panel + (line * columns + at), columns, values)

    @linked
    def pack(X: Array, centre: Array, i: int, j: int, depth: int, ahead: int, panel: Any) -> None:
        """From X[i, j] on. It prefetches |ahead| rows on: the even lines, or if that is negative the odd ones."""
        edge, middle = stack_array(LANES, LANES), narrowed(start_of(stack_array(1, _DEPTH)), is_narrow)
        first, offset, count, stride = (i, j, X.shape[0], X.shape[1]) if by_rows else (j, i, X.shape[1], X.shape[0])
        lines, length = (columns, depth) if is_transposed else (depth, columns)
        upcoming = abs(ahead) * (stride if by_rows else 1)
        for at in range(0, length if by_rows else lines, LANES):
            write(middle, at, load(centre, j + at) if j + at < len(centre) else full(0.0))
        whole_lines, whole_length = min(lines, count - first) & -LANES, min(length, stride - offset) & -LANES
        source, upcoming = start_of(X) + (first * stride + offset), upcoming + (ahead < 0) * stride
        for line in range(0, whole_lines, LANES):
            for at in range(0, whole_length, LANES):
                for k in _EVEN_LINES:
                    prefetch_at(source + (upcoming + k * stride), at)
                values = read_tile(source + at, stride)
                put(panel, line, at, values - read(middle, at) if by_rows else values - spread_apart(middle + line, 1))
            source += LANES * stride
        for line in range(0 if whole_length < length else whole_lines, lines, LANES):
            for at in range(whole_length if line < whole_lines else 0, length, LANES):
                for k in range(LANES):
                    row, column = (i + line + k, j + at) if by_rows else (i + at, j + line + k)
                    part = full(0.0)
                    if row < X.shape[0] and column < X.shape[1]:
                        part = load_padded(X, (row, column)) - (read(middle, at) if by_rows else full(middle[line + k]))
                    store(edge, (k, 0), part)
                put(panel, line, at, load_tile(edge, (0, 0)))

    return pack


def stages(by_rows: bool, is_single: bool, itemsize: int) -> tuple[Any, Any]:
    columns, lanes = width(is_single), LANES << is_single
    is_narrow = is_single and itemsize == 4
    pack_rows_across, pack_rows_down = (_packer(by_rows, each, columns, is_narrow) for each in (by_rows, not by_rows))

    @linked
    def copy_factors(copies: Any, factors: Pointer, stride: int, outputs: int, depth: int) -> None:
        for k in range(outputs):
            for i in range(0, depth, LANES):
                write(copies, k * _DEPTH + i, read(factors, k * stride + i))

    @linked
    def multiply(sums: Pointer, stride: int, factors: Any, panel: Any, outputs: int, depth: int) -> None:
        steps = stride, _DEPTH, 1, lanes, columns
        while outputs > 0:
            # Low tiles leave the multipliers waiting, so 8 outputs are 4 + 4, and 7 are 4 + 3.
            height = min(outputs, 4 if _HEIGHT < outputs < _HEIGHT + 3 else _HEIGHT)
            if height == 6:
                add_tile(sums, factors, panel, steps, depth, 6, _VECTORS)
            elif height == 5:
                add_tile(sums, factors, panel, steps, depth, 5, _VECTORS)
            elif height == 4:
                add_tile(sums, factors, panel, steps, depth, 4, _VECTORS)
            elif height == 3:
                add_tile(sums, factors, panel, steps, depth, 3, _VECTORS)
            else:
                height = 1
                add_tile(sums, factors, panel, steps, depth, 1, _VECTORS)
            sums, factors, outputs = sums + height * stride, factors + height * _DEPTH, outputs - height

    def add_scores(matrix: Handle, centre: Array, coef: Array, start: int, stop: int, scores: Array) -> None:
        keep_small()
        X = opened(matrix)
        panel = narrowed(start_of(stack_array(_DEPTH, _PANEL_WORDS)), is_single)
        factors, n = narrowed(start_of(stack_array(OUTPUTS, _DEPTH)), is_single), X.shape[1]
        for k in range(0, len(coef), OUTPUTS):
            outputs = min(OUTPUTS, len(coef) - k)
            for first in range(0, n, _DEPTH):
                depth = min(_DEPTH, n - first)
                copy_factors(factors, start_of(coef[k]) + first, coef.shape[1], outputs, depth)
                for row in range(start, stop, columns):
                    pack_rows_across(X, centre, row, first, depth, stop - start, panel)
                    multiply(start_of(scores[k]) + (row - start), scores.shape[1], factors, panel, outputs, depth)

    def add_gradient(matrix: Handle, centre: Array, slopes: Array, start: int, stop: int, sums: Array) -> None:
        keep_small()
        X = opened(matrix)
        panel = narrowed(start_of(stack_array(_DEPTH, _PANEL_WORDS)), is_single)
        factors, n = narrowed(start_of(stack_array(OUTPUTS, _DEPTH)), is_single), X.shape[1]
        for k in range(0, len(slopes), OUTPUTS):
            outputs = min(OUTPUTS, len(slopes) - k)
            for first in range(start, stop, _DEPTH):
                depth = min(_DEPTH, stop - first)
                copy_factors(factors, start_of(slopes[k]) + (first - start), slopes.shape[1], outputs, depth)
                for column in range(0, n, columns):
                    pack_rows_down(X, centre, first, column, depth, start - stop, panel)
                    multiply(start_of(sums[k]) + column, sums.shape[1], factors, panel, outputs, depth)

    return add_scores, add_gradient

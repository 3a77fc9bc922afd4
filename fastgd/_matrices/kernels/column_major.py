"""The stages of a blocked pass over F-ordered X. A tile holds a segment of each of `LANES` features."""

import functools
from typing import Any

import numpy as np

from fastgd._base.types import Array
from fastgd._jit.calls import for_each
from fastgd._jit.compile import Kernel
from fastgd._jit.opaque import Handle, opened
from fastgd._jit.pointers import start_of
from fastgd._jit.procedures import helper, keep_small, linked
from fastgd._jit.simd.memory import CACHE_LINE, add_to, load, load_one, load_tile, prefetch, spread, store
from fastgd._jit.simd.vectors import LANES, Vector, column_sums, row_sums, transposed, zero_tile
from fastgd._matrices.kernels import column, matmul
from fastgd._matrices.kernels.plan import LARGEST_BLOCK_ELEMENTS
from fastgd._matrices.kernels.stages import call_stage

COLUMNS_A_CHUNK = 128


@helper
def _end_of_tiles(X: Array, start: int, stop: int) -> int:
    """The end of the tiled columns. None are tiled in a last block whose rows end partway through a vector."""
    return 0 if (stop - start) % LANES else X.shape[1] - X.shape[1] % LANES


@helper
def _prefetch(X: Array, i: int, j: int, start: int, stop: int, onward: int) -> None:
    """Each stage prefetches alternate columns of the next block. If that would evict this block from cache, it
    prefetches only its next tile, `onward` columns on. Each cache line is requested once."""
    m, n = X.shape
    if (i - start) * X.itemsize % CACHE_LINE:
        return
    if (stop - start) * n * X.itemsize <= 8 * LARGEST_BLOCK_ELEMENTS:
        for k in range(0, LANES, 2):
            prefetch(X, (j + k + (onward < 0)) * m + i + stop - start, 1)
    else:
        for k in range(LANES):
            prefetch(X, (j + k + onward) * m + i, 1)


@helper
def centres_from(centre: Array, j: int) -> Any:
    return spread(centre, j) if len(centre) else zero_tile()


@helper
def _score_tiles(X: Array, centres: Vector, factors: Vector, j: int, start: int, stop: int, scores: Array) -> None:
    for i in range(0, stop - start, LANES):
        _prefetch(X, start + i, j, start, stop, LANES)
        add_to(scores, i, column_sums((load_tile(X, (start + i, j)) - centres) * factors))


def add_scores(matrix: Handle, centre: Array, coef: Array, start: int, stop: int, scores: Array) -> None:
    X = opened(matrix)
    n, tiled = X.shape[1], _end_of_tiles(X, start, stop)
    for j in range(0, tiled, LANES):
        if len(centre):
            _score_tiles(X, spread(centre, j), spread(coef, j), j, start, stop, scores)
        else:  # a loop of its own, from which the compiler drops the subtraction
            _score_tiles(X, zero_tile(), spread(coef, j), j, start, stop, scores)
    for j in range(tiled, n):
        column.add_scores(X.T[j], centre[j] if len(centre) else 0.0, coef[j], start, stop, scores)


def gradient_stage(term: Any) -> Any:
    column_gradient = column.gradient_of(term)

    @helper
    def tile_gradient(X: Array, centres: Vector, slopes: Array, j: int, start: int, stop: int) -> Vector:
        products = zero_tile()
        for i in range(0, stop - start, LANES):
            _prefetch(X, start + i, j, start, stop, -LANES)
            products += term(load_tile(X, (start + i, j)) - centres, load(slopes, i))
        return row_sums(products)

    def add_gradient(matrix: Handle, centre: Array, slopes: Array, start: int, stop: int, sums: Array) -> None:
        X = opened(matrix)
        n, tiled = X.shape[1], _end_of_tiles(X, start, stop)
        for j in range(tiled - LANES, -1, -LANES):  # the columns read last are the likeliest to be in cache
            if len(centre):
                add_to(sums, j, tile_gradient(X, spread(centre, j), slopes, j, start, stop))
            else:
                add_to(sums, j, tile_gradient(X, zero_tile(), slopes, j, start, stop))
        for j in range(tiled, n):
            sums[j] += column_gradient(X.T[j], centre[j] if len(centre) else 0.0, slopes, start, stop)

    return add_gradient


def pack(matrix: Handle, centre: Array, rows: Array, roots: Array, start: int, stop: int, panels: Array) -> None:
    keep_small()
    X = opened(matrix)
    (m, n), tiled = X.shape, 0
    if rows[stop - 1] - rows[start] == stop - 1 - start:  # they are in order, so these are consecutive
        tiled = _end_of_tiles(X, start, stop)
    for j in range(0, tiled, LANES):
        for at in range(0, stop - start, LANES):
            i = rows[start] + at
            for k in range(LANES * (at * X.itemsize % CACHE_LINE == 0)):
                prefetch(X, (j + k + 2 * LANES) * m + i, 1)
            values = (load_tile(X, (i, j)) - centres_from(centre, j)) * load(roots, start + at)
            store(panels[j // LANES], at * LANES, transposed(values))
    for j in range(tiled, n):
        panel, middle = panels[j // LANES, j % LANES :], centre[j] if len(centre) else 0.0
        for at in range(start, stop):
            if at % 4 == 0:
                prefetch(X, (j + 2) * m + load_one(rows, at), 1)
            value = (load_one(X, (load_one(rows, at), j)) - middle) * load_one(roots, at)
            panel[np.uintp((at - start) * LANES)] = value  # unsigned, to skip the negative-index check


@linked
def _add_columns(chunk: int, stage: int, parts: Array, centre: Array, values: Array, sums: Array) -> None:
    first, last = chunk * COLUMNS_A_CHUNK, (chunk + 1) * COLUMNS_A_CHUNK
    call_stage(stage, start_of(parts[chunk]), centre[first:last], values, 0, parts[chunk, 1], sums[first:last])


@Kernel
def _add_parts(team: int, stage: int, parts: Array, centre: Array, values: Array, sums: Array) -> None:
    for_each(team, len(parts), _add_columns, (stage, parts, centre, values, sums))


def add_by_columns(team: int, stage: int, X: Array, centre: Array, values: Array, sums: Array) -> None:
    """sums += values @ (X − centre), by the `add_gradient` at this address. Each thread reads whole columns."""
    (m, n), firsts = X.shape, np.arange(0, X.shape[1], COLUMNS_A_CHUNK)
    addresses, widths = X.ctypes.data + firsts * X.strides[1], np.minimum(n - firsts, COLUMNS_A_CHUNK)
    _add_parts(
        team, stage, np.column_stack([addresses, np.full_like(firsts, m), widths]), centre, values, sums
    )  # sealed


MATRIX_STAGES = functools.partial(matmul.stages, False)

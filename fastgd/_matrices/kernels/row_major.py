"""The stages of a blocked pass over C-ordered X. A tile holds a segment of each of `LANES` rows.

The last tile of a row overruns into the next row. Those lanes are multiplied by zero or written to padding.
"""

import functools
from typing import Any

from fastgd._base.types import Array
from fastgd._jit.opaque import Handle, opened
from fastgd._jit.procedures import helper
from fastgd._jit.simd.memory import add_to, load, load_padded, load_tile, prefetch, spread, store
from fastgd._jit.simd.vectors import LANES, column_sums, full, row_sums, total
from fastgd._matrices.kernels import matmul
from fastgd._matrices.kernels.column import HALF_TILE


@helper
def _end_of_tiles(X: Array, start: int, stop: int) -> int:
    """The end of the tiled rows. The rest do not fill a tile, or would overrun the end of the array."""
    if stop + LANES > len(X):
        stop = len(X) - LANES if len(X) - LANES > start else start
    return stop - (stop - start) % LANES


@helper
def _centred(values: Any, centre: Array, j: int) -> Any:
    return values - load(centre, j) if len(centre) else values


@helper
def score_rows(X: Array, centre: Array, coef: Array, start: int, first: int, stop: int, scores: Array) -> None:
    """One at a time, from the `first` that the tiles have left."""
    for i in range(first, stop):
        row = full(0.0)
        for j in range(0, X.shape[1], LANES):
            row += _centred(load_padded(X, (i, j)), centre, j) * load(coef, j)
        scores[i - start] += total(row)


def add_scores(matrix: Handle, centre: Array, coef: Array, start: int, stop: int, scores: Array) -> None:
    X = opened(matrix)
    n, tiled = X.shape[1], _end_of_tiles(X, start, stop)
    ahead = stop * n
    for i in range(start, tiled, LANES):
        prefetch(X, ahead, HALF_TILE)
        products, j = _centred(load_tile(X, (i, 0)), centre, 0) * load(coef, 0), LANES
        while j < n:
            prefetch(X, ahead + j * (LANES // 2), HALF_TILE)
            products += _centred(load_tile(X, (i, j)), centre, j) * load(coef, j)
            j += LANES
        add_to(scores, i - start, row_sums(products))
        ahead += n * (LANES // 2)
    score_rows(X, centre, coef, start, tiled, stop, scores)


def row_adder(term: Any) -> Any:
    @helper
    def add_rows(X: Array, centre: Array, slopes: Array, start: int, first: int, stop: int, sums: Array) -> None:
        for i in range(first, stop):
            for j in range(0, X.shape[1], LANES):
                add_to(sums, j, term(_centred(load_padded(X, (i, j)), centre, j), slopes[i - start]))

    return add_rows


def gradient_stage(term: Any) -> Any:
    add_rows = row_adder(term)

    def add_gradient(matrix: Handle, centre: Array, slopes: Array, start: int, stop: int, sums: Array) -> None:
        X = opened(matrix)
        n, tiled = X.shape[1], _end_of_tiles(X, start, stop)
        ahead = stop * n + (stop - start) * n // 2
        for i in range(start, tiled, LANES):
            factors, j = spread(slopes, i - start), 0
            while True:
                prefetch(X, ahead + j * (LANES // 2), HALF_TILE)
                add_to(sums, j, column_sums(term(_centred(load_tile(X, (i, j)), centre, j), factors)))
                j += LANES
                if j >= n:
                    break
            ahead += n * (LANES // 2)
        add_rows(X, centre, slopes, start, tiled, stop, sums)

    return add_gradient


def pack(matrix: Handle, centre: Array, rows: Array, roots: Array, start: int, stop: int, panels: Array) -> None:
    X = opened(matrix)
    n = X.shape[1]
    for at in range(start, stop):
        i, root, upcoming = rows[at], roots[at], rows[min(at + 8, len(rows) - 1)] * n
        for j in range(0, n, LANES):
            prefetch(X, upcoming + j, LANES)
            store(panels, (j // LANES, (at - start) * LANES), _centred(load_padded(X, (i, j)), centre, j) * root)


MATRIX_STAGES = functools.partial(matmul.stages, True)

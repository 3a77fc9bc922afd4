"""The stages of a blocked pass over F-ordered X. A tile holds a stretch of each of `LANES` features."""

from typing import Any

import numpy as np

from fastgd._kernels import matrix_product
from fastgd._kernels.jit import helper
from fastgd._kernels.simd import LANES, column_sums, full, row_sums, total, zero_tile
from fastgd._kernels.simd_memory import CACHE_LINE, add_to, load, load_one, load_padded, load_tile, prefetch, spread
from fastgd._types import Array


@helper
def _end_of_tiles(X: Array, start: int, stop: int) -> int:
    """Columns are left over when they fill no tile, and all are in a last block that ends within a vector."""
    return 0 if (stop - start) % LANES else X.shape[1] - X.shape[1] % LANES


@helper
def _prefetch_alternate_columns(X: Array, row: int, j: int, next_block: int) -> None:
    """Each stage fetches half of the next block, and each cache line only once."""
    if row * X.itemsize % CACHE_LINE == 0:
        for k in range(0, LANES, 2):
            prefetch(X, (j + k) * len(X) + next_block + row, 1)


@helper
def _centres(centre: Array, j: int) -> Any:
    return spread(centre, j) if len(centre) else zero_tile()


def add_scores(X: Array, centre: Array, coef: Array, start: int, stop: int, scores: Array) -> None:
    (m, n), tiled = X.shape, _end_of_tiles(X, start, stop)
    for j in range(0, tiled, LANES):
        centres, factors = _centres(centre, j), spread(coef, j)
        for i in range(start, stop, LANES):
            _prefetch_alternate_columns(X, i - start, j, stop)
            values = load_tile(X, (i, j))
            add_to(scores, i - start, column_sums((values - centres if len(centre) else values) * factors))
    for j in range(tiled, n):
        middle, factor = centre[j] if len(centre) else 0.0, coef[j]
        for i in range(start, stop, LANES):
            prefetch(X, j * m + stop + (i - start) // 2, 1)
            add_to(scores, i - start, (load_padded(X, (i, j)) - middle) * factor)


def gradient_stage(term: Any) -> Any:
    def add_gradient(X: Array, centre: Array, slopes: Array, start: int, stop: int, sums: Array) -> None:
        (m, n), tiled = X.shape, _end_of_tiles(X, start, stop)
        for j in range(0, tiled, LANES):
            centres, products = _centres(centre, j), zero_tile()
            for i in range(start, stop, LANES):
                _prefetch_alternate_columns(X, i - start, j + 1, stop)
                values = load_tile(X, (i, j))
                products += term(values - centres if len(centre) else values, load(slopes, i - start))
            add_to(sums, j, row_sums(products))
        for j in range(tiled, n):
            middle, column = centre[j] if len(centre) else 0.0, full(0.0)
            for i in range(start, stop, LANES):
                prefetch(X, j * m + stop + (stop - start + i - start) // 2, 1)
                column += term(load_padded(X, (i, j)) - middle, load(slopes, i - start))
            sums[j] += total(column)

    return add_gradient


def pack(X: Array, centre: Array, rows: Array, roots: Array, start: int, stop: int, panels: Array) -> None:
    m, n = X.shape
    for j in range(n):
        panel, middle = panels[j // LANES, j % LANES :], centre[j] if len(centre) else 0.0
        for at in range(np.uintp(start), np.uintp(stop)):  # unsigned indices skip the test for negative ones
            if np.intp(at) % 4 == 0:
                prefetch(X, (j + 2) * m + rows[at], 1)
            panel[np.uintp((np.intp(at) - start) * LANES)] = (load_one(X, (rows[at], j)) - middle) * roots[at]


MATRIX_STAGES = matrix_product.stages(by_rows=False)

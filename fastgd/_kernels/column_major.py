"""The stages of a blocked pass over F-ordered X. A tile holds a stretch of each of `LANES` features."""

from typing import Any

import numpy as np

from fastgd._kernels.jit import Array, helper
from fastgd._kernels.simd import LANES, column_sums, full, row_sums, total, zero_tile
from fastgd._kernels.simd_memory import add_to, load, load_padded, load_tile, prefetch, spread


@helper
def _end_of_tiles(X: Array, start: int, stop: int) -> int:
    """Columns are left over when they fill no tile, and all are in a last block that ends within a vector."""
    return 0 if (stop - start) % LANES else X.shape[1] - X.shape[1] % LANES


def add_scores(X: Array, centre: Array, coef: Array, start: int, stop: int, scores: Array) -> None:
    (m, n), tiled = X.shape, _end_of_tiles(X, start, stop)
    for j in range(0, tiled, LANES):
        centres, factors = spread(centre, j), spread(coef, j)
        for i in range(start, stop, LANES):
            for k in range(0, LANES, 2):
                prefetch(X, (j + k) * m + i + stop - start, LANES)
            add_to(scores, i - start, column_sums((load_tile(X, (i, j)) - centres) * factors))
    for j in range(tiled, n):
        middle, factor = centre[j], coef[j]
        for i in range(start, stop, LANES):
            prefetch(X, j * m + stop + (i - start) // 2, 1)
            add_to(scores, i - start, (load_padded(X, (i, j)) - middle) * factor)


def gradient_stage(term: Any) -> Any:
    def add_gradient(X: Array, centre: Array, slopes: Array, start: int, stop: int, sums: Array) -> None:
        (m, n), tiled = X.shape, _end_of_tiles(X, start, stop)
        for j in range(0, tiled, LANES):
            centres, products = spread(centre, j), zero_tile()
            for i in range(start, stop, LANES):
                for k in range(1, LANES, 2):
                    prefetch(X, (j + k) * m + i + stop - start, LANES)
                products += term(load_tile(X, (i, j)) - centres) * load(slopes, i - start)
            add_to(sums, j, row_sums(products))
        for j in range(tiled, n):
            middle, column = centre[j], full(0.0)
            for i in range(start, stop, LANES):
                prefetch(X, j * m + stop + (stop - start + i - start) // 2, 1)
                column += term(load_padded(X, (i, j)) - middle) * load(slopes, i - start)
            sums[j] += total(column)

    return add_gradient


def pack(X: Array, centre: Array, rows: Array, roots: Array, start: int, stop: int, panels: Array) -> None:
    m, n = X.shape
    for j in range(n):
        panel, middle = panels[j // LANES, j % LANES :], centre[j]
        for at in range(np.uintp(start), np.uintp(stop)):  # unsigned indices skip the test for negative ones
            if np.intp(at) % 4 == 0:
                prefetch(X, (j + 2) * m + rows[at], 1)
            panel[np.uintp((np.intp(at) - start) * LANES)] = (X[np.uintp(rows[at]), j] - middle) * roots[at]

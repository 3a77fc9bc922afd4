"""The stages of a blocked pass over a long, C-ordered X whose rows fill at most half a vector.

`row_major` would spend most of each tile on the next rows' values. Here `LANES` rows are read as one run and shuffled
into columns. The shuffles depend on the width, so each width is compiled apart, which only a large X repays.
"""

import functools
from typing import Any

from fastgd._base.types import Array
from fastgd._jit.opaque import Handle, opened
from fastgd._jit.pointers import read_columns, start_of
from fastgd._jit.simd.memory import add_to, load, prefetch, spread
from fastgd._jit.simd.vectors import LANES, column_sums, row_sums, zero_tile
from fastgd._matrices.kernels import row_major
from fastgd._matrices.kernels.column_major import centres_from

WIDTHS = range(2, LANES // 2 + 1)
_FEWEST_ROWS = 1 << 19


def suits(X: Array) -> bool:
    return X.shape[1] in WIDTHS and len(X) >= _FEWEST_ROWS


class Layout:
    """What `stages` needs of a layout's module, for rows of n values."""

    pack, MATRIX_STAGES = staticmethod(row_major.pack), staticmethod(row_major.MATRIX_STAGES)

    def __init__(self, n: int) -> None:
        half = n * LANES // 2  # each of the two stages prefetches half of the next block
        self._sizes = n, half

        def add_scores(matrix: Handle, centre: Array, coef: Array, start: int, stop: int, scores: Array) -> None:
            X, centres, factors = opened(matrix), centres_from(centre, 0), spread(coef, 0)
            tiled, ahead = stop - (stop - start) % LANES, stop * n
            for i in range(start, tiled, LANES):
                prefetch(X, ahead, half)
                add_to(scores, i - start, column_sums((read_columns(start_of(X) + i * n, n) - centres) * factors))
                ahead += half
            row_major.score_rows(X, centre, coef, start, tiled, stop, scores)

        self.add_scores = add_scores

    def gradient_stage(self, term: Any) -> Any:
        (n, half), add_rows = self._sizes, row_major.row_adder(term)

        def add_gradient(matrix: Handle, centre: Array, slopes: Array, start: int, stop: int, sums: Array) -> None:
            X, centres, products = opened(matrix), centres_from(centre, 0), zero_tile()
            tiled, ahead = stop - (stop - start) % LANES, stop * n + (stop - start) * n // 2
            for i in range(start, tiled, LANES):
                prefetch(X, ahead, half)
                products += term(read_columns(start_of(X) + i * n, n) - centres, load(slopes, i - start))
                ahead += half
            add_to(sums, 0, row_sums(products))
            add_rows(X, centre, slopes, start, tiled, stop, sums)

        return add_gradient


layout_for = functools.cache(Layout)

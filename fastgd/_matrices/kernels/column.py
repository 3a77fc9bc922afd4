"""The stages of a blocked pass over one contiguous column."""

from typing import Any

from fastgd._base.types import Array
from fastgd._jit.procedures import helper
from fastgd._jit.simd.memory import TILE, add_to, load, load_padded, load_tile, prefetch
from fastgd._jit.simd.vectors import LANES, column_sums, total, zero_tile

HALF_TILE = TILE // 2  # values per prefetch: each of the two stages prefetches half of the next block


@helper
def add_scores(column: Array, middle: float, factor: float, start: int, stop: int, scores: Array) -> None:
    i, count = 0, stop - start
    while i + TILE <= count:
        prefetch(column, stop + i // 2, HALF_TILE)
        add_to(scores, i, (load_tile(column, start + i) - middle) * factor)
        i += TILE
    while i < count:
        prefetch(column, stop + i // 2, 1)
        add_to(scores, i, (load_padded(column, start + i) - middle) * factor)
        i += LANES


def gradient_of(term: Any) -> Any:
    @helper
    def gradient(column: Array, middle: float, slopes: Array, start: int, stop: int) -> float:
        i, count, products = 0, stop - start, zero_tile()
        while i + TILE <= count:
            prefetch(column, stop + (count + i) // 2, HALF_TILE)
            products += term(load_tile(column, start + i) - middle, load_tile(slopes, i))
            i += TILE
        sums = column_sums(products)
        while i < count:
            prefetch(column, stop + (count + i) // 2, 1)
            sums += term(load_padded(column, start + i) - middle, load(slopes, i))
            i += LANES
        return total(sums)

    return gradient

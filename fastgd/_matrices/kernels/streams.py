"""The stage of a pass over a dense X that is far larger than the cache, and stored by rows.

An older core reads memory up to twice as fast from several distant places at once as from one, if it never pauses. So
a block has some rows from each of `STREAMS` runs, `gap` rows apart. One loop both scores the next block from memory and
adds the gradient of the last from cache. Each score takes the place of a slope that has been used.
"""

import functools
from typing import Any

from numba import types

from fastgd._base.types import Array
from fastgd._jit import target
from fastgd._jit.compile import Callee
from fastgd._jit.pointers import Pointer, read, read_tile, spread_apart, write, write_apart, write_tile
from fastgd._jit.procedures import helper, keep_small
from fastgd._jit.simd.vectors import LANES, STRIP, Vector, column_sums, full, row_sums, total, zero_tile
from fastgd._jit.structs import numba_type

STREAMS = LANES
# Zen 3 gains from streams. Zen 5 reads one as fast as several, and loses a fifth to them. AVX-512 tells the two apart.
_CORE_GAINS = not target.HOST_HAS_AVX512
# A block's part of each run. Longer ones leave memory idle during the loss, and shorter ones call the loss too often.
_VALUES, _MOST_ROWS = 1 << 11, 256
_WIDEST = 1 << 12  # two blocks of wider rows would not stay in cache
_FEWEST_BLOCKS = 16  # in a chunk, since its first and last steps are half wasted
_FEWEST_CHUNKS = 32  # to keep many threads busy


def length_for(n: int) -> int:
    return min(_VALUES // n // STRIP * STRIP, _MOST_ROWS) or (STRIP if n * STRIP <= 4 * _VALUES else LANES)


def most_chunks(m: int, n: int) -> int:
    return m // (_FEWEST_BLOCKS * STREAMS * length_for(n))


def suits(X: Array) -> bool:
    is_large = most_chunks(*X.shape) >= _FEWEST_CHUNKS
    return _CORE_GAINS and X.flags.c_contiguous and X.shape[1] <= _WIDEST and is_large


def _stage(width: str, is_centred: bool) -> Any:
    """Each case has a loop of its own, since a branch would take a good part of a short row's time."""
    is_wide = width == "wide"

    @helper
    def read_centred(X: Pointer, apart: int, centre: Pointer, j: int) -> Vector:
        """A segment of one row from each run. The last overruns its row, as in `row_major`."""
        values = read_tile(X + j, apart)
        return values - read(centre, j) if is_centred else values

    def rows(
        new: Pointer, old: Pointer, n: int, gap: int, length: int,
        centre: Pointer, intercept: float, coef: Pointer, scores: Pointer, sums: Pointer,
    ) -> None:  # fmt: skip
        keep_small()
        first, apart = full(0.0), gap * n  # in a register, or short rows would wait for each other's stores
        for i in range(length):
            slopes = spread_apart(scores + i, length)
            products = read_centred(new, apart, centre, 0) * read(coef, 0)
            first += column_sums(read_centred(old, apart, centre, 0) * slopes)
            j = LANES
            while is_wide and j < n:
                products += read_centred(new, apart, centre, j) * read(coef, j)
                write(sums, j, read(sums, j) + column_sums(read_centred(old, apart, centre, j) * slopes))
                j += LANES
            write_apart(scores + i, length, row_sums(products) + intercept)
            new, old = new + n, old + n
        write(sums, 0, read(sums, 0) + first)

    def column(
        new: Pointer, old: Pointer, n: int, gap: int, length: int,
        centre: Pointer, intercept: float, coef: Pointer, scores: Pointer, sums: Pointer,
    ) -> None:  # fmt: skip
        keep_small()
        middle, factor, products = centre[0] if is_centred else 0.0, coef[0], zero_tile()
        for i in range(0, length, LANES):
            products += (read_tile(old + i, gap) - middle) * read_tile(scores + i, length)
            write_tile(scores + i, length, (read_tile(new + i, gap) - middle) * factor + intercept)
        sums[0] += total(column_sums(products))

    return column if width == "column" else rows


@functools.cache
def _compiled(width: str, is_centred: bool, itemsize: int) -> Callee:
    X = types.CPointer(types.float64 if itemsize == 8 else types.float32)
    rest = map(numba_type, (int, int, int, Pointer, float, Pointer, Pointer, Pointer))
    return Callee(_stage(width, is_centred), types.none(X, X, *rest))


def stage_for(X: Array, is_centred: bool) -> Callee:
    return _compiled("column" if X.shape[1] == 1 else "wide" if X.shape[1] > LANES else "short", is_centred, X.itemsize)

"""The weighted Gram matrix AᵀWA of A = [1, X − centre, response], from rows of X read in place.

BLAS would need the centred, weighted rows as a copy, and its threads would fight the passes' for the cores. Here a few
rows at a time are packed into panels `LANES` columns wide, and each pair of panels gives one tile of the result.
"""

from typing import NamedTuple

import numpy as np

from fastgd._kernels.calls import for_each
from fastgd._kernels.jit import Kernel, keep_small, linked
from fastgd._kernels.layouts import call_stage
from fastgd._kernels.problem import aligned_zeros, round_up
from fastgd._kernels.simd import LANES, zero_tile
from fastgd._kernels.simd_memory import add_to, load, spread
from fastgd._types import Array

_DEPTH = 128  # rows packed at a time
_CACHED_PANELS = 256 // LANES  # panels multiplied while they are in cache
_MAX_CHUNKS = 32
_SLAB_PRODUCTS = 1 << 33  # between returns to Python, which listens for Ctrl-C


class Operands(NamedTuple):
    X: Array
    centre: Array
    rows: Array  # which rows to take
    roots: Array  # for each of them, the square root of its weight
    response: Array  # and its last column

    @property
    def varying(self) -> tuple[Array, ...]:
        return (self.X,)


@linked
def _multiply_share(task: int, pack: int, operands: Operands, packed: Array, sums: Array) -> None:
    """Add one chunk of the rows to one stripe of its lower triangle."""
    X, centre, rows, roots, response = operands
    n, count, stripes = X.shape[1], len(rows), len(packed) // len(sums)
    chunk, stripe, panels = task // stripes, task % stripes, packed[task]
    last = count * (chunk + 1) // len(sums)
    for start in range(count * chunk // len(sums), last, _DEPTH):
        stop = min(start + _DEPTH, last)
        call_stage(pack, X, centre, rows, roots, start, stop, panels)
        for at in range(start, stop):
            panels[n // LANES, (at - start) * LANES + n % LANES] = response[at] * roots[at]
            panels[(n + 1) // LANES, (at - start) * LANES + (n + 1) % LANES] = roots[at]
        used = (n + 1) // LANES + 1
        for group in range(0, used, _CACHED_PANELS):
            for down in range(group + (stripe - group) % stripes, used, stripes):
                # Two tiles at once share their broadcasts, and keep enough sums in flight to fill the multipliers.
                for across in range(group, min(group + _CACHED_PANELS, down + 1), 2):
                    left, right = zero_tile(), zero_tile()
                    for at in range(0, (stop - start) * LANES, LANES):
                        factors = spread(panels, (down, at))
                        left += factors * load(panels, (across, at))
                        right += factors * load(panels, (across + 1, at))
                    add_to(sums, (chunk, down * LANES, across * LANES), left)
                    add_to(sums, (chunk, down * LANES, (across + 1) * LANES), right)


@Kernel
def _multiply(team: int, pack: int, operands: Operands, packed: Array, sums: Array) -> None:
    keep_small()
    for_each(team, len(packed), _multiply_share, (pack, operands, packed, sums))


def gram(operands: Operands, pack: int, team: int, threads: int) -> Array:
    """`pack` is the address of that stage of X's layout."""
    X, centre, rows, roots, response = operands
    columns = X.shape[1] + 2
    width = round_up(columns, 2 * LANES)
    # Threads share out the rows while private sums are small beside X, and beyond that the stripes of each sum. Only
    # the first affects the order of addition, and it depends on the shape alone.
    chunks = min(_MAX_CHUNKS, 1 << (max(1, len(rows) // max(32 * width, 2 * _DEPTH)).bit_length() - 1))
    stripes = min(-(-threads // chunks), width // LANES)
    # The panels' odd length staggers them in cache.
    packed, sums = aligned_zeros((chunks * stripes, width // LANES, (_DEPTH + 1) * LANES), (chunks, width, width))
    slab = round_up(_SLAB_PRODUCTS // (width * (width + 64)) + 1, _DEPTH)
    for start in range(0, len(rows), slab):
        part = slice(start, start + slab)
        _multiply(team, pack, Operands(X, centre, rows[part], roots[part], response[part]), packed, sums)

    result = sums[0]
    for share in sums[1:]:
        result += share
    for row in range(LANES, width, LANES):
        result[:row, row : row + LANES] = result[row : row + LANES, :row].T
    # The panels hold [X, response, 1], which keeps X's vectors aligned.
    return np.roll(result[:columns, :columns], (1, 1), (0, 1))


def assembly(X: Array) -> str:
    vector, table = np.zeros(0), np.zeros((0, 0, 0))
    return _multiply.assembly(0, 0, Operands(X, vector, np.zeros(0, np.intp), vector, vector), table, table)

"""The weighted Gram matrix AᵀWA of A = [1, X − centre, response], from rows of X read in place.

BLAS would need the centred, weighted rows as a copy, and its threads would compete with the passes' threads. Here a few
rows at a time are packed into panels `LANES` columns wide, and each pair of panels gives one tile of the result.
"""

from typing import NamedTuple

import numpy as np

from fastgd._base.arithmetic import floor_power_of_2, round_up
from fastgd._base.types import Array
from fastgd._jit.calls import for_each
from fastgd._jit.compile import Kernel, helper, keep_small, linked
from fastgd._jit.simd.memory import add_to, load, spread
from fastgd._jit.simd.vectors import LANES, zero_tile
from fastgd._matrices.kernels.plan import aligned_zeros
from fastgd._matrices.kernels.stages import call_stage

DEPTH = 128  # rows packed at a time
_CACHED_PANELS = 240 // LANES  # panels multiplied while they are in cache
_MAX_CHUNKS = 32  # the most partial sums of the Gram matrix
_SLAB_PRODUCTS = 1 << 33  # products per kernel call; Python handles Ctrl-C between calls


class Operands(NamedTuple):
    X: Array
    centre: Array
    rows: Array  # which rows to take
    roots: Array  # for each of them, the square root of its weight
    response: Array  # and its last column

    @property
    def varying(self) -> tuple[Array, ...]:
        return (self.X,)

    def row_slice(self, start: int, stop: int) -> "Operands":
        return Operands(self.X, self.centre, self.rows[start:stop], self.roots[start:stop], self.response[start:stop])


@helper
def pack_rows(pack: int, operands: Operands, start: int, stop: int, panels: Array) -> int:
    """Rows of roots·[X − centre, response, 1], an order that keeps the vectors aligned. Returns the panels used."""
    X, centre, rows, roots, response = operands
    n = X.shape[1]
    call_stage(pack, X, centre, rows, roots, start, stop, panels)
    for at in range(start, stop):
        panels[n // LANES, (at - start) * LANES + n % LANES] = response[at] * roots[at]
        panels[(n + 1) // LANES, (at - start) * LANES + (n + 1) % LANES] = roots[at]
    return (n + 1) // LANES + 1


@helper
def _add_tiles(sums: Array, panels: Array, down: int, across: int, wanted: int, length: int) -> int:
    """Accumulate up to three tiles, which share broadcasts and fill the registers. Returns how many."""
    left, middle, right, at = zero_tile(), zero_tile(), zero_tile(), 0
    taken = 2 if wanted == 4 else min(wanted, 3)
    if taken == 3:
        while at < length:
            factors = spread(panels, (down, at))
            left += factors * load(panels, (across, at))
            middle += factors * load(panels, (across + 1, at))
            right += factors * load(panels, (across + 2, at))
            at += LANES
        add_to(sums, (down * LANES, (across + 2) * LANES), right)
    elif taken == 2:
        while at < length:
            factors = spread(panels, (down, at))
            left += factors * load(panels, (across, at))
            middle += factors * load(panels, (across + 1, at))
            at += LANES
    else:
        while at < length:
            left += spread(panels, (down, at)) * load(panels, (across, at))
            at += LANES
    if taken > 1:
        add_to(sums, (down * LANES, (across + 1) * LANES), middle)
    add_to(sums, (down * LANES, across * LANES), left)
    return taken


@linked
def _multiply_share(task: int, pack: int, operands: Operands, packed: Array, sums: Array) -> None:
    """Add one chunk of the rows to one stripe of its lower triangle."""
    keep_small()
    count, stripes = len(operands.rows), len(packed) // len(sums)
    chunk, stripe, panels = task // stripes, task % stripes, packed[task]
    last = count * (chunk + 1) // len(sums)
    for start in range(count * chunk // len(sums), last, DEPTH):
        stop = min(start + DEPTH, last)
        used = pack_rows(pack, operands, start, stop, panels)
        for group in range(0, used, _CACHED_PANELS):
            for down in range(group + (stripe - group) % stripes, used, stripes):
                across, end = group, min(group + _CACHED_PANELS, down + 1)
                while across < end:
                    across += _add_tiles(sums[chunk], panels, down, across, end - across, (stop - start) * LANES)


@Kernel
def _multiply(team: int, pack: int, operands: Operands, packed: Array, sums: Array) -> None:
    keep_small()
    for_each(team, len(packed), _multiply_share, (pack, operands, packed, sums))


def gram(operands: Operands, pack: int, team: int, threads: int) -> Array:
    """`pack` is the address of that stage of X's layout."""
    rows, columns = operands.rows, operands.X.shape[1] + 2
    width = round_up(columns, LANES)
    # Threads split the rows while the partial sums are small relative to X, and then split each sum into stripes. Only
    # the row split affects the order of addition, and it depends on the shape alone.
    chunks = min(_MAX_CHUNKS, floor_power_of_2(len(rows) // max(32 * width, 2 * DEPTH)))
    stripes = min(-(-threads // chunks), width // LANES)
    # The panels' odd length avoids cache-set conflicts.
    packed, sums = aligned_zeros((chunks * stripes, width // LANES, (DEPTH + 1) * LANES), (chunks, width, width))
    slab = round_up(_SLAB_PRODUCTS // (width * (width + 64)) + 1, DEPTH)
    for start in range(0, len(rows), slab):
        _multiply(team, pack, operands.row_slice(start, start + slab), packed, sums)

    result = sums[0]
    for share in sums[1:]:
        result += share
    for row in range(LANES, width, LANES):
        result[:row, row : row + LANES] = result[row : row + LANES, :row].T
    return np.roll(result[:columns, :columns], (1, 1), (0, 1))


def assembly(X: Array) -> str:
    vector, scratch = np.zeros(0), np.zeros((0, 0, 0))
    return _multiply.assembly(0, 0, Operands(X, vector, np.zeros(0, np.intp), vector, vector), scratch, scratch)

"""The weighted Gram matrix AᵀWA of A = [1, X − centre, response], from rows of X read in place.

BLAS would need the centred, weighted rows as a copy, and its threads would compete with the passes' threads. Here a few
rows at a time are packed into panels `LANES` columns wide, and each pair of panels gives one tile of the result.
"""

from typing import Any, NamedTuple

import numpy as np

from fastgd._base.arithmetic import floor_power_of_2, round_up
from fastgd._base.types import Array
from fastgd._jit.calls import for_each
from fastgd._jit.compile import Kernel
from fastgd._jit.opaque import sealed
from fastgd._jit.pointers import Pointer, narrowed, read, start_of, write
from fastgd._jit.procedures import helper, keep_small, linked
from fastgd._jit.simd.products import add_tile
from fastgd._jit.simd.vectors import LANES
from fastgd._matrices.kernels.plan import aligned_zeros
from fastgd._matrices.kernels.stages import call_stage

DEPTH = 128  # rows packed at a time
_SPACING = (DEPTH + 1) * LANES
_MAX_CHUNKS = 32  # the most partial sums of the Gram matrix
_SLAB_PRODUCTS = 1 << 33  # products per kernel call; Python handles Ctrl-C between calls


class Operands(NamedTuple):
    X: Array  # sealed
    n: int
    centre: Array
    rows: Array  # which rows to take
    roots: Array  # for each of them, the square root of its weight
    response: Array  # and its last column

    @classmethod
    def of(cls, X: Array, *rest: Array) -> "Operands":
        return cls(sealed(X), X.shape[1], *rest)

    def row_slice(self, start: int, stop: int) -> "Operands":
        return Operands(*self[:3], self.rows[start:stop], self.roots[start:stop], self.response[start:stop])


@helper
def pack_rows(pack: int, operands: Operands, start: int, stop: int, panels: Array) -> int:
    """Rows of roots·[X − centre, response, 1], an order that keeps the vectors aligned. Returns the panels used."""
    X, n, centre, rows, roots, response = operands
    call_stage(pack, start_of(X), centre, rows, roots, start, stop, panels)
    for at in range(start, stop):
        panels[n // LANES, (at - start) * LANES + n % LANES] = response[at] * roots[at]
        panels[(n + 1) // LANES, (at - start) * LANES + (n + 1) % LANES] = roots[at]
    return (n + 1) // LANES + 1


def _multiplier(is_single: bool) -> Kernel:
    lanes = LANES << is_single
    spacing = (DEPTH + 1) * lanes  # between panels. It is odd, to avoid cache-set conflicts.

    @helper
    def narrow(panels: Pointer, used: int, depth: int) -> Any:
        """Join each two panels into one of float32, after the last."""
        singles = narrowed(panels + used * _SPACING, is_single)
        for k in range(used):
            for i in range(depth):
                write(singles, k // 2 * spacing + i * lanes + k % 2 * LANES, read(panels, k * _SPACING + i * LANES))
        return singles

    @linked
    def multiply_share(task: int, pack: int, operands: Operands, packed: Array, sums: Array) -> None:
        """Add one chunk of the rows to one stripe of its lower triangle."""
        count, stripes, width = len(operands.rows), len(packed) // len(sums), sums.shape[2]
        chunk, stripe, steps = task // stripes, task % stripes, (width, 1, lanes, spacing, lanes)
        last = count * (chunk + 1) // len(sums)
        for start in range(count * chunk // len(sums), last, DEPTH):
            depth = min(DEPTH, last - start)
            used, doubles = pack_rows(pack, operands, start, start + depth, packed[task]), start_of(packed[task])
            panels = narrow(doubles, used, depth) if is_single else narrowed(doubles, is_single)
            # Three panels stay in the first-level cache while the others go by. Their tile fills the registers.
            for across in range(0, used * LANES, 3 * lanes):
                first, others = across // LANES, panels + across // lanes * spacing
                for down in range((first + (stripe - first) % stripes) * LANES, used * LANES, stripes * LANES):
                    corner = start_of(sums[chunk]) + (down * width + across)
                    factors = panels + (down // lanes * spacing + down % lanes)
                    if down >= across + 2 * lanes:
                        add_tile(corner, factors, others, steps, depth, LANES, 3)
                    elif down >= across + lanes:
                        add_tile(corner, factors, others, steps, depth, LANES, 2)
                    else:
                        add_tile(corner, factors, others, steps, depth, LANES, 1)

    def multiply(team: int, pack: int, operands: Operands, packed: Array, sums: Array) -> None:
        keep_small()
        for_each(team, len(packed), multiply_share, (pack, operands, packed, sums))

    return Kernel(multiply)


_MULTIPLY = {is_single: _multiplier(is_single) for is_single in (False, True)}


def gram(operands: Operands, pack: int, team: int, threads: int, is_single: bool) -> Array:
    """`pack` is the address of that stage of X's layout. In float32, sums of `DEPTH` rows are added in float64."""
    rows, columns = operands.rows, operands.n + 2
    width = round_up(columns, LANES << is_single)
    # Threads split the rows while the partial sums are small relative to X, and then split each sum into stripes. Only
    # the row split affects the order of addition, and it depends on the shape alone.
    chunks = min(_MAX_CHUNKS, floor_power_of_2(len(rows) // max(32 * width, 2 * DEPTH)))
    stripes, panels = min(-(-threads // chunks), width // LANES), width // LANES * (2 + is_single) // 2
    packed, sums = aligned_zeros((chunks * stripes, panels, _SPACING), (chunks, width, width))
    slab = round_up(_SLAB_PRODUCTS // (width * (width + 64)) + 1, DEPTH)
    for start in range(0, len(rows), slab):
        _MULTIPLY[is_single](team, pack, operands.row_slice(start, start + slab), packed, sums)

    result = sums[0]
    for share in sums[1:]:
        result += share
    for row in range(LANES, width, LANES):
        result[:row, row : row + LANES] = result[row : row + LANES, :row].T
    return np.roll(result[:columns, :columns], (1, 1), (0, 1))


def assembly(X: Array) -> str:
    vector, scratch = np.zeros(0), np.zeros((0, 0, 0))
    operands = Operands.of(X, vector, np.zeros(0, np.intp), vector, vector)
    return _MULTIPLY[False].assembly(0, 0, operands, scratch, scratch)

"""A bound on a row's Fenchel-Young gap, between its score z and the dual variable slope(z) + shift.

If the slope has changed by the shift within a distance t of z, convexity alone bounds the gap by shift·t. So the bound
holds for any convex loss, and the curvature only suggests where to look. It is infinite if that slope is not found.
"""

import math

from fastgd._jit.compile import keep_small, linked
from fastgd._jit.pointers import Pointer, read, write
from fastgd._jit.simd.vectors import LANES, full, total, where
from fastgd._losses.kernels.forms import call_pointwise

# The rows of the work space, which are padded. The first three are given, with the loss's table at z after them.
SCORE, Y, SHIFT, LOSS, SLOPE, CURVATURE, GAP, PROBE, PROBED = range(9)
ROWS = PROBED + 3
# How far beyond the curvature's estimate to look, nearest first.
_STRETCHES = (1.125, 2.0, 8.0)
_SLOPE_ROUNDING = 2e-15


@linked
def write_gaps(loss: int, state: Pointer, rows: Pointer, stride: int, m: int) -> None:
    keep_small()
    z, shifts, curvatures = rows + SCORE * stride, rows + SHIFT * stride, rows + CURVATURE * stride
    gaps, probes = rows + GAP * stride, rows + PROBE * stride
    for stretch in _STRETCHES:
        for i in range(0, m, LANES):
            distance = stretch * read(shifts, i) / read(curvatures, i)
            write(probes, i, read(z, i) + where(abs(distance) < math.inf, distance, 0.0))
        call_pointwise(loss, probes, rows + Y * stride, m, rows + PROBED * stride, stride, state)
        missing = full(0.0)
        for i in range(0, m, LANES):
            score, shift, slope = read(z, i), read(shifts, i), read(rows, SLOPE * stride + i)
            found = read(rows, (PROBED + 1) * stride + i) - slope
            # What is lost in the slope's rounding need not be found.
            wanted = abs(shift) - _SLOPE_ROUNDING * (abs(slope) + read(curvatures, i) * (1.0 + abs(score)))
            gap = where(where(shift < 0.0, -found, found) >= wanted, shift * (read(probes, i) - score), math.inf)
            gap = where(shift == 0.0, 0.0, where(wanted <= 0.0, 0.0, gap))
            earlier = read(gaps, i) if stretch > _STRETCHES[0] else gap
            gap = where(earlier < gap, earlier, gap)
            write(gaps, i, gap)
            missing += gap
        if total(missing) < math.inf:
            return

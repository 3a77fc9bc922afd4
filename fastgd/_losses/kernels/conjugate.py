"""A bound on a row's Fenchel-Young gap, between its score z and the dual variable slope(z) + shift.

If the slope has changed by the shift within a distance t of z, convexity alone bounds the gap by shift·t. So the bound
holds for any convex loss, and the curvature only suggests where to look. It is infinite if that slope is not found.
"""

import math

from fastgd._jit.compile import keep_small, linked
from fastgd._jit.pointers import Pointer, read, write
from fastgd._jit.simd.vectors import LANES, full, total, where
from fastgd._losses.kernels.forms import call_pointwise

# Padded rows of the workspace. The inputs come first: z, y, the shift, and the loss, slope and curvature at z.
SCORE, Y, SHIFT, LOSS, SLOPE, CURVATURE, GAP, PROBE, PROBED = range(9)
ROWS = PROBED + 3  # the loss, slope and curvature at the probe start at `PROBED`
# Probe distances, as multiples of the Newton estimate shift/curvature, nearest first. Any values give a valid bound:
# near ones make it tighter, and far ones keep it finite where the curvature decays.
_PROBE_MULTIPLES = (1.125, 2.0, 8.0)
# The slope's assumed relative rounding error, about 9 machine epsilons. It scales |slope| + curvature·(1 + |z|), whose
# second term is the effect of rounding z.
_SLOPE_ROUNDING = 2e-15


@linked
def write_gaps(loss: int, state: Pointer, rows: Pointer, stride: int, m: int) -> None:
    keep_small()
    z, shifts, curvatures = rows + SCORE * stride, rows + SHIFT * stride, rows + CURVATURE * stride
    gaps, probes = rows + GAP * stride, rows + PROBE * stride
    for multiple in _PROBE_MULTIPLES:
        for i in range(0, m, LANES):
            distance = multiple * read(shifts, i) / read(curvatures, i)
            write(probes, i, read(z, i) + where(abs(distance) < math.inf, distance, 0.0))
        call_pointwise(loss, probes, rows + Y * stride, m, rows + PROBED * stride, stride, state)
        missing = full(0.0)
        for i in range(0, m, LANES):
            score, shift, slope = read(z, i), read(shifts, i), read(rows, SLOPE * stride + i)
            found = read(rows, (PROBED + 1) * stride + i) - slope
            # The part of the shift that is below the slope's rounding error need not be reached.
            wanted = abs(shift) - _SLOPE_ROUNDING * (abs(slope) + read(curvatures, i) * (1.0 + abs(score)))
            gap = where(where(shift < 0.0, -found, found) >= wanted, shift * (read(probes, i) - score), math.inf)
            gap = where(shift == 0.0, 0.0, where(wanted <= 0.0, 0.0, gap))
            earlier = read(gaps, i) if multiple > _PROBE_MULTIPLES[0] else gap
            gap = where(earlier < gap, earlier, gap)
            write(gaps, i, gap)
            missing += gap
        if total(missing) < math.inf:
            return

"""A bound on a row's Fenchel-Young gap, between its score z and the dual variable slope(z) + shift.

If the slope has changed by the shift within a distance t of z, convexity alone bounds the gap by shift·t. So the bound
holds for any convex loss, and the curvature only suggests where to look. It is infinite if that slope is not found.
"""

import math

from fastgd._kernels.jit import Array, Kernel, keep_small, linked
from fastgd._kernels.losses import LossHandle, call_table
from fastgd._kernels.simd import LANES, full, total, where
from fastgd._kernels.simd_memory import load, load_padded, store

WORK_ROWS = 8
# How far beyond the curvature's estimate to look, nearest first.
_STRETCHES = (1.125, 2.0, 8.0)
_SLOPE_ROUNDING = 2e-15


def _bound_gaps(loss: LossHandle, z: Array, y: Array, shift: Array, work: Array) -> None:
    """Write the bounds to `work[0]`. `shift` is padded with zeros, and the rows of `work` are as long."""
    keep_small()
    call_table(loss.address, z, y, work[2:5], loss.state)
    for stretch in _STRETCHES:
        for i in range(0, len(z), LANES):
            distance = stretch * load(shift, i) / load(work, (4, i))
            store(work, (1, i), load_padded(z, i) + where(abs(distance) < math.inf, distance, 0.0))
        call_table(loss.address, work[1, : len(z)], y, work[5:8], loss.state)
        missing = full(0.0)
        for i in range(0, len(z), LANES):
            score, change, slope = load_padded(z, i), load(shift, i), load(work, (3, i))
            found = where(change < 0.0, -1.0, 1.0) * (load(work, (6, i)) - slope)
            # What is lost in the slope's rounding need not be found.
            wanted = abs(change) - _SLOPE_ROUNDING * (abs(slope) + load(work, (4, i)) * (1.0 + abs(score)))
            gap = where(found >= wanted, change * (load(work, (1, i)) - score), math.inf)
            gap = where(change == 0.0, 0.0, where(wanted <= 0.0, 0.0, gap))
            if stretch > _STRETCHES[0]:
                gap = where(load(work, (0, i)) < gap, load(work, (0, i)), gap)
            store(work, (0, i), gap)
            missing += where(gap < math.inf, 0.0, 1.0)
        if total(missing) == 0.0:
            return


write_gaps, bound_gaps = linked(_bound_gaps), Kernel(_bound_gaps)

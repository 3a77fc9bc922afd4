"""The memory floor: the fastest way found to read an array, which no pass over it can beat."""

from fastgd._kernels.calls import for_each
from fastgd._kernels.jit import Array, Kernel, linked
from fastgd._kernels.simd import LANES, full, total
from fastgd._kernels.simd_memory import load, prefetch

# One stream leaves a core waiting on each page in turn.
_STREAMS = 4
_AHEAD = 512


@linked
def _sum_share(share: int, values: Array, sums: Array) -> None:
    first, last = len(values) * share // len(sums), len(values) * (share + 1) // len(sums)
    length = (last - first) // (_STREAMS * LANES) * LANES
    running = full(0.0)
    for i in range(first, first + length, LANES):
        step = full(0.0)
        for stream in range(_STREAMS):
            prefetch(values, i + stream * length + _AHEAD, LANES)
            step += load(values, i + stream * length)
        running += step
    sums[share] = total(running)
    for i in range(first + _STREAMS * length, last):
        sums[share] += values[i]


@Kernel
def read(team: int, values: Array, sums: Array) -> None:
    """Add up `values` in as many shares as `sums` has places."""
    for_each(team, len(sums), _sum_share, (values, sums))

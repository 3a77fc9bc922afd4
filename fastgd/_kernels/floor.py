"""The memory floor: the fastest way found to read an array, which no pass over it can beat."""

from fastgd._kernels.calls import for_each
from fastgd._kernels.jit import Array, Kernel, helper, linked
from fastgd._kernels.simd import LANES, full, total
from fastgd._kernels.simd_memory import load, prefetch

# One stream leaves a core waiting on each page in turn.
_STREAMS = 4
_AHEAD = 512


@helper
def _sum_share(values: Array, share: int, shares: int) -> float:
    first, last = len(values) * share // shares, len(values) * (share + 1) // shares
    length = (last - first) // (_STREAMS * LANES) * LANES
    running = full(0.0)
    for i in range(first, first + length, LANES):
        step = full(0.0)
        for stream in range(_STREAMS):
            prefetch(values, i + stream * length + _AHEAD, LANES)
            step += load(values, i + stream * length)
        running += step
    result = total(running)
    for i in range(first + _STREAMS * length, last):
        result += values[i]
    return result


@linked
def _read_share(share: int, X: Array, y: Array, sums: Array) -> None:
    sums[share] = _sum_share(X, share, len(sums)) + _sum_share(y, share, len(sums))


@Kernel
def read(team: int, X: Array, y: Array, sums: Array) -> None:
    """Add up two flat arrays, in as many shares as `sums` has places."""
    for_each(team, len(sums), _read_share, (X, y, sums))

"""Microbenchmarks for the roofline: peak read bandwidth and peak multiply-add rate."""

from fastgd._base.types import Array
from fastgd._jit.calls import for_each
from fastgd._jit.compile import Kernel
from fastgd._jit.procedures import helper, linked
from fastgd._jit.simd.memory import load, prefetch, spread
from fastgd._jit.simd.vectors import LANES, column_sums, full, total

STREAMS = (4, 1)  # read at once. Some cores stall on each new page of one, and others can be twice as slow with four.
_PREFETCH_DISTANCE = 512  # prefetch distance, in elements

FLOPS_PER_STEP = 4 * LANES * LANES  # a multiplication and an addition in each lane of two tiles


@helper
def _sum_share(values: Array, share: int, shares: int, streams: int) -> float:
    first, last = len(values) * share // shares, len(values) * (share + 1) // shares
    length = (last - first) // (streams * LANES) * LANES
    running = full(0.0)
    for i in range(first, first + length, LANES):
        step = full(0.0)
        for stream in range(streams):
            prefetch(values, i + stream * length + _PREFETCH_DISTANCE, LANES)
            step += load(values, i + stream * length)
        running += step
    result = total(running)
    for i in range(first + streams * length, last):
        result += values[i]
    return result


@linked
def _read_share(share: int, X: Array, y: Array, sums: Array, streams: int) -> None:
    sums[share] = _sum_share(X, share, len(sums), streams) + _sum_share(y, share, len(sums), streams)


@Kernel
def read(team: int, X: Array, y: Array, sums: Array, streams: int, times: int) -> None:
    """Sum two flat arrays in `len(sums)` parts, `times` times over so that Python's overhead is not timed."""
    for _ in range(times):
        for_each(team, len(sums), _read_share, (X, y, sums, streams))


@linked
def _multiply_share(share: int, seeds: Array, sums: Array, steps: int) -> None:
    # Each tile row is an independent dependency chain. Two tiles fit in registers and hide the multiply-add latency.
    left, right = spread(seeds, 0), spread(seeds, LANES)
    for _ in range(steps):
        left, right = left * 0.999 + 1.0, right * 0.999 + 1.0
    sums[share] = total(column_sums(left + right))


@Kernel
def multiply(team: int, seeds: Array, sums: Array, steps: int) -> None:
    """Do `steps` × `FLOPS_PER_STEP` operations in registers, from 2 × `LANES` seeds, for each element of `sums`."""
    for_each(team, len(sums), _multiply_share, (seeds, sums, steps))

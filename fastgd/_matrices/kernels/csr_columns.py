"""Copies some columns of compressed sparse rows, on all threads. A working set does so each time that it grows."""

import numpy as np

from fastgd._base.types import Array
from fastgd._jit import threads
from fastgd._jit.calls import for_each
from fastgd._jit.compile import Kernel
from fastgd._jit.procedures import linked
from fastgd._jit.simd.memory import load_one
from fastgd._matrices.kernels.csr import Csr

_CHUNKS = 32


@linked
def _count_chunk(chunk: int, X: Csr, places: Array, counts: Array) -> None:
    for i in range(len(counts) * chunk // _CHUNKS, len(counts) * (chunk + 1) // _CHUNKS):
        count = 0
        for k in range(np.intp(X.row_starts[i]), np.intp(X.row_starts[i + 1])):
            count += places[load_one(X.columns, k)] >= 0
        counts[i] = count


@linked
def _copy_chunk(chunk: int, X: Csr, places: Array, starts: Array, values: Array, columns: Array) -> None:
    for i in range((len(starts) - 1) * chunk // _CHUNKS, (len(starts) - 1) * (chunk + 1) // _CHUNKS):
        at, end, k = np.uintp(starts[i]), np.uintp(starts[i + 1]), np.intp(X.row_starts[i])
        while at < end:  # each entry is written, and kept by moving on, since a branch would be unpredictable
            place = places[load_one(X.columns, k)]
            values[at], columns[at] = load_one(X.values, k), place
            at, k = at + np.uintp(place >= 0), k + 1


@Kernel
def _count(team: int, X: Csr, places: Array, counts: Array) -> None:
    for_each(team, _CHUNKS, _count_chunk, (X, places, counts))


@Kernel
def _copy(team: int, X: Csr, places: Array, starts: Array, values: Array, columns: Array) -> None:
    for_each(team, _CHUNKS, _copy_chunk, (X, places, starts, values, columns))


def take(X: Csr, n: int, chosen: Array, workers: int) -> tuple[Array, Array, Array]:
    """The values, columns and row starts. No column may be chosen twice."""
    index = np.dtype(f"i{X.columns.itemsize}")
    places, starts, team = np.full(n, -1, index), np.zeros(len(X.row_starts), index), threads.team_of(workers)
    places[chosen] = np.arange(len(chosen))
    with threads.running_on(workers):
        _count(team, X, places, starts[1:])
        np.cumsum(starts, out=starts)
        values, columns = np.empty(starts[-1]), np.empty(starts[-1], index)
        _copy(team, X, places, starts, values, columns)
    return values, columns, starts

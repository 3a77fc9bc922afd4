"""Stopwatches, and the memory floor to hold their readings against."""

import time
from collections.abc import Callable

import numpy as np

from fastgd._data.arrays import read_only
from fastgd._kernels import floor, threads
from fastgd._kernels.jit import Array

_MAX_REPEATS = 25


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def best_seconds(work: Callable[[], object], patience: float = 0.25, at_least: int = 3) -> float:
    """The fastest of several runs, since noise only ever adds time. Runs past the fewest stop after `patience`."""
    times = [seconds(work) for _ in range(at_least)]
    while sum(times) < patience and len(times) < _MAX_REPEATS:
        times.append(seconds(work))
    return min(times)


def floor_reader(*arrays: Array, n_threads: int | None = None) -> Callable[[], float]:
    """A function that reads these contiguous float arrays once, as fast as it can, and returns their sum."""
    flat = [read_only(array.ravel(order="K")) for array in arrays]
    count = threads.count_for(sum(map(len, flat)), n_threads)
    team, sums = threads.team_of(count), np.zeros((len(flat), count))

    def read() -> float:
        with threads.running_on(count):
            for values, shares in zip(flat, sums, strict=True):
                floor.read(team, values, shares)
        return float(sums.sum())

    return read

"""Stopwatches, and the machine's limits to hold their readings against."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba.core import event

from fastgd._base.types import Array, read_only
from fastgd._jit import threads
from fastgd._jit.simd.vectors import LANES
from fastgd._ladder.profiling.kernels import limits as floor

Answer = TypeVar("Answer")


def with_seconds(work: Callable[..., Answer], *arguments: Any) -> tuple[Answer, float]:
    """What `work` returns, and how long it took."""
    began = time.perf_counter()
    answer = work(*arguments)
    return answer, time.perf_counter() - began


def with_compile_seconds(work: Callable[[], Answer]) -> tuple[Answer, float]:
    """What `work` returns, and how long it spent compiling or loading compiled code."""
    spent: list[float] = []
    with event.install_timer("numba:compiler_lock", spent.append):
        answer = work()
    return answer, sum(spent, 0.0)


def floor_reader(X: Array, y: Array, n_threads: int | None = None) -> Callable[..., float]:
    """A function that reads these contiguous float arrays as fast as it can, once or `times`, and returns their sum."""
    count = threads.count_for(X.size + 4 * y.size, n_threads)  # as many as a pass gets
    arguments = threads.team_of(count), read_only(X.ravel(order="K")), read_only(y), np.zeros(count)

    def read(times: int = 1) -> float:
        with threads.running_on(count):
            floor.read(*arguments, times)
        return float(arguments[-1].sum())

    return read


def multiplier(count: int) -> Callable[[int], int]:
    """A function that keeps `count` threads multiplying and adding for some steps, and returns their operations."""
    arguments = threads.team_of(count), np.arange(2.0 * LANES), np.zeros(count)

    def multiply(steps: int) -> int:
        with threads.running_on(count):
            floor.multiply(*arguments, steps)
        return count * steps * floor.FLOPS_A_STEP

    return multiply

"""Stopwatches, and the memory floor to hold their readings against."""

import functools
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numba.core import event

from fastgd._data.arrays import read_only
from fastgd._kernels import floor, threads
from fastgd._kernels.jit import Array
from fastgd._result import Result

Answer = TypeVar("Answer")

_MAX_REPEATS = 25
_MAX_ITERATIONS = 1 << 20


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


def floor_reader(X: Array, y: Array, n_threads: int | None = None) -> Callable[[], float]:
    """A function that reads these contiguous float arrays once, as fast as it can, and returns their sum."""
    count = threads.count_for(X.size + y.size, n_threads)
    arguments = threads.team_of(count), read_only(X.ravel(order="K")), read_only(y), np.zeros(count)

    def read() -> float:
        with threads.running_on(count):
            floor.read(*arguments)
        return float(arguments[-1].sum())

    return read


def with_compile_seconds(work: Callable[[], Answer]) -> tuple[Answer, float]:
    """What `work` returns, and how long it spent compiling or loading compiled code."""
    spent: list[float] = []
    with event.install_timer("numba:compiler_lock", spent.append):
        answer = work()
    return answer, sum(spent)


def seconds_per_iteration(run: Callable[..., Result], iterations: int, whole: float) -> tuple[float, float]:
    """The time and the passes that each iteration adds to a warm `run(max_iter=...)`, given one timing of it.

    Where the iterations are lost in the noise of the setup, as `gram`'s are, the run is made longer.
    """
    start, setup = run(max_iter=0), best_seconds(lambda: run(max_iter=0), patience=0.1, at_least=2)
    result = run(max_iter=1)
    passes = result.n_passes - start.n_passes
    while whole < 1.5 * setup and iterations < _MAX_ITERATIONS:
        result = run(max_iter=iterations * 16, on_divergence="return")
        if result.n_iter <= iterations:
            break
        iterations, whole = (
            result.n_iter,
            best_seconds(functools.partial(run, max_iter=result.n_iter, on_divergence="return"), 0.1, 1),
        )
    return max(whole - setup, whole / 100) / max(iterations, 1), passes

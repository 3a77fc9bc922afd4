"""Stopwatches, and the machine's limits to hold their readings against."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numba.core import event

from fastgd._base.types import Array, read_only
from fastgd._jit import threads
from fastgd._jit.simd.vectors import LANES
from fastgd._ladder.profiling.kernels import limits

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
            limits.read(*arguments, times)
        return float(arguments[-1].sum())

    return read


def multiplier(count: int) -> Callable[[int], int]:
    """A function that keeps `count` threads multiplying and adding for some steps, and returns their operations."""
    arguments = threads.team_of(count), np.arange(2.0 * LANES), np.zeros(count)

    def multiply(steps: int) -> int:
        with threads.running_on(count):
            limits.multiply(*arguments, steps)
        return count * steps * limits.FLOPS_A_STEP

    return multiply


_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 7
# A turn repeats a quick run for this long, because the first run after another entrant's finds the caches cold.
_TURN_SECONDS = 0.01
# Iterations that take less in all are lost among the calls that start them, so they are timed in a longer run.
_RESOLVED_SECONDS, MOST_ITERATIONS = 0.002, 1 << 20
_PROBE_STEPS = 1 << 23  # about 40 ms of arithmetic: other threads' processor time is counted only every few
_NAP_SECONDS, _MOST_NAPS = 0.005, 30
# On a quiet machine the threads get nearly all of their cores' time, and rounds differ by a few percent.
_LEAST_CPU_SHARE, _MOST_SPREAD = 0.75, 0.2


class Lap(NamedTuple):
    """The times of one run. Each is read from a clock, so none is zero."""

    seconds: float
    setup_seconds: float | None
    seconds_per_iter: float


class Contender(Protocol):
    name: str
    passes: int | None  # over X in an iteration, if they are known

    def descend(self, iterations: int) -> Array: ...

    def lap(self, iterations: int) -> Lap: ...


@dataclass(frozen=True)
class Race:
    """The best of each time, since noise only ever adds to it."""

    laps: list[Lap]
    spreads: list[float]  # how far the best round lies below the median one, as a share of that
    floor_seconds: float | None
    peak_flops: float
    busy: bool


def race(
    contenders: Sequence[Contender], iterations: int, threads: int, patience: float, read: Callable | None
) -> Race:
    """Time entrants that have already compiled, and `read`, the floor. Rounds past the fewest stop after `patience`."""
    multiply = multiplier(threads)
    multiply(1)
    reads = _reads_to_resolve(read) if read else 0
    lengths = [iterations] * len(contenders)
    turns: list[list[Lap]] = [[] for _ in contenders]
    floors, flops, cpu_shares = [], [], []
    began = time.perf_counter()
    for round_ in range(_MOST_ROUNDS):
        if round_ >= _FEWEST_ROUNDS and time.perf_counter() - began > patience:
            break
        for k, contender in enumerate(contenders):
            if read:
                floors.append(with_seconds(read, reads)[1] / reads)
            lap, lengths[k] = _take_turn(contender, iterations, lengths[k])
            turns[k].append(lap)
            _let_threads_rest()
        # A steady load slows every round alike, and shows only in the processor time that the threads are denied.
        cpu = time.process_time()
        operations, seconds = with_seconds(multiply, _PROBE_STEPS)
        cpu_shares.append((time.process_time() - cpu) / (threads * seconds))
        flops.append(operations / seconds)

    spreads = [_spread([lap.seconds_per_iter for lap in laps]) for laps in turns]
    busy = statistics.mean(cpu_shares) < _LEAST_CPU_SHARE or statistics.median(spreads) > _MOST_SPREAD
    return Race(list(map(_best, turns)), spreads, min(floors, default=None), max(flops), busy)


def _take_turn(contender: Contender, iterations: int, length: int) -> tuple[Lap, int]:
    """The entrant's best times, and the length of run that resolves one of its iterations."""
    began, laps = time.perf_counter(), [contender.lap(iterations)]
    while time.perf_counter() - began < _TURN_SECONDS:
        laps.append(contender.lap(iterations))
    best = _best(laps)
    each = best.seconds_per_iter if length == iterations else contender.lap(length).seconds_per_iter
    while each * length < _RESOLVED_SECONDS and length < MOST_ITERATIONS:
        length *= 4
        each = contender.lap(length).seconds_per_iter
    return best._replace(seconds_per_iter=min(each, best.seconds_per_iter)), length


def _reads_to_resolve(read: Callable[[int], float]) -> int:
    read(1)
    reads = 2
    while with_seconds(read, reads)[1] < _RESOLVED_SECONDS:
        reads *= 4
    return reads


def _let_threads_rest() -> None:
    """Idle BLAS and OpenMP threads spin for a while, on the cores that the next entrant needs."""
    for _ in range(_MOST_NAPS):
        cpu = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - cpu < _NAP_SECONDS / 4:
            return


def _best(laps: Sequence[Lap]) -> Lap:
    wholes, setups, eaches = zip(*laps, strict=True)
    return Lap(min(wholes), None if None in setups else min(setups), min(eaches))


def _spread(times: Sequence[float]) -> float:
    return 1 - min(times) / statistics.median(times)

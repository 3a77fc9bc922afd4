"""Timers, probes of peak bandwidth and arithmetic, and side-by-side timing of contenders in interleaved rounds."""

import functools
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

    def read(streams: int, times: int = 1) -> float:
        with threads.running_on(count):
            limits.read(*arguments, streams, times)
        return float(arguments[-1].sum())

    readers = [functools.partial(read, streams) for streams in limits.STREAMS]
    return min(readers * 2, key=lambda reader: with_seconds(reader)[1])  # twice each, since the first may compile


def multiplier(count: int) -> Callable[[int], int]:
    """A function that keeps `count` threads multiplying and adding for some steps, and returns the flop count."""
    arguments = threads.team_of(count), np.arange(2.0 * LANES), np.zeros(count)

    def multiply(steps: int) -> int:
        with threads.running_on(count):
            limits.multiply(*arguments, steps)
        return count * steps * limits.FLOPS_PER_STEP

    return multiply


_MIN_ROUNDS, _MAX_ROUNDS = 3, 7  # in a round, each contender takes one turn
_TURN_SECONDS = 0.01  # a turn repeats a short run for this long, because its first run finds the caches cold
# Runs are lengthened, up to `MAX_ITERATIONS`, until their iterations take this long and outweigh call overhead.
_MIN_TIMED_SECONDS, MAX_ITERATIONS = 0.002, 1 << 20
_PROBE_STEPS = 1 << 23  # about 40 ms of arithmetic: other threads' CPU time is updated only every few ms
_SLEEP_SECONDS, _MAX_SLEEPS = 0.005, 30  # polling interval and limit while waiting for spinning threads
# Thresholds for "busy". On a quiet machine threads get nearly 100% CPU, and rounds differ by a few percent.
_MIN_CPU_SHARE, _MAX_SPREAD = 0.75, 0.2


class RunTimes(NamedTuple):
    """The times of one run. Each is read from a clock, so none is zero."""

    seconds: float
    setup_seconds: float | None
    seconds_per_iter: float


class Contender(Protocol):
    name: str
    passes: int | None  # over X in an iteration, if they are known

    def descend(self, iterations: int) -> Array: ...

    def time_run(self, iterations: int) -> RunTimes: ...


@dataclass(frozen=True)
class Timings:
    """The best of each time, since noise only ever adds to it."""

    runs: list[RunTimes]
    spreads: list[float]  # how far the best round lies below the median one, as a share of that
    floor_seconds: float | None
    peak_flops: float
    busy: bool


def time_rounds(
    contenders: Sequence[Contender], iterations: int, threads: int, time_limit: float, read: Callable | None
) -> Timings:
    """Time compiled contenders and `read` (the floor) in turn. Optional rounds stop after `time_limit` seconds."""
    multiply = multiplier(threads)
    multiply(1)
    reads = _reads_to_resolve(read) if read else 0
    lengths = [iterations] * len(contenders)
    turns: list[list[RunTimes]] = [[] for _ in contenders]
    floors, flops, cpu_shares = [], [], []
    began = time.perf_counter()
    for round_ in range(_MAX_ROUNDS):
        if round_ >= _MIN_ROUNDS and time.perf_counter() - began > time_limit:
            break
        for k, contender in enumerate(contenders):
            if read:
                floors.append(with_seconds(read, reads)[1] / reads)
            run, lengths[k] = _take_turn(contender, iterations, lengths[k])
            turns[k].append(run)
            _wait_for_idle_threads()
        # A steady load slows every round alike, and shows only in the threads' share of CPU time.
        cpu = time.process_time()
        operations, seconds = with_seconds(multiply, _PROBE_STEPS)
        cpu_shares.append((time.process_time() - cpu) / (threads * seconds))
        flops.append(operations / seconds)

    spreads = [_spread([run.seconds_per_iter for run in runs]) for runs in turns]
    busy = statistics.mean(cpu_shares) < _MIN_CPU_SHARE or statistics.median(spreads) > _MAX_SPREAD
    return Timings(list(map(_best, turns)), spreads, min(floors, default=None), max(flops), busy)


def _take_turn(contender: Contender, iterations: int, length: int) -> tuple[RunTimes, int]:
    """The contender's best times, and the run length needed to time one iteration reliably."""
    began, runs = time.perf_counter(), [contender.time_run(iterations)]
    while time.perf_counter() - began < _TURN_SECONDS:
        runs.append(contender.time_run(iterations))
    best = _best(runs)
    each = best.seconds_per_iter if length == iterations else contender.time_run(length).seconds_per_iter
    while each * length < _MIN_TIMED_SECONDS and length < MAX_ITERATIONS:
        length *= 4
        each = contender.time_run(length).seconds_per_iter
    return best._replace(seconds_per_iter=min(each, best.seconds_per_iter)), length


def _reads_to_resolve(read: Callable[[int], float]) -> int:
    read(1)
    reads = 2
    while with_seconds(read, reads)[1] < _MIN_TIMED_SECONDS:
        reads *= 4
    return reads


def _wait_for_idle_threads() -> None:
    """Idle BLAS and OpenMP threads spin for a while, on the cores that the next contender needs."""
    for _ in range(_MAX_SLEEPS):
        cpu = time.process_time()
        time.sleep(_SLEEP_SECONDS)
        if time.process_time() - cpu < _SLEEP_SECONDS / 4:
            return


def _best(runs: Sequence[RunTimes]) -> RunTimes:
    totals, setups, per_iteration = zip(*runs, strict=True)
    return RunTimes(min(totals), None if None in setups else min(setups), min(per_iteration))


def _spread(times: Sequence[float]) -> float:
    return 1 - min(times) / statistics.median(times)

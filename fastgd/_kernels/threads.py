"""Thread policy: how many threads a piece of work gets, and how compiled code spreads over them."""

import contextlib
import functools
import multiprocessing
import os
import threading
from collections.abc import Iterator
from typing import Any

import numba
import threadpoolctl
from numba import prange

from fastgd._kernels.calls import TEAM_SIGNATURE, run_task
from fastgd._kernels.jit import Callback

# Below this many elements of X, waking other threads costs more than they save.
SERIAL_WORK = 1 << 16
# The team of one: `for_each` runs its tasks on the calling thread, and Numba's pool is never started.
ALONE = 0


def _spread(task: int, job: int, count: int) -> int:
    failures = 0
    for index in prange(count):
        failures += run_task(task, job, index)
    return failures


_TEAM = Callback(_spread, TEAM_SIGNATURE, parallel=True, _nrt=True)
_workqueue_lock = threading.RLock()


def _inherited_a_pool() -> bool:
    """Whether this is a forked worker that first imports fastgd after its parent started Numba's threads."""
    if multiprocessing.parent_process() is None or multiprocessing.get_start_method(allow_none=True) != "fork":
        return False
    with contextlib.suppress(ValueError):
        return bool(numba.threading_layer())
    return False


# GNU OpenMP kills a forked child at its first parallel loop.
_forked = _inherited_a_pool()


def available() -> int:
    """The most threads that a call may use."""
    return 1 if _forked else int(numba.config.NUMBA_NUM_THREADS)


def count_for(work: int, requested: int | None) -> int:
    """The threads to use on `work` elements. By default this follows the caller's `numba.set_num_threads`."""
    if work < SERIAL_WORK or requested == 1 or available() == 1:
        return 1
    return min(requested or numba.get_num_threads(), available(), work // (SERIAL_WORK // 2))


def team_of(count: int) -> int:
    """What `for_each` needs to run on `count` threads, inside `running_on(count)`."""
    if count == 1:
        return ALONE
    numba.get_num_threads()  # starts the pool, which cached code expects to find
    return _TEAM.address


@contextlib.contextmanager
def running_on(count: int) -> Iterator[None]:
    """Give the kernels that this Python thread launches `count` threads."""
    if count == 1:
        yield
        return
    before = numba.get_num_threads()
    # The workqueue layer aborts the process if two threads launch at once.
    with _workqueue_lock if numba.threading_layer() == "workqueue" else contextlib.nullcontext():
        try:
            numba.set_num_threads(count)
            yield
        finally:
            numba.set_num_threads(before)


class _BlasLimit:
    """BLAS has one thread count for the whole process, so the last of overlapping calls to leave restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.original: Any = None

    @functools.cached_property
    def libraries(self) -> Any:
        import scipy.linalg  # noqa: F401 (loads SciPy's own BLAS, so that it is found)

        return threadpoolctl.ThreadpoolController().select(user_api="blas")

    @contextlib.contextmanager
    def __call__(self, count: int) -> Iterator[None]:
        with self.lock:
            limit = self.libraries.limit(limits=count)
            if self.holders == 0:
                self.original = limit
            self.holders += 1
        try:
            yield
        finally:
            with self.lock:
                self.holders -= 1
                if self.holders == 0:
                    self.original.restore_original_limits()


# Idle BLAS threads spin, and would take the cores from the next pass.
blas_threads = _BlasLimit()


def _after_fork() -> None:
    global _forked
    _forked = True
    blas_threads.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

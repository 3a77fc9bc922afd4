"""Thread policy: how many threads a piece of work gets, and when none is safe."""

import contextlib
import multiprocessing
import threading
from collections.abc import Iterator
from typing import Any

import numba
import threadpoolctl

from fastgd._base.forks import on_fork
from fastgd._jit import team
from fastgd._jit.blas import blas_threads as blas_threads

SERIAL_WORK = 1 << 16  # below this many elements of X, waking other threads costs more than they save
NO_TEAM = 0  # the null team: `for_each` runs on the calling thread, and Numba's pool is never started
_PF_FORKNOEXEC = 0x40


_workqueue_lock, _AS_IT_IS = threading.RLock(), contextlib.nullcontext()


def _is_a_fork() -> bool:
    """Linux flags a process that forked and did not exec. Elsewhere, only multiprocessing's workers are known."""
    with contextlib.suppress(OSError), open("/proc/self/stat", "rb") as stat:
        if int(stat.read().rpartition(b")")[2].split()[6]) & _PF_FORKNOEXEC:
            return True
    return multiprocessing.parent_process() is not None and multiprocessing.get_start_method(allow_none=True) == "fork"


def _inherited_a_pool() -> bool:
    """Whether fastgd is first imported in a forked child whose parent, through any library, may have used OpenMP."""
    return _is_a_fork() and any(pool["user_api"] == "openmp" for pool in threadpoolctl.threadpool_info())


# GNU OpenMP kills or hangs a forked child at its first parallel loop.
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
        return NO_TEAM
    return team.address()


def running_on(count: int) -> contextlib.AbstractContextManager[Any]:
    """Give the kernels that this Python thread launches `count` threads."""
    if count == 1 or (numba.get_num_threads() == count and numba.threading_layer() != "workqueue"):
        return _AS_IT_IS
    return _changed_to(count)


@contextlib.contextmanager
def _changed_to(count: int) -> Iterator[None]:
    before = numba.get_num_threads()
    # The workqueue layer aborts the process if two threads launch at once.
    with _workqueue_lock if numba.threading_layer() == "workqueue" else contextlib.nullcontext():
        try:
            numba.set_num_threads(count)
            yield
        finally:
            numba.set_num_threads(before)


def _after_fork() -> None:
    global _forked
    _forked = True


on_fork(after_in_child=_after_fork)

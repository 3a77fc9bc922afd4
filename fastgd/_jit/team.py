"""Spreads the tasks of a `for_each` over Numba's threads, for as long as that pays.

A parallel loop ends only when every thread has arrived. If other processes want the cores, that can mean waiting out a
time slice for microseconds of work. So the team keeps an account of the time that threads have saved, and when that is
overdrawn it runs the tasks on the calling thread for a while. The tasks, and so the results, are the same.
"""

import functools

import numba

from fastgd._jit.calls import TEAM_SIGNATURE, clock, on_each_thread, pool_size, run_task
from fastgd._jit.compile import Callee
from fastgd._jit.pointers import Pointer, start_of
from fastgd._jit.procedures import helper, procedure
from fastgd._jit.simd.memory import stack_array
from fastgd._jit.structs import record, viewer, words

_FIRST_CREDIT = 2e-3  # seconds, which cover waking the threads: at first, and after each pause
_MOST_CREDIT = 2e-2  # a few time slices: a hiccup is forgiven, but old savings cannot hide a crowd
# A pause is this many times the loss that caused it. It grows while losses recur, which bounds their share of the time.
_SHORTEST_PAUSE, _LONGEST_PAUSE, _MOST_SECONDS = 2.0, 32.0, 0.3


@record
class _Account:
    """Calls from several Python threads may race to update it. That only misjudges a pause."""

    spread: int
    credit: float
    multiple: float
    resumes: float  # on the clock


_account_at = viewer(_Account)


@helper
def _settle(account: _Account, saved: float, now: float) -> None:
    account.credit += saved
    if account.credit > _MOST_CREDIT:
        account.credit, account.multiple = _MOST_CREDIT, _SHORTEST_PAUSE
    elif account.credit < 0.0:
        account.resumes = now + min(-account.credit * account.multiple, _MOST_SECONDS)
        account.credit, account.multiple = _FIRST_CREDIT, min(4 * account.multiple, _LONGEST_PAUSE)


_FAILED, _FIRST, _MIDDLE = range(3)  # what the threads report: whether any task raised, and two tasks' seconds


@procedure
def _run_share(thread: int, threads: int, task: int, job: int, count: int, report: Pointer) -> None:
    for index in range(count * thread // threads, count * (thread + 1) // threads):
        start = clock()
        if run_task(task, job, index):
            report[_FAILED] = 1.0
        if index == 0 or index == count // 2:
            report[_MIDDLE if index else _FIRST] = clock() - start


def _spread(team: int, task: int, job: int, count: int) -> bool:
    account, began, report = _account_at(team), clock(), start_of(stack_array(1, 3))
    report[_FAILED] = 0.0
    if count < 2 or 0.0 < account.resumes - began <= _MOST_SECONDS:  # the clock can be set back
        _run_share(0, 1, task, job, count, report)
    else:
        threads = pool_size()
        on_each_thread(_run_share, (threads, task, job, count, report), threads)
        # The tasks are alike. Two threads time one each, in case either lost its core meanwhile.
        ended, first = clock(), report[_FIRST]
        _settle(account, first + (count - 1) * min(first, report[_MIDDLE]) - (ended - began), ended)
    return report[_FAILED] != 0.0


_SPREAD = Callee(_spread, TEAM_SIGNATURE)
ACCOUNT = words(_Account(0, _FIRST_CREDIT, _SHORTEST_PAUSE, 0.0)).copy()


@functools.cache
def address() -> int:
    numba.get_num_threads()  # starts the pool, which cached code expects to find
    ACCOUNT.view(int)[0] = _SPREAD.address
    return ACCOUNT.ctypes.data

"""Spreads the tasks of a `for_each` over Numba's threads, for as long as that pays.

A parallel loop ends only when every thread has arrived. If other processes want the cores, that can mean waiting out a
time slice for microseconds of work. So the team keeps an account of the time that threads have saved, and when that is
overdrawn it runs the tasks on the calling thread for a while. The tasks, and so the results, are the same.
"""

import functools

import numba
from numba import prange

from fastgd._jit.calls import TEAM_SIGNATURE, clock, run_task
from fastgd._jit.compile import Callee
from fastgd._jit.procedures import helper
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


def _spread(team: int, task: int, job: int, count: int) -> int:
    account, began, failures, first, middle = _account_at(team), clock(), 0, 0.0, 0.0
    if count < 2 or 0.0 < account.resumes - began <= _MOST_SECONDS:  # the clock can be set back
        for index in range(count):
            failures += run_task(task, job, index)
        return failures
    for index in prange(count):
        start = clock()
        failures += run_task(task, job, index)
        seconds = clock() - start
        first += seconds * (index == 0)
        middle += seconds * (index == count // 2)
    # The tasks are alike. Two threads time one each, in case either lost its core meanwhile.
    ended = clock()
    _settle(account, first + (count - 1) * min(first, middle) - (ended - began), ended)
    return failures


_SPREAD = Callee(_spread, TEAM_SIGNATURE, parallel=True, _nrt=True)
ACCOUNT = words(_Account(0, _FIRST_CREDIT, _SHORTEST_PAUSE, 0.0)).copy()


@functools.cache
def address() -> int:
    numba.get_num_threads()  # starts the pool, which cached code expects to find
    ACCOUNT.view(int)[0] = _SPREAD.address
    return ACCOUNT.ctypes.data

"""Data races, found in the source. No loop here is run, or compiled."""

import numba
import numpy as np
import pytest
from numba import njit, prange

from fastgd._ladder.profiling.races import find_race
from fastgd._ladder.rungs import interchanged, naive, refactored


@njit(parallel=True)
def shared_sums(X, errors, sums):
    for i in prange(len(X)):
        for j in range(X.shape[1]):
            sums[j] += errors[i] * X[i, j]


@njit(parallel=True)
def shared_scratch(X, scratch):
    for i in numba.prange(len(X)):
        value = X[i, 0]
        scratch[0] = value
        X[i, 1] = scratch[0]


def calls_a_race(X, errors, sums):
    shared_sums(X, errors, sums)


@njit(parallel=True)
def sums_for_each_chunk(X, sums):
    for chunk in prange(len(sums)):
        own, scratch = sums[chunk], np.zeros(2)
        for i in range(chunk, len(X), len(sums)):
            scratch[0] = X[i, 0]
            own[0] += scratch[0]


@njit(parallel=True)
def sums_for_each_thread(X, sums):
    for i in prange(len(X)):
        sums[numba.get_thread_id(), 0] += X[i, 0]


@njit(parallel=True)
def threads_over_parameters(X, sums):
    for j in prange(X.shape[1]):
        for i in prange(len(X)):
            sums[j] += X[i, j]


@njit(parallel=True)
def one_iteration_writes(X, sums):
    for j in prange(X.shape[1]):
        if j == 0:
            sums[0] += X[0, j]


@pytest.mark.parametrize(
    ("loop", "target"), [(shared_sums, "sums[j]"), (shared_scratch, "scratch[0]"), (calls_a_race, "sums[j]")]
)
def test_a_race_is_placed(loop, target):
    assert find_race(loop).endswith(f"every thread writes to {target}")


@pytest.mark.parametrize(
    "loop",
    [
        *(sums_for_each_chunk, sums_for_each_thread, threads_over_parameters, one_iteration_writes),
        *(rung.descend for rung in (naive, refactored, interchanged)),
        njit(shared_sums.py_func),
        shared_sums.py_func,
    ],
)
def test_a_safe_loop_is_not_accused(loop):
    assert find_race(loop) is None

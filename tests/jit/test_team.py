"""The team's account of what threads save, and the records that compiled code shares."""

import time

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastgd
from fastgd._jit import team
from fastgd._jit.calls import clock
from fastgd._jit.pointers import start_of
from fastgd._jit.procedures import procedure
from fastgd._jit.structs import Pointer, Scratch, record, viewer, words


def test_repeated_losses_lengthen_the_pause_and_savings_shorten_it():
    account, pauses = team._Account(0, 0.002, 2.0, 0.0), []
    team._settle(account, -0.001, 100.0)
    assert account.resumes == 0
    for saved in (-0.002, -0.003, -0.003, -0.003, -5.0, 1.0, -0.021):
        team._settle(account, saved, 100.0)
        pauses.append(account.resumes - 100)
    assert pauses == pytest.approx([0.002, 0.008, 0.032, 0.032, 0.3, 0.3, 0.002])


def test_the_clock_is_pythons():
    read = numba.njit(lambda: clock())
    read()
    before, seen, after = time.time(), read(), time.time()
    assert before - 1e-3 <= seen <= after + 1e-3


def test_a_pause_changes_no_bit():
    X, y = fastgd.datasets.make_problem(20_000, 10, loss="logistic")
    expected = fastgd.fit(X, y, loss="logistic").theta
    team.ACCOUNT[-1] = time.time() + 0.29
    assert_array_equal(fastgd.fit(X, y, loss="logistic").theta, expected)


@record
class Sample:
    count: int
    scale: float
    values: Pointer
    absent: Pointer
    own: Scratch


sample_at = viewer(Sample)


@procedure
def scale_up(sample: Sample, by: float) -> float:
    sample.scale *= by
    for k in range(sample.count):
        sample.own[k] = sample.scale * sample.values[k]
    return 1.0 if sample.absent else -1.0


def test_a_procedure_works_on_a_record_in_place():
    sample = Sample(2, 1.5, np.array([1.0, 2.0]), None, own=5)
    memory = np.r_[words(sample), 0.0, 0.0]
    assert numba.njit(lambda memory: scale_up(sample_at(start_of(memory)), 2))(memory) == -1
    assert list(memory[[1, 5, 6]]) == [3, 3, 6]

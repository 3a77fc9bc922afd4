"""The vector types and their mathematics, against NumPy and libm."""

import math

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastgd._jit.procedures import helper
from fastgd._jit.simd import math as simd_math
from fastgd._jit.simd.memory import gather, load, load_padded, load_tile, scatter_add, spread, store
from fastgd._jit.simd.vectors import LANES, column_sums, row_sums, total
from fastgd._ladder.profiling.timing import floor_reader


def over_vectors(function):
    @numba.njit
    def apply(values, results):
        for i in range(0, len(values), LANES):
            store(results, i, function(load_padded(values, i)))

    def run(values):
        results = np.empty(len(values) + LANES)
        apply(np.array(values, float), results)
        return results[: len(values)]

    return run


exp, log, log1p = map(over_vectors, (simd_math.exp, simd_math.log, simd_math.log1p))
rng = np.random.default_rng(0)


def ulps(results, libm, values):
    expected = np.array([libm(value) for value in values])
    return (abs(results - expected) / np.spacing(abs(expected))).max()


def test_exp_matches_libm_over_its_whole_range():
    values = np.r_[rng.uniform(-708, 709.78, 200_000), rng.normal(size=50_000), 10.0 ** rng.uniform(-300, 0, 1000)]
    assert ulps(exp(values), math.exp, values) <= 2


def test_log_matches_libm_over_its_whole_range():
    values = np.r_[2.0 ** rng.uniform(-1074, 1024, 200_000), rng.uniform(0.5, 2, 50_000), 1 + rng.normal(0, 1e-9, 1000)]
    assert ulps(log(values), math.log, values) <= 2


def test_log1p_matches_libm_over_its_whole_range():
    values = np.r_[10.0 ** rng.uniform(-320, 308, 100_000), rng.uniform(-1, 1, 100_000)]
    assert ulps(log1p(values), math.log1p, values) <= 2


def test_special_values():
    inf, nan = np.inf, np.nan
    assert_array_equal(exp([0, -inf, -1e300, -709, 709.79, 1e300, inf, nan]), [1, 0, 0, 0, inf, inf, inf, nan])
    assert_array_equal(log([1, 0, -0.0, -1, inf, -inf, nan]), [0, -inf, -inf, nan, inf, nan, nan])
    assert_array_equal(log1p([0, -1, -2, inf, nan]), [0, -inf, nan, inf, nan])


@given(st.floats(-700, 700))
def test_log_undoes_exp(x):
    assert log(exp([x]))[0] == pytest.approx(x, rel=1e-15, abs=1e-15)


def test_tiles_broadcast_and_sum_like_arrays():
    @numba.njit
    def reduce(matrix, vector, results):
        product = (load_tile(matrix, (0, 0)) - load(vector, 0)) * spread(vector, 0)
        store(results, (0, 0), row_sums(product))
        store(results, (1, 0), column_sums(product))
        return total(load(vector, 0))

    matrix, vector, results = rng.normal(size=(LANES, LANES)), rng.normal(size=LANES), np.empty((2, LANES))
    assert reduce(matrix, vector, results) == pytest.approx(vector.sum())
    product = (matrix - vector) * vector[:, None]
    assert_allclose(results, [product.sum(axis=1), product.sum(axis=0)])


def test_gather_and_scatter_follow_indices_that_repeat():
    @numba.njit
    def add_up(table, indices, sums):
        scatter_add(sums, indices, 1, gather(table, indices, 1))

    table, indices, sums = rng.normal(size=3), rng.integers(0, 3, LANES + 1).astype(np.uint16), np.zeros(3)
    add_up(table, indices, sums)
    assert_allclose(sums, table * np.bincount(indices[1:], minlength=3))


@pytest.mark.parametrize("length", [1, 31, 32, 33, 200_001])
def test_the_floor_reads_everything(length):
    assert floor_reader(np.arange(length, dtype=float), np.ones(5, np.float32))() == length * (length - 1) / 2 + 5


def test_the_forms_for_fractions_are_within_three_ulps():
    @helper
    def exp_by_division(x):
        numerator, denominator = simd_math.exp_as_fraction(x)
        return numerator / denominator

    @helper
    def log1p_of_half(x):
        return simd_math.log1p_of_fraction(x, 2.0)

    values = -np.r_[rng.uniform(0, 708, 50_000), rng.random(50_000), np.geomspace(1e-300, 1, 500)]
    assert ulps(over_vectors(exp_by_division)(values), math.exp, values) <= 3
    assert not over_vectors(exp_by_division)([-709.0, -1e300, -math.inf]).any()
    values = np.r_[rng.random(5000), np.geomspace(1e-300, 1, 500)]
    assert ulps(over_vectors(log1p_of_half)(2 * values), math.log1p, values) <= 3

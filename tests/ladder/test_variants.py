"""Each variant reads X in any layout, precision and alignment."""

import importlib

import numba
import numpy as np
import pytest
from kernel_checks import check_pass
from memory_layout import unaligned
from numpy.testing import assert_allclose

import fastgd


@pytest.mark.slow
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("variant", fastgd.VARIANTS)
def test_alignment_changes_nothing(order, dtype, variant):
    X, y = fastgd.datasets.make_problem(3001, 19)
    X = np.asarray(X, dtype, order)
    shifted = unaligned(X)
    assert not shifted.flags.aligned
    one, other = (fastgd.gradient_descent(A, y, variant=variant, max_iter=3, grad_tol=0) for A in (X, shifted))
    assert_allclose(other.theta, one.theta, rtol=1e-5 if (variant, dtype) == ("vectorized", "f4") else 1e-13)


@pytest.mark.parametrize("variant", fastgd.VARIANTS)
def test_every_variant_reads_float32_in_place(variant):
    check_pass((67, 5), "F, float32", "squared", True, variant)


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["naive", "refactored", "interchanged"])
def test_a_prange_rung_runs_as_itself_on_threads_and_as_its_twin_on_one(variant):
    X, y = fastgd.datasets.make_problem(40_000, 19, loss="logistic")
    steps = dict(variant=variant, loss="logistic", learning_rate=0.1, max_iter=2, grad_tol=0)
    serial, threaded = (fastgd.gradient_descent(X, y, n_threads=count, **steps) for count in (1, 2))
    assert_allclose(threaded.theta, serial.theta, rtol=0 if variant == "interchanged" else 1e-10)
    kernel = importlib.import_module(f"fastgd._ladder.rungs.{variant}").descend
    assert kernel.signatures or numba.config.NUMBA_NUM_THREADS == 1

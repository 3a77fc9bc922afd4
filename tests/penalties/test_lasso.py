"""The L1 penalty: its optimality conditions and exact zeros."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from penalised import Penalised
from reference import LOSSES, Model

from fastgd import fit


def solved(model, X=None, **options):
    run = model.solve(fit, X, **options)
    assert run.status == "optimal"
    assert model.l1_violation(run.theta) < 1e-3
    assert run.cost == pytest.approx(model.cost(run.theta))
    return run


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("extras", [False, True])
@pytest.mark.parametrize("shape", [(200, 12), (150_000, 12), (40, 150), (80, 3000)], ids=str)
def test_the_optimality_conditions_hold_with_exact_zeros(shape, loss, extras):
    model = Model.random(*shape, loss, extras=extras, l1=(0.15 if extras else 0.08) * shape[0])
    assert 0 < np.count_nonzero(solved(model).coef) < model.zeros()[..., 1:].size


@pytest.mark.numerics
@given(st.sampled_from(LOSSES), st.integers(0, 10**6), st.floats(-3, 0), st.booleans(), st.sampled_from([5, 60]))
def test_correlated_unscaled_and_duplicated_columns(loss, seed, strength, fit_intercept, n):
    model = Model.random(50, n, loss, seed, l1=50 * 10**strength, fit_intercept=fit_intercept)
    model.X = (model.X.cumsum(axis=1) + 2) * np.logspace(-1, 2, n)
    model.X = np.c_[model.X, model.X[:, -1], np.full(50, 3.0), np.zeros(50)]
    solved(model)


def test_orthogonal_columns_are_soft_thresholded():
    X = np.linalg.qr(np.random.default_rng(0).normal(size=(30, 4)))[0]
    assert_allclose(
        fit(X, X @ [3, -2, 0.5, -0.9], l1=1.0, l2=1.0, fit_intercept=False).theta, [1, -0.5, 0, 0], rtol=1e-12
    )


def test_a_strong_penalty_leaves_the_intercept_from_any_start():
    model = Model.random(100, 5, l1=1e4)
    assert_allclose(model.solve(fit, init=np.ones(6)).theta, [model.y.mean(), 0, 0, 0, 0, 0], rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_thousands_of_active_sparse_columns(loss):
    model = Model.random(9000, 2600, loss, l1=0.2)
    model.X[abs(model.X) < 2.6] = 0
    assert 2000 < np.count_nonzero(solved(model, scipy.sparse.csr_array(model.X), tol=1e-13).coef) < 2600


@pytest.mark.parametrize("l1", [20.0, 0.5])
def test_wide_l1_poisson_with_large_counts(l1):
    model = Penalised.random(40, 400, "poisson", l1=l1)
    model.y = np.random.default_rng(0).poisson(np.exp(2 + 1.5 * model.X[:, 0] - model.X[:, 1])).astype(float)
    run = model.solve(fit)
    assert run.status == "optimal"
    assert model.l1_violation(run.theta) < 1e-6

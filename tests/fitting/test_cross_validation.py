"""A fold's score is that of `fit` on its training rows alone."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import example, given
from hypothesis import strategies as st
from mixtures import Mixture
from numpy.testing import assert_allclose

from fastgd import fit, fit_path

pytestmark = pytest.mark.filterwarnings("ignore::fastgd.ConvergenceWarning")


def assert_folds_are_fits(case, folds, l1_ratio, penalties):
    path = case.solve(fit_path, cv=folds, l1_ratio=l1_ratio, penalties=penalties, tol=1e-13)
    for costs, (train, test) in zip(path.cv_cost, folds, strict=True):
        strengths = path.penalties * case.weights[train].sum() / case.weights.sum()
        runs = [
            case.rows(train).solve(fit, l1=each * l1_ratio, l2=each * (1 - l1_ratio), tol=1e-13) for each in strengths
        ]
        is_finite = [run.converged for run in runs]  # where θ runs off, rounding decides how far
        assert_allclose(costs[is_finite], [case.rows(test).mean_loss(run) for run in runs if run.converged], rtol=1e-4)


@pytest.mark.slow
@given(st.integers(0, 10**6), st.sampled_from([0, 0.5, 1]), st.sampled_from([0, 0, 70]))
@example(0, 1, 300)
def test_a_fold_is_a_fit_of_its_training_rows(seed, l1_ratio, extra_columns):
    first, second = np.arange(120).reshape(2, -1)
    case = Mixture.draw(seed, 120, extra_columns)
    case.y[60:63] = case.y[:3]
    assert_folds_are_fits(
        case, [(first, second), (second, first)], l1_ratio, [30, 8, 2, 0.5] + [0] * (not extra_columns)
    )


def test_a_lasso_settles_twins_as_fit_does_whatever_came_before():
    """One column is the mean of the others, in the training rows alone."""
    rng, train, test = np.random.default_rng(0), np.arange(50), np.arange(50, 100)
    a, b, noise = rng.normal(size=(3, 100))
    frame = pd.DataFrame({"a": a, "b": b, "mean": np.r_[(a + b)[train] / 2, noise[test]]})
    case = Mixture(frame, "C", 3 * a + 2 * b + noise, {}, dict(loss="squared"))
    assert_folds_are_fits(case, [(train, test)], 1, 12)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_huge_test_rows_do_not_reach_the_other_folds_training(loss):
    """They are in neither the training rows nor the test rows of the fold that is compared."""
    rng, train, test = np.random.default_rng(0), np.arange(40), np.arange(40, 60)
    X, y = rng.normal(size=(160, 2)), rng.poisson(3, 160)
    expected = fit_path(X[:60], y[:60], loss=loss, penalties=[6, 3], cv=[(train, test)], standardize=True).cv_cost
    X[60:] += 1e9
    found = fit_path(X, y, loss=loss, penalties=[16, 8], cv=[(train, test)], standardize=True).cv_cost
    assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.slow
def test_a_dask_fold_gives_an_absent_level_no_coefficient():
    rng, train, test = np.random.default_rng(0), np.arange(30, 90), np.arange(30)
    frame = pd.DataFrame({"x": rng.normal(size=90), "shop": pd.Categorical(np.arange(90) // 30)})
    options = dict(loss="poisson", penalties=[5, 1, 0], penalty_weights={"shop": 0}, cv=[(train, test)])
    y = rng.poisson(np.repeat([1, 4, 9], 30))
    expected = fit_path(frame, y, **options).cv_cost
    assert_allclose(fit_path(dd.from_pandas(frame, npartitions=3), y, **options).cv_cost, expected, rtol=1e-5)


def test_a_mask_of_integers_is_refused():
    X, mask = np.arange(10.0), np.arange(10) % 2
    with pytest.raises(ValueError, match=r"fold 0.*0s and 1s.*booleans"):
        fit_path(X, X, cv=[(mask, 1 - mask)])


def test_a_path_whose_penalised_columns_are_empty_is_the_plain_fit():
    X, y = np.random.default_rng(0).normal(size=(2, 50))
    path = fit_path(
        scipy.sparse.csr_array(np.c_[X, np.zeros((50, 9))]), y, penalty_weights=[0] + [1] * 9, penalties=3, cv=2
    )
    assert_allclose(path.theta, [[*np.polyfit(X, y, 1)[::-1], *[0] * 9]] * 3)

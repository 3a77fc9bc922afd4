"""More features than rows: a ridge path and its folds from one spectrum, and L1 or bounds through the dual."""

from unittest import mock

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from optima import assert_least, generally
from penalised import Penalised

import fastgd
from fastgd._solver.search.loop import Search
from fastgd._solver.subproblem.dual_newton import DualNewton


def ridge(model):
    """By least squares on the rows stacked over the penalty's."""
    roots, targets = (
        np.sqrt(model.weights / model.weights.sum()),
        model.y - (0 if model.offset is None else model.offset),
    )
    rows = np.vstack([model.design * roots[:, None], np.diag(np.sqrt(model.strengths[0]))])
    return np.linalg.lstsq(rows, np.r_[targets * roots, np.zeros(rows.shape[1])])[0]


@pytest.mark.parametrize("extras", [False, True])
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_a_path_and_its_folds_need_no_search(extras, fit_intercept, layout):
    model = Penalised.random(
        30, 340, extras=extras, fit_intercept=fit_intercept, penalty_weights=np.linspace(1, 9, 340)
    )
    model.X += 3
    tests = [np.arange(30) % 3 == k for k in range(3)] + [np.arange(30) == 7]
    options = dict(model.path_options, penalties=[1e4, 30, 0.1], l1_ratio=0, cv=[(~test, test) for test in tests])
    with mock.patch.object(Search, "__init__", side_effect=AssertionError):
        path = fastgd.fit_path(layout(model.X), model.y, **options)
    for run, held_out in zip(path, path.cv_cost.T, strict=True):
        model.l2 = run.l2
        assert_least(run, model.cost(ridge(model)))
        assert run.cost == pytest.approx(model.cost(run.theta), rel=1e-11)
        for test, found in zip(tests, held_out, strict=True):
            train = model.rows(~test)
            train.l2 *= train.weights.sum() / model.weights.sum()
            assert found == pytest.approx(model.rows(test).mean_loss(ridge(train)), rel=1e-8)


@pytest.mark.numerics
def test_what_the_spectrum_cannot_resolve_goes_to_a_search():
    model = Penalised.random(20, 400)
    model.X[1], model.X[:, 0] = model.X[0], 1e7 * model.X[:, 0]
    model.X[1, 0], test = model.X[0, 0], np.arange(20) > 14
    path = fastgd.fit_path(model.X, model.y, penalties=[10, 1e-3], l1_ratio=0, cv=[(~test, test)])
    for run, found in zip(path, path.cv_cost[0], strict=True):
        model.l2, train = run.l2, model.rows(~test)
        train.l2 = run.l2 * 0.75
        assert_least(run, model.cost(ridge(model)), rel=1e-8)
        assert found == pytest.approx(model.rows(test).mean_loss(ridge(train)), rel=1e-4)


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", fastgd.Huber(0.5)], ids=str)
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("options", [dict(bounds=(0, None)), dict(l1=0.01), dict(l1=0.005, bounds=(-0.01, 0.02))])
def test_many_active_coefficients_go_through_the_dual(loss, fit_intercept, options):
    model = Penalised.random(40, 900, loss, extras=True, l2=30.0, fit_intercept=fit_intercept, **options)
    with mock.patch.object(DualNewton, "step", autospec=True, side_effect=DualNewton.step) as step:
        run = model.solve(generally, tol=1e-13)
    assert (run.status, step.called) == ("optimal", True)
    assert model.violation(run.theta) < 1e-6
    assert_allclose(run.cost, model.cost(run.theta), rtol=1e-12)

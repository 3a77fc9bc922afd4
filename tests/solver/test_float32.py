"""Float32 only ever proposes a step. Where it would mislead, float64 takes over, and `tol` means the same."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from gaps import Case
from numpy.testing import assert_allclose
from optima import by_route
from penalised import Penalised
from reference import Model

from fastgd import fit
from fastgd._data import load, passes
from fastgd._solver.hessians.dense import DenseHessian
from fastgd._solver.routes.choose import choose
from fastgd._solver.routes.matrix_free import MatrixFree
from fastgd._solver.routes.newton import Newton
from fastgd._solver.routes.sampled import Sampled

pytestmark = pytest.mark.numerics

TROUBLES = {
    "none": lambda X: X,
    "far from 0": lambda X: X + 1e7,
    "huge": lambda X: X * np.r_[1e25, np.ones(X.shape[1] - 1)],
    "tiny": lambda X: X * np.r_[1e-25, np.ones(X.shape[1] - 1)],
    "nearly collinear": lambda X: np.c_[X[:, 1] + 1e-5 * X[:, 0], X[:, 1:]],
}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("trouble", TROUBLES)
def test_a_rough_gram_matrix_has_six_digits_whatever_the_scales(trouble, order):
    model = Model.random(1003, 61, extras=True)
    X = np.asarray(TROUBLES[trouble](model.X), order=order)
    rows, A = load(X, model.y, "squared", model.weights).centred_on(X[0]), np.c_[np.ones(1003), X - X[0]]
    expected = A.T * model.weights @ A
    error = abs(passes.gram(rows.rough())[:-1, :-1] - expected) / np.outer(*[np.sqrt(expected.diagonal())] * 2)
    assert error.max() < 3e-6
    assert (error.max() > 1e-12) == (trouble not in ("huge", "tiny"))


@pytest.mark.parametrize("trouble", ["none", "nearly collinear"])
def test_only_a_well_conditioned_hessian_stays_rough(trouble):
    model = Penalised.random(1000, 50, "logistic", l2=1e-6)
    objective = Case(model := replace(model, X=TROUBLES[trouble](model.X))).objective
    assert DenseHessian.estimate(objective, objective.baseline(), objective.data, 1.0).is_rough == (trouble == "none")


@pytest.mark.parametrize("trouble", TROUBLES)
@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_a_rough_sample_proves_the_optimum(loss, trouble):
    model, route = Model.random(6000, 50, loss), Sampled(0.3, True, Newton(), choose)
    model.X = TROUBLES[trouble](model.X)
    run = by_route(model, route)[0]
    assert (run.status, route.has_failed) == ("optimal", False)
    assert model.gap(run.theta) < 2e-10


@pytest.mark.parametrize("trouble", ["none", "far from 0", "huge", "tiny"])
@pytest.mark.parametrize("tol", [1e-10, 1e-14])
def test_softmax_takes_rough_steps_and_ends_on_exact_ones(trouble, tol):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 48))
    y = (X[:, :6] + rng.gumbel(size=(3000, 6))).argmax(axis=1)
    model, kinds, evaluate = Model(TROUBLES[trouble](X), y, "softmax", l2=2.0), [], passes.evaluate

    def recorded(rows, theta):
        kinds.append(rows.is_rough)
        return evaluate(rows, theta)

    with (
        mock.patch.object(passes, "evaluate", recorded),
        mock.patch("fastgd._fitting.run.choose", return_value=MatrixFree(Newton(), 200, rough_share=0.5)),
        mock.patch("fastgd._solver.cost_model.SMALL", 0.0),
    ):
        run = model.solve(fit, tol=tol)
    assert (run.status, kinds[0], kinds[-1]) == ("optimal", True, False)
    assert_allclose(
        run.cost, model.cost(run.theta.astype(np.longdouble)), rtol=1e-9 if trouble == "far from 0" else 1e-13
    )
    assert model.gap(run.theta) < max(2 * tol, 1e-13)


def test_a_callback_sees_exact_costs():
    model, states = Model.random(3000, 48, "softmax", l2=2.0), []
    with mock.patch("fastgd._fitting.run.choose", return_value=MatrixFree(rough_share=0.5)):
        model.solve(fit, callback=states.append)
    assert_allclose([state.cost for state in states], [model.cost(state.theta) for state in states], rtol=1e-13)

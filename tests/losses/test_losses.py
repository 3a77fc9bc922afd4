"""The values and derivatives of the main losses, and a user's own `Loss`."""

import math
import pickle

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from optima import either_route
from reference import LOSSES, SCALAR_LOSSES, Model
from scipy.special import expit

import fastgd
from fastgd._losses import family_of


def huber(z, y):
    r = z - y
    return (r * r / 2, r) if abs(r) < 1 else (abs(r) - 0.5, math.copysign(1, r))


def gamma(z, y):
    return z + y * math.exp(-z), 1 - y * math.exp(-z)


def fussy(z, y):
    if y > 2:
        raise ArithmeticError("too big")
    return (z - y) ** 2 / 2, z - y


HUBER, GAMMA, FUSSY = fastgd.Loss(huber), fastgd.Loss(gamma, math.exp), fastgd.Loss(fussy)


@pytest.mark.parametrize("loss", [*LOSSES, HUBER], ids=[*LOSSES, "huber"])
@given(seed=st.integers(0, 10**6))
def test_the_gradient_is_the_derivative_of_the_cost(loss, seed):
    model = Model.random(23, 3, "squared" if loss is HUBER else loss, seed, extras=True)
    theta, direction = np.random.default_rng(seed).normal(0, 0.5, (2, *model.zeros().shape))

    def at(step):
        return fastgd.cost_and_gradient(theta + step * direction, model.X, model.y, **model.options | {"loss": loss})

    assert (at(1e-6)[0] - at(-1e-6)[0]) / 2e-6 == pytest.approx(np.vdot(at(0)[1], direction), abs=1e-6)


@pytest.mark.parametrize("weights", [None, np.full(40, 2.0)])
@pytest.mark.parametrize("variant", ["interchanged", "blocked"])
@pytest.mark.parametrize("z", [-1e300, -700.0, -36.0, 1e-12, 36.0, 700.0, 1e300])
def test_logistic_keeps_its_relative_accuracy_in_both_tails(z, variant, weights):
    for label in (0.0, 1.0):
        model = Model(np.ones((40, 1)), np.full(40, label), "logistic", sample_weight=weights)
        cost, gradient = fastgd.cost_and_gradient([z, 0], model.X, model.y, variant=variant, **model.options)
        assert_allclose([cost, *gradient], [model.cost(np.r_[z, 0]), *model.gradient(np.r_[z, 0])], rtol=1e-14)


@pytest.mark.parametrize("scale", [40.0, 1e4, 1e150])
def test_softmax_is_stable_at_extreme_scores(scale):
    for y in ([0.0, 1, 2], [1.0, 2, 0]):
        model, theta = Model(np.eye(3), np.array(y), "softmax", fit_intercept=False), scale * np.eye(3)
        cost, gradient = fastgd.cost_and_gradient(theta, model.X, y, **model.options)
        assert cost == pytest.approx(model.cost(theta), rel=1e-14, abs=0)
        assert_allclose(gradient, model.gradient(theta), atol=1e-16)


@pytest.mark.parametrize("variant", fastgd.VARIANTS[:-1])
@pytest.mark.parametrize("loss", SCALAR_LOSSES)
def test_a_row_without_weight_is_dropped_even_if_its_loss_overflows(loss, variant):
    X, y, options = np.array([1.0, 2, 1e200]), np.array([0.0, 1, 1]), dict(loss=loss, variant=variant)
    cost, gradient = fastgd.cost_and_gradient([0, 1], X, y, sample_weight=[1, 1, 0], **options)
    assert_allclose(np.r_[cost, gradient], np.r_[fastgd.cost_and_gradient([0, 1], X[:2], y[:2], **options)])


@pytest.mark.slow
@pytest.mark.parametrize("variant", fastgd.VARIANTS[:-1])
def test_a_users_loss_runs_in_each_variant_and_its_errors_come_out(variant):
    model = Model.random(30_000, 2, extras=True)
    steps = dict(variant=variant, learning_rate=0.1, max_iter=3, grad_tol=0, loss=FUSSY)
    with pytest.raises(ValueError, match="too big"):
        model.solve(fastgd.gradient_descent, **steps)
    model.y = model.y.clip(max=2)
    assert_allclose(model.solve(fastgd.gradient_descent, **steps).theta, model.path(0.1, 3)[-1])


@pytest.mark.slow
def test_a_loss_that_always_raises():
    def unfinished(z, y):
        raise NotImplementedError

    with pytest.raises(ValueError, match="NotImplementedError"):
        fastgd.fit([1, 2], [1, 2], loss=fastgd.Loss(unfinished))


@pytest.mark.slow
def test_errors_in_a_users_loss_come_out_of_fit_and_of_batches():
    for solve, options in [(fastgd.fit, {}), (fastgd.gradient_descent, {"batch_size": 2})]:
        with pytest.raises(ValueError, match="too big"):
            solve([1, 2, 3], [1, 2, 3], loss=FUSSY, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "function", [lambda z, y: z - y, lambda z: (z, z), lambda z, y: (object(), z), lambda z, y: ("a", z), max, 3]
)
def test_a_loss_that_cannot_compile_is_a_type_error(function):
    with pytest.raises(TypeError, match=r"(?i)loss"):
        fastgd.fit([1, 2], [1, 2], loss=fastgd.Loss(function))


@pytest.mark.slow
@pytest.mark.parametrize("m", [500, 300_000])
def test_fit_with_a_loss_that_goes_negative_and_a_hypothesis(m):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(m, 2))
    y = rng.gamma(3, np.exp(-3 + X @ [0.5, -0.3]) / 3)
    result = pickle.loads(pickle.dumps(fastgd.fit(X, y, loss=GAMMA)))
    assert result.cost < 0
    assert_allclose((1 - y / result.predict(X)) @ np.c_[np.ones(m), X] / m, 0, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1, 1e2, 1e4])
@pytest.mark.parametrize("m", [300, 100_000])
def test_fit_with_a_loss_that_is_mostly_straight(m, scale):
    model = Model.random(m, 3)
    y = scale * (model.y + 50)
    slopes = (model.design @ fastgd.fit(model.X, y, loss=HUBER).theta - y).clip(-1, 1)
    assert_allclose(slopes @ model.design / m, 0, atol=1e-5)


@pytest.mark.slow
def test_an_already_jitted_loss():
    model = Model.random(50, 2)
    loss = fastgd.Loss(numba.njit(lambda z, y: ((z - y) ** 2 / 2, z - y)))
    assert model.gap(fastgd.fit(model.X, model.y, loss=loss).theta) < 1e-14


@pytest.mark.parametrize("level", [0, 10, 30])
@either_route
def test_the_poisson_cost_of_an_exact_fit_is_not_negative(level, solve):
    x = np.linspace(0, 1, 50)
    run = solve(x, np.exp(level + x), loss="poisson")
    assert run.status == "optimal"
    assert 0 <= run.cost_history.min() <= run.cost < 1e-25 * np.exp(level)
    assert_allclose(run.theta, [level, 1], atol=1e-11)


@pytest.mark.parametrize("m", [1, 7, 135, 136, 137, 1000])
def test_a_loss_row_by_row(m):
    z, y = np.linspace(-30, 30, m), 1.0 * (np.arange(m) % 2)
    losses, slopes = Model(None, y, "logistic").terms(z)
    curvatures, family = expit(z) * expit(-z), family_of("logistic")
    assert_allclose(family.tabulate(z, y), [losses, slopes, curvatures], rtol=1e-12)
    damped = np.maximum(curvatures, 0.1 * slopes**2 / (2 * losses))
    assert_allclose(family.curvature(z[None], y, 0.1), [damped], rtol=1e-7)

"""`gradient_descent`: its steps, rates, stopping rules and batches."""

import itertools
import pickle
from dataclasses import replace

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import LOSSES, SCALAR_LOSSES, Model

import fastgd
from fastgd import VARIANTS, gradient_descent

SERVED = [
    (v, loss)
    for v in VARIANTS
    for loss in LOSSES
    if v == "blocked" or loss == "squared" or (v != "gram" and loss != "softmax")
]
FIXED = dict(grad_tol=0, record_path=True)
every_variant = pytest.mark.parametrize("variant", VARIANTS)


def unscaled(m, loss="squared", **fields):
    model = Model.random(m, 3, loss, **fields)
    return replace(model, X=(model.X + np.array([3, 0, -1])) * [100, 0.01, 1])


@pytest.mark.slow
@pytest.mark.parametrize("m", [37, 20_001])
@pytest.mark.parametrize(("variant", "loss"), SERVED)
def test_each_variant_takes_the_textbook_steps(variant, loss, m):
    for extras, fit_intercept, momentum in itertools.product([False, True], [True, False], [0, 0.8]):
        model = Model.random(m, 5, loss, extras=extras, fit_intercept=fit_intercept)
        run = model.solve(gradient_descent, variant=variant, learning_rate=0.05, momentum=momentum, max_iter=6, **FIXED)
        expected = model.path(0.05, 6, momentum)
        assert_allclose(run.path, expected, atol=1e-12)
        assert_allclose(run.cost_history, [model.cost(theta) for theta in expected], rtol=1e-11)
        assert (run.variant, run.status, run.n_iter, run.cost) == (variant, "max_iter", 6, run.cost_history[-1])


@pytest.mark.parametrize(("variant", "passes"), list(zip(VARIANTS, [50, 50, 20, 10, 10, 2], strict=True)))
def test_passes_are_counted(variant, passes):
    assert (
        Model.random(50, 3).solve(gradient_descent, variant=variant, learning_rate=0.1, max_iter=9, grad_tol=0).n_passes
        == passes
    )


@pytest.mark.parametrize("variant", ["blocked", "gram"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_scaling_is_descent_on_standardised_features(fit_intercept, variant):
    model = unscaled(60, extras=True, fit_intercept=fit_intercept)
    mean = np.average(model.X, axis=0, weights=model.weights) * fit_intercept
    scale = np.sqrt(np.average((model.X - mean) ** 2, axis=0, weights=model.weights) + model.l2 / model.weights.sum())
    to_callers = np.diag(1 / scale)
    if fit_intercept:
        to_callers = np.block([[1, -mean / scale], [np.zeros((3, 1)), to_callers]])
    theta = start = np.full(len(to_callers), 0.01)
    for _ in range(5):
        theta = theta - 0.3 * to_callers @ to_callers.T @ model.gradient(theta)
    run = model.solve(
        gradient_descent, variant=variant, learning_rate=0.3, feature_scaling=True, init=start, max_iter=5, **FIXED
    )
    assert_allclose(run.theta, theta, rtol=1e-10)


@pytest.mark.parametrize(("loss", "bound"), [("squared", 1), ("logistic", 1 / 4), ("softmax", 1 / 2)])
@pytest.mark.parametrize("n", [2, 40])
def test_the_automatic_rate_is_one_over_the_largest_curvature(loss, bound, n):
    model = Model.random(300, n, loss, extras=True)
    model.X = model.X.cumsum(axis=1) + 1
    hessian = bound * model.design.T * model.weights @ model.design + np.diag(model.l2 * model.penalised)
    run = model.solve(gradient_descent, feature_scaling=False, max_iter=20, grad_tol=0)
    assert run.learning_rate == pytest.approx(model.weights.sum() / np.linalg.eigvalsh(hessian)[-1], rel=0.01)


@given(st.sampled_from(LOSSES), st.integers(0, 10**6), st.booleans())
def test_the_plain_call_falls_steadily_to_the_optimum(loss, seed, extras):
    model = unscaled(200, loss, seed=seed, extras=extras)
    run = model.solve(gradient_descent)
    assert (run.status, run.feature_scaling) == ("grad_tol", True)
    assert np.diff(run.cost_history).max() < 1e-13
    assert model.gap(run.theta) < 1e-8


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_an_unbounded_curvature_halves_the_rate(momentum):
    x = np.random.default_rng(0).normal(size=(500, 1))
    model = Model(x, np.random.default_rng(1).poisson(np.exp(3 + 1.5 * x[:, 0])).astype(float), "poisson")
    run = model.solve(gradient_descent, momentum=momentum)
    assert run.learning_rate < model.solve(gradient_descent, max_iter=0, grad_tol=0).learning_rate
    assert np.diff(run.cost_history).max() < 1e-6
    assert model.gap(run.theta) < 1e-10


@every_variant
def test_timestamps_and_constant_columns_need_no_care(variant):
    model = Model.random(200, 2)
    model.X = np.c_[model.X[:, 0] * 1e5 + 1.7e9, model.X[:, 1], np.full(200, 123.4)]
    run = model.solve(gradient_descent, variant=variant)
    assert run.coef[2] == 0
    assert model.gap(run.theta) < 1e-9


@every_variant
def test_each_tolerance_stops_at_the_first_step_that_meets_it(variant):
    model = Model.random(80, 2)
    path = model.path(0.2, 200)
    slopes, changes = (
        [abs(model.gradient(theta)).max() for theta in path],
        -np.diff([model.cost(theta) for theta in path]),
    )
    run = model.solve(gradient_descent, variant=variant, learning_rate=0.2, grad_tol=1e-4)
    assert (run.status, run.n_iter) == ("grad_tol", np.argmax(np.array(slopes) < 1e-4))
    assert model.solve(gradient_descent, variant=variant, learning_rate=0.2, grad_tol=1e-4, init=run.theta).n_iter == 0
    run = model.solve(gradient_descent, variant=variant, learning_rate=0.2, grad_tol=0, cost_tol=1e-7)
    assert (run.status, run.n_iter) == ("cost_tol", np.argmax(changes < 1e-7) + 1)


@pytest.mark.slow
def test_a_long_run_is_the_same_in_slices_as_step_by_step():
    model, seen = Model.random(20, 1), []
    steps = dict(learning_rate=1e-5, momentum=0.5, variant="blocked", **FIXED)
    whole = model.solve(gradient_descent, max_iter=150_000, **steps)
    watched = model.solve(
        gradient_descent, max_iter=10**15, callback=lambda s: seen.append(s) or s.iteration == 50, **steps
    )
    assert (len(whole.path), len(whole.cost_history), watched.status) == (150_001, 150_001, "callback")
    assert_array_equal([state.theta for state in seen], whole.path[1:51])
    assert_array_equal([state.cost for state in seen], whole.cost_history[1:51])
    assert_allclose(whole.theta, model.path(2e-4, 15_000)[-1], rtol=1e-3)


def test_auto_chooses_from_shapes_and_options():
    model = Model.random(5000, 8)
    assert model.solve(gradient_descent).variant == "gram"
    for options in [dict(cost_tol=1e-9), dict(max_iter=2, grad_tol=0), dict(batch_size=5000)]:
        assert model.solve(gradient_descent, **options).variant == "blocked"


def test_grams_final_cost_comes_from_the_data():
    X = Model.random(100, 2).X
    assert gradient_descent(X, 1e4 * X[:, 0], variant="gram", grad_tol=0, max_iter=500).cost < 1e-18


@every_variant
@pytest.mark.parametrize("rate", [3.0, 1e200])
def test_divergence_keeps_what_was_finite_and_suggests_a_rate_that_works(variant, rate):
    model = Model.random(50, 2)
    with pytest.raises(fastgd.DivergenceError) as caught:
        model.solve(gradient_descent, variant=variant, learning_rate=rate, record_path=True)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.result.status == "diverged"
    assert all(
        np.isfinite(values).all() for values in (error.result.path, error.result.cost_history, error.result.theta)
    )
    assert model.solve(gradient_descent, learning_rate=float(str(error).split("=")[-1].split(",")[0])).converged


@pytest.mark.parametrize("scaled", [True, False])
def test_divergence_says_when_scaling_is_off(scaled):
    with pytest.raises(fastgd.DivergenceError) as caught:
        unscaled(50).solve(gradient_descent, learning_rate=5.0, feature_scaling=scaled or "auto")
    assert ("feature_scaling off" in str(caught.value)) != scaled


def test_warnings_say_what_to_change_and_point_at_the_caller():
    X, y = Model.random(50, 1).X, np.arange(50.0)
    with pytest.warns(fastgd.ConvergenceWarning, match="max_iter") as caught:
        gradient_descent(X, y, learning_rate=1e-4, max_iter=3)
    assert caught[0].filename == __file__
    with pytest.warns(fastgd.ConvergenceWarning, match="rose.*learning_rate"):
        gradient_descent(X, y, learning_rate=2.2, max_iter=3, grad_tol=0)
    assert gradient_descent(X, y, learning_rate=2.2, callback=lambda state: True).status == "callback"


@pytest.mark.parametrize("variant", ["interchanged", "blocked", "gram"])
def test_the_thread_count_changes_no_bit(variant):
    model = Model.random(100_003, 7, extras=True)
    one, many = (model.solve(gradient_descent, variant=variant, n_threads=k, max_iter=4, grad_tol=0) for k in (1, 999))
    assert_array_equal(one.theta, many.theta)


def test_progress_shows_only_when_asked_or_watched(capsys):
    model = Model.random(50, 1)
    model.solve(gradient_descent)
    assert capsys.readouterr().err == ""
    for solve in (gradient_descent, fastgd.fit):
        model.solve(solve, progress=True)
        assert "cost=" in capsys.readouterr().err


@pytest.mark.parametrize("loss", LOSSES)
def test_cost_and_gradient_serves_scipy(loss):
    model = Model.random(200, 3, loss, l2=1.0)
    found = scipy.optimize.minimize(
        lambda flat: fastgd.cost_and_gradient(flat, model.X, model.y, **model.options), model.zeros().ravel(), jac=True
    )
    assert model.gap(found.x.reshape(model.zeros().shape)) < 1e-7


class TestMiniBatches:
    @pytest.mark.parametrize("order", "CF")
    @pytest.mark.parametrize("loss", LOSSES)
    @pytest.mark.parametrize("size", [1, 7, 600])
    def test_each_update_follows_one_batch(self, size, loss, order):
        model, generator = Model.random(1000, 3, loss, extras=True), np.random.default_rng(5)
        steps = dict(learning_rate=0.002, momentum=0.5, batch_size=size, max_iter=2, random_state=5, **FIXED)
        run = model.solve(gradient_descent, np.asarray(model.X, order=order), **steps)
        path, velocity = [model.zeros()], 0.0
        for shuffled in (generator.permutation(1000) for _ in range(2)):
            for rows in np.split(shuffled, range(size, 1000, size)):
                batch = Model(
                    model.X[rows], model.y[rows], loss, sample_weight=model.weights[rows], offset=model.offset[rows]
                )
                estimate = batch.gradient(path[-1]) * batch.weights.mean() / model.weights.mean()
                velocity = 0.5 * velocity + estimate + model.l2 * path[-1] * model.penalised / model.weights.sum()
                path.append(path[-1] - 0.002 * velocity)
        assert_allclose(run.path, path, atol=1e-12)
        assert run.cost == pytest.approx(model.cost(path[-1]))

    @pytest.mark.parametrize("loss", SCALAR_LOSSES)
    @pytest.mark.parametrize("size", [1, 50, 1000])
    def test_the_automatic_rate_allows_for_the_batch(self, size, loss):
        model = unscaled(2001, loss)
        run = model.solve(gradient_descent, batch_size=size, max_iter=30, grad_tol=0, random_state=0)
        assert model.gap(run.theta) < 0.25

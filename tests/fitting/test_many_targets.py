"""A y of many columns. Each is held to the reference's optimum of its own cost."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import SCALAR_LOSSES, Model, draw_targets
from scipy.optimize import lsq_linear
from sklearn.linear_model import Ridge

import fastgd
from fastgd import fit
from fastgd.estimators import GLMRegressor, GLMRegressorCV

TALL = 70_000, 48  # enough for the targets to share their passes


def problem(m, n, targets, loss="squared", seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(m, n))
    scores = rng.normal(size=(targets, n)) @ X.T / n**0.5
    return X, np.column_stack([draw_targets(rng, z, loss) for z in scores])


def models(X, Y, offset=None, **options):
    offsets = [None] * Y.shape[1] if offset is None else np.broadcast_to(np.transpose(offset), Y.T.shape)
    return [Model(X, y.astype(float), offset=each, **options) for y, each in zip(Y.T, offsets, strict=True)]


def assert_optimal(run, X, Y, **options):
    each = list(zip(models(X, Y, **options), run.theta, strict=True))
    assert run.status == "optimal"
    assert run.cost == pytest.approx(sum(model.cost(theta) for model, theta in each), rel=1e-9)
    assert (len(run.cost_history), run.cost_history[-1]) == (run.n_iter + 1, run.cost)
    for model, theta in each:
        if model.l1:
            assert model.l1_violation(theta) < 1e-2  # a gap of 1e-10 allows about √(2·gap·H)/l1
        else:  # half the square of Newton's decrement is the gap
            assert -model.newton_step(theta) @ model.gradient(theta) / 2 < 1e-10 * model.cost(theta)


@pytest.mark.slow
@settings(max_examples=30)
@given(
    st.sampled_from(SCALAR_LOSSES),
    st.sampled_from([(80, 3), (8000, 60), (30, 200)]),
    st.integers(2, 5),
    st.sampled_from([0.0, 2.0]),
    st.sampled_from([None, "number", "column", "table"]),
    st.booleans(),
    st.booleans(),
    st.integers(0, 10**6),
)
def test_each_column_reaches_its_own_optimum(loss, shape, targets, l1, offset, weighted, fit_intercept, seed):
    (X, Y), rng = problem(*shape, targets, loss, seed), np.random.default_rng(seed + 1)
    offset = {"number": 0.3, "column": rng.normal(0, 0.2, len(Y)), "table": rng.normal(0, 0.2, Y.shape)}.get(offset)
    weights = rng.integers(0, 4, len(Y)) if weighted else None
    options = dict(loss=loss, l1=l1, l2=1.0, offset=offset, sample_weight=weights, fit_intercept=fit_intercept)
    run = fit(X, Y, **options)
    assert_optimal(run, X, Y, **options)
    slopes = [
        model.terms(model.scores(theta))[1] for model, theta in zip(models(X, Y, **options), run.theta, strict=True)
    ]
    assert_allclose(run.predict(X, offset=offset), Y + np.transpose(slopes), atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "l1"), [("logistic", 0.0), ("poisson", 0.0), ("logistic", 200.0)])
def test_tall_targets_share_their_passes(loss, l1):
    (X, Y), rng = problem(*TALL, 6, loss), np.random.default_rng(1)
    Y[:, 2] *= rng.random(len(Y)) < 0.02
    options = dict(
        loss=loss, l1=l1, l2=1.0, sample_weight=rng.integers(0, 4, len(Y)), offset=rng.normal(0, 0.1, Y.shape)
    )
    run = fit(X, Y, **options)
    assert_optimal(run, X, Y, **options)
    assert run.n_passes < 0.6 * sum(model.solve(fit).n_passes for model in models(X, Y, **options))
    assert (np.diff(run.cost_history) <= 1e-14).all()


def test_least_squares_reads_x_twice_for_any_number_of_targets():
    X, Y = problem(10_000, 60, 40)
    Y = Y * np.logspace(-8, 8, 40) + np.logspace(-4, 12, 40)
    run = fit(X, Y, l2=1.0)
    assert run.n_passes == 2
    assert_allclose(run.coef, Ridge(1.0).fit(X, Y).coef_, rtol=1e-6)


@pytest.mark.numerics
def test_what_the_gram_matrix_cannot_vouch_for_is_refined():
    X, Y = problem(10_000, 60, 5)
    Y[:, 1], Y[:, 3] = X @ np.arange(60) + 1e-7 * Y[:, 1], 7.0
    run = fit(X, Y)
    assert run.status == "optimal"
    assert models(X, Y)[1].gap(run.theta[1]) < 1e-7
    assert_allclose(run.theta[3], np.r_[7.0, np.zeros(60)], atol=1e-13)


@pytest.mark.numerics
@pytest.mark.parametrize("solver", [fit, fastgd.normal_equation])
def test_ill_conditioned_and_collinear_columns(solver):
    t, Y = np.linspace(0, 1, 60_000), problem(60_000, 1, 4)[1]
    X = t[:, None] ** np.r_[1:9, 1]
    run = solver(X, Y)
    assert run.status == "optimal"
    assert max(model.gap(theta) for model, theta in zip(models(X, Y), run.theta, strict=True)) < 1e-10


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize(
    "layout", [np.asfortranarray, scipy.sparse.csr_array, lambda X: da.from_array(X, 40_000)], ids=["F", "CSR", "Dask"]
)
def test_any_layout_of_x(layout, loss):
    X, Y = problem(*TALL, 4, loss)
    Y, options = Y.astype(np.float32 if loss == "squared" else bool), dict(loss=loss, l2=1.0, offset=X[:, 0] / 2)
    run = fit(layout(X), Y, **options)
    assert_optimal(run, X, Y, **options)
    assert_allclose(np.asarray(run.predict(layout(X), offset=X[:, 1])), run.predict(X, offset=X[:, 1]), atol=1e-12)


@pytest.mark.parametrize("solver", [fit, fastgd.normal_equation])
def test_a_categorical_column(solver):
    (X, Y), levels = problem(3000, 1, 4), np.arange(3000) % 3
    frame = pd.DataFrame(dict(x=X[:, 0], level=pd.Categorical(levels)))
    run, design = solver(frame, Y), np.c_[np.ones(3000), X, levels == 1, levels == 2]
    expected = np.linalg.lstsq(design, Y)[0]
    assert_allclose(run.theta, np.insert(expected.T, 2, 0.0, axis=1), atol=1e-12)
    assert_allclose(run.predict(frame), design @ expected, atol=1e-12)


def test_each_target_has_its_own_covariance():
    X, Y = problem(50, 2, 3)
    run, A = fit(X, Y, covariance="model"), np.c_[np.ones(50), X]
    variances = np.linalg.lstsq(A, Y)[1] / (50 - 3)
    assert_allclose(run.covariance, variances[:, None, None] * np.linalg.inv(A.T @ A))
    assert_array_equal(fastgd.Result.from_json(run.to_json()).std_error, run.std_error)


def test_bounds_and_standardised_penalties():
    X, Y = problem(2000, 6, 4)
    X, A = X * np.arange(1, 7), np.c_[np.ones(2000), X * np.arange(1, 7)]
    run, ridge = fit(X, Y, l2=400.0, standardize=True, bounds=(0, 0.1)), np.diag(20 * A.std(axis=0))
    limits = np.r_[-np.inf, [0] * 6], np.r_[np.inf, [0.1] * 6]
    expected = [lsq_linear(np.r_[A, ridge], np.r_[y, np.zeros(7)], limits, "bvls").x for y in Y.T]
    assert_allclose(run.theta, expected, atol=1e-9)


@pytest.mark.parametrize("shape", [(100, 3), TALL])
def test_a_warm_start_at_the_optimum_needs_no_step(shape):
    X, Y = problem(*shape, 4, "logistic")
    first = fit(X, Y, loss="logistic", tol=1e-14)
    again = fit(X, Y, loss="logistic", init=first.theta)
    assert again.status == "optimal"
    assert again.n_iter == 0
    assert_allclose(again.theta, first.theta, atol=1e-12)


@pytest.mark.parametrize("shape", [(100, 3), TALL])
def test_the_callback_sees_every_target_at_each_iteration(shape):
    (X, Y), states = problem(*shape, 4, "poisson"), []
    run = fit(X, Y, loss="poisson", callback=states.append)
    assert [state.iteration for state in states] == list(range(1, run.n_iter + 1))
    costs = [sum(map(Model.cost, models(X, Y, loss="poisson"), state.theta)) for state in states]
    assert_allclose(costs, run.cost_history[1:], rtol=1e-12)
    stopped = fit(X, Y, loss="poisson", callback=lambda state: state.iteration == 2)
    assert (stopped.status, stopped.n_iter, stopped.cost) == ("callback", 2, states[1].cost)
    assert_array_equal(stopped.theta, states[1].theta)


def test_one_warning_names_the_worst_column_which_spoils_no_other():
    X, Y = problem(200, 2, 3, "logistic")
    Y[:, 1:] = X > 0
    with pytest.warns(fastgd.ConvergenceWarning, match=r"y's column 'b' \(and 1 more.*separable") as caught:
        run = fit(X, pd.DataFrame(Y, columns=list("abc")), loss="logistic")
    assert (len(caught), run.status) == (1, "separated")
    assert Model(X, Y[:, 0], "logistic").gap(run.theta[0]) < 1e-10


def test_max_iter_holds_for_each_target():
    X, Y = problem(*TALL, 4, "logistic")
    with pytest.warns(fastgd.ConvergenceWarning, match="y's column 0.*after 1 iterations"):
        run = fit(X, Y, loss="logistic", max_iter=1)
    assert (run.status, run.n_iter) == ("max_iter", 1)


def with_value(array, index, value):
    array = array.copy()
    array[index] = value
    return array


X0, Y0 = problem(10_000, 60, 3, "logistic")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(y=with_value(Y0, (7, 2), np.nan)), "y has a missing value .* row 7, column 2"),
        (
            dict(y=pd.DataFrame(with_value(Y0, (7, 1), 3), columns=list("abc")), loss="logistic"),
            "3 at row 7, column 'b'",
        ),
        (dict(X=da.from_array(X0, 4000), y=with_value(Y0, (9000, 1), -1), loss="poisson"), "row 9000, column 1"),
        (dict(y=with_value(Y0, (7, 1), 1e200)), "y's column 1 is too large"),
        (dict(X=with_value(X0, (9001, 5), np.inf)), "X has an infinite value at row 9001, column 5"),
        (dict(y=Y0[1:]), "10000 rows but y has 9999"),
        (dict(y=Y0[..., None]), r"\(10000, 3, 1\)"),
        (dict(offset=Y0[:, :2]), r"offset must be \(10000, 3\)"),
        (dict(init=np.zeros(61)), r"init must have shape \(3, 61\)"),
        (dict(loss="softmax"), "3 columns.*logistic"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        fit(**dict(X=X0, y=Y0) | changes)


@pytest.mark.parametrize(
    "solver",
    [fastgd.gradient_descent, fastgd.fit_path, lambda X, Y: fastgd.fit_groups(X, Y, Y[:, 0]), GLMRegressorCV().fit],
    ids=["gradient_descent", "fit_path", "fit_groups", "GLMRegressorCV"],
)
def test_what_cannot_serve_many_targets_names_what_can(solver):
    with pytest.raises(ValueError, match=r"3 columns.*(fit, normal_equation or GLMRegressor|MultiOutputRegressor)"):
        solver(X0, Y0)


def test_the_regressor_matches_ridge_and_warm_starts():
    X, Y = problem(100, 3, 4)
    ours, theirs = GLMRegressor(l2=2.0, warm_start=True).fit(X, pd.DataFrame(Y)), Ridge(2.0).fit(X, Y)
    assert_allclose(ours.coef_, theirs.coef_)
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert ours.fit(X, Y.tolist()).n_iter_ == 0

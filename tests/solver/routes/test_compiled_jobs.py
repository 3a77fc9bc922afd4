"""The compiled solver beyond one small smooth fit: L1, bounds, classes, samples, float32, paths, folds and groups."""

import math
import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from optima import assert_least, compiled, generally
from penalised import Penalised
from reference import LOSSES, SCALAR_LOSSES, Model

import fastgd
from fastgd._solver.routes import compiled as route
from fastgd._solver.search.loop import Search


@pytest.fixture
def alone():
    with mock.patch.object(Search, "__init__", side_effect=AssertionError("the compiled route gave up")):
        yield


@given(
    st.sampled_from(SCALAR_LOSSES),
    st.integers(1, 20),
    st.sampled_from([(3.0, 0.0), (0.5, 2.0), (0.0, 1.0)]),
    st.sampled_from([(None, None), (0, None), (-0.1, 0.2), (0.05, 1)]),
    st.booleans(),
)
def test_l1_and_bounds_meet_their_conditions_exactly(loss, n, penalties, bounds, standardize):
    model = Penalised.random(
        130, n, loss, n, True, l1=penalties[0], l2=penalties[1], bounds=bounds, standardize=standardize
    )
    assert model.violation(compiled(model).theta) < 1e-10


@pytest.mark.parametrize("penalty", [dict(l2=0.0), dict(l2=2.0), dict(l2=0.0, l1=3.0)])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("shape", [(200, 3), (5000, 20)])
def test_softmax(penalty, fit_intercept, shape):
    model = Model.random(*shape, "softmax", fit_intercept=fit_intercept, **penalty)
    run, other = compiled(model), model.solve(generally, tol=1e-14)
    assert_least(run, other.cost)
    assert run.cost == pytest.approx(model.cost(run.theta), rel=1e-12)
    assert_allclose(run.theta, other.theta, atol=1e-4)


@pytest.mark.parametrize("loss", SCALAR_LOSSES)
@pytest.mark.parametrize("l2", [0.0, 1.0])
@pytest.mark.parametrize(("shape", "order"), [((30_001, 3), "C"), ((6007, 40), "F"), ((900, 70), "C")])
def test_the_middle_sizes_are_proven_on_any_number_of_threads(loss, l2, shape, order):
    model = Model.random(*shape, loss, extras=True, l2=l2)
    X = np.asarray(model.X, order=order)
    run = compiled(model, X)
    assert abs(model.gap(run.theta)) < 1e-10
    assert run.cost == pytest.approx(model.cost(run.theta), rel=1e-12)
    assert_array_equal(compiled(model, X, n_threads=1).theta, run.theta)


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
@pytest.mark.parametrize("order", "CF")
def test_rows_that_are_packed_afresh_for_each_pass(loss, order, monkeypatch):
    monkeypatch.setattr(route, "RESIDENT_VALUES", 100)
    model = Model.random(5003, 21, loss, extras=True)
    assert abs(model.gap(compiled(model, np.asarray(model.X, order=order)).theta)) < 1e-10


@pytest.mark.numerics
@pytest.mark.parametrize("trouble", ["nearly collinear", "huge", "sorted", "rare"])
def test_what_defeats_float32_or_a_sample_is_still_solved(trouble):
    model = Model.random(8000, 20, "logistic", l2=0.0)
    if trouble == "nearly collinear":
        model.X[:, 1] = model.X[:, 0] + 1e-4 * model.X[:, 1]
    elif trouble == "huge":
        model.X[:, 1] *= 1e25
    elif trouble == "sorted":
        model.X, model.y = model.X[model.y.argsort()], np.sort(model.y)
    else:
        model.X[:, 1], model.y[100:104] = 0, [0, 1, 1, 1]
        model.X[100:104, 1] = 1
    assert abs(model.gap(compiled(model).theta)) < 1e-10


@pytest.mark.numerics
@pytest.mark.parametrize("noise", [1.0, 1e-3, 1e-7])
def test_least_squares_keeps_its_digits_as_the_fit_becomes_exact(noise):
    model = Penalised.random(3000, 30)
    model.y = model.X @ np.arange(30) + noise * model.y
    path = fastgd.fit_path(model.X, model.y, penalties=np.geomspace(1, 1e-9, 10) * noise)
    for run in (compiled(model), *path[::3]):
        model.l1 = run.l1
        assert run.cost == pytest.approx(model.cost(run.theta.astype(np.longdouble)), rel=1e-11 / noise**0.6)
        assert model.violation(run.theta) < 1e-11


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
def test_a_path_and_its_folds_need_no_other_solver(loss, l1_ratio):
    model = Penalised.random(300, 5, loss, extras=loss != "softmax", standardize=True, penalty_weights=[1, 1, 2, 1, 3])
    rows, options = np.arange(300), dict(model.path_options, penalties=6, l1_ratio=l1_ratio)
    with mock.patch.object(Search, "__init__", side_effect=AssertionError("the compiled route gave up")):
        path = fastgd.fit_path(model.X, model.y, cv=[(rows[rows % 3 > 0], rows[::3])], **options)
    assert_allclose(path.penalties, fastgd.fit_path(model.X, model.y, callback=lambda _: False, **options).penalties)
    for run, held_out in zip(path, path.cv_cost[0], strict=True):
        model.l1, model.l2 = run.l1, run.l2
        assert model.violation(run.theta) < 2e-5  # √(2·tol·cost)
        assert run.cost == pytest.approx(model.cost(run.theta), rel=1e-12)
        train = model.rows(rows % 3 > 0)
        train.l1, train.l2 = (each * train.weights.sum() / model.weights.sum() for each in (run.l1, run.l2))
        assert held_out == pytest.approx(model.rows(rows[::3]).mean_loss(train.solve(generally).theta), rel=1e-4)


@pytest.mark.usefixtures("alone")
def test_a_path_in_many_calls_is_the_same_path(monkeypatch):
    model = Model.random(400, 6, "logistic")
    whole = fastgd.fit_path(model.X, model.y, loss="logistic", penalties=12, cv=3)
    monkeypatch.setattr(route, "_CALL_VALUES", 30_000)
    parts = fastgd.fit_path(model.X, model.y, loss="logistic", penalties=12, cv=3)
    assert_array_equal(parts.penalties, whole.penalties)
    assert_allclose([run.cost for run in parts], [run.cost for run in whole], rtol=2e-10)
    assert_allclose(parts.cv_cost, whole.cv_cost, rtol=1e-4)
    assert [run.l1 for run in parts] == list(parts.penalties)


def test_results_that_are_made_on_first_use_behave_as_a_tuple():
    model = Model.random(60, 3)
    path = fastgd.fit_path(model.X, model.y, penalties=[9, 3, 1, 0])
    assert (path[-2] is path[2], path.index(path[1]), [run.l1 for run in path[::-2]]) == (True, 1, [0, 3])
    assert_array_equal(pickle.loads(pickle.dumps(path)).theta, path.theta)
    with pytest.raises(IndexError):
        path[4]


@pytest.mark.parametrize("options", [dict(l1=1.0), dict(l2=1.0, bounds=(0, None)), dict(loss="softmax", l2=1.0)])
def test_each_group_is_its_own_fit_whichever_thread_takes_it(options, alone):
    model, options = Model.random(6000, 4, options.get("loss", "logistic")), dict(loss="logistic") | options
    labels = np.random.default_rng(0).integers(0, 60, 6000)
    fits = fastgd.fit_groups(model.X, model.y, labels, **options)
    assert_array_equal(fits.theta, fastgd.fit_groups(model.X, model.y, labels, n_threads=1, **options).theta)
    for label in (0, 31, 59):
        assert_allclose(
            fits[label].theta,
            fastgd.fit(model.X[labels == label], model.y[labels == label], **options).theta,
            atol=1e-12,
        )


@pytest.mark.numerics
@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize(("share", "solve"), [(0.1, compiled), (0.9, lambda model, X: model.solve(fastgd.fit, X))])
def test_partial_separation_is_proven_and_named(loss, share, solve):
    model = Model.random(200, 3, loss, l2=0.0)
    is_marked = np.random.default_rng(0).random(200) < share
    model.X[:, 1], model.y[is_marked] = is_marked, 0
    with pytest.warns(fastgd.ConvergenceWarning, match="by column 'b',"):
        run = solve(model, pd.DataFrame(model.X, columns=list("abc")))
    rest = Model(model.X[~is_marked][:, ::2], model.y[~is_marked], loss)
    assert run.status == "separated"
    assert run.cost * 200 == pytest.approx(rest.solve(generally).cost * len(rest.y), rel=1e-8)


@pytest.mark.numerics
@pytest.mark.parametrize("size", [1e6, 1e12, 1e30])
@pytest.mark.parametrize("shape", [(100, 2), (5000, 20)])
def test_an_outlier_that_vanishes_is_not_a_separation_and_excuses_no_error(size, shape):
    model = Model.random(*shape, "logistic", l2=0.0)
    rest = Model(model.X[1:], model.y[1:], "logistic").solve(generally)
    model.X[0], model.y[0] = 0.0, 1
    model.X[0, 0] = math.copysign(size, rest.coef[0])
    assert_least(model.solve(fastgd.fit), rest.cost * (shape[0] - 1) / shape[0])


@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax"])
@pytest.mark.parametrize("shape", [(5, 1), (131, 17), (2050, 9), (700, 65)])
@pytest.mark.parametrize("l1", [0.0, 0.5])
def test_scratch_memory_is_neither_trusted_nor_overrun(loss, shape, l1):
    """Pointers escape Numba's bounds check, so the memory is filled with rubbish, and has a margin on each side."""
    model, blocks = Model.random(*shape, loss, l1=l1, l2=1.0), []
    model.y[:3] = [0, 1, 2 if loss == "softmax" else 0]

    def fenced(size):
        blocks.append(np.full(size + 2000, np.nan))
        return blocks[-1][1000:-1000]

    expected = compiled(model).theta
    with mock.patch.object(route, "np", mock.Mock(wraps=np, empty=fenced, r_=np.r_)):
        assert_array_equal(compiled(model).theta, expected)
    [block] = blocks
    assert np.isnan(np.r_[block[:1000], block[-1000:]]).all()

"""Penalties, folds and targets that share each pass reach the optima that they would reach alone."""

from dataclasses import replace
from unittest import mock

import dask.array as da
import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from optima import least_cost
from penalised import Penalised

from fastgd import Tweedie, fit, fit_path
from fastgd._solver import cost_model
from fastgd._solver.routes import joint
from fastgd._solver.routes.choose import choose
from fastgd._solver.search.joint import JointSearch

ROWS, PENALTIES = 12_000, np.geomspace(300, 3, 5)
HALVES = [(np.arange(ROWS) % 2 == k, np.arange(ROWS) % 2 != k) for k in range(2)]


@pytest.fixture(autouse=True)
def proofs(monkeypatch):
    """Makes the route worth taking on small data. Lists whether it proved each model that it was given."""
    proven, solve = [], joint._solve

    def recorded(*arguments, **options):
        found = solve(*arguments, **options)
        proven.extend(np.isfinite(found[0].gaps))
        return found

    monkeypatch.setattr(cost_model, "saved_by_joint_passes", lambda *_: 1.0)
    monkeypatch.setattr(cost_model, "SMALL", 0.0)
    monkeypatch.setattr(joint, "_solve", recorded)
    return proven


def path_of(model, X=None, penalties=PENALTIES, **options):
    return fit_path(model.X if X is None else X, model.y, penalties=penalties, **model.path_options | options)


def under(model, strength, l1_ratio):
    return replace(model, l1=strength * l1_ratio, l2=strength * (1 - l1_ratio))


def assert_each_is_optimal(model, path, l1_ratio):
    for strength, run in zip(path.penalties, path, strict=True):
        own = under(model, strength, l1_ratio)
        assert run.status == "optimal"
        assert run.cost == pytest.approx(own.cost(run.theta), rel=1e-12)
        assert run.cost <= least_cost(own) * (1 + 2e-10)


def held_out(model, folds, l1_ratio):
    def cost(train, test, strength):
        own = under(model.rows(train), strength * model.weights[train].sum() / model.weights.sum(), l1_ratio)
        return model.rows(test).mean_loss(own.solve(fit, tol=1e-13).theta)

    return [[cost(*fold, strength) for strength in PENALTIES] for fold in folds]


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("loss", ["logistic", "poisson", "gamma", Tweedie(1.4)], ids=str)
def test_a_path_and_its_folds(proofs, loss, l1_ratio):
    model = Penalised.random(ROWS, 5, loss)
    path = path_of(model, l1_ratio=l1_ratio, cv=HALVES)
    assert proofs == [True] * 15
    assert_each_is_optimal(model, path, l1_ratio)
    assert_allclose(path.cv_cost, held_out(model, HALVES, l1_ratio), rtol=1e-6)


@settings(max_examples=12)
@given(
    st.integers(0, 10**6),
    st.sampled_from([0, 0.3, 1]),
    st.fixed_dictionaries(
        {},
        optional=dict(
            extras=st.just(True),
            fit_intercept=st.just(False),
            standardize=st.just(True),
            penalty_weights=st.just(np.array([0, 1, 5, 0.2])),
            bounds=st.sampled_from([(0, None), (-0.1, 0.2)]),
        ),
    ),
    st.sampled_from([np.ascontiguousarray, np.asfortranarray]),
)
def test_with_any_options(proofs, seed, l1_ratio, options, form):
    model = Penalised.random(ROWS, 4, "logistic", seed, **options)
    path = path_of(model, form(model.X), l1_ratio=l1_ratio, cv=HALVES)
    assert proofs[-15:] == [True] * 15
    assert_each_is_optimal(model, path, l1_ratio)
    assert_allclose(path.cv_cost, held_out(model, HALVES, l1_ratio), rtol=1e-6)


def test_folds_may_repeat_rows_and_outnumber_a_batch(proofs):
    model, rng = Penalised.random(ROWS, 3, "logistic"), np.random.default_rng(0)
    folds = [(rng.integers(ROWS - 500, size=ROWS), np.arange(ROWS - 500, ROWS)) for _ in range(9)]
    assert_allclose(path_of(model, cv=folds).cv_cost, held_out(model, folds, 1), rtol=1e-6)
    assert proofs == [True] * 50


@pytest.mark.parametrize("trouble", ["twins", "a rare column", "a column of zeros", "huge test rows"])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_fold_learns_nothing_from_its_test_rows(proofs, trouble, l1_ratio):
    model, (train, test) = Penalised.random(ROWS, 4, "logistic"), HALVES[0]
    if trouble == "twins":
        model.X[train, 3] = model.X[train, 0]
    elif trouble == "huge test rows":
        model.X[np.flatnonzero(test)[:3]] *= 1e6
    else:
        model.X[np.flatnonzero(train)[3 * (trouble == "a rare column") :], 0] = 0.0
    path = path_of(model, l1_ratio=l1_ratio, cv=HALVES[:1], tol=1e-13)
    assert proofs
    assert_allclose(path.cv_cost, held_out(model, HALVES[:1], l1_ratio), rtol=1e-5)


@pytest.mark.filterwarnings("ignore::fastgd.ConvergenceWarning")
def test_an_unpenalised_column_that_separates_is_never_optimal(proofs):
    model = Penalised.random(ROWS, 4, "logistic", penalty_weights=np.array([0, 1, 1, 1]))
    model.X[:, 0] = (np.arange(ROWS) < 600) * model.y
    assert {run.status for run in path_of(model)} == {"separated"}
    assert not any(proofs)


@pytest.mark.parametrize("row", range(3))
def test_an_outlier_that_overflows_at_the_samples_optimum(row):
    model = Penalised.random(ROWS, 3, "gamma")
    model.X[row] = -1e5 * model.optimum()[1:]
    for strength, run in zip(PENALTIES, path_of(model), strict=True):
        assert run.cost == pytest.approx(under(model, strength, 1).solve(fit).cost, rel=2e-10)


def test_a_search_that_claims_too_much_is_not_believed(monkeypatch, proofs):
    descend = JointSearch.descend
    monkeypatch.setattr(JointSearch, "descend", lambda self, share: descend(self, 1e-3))
    monkeypatch.setattr(joint, "_ATTEMPTS", 1)
    monkeypatch.setattr(joint, "_MOST_MOVE", np.inf)
    model = Penalised.random(ROWS, 5, "logistic")
    assert_each_is_optimal(model, path_of(model, penalties=np.geomspace(900, 1, 12)), 1)
    assert not all(proofs)


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_many_targets(proofs, loss, is_warm):
    model = Penalised.random(20_000, 4, loss, extras=True)
    Y = np.column_stack([np.where(np.arange(20_000) % 5 == k, model.y[::-1], model.y) for k in range(5)])
    init = fit(model.X, Y, **model.options, tol=1e-3).theta if is_warm else None
    with mock.patch("fastgd._fitting.many_targets.choose", lambda job: joint.Joint(choose(job), choose)):
        run = fit(model.X, Y, **model.options, init=init)
    assert proofs == [True] * 5
    for y, theta in zip(Y.T, run.theta, strict=True):
        assert replace(model, y=y).gap(theta) < 2e-10


@pytest.mark.slow
def test_dask_gives_the_same(proofs):
    model = Penalised.random(ROWS, 4, "poisson", extras=True)
    path = path_of(model, da.from_array(model.X, chunks=(5000, -1)), l1_ratio=0.5, cv=HALVES)
    assert proofs == [True] * 15
    assert_each_is_optimal(model, path, 0.5)
    assert_allclose(path.cv_cost, held_out(model, HALVES, 0.5), rtol=1e-6)


def test_the_threads_change_nothing(proofs):
    model = Penalised.random(4 * ROWS, 12, "logistic")
    one, every = (path_of(model, cv=3, n_threads=count) for count in (1, numba.config.NUMBA_NUM_THREADS))
    assert proofs == [True] * 40
    assert_array_equal(one.theta, every.theta)
    assert_array_equal(one.cv_cost, every.cv_cost)

"""Wide paths, which the compiled solver takes in stretches on a few columns."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from penalised import Penalised

import fastgd
from fastgd._fitting import screened_path
from fastgd._solver.routes import choose, working_set


@pytest.fixture
def screened(monkeypatch):
    """The statuses of the fits that were solved this way."""
    statuses, solve_first = [], screened_path.solve_first

    def watched(*arguments):
        for outcome in solve_first(*arguments):
            statuses.append(outcome.status)
            yield outcome

    monkeypatch.setattr(screened_path, "solve_first", watched)
    return statuses


def assert_optimal(model, l1_ratio=1.0, **options):
    path = fastgd.fit_path(model.X, model.y, l1_ratio=l1_ratio, tol=1e-13, **model.path_options, **options)
    for penalty, run in zip(path.penalties, path, strict=True):
        here = replace(model, l1=penalty * l1_ratio, l2=penalty * (1 - l1_ratio))
        assert run.status == "optimal"
        assert here.violation(run.theta) < 2e-6 * max(1.0, run.cost) ** 0.5
        assert run.cost == pytest.approx(here.cost(run.theta), rel=1e-9)
    return path


@given(
    st.sampled_from(["squared", "logistic", fastgd.Huber(1.0)]), st.sampled_from([1.0, 0.5]), st.integers(2, 30),
    st.booleans(), st.booleans(), st.sampled_from([(None, None), (0, None), (-0.05, 0.1)]), st.integers(0, 99),
)  # fmt: skip
def test_every_column_meets_its_condition(loss, l1_ratio, count, fit_intercept, standardize, bounds, seed):
    weights = np.random.default_rng(seed).uniform(0.5, 2, 300) * (np.arange(300) > 0)
    options = dict(fit_intercept=fit_intercept, standardize=standardize, bounds=bounds, penalty_weights=weights)
    assert_optimal(Penalised.random(50, 300, loss, extras=True, seed=seed, **options), l1_ratio, penalties=count)


def test_the_check_finds_columns_that_the_screen_left_out(screened, monkeypatch):
    monkeypatch.setattr(screened_path, "_NEAR", 0.0)
    path = assert_optimal(Penalised.random(80, 400, "logistic"), penalties=30)
    assert screened == ["optimal"] * 30
    assert not path[0].coef.any()


def test_the_general_solver_goes_on_once_the_columns_are_too_many(screened, monkeypatch):
    monkeypatch.setattr(choose, "_MAX_SCREENED_PRODUCTS", 30 * 30 * 110)
    assert_optimal(Penalised.random(80, 400, "logistic", extras=True), penalties=30)
    assert 0 < len(screened) < 30


def test_a_loss_of_unbounded_curvature_is_not_screened(screened):
    assert_optimal(Penalised.random(50, 300, "poisson"), penalties=5)
    assert not screened


def test_a_fold_with_tied_columns_is_solved_as_fit_would(screened):
    model = Penalised.random(60, 300, "logistic")
    train, test = np.arange(40), np.arange(40, 60)
    model.X[train, 150:] = model.X[train, :150]
    path = fastgd.fit_path(model.X, model.y, loss="logistic", penalties=6, cv=[(train, test)])
    alone = [fastgd.fit(model.X[train], model.y[train], loss="logistic", l1=each * 2 / 3) for each in path.penalties]
    assert "open" in screened
    assert_allclose(path.cv_cost[0], [model.rows(test).mean_loss(run.theta) for run in alone], rtol=1e-4)


def test_a_column_whose_margin_exceeds_its_penalty_is_taken_in():
    model = Penalised.random(60, 300, "logistic", bounds=(0, None))
    model.X[:, 0] = -1e9 * (model.y + model.X[:, 0] / 10) / 10 ** np.linspace(0, 9, 60)
    assert_optimal(model, penalties=5)


def test_a_path_keeps_its_working_set_past_a_quarter_of_the_columns(monkeypatch):
    """In place, each penalty would read the whole of X at every step."""
    monkeypatch.setattr(choose, "_MAX_SCREENED_PRODUCTS", 0)
    monkeypatch.setattr(working_set, "_FEW_ELEMENTS", 0)
    path = assert_optimal(Penalised.random(300, 400, "logistic"), penalties=40)
    assert np.count_nonzero(path[-1].coef) > 100
    assert max(run.n_passes for run in list(path)[-10:]) <= 3

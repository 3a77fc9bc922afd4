"""Factors of many levels: alone, nested and crossed."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from reference import LOSSES, SCALAR_LOSSES
from tables import one_hot, table

import fastgd
from fastgd._matrices.categorical import Coded
from fastgd._matrices.sparse import Sparse
from fastgd._solver import cost_model
from fastgd._solver.routes.newton import Elimination, Newton


@pytest.fixture
def eliminations(monkeypatch):
    """The status of each run of that route, without its fallback."""
    statuses = []
    monkeypatch.setattr(
        Elimination, "run", lambda self, search: statuses.append(Newton.run(self, search)) or statuses[-1]
    )
    return statuses


@pytest.mark.parametrize("loss", SCALAR_LOSSES)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_one_large_factor_is_eliminated(loss, fit_intercept, eliminations):
    frame, model = table(3000, (0, 5, 700, 0), loss, extras=True, fit_intercept=fit_intercept)
    assert abs(model.gradient(model.solve(fastgd.fit, frame).theta)).max() < 1e-5
    assert eliminations == ["optimal"]


@pytest.mark.numerics
def test_columns_that_the_levels_explain_need_no_penalty(eliminations):
    frame, model = table(3000, (0, 500))
    codes = frame["c1"].cat.codes
    run = fastgd.fit(frame.assign(nested=pd.Categorical(codes % 7), trait=np.sin(codes * 1.0), same=5), model.y)
    assert eliminations == ["optimal"]
    assert run.cost == pytest.approx(model.cost(np.linalg.lstsq(model.design, model.y)[0]), rel=1e-10)
    assert run.coef[-1] == 0


@pytest.mark.numerics
def test_a_column_that_the_complement_cannot_resolve_is_still_fitted():
    frame, model = table(2000, (0, 500))
    trait = np.sin(frame["c1"].cat.codes * 1.0)
    run = fastgd.fit(frame.assign(c0=trait + 1e-7 * frame["c0"]), model.y)
    assert run.status == "optimal"
    assert run.cost == pytest.approx(fastgd.fit(frame, model.y).cost, rel=1e-7)


@pytest.mark.numerics
@pytest.mark.parametrize("level", [0, 3], ids=["the reference", "another"])
def test_a_level_without_events_is_separated(level):
    frame, model = table(3000, (0, 500), "poisson")
    y = np.where(frame["c1"] == level, 0.0, model.y + 1)
    with pytest.warns(fastgd.ConvergenceWarning, match=r"separable.*c1\["):
        assert fastgd.fit(frame, y, loss="poisson").status == "separated"


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
def test_crossed_factors_take_few_iterations_without_a_hessian(loss, monkeypatch):
    monkeypatch.setattr(cost_model, "ALWAYS_FITS", 0)
    frame, model = table(8000, (300, 200, 0), loss, extras=True)
    run = model.solve(fastgd.fit, frame)
    assert run.status == "optimal"
    assert run.n_iter < (40 if loss == "softmax" else 25)
    assert run.cost == pytest.approx(model.solve(fastgd.fit, scipy.sparse.csr_array(2 * model.X), l2=4 * model.l2).cost)


@pytest.mark.slow
def test_more_levels_than_16_bits_can_number():
    rng, m = np.random.default_rng(0), 300_000
    codes, y = rng.permutation(m) % 70_000, rng.normal(size=m)
    run = fastgd.fit(pd.DataFrame({"id": pd.Categorical(codes)}), y)
    assert run.status == "optimal"
    assert_allclose(run.intercept + run.coef, np.bincount(codes, y) / np.bincount(codes), atol=1e-7)


def test_one_hot_runs_in_a_sparse_matrix_are_found():
    frame, model = table(20_000, (40, 0, 6, 3), "logistic", l2=1.0)
    X = np.column_stack([one_hot(frame)[:, 1:-1], np.ones(20_000)])  # some rows now have no level
    compact = Sparse.of(scipy.sparse.csr_array(X)).compact(None)
    assert isinstance(compact, Coded)
    assert np.array_equal(compact.dense_rows(np.arange(20_000)), X)
    run = model.solve(fastgd.fit, scipy.sparse.csr_array(X))
    assert abs(replace(model, X=X).gradient(run.theta)).max() < 1e-5
    assert run.coef[-1] == 0
    X[77, 39] = np.nan
    with pytest.raises(ValueError, match="row 77, column 39"):
        model.solve(fastgd.fit, scipy.sparse.csr_array(X))

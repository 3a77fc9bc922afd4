"""The row-space route, for wide problems under a ridge."""

from dataclasses import replace

import numpy as np
import pytest
from optima import assert_least, by_route, least_cost
from penalised import Penalised
from reference import LOSSES

from fastgd import fit
from fastgd._solver.routes import row_space
from fastgd._solver.routes.choose import choose
from fastgd._solver.routes.row_space import RowSpace


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("basis", [row_space._CholeskyBasis, row_space._QRBasis], ids=["Cholesky", "QR"])
@pytest.mark.parametrize("spared", [0, 2])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_row_space_in_each_basis(monkeypatch, loss, basis, spared, fit_intercept):
    factors = np.r_[np.zeros(spared), np.linspace(0.5, 4, 120 - spared)]
    model = Penalised.random(50, 120, loss, extras=True, l2=20.0, penalty_weights=factors, fit_intercept=fit_intercept)
    model.X[1], model.sample_weight[5] = model.X[0], 0
    best = model.optimum()
    if basis is row_space._QRBasis:
        monkeypatch.setattr(row_space._CholeskyBasis, "dual_error", lambda *_: np.inf)
    for init in (None, 0.9 * best):
        run, route = by_route(model, RowSpace(choose), init=init)
        assert (type(route.basis), route.fallback) == (basis, None)
        assert_least(run, model.cost(best))
        assert model.cost(run.theta) == pytest.approx(model.cost(best), rel=1e-10)


@pytest.mark.numerics
def test_the_row_space_turns_to_qr_where_cholesky_has_lost_the_small_features():
    model = Penalised.random(30, 120, l2=1.0)
    model.X[:, :3] *= 1e9
    run, route = by_route(model)
    assert type(route.basis) is row_space._QRBasis
    spared = replace(model, X=model.X / np.r_[[1e9] * 3, [1] * 117], penalty_weights=np.arange(120) >= 3)
    assert_least(run, least_cost(spared))


def test_an_overflow_in_a_pool_thread_is_an_error_and_no_warning():
    X = np.random.default_rng(0).normal(size=(200, 8000))
    X[3, 5000] = 1e200
    with pytest.raises(ValueError, match="too large"):
        fit(X, X[:, 0], l2=1.0)

"""The sampled route, for tall data."""

import numpy as np
from optima import assert_least
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import fastgd
from fastgd._solver.routes import sampled


def test_rare_columns_get_a_second_hessian_which_saves_passes(monkeypatch):
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((260_000, 24)) < np.geomspace(0.3, 0.001, 24))
    y = rng.random(len(X)) < expit(X @ (rng.choice([-1, 1], 24) * np.geomspace(0.5, 5, 24)))
    run = fastgd.fit(X, y, loss="logistic", l2=1.0)
    oracle = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y)
    z = oracle.decision_function(X)
    assert_least(run, (np.logaddexp(0, z) - y * z).mean() + np.square(oracle.coef_).sum() / 2 / len(y))
    monkeypatch.setattr(sampled, "_SLOWEST_PACE", np.inf)
    assert run.n_passes < fastgd.fit(X, y, loss="logistic", l2=1.0).n_passes

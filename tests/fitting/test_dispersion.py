"""`NegativeBinomial("estimate")`."""

import dask.array as da
import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import Model
from scipy import optimize, stats
from tables import table

import fastgd
from fastgd import NegativeBinomial, fit
from fastgd.estimators import GLMRegressor

ESTIMATE = NegativeBinomial("estimate")
MODEL = Model.random(400, 2, NegativeBinomial(0.5), extras=True, l2=0.0)


def best_dispersion(y, mean, weights=1.0):
    def cost(place):
        return -(weights * stats.nbinom.logpmf(y, np.exp(-place), 1 / (1 + np.exp(place) * mean))).sum()

    return np.exp(optimize.minimize_scalar(cost, bounds=(-12, 8), options=dict(xatol=1e-9)).x)


def test_it_is_statsmodels_maximum_likelihood():
    run = fit(MODEL.X, MODEL.y, loss=ESTIMATE, offset=MODEL.offset, covariance="model")
    theirs = sm.NegativeBinomial(MODEL.y, MODEL.design, offset=MODEL.offset).fit(
        method="bfgs", gtol=1e-10, disp=False, maxiter=500
    )
    assert_allclose([*run.theta, run.loss.dispersion], theirs.params, rtol=1e-5)
    assert_allclose(
        [run.statistics[key] for key in ("rank", "log_likelihood", "aic", "bic")],
        [3, theirs.llf, theirs.aic, theirs.bic],
    )
    known = fit(MODEL.X, MODEL.y, loss=run.loss, offset=MODEL.offset, covariance="model")
    assert_array_equal([run.theta, run.std_error], [known.theta, known.std_error])


@given(st.floats(-3, 3), st.floats(0, 8), st.sampled_from([{}, dict(l2=30.0), dict(l1=5.0)]), st.integers(0, 99))
def test_neither_the_dispersion_nor_theta_can_do_better(place, level, penalty, seed):
    rng, X, size = np.random.default_rng(seed), MODEL.X, np.exp(-place)
    y = rng.negative_binomial(size, size / (size + np.exp(2 + level + X[:, 0] / 2)))
    run = fit(X, y, loss=ESTIMATE, sample_weight=MODEL.weights, **penalty)
    assert run.status == "optimal"
    assert run.loss.dispersion == pytest.approx(best_dispersion(y, run.predict(X), MODEL.weights), rel=1e-4)


def test_dask_absorbed_effects_and_the_estimator_agree():
    frame, model = table(400, [5, 0], NegativeBinomial(0.5))
    plain, dummies = fit(frame, model.y, loss=ESTIMATE), model.X[:, 1:]
    others = [
        fit(da.from_array(dummies, (150, -1)), model.y, loss=ESTIMATE),
        fit(frame, model.y, loss=ESTIMATE, absorb="c0", covariance="robust"),
        GLMRegressor(loss=ESTIMATE).fit(frame, model.y).result_,
    ]
    assert_allclose(
        [[run.loss.dispersion, run.coef[-1]] for run in others],
        [[plain.loss.dispersion, plain.coef[-1]]] * 3,
        rtol=1e-5,
    )


def test_counts_that_are_not_over_dispersed_get_poissons_fit_and_a_warning():
    y = np.random.default_rng(0).binomial(8, 0.5, 400)
    with pytest.warns(fastgd.ConvergenceWarning, match="not over-dispersed"):
        run = fit(MODEL.X, y, loss=ESTIMATE, covariance="model")
    poisson = fit(MODEL.X, y, loss="poisson", covariance="model")
    assert_allclose([*run.theta, run.statistics["aic"]], [*poisson.theta, poisson.statistics["aic"] + 2], rtol=1e-6)


def test_a_search_that_is_cut_short_or_has_no_end_is_not_optimal():
    with pytest.warns(fastgd.ConvergenceWarning, match="dispersion has not converged"):
        assert not fit(MODEL.X, MODEL.y, loss=ESTIMATE, max_iter=0).converged
    with pytest.warns(fastgd.ConvergenceWarning, match="separable"):
        assert not fit(MODEL.X, 0 * MODEL.y, loss=ESTIMATE).converged


def test_a_callback_sees_only_the_last_fit():
    states = []
    run = fit(MODEL.X, MODEL.y, loss=ESTIMATE, callback=states.append)
    assert [state.iteration for state in states] == list(range(1, run.n_iter + 1))


def test_other_entries_refuse_it_by_name():
    X, y = MODEL.X, MODEL.y
    for entry, extra in ((fastgd.fit_path, ()), (fastgd.gradient_descent, ()), (fastgd.fit_groups, (y > 0,))):
        with pytest.raises(ValueError, match=r"only fit.*NegativeBinomial\('estimate'\)"):
            entry(X, y, *extra, loss=ESTIMATE)
    with pytest.raises(ValueError, match="one target"):
        fit(X, np.c_[y, y], loss=ESTIMATE)
    with pytest.raises(TypeError, match="or 'estimate', not 'auto'"):
        NegativeBinomial("auto")

"""`predict_interval` and `wald_test`."""

import dataclasses

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from families import FAMILIES
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import Model
from scipy import stats
from tables import table

import fastgd
from fastgd import Tweedie, fit

M = 200
CLUSTERS = np.random.default_rng(1).integers(0, 20, (M, 2))
REQUESTS = [dict(covariance="model"), dict(covariance="robust"), dict(covariance="robust", clusters=CLUSTERS[:, 0])]
quietly = pytest.mark.filterwarnings("ignore::fastgd.ConvergenceWarning")


@pytest.mark.parametrize("loss", FAMILIES, ids=str)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_intervals_and_tests_are_those_of_statsmodels(loss, fit_intercept):
    model = Model.random(M, 3, loss, extras=True, l2=0.0, sample_weight=None, fit_intercept=fit_intercept)
    run, use_t = model.solve(fit, covariance="model"), loss in ("squared", "gamma", Tweedie(1.4))
    theirs = sm.GLM(model.y, model.design, FAMILIES[loss], model.offset).fit(tol=1e-14, use_t=use_t)
    quantile = stats.t.ppf(0.95, theirs.df_resid) if use_t else stats.norm.ppf(0.95)
    scores = theirs.get_prediction(model.design, offset=model.offset, which="linear")
    expected = [FAMILIES[loss].link.inverse(scores.predicted + sign * quantile * scores.se) for sign in (-1, 1)]
    assert_allclose(run.predict_interval(model.X, level=0.9, offset=model.offset), expected, atol=1e-6)
    test = theirs.wald_test(np.eye(3 + fit_intercept)[-2:], use_f=use_t, scalar=True)
    assert_allclose(run.wald_test("x3", "x2", "x3"), [test.statistic, 2, test.pvalue], rtol=1e-4)


def test_the_interval_of_an_observation_is_statsmodels():
    model = Model.random(M, 3)
    theirs = sm.OLS(model.y, model.design).fit().get_prediction(model.design).conf_int(obs=True)
    assert_allclose(model.solve(fit, covariance="model").predict_interval(model.X, kind="observation"), theirs.T)


@pytest.mark.parametrize("request_", REQUESTS, ids=["model", "robust", "clustered"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_categories_give_what_their_dummies_do(request_, fit_intercept):
    frame, model = table(M, [4, 0, 3], "poisson", fit_intercept=fit_intercept)
    dummies = np.delete(model.X, [0, 5] if fit_intercept else [5], axis=1)
    run, plain = model.solve(fit, frame, **request_), model.solve(fit, dummies, **request_)
    assert_allclose(run.predict_interval(frame[["c2", "c0", "c1"]]), plain.predict_interval(dummies), rtol=1e-6)
    assert_allclose(run.wald_test("c2"), plain.wald_test(*plain.coef_names[-2:]), rtol=1e-6)
    assert run.wald_test("c0").df == 4 - fit_intercept
    assert_allclose(run.wald_test("c0[2]").p_value, run.summary().rows[2 + fit_intercept]["p_value"])


@pytest.mark.parametrize("request_", [*REQUESTS[:2], dict(covariance="robust", clusters=np.arange(3000) % 700)])
def test_beside_hundreds_of_levels_and_a_collinear_column(request_):
    frame, model = table(3000, [300, 0, 3])
    frame = frame.assign(c1=frame.c1 + 1e7, twice=2 * (frame.c1 + 1e7))
    run, plain = fit(frame, model.y, **request_), fit(np.delete(model.X, [0, 301], axis=1), model.y, **request_)
    assert_allclose(
        run.predict_interval(frame), plain.predict_interval(np.delete(model.X, [0, 301], axis=1)), atol=1e-6
    )
    assert np.isnan(run.predict_interval(frame.assign(twice=frame.twice + 1))).all()


@given(st.sampled_from([0.0, 1e3, 1e9]), st.sampled_from(REQUESTS), st.integers(0, 99))
def test_the_origin_does_not_matter(shift, request_, seed):
    model = Model.random(M, 2, "logistic", seed)
    X = (model.X + shift) - shift
    expected = model.solve(fit, X, **request_).predict_interval(X)
    assert_allclose(model.solve(fit, X + shift, **request_).predict_interval(X + shift), expected, atol=1e-6)


def test_an_older_result_refuses_where_its_covariance_would_cancel():
    model = Model.random(M, 2)
    older = dataclasses.replace(model.solve(fit, model.X + 1e9, covariance="model"), _supplements=None)
    with pytest.raises(ValueError, match="fit again"):
        older.predict_interval(model.X + 1e9)


@pytest.mark.parametrize("seed", range(4))
def test_two_way_clusters_give_the_interval_of_the_published_covariance(seed):
    model = Model.random(M, 8, seed=seed)
    model.X += 2
    run = model.solve(fit, covariance="robust", clusters=CLUSTERS % 4)
    assert np.linalg.eigvalsh(run.covariance)[0] < 1e-12  # so some were negative
    half = stats.t.ppf(0.975, 3) * np.sqrt(np.vecdot(model.design @ run.covariance, model.design))
    assert_allclose(run.predict_interval(model.X), run.predict(model.X) + np.outer([-1, 1], half))


@quietly
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_only_a_mean_that_the_data_determines_has_an_interval(form):
    model = Model.random(M, 2)
    X = np.c_[model.X, model.X @ [1, 2], np.zeros(M), np.full(M, 5.0), np.zeros((M, 30))]
    run, plain = fit(form(X), model.y, covariance="robust"), model.solve(fit, covariance="robust")
    assert_allclose(run.predict_interval(form(X)), plain.predict_interval(model.X))
    moved = X[:3] + 0.01 * np.eye(35)[2:5]
    assert np.isnan(run.predict_interval(form(moved))).all()
    assert np.isnan(run.wald_test("x1").statistic)
    assert_allclose(fastgd.Result.from_json(run.to_json()).predict_interval(X), plain.predict_interval(model.X))


@quietly
def test_a_separated_level_has_no_interval_and_the_others_keep_theirs():
    frame, model = table(M, [3, 0], "poisson")
    is_gone = (frame.c0 == 0).to_numpy()
    run = fit(frame, model.y * ~is_gone, loss="poisson", covariance="model")
    rest = fit(frame[~is_gone], model.y[~is_gone], loss="poisson", covariance="model")
    ends = np.array(run.predict_interval(frame))
    assert np.isnan(ends[:, is_gone]).all()
    assert_allclose(ends[:, ~is_gone], rest.predict_interval(frame[~is_gone]), rtol=1e-4)


def test_dask_gives_lazy_intervals():
    frame, model = table(M, [3, 0], "gamma")
    run, numbers = model.solve(fit, frame, covariance="model"), model.solve(fit, model.X[:, 1:], covariance="model")
    for fitted, X, lazy in (
        (run, frame, dd.from_pandas(frame, 3)),
        (numbers, model.X[:, 1:], da.from_array(model.X[:, 1:], 64)),
    ):
        assert_allclose([end.compute() for end in fitted.predict_interval(lazy)], fitted.predict_interval(X))


def test_many_targets_each_get_their_own():
    model = Model.random(M, 2)
    Y = np.c_[model.y, 3 * model.y[::-1]]
    run, alone = fit(model.X, Y, covariance="model"), fit(model.X, Y[:, 1], covariance="model")
    assert_allclose(
        np.array(run.predict_interval(model.X, kind="observation"))[..., 1],
        alone.predict_interval(model.X, kind="observation"),
    )
    statistic, df, p_value = run.wald_test("x1", "intercept")
    assert_allclose([statistic[1], df, p_value[1]], alone.wald_test("x1", "intercept"))


def test_under_softmax_a_name_stands_for_every_class():
    model = Model.random(M, 2, "softmax")
    theirs = sm.MNLogit(model.y, model.design).fit(disp=False)
    test = theirs.wald_test(np.eye(6)[[1, 4]], scalar=True)
    assert_allclose(model.solve(fit, covariance="model").wald_test("x1"), [test.statistic, 2, test.pvalue], rtol=1e-6)


def test_too_few_clusters_cannot_test_many_coefficients():
    run = Model.random(M, 3).solve(fit, covariance="robust", clusters=np.arange(M) % 3)
    assert_array_equal(np.isnan([run.wald_test(*run.coef_names[:count]).p_value for count in (2, 3)]), [False, True])


def test_a_falling_hypothesis_keeps_the_ends_in_order():
    model, loss = Model.random(M, 2), fastgd.Loss(lambda z, y: ((z - y) ** 2, 2 * (z - y)), hypothesis=lambda z: -z)
    lower, upper = fit(model.X, model.y, loss=loss, covariance="robust").predict_interval(model.X)
    assert (lower < upper).all()


def test_what_cannot_be_done_is_refused_by_name():
    frame, model = table(M, [3, 0], "poisson")
    run, absorbed = (model.solve(fit, frame, covariance="model", **extra) for extra in ({}, dict(absorb="c0")))
    softmax, unseen = Model.random(M, 2, "softmax"), pd.DataFrame({"c0": [7], "c1": [0.0]})
    for call, message in [
        (lambda: model.solve(fit, frame).predict_interval(frame), "predict_interval needs a covariance"),
        (lambda: model.solve(fit, frame).wald_test("c0"), "wald_test needs a covariance"),
        (lambda: softmax.solve(fit, covariance="model").predict_interval(softmax.X), "softmax"),
        (lambda: absorbed.predict_interval(frame), "absorb"),
        (lambda: absorbed.wald_test("c0"), "'c0' is absorbed"),
        (lambda: run.predict_interval(frame, kind="observation"), "least squares alone"),
        (lambda: run.predict_interval(frame, level=95), "level"),
        (lambda: run.predict_interval(unseen), "level 7"),
        (lambda: run.wald_test("age"), "'age' is not in the model"),
        (lambda: run.wald_test("c0[0]"), "reference"),
        (lambda: run.wald_test(["c0", "c1"]), "argument of its own"),
        (lambda: run.wald_test(), "at least one"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    assert_allclose(run.predict_interval(unseen, unseen="zero"), run.predict_interval(unseen.assign(c0=0)))

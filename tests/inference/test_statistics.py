"""`Result.statistics` and residuals, against statsmodels."""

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
from scipy import optimize, special
from tables import table

import fastgd
from fastgd import Huber, Tweedie, fit

M = 200
EVERY_FAMILY = FAMILIES | {Tweedie(power): sm.families.Tweedie(var_power=power) for power in (1, 1.1, 1.9, 2)}
WEIGHTS = {None: None, "frequency": "freq_weights", "precision": "var_weights"}
KINDS = ("deviance", "pearson", "response")


def of_glm(theirs):
    rank = theirs.df_model + 1
    values = theirs.df_resid + rank, rank, theirs.df_resid, theirs.deviance, theirs.null_deviance
    return *values, 1 - theirs.deviance / theirs.null_deviance, theirs.scale, theirs.llf, theirs.aic, theirs.bic_llf


def problem(loss, weight_type, has_offset, **fields):
    model = Model.random(M, 3, "gamma" if loss == Tweedie(2) else loss, extras=True, l2=0.0, **fields)
    model.loss, model.offset = loss, model.offset if has_offset else None
    model.sample_weight = model.sample_weight if weight_type else None
    return model


@pytest.mark.parametrize("loss", EVERY_FAMILY, ids=str)
@pytest.mark.parametrize("weight_type", WEIGHTS)
@pytest.mark.parametrize("has_offset", [False, True])
def test_the_statistics_and_residuals_are_those_of_statsmodels(loss, weight_type, has_offset):
    model = problem(loss, weight_type, has_offset)
    run = model.solve(fit, covariance="model", weight_type=weight_type)
    weights = {WEIGHTS[weight_type]: model.weights} if weight_type else {}
    theirs = sm.GLM(model.y, model.design, EVERY_FAMILY[loss], model.offset, **weights).fit(tol=1e-14)
    assert_allclose(list(run.statistics.values()), of_glm(theirs), rtol=1e-6)

    rows = dict(sample_weight=model.sample_weight, offset=model.offset)
    deviance, pearson, response = (run.residuals(model.X, model.y, kind=kind, **rows) for kind in KINDS)
    copies = np.sqrt(model.weights) if weight_type == "frequency" else 1.0  # statsmodels gives those of one copy
    assert_allclose([deviance / copies, pearson / copies], [theirs.resid_deviance, theirs.resid_pearson], atol=1e-5)
    assert_allclose(response, theirs.resid_response, atol=1e-5)
    assert_allclose(
        [deviance @ deviance, pearson @ pearson], [run.statistics["deviance"], theirs.pearson_chi2], rtol=1e-6
    )


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_least_squares_is_statsmodels_wls(fit_intercept):
    model = problem("squared", "precision", False, fit_intercept=fit_intercept)
    found = model.solve(fit, covariance="robust", weight_type="precision").statistics
    theirs = sm.WLS(model.y, model.design, model.weights).fit()
    keys = "residual_df", "r_squared", "dispersion", "log_likelihood", "aic", "bic"
    expected = theirs.df_resid, theirs.rsquared, theirs.scale, theirs.llf, theirs.aic, theirs.bic
    assert_allclose([found[key] for key in keys], expected)


@pytest.mark.parametrize("loss", ["logistic", "probit"])
def test_shares_with_precision_weights_are_binomial_counts(loss):
    rng, X = np.random.default_rng(0), Model.random(M, 2).X
    trials = rng.integers(1, 300, M)
    wins = rng.binomial(trials, special.expit(2 * X[:, 0]))
    run = fit(X, wins / trials, loss=loss, sample_weight=trials, weight_type="precision", covariance="model")
    theirs = sm.GLM(np.c_[wins, trials - wins], sm.add_constant(X), FAMILIES[loss]).fit(tol=1e-14)
    assert_allclose(list(run.statistics.values()), of_glm(theirs), rtol=1e-7)
    assert_allclose(run.residuals(X, wins / trials, sample_weight=trials), theirs.resid_deviance, atol=1e-6)


@pytest.mark.parametrize("weight_type", WEIGHTS)
def test_softmax_is_statsmodels_mnlogit_on_the_repeated_rows(weight_type):
    model = Model.random(M, 2, "softmax")
    copies = np.arange(M) % 3 if weight_type else np.ones(M, int)
    run = model.solve(fit, covariance="model", sample_weight=copies if weight_type else None, weight_type=weight_type)
    theirs = sm.MNLogit(model.y.repeat(copies), model.design.repeat(copies, axis=0)).fit(disp=False)
    rows = np.count_nonzero(copies) if weight_type == "precision" else copies.sum()
    expected = rows, 6, rows - 6, -2 * theirs.llf, -2 * theirs.llnull, theirs.prsquared, 1, theirs.llf, theirs.aic
    assert_allclose(list(run.statistics.values()), [*expected, theirs.bic + 6 * np.log(rows / copies.sum())], rtol=1e-6)

    p, chosen = run.predict(model.X), np.eye(3)[model.y.astype(int)]
    deviance, pearson, response = (run.residuals(model.X, model.y, kind=kind, sample_weight=copies) for kind in KINDS)
    assert_allclose(deviance @ deviance, -2 * theirs.llf)
    assert_allclose([response, pearson], [chosen - p, (chosen - p) * np.sqrt(copies[:, None] / p)], atol=1e-12)


@pytest.mark.parametrize("loss", ["softmax", Huber(0.7)], ids=str)
def test_a_null_model_that_has_no_closed_form(loss):
    model = Model.random(M, 2, loss, extras=True, l2=0.0)
    null = Model(model.X[:, :0], model.y, loss, sample_weight=model.sample_weight, offset=model.offset)
    least = optimize.minimize(lambda theta: null.cost(theta.reshape(null.zeros().shape)), null.zeros().ravel()).fun
    found = model.solve(fit, covariance="robust", weight_type="frequency").statistics
    assert found["null_deviance"] == pytest.approx(2 * least * model.weights.sum(), rel=1e-8)


def test_what_a_loss_does_not_define_is_nan():
    model, own = Model.random(M, 2), fastgd.Loss(lambda z, y: ((z - y) ** 2, 2 * (z - y)))
    huber, custom = (fit(model.X, model.y, loss=loss, covariance="robust") for loss in (Huber(), own))
    for run, defined in ((huber, 6), (custom, 3)):
        assert_array_equal(np.isnan(list(run.statistics.values())), np.arange(10) >= defined)
        assert "AIC" not in str(run.summary())
        assert_allclose(run.residuals(model.X, model.y, kind="response"), model.y - run.predict(model.X))
    assert np.square(huber.residuals(model.X, model.y)).sum() == pytest.approx(2 * M * huber.cost)
    with pytest.raises(ValueError, match="no pearson residuals: pass kind='deviance' or 'response'"):
        huber.residuals(model.X, model.y, kind="pearson")
    with pytest.raises(ValueError, match="no deviance residuals: pass kind='response'"):
        custom.residuals(model.X, model.y)


@pytest.mark.filterwarnings("ignore::fastgd.ConvergenceWarning")
@pytest.mark.parametrize(
    ("loss", "value"), [("squared", 0.1), ("gamma", 1.1), ("poisson", 0), ("logistic", 1), ("probit", 0.3)]
)
def test_a_constant_y_has_nothing_to_explain(loss, value):
    X, y = Model.random(M, 2).X, np.full(M, value)
    for run in (
        fit(X, y, loss=loss, covariance="model"),
        fastgd.fit_groups(X, y, np.arange(M) % 2, loss=loss, covariance="model")[0],
    ):
        assert run.statistics["null_deviance"] == 0
        assert np.isnan(run.statistics["r_squared"])


@pytest.mark.parametrize("power", [1.02, 1.3, 1.7, 1.98])
def test_tweedies_density_sums_to_one_and_is_interpolated_faithfully(power):
    family, y = fastgd._losses.family_of(Tweedie(power)), np.geomspace(1e-12, 60, 200_001)
    logs = family.saturated_likelihood(y, np.full(len(y), 3.0))
    assert_allclose(logs[::1000], family.saturated_likelihood(y[::1000], np.full(201, 3.0)), atol=1e-9)
    density = np.exp(logs - 3 * family.losses(np.zeros((1, len(y))), y))
    assert np.trapezoid(density, y) + np.exp(-3 / (2 - power)) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("loss", ["poisson", Tweedie(1.4), "softmax"], ids=str)
@pytest.mark.parametrize("form", ["sparse", "dask", "dask frame"])
def test_every_form_of_x_gives_the_same(loss, form):
    frame, model = table(M, [0, 3, 0], loss, extras=True, l2=0.0)
    options, rows = (
        dict(covariance="robust", weight_type="precision"),
        dict(sample_weight=model.weights, offset=model.offset),
    )
    dense = np.delete(model.X, 1, axis=1)
    X = {
        "sparse": scipy.sparse.csr_array(dense),
        "dask": da.from_array(dense, (70, -1)),
        "dask frame": dd.from_pandas(frame, 3),
    }[form]
    run, plain = model.solve(fit, X, **options), model.solve(fit, dense, **options)
    assert_allclose(list(run.statistics.values()), list(plain.statistics.values()), rtol=1e-7)
    assert_allclose(run.residuals(X, model.y, **rows), plain.residuals(dense, model.y, **rows), atol=1e-6)


def test_on_dask_the_null_model_does_not_read_x():
    model, reads = Model.random(M, 2, "gamma", extras=True, l2=0.0), []
    X = da.from_array(model.X, (M, -1)).map_blocks(lambda block: reads.append(1) or block, meta=model.X[:0])
    data = fastgd._data.load(X, model.y, "gamma", offset=model.offset)
    reads.clear()
    values = fastgd._inference.statistics.of_fit(data, True, False, 3, fastgd._inference.statistics.Misfit(1.0, 1.0))
    assert np.isfinite(values).all()
    assert not reads


def test_many_targets_get_arrays():
    model = Model.random(M, 2, "poisson")
    Y, offset = np.c_[model.y, model.y[::-1]], model.X[:, ::-1] ** 2 / 9
    run = fit(model.X, Y, loss="poisson", offset=offset, covariance="model")
    for k in range(2):
        alone = fit(model.X, Y[:, k], loss="poisson", offset=offset[:, k], covariance="model")
        assert_allclose([values[k] for values in run.statistics.values()], list(alone.statistics.values()))
        assert_allclose(
            run.residuals(model.X, Y, offset=offset)[:, k], alone.residuals(model.X, Y[:, k], offset=offset[:, k])
        )
    assert str(run.summary()).splitlines()[-1].startswith("output 1: dispersion 1, log-likelihood")
    with pytest.raises(ValueError, match="y has 1 columns, but the model was fitted to 2"):
        run.residuals(model.X, model.y, offset=offset)


@pytest.mark.parametrize("loss", ["squared", "poisson", "probit"])
def test_absorbed_effects_count_as_their_columns_would(loss):
    frame, model = table(M, [0, 5, 0, 4], loss)
    frame = frame.astype({"c1": int})
    frame.loc[0, "c1"] = 99  # alone in its level
    run = fit(frame, model.y, loss=loss, absorb=["c1", "c3"], covariance="model")
    kept = frame[1:].astype({"c1": "category"})
    plain = fit(kept, model.y[1:], loss=loss, covariance="model")
    assert_allclose(list(run.statistics.values()), list(plain.statistics.values()), rtol=1e-7)
    assert_allclose(run.residuals(frame, model.y), np.r_[np.nan, plain.residuals(kept, model.y[1:])], atol=1e-5)


def test_a_row_without_weight_may_have_any_level_but_another_may_not():
    frame, y, weights = pd.DataFrame({"g": pd.Categorical(list("aabbc"))}), [1.0, 2, 3, 5, 9], [1, 1, 1, 1, 0]
    run = fit(frame, y, sample_weight=weights)
    assert_allclose(run.residuals(frame, y, sample_weight=weights), [-0.5, 0.5, -1, 1, 0])
    assert np.isnan(run.residuals(frame, y, sample_weight=weights, kind="response")[-1])
    with pytest.raises(ValueError, match="level 'c'"):
        run.residuals(frame, y)


@pytest.mark.parametrize(
    ("loss", "y", "options", "message"),
    [
        ("poisson", [1, -1, 2], {}, "y is -1 at row 1"),
        ("poisson", [1, np.nan, 2], {}, "missing value"),
        ("poisson", [1, 2], {}, "3 rows but y has 2"),
        ("poisson", [1, 1, 2], dict(kind="working"), "'deviance', 'pearson', 'response'"),
        ("poisson", [1, 1, 2], dict(sample_weight=[1, -1, 1]), "cannot be negative"),
        ("softmax", [0, 1, 3], {}, "class 3"),
    ],
)
def test_a_mistake_in_residuals_is_named(loss, y, options, message):
    model = Model.random(M, 2, loss)
    with pytest.raises(ValueError, match=message):
        model.solve(fit).residuals(model.X[:3], y, **options)


@given(st.sampled_from(list(FAMILIES)), st.integers(0, 999))
def test_a_frequency_weight_is_that_many_rows(loss, seed):
    model, copies = Model.random(80, 2, loss, seed), np.random.default_rng(seed).integers(0, 4, 80)
    run = model.solve(fit, covariance="model", sample_weight=copies, weight_type="frequency")
    repeated = fit(model.X.repeat(copies, axis=0), model.y.repeat(copies), loss=loss, covariance="model")
    assert_allclose(list(run.statistics.values()), list(repeated.statistics.values()), rtol=1e-8)


def test_the_statistics_are_read_only_and_come_only_with_a_covariance():
    model = Model.random(M, 2)
    found = model.solve(fit, covariance="model").statistics
    assert [type(value) for value in found.values()] == [int] * 3 + [float] * 7
    with pytest.raises(TypeError):
        found["aic"] = 0
    assert model.solve(fit).statistics is None

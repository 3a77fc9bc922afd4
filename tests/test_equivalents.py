"""What the manual says of other libraries, checked against them.

The guide's table is in test_estimators.py, and statsmodels' model errors and `WLS` in inference/test_covariance.py.
"""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from reference import Model
from scipy.stats import norm
from sklearn import config_context
from sklearn import linear_model as sk
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import d2_tweedie_score, make_scorer, mean_tweedie_deviance
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import StandardScaler

from fastgd import NegativeBinomial, Tweedie, fit, fit_path
from fastgd.estimators import GLMClassifier, GLMRegressor

M = 200
WEIGHTS = np.random.default_rng(1).uniform(0.2, 3, M)
CLUSTERS = np.arange(M) % 20
FOLDS = list(KFold(4).split(range(M)))
LAMBDAS = np.geomspace(0.3, 0.002, 30)
TIGHT = dict(tol=1e-12, max_iter=100_000)


def unscaled(loss="squared", n=5):
    """Neither the features nor a numeric y have a mean of 0 or a variance of 1, which would hide a difference."""
    model = Model.random(M, n, loss)
    noise = np.random.default_rng(2).normal(size=M)
    return model.X * np.geomspace(0.5, 3, n) + 1, 5 + 3 * (model.y + noise) if loss == "squared" else model.y


def best_penalty(path):
    assert 0 < path.index(path.best) < len(path) - 1
    return path.penalties[path.index(path.best)]


# scikit-learn


@pytest.mark.parametrize("weights", [np.ones(M), WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(("rival", "l1_ratio"), [(sk.LassoCV(), 1.0), (sk.ElasticNetCV(l1_ratio=0.4), 0.4)], ids=str)
def test_lasso_cv_and_elastic_net_cv_choose_as_we_do(rival, l1_ratio, weights):
    X, y = unscaled(n=20)
    alphas, m = 10 * LAMBDAS, weights.sum()
    rival.set_params(alphas=alphas, cv=FOLDS, **TIGHT).fit(X, y, sample_weight=weights)
    path = fit_path(X, y, penalties=alphas * m, l1_ratio=l1_ratio, cv=FOLDS, sample_weight=weights)
    assert_allclose(2 * path.cv_cost, rival.mse_path_.T, rtol=1e-6)
    assert best_penalty(path) == pytest.approx(rival.alpha_ * m)
    assert_allclose(path.best.coef, rival.coef_, atol=1e-6)


def test_a_lasso_path_is_ours_at_m_times_its_alphas():
    X, y = unscaled()
    alphas, coef, _ = sk.lasso_path(X, y, alphas=LAMBDAS, **TIGHT)
    assert_allclose(fit_path(X, y, penalties=alphas * M, fit_intercept=False).theta, coef.T, atol=1e-6)


@pytest.mark.filterwarnings("ignore::FutureWarning")  # of defaults that do not matter here
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_ridge_cv_and_logistic_regression_cv_keep_the_penalty_whole_in_each_fold(loss):
    X, y = unscaled(loss, n=10)
    grid = 3000 * 0.75 ** np.arange(30)  # each step is (k − 1)/k
    if loss == "squared":
        rival = sk.RidgeCV(alphas=grid, cv=FOLDS, scoring="neg_mean_squared_error").fit(X, y)
    else:
        rival = sk.LogisticRegressionCV(cv=FOLDS, scoring="neg_log_loss", solver="newton-cholesky", **TIGHT)
        rival.set_params(**dict(alphas=grid) if "alphas" in rival.get_params() else dict(Cs=1 / grid)).fit(X, y)
    chosen = np.ravel(rival.alpha_ if hasattr(rival, "alpha_") else 1 / rival.C_)[0]
    path = fit_path(X, y, loss=loss, penalties=grid, l1_ratio=0.0, cv=FOLDS, tol=1e-14)
    assert best_penalty(path) == pytest.approx(chosen * 4 / 3)
    assert_allclose(path[np.abs(grid - chosen).argmin()].coef, rival.coef_.squeeze(), atol=1e-6)


def test_ridge_cv_takes_a_whole_number_for_a_penalty_and_not_a_count():
    X, y = unscaled()
    assert_allclose(fit(X, y, l2=7).coef, sk.RidgeCV(alphas=7).fit(X, y).coef_)


def test_standardize_is_a_standard_scaler_and_a_lower_bound_of_0_is_positive():
    X, y = unscaled()
    scaler = StandardScaler().fit(X, sample_weight=WEIGHTS)
    rival = sk.Lasso(0.1, positive=True, **TIGHT).fit(scaler.transform(X), y, WEIGHTS)
    options = dict(l1=0.1 * WEIGHTS.sum(), sample_weight=WEIGHTS, standardize=True)
    assert fit(X, y, **options).coef.min() < 0
    assert_allclose(fit(X, y, bounds=(0, None), **options).coef, rival.coef_ / scaler.scale_, atol=1e-7)


def test_liblinear_penalises_the_intercept():
    X, y = unscaled("logistic")
    rival = sk.LogisticRegression(solver="liblinear", **TIGHT).fit(X, y)
    ours = fit(np.c_[np.ones(M), X], y, loss="logistic", l2=1.0, fit_intercept=False)
    assert_allclose(ours.theta, np.r_[rival.intercept_, rival.coef_[0]], atol=1e-6)


def test_logistic_regression_gives_our_digits_only_below_its_default_tol():
    X, y = unscaled("logistic", n=20)
    ours = GLMClassifier().fit(X, y)
    loose, tight = sk.LogisticRegression().fit(X, y), sk.LogisticRegression(**TIGHT).fit(X, y)
    assert np.abs(tight.coef_ - ours.coef_).max() < 1e-5 < np.abs(loose.coef_ - ours.coef_).max()
    assert ours.score(X, y) == tight.score(X, y)


def test_softmax_under_l1_alone_has_logistic_regressions_probabilities():
    model = Model.random(M, 4, "softmax")
    rival = sk.LogisticRegression(l1_ratio=1.0, solver="saga", random_state=0, **TIGHT)
    rival.set_params(**dict(penalty="elasticnet") if rival.get_params().get("penalty") == "l2" else {})
    expected = rival.fit(model.X, model.y).predict_proba(model.X)
    assert_allclose(fit(model.X, model.y, loss="softmax", l1=1.0).predict(model.X), expected, atol=1e-6)


def test_select_from_model_has_the_threshold_that_it_has_for_lasso():
    X, y = unscaled()
    ours, theirs = (SelectFromModel(each).fit(X, y) for each in (GLMRegressor(l1=0.1 * M), sk.Lasso(0.1)))
    assert ours.threshold_ == theirs.threshold_ == 1e-5


@pytest.mark.parametrize(
    ("rival", "loss", "power"),
    [
        (sk.PoissonRegressor(), "poisson", 1),
        (sk.TweedieRegressor(power=1.4), Tweedie(1.4), 1.4),
        (sk.GammaRegressor(), "gamma", 2),
    ],
    ids=str,
)
def test_their_regressors_score_by_the_deviance_that_our_loss_halves(rival, loss, power):
    X, y = unscaled(loss)
    ours = fit(X, y, loss=loss)
    rival.set_params(alpha=0, solver="newton-cholesky", **TIGHT).fit(X, y)
    assert d2_tweedie_score(y, ours.predict(X), power=power) == pytest.approx(rival.score(X, y))
    assert 2 * ours.cost == pytest.approx(mean_tweedie_deviance(y, rival.predict(X), power=power))


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), (Tweedie(1.4), 1.4)], ids=str)
def test_a_search_over_weighted_rates_scores_the_model_with_an_offset(loss, power):
    X, y = unscaled(loss)
    rates, weights, offset = y / WEIGHTS, WEIGHTS ** (2 - power), np.log(WEIGHTS)
    with config_context(enable_metadata_routing=True):
        regressor = GLMRegressor(loss=loss).set_fit_request(sample_weight=True)
        d2 = make_scorer(d2_tweedie_score, power=power).set_score_request(sample_weight=True)
        search = GridSearchCV(regressor, {"l2": [5.0]}, scoring=d2, cv=FOLDS).fit(X, rates, sample_weight=weights)
    scores = []
    for train, test in FOLDS:
        predicted = fit(X[train], y[train], loss=loss, l2=5.0, offset=offset[train]).predict(X[test], offset=0)
        scores.append(d2_tweedie_score(rates[test], predicted, sample_weight=weights[test], power=power))
    assert search.best_score_ == pytest.approx(np.mean(scores))


# statsmodels

CANONICAL = {"squared": sm.families.Gaussian(), "logistic": sm.families.Binomial(), "poisson": sm.families.Poisson()}
OTHER_LINKS = {
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    Tweedie(1.4): sm.families.Tweedie(var_power=1.4),
    NegativeBinomial(0.5): sm.families.NegativeBinomial(alpha=0.5),
}


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize("loss", CANONICAL)
@pytest.mark.parametrize(("weight_type", "their_name"), [("frequency", "freq_weights"), ("precision", "var_weights")])
def test_the_sandwiches_of_glm_differ_only_in_their_factors(loss, weight_type, their_name):
    X, y = unscaled(loss)
    weights = np.ceil(WEIGHTS)
    N, k = weights.sum() if weight_type == "frequency" else M, 6
    glm = sm.GLM(y, sm.add_constant(X), CANONICAL[loss], **{their_name: weights})
    options = dict(loss=loss, sample_weight=weights, weight_type=weight_type, covariance="robust")
    assert_allclose(fit(X, y, **options).covariance, glm.fit(cov_type="HC1").cov_params() * N / (N - k), rtol=1e-5)
    theirs = glm.fit(cov_type="cluster", cov_kwds=dict(groups=CLUSTERS)).cov_params() / ((M - 1) / (M - k))
    assert_allclose(fit(X, y, clusters=CLUSTERS, **options).covariance, theirs * (N - 1) / (N - k), rtol=1e-5)


@pytest.mark.parametrize("loss", OTHER_LINKS, ids=str)
def test_the_sandwich_of_glm_has_the_observed_hessian_where_ours_has_the_expected(loss):
    X, y = unscaled(loss)
    ours, glm = fit(X, y, loss=loss, covariance="robust"), sm.GLM(y, sm.add_constant(X), OTHER_LINKS[loss])
    theirs = glm.fit(cov_type="HC1", tol=1e-14)
    observed, expected = (glm.hessian(theirs.params, scale=1.0, observed=each) for each in (True, False))
    swap = np.linalg.solve(expected, observed)
    assert np.abs(swap - np.eye(6)).max() > 0.01
    assert_allclose(ours.covariance, swap @ theirs.cov_params() @ swap.T * M / (M - 6), rtol=1e-4)
    assert 2 * M * ours.cost == pytest.approx(theirs.deviance)


@pytest.mark.parametrize(("rival", "cov_type", "kind"), [(sm.GLM, "nonrobust", "model"), (sm.WLS, "HC1", "robust")])
def test_statsmodels_tests_by_the_normal_unless_asked_for_t(rival, cov_type, kind):
    X, y = unscaled()
    ours, rival = pd.DataFrame(fit(X, y, covariance=kind).summary().rows), rival(y, sm.add_constant(X))
    assert_allclose(2 * norm.sf(ours["statistic"].abs()), rival.fit(cov_type=cov_type).pvalues, rtol=1e-6)
    assert_allclose(ours["p_value"], rival.fit(cov_type=cov_type, use_t=True).pvalues, rtol=1e-6)


def test_tweedie_at_a_power_of_1_is_quasi_poisson():
    X, y = unscaled(NegativeBinomial(0.5))
    ours = fit(X, y, loss=Tweedie(1), covariance="model")
    theirs = sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit(scale="X2", tol=1e-14)
    assert_allclose(np.c_[ours.theta, ours.std_error], np.c_[theirs.params, theirs.bse], rtol=1e-6)


def test_shares_with_precision_weights_are_grouped_binomial_data():
    rng = np.random.default_rng(0)
    X, trials = rng.normal(size=(M, 2)), rng.integers(20, 31, M)
    successes = rng.binomial(trials, norm.cdf(X @ [0.4, -0.2] + rng.normal(0, 0.3, M)))
    glm = sm.GLM(np.c_[successes, trials - successes], sm.add_constant(X), sm.families.Binomial())

    def errors(kind, weight_type):
        options = dict(sample_weight=trials, weight_type=weight_type, covariance=kind)
        return fit(X, successes / trials, loss="logistic", **options).std_error

    assert_allclose(errors("model", "precision"), glm.fit().bse, rtol=1e-5)
    assert_allclose(errors("robust", "precision"), glm.fit(cov_type="HC1").bse * np.sqrt(M / (M - 3)), rtol=1e-5)
    assert_allclose(errors("robust", "precision") / errors("robust", "frequency"), np.sqrt(25), rtol=0.05)


def test_pairs_give_the_interaction_of_a_formula():
    rng = np.random.default_rng(0)
    frame, y = pd.DataFrame({"a": rng.choice([*"pqr"], M), "b": rng.choice([*"wxyz"], M)}), rng.poisson(3, M)
    theirs = smf.glm("y ~ a * b", frame.assign(y=y), family=sm.families.Poisson()).fit(tol=1e-14)
    pairs = "a[T." + frame["a"] + "]:b[T." + frame["b"] + "]"
    alone = fit(pairs.astype("category").to_frame("pair"), y, loss="poisson", covariance="model")
    assert (np.isfinite(alone.std_error).sum(), 2 * M * alone.cost) == (12, pytest.approx(theirs.deviance))

    pairs[(frame["a"] == "p") | (frame["b"] == "w")] = ""
    beside = fit(frame.assign(pair=pairs).astype("category"), y, loss="poisson", covariance="model")
    names = ["Intercept", "a[T.q]", "a[T.r]", "b[T.x]", "b[T.y]", "b[T.z]", *beside.categories["pair"][1:]]
    ours = np.c_[beside.theta, beside.std_error][np.isfinite(beside.std_error)]
    assert_allclose(ours, np.c_[theirs.params[names], theirs.bse[names]], atol=1e-7)


# glmnet


def glmnet_path(X, y, loss="squared", weights=None, factors=None, **options):
    """Its λ, and a θ with an intercept for each."""
    glmnet = pytest.importorskip("glmnet")
    model = glmnet.ElasticNet if loss == "squared" else glmnet.LogitNet
    model = model(n_splits=0, tol=1e-20, **options).fit(X, y, sample_weight=weights, relative_penalties=factors)
    return model.lambda_path_, np.c_[model.intercept_path_.squeeze(), model.coef_path_.squeeze().T]


@pytest.mark.parametrize(("loss", "alpha"), [("squared", 1.0), ("logistic", 1.0), ("logistic", 0.4)])
def test_glmnets_grid_and_path_are_ours_with_standardize(loss, alpha):
    X, y = unscaled(loss)
    lambdas, theta = glmnet_path(X, y, loss, WEIGHTS, alpha=alpha, n_lambda=20)
    path = fit_path(X, y, loss=loss, sample_weight=WEIGHTS, l1_ratio=alpha, penalties=20, standardize=True, tol=1e-14)
    assert len(lambdas) > 10  # it stops once the deviance settles
    assert_allclose(path.penalties[: len(lambdas)], lambdas * WEIGHTS.sum())
    assert_allclose(path.theta[: len(lambdas)], theta, atol=1e-6)


def test_glmnets_gaussian_ridge_term_is_divided_by_the_deviation_of_y():
    X, y = unscaled()
    _, theta = glmnet_path(X, y, weights=WEIGHTS, alpha=0.4, lambda_path=np.array([0.3, 0.1]), standardize=False)
    m, sd = WEIGHTS.sum(), np.cov(y, aweights=WEIGHTS, ddof=0) ** 0.5
    assert_allclose(fit(X, y, l1=0.1 * 0.4 * m, l2=0.1 * 0.6 * m / sd, sample_weight=WEIGHTS).theta, theta[1])


def test_glmnets_penalty_factors_are_rescaled_and_its_limits_are_bounds():
    X, y = unscaled()
    factors, lower, upper = np.arange(5.0), np.full(5, -0.1), np.full(5, 0.2)
    _, theta = glmnet_path(X, y, factors=factors, lower_limits=lower, upper_limits=upper, lambda_path=LAMBDAS)
    options = dict(penalty_weights=factors / factors.mean(), bounds=(lower, upper), standardize=True)
    path = fit_path(X, y, penalties=LAMBDAS * M, **options)
    assert {-0.1, 0.2} <= set(path[-1].coef)
    assert_allclose(path.theta, theta, atol=1e-6)


def test_standardize_skips_categories_but_scales_one_hot_columns_as_glmnet_does():
    X, y = unscaled()
    levels = np.digitize(X[:, 0], [0.5, 1, 1.2])
    frame, one_hot = pd.DataFrame({"x": X[:, 4], "level": pd.Categorical(levels)}), np.c_[X[:, 4], np.eye(4)[levels]]
    options = dict(penalties=LAMBDAS * M, l1_ratio=0.5, standardize=True)
    y, scales = y / y.std(), np.r_[X[:, 4].std(), np.ones(4)]
    _, all_scaled = glmnet_path(one_hot, y, alpha=0.5, lambda_path=LAMBDAS)
    _, x_scaled = glmnet_path(one_hot / scales, y, alpha=0.5, lambda_path=LAMBDAS, standardize=False)
    assert_allclose(fit_path(frame, y, **options).theta * np.r_[1, scales], x_scaled, atol=1e-6)
    for form in (np.asarray, scipy.sparse.csr_array):
        assert_allclose(fit_path(form(one_hot), y, **options).theta, all_scaled, atol=1e-6)


def test_on_equal_folds_glmnets_least_and_one_standard_error_choices_are_ours():
    glmnet = pytest.importorskip("glmnet")
    X, y = unscaled(n=20)
    rival = glmnet.ElasticNet(n_splits=4, random_state=0, scoring="mean_squared_error", tol=1e-20).fit(X, y)
    folds = KFold(4, shuffle=True, random_state=0).split(X)
    path = fit_path(X, y, penalties=rival.lambda_path_ * M, cv=folds, standardize=True)
    assert best_penalty(path) == pytest.approx(rival.lambda_max_ * M)
    assert path.simplest is not path.best
    assert_allclose(path.simplest.coef, rival.coef_, atol=1e-6)

"""Standard errors, against statsmodels and plain NumPy."""

import contextlib
import pickle
from unittest import mock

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
from reference import MORE_LOSSES, SCALAR_LOSSES, Model
from scipy import stats
from scipy.special import softmax

import fastgd
from fastgd import Huber, NegativeBinomial, Tweedie, fit
from fastgd._inference import gradients
from fastgd._solver.subproblem.cholesky import Cholesky

M = 300
CLUSTERS = np.random.default_rng(1).integers(0, 20, M)
REQUESTS = {
    "model": dict(covariance="model"),
    "robust": dict(covariance="robust"),
    "clustered": dict(covariance="robust", clusters=CLUSTERS),
}
every_kind = pytest.mark.parametrize("kind", REQUESTS)
quietly = pytest.mark.filterwarnings("ignore::fastgd.ConvergenceWarning")


def column(run, key, level=0.95):
    return np.array([row[key] for row in run.summary(level).rows])


def sandwich(bread, scores, kind, rank):
    if kind == "model":
        return bread
    if kind == "robust":
        return bread @ scores.T @ scores @ bread * M / (M - rank)
    sums = np.eye(20)[CLUSTERS].T @ scores
    return bread @ sums.T @ sums @ bread * 20 / 19 * (M - 1) / (M - rank)


@pytest.mark.parametrize("loss", FAMILIES, ids=str)
@pytest.mark.parametrize(("weight_type", "their_name"), [("frequency", "freq_weights"), ("precision", "var_weights")])
def test_the_models_table_is_that_of_statsmodels(loss, weight_type, their_name):
    model = Model.random(M, 3, loss, extras=True, l2=0.0)
    run = model.solve(fit, covariance="model", weight_type=weight_type)
    glm = sm.GLM(model.y, model.design, FAMILIES[loss], model.offset, **{their_name: model.weights})
    theirs = glm.fit(tol=1e-14, use_t=loss in ("squared", "gamma", Tweedie(1.4)))
    assert_allclose(run.covariance, theirs.cov_params(), rtol=1e-5)
    assert_allclose(column(run, "statistic"), theirs.tvalues, rtol=1e-5)
    assert_allclose(column(run, "p_value"), theirs.pvalues, rtol=1e-4)
    assert_allclose(np.c_[column(run, "lower", 0.9), column(run, "upper", 0.9)], theirs.conf_int(0.1), atol=1e-6)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_sandwiches_of_weighted_least_squares_are_those_of_statsmodels(fit_intercept):
    model = Model.random(M, 3, extras=True, l2=0.0, offset=None, fit_intercept=fit_intercept)
    wls = sm.WLS(model.y, model.design, model.weights)
    for kind, theirs in {
        "robust": wls.fit(cov_type="HC1", use_t=True),
        "clustered": wls.fit(cov_type="cluster", cov_kwds=dict(groups=CLUSTERS), use_t=True),
    }.items():
        run = model.solve(fit, weight_type="precision", **REQUESTS[kind])
        assert_allclose(run.covariance, theirs.cov_params())
        assert_allclose(column(run, "p_value"), theirs.pvalues)


@every_kind
def test_softmax_has_the_errors_of_coefficients_that_sum_to_zero(kind):
    model = Model.random(M, 2, "softmax")
    model.X += 5
    run, A = model.solve(fit, **REQUESTS[kind]), model.design
    p = softmax(model.scores(run.theta), axis=1)
    hessian = sum(np.kron(np.diag(each) - np.outer(each, each), np.outer(a, a)) for each, a in zip(p, A, strict=True))
    scores = (model.terms(model.scores(run.theta))[1][:, :, None] * A[:, None]).reshape(M, -1)
    assert_allclose(run.covariance, sandwich(np.linalg.pinv(hessian, 1e-12), scores, kind, rank=6), atol=1e-10)
    assert_array_equal(run.std_error, np.sqrt(run.covariance.diagonal()).reshape(3, 3))
    assert list(column(run, "output")) == [0, 0, 0, 1, 1, 1, 2, 2, 2]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["robust", "clustered"])
def test_huber_and_a_users_loss_take_the_hessian(kind):
    def huber(z, y):
        slope = min(max(z - y, -0.7), 0.7)
        return slope * (z - y - slope / 2), slope

    model = Model.random(M, 2, Huber(0.7))
    for loss in (Huber(0.7), fastgd.Loss(huber)):
        run, A = model.solve(fit, loss=loss, **REQUESTS[kind]), model.design
        errors = A @ run.theta - model.y
        bread = np.linalg.inv(A.T * (abs(errors) < 0.7) @ A)
        assert_allclose(run.covariance, sandwich(bread, A * errors.clip(-0.7, 0.7)[:, None], kind, 3), rtol=1e-6)


@given(st.sampled_from([*FAMILIES, "softmax"]), st.sampled_from(list(REQUESTS)), st.integers(0, 10**6))
def test_frequency_weights_are_copies(loss, kind, seed):
    model, counts = Model.random(M, 2, loss, seed), np.r_[1, 1, 1, np.random.default_rng(seed).integers(0, 3, M - 3)]
    counts[3:][CLUSTERS[3:] == 7] = 0
    copies, options = np.arange(M).repeat(counts), REQUESTS[kind]
    weighted = model.solve(fit, sample_weight=counts, weight_type="frequency", **options)
    options = options | ({"clusters": CLUSTERS[copies]} if kind == "clustered" else {})
    copied = fit(model.X[copies], model.y[copies], loss=loss, **options)
    assert_allclose(weighted.covariance, copied.covariance, atol=1e-9)
    assert_allclose(column(weighted, "upper"), column(copied, "upper"), atol=1e-8)


@pytest.mark.slow
@every_kind
@pytest.mark.parametrize("loss", ["gamma", "softmax"])
def test_sparse_and_dask_input_agree_with_dense(loss, kind, monkeypatch):
    model, options = Model.random(M, 3, loss, extras=True, l2=0.0), dict(weight_type="precision", **REQUESTS[kind])
    model.X[model.X < 0], model.sample_weight[100:205] = 0.0, 0.0
    dense = model.solve(fit, **options).covariance
    monkeypatch.setattr(gradients, "_CLUSTER_SUMS", 50)
    for X in (scipy.sparse.csr_array(model.X), da.from_array(model.X, 100)):
        assert_allclose(model.solve(fit, X, **options).covariance, dense, atol=1e-9)


@every_kind
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_categories_have_the_errors_of_their_dummies(fit_intercept, kind):
    model, codes = Model.random(M, 1, "poisson"), np.random.default_rng(2).integers(0, [[3], [4]], (2, M))
    frame = pd.DataFrame({"a": pd.Categorical(codes[0]), "x": model.X[:, 0], "b": pd.Categorical(codes[1])})
    dummies = np.c_[np.eye(3)[codes[0]][:, int(fit_intercept) :], model.X, np.eye(4)[codes[1]][:, 1:]]
    options = dict(fit_intercept=fit_intercept, **REQUESTS[kind])
    run = model.solve(fit, frame, **options)
    known = ~np.isnan(run.std_error)
    assert list(column(run, "name")[~known]) == ["a[0]", "b[0]"][1 - fit_intercept :]
    assert_allclose(run.covariance[known][:, known], model.solve(fit, dummies, **options).covariance, atol=1e-9)


@pytest.mark.slow
def test_the_clusters_of_a_shuffled_dask_frame_stay_with_their_rows():
    model = Model.random(M, 1)
    table = pd.DataFrame({"x": model.X[:, 0], "a": pd.Categorical(np.arange(M) % 3), "y": model.y, "id": CLUSTERS})
    table["id"] = table["id"].astype(str)
    eager, lazy = (
        fit(each[["x", "a"]], each["y"], covariance="robust", clusters=each["id"])
        for each in (table, dd.from_pandas(table, npartitions=3).shuffle("y"))
    )
    assert_allclose(lazy.covariance, eager.covariance)


@pytest.mark.numerics
@every_kind
def test_an_ill_conditioned_design_keeps_its_digits(kind):
    model = Model.random(M, 2)
    change = np.array([[1, 1e3, 0], [0, 1, 1], [0, 0, 2.0**-22]])  # to a shifted column, and a near copy of it
    model.X = np.round(model.X * 2**20) / 2**20  # so that the change is exact
    back = np.linalg.inv(change)
    expected = back @ model.solve(fit, **REQUESTS[kind]).covariance @ back.T
    run = model.solve(fit, (model.design @ change)[:, 1:], **REQUESTS[kind])
    assert_allclose(run.std_error, np.sqrt(expected.diagonal()), rtol=1e-5)


@pytest.mark.numerics
@every_kind
@pytest.mark.parametrize("loss", ["squared", "softmax"])
@pytest.mark.parametrize(
    ("extra", "unknown"),
    [
        (lambda X: 1e-6 * X[:, 0] + 1e3 * X[:, 1], [1, 2, 4]),
        (lambda X: 2 * X[:, 0], [1, 4]),
        (lambda X: 1 - X[:, 2], [0, 3, 4]),
        (lambda X: np.zeros(M), [4]),
        (lambda X: np.full(M, 3.0), [0, 4]),
    ],
    ids=["sum", "copy", "complement", "zero", "constant"],
)
def test_only_what_is_collinear_loses_its_error(extra, unknown, loss, kind):
    model = Model.random(M, 3, loss)
    model.X = (model.X + 2) * [1e4, 1e-4, 1]
    plain = np.atleast_2d(model.solve(fit, **REQUESTS[kind]).std_error)
    expected = np.c_[plain, plain[:, :1]]
    expected[:, unknown] = np.nan
    with pytest.warns(match="constant column 3") if unknown == [0, 4] else contextlib.nullcontext():
        run = model.solve(fit, np.c_[model.X, extra(model.X)], **REQUESTS[kind])
    assert_allclose(np.atleast_2d(run.std_error), expected, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.numerics
@pytest.mark.parametrize("loss", ["squared", "softmax"])
@pytest.mark.parametrize("has_every_dummy", [False, True])
@given(seed=st.integers(0, 1000))
def test_any_basis_of_the_null_space_identifies_the_same_coefficients(loss, has_every_dummy, seed):
    """Twin timestamps leave the intercept determined, and must not hide a full set of dummies, which does not."""
    model, null_space = Model.random(M, 3, loss, seed=seed), Cholesky.null_space
    time, flag = 1.7e9 + np.round(100 * model.X[:, 1]), model.X[:, 2] > 0

    def rotated(factor):
        basis = null_space(factor)
        return np.linalg.qr(np.random.default_rng(seed).normal(size=(len(basis),) * 2))[0] @ basis

    with mock.patch.object(Cholesky, "null_space", rotated):
        run = model.solve(
            fit, np.c_[model.X[:, 0], time, time, flag, ~flag][:, : 4 + has_every_dummy], covariance="model"
        )
    expected = [has_every_dummy, False, True, True, has_every_dummy, True][: 5 + has_every_dummy]
    assert (np.isnan(run.std_error) == expected).all()


@pytest.mark.numerics
@quietly
@pytest.mark.parametrize("loss", ["logistic", "poisson", NegativeBinomial(0.5)], ids=str)
@pytest.mark.parametrize("m", [M, 100_000])
@pytest.mark.parametrize("is_reference", [False, True])
def test_only_what_runs_off_under_separation_loses_its_error(is_reference, m, loss):
    model, group = Model.random(m, 2, loss), np.arange(m) % 50 == 0
    run = fit(np.c_[model.X, group != is_reference], np.where(group, 0, model.y), loss=loss, covariance="model")
    rest = fit(model.X[~group], model.y[~group], loss=loss, covariance="model").std_error
    assert run.status == "separated"
    assert_allclose(run.std_error, [np.nan if is_reference else rest[0], *rest[1:], np.nan], rtol=1e-4)


@pytest.mark.numerics
@quietly
@pytest.mark.parametrize("covariance", ["model", "robust"])
@pytest.mark.parametrize(
    ("loss", "y"), [("logistic", [0, 0, 0, 1, 1]), ("softmax", [0, 0, 1, 2, 2]), ("poisson", [0] * 5)]
)
def test_complete_separation_leaves_no_error(loss, y, covariance):
    run = fit(np.arange(5), y, loss=loss, covariance=covariance)
    assert run.status == "separated"
    assert np.isnan(run.covariance).all()


def test_the_noise_is_unknown_without_spare_rows_or_clusters():
    assert np.isnan(fit([1, 2], [1, 3], covariance="model").std_error).all()
    assert np.isfinite(fit([1, 2], [1, 3], loss="poisson", covariance="model").std_error).all()
    lone = fit([1, 2, 4], [1, 3, 2], covariance="robust", clusters=["a"] * 3)
    assert np.isnan(lone.std_error).all()
    assert "no degrees of freedom" in str(lone.summary())


def test_tall_data_is_read_whole_but_few_times():
    model = Model.random(200_000, 14, "poisson")
    run, A = model.solve(fit, covariance="robust"), model.design
    mean = run.predict(model.X)
    bread = np.linalg.inv(A.T * mean @ A)
    expected = bread @ (A.T * (mean - model.y) ** 2 @ A) @ bread * len(A) / (len(A) - 15)
    assert_allclose(run.covariance, expected, atol=1e-15)
    assert run.n_passes == model.solve(fit).n_passes + 5  # two each for the bread and the meat, and the deviance


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(covariance="HC1"), "'model', 'robust'"),
        (dict(covariance="model", l2=1), "penalty"),
        (dict(covariance="robust", bounds=(0, None)), "bounds"),
        (dict(covariance="model", loss=Huber()), "Huber loss has none: use covariance='robust'"),
        (dict(covariance="model", clusters=[1, 1, 2]), "clusters needs covariance='robust'"),
        (dict(clusters=[1, 1, 2]), "clusters affects only"),
        (dict(weight_type="frequency"), "weight_type affects only"),
        (dict(covariance="model", sample_weight=2), "needs weight_type"),
        (dict(covariance="model", sample_weight=2, weight_type="copies"), "'frequency', 'precision'"),
        (dict(covariance="robust", clusters=[1, 2]), "3 rows but clusters has 2"),
        (dict(covariance="robust", clusters=["a", None, "b"]), "clusters has a missing value at row 1"),
    ],
)
def test_a_bad_request_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit([1, 2, 4], [1, 3, 2], **options)


def test_too_many_coefficients_are_refused_at_once():
    with pytest.raises(ValueError, match="at most 20,000 coefficients"):
        fit(scipy.sparse.eye_array(30_000), np.ones(30_000), covariance="model")


@pytest.mark.slow
@quietly
@every_kind
@pytest.mark.parametrize("weight_type", [None, "frequency", "precision"])
@pytest.mark.parametrize("loss", [*SCALAR_LOSSES, *MORE_LOSSES], ids=str)
def test_each_group_has_the_errors_that_fit_gives_it(loss, weight_type, kind):
    model = Model.random(M, 2, loss, extras=True, l2=0.0, fit_intercept=weight_type != "frequency")
    groups = np.random.default_rng(3).permutation(np.repeat(range(6), [1, 2, 40, 50, 57, 150]))
    model.X[groups == 2, 1] = model.X[groups == 2, 0]
    model.sample_weight[np.flatnonzero(groups == 4)[:5]] = 0.0
    options = model.options | dict(weight_type=weight_type) | REQUESTS["robust" if kind == "model" else kind]
    options |= ({} if weight_type else {"sample_weight": None}) | ({} if loss == Huber(0.7) else REQUESTS[kind])
    results = pickle.loads(pickle.dumps(fastgd.fit_groups(model.X, model.y, groups, **options)))
    for k, run in results.items():
        own = {name: value[groups == k] if np.ndim(value) else value for name, value in options.items()}
        alone = fit(model.X[groups == k], model.y[groups == k], **own)
        assert_allclose(results.std_error[k], alone.std_error, rtol=1e-5, atol=1e-6)
        assert_allclose(column(run, "upper"), column(alone, "upper"), rtol=1e-5, atol=1e-5)
        assert f"on {(groups == k).sum() - 5 * bool(k == 4 and weight_type)} rows" in str(run.summary())


def test_groups_of_classes_have_errors_if_asked():
    model, groups = Model.random(M, 2, "softmax"), np.arange(M) % 2
    assert fastgd.fit_groups(model.X, model.y, groups, loss="softmax").std_error is None
    results = fastgd.fit_groups(model.X, model.y, groups, loss="softmax", covariance="robust")
    assert_allclose(
        results.std_error[1], fit(model.X[1::2], model.y[1::2], loss="softmax", covariance="robust").std_error
    )


def test_a_summary_prints_its_caption_and_keeps_names_as_text():
    model = Model.random(M, 2, Tweedie(1.4))
    run = model.solve(fit, pd.DataFrame(model.X, columns=["<b>&", "a\n\x1b[2J"]), **REQUESTS["clustered"])
    summary = run.summary(0.9)
    assert str(summary).splitlines()[:2] == [
        f"Tweedie(power=1.4) loss on 300 rows: optimal, at a cost of {run.cost:.6g}",
        "clustered covariance, with 90% intervals from t(19)",
    ]
    assert [line.split()[0] for line in str(summary).splitlines()[2:-2]] == ["name", "intercept", "<b>&", r"a\n\x1b[2J"]
    assert "<td>&lt;b&gt;&amp;</td>" in summary._repr_html_()
    assert list(summary.rows[0]) == ["name", "estimate", "std_error", "statistic", "p_value", "lower", "upper"]
    assert_allclose(column(run, "p_value"), 2 * stats.t.sf(abs(run.theta) / run.std_error, 19))
    with pytest.raises(ValueError, match=r"level must be .* below 1"):
        run.summary(95)


def test_a_summary_without_a_covariance_has_estimates_alone():
    run = Model.random(20, 250, fit_intercept=False, l2=1.0).solve(fastgd.gradient_descent, max_iter=2, grad_tol=0)
    lines = str(run.summary()).splitlines()
    assert (run.covariance, run.std_error) == (None, None)
    assert ("on 20 rows" in lines[0], lines[2].split(), lines[-1]) == (
        True,
        ["name", "estimate"],
        "and 50 more in .rows",
    )
    assert_array_equal(column(run, "estimate"), run.theta)


def test_a_constant_column_says_why_the_intercept_has_no_error():
    model = Model.random(M, 2)
    frame = pd.DataFrame({"Intercept": 1.0, "x": model.X[:, 0]})
    with pytest.warns(fastgd.ConvergenceWarning, match=r"intercept's.*NaN.*column 'Intercept'.*fit_intercept=False"):
        assert "not determined" in repr(fit(frame, model.y, covariance="model").summary())
    assert "not determined" not in repr(fit(frame, model.y, covariance="model", fit_intercept=False).summary())


def test_huber_warns_when_its_errors_rest_on_a_few_rows():
    model = Model.random(M, 2)
    y, groups = np.c_[model.y, 1e4 * model.y], np.arange(M) % 2
    fit(model.X, y[:, 0], loss=Huber(), covariance="robust")
    with pytest.warns(fastgd.ConvergenceWarning, match=r"y's column 1.*too small.*only [34] rows.*delta"):
        assert fit(model.X, y, loss=Huber(), covariance="robust").converged
    with pytest.warns(fastgd.ConvergenceWarning, match=r"in 1 of 2 groups, such as 1, .*too small"):
        fastgd.fit_groups(model.X, y[np.arange(M), groups], groups, loss=Huber(), covariance="robust")

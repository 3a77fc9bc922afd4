"""The scikit-learn estimators."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import Model
from sklearn import config_context
from sklearn import linear_model as sk
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastgd
from fastgd.estimators import GLMClassifier, GLMClassifierCV, GLMRegressor, GLMRegressorCV

pytestmark = pytest.mark.filterwarnings("error::FutureWarning")

M = 300
TIGHT = dict(tol=1e-12, max_iter=100_000)


def logistic_regression(alpha=1.0, l1_ratio=0.0, **options):
    """In the spelling of the installed scikit-learn: `alpha` replaces `C` in 1.10, and `penalty` is needless in 1.8."""
    defaults = sk.LogisticRegression().get_params()
    options |= dict(alpha=alpha) if "alpha" in defaults else dict(C=1 / alpha)
    if l1_ratio:
        options |= dict(l1_ratio=l1_ratio, solver="saga", random_state=0)
        options |= dict(penalty="elasticnet") if defaults.get("penalty") == "l2" else {}
    return sk.LogisticRegression(**dict(solver="newton-cg") | TIGHT | options)


# The guide's table, row by row.
EQUIVALENTS = [
    (sk.LinearRegression(), dict()),
    (sk.Ridge(alpha=7), dict(l2=7)),
    (sk.Lasso(alpha=0.1, **TIGHT), dict(l1=0.1 * M)),
    (sk.ElasticNet(alpha=0.2, l1_ratio=0.3, **TIGHT), dict(l1=0.2 * 0.3 * M, l2=0.2 * 0.7 * M)),
    (sk.PoissonRegressor(alpha=0.1, solver="newton-cholesky", **TIGHT), dict(loss="poisson", l2=0.1 * M)),
    (logistic_regression(5), dict(loss="logistic", l2=5)),
    (logistic_regression(5), dict(loss="softmax", l2=5)),
    (logistic_regression(10, l1_ratio=0.6), dict(loss="logistic", l1=6, l2=4)),
    (logistic_regression(10, l1_ratio=0.6), dict(loss="softmax", l1=6, l2=4)),
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the data are separable")
@parametrize_with_checks(
    [
        GLMRegressor(),
        GLMRegressor(loss="poisson", l2=1.0),
        GLMClassifier(),
        GLMRegressorCV(penalties=4, l1_ratio=0.5),
        GLMClassifierCV(penalties=4),
    ],
    expected_failed_checks=lambda estimator: (
        {"check_regressor_multioutput": "it gives negative targets, whatever the tags say"}
        if get_tags(estimator).target_tags.positive_only
        else {}
    ),
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("rival", "options"), EQUIVALENTS, ids=lambda value: str(value)[:30])
def test_each_scikit_learn_model_has_its_fastgd_call(rival, options, weighted):
    model = Model.random(M, 6, options.get("loss", "squared"))
    weights = np.linspace(0.5, 1.5, M) if weighted else None
    ours, theirs = fastgd.fit(model.X, model.y, sample_weight=weights, **options), rival.fit(model.X, model.y, weights)
    assert_allclose(ours.coef, theirs.coef_.squeeze(), atol=1e-6)
    assert_allclose(ours.intercept, np.squeeze(theirs.intercept_), atol=1e-6)


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [7, -3, 100], ["x", "y", "z"]], ids=str)
@pytest.mark.parametrize("balance", ["none", "balanced", "by label"])
def test_any_labels_and_class_weights(labels, balance):
    model = Model.random(M, 3, "logistic" if len(labels) == 2 else "softmax")
    X, y = scipy.sparse.csr_array(model.X), np.array(labels)[model.y.astype(int)]
    class_weight = {"none": None, "balanced": "balanced", "by label": {labels[0]: 3.0}}[balance]
    ours = GLMClassifier(class_weight=class_weight).fit(X, pd.Series(y, dtype="category"))
    theirs = logistic_regression(class_weight=class_weight).fit(X, y)
    assert_array_equal(ours.classes_, theirs.classes_)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    for method in ("decision_function", "predict_proba", "predict_log_proba"):
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-7)
    assert np.isfinite(ours.predict_log_proba(X * 1e6)).all()


@pytest.mark.parametrize("classes", [2, 3, 4, 5])
@pytest.mark.parametrize("by", ["sample_weight", "class_weight"])
def test_a_class_without_weight_keeps_its_column_and_changes_no_other(classes, by):
    X, y = Model.random(M, 3).X, np.arange(M) % classes
    others = np.arange(classes) != 1
    fitted = GLMClassifier(class_weight={1: 0} if by == "class_weight" else None)
    fitted.fit(X, y, sample_weight=y != 1 if by == "sample_weight" else None)
    expected = np.zeros((M, classes))
    expected[:, others] = GLMClassifier().fit(X[y != 1], y[y != 1]).predict_proba(X) if classes > 2 else 1
    assert_array_equal(fitted.classes_, range(classes))
    assert fitted.coef_.shape == (classes if classes > 2 else 1, 3)
    assert_allclose(fitted.predict_proba(X), expected, rtol=1e-9)
    assert_array_equal(fitted.predict(X), expected.argmax(axis=1))
    assert not fitted.predict_proba(X * 1e9)[:, 1].any()


@pytest.mark.parametrize(("classes", "lone"), [("ab", "a"), ("ab", "b"), ("abc", "b")])
def test_the_only_class_with_weight_is_certain(classes, lone):
    X, y = Model.random(M, 2).X, np.resize(list(classes), M)
    fitted = GLMClassifier(fit_intercept=False).fit(X, y, sample_weight=y == lone)
    assert_array_equal(fitted.predict_proba(X), np.tile(fitted.classes_ == lone, (M, 1)))
    assert set(fitted.predict(X)) == {lone}
    with pytest.raises(ValueError, match="row 0"):
        fitted.fit(np.r_[[[np.nan, 0]], X[1:]], np.sort(y)[::-1], sample_weight=np.arange(M) < 9)


@pytest.mark.parametrize("classes", [2, 3])
def test_bagging_draws_that_miss_a_rare_class(classes):
    X, y = Model.random(M, 3).X, np.r_[0, 1 + np.arange(M - 1) % (classes - 1)]
    bag = BaggingClassifier(GLMClassifier(), n_estimators=8, random_state=0).fit(X, y)
    assert {0 in rows for rows in bag.estimators_samples_} == {False, True}
    assert_allclose(bag.predict_proba(X).sum(axis=1), 1)
    assert_allclose(np.exp(bag.predict_log_proba(X)), bag.predict_proba(X))
    assert bag.predict(X).all()
    assert 0 <= roc_auc_score(y == 1, bag.decision_function(X).reshape(M, -1)[:, -1]) <= 1


def test_a_warm_start_after_other_classes_had_weight():
    X, y = Model.random(M, 3).X, np.arange(M) % 3
    warm = GLMClassifier(warm_start=True)
    for weights in (y != 0, None, y == 2, y != 1):
        assert_allclose(warm.fit(X, y, weights).coef_, GLMClassifier().fit(X, y, weights).coef_, atol=1e-7)


@pytest.mark.parametrize("classes", [None, 2, 3])
def test_select_from_model_keeps_the_features_that_l1_kept(classes):
    X = np.random.default_rng(0).normal(size=(M, 6))
    z = X @ [9, 1.5, -1.5, 0, 0, 0]
    estimator, y = (GLMClassifier(l1=8), np.digitize(z, [0, 4][: classes - 1])) if classes else (GLMRegressor(l1=8), z)
    selector = SelectFromModel(estimator).fit(X, y)
    assert_array_equal(selector.get_support(), np.atleast_2d(selector.estimator_.coef_).any(axis=0))
    assert 3 <= selector.get_support().sum() < 6
    assert_array_equal(SelectFromModel(estimator.set_params(l1=0)).fit(X, y).get_support(indices=True), [0])


@pytest.mark.slow
def test_a_grid_search_over_a_pipeline_in_two_processes():
    model = Model.random(M, 4, "logistic")
    search = GridSearchCV(
        make_pipeline(StandardScaler(), GLMClassifier()), {"glmclassifier__l1": [1e4, 0.1]}, n_jobs=2, cv=3
    )
    assert search.fit(model.X, model.y).best_params_ == {"glmclassifier__l1": 0.1}


def test_feature_names_are_kept_and_checked():
    model = Model.random(M, 2)
    frame = pd.DataFrame(model.X, columns=["a", "b"])
    fitted = GLMRegressor().fit(frame, model.y)
    assert_array_equal(fitted.feature_names_in_, ["a", "b"])
    with pytest.raises(ValueError, match="order"):
        fitted.predict(frame[["b", "a"]])
    with pytest.raises(TypeError, match="'b' is String"):
        GLMRegressor().fit(frame.assign(b="text").astype({"b": "string"}), model.y)


def test_a_warm_start_saves_iterations():
    model = Model.random(M, 4, "softmax")
    estimator = GLMClassifier(warm_start=True)
    cold = estimator.fit(model.X, model.y).n_iter_[0]
    assert estimator.fit(model.X, model.y).n_iter_[0] <= 1 < cold
    with pytest.raises(ValueError, match="warm_start"):
        estimator.fit(model.X[:, :2], model.y)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (["a", None, "b", "a"], {}, "missing"),
        ([0, 1, np.nan, 1], {}, "row 2"),
        ([1, 1, 1, 1], {}, "one class"),
        ([0, 1, 0, 1], dict(class_weight={"1": 2}), "class_weight"),
        ([0, 1, 0, 1], dict(class_weight={1: -2}), "class_weight"),
    ],
)
def test_bad_labels_are_named(y, options, message):
    with pytest.raises(ValueError, match=message):
        GLMClassifier(**options).fit(np.eye(4), y)


@pytest.mark.parametrize("estimator", [GLMRegressor(loss="poisson"), GLMRegressorCV(loss="poisson", penalties=[1e-12])])
def test_a_regressor_takes_an_offset_and_then_needs_one(estimator):
    model = Model.random(200, 2, "poisson", extras=True, l2=0.0, sample_weight=None)
    expected = model.solve(fastgd.fit).predict(model.X, offset=model.offset)
    estimator.fit(model.X, model.y, offset=model.offset)
    assert_allclose(estimator.predict(model.X, offset=model.offset), expected, rtol=1e-4)
    assert estimator.score(model.X, model.y, offset=model.offset) == pytest.approx(r2_score(model.y, expected), 1e-4)
    with pytest.raises(ValueError, match="offset=0 for rates"):
        estimator.predict(model.X)


def test_a_search_routes_the_offset_to_each_fold():
    model = Model.random(200, 2, "poisson", extras=True)
    with config_context(enable_metadata_routing=True):
        estimator = GLMRegressor(loss="poisson").set_fit_request(offset=True).set_score_request(offset=True)
        scores = cross_val_score(estimator, model.X, model.y, cv=2, params={"offset": model.offset})
    estimator.fit(model.X[100:], model.y[100:], offset=model.offset[100:])
    assert scores[0] == pytest.approx(estimator.score(model.X[:100], model.y[:100], offset=model.offset[:100]))


@pytest.mark.parametrize("kind", [GLMRegressorCV, GLMClassifierCV])
def test_groups_reach_the_splitter_directly_or_by_routing(kind):
    model, groups = Model.random(M, 2, "logistic"), np.arange(M) // 20
    X, y = model.X, model.y
    expected = kind(penalties=2, cv=list(GroupKFold(3).split(X, y, groups))).fit(X, y).path_.cv_cost
    grouped = kind(penalties=2, cv=GroupKFold(3))
    assert_array_equal(grouped.fit(X, y, groups=groups).path_.cv_cost, expected)
    with config_context(enable_metadata_routing=True):
        assert_array_equal(make_pipeline(grouped).fit(X, y, groups=groups)[0].path_.cv_cost, expected)
        for inner in (grouped, kind(penalties=2)):  # the second leaves the groups to the outer splitter
            cross_validate(inner, X, y, cv=GroupKFold(2), params={"groups": groups}, error_score="raise")
    for cv in (3, KFold(3), [(np.arange(200), np.arange(200, M))]):
        with pytest.raises(ValueError, match="ignore groups"):
            kind(cv=cv).fit(X, y, groups=groups)


class Interrupting:
    def __array__(self, *_, **__):
        raise KeyboardInterrupt


@pytest.mark.parametrize("kind", [GLMRegressor, GLMClassifier, GLMRegressorCV, GLMClassifierCV])
@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt, fastgd.ConvergenceWarning])
@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_failed_fit_leaves_the_estimator_as_it_was(kind, failure, is_fitted):
    model, estimator = Model.random(M, 3, "logistic"), kind()
    frame = pd.DataFrame(model.X, columns=["a", "b", "c"])
    if is_fitted:
        estimator.fit(frame[["c", "a"]], model.y)
    estimator.set_params(max_iter=1, **{"loss": "poisson"} if hasattr(estimator, "loss") else {})
    before = vars(estimator).copy()
    weights = {ValueError: -np.ones(M), KeyboardInterrupt: Interrupting()}.get(failure)
    with warnings.catch_warnings(action="error"), pytest.raises(failure):
        estimator.fit(frame, model.y, weights)
    assert vars(estimator).keys() == before.keys()
    assert all(vars(estimator)[name] is value for name, value in before.items())


@pytest.mark.parametrize("classes", [None, 2, 3])
def test_select_from_model_keeps_or_drops_a_factor_whole(classes):
    rng = np.random.default_rng(0)
    idle, used = (pd.Categorical(rng.choice(list("pqrs"), M)) for _ in range(2))
    frame = pd.DataFrame({"idle": idle, "x": rng.normal(size=M), "used": used, "noise": rng.normal(size=M) / 100})
    z = 2 * frame["x"] - 4 * (used == "r")
    estimator, y = (GLMClassifier(l1=9), np.digitize(z, [-1, 1][: classes - 1])) if classes else (GLMRegressor(l1=9), z)
    selector = SelectFromModel(estimator).set_output(transform="pandas").fit(frame, y)
    assert list(selector.transform(frame)) == ["x", "used"]
    assert_allclose(selector.estimator_.coef_.squeeze(), selector.estimator_.result_.coef)


def test_advice_names_an_estimator_that_can_serve():
    X, y = Model.random(M, 2).X, np.arange(M) % 3
    with pytest.raises(ValueError, match=r"fold 0, .* stratify the folds$"):
        GLMClassifierCV(cv=[(np.flatnonzero(y != 1), np.flatnonzero(y == 1))]).fit(X, y)
    with pytest.raises(ValueError, match="use GLMClassifierCV"):
        GLMRegressorCV(loss="softmax").fit(X, y)
    with pytest.raises(ValueError, match="MultiOutputRegressor"):
        GLMRegressorCV().fit(X, X)
    with pytest.raises(TypeError, match=r"sample_weight holds text: convert it to numbers$"):
        GLMClassifierCV().fit(X, y, np.full(M, "1"))

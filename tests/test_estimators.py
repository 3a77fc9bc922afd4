import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import Model
from sklearn import linear_model as sk
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastgd
from fastgd.estimators import GLMClassifier, GLMRegressor

M = 300
TIGHT = dict(tol=1e-12, max_iter=100_000)
# Releases before 1.8 need to be told what `l1_ratio` implies.
ELASTIC = {"penalty": "elasticnet"} if sk.LogisticRegression().get_params().get("penalty") == "l2" else {}
# The guide's table, row by row.
EQUIVALENTS = [
    (sk.LinearRegression(), dict()),
    (sk.Ridge(alpha=7), dict(l2=7)),
    (sk.Lasso(alpha=0.1, **TIGHT), dict(l1=0.1 * M)),
    (sk.ElasticNet(alpha=0.2, l1_ratio=0.3, **TIGHT), dict(l1=0.2 * 0.3 * M, l2=0.2 * 0.7 * M)),
    (sk.PoissonRegressor(alpha=0.1, solver="newton-cholesky", **TIGHT), dict(loss="poisson", l2=0.1 * M)),
    (sk.LogisticRegression(C=0.2, solver="newton-cg", **TIGHT), dict(loss="logistic", l2=5)),
    (sk.LogisticRegression(C=0.2, solver="newton-cg", **TIGHT), dict(loss="softmax", l2=5)),
    (
        sk.LogisticRegression(C=0.1, l1_ratio=0.6, solver="saga", random_state=0, **TIGHT, **ELASTIC),
        dict(loss="logistic", l1=6, l2=4),
    ),
]


@pytest.mark.filterwarnings("ignore:the data are separable")
@parametrize_with_checks([GLMRegressor(), GLMRegressor(loss="poisson", l2=1.0), GLMClassifier()])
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
    theirs = sk.LogisticRegression(class_weight=class_weight, solver="newton-cg", tol=1e-12).fit(X, y)
    assert_array_equal(ours.classes_, theirs.classes_)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    for method in ("decision_function", "predict_proba", "predict_log_proba"):
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-7)
    assert np.isfinite(ours.predict_log_proba(X * 1e6)).all()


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
    with pytest.raises(TypeError, match="'b' is Categorical"):
        GLMRegressor().fit(frame.assign(b=pd.Categorical(np.arange(M) % 3)), model.y)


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

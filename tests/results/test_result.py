"""`Result`, and the pickles of earlier releases."""

import dataclasses
import gc
import pickle
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import Model
from scipy.special import softmax

import fastgd

STORED = Path(__file__).parents[1] / "stored"
# What the stored files were fitted to. Each was written once, by the release that it is named for: never rewrite one.
FRAME = pd.DataFrame({"hours": [1.0, 2, 3, 4, 5, 6], "naps": [2.0, 0, 1, 1, 3, 0]})
SCORES, GRADES = np.array([2.0, 3, 5, 6, 6, 9]), np.array(["c", "c", "b", "b", "a", "a"])


def stored(name):
    return pickle.loads((STORED / name).read_bytes())


def test_a_stored_result_opens_whole():
    run = stored("result-0.1.0.pickle")
    model = Model(FRAME.to_numpy(), SCORES, "poisson", l2=0.5, offset=np.full(6, 0.25))
    assert_allclose(run.path, model.path(0.01, 4), atol=1e-14)
    assert_allclose(run.cost_history, [model.cost(theta) for theta in run.path])
    assert_allclose(run.predict(FRAME[["naps", "hours"]], offset=0.25), np.exp(model.scores(run.theta)))
    assert (run.status, run.n_iter, run.n_passes, run.converged, run.cost) == (
        "max_iter",
        4,
        5,
        False,
        run.cost_history[-1],
    )
    assert (run.loss, run.l1, run.l2, run.fit_intercept, run.feature_names) == (
        "poisson",
        0,
        0.5,
        True,
        ("hours", "naps"),
    )
    assert (run.variant, run.learning_rate, run.feature_scaling, run.had_offset) == ("blocked", 0.01, False, True)
    assert {field.name for field in dataclasses.fields(run)} == set(vars(run))


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_stored_estimators_open_whole():
    regressor, classifier = stored("regressor-0.1.0.pickle"), stored("classifier-0.1.0.pickle")
    assert_allclose(regressor.predict(FRAME), fastgd.fit(FRAME, SCORES, l2=0.5).predict(FRAME))
    assert_allclose(
        classifier.predict_proba(FRAME), fastgd.fit(FRAME, [2, 2, 1, 1, 0, 0], loss="softmax", l2=0.5).predict(FRAME)
    )
    assert_array_equal(classifier.predict(FRAME), GRADES)
    for estimator, y in ((regressor, SCORES), (classifier, GRADES)):
        assert estimator.get_params() == type(estimator)(l2=0.5).get_params()
        assert estimator.set_params(warm_start=True).fit(FRAME, y).result_.converged


def test_a_result_of_format_1_gains_the_later_fields():
    old = pickle.loads((Path(__file__).parents[1] / "stored" / "result-0.1.0.pickle").read_bytes())
    assert (old.format_version, old.categories, old.coef_names) == (5, {}, ("hours", "naps"))


def test_a_result_from_a_later_format_is_refused():
    future = dataclasses.replace(fastgd.fit(FRAME, SCORES), format_version=99)
    with pytest.raises(ValueError, match="newer fastgd"):
        pickle.loads(pickle.dumps(future))


def test_a_result_is_immutable_and_compared_by_identity():
    run = fastgd.gradient_descent(FRAME, SCORES, record_path=True)
    copy = pickle.loads(pickle.dumps(run))
    assert len({run, copy}) == 2
    with pytest.raises(AttributeError):
        run.cost = 0
    for array in (run.theta, run.coef, run.path, copy.theta, copy.cost_history):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


@pytest.mark.slow
@pytest.mark.parametrize("solve", [fastgd.fit, fastgd.gradient_descent, fastgd.normal_equation])
def test_x_is_let_go_at_once(solve):
    X = np.array(FRAME)
    solve(X, SCORES)  # compiling leaves cycles of its own
    gc.collect()
    watch = weakref.ref(X)
    gc.disable()
    try:
        run = solve(X, SCORES)
        del X
        assert watch() is None
    finally:
        gc.enable()
    assert run.converged


def test_without_an_intercept():
    run = fastgd.fit(FRAME, SCORES, fit_intercept=False)
    assert (run.intercept, run.theta.shape) == (0.0, (2,))
    assert_allclose(run.predict(FRAME), FRAME @ run.coef)


def test_softmax_predicts_probabilities_with_an_offset():
    model = Model.random(41, 3, "softmax", extras=True)
    run = model.solve(fastgd.fit)
    assert_allclose(run.predict(model.X, offset=model.offset), softmax(model.scores(run.theta), axis=1))
    with pytest.raises(ValueError, match="offset"):
        run.predict(model.X)


def test_columns_are_matched_by_name_across_libraries():
    run = fastgd.fit(FRAME, SCORES)
    assert_allclose(run.predict(pl.from_pandas(FRAME[["naps", "hours"]])), run.predict(FRAME.to_numpy()))
    for wrong, message in [
        (FRAME[["naps"]], "lacks.*hours"),
        (FRAME.assign(age=1), "extra.*age"),
        ([1, 2], r"\(1, 2\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            run.predict(wrong)


@pytest.mark.parametrize("name", ["path", "groups"])
def test_stored_paths_and_groups_open_whole(name):
    stored = pickle.loads((STORED / f"{name}-format-1.pickle").read_bytes())
    x, y = np.arange(12.0), np.arange(12.0) % 5
    if name == "path":
        assert_allclose(stored.cv_cost, fastgd.fit_path(x, y, penalties=[2, 1], cv=[(range(8), range(8, 12))]).cv_cost)
        assert_allclose(stored[1].theta, fastgd.fit(x, y, l1=1.0).theta)
    else:
        assert_allclose(stored["b"].predict(x), fastgd.fit(x[6:], y[6:]).predict(x))
        assert stored.theta.shape == (2, 2)


@pytest.mark.slow
def test_a_stored_summary_comparison_and_state_open_whole(python):
    """Each in a process that has not imported fastgd, since they name modules that have moved."""
    show = "import pickle; print(pickle.load(open({!r}, 'rb')){})"
    assert python(show.format(str(STORED / "summary-0.2.0.pickle"), "")) == "\n".join(
        repr(fastgd.fit(FRAME.to_numpy(), SCORES, covariance="model").summary()).splitlines()[:-2]
    )
    assert python(show.format(str(STORED / "comparison-0.2.0.pickle"), "._workload.shape")) == "(6, 2)"
    assert "blocked" in repr(stored("comparison-0.2.0.pickle"))
    assert_allclose(stored("state-0.2.0.pickle").theta, 0.01 * SCORES @ np.c_[np.ones(6), FRAME] / 6)


def test_a_new_pickle_names_no_private_module():
    frame = FRAME.assign(grade=pd.Categorical(GRADES))
    result = fastgd.fit(frame, SCORES, loss=fastgd.Tweedie(1.5), covariance="model")
    for value in (
        result,
        result.summary(),
        fastgd.fit_path(frame, SCORES, loss=fastgd.Huber(), penalties=2, cv=2),
        fastgd.fit_groups(FRAME, SCORES, GRADES, loss=fastgd.NegativeBinomial(1), l2=1),
        fastgd.compare(FRAME, SCORES, variants=["blocked"], max_iter=2),
        fastgd.DivergenceError("", result),
        fastgd.estimators.GLMClassifier().fit(frame, GRADES),
        fastgd.estimators.GLMRegressorCV(penalties=2, cv=2).fit(frame, SCORES),
    ):
        assert b"fastgd._" not in (data := pickle.dumps(value))
        assert repr(pickle.loads(data)) == repr(value)

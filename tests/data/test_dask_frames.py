"""Dask frames, against the same table in memory."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold, PredefinedSplit
from tables import table

import fastgd
from fastgd.estimators import GLMClassifier, GLMClassifierCV, GLMRegressor, GLMRegressorCV

FRAME, MODEL = table(1200, (4, 0, 30), "poisson", extras=True)
COLUMNS = list(FRAME)
POINTWISE = FRAME.assign(y=MODEL.y, w=MODEL.sample_weight, t=MODEL.offset, id=np.arange(1200))


def fit(table, solve=fastgd.fit, **options):
    return solve(table[COLUMNS], table["y"], loss="poisson", sample_weight=table["w"], offset=table["t"], **options)


def merged(method):
    right = POINTWISE[["id", "y", "w", "t"]].sample(frac=1, random_state=0)
    halves = (dd.from_pandas(half, npartitions=3) for half in (POINTWISE[[*COLUMNS, "id"]], right))
    return dd.merge(*halves, on="id", shuffle_method=method, broadcast=False)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, dict(l2=1.0), dict(l1=2.0, standardize=True)], ids=str)
def test_a_frame_keeps_its_names_and_levels(options):
    lazy = dd.from_pandas(POINTWISE, npartitions=4)
    kept = (POINTWISE["id"] >= 300) & (POINTWISE["c0"] != 0)  # which empties a partition, and drops a level
    run, expected = fit(lazy[(lazy["id"] >= 300) & (lazy["c0"] != 0)], **options), fit(POINTWISE[kept], **options)
    assert run.coef_names == expected.coef_names
    assert_allclose(run.theta, expected.theta, atol=1e-7)
    assert run.n_passes > 0


@pytest.mark.slow
def test_levels_that_partitions_find_for_themselves_are_sorted_together():
    plain = POINTWISE.astype({"c2": int}).sort_values("c2", ascending=False, ignore_index=True)
    run = fit(dd.from_pandas(plain, npartitions=3).astype({"c2": "category"}), l2=1.0)
    assert run.categories["c2"] == tuple(range(30))
    assert_allclose(run.theta, fit(POINTWISE, l2=1.0).theta, atol=1e-7)


@pytest.mark.slow
def test_a_large_factor_is_eliminated_in_each_partition():
    frame, model = table(6000, (0, 2000, 3))
    run = fastgd.fit(dd.from_pandas(frame, npartitions=3), model.y)
    assert run.status == "optimal"
    assert_allclose(run.theta, fastgd.fit(frame, model.y).theta, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["disk", "tasks"])
def test_rows_stay_together_through_a_merge(method):
    assert_allclose(fit(merged(method)).theta, fit(POINTWISE).theta, atol=1e-7)


LINE = fastgd.fit(POINTWISE["c1"], MODEL.y)
HALVES = [(np.arange(600), np.arange(600, 1200))]
UNPAIRED = {
    "two arrays": lambda T: fastgd.fit(T.c1.to_dask_array(), T.y.to_dask_array()),
    "y an array": lambda T: fastgd.fit_path(T[["c1"]], T.y.values),
    "X an array": lambda T: fastgd.gradient_descent(T[["c1"]].to_dask_array(), T.y),
    "y in memory": lambda T: GLMClassifier().fit(T[["c1"]], MODEL.y > 0),
    "X in memory": lambda T: GLMClassifier().fit(POINTWISE[["c1"]], T.y > 0),
    "y unshuffled": lambda T: fastgd.fit(T.c1, dd.from_pandas(POINTWISE, npartitions=3).y),
    "weights": lambda T: GLMRegressor().fit(T[["c1"]], T.y, MODEL.sample_weight),
    "offset": lambda T: LINE.predict(T.c1.values, offset=T.t.values),
    "offset of a frame": lambda T: LINE.predict(T.c1, offset=T.shuffle("t").t),
    "clusters": lambda T: fastgd.fit(T.c1, T.y, covariance="robust", clusters=np.arange(1200) % 9),
    "folds": lambda T: fastgd.fit_path(T.c1, T.y, cv=HALVES),
    "an estimator's folds": lambda T: GLMRegressorCV(cv=HALVES).fit(T[["c1"]], T.y),
    "predefined folds": lambda T: GLMRegressorCV(cv=PredefinedSplit(np.arange(1200) % 2)).fit(T[["c1"]], T.y),
    "groups": lambda T: GLMRegressorCV(cv=GroupKFold(2)).fit(T[["c1"]], T.y, groups=np.arange(1200) % 9),
    "a sort with ties": lambda T: fastgd.fit(T.sort_values("y").c1, np.sort(MODEL.y)),
    "an index with ties, persisted": lambda T: fastgd.fit(
        T.set_index("y")[["c1"]].persist(), T.set_index("y").t.persist()
    ),
    "persisted apart": lambda T: fastgd.fit(T[["c1"]].persist(), T.y.persist()),
}


@pytest.mark.parametrize("case", UNPAIRED)
def test_rows_that_cannot_pair_are_refused(case):
    with pytest.raises(ValueError, match=r"do not pair: .*persist"):
        UNPAIRED[case](merged("disk"))


@pytest.mark.parametrize("step", ["shuffle", "sort_values", "set_index"])
def test_columns_persisted_one_by_one_after_a_shuffle_are_refused(step):
    whole = POINTWISE.assign(key=POINTWISE["id"] % 7).sample(frac=1, random_state=0, ignore_index=True)
    lazy = getattr(dd.from_pandas(whole, npartitions=12), step)("key")
    X, y = lazy[["c1"]].persist(), lazy["y"].persist()
    try:
        theta = fastgd.fit(X, y).theta
    except ValueError as error:
        assert "one by one" in str(error)  # noqa: PT017 - the two orders may agree by chance
    else:
        assert_allclose(theta, LINE.theta)


def unshuffled():
    return dd.from_pandas(POINTWISE, npartitions=3)


PAIRED = {
    "slices of one array": lambda T: ((A := T[["c1", "y"]].to_dask_array())[:, :1], A[:, 1]),
    "persisted whole": lambda T: ((P := T.persist())[["c1"]].persist(), P.y.values),
    "persisted whole, y in memory": lambda T: ((P := T.persist()).c1, P.y.compute()),
    "persisted together": lambda T: dask.persist(T[["c1"]], T.y),
    "a unique index": lambda T: (T.set_index("id").c1, MODEL.y),
    "a unique sort": lambda T: (T.sort_values("id").c1.values, T.sort_values("id").y.values),
    "a unique index, persisted": lambda T: (T.set_index("id")[["c1"]].persist(), T.set_index("id").y.persist()),
    "a shuffle by tasks": lambda _: (merged("tasks").c1, merged("tasks").y.values),
    "a shuffled lookup": lambda T: ((U := unshuffled()).merge(T[["id"]].repartition(npartitions=1)).c1, U.y),
    "unshuffled": lambda _: (unshuffled()[["c1"]].persist(), unshuffled().y.persist()),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", PAIRED)
def test_rows_that_pair_are_accepted(case):
    run = fastgd.fit(*PAIRED[case](merged("disk")), sample_weight=np.ones(1200))
    assert_allclose(run.theta, LINE.theta)


@pytest.mark.slow
@pytest.mark.parametrize("arrays", [False, True], ids=["merged", "unknown chunks"])
def test_scores_and_grouped_folds(arrays):
    def outcomes(T, convert=lambda value: value):
        X, y, w, t, groups = map(convert, (T[["c1"]], T["y"], T["w"], T["t"], T["id"] % 5))
        options = dict(penalties=[1.0], cv=GroupKFold(2))
        regressor = GLMRegressorCV(**options).fit(X, y, w, t, groups=groups)
        classifier = GLMClassifierCV(**options).fit(X, y > 0, w, groups=groups)
        folds = [*regressor.path_.cv_cost.ravel(), *classifier.path_.cv_cost.ravel()]
        return [regressor.score(X, y, w, t), classifier.score(X, y > 0, w), *folds]

    lazy = outcomes(unshuffled(), lambda value: value.values) if arrays else outcomes(merged("disk"))
    assert_allclose(lazy, outcomes(POINTWISE), rtol=1e-6)


def test_lazy_labels_in_a_unique_order_pair_with_features_in_memory():
    X, labels = POINTWISE[["c1"]], merged("disk").set_index("id")["y"] > 0
    assert_allclose(GLMClassifier().fit(X, labels).coef_, GLMClassifier().fit(X, MODEL.y > 0).coef_)


@pytest.mark.slow
def test_clusters_that_are_a_slice_of_a_shuffled_array():
    def errors(table):
        return fastgd.fit(table[:, 0], table[:, 1], covariance="robust", clusters=table[:, 2] // 100).std_error

    columns = ["c1", "y", "id"]
    assert_allclose(errors(merged("disk")[columns].values), errors(POINTWISE[columns].values))


@pytest.mark.slow
def test_rows_stay_together_on_a_cluster():
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        run = fit(lazy := merged("p2p"))
        predicted = lazy.assign(p=run.predict(lazy[COLUMNS], offset=lazy["t"])).compute()
        for case in ("two arrays", "y in memory", "an index with ties, persisted", "persisted apart"):
            with pytest.raises(ValueError, match="do not pair"):
                UNPAIRED[case](lazy)
        for case in ("persisted whole", "persisted whole, y in memory", "persisted together", "a unique index"):
            assert_allclose(fastgd.fit(*PAIRED[case](lazy)).theta, LINE.theta)
    assert_allclose(run.theta, fit(POINTWISE).theta, atol=1e-7)
    assert_allclose(predicted.sort_values("id")["p"], run.predict(FRAME, offset=POINTWISE["t"]))


@pytest.mark.slow
def test_processes_can_run_the_passes():
    lazy = dd.from_pandas(POINTWISE, npartitions=2)
    options = dict(max_iter=1, grad_tol=0, learning_rate=0.01)
    with dask.config.set(scheduler="processes", num_workers=1):
        run = fastgd.gradient_descent(lazy["c1"], POINTWISE["y"], **options)
    assert_allclose(run.theta, fastgd.gradient_descent(POINTWISE["c1"], POINTWISE["y"], **options).theta)


@pytest.mark.slow
def test_descent_and_paths():
    lazy, steps = merged("disk"), dict(solve=fastgd.gradient_descent, max_iter=3, grad_tol=0)
    assert_allclose(fit(lazy, **steps).theta, fit(POINTWISE, **steps).theta, atol=1e-10)
    path = dict(solve=fastgd.fit_path, penalties=2, cv=2)
    assert_allclose(
        fit(dd.from_pandas(POINTWISE, npartitions=2), **path).cv_cost, fit(POINTWISE, **path).cv_cost, rtol=1e-5
    )


def test_predictions_are_lazy():
    def fail(piece):
        raise AssertionError("computed")

    run, lazy = fit(POINTWISE), dd.from_pandas(FRAME, npartitions=3)
    assert isinstance(run.predict(lazy.map_partitions(fail, meta=FRAME[:0]), offset=0), dd.Series)
    assert_allclose(run.predict(lazy, offset=0).compute(), run.predict(FRAME, offset=0))
    with pytest.raises(TypeError, match="same table"):
        run.predict(lazy, offset=MODEL.offset)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["Int64", "category", "string", bool])
def test_estimators_take_labels_of_any_type(dtype):
    lazy = merged("disk")
    labels, expected = ((each["y"].astype(int) % 3).astype(dtype) for each in (lazy, POINTWISE))
    spread, local = GLMClassifier().fit(lazy[COLUMNS], labels), GLMClassifier().fit(FRAME, expected)
    rows = dd.from_pandas(FRAME, npartitions=2)
    assert_array_equal(spread.predict(rows).compute(), local.predict(FRAME))
    assert_allclose(spread.predict_proba(rows).compute(), local.predict_proba(FRAME), atol=1e-6)


def test_a_regressor_starts_warm():
    lazy = dd.from_pandas(POINTWISE, npartitions=2)
    regressor = GLMRegressor(warm_start=True).fit(lazy[COLUMNS], lazy["y"]).fit(lazy[COLUMNS], lazy["y"])
    assert list(regressor.feature_names_in_) == COLUMNS
    assert regressor.result_.cost_history[0] == pytest.approx(regressor.result_.cost)


@pytest.mark.parametrize("column", ["c1", "c2"])
def test_a_missing_value_is_reported_with_its_row_in_the_whole(column):
    with pytest.raises(ValueError, match=f"row 1001, column '{column}'"):
        fit(
            dd.from_pandas(POINTWISE.assign(**{column: POINTWISE[column].mask(POINTWISE["id"] == 1001)}), npartitions=4)
        )


def test_booleans_beside_numbers():
    frame = pd.DataFrame({"x": POINTWISE["c1"], "flag": POINTWISE["id"] % 2 == 0})
    lazy, expected = dd.from_pandas(frame, npartitions=2), fastgd.fit(frame, MODEL.y)
    for X in (lazy, lazy.to_dask_array()):
        assert_allclose(fastgd.fit(X, MODEL.y).theta, expected.theta)

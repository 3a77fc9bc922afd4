"""Dask frames, against the same table in memory."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from tables import table

import fastgd
from fastgd.estimators import GLMClassifier, GLMRegressor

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


@pytest.mark.parametrize("method", ["disk", "p2p"])
def test_arrays_from_separate_shuffles_are_refused(method):
    lazy = merged(method)
    with pytest.raises(ValueError, match="separate shuffles"):
        fastgd.fit(lazy["c1"].to_dask_array(), lazy["y"].to_dask_array())


@pytest.mark.slow
def test_rows_stay_together_on_a_cluster():
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        run = fit(lazy := merged("p2p"))
        predicted = lazy.assign(p=run.predict(lazy[COLUMNS], offset=lazy["t"])).compute()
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

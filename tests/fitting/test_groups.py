"""`fit_groups`, and the `GroupResults` that it returns."""

import dataclasses
import datetime
import decimal
import pickle
import sys
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from penalised import Penalised
from reference import LOSSES, SCALAR_LOSSES

import fastgd
from fastgd import fit, fit_groups

SIMPLE = Penalised.random(60, 2)
THIRDS = np.arange(60) % 3


def scattered(sizes):
    return np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))


def checked_groups(model, groups):
    results = model.solve(fit_groups, groups=groups)
    predictions = results.predict(model.X, groups, offset=model.offset)
    for k, (label, run) in enumerate(results.items()):
        own = model.rows(groups == label)
        alone = own.solve(fit)
        assert run.status == results.status[k] == "optimal"
        assert own.violation(run.theta) < 1e-6
        assert_allclose([run.theta, results.theta[k]], [alone.theta] * 2, atol=1e-9)
        assert_allclose([run.cost, results.cost[k]], own.cost(run.theta), rtol=1e-10)
        assert_allclose(run.cost_history[[0, -1]], alone.cost_history[[0, -1]], rtol=1e-10)
        assert_allclose(predictions[groups == label], alone.predict(own.X, offset=own.offset), atol=1e-8)
        assert (run.loss, run.l1, run.l2, run.n_iter) == (model.loss, model.l1, model.l2, len(run.cost_history) - 1)
    return results


OPTIONS = {
    "plain": {},
    "weights, offset and ridge": dict(extras=True),
    "no intercept": dict(extras=True, fit_intercept=False),
    "standardised": dict(extras=True, standardize=True, penalty_weights=[0, 1, 9]),
    "lasso": dict(extras=True, l1=4.0),
}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("options", OPTIONS)
def test_each_group_gets_what_fit_gives_it(loss, options):
    sizes = [131, 57, 64, 49]
    assert list(checked_groups(Penalised.random(301, 3, loss, **OPTIONS[options]), scattered(sizes))) == [0, 1, 2, 3]


@pytest.mark.parametrize("loss", SCALAR_LOSSES)
def test_bounds_hold_in_each_group(loss):
    model = Penalised.random(150, 3, loss, bounds=(0, 0.1))
    model.X *= [1, -1, 1]
    results = checked_groups(model, scattered([70, 80]))
    assert (results.theta[:, 1:].min(), results.theta[:, 1:].max()) == (0, 0.1)


def test_a_group_too_large_for_the_compiled_route_among_small_ones():
    checked_groups(Penalised.random(70_100, 2, "poisson", extras=True), scattered([50, 70_000, 50]))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_thousands_of_groups_give_the_same_bits_in_any_layout_on_any_threads(order, dtype):
    groups = scattered(np.arange(4000) % 9 + 8)
    model = Penalised.random(len(groups), 4, l2=1.0)
    model.X = model.X.astype("f4").astype("f8")
    results = model.solve(fit_groups, np.asarray(model.X, dtype, order), groups=groups)
    assert_array_equal(results.theta, model.solve(fit_groups, groups=groups, n_threads=1).theta)
    assert max(model.rows(groups == k).violation(results[k].theta) for k in range(0, 4000, 129)) < 1e-12


@pytest.mark.parametrize("loss", SCALAR_LOSSES)
def test_awkward_groups_get_their_own_status_and_spoil_no_other(loss):
    names = np.array(["a sound one", "collinear", "constant", "one row", "partly separated", "separated", "zeros"])
    groups = names[scattered([60, 60, 60, 1, 60, 60, 60])]
    model = Penalised.random(len(groups), 2, loss)
    X, y = model.X, model.y
    X[groups == "collinear", 1] = 3 * X[groups == "collinear", 0]
    X[groups == "constant", 0] = 7.7
    X[groups == "partly separated", 1] = np.arange(60) < 5
    y[(groups == "partly separated") & (X[:, 1] == 1)] = 0
    y[groups == "separated"] = X[groups == "separated", 0] > 0
    y[groups == "zeros"], y[groups == "one row"] = 0, 1
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", fastgd.ConvergenceWarning)
        results = model.solve(fit_groups, groups=groups)
        messages = [str(each.message) for each in caught if each.category is fastgd.ConvergenceWarning]
        alone = [model.rows(groups == name).solve(fit) for name in names]
    separated = {"squared": [], "logistic": [3, 4, 5, 6], "poisson": [4, 6]}[loss]
    assert results.status.tolist() == ["separated" if k in separated else "optimal" for k in range(7)]
    assert results.status.tolist() == [run.status for run in alone]
    assert_allclose(results.theta, [run.theta for run in alone], atol=1e-7)
    assert [message.split(" did not")[0] for message in messages] == [f"{len(separated)} of 7 groups"] * bool(separated)


@pytest.mark.slow
def test_a_loss_of_ones_own():
    results = fit_groups(SIMPLE.X, SIMPLE.y, THIRDS, loss=fastgd.Loss(lambda z, y: ((z - y) ** 2 / 2, z - y)))
    assert_allclose(results.theta, fit_groups(SIMPLE.X, SIMPLE.y, THIRDS).theta, atol=1e-9)


def test_the_iteration_limit_holds_in_each_group():
    with pytest.warns(fastgd.ConvergenceWarning, match="3 of 3 groups.*3 max_iter"):
        results = fit_groups(SIMPLE.X, np.exp(SIMPLE.y), THIRDS, loss="poisson", max_iter=1)
    assert [run.n_iter for run in results.values()] == [1, 1, 1]


DAYS = [datetime.date(2024, month, 1) for month in (1, 2, 3)]
HASHES = [2**60 + 1, 2**60 + 2, 2**60 + 3]
ZONED = list(pd.date_range("2024-03-01", periods=3, tz="Asia/Tokyo"))
LABELS = {
    "hashes": (np.uint64, HASHES),
    "signed hashes": (np.int64, HASHES),
    "nullable hashes": (lambda labels: pd.array(labels, "UInt64"), HASHES),
    "hashes of either width": (list, [1, 2**63 + 1, 2**63 + 2]),
    "128 bits": (lambda labels: pl.Series(labels, dtype=pl.Int128), [1, 2**100, 2**100 + 1]),
    "decimals": (pl.Series, [decimal.Decimal(text) for text in ("0.1", "0.2", "0.3")]),
    "pandas zoned": (pd.Series, ZONED),
    "Polars zoned": (lambda labels: pl.Series(pd.Series(labels)), ZONED),
    "a Polars frame": (lambda labels: pl.DataFrame({"day": pd.Series(labels)}), ZONED),
    "Arrow zoned": (lambda labels: pa.array(pd.Series(labels)).dictionary_encode(), ZONED),
    "Polars dates": (pl.Series, DAYS),
    "Polars durations": (pl.Series, [datetime.timedelta(hours) for hours in (1, 2, 3)]),
    "pandas nanoseconds": (pd.Series, list(pd.to_datetime([1, 2, 3]))),
    "pandas durations": (pd.Series, list(pd.to_timedelta([1, 2, 3]))),
    "integers": (np.array, [-5, 0, 2]),
    "distant integers": (np.array, [-(2**62), 1, 2**62]),
    "the ends of int8": (lambda labels: np.array(labels, np.int8), [-100, 0, 127]),
    "unsigned": (lambda labels: np.array(labels, np.uint64), [2**64 - 3, 2**64 - 2, 2**64 - 1]),
    "floats": (np.array, [-0.5, 0.1, np.inf]),
    "mixed numbers": (list, [1, 2.5, 3]),
    "text": (list, ["", "Zoë", "ant"]),
    "bytes": (np.array, [b"a", b"ab", b"b"]),
    "a column": (lambda labels: np.array(labels)[:, None], [1, 2, 3]),
    "dates": (list, DAYS),
    "NumPy dates": (np.array, [np.datetime64(day, "ns") for day in DAYS]),
    "pandas dates": (pd.Series, [pd.Timestamp(day) for day in DAYS]),
    "pandas text": (lambda labels: pd.Series(labels, range(60, 0, -1)), ["a", "b", "c"]),
    "pandas categories": (lambda labels: pd.Series(labels, dtype=pd.CategoricalDtype(list("abcd"))), ["a", "b", "d"]),
    "pandas nullable": (lambda labels: pd.Series(labels, dtype="Int64"), [1, 2, 3]),
    "pandas pairs": (pd.Series, [("a", 1), ("a", 2), ("b", 0)]),
    "Polars text": (pl.Series, ["a", "b", "c"]),
    "Polars categories": (lambda labels: pl.Series(labels, dtype=pl.Categorical), ["a", "b", "c"]),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_of_every_kind(kind):
    form, labels = LABELS[kind]
    groups, expected = form([labels[k] for k in 2 - THIRDS]), fit_groups(SIMPLE.X, SIMPLE.y, 2 - THIRDS)
    results = fit_groups(SIMPLE.X, SIMPLE.y, groups)
    assert list(results) == labels
    assert_array_equal([results[label].theta for label in labels], expected.theta)
    assert_array_equal(results.predict(SIMPLE.X, groups), expected.predict(SIMPLE.X, 2 - THIRDS))
    for stranger in ("zebra", 77, None, (1, 2)):
        assert stranger not in results


def test_a_label_finds_no_group_but_its_own():
    for labels, stranger in [
        (np.int64(HASHES), float(2**60)),
        (np.array([1.0, 2, 2**60]), 2**60 + 1),
        (np.arange(3), np.nan),
        (np.array(DAYS, "M8[D]"), datetime.datetime(2024, 1, 1, 9)),
        (np.array(DAYS, "M8[us]"), pd.Timestamp(DAYS[0], tz="UTC")),
    ]:
        results = fit_groups(SIMPLE.X, SIMPLE.y, labels[THIRDS])
        assert (labels[1] in results, stranger in results) == (True, False)
    assert 0.7 in fit_groups(SIMPLE.X, SIMPLE.y, np.float32([0.1, 0.3, 0.7])[THIRDS])


def test_zoned_times_are_instants_even_where_the_clock_repeats_an_hour():
    times = pd.date_range("2024-10-27 00:30", periods=3, freq="h", tz="UTC").tz_convert("Europe/Paris")[THIRDS]
    forms, expected = [times, pl.Series(times), list(times.to_pydatetime())], fit_groups(SIMPLE.X, SIMPLE.y, THIRDS)
    for fitted in forms:
        results = fit_groups(SIMPLE.X, SIMPLE.y, fitted)
        for groups in forms:
            assert_array_equal([results[groups[k]].theta for k in range(3)], expected.theta)
            assert_array_equal(results.predict(SIMPLE.X, groups), expected.predict(SIMPLE.X, THIRDS))


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (dict(), "only one value, and add a penalty such as l2=1$"),
        (dict(l2=1), "only one value$"),
        (dict(l1=1, penalty_weights=[0, 1]), "only one value, and penalise the columns whose penalty weight is 0$"),
        (dict(l2=1, max_iter=0), "Raise max_iter"),
    ],
)
def test_the_advice_fits_the_status_and_the_penalty(options, advice):
    with pytest.warns(fastgd.ConvergenceWarning, match=advice):
        fit_groups(SIMPLE.X, (SIMPLE.y > 0) & (THIRDS > 0), THIRDS, loss="logistic", **options)


def test_boolean_labels_and_a_single_group():
    assert list(fit_groups(SIMPLE.X, SIMPLE.y, THIRDS == 0)) == [False, True]
    assert_allclose(fit_groups(SIMPLE.X, SIMPLE.y, ["all"] * 60).theta, [SIMPLE.solve(fit).theta])


def spoiled(values, value, dtype=None):
    values = np.array(values, dtype)
    values[41] = value
    return values


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (dict(groups=THIRDS[1:]), ValueError, "groups.*59"),
        (dict(groups=np.c_[THIRDS, THIRDS]), ValueError, "groups"),
        (dict(groups=spoiled(THIRDS, np.nan, float)), ValueError, "groups.*row 41"),
        (dict(groups=spoiled(THIRDS, None, object)), ValueError, "groups.*row 41"),
        (dict(groups=spoiled(THIRDS, pd.NA, object)), ValueError, "groups.*row 41"),
        (dict(groups=spoiled(THIRDS, "NaT", "M8[D]")), ValueError, "groups.*row 41"),
        (dict(groups=np.ma.array(THIRDS, mask=np.arange(60) == 41)), ValueError, "groups.*row 41"),
        (dict(groups=[1, "1"] * 30), TypeError, "cannot be sorted"),
        (dict(X=spoiled(SIMPLE.X, [0, np.nan])), ValueError, "row 41.*column 1"),
        (dict(X=spoiled(SIMPLE.X, [0, np.inf]), l1=1.0), ValueError, "row 41.*column 1"),
        (dict(X=scipy.sparse.csr_array(SIMPLE.X)), TypeError, "dense"),
        (dict(X=da.from_array(SIMPLE.X)), TypeError, "in memory"),
        (dict(y=SIMPLE.X), ValueError, "y"),
        (dict(sample_weight=THIRDS != 1), ValueError, "group 1 has no weight"),
        (dict(y=THIRDS, loss="softmax"), ValueError, "group 0.*class"),
        (dict(y=np.arange(60) // 3 % (2 + (THIRDS == 0)), loss="softmax"), ValueError, "group 1.*2 has none"),
        (dict(init=np.zeros(3)), TypeError, "init"),
    ],
    ids=lambda value: ", ".join(value) if isinstance(value, dict) else "",
)
def test_bad_input_names_its_cause(options, error, message):
    with pytest.raises(error, match=message):
        fit_groups(**dict(X=SIMPLE.X, y=SIMPLE.y, groups=THIRDS) | options)


def test_predictions_match_columns_by_name_and_refuse_what_was_not_fitted():
    frame = pd.DataFrame(SIMPLE.X, columns=["price", "shelf"])
    results = fit_groups(frame, SIMPLE.y, THIRDS, offset=np.ones(60))
    assert results[0].feature_names == ("price", "shelf")
    expected = results.theta[THIRDS, 0] + (results.theta[THIRDS, 1:] * SIMPLE.X).sum(axis=1)
    assert_allclose(results.predict(frame[["shelf", "price"]], THIRDS, offset=0), expected)
    for X, groups, offset, message in [
        (frame, THIRDS, None, "offset"),
        (frame, THIRDS + 1, 0, "group 3"),
        (frame, THIRDS[:5], 0, "groups"),
        (frame[["price"]], THIRDS, 0, "lacks.*shelf"),
        (spoiled(SIMPLE.X, np.nan), THIRDS, 0, "row 41"),
    ]:
        with pytest.raises(ValueError, match=message):
            results.predict(X, groups, offset=offset)


def test_the_results_are_a_read_only_mapping_that_pickles():
    results = fit_groups(SIMPLE.X, SIMPLE.y, THIRDS)
    copy = pickle.loads(pickle.dumps(results))
    assert repr(copy) == "GroupResults of 3 groups: 3 optimal"
    assert len({results, copy}) == 2
    assert_array_equal(copy.predict(SIMPLE.X, THIRDS), results.predict(SIMPLE.X, THIRDS))
    assert_array_equal(copy[1].cost_history, results[1].cost_history)
    with pytest.raises(KeyError):
        results[1.5]
    with pytest.raises(TypeError):
        results[0] = results[1]
    for array in (results.theta, results.status, results.groups, results[0].theta, copy.theta):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
    with pytest.raises(ValueError, match="newer fastgd"):
        pickle.loads(pickle.dumps(dataclasses.replace(results, format_version=99)))


@pytest.mark.parametrize("l1", [0.0, 1.0])
def test_progress_counts_the_groups(capsys, l1):
    fit_groups(SIMPLE.X, SIMPLE.y, THIRDS, l1=l1)
    assert capsys.readouterr().err == ""
    fit_groups(SIMPLE.X, SIMPLE.y, THIRDS, l1=l1, progress=True)
    assert "3/3" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="this relies on signals")
def test_ctrl_c_drops_the_groups_not_yet_begun_and_leaves_no_thread(python):
    """The signal comes during the first of many calls."""
    code = """
    import fastgd, numpy as np, os, signal, threading
    from fastgd._solver.routes import compiled
    X, y = fastgd.datasets.make_problem(60_000, 28)
    groups = np.arange(60_000) // 100
    expected = fastgd.fit_groups(X, y, groups).theta
    run, solved, compiled._CALL_VALUES = compiled.Call.run, [], 1 << 19
    def interrupted(*arguments):
        solved.extend(records := run(*arguments))
        os.kill(os.getpid(), signal.SIGINT)
        return records
    signal.signal(signal.SIGINT, signal.default_int_handler)
    compiled.Call.run = interrupted
    try:
        fastgd.fit_groups(X, y, groups, n_threads=1)
    except KeyboardInterrupt:
        print(0 < len(solved) < 100)
    compiled.Call.run = run
    print(np.array_equal(fastgd.fit_groups(X, y, groups).theta, expected), threading.active_count())
    """
    assert python(code).split() == ["True", "True", "1"]

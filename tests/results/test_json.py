"""A result as JSON, written and read back."""

import dataclasses
import datetime
import decimal
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal
from reference import LOSSES, MORE_LOSSES, Model

import fastgd
from fastgd import Result, fit

STORED = Path(__file__).parents[1] / "stored"
# What the stored files were fitted to.
FRAME = pd.DataFrame({"hours": [1.0, 2, 3, 4, 5, 6], "desk": pd.Categorical(list("abbaab"))})
SCORES = np.array([2.0, 0, 5, 6, 6, 9])
TWICE_HALF_PAST_TWO = pd.date_range("2024-10-27 00:30", periods=2, freq="h", tz="UTC").tz_convert("Europe/Paris")


def fitted():
    return fit(FRAME, SCORES, loss=fastgd.Tweedie(1.5), covariance="robust")


def assert_round_trips(run):
    text = run.to_json()
    json.loads(text, parse_constant=pytest.fail)
    loaded = Result.from_json(text)
    for field in dataclasses.fields(run):
        before, after = getattr(run, field.name), getattr(loaded, field.name)
        if isinstance(before, np.ndarray):
            assert (after.shape, after.tobytes(), after.flags.writeable) == (before.shape, before.tobytes(), False)
        elif field.name == "_supplements":
            assert_equal(after, before)
        else:
            assert after == before
    return loaded


@pytest.mark.parametrize("loss", [*LOSSES, *MORE_LOSSES], ids=str)
def test_every_field_is_restored_to_the_bit(loss):
    model = Model.random(60, 2, loss)
    assert_round_trips(model.solve(fit, np.c_[model.X, model.X[:, 0]], covariance="robust"))
    assert_round_trips(model.solve(fastgd.gradient_descent, max_iter=3, grad_tol=0, record_path=True))


@pytest.mark.slow
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=4, max_size=4))
def test_any_float_is_restored(values):
    assert_round_trips(dataclasses.replace(fitted(), theta=np.array(values), cost=values[0]))


@pytest.mark.parametrize(
    "levels",
    [
        [False, True],
        [1, "1"],
        [0.5, np.inf],
        ["nan", '"\ud800'],
        [b"a", b"\xff"],
        [decimal.Decimal("0.1"), decimal.Decimal(2)],
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        pd.to_datetime(["2020-01-01", "2021-01-01"]).tz_localize("UTC"),
        pd.to_timedelta([1, 2], "h"),
        pd.interval_range(0.0, 3.0, 2),
        pd.interval_range(pd.Timestamp("2020"), periods=2),
        pd.interval_range(pd.Timedelta(0), pd.Timedelta(7, "ns") + pd.Timedelta(1, "h"), 2),
        pd.interval_range(pd.Timestamp("2024-03-30", tz="Europe/Paris"), periods=2),
        pd.IntervalIndex.from_arrays(TWICE_HALF_PAST_TWO, TWICE_HALF_PAST_TWO + pd.Timedelta(1, "h")),
        TWICE_HALF_PAST_TWO,
        pd.to_datetime([1, 2], unit="ns"),
        pd.to_datetime([1, 2], unit="ns", utc=True).tz_convert("Asia/Tokyo"),
        pd.to_timedelta([-1, 2], "ns"),
        [datetime.time(9), datetime.time(17, 30, 0, 5)],
        pd.period_range("2024Q1", periods=2, freq="Q-MAR"),
    ],
    ids=lambda levels: type(levels[0]).__name__,
)
def test_names_and_levels_keep_their_types(levels):
    column = pd.Categorical.from_codes([0, 1, 1, 0, 0, 1], pd.Index(list(levels), object))
    frame = pd.DataFrame({("x", 1): FRAME["hours"], 7: column})
    run = fit(frame, SCORES)
    loaded = assert_round_trips(run)
    assert loaded.coef_names[1:] == tuple(f"7[{level}]" for level in levels)
    assert_allclose(loaded.predict(frame), fit(FRAME, SCORES).predict(FRAME))


def test_a_column_named_nan_is_saved():
    frame = FRAME.set_axis([1.0, np.nan], axis=1)
    loaded = Result.from_json(fit(frame, SCORES).to_json())
    assert_allclose(loaded.predict(frame.iloc[:, ::-1]), fit(FRAME, SCORES).predict(FRAME))


@pytest.mark.parametrize("depth", [40, 70, 900, 100_000])
@pytest.mark.parametrize("key", ["theta", "cost", "categories", "format_version"])
def test_deep_nesting_is_damage(key, depth):
    text = json.dumps(json.loads(fitted().to_json()) | {key: "here"}).replace('"here"', "[" * depth + "1" + "]" * depth)
    with pytest.raises(ValueError, match="damaged"):
        Result.from_json(text)


def test_what_json_cannot_hold_is_refused_by_name():
    with pytest.raises(TypeError, match=r"fastgd\.Loss.*pickle"):
        dataclasses.replace(fitted(), loss=fastgd.Loss(max)).to_json()
    with pytest.raises(TypeError, match="level frozenset"):
        dataclasses.replace(fitted(), feature_names=(frozenset(), "desk")).to_json()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(format="other"), "not a fastgd Result"),
        (dict(format_version=99), "newer fastgd"),
        (dict(format_version="2"), "'format_version'"),
        (dict(theta=[1, 2]), "'feature_names' does not agree"),
        (dict(theta=[1, "2", 3, 4]), "'theta' cannot be read"),
        (dict(theta=[[1], [2, 3]]), "'theta' cannot be read"),
        (dict(covariance=[[1]]), "'covariance' does not agree"),
        (dict(loss={"Loss": {"f": "print"}}), "'loss' cannot be read"),
        (dict(loss={"Tweedie": {"power": 3}}), "'loss' cannot be read"),
        (dict(feature_names=[{"eval": "1"}, "desk"]), "'feature_names' cannot be read"),
        (dict(theta=[1, "inf", 3, 4]), "damaged: 'theta'"),
        (dict(theta=[1, np.nan, 3, 4]), "damaged: 'theta'"),
        (dict(cost="nan"), "damaged: 'cost'"),
        (dict(cost=[1.0]), "damaged: 'cost'"),
        (dict(l1=-1), "damaged: 'l1'"),
        (dict(l2="inf"), "damaged: 'l2'"),
        (dict(n_iter=-1, cost_history=[]), "damaged: 'n_iter'"),
        (dict(status="fine"), "'status' is not one"),
    ],
)
def test_a_damaged_file_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        Result.from_json(json.dumps(json.loads(fitted().to_json()) | changes))


def test_every_field_is_needed_and_checked():
    text = fitted().to_json()
    document = json.loads(text)
    with pytest.raises(ValueError, match="cut short"):
        Result.from_json(text[:-9])
    with pytest.raises(TypeError, match="read the file first"):
        Result.from_json(STORED / "result-format-2.json")
    for key in set(document) - {"format"}:
        for damaged in ({name: document[name] for name in document if name != key}, document | {key: [[[[None]]]]}):
            with pytest.raises(ValueError, match=f"damaged: '{key}'"):
                Result.from_json(json.dumps(damaged))


@pytest.mark.parametrize(("suffix", "load"), [("json", Result.from_json), ("pickle", pickle.loads)])
@pytest.mark.parametrize("version", range(2, Result.format_version + 1))
def test_stored_files_open_whole(suffix, load, version):
    run, fresh = load((STORED / f"result-format-{version}.{suffix}").read_bytes()), fitted()
    assert (set(vars(run)), run.format_version) == (set(vars(fresh)), fresh.format_version)
    assert_allclose(run.predict(FRAME), fresh.predict(FRAME))
    assert_allclose(run.covariance, fresh.covariance)
    assert str(run.summary()).splitlines() == str(fresh.summary()).splitlines()[: None if version >= 5 else -2]
    assert_allclose(run.predict_interval(FRAME), fresh.predict_interval(FRAME))
    assert_allclose(run.wald_test("desk", "hours"), fresh.wald_test("desk", "hours"))
    assert run.statistics == (pytest.approx(dict(fresh.statistics)) if version >= 5 else None)


def test_a_released_pickle_has_a_summary_and_json():
    run = assert_round_trips(pickle.loads((STORED / "result-0.1.0.pickle").read_bytes()))
    assert [row["name"] for row in run.summary().rows] == ["intercept", "hours", "naps"]
    assert run.std_error is None

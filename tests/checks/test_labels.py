"""Labels of groups, classes, levels and columns mean what they say, whichever library holds them."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgd
from fastgd import fit
from fastgd.estimators import GLMClassifier, GLMRegressor

rng = np.random.default_rng(0)
X, Y, CODES = rng.normal(size=(30, 2)), rng.normal(size=30), np.arange(30) % 3
FRAME = pd.DataFrame(X, columns=["a", "b"])
MEANS = np.array([Y[k == CODES].mean() for k in range(3)])[CODES]
HOLED = np.where(np.arange(30) == 17, 3, CODES)  # indices into three labels and a missing value


def dictionary(values, indices=HOLED):
    return pa.DictionaryArray.from_arrays(pa.array(indices), pa.array(values))


def chunked(array):
    return pa.chunked_array([array[:10], array[10:]])


def strings(missing):
    return np.array(["a", "b", "c", missing], np.dtypes.StringDType(na_object=missing))[HOLED]


NULL_INDEX = dictionary([4, 5, 6], np.ma.masked_equal(HOLED, 3))
DICTIONARIES = {
    "a null index": NULL_INDEX,
    "a null index, in chunks": chunked(NULL_INDEX),
    "a null value": dictionary(["a", "b", "c", None]),
    "a null value, in chunks": chunked(dictionary([4, 5, 6, None])),
    "NaN": chunked(dictionary([4.0, 5, 6, np.nan])),
    "a table": pa.table({"label": NULL_INDEX}),
    "in pandas": pd.Series(pd.arrays.ArrowExtensionArray(dictionary([4.0, 5, 6, np.nan]))),
}
MISSING = DICTIONARIES | {f"strings with {missing!r}": strings(missing) for missing in (None, np.nan, pd.NA, "?")}
MISSING["a list"] = [["a", "b", "c", np.nan][k] for k in HOLED]
MISSING["times"] = np.array([1, 2, 3, "NaT"], "M8[D]")[HOLED]


@pytest.mark.parametrize("kind", MISSING)
def test_a_missing_label_is_refused_with_its_row(kind):
    for name, call in {
        "groups": lambda labels: fastgd.fit_groups(X, Y, labels),
        "clusters": lambda labels: fit(X, Y, covariance="robust", clusters=labels),
        "y": lambda labels: GLMClassifier().fit(X, labels),
    }.items():
        with pytest.raises(ValueError, match=f"{name} has a missing value.*row 17"):
            call(MISSING[kind])


@pytest.mark.parametrize("kind", DICTIONARIES)
def test_a_missing_level_is_refused_with_its_row(kind):
    with pytest.raises(ValueError, match="missing value at row 17"):
        fit(DICTIONARIES[kind], Y)


def test_a_regressor_sees_the_nulls_of_a_dictionary():
    with pytest.raises(ValueError, match=r"missing value.*row 17"):
        GLMRegressor().fit(X, chunked(NULL_INDEX))


def test_a_missing_value_that_no_row_has_does_no_harm():
    column = dictionary([4.0, 5, 6, np.nan], CODES)
    assert_allclose(fit(column, Y).predict(column), MEANS)


@pytest.mark.parametrize("unseen", ["raise", "zero"])
@pytest.mark.parametrize("form", [pl.DataFrame, pa.table])
def test_nan_is_not_an_unseen_level(form, unseen):
    run = fit(pd.DataFrame({"c": pd.Categorical(1.0 * CODES)}), Y)
    with pytest.raises(ValueError, match="missing value at row 1"):
        run.predict(form({"c": [1.0, np.nan]}), unseen=unseen)


def test_nullable_classes_keep_every_digit():
    classes = [2**60 + 1, 2**60 + 2, 2**60 + 3]
    assert GLMClassifier().fit(X, pd.array(classes, "Int64")[CODES]).classes_.tolist() == classes


@pytest.mark.parametrize("form", [pd.Categorical, pd.CategoricalIndex, lambda each: pa.array(each).dictionary_encode()])
def test_a_bare_categorical_array_is_a_categorical_column(form):
    assert_allclose(fit(form(CODES), Y).predict(form(CODES[::-1])), MEANS[::-1])
    assert_array_equal(fit(X, form(CODES)).theta, fit(X, CODES).theta)


def test_levels_in_the_hour_that_a_clock_repeats_stay_apart():
    times = pd.date_range("2024-10-27 00:30", periods=3, freq="h", tz="UTC").tz_convert("Europe/Paris")[CODES]
    coded = [pd.DataFrame({"t": pd.Categorical(times)}), pa.table({"t": pa.array(times).dictionary_encode()})]
    for fitted in coded:
        for frame in (*coded, pd.DataFrame({"t": times}), pl.DataFrame({"t": pl.Series(times)})):
            assert_allclose(fit(fitted, Y).predict(frame), MEANS)


@pytest.mark.parametrize("extra", [pd.Categorical(CODES), "text", pd.Timestamp(0), np.nan], ids=type)
@pytest.mark.parametrize("frame", [FRAME, FRAME.assign(c=pd.Categorical(CODES))], ids=["numbers", "levels"])
def test_an_extra_column_is_called_extra_whatever_it_holds(frame, extra):
    with pytest.raises(ValueError, match=r"it has the extra \['note'\]"):
        fit(frame, Y).predict(frame.assign(note=extra))
    with pytest.raises(ValueError, match=r"it has the extra \['note'\]"):
        fastgd.fit_groups(FRAME, Y, CODES).predict(FRAME.assign(note=extra), CODES)


def test_a_column_named_nan_is_matched():
    frame = FRAME.set_axis([1.0, np.nan], axis=1)
    run = pickle.loads(pickle.dumps(fit(frame, Y)))
    assert_allclose(run.predict(frame.iloc[:, ::-1]), run.intercept + X @ run.coef)
    with pytest.raises(ValueError, match=r"it lacks \[1.0\]$"):
        run.predict(frame.iloc[:, 1:])


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, pa.table])
def test_offsets_named_for_other_targets_are_refused(form):
    y, u, v = form({"u": Y, "v": Y**2}), X[:, 0] ** 2, X[:, 1] ** 2
    for features in (X, da.from_array(X, 10)):
        for offset in ({"v": v, "u": u}, {"v": v, "w": u}):
            with pytest.raises(ValueError, match=r"order them as \['u', 'v'\]"):
                fit(features, y, offset=form(offset))
    expected = np.linalg.lstsq(np.c_[np.ones(30), X], np.c_[Y - u, Y**2 - v])[0].T
    for offset in ({"u": u, "v": v}, {"log u": u, "log v": v}):
        assert_allclose(fit(X, y, offset=form(offset)).theta, expected)


def test_offsets_named_for_other_classes_are_refused():
    offset = pd.DataFrame(np.c_[X, Y] ** 2)
    run = fit(X, CODES, loss="softmax", offset=offset.set_axis([1, 2, 3], axis=1))
    with pytest.raises(ValueError, match="order them"):
        fit(X, CODES, loss="softmax", offset=offset[[2, 0, 1]])
    with pytest.raises(ValueError, match="order them"):
        run.predict(X, offset=offset[[2, 0, 1]])


@pytest.mark.parametrize(
    ("columns", "init"),
    [
        (["a", "b"], pd.Series({"b": 3.0, "a": 2.0, "const": 1.0})),
        ([2020, 2021], pd.Series({2021: 3.0, "intercept": 1.0, 2020: 2.0})),
        ([0, 1], pd.Series([1.0, 2, 3])),
    ],
)
def test_a_labelled_start_goes_by_name(columns, init):
    run = fastgd.gradient_descent(FRAME.set_axis(columns, axis=1), Y, init=init, max_iter=0, grad_tol=0)
    assert_allclose(run.theta, [1, 2, 3])


def test_a_theta_whose_gradient_would_be_in_another_order_is_refused():
    with pytest.raises(ValueError, match=r"\['const', 'a', 'b'\]"):
        fastgd.cost_and_gradient(pd.Series({"a": 2.0, "b": 3.0, "const": 1.0}), FRAME, Y)

"""A fit that repeats an earlier one's options and shapes gives what a first fit would, errors included."""

import dataclasses
import gc
import weakref
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_equal
from reference import Model

import fastgd
from fastgd._fitting import repeats

LAYOUTS = [
    np.asarray,
    np.asfortranarray,
    np.float32,
    lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    lambda X: X.astype(">f8"),
]


def fields(result):
    return {name: value for name, value in dataclasses.asdict(result).items() if name != "seconds"}


@given(
    st.sampled_from(["squared", "logistic", "poisson", "gamma", "softmax"]),
    st.sampled_from(LAYOUTS),
    st.sampled_from([(0, 0), (0, 2), (1.5, 0), (0.5, 3.0)]),
    st.booleans(),
)
def test_a_repeat_is_the_same_to_the_bit(loss, layout, penalties, fit_intercept):
    def fit(seed, l1, l2):
        model = Model.random(90, 3, loss, seed)
        return fastgd.fit(layout(model.X), model.y, loss=loss, l1=l1, l2=l2, fit_intercept=fit_intercept)

    repeats._known.clear()
    first = fit(1, *penalties)
    repeats._known.clear()
    fit(0, 7.0 * penalties[0], 0.1)
    again = fit(1, *penalties)
    assert_equal(fields(again), fields(first))
    assert (again.theta.flags.writeable, again.cost_history.flags.writeable) == (False, False)


def test_a_repeat_skips_the_preparation_and_holds_no_data():
    model = Model.random(50, 2)
    X, y = model.X.copy(), model.y.copy()
    fastgd.fit(X, y)
    with mock.patch("fastgd._fitting.fit.load", side_effect=AssertionError):
        assert abs(model.gap(fastgd.fit(X, y).theta)) < 1e-12
    held = weakref.ref(X), weakref.ref(y)
    del X, y
    gc.collect()
    assert [each() for each in held] == [None, None]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("X", np.nan, "X has a missing value"), ("y", np.inf, "y has an infinite"), ("y", 2.0, r"needs y in \[0, 1\]")],
)
def test_bad_values_are_still_named(name, value, message):
    model = Model.random(50, 2, "logistic")
    fastgd.fit(model.X, model.y, loss="logistic")
    getattr(model, name)[7] = value
    with pytest.raises(ValueError, match=message):
        fastgd.fit(model.X, model.y, loss="logistic")


@pytest.mark.parametrize("option", [dict(fit_intercept=1), dict(standardize=0), dict(l2=True), dict(progress=0)])
def test_an_option_that_only_equals_a_known_one_is_refused(option):
    model = Model.random(50, 2)
    fastgd.fit(model.X, model.y)
    with pytest.raises(TypeError, match=next(iter(option))):
        fastgd.fit(model.X, model.y, **option)


def test_separation_is_still_warned_of():
    model = Model.random(50, 2, "logistic")
    fastgd.fit(model.X, model.y, loss="logistic")
    with pytest.warns(fastgd.ConvergenceWarning, match="separable"):
        fastgd.fit(model.X, 1.0 * (model.X[:, 0] > 0), loss="logistic")

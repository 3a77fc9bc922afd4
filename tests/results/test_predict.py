"""Predictions for a few rows and for many, in each layout."""

import dataclasses
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import LOSSES, Model

from fastgd import fit
from fastgd._results import predict


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("extras", [False, True])
def test_a_prediction_for_one_row_agrees_with_those_for_many(loss, dtype, extras):
    model = Model.random(3000, 3, loss, extras=extras, fit_intercept=extras)
    X, run = model.X.astype("f4").astype(dtype), model.solve(fit)
    many = run.predict(X.astype("f8"), offset=model.offset)
    for part in (slice(5, 6), slice(0, 40, 7)):
        offset = model.offset[part] if extras else None
        few = run.predict(X[part], offset=offset)
        assert (few.shape, few.dtype) == (many[part].shape, np.float64)
        assert_allclose(few, many[part], rtol=1e-12, atol=1e-15)
        assert_allclose(run.predict(scipy.sparse.csr_array(X[part], dtype="f8"), offset=offset), few, atol=1e-14)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (np.array([[1, np.nan]]), "row 0.*column 1"),
        (np.array([[np.inf, 1]]), "row 0.*column 0"),
        (np.ma.array([[1.0, 2.0]], mask=[[0, 1]]), "row 0.*column 1"),
        (np.ones((1, 3)), "3 features"),
        (np.ones(2), r"\(1, 2\)"),
    ],
)
def test_one_bad_row_is_refused_even_where_its_coefficient_is_zero(row, message):
    with pytest.raises(ValueError, match=message):
        fit([[0, 1], [1, 1], [2, 1]], [1, 3, 4]).predict(row)


def with_theta(theta):
    return dataclasses.replace(fit(np.eye(3), [1, 2, 4], l2=1.0), theta=theta)


LAYOUTS = [np.asarray, np.asfortranarray, scipy.sparse.csr_array, scipy.sparse.csr_matrix, scipy.sparse.csc_array]


@given(st.integers(1, 300), st.integers(1, 40), st.integers(1, 4), st.sampled_from(LAYOUTS), st.sampled_from("fd"))
def test_blocks_and_threads_give_the_plain_product(m, n, outputs, layout, dtype):
    rng = np.random.default_rng([m, n])
    X, theta = (rng.normal(size=(m, n)) * (rng.random((m, n)) < 0.3)).astype(dtype), rng.normal(size=(outputs, n + 1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(predict, "_BLOCK_VALUES", 1), patch.setattr(predict.passes, "thread_count", lambda _: 3)
        found = with_theta(theta).predict(layout(X))
    assert_allclose(found.reshape(m, -1), X.astype(float) @ theta[:, 1:].T + theta[:, 0], atol=1e-12)


def test_levels_in_blocks_with_some_unseen():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=300_000), "level": pd.Categorical(rng.integers(0, 5, 300_000))})
    known = table[table.level != 4][:500]
    model = fit(known, known.x + known.level.astype(int) ** 2, l2=1.0)
    expected = model.intercept + model.coef[0] * table.x + np.r_[model.coef[1:], 0.0][table.level.astype(int)]
    assert_allclose(model.predict(table, unseen="zero"), expected, atol=1e-12)


def test_the_threads_change_no_bit():
    rng = np.random.default_rng(0)
    X, coef = rng.normal(size=(30_011, 37)), rng.normal(size=(3, 37))
    assert_array_equal(*(predict.Predictor(coef, np.ones(3), n_threads=count)(X) for count in (1, 2)))


def csr_row(values, columns, starts):
    row = scipy.sparse.csr_array((1, 3))
    row.data, row.indices, row.indptr = np.array(values, float), np.array(columns, "i4"), np.array(starts, "i4")
    return row


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (csr_row([], [], [0, 0]), 1),
        (csr_row([1, 2, 3], [2, 0, 2], [0, 3]), 4021),
        (csr_row([1, 2], [0, 1], [0, 1]), 11),
    ],
    ids=["empty", "unsorted, with duplicates", "with spare room"],
)
def test_an_unusual_sparse_row(row, expected):
    assert with_theta(np.array([1.0, 10, 100, 1000])).predict(row).tolist() == [expected]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (csr_row([1], [-1], [0, 1]), "malformed"),
        (csr_row([1], [3], [0, 1]), "malformed"),
        (csr_row([1, 2], [0], [0, 2]), "malformed"),
        (csr_row([np.nan], [1], [0, 1]), "row 0.*column 1"),
    ],
)
def test_a_bad_sparse_row_is_refused(row, message):
    with pytest.raises(ValueError, match=message):
        with_theta(np.zeros(4)).predict(row)


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_no_coefficients_are_copied(rows, layout):
    model, X = with_theta(np.ones((30, 40_001))), layout(np.eye(rows, 40_000))
    model.predict(X)
    tracemalloc.start()
    assert (model.predict(X) == 2).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.theta[0].nbytes / 2


def test_certainty_raises_no_warning():
    model = dataclasses.replace(with_theta(np.array([0.0, 1e4])), loss="logistic")
    for repeats in (1, 3000):
        assert model.predict(np.tile([[-1.0], [0.0], [1.0]], (repeats, 1)))[:3].tolist() == [0, 0.5, 1]

"""Sparse X, against the same matrix held dense."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from optima import assert_least, least_cost
from penalised import Penalised
from reference import LOSSES, Model

import fastgd
from fastgd import fit


def thinned(m, n, loss="logistic", **fields):
    model = Model.random(m, n, loss, **fields)
    model.X[abs(model.X) < 1.3] = 0
    return model


def jumbled(X):
    """Each entry is stored as two halves, and each row backwards."""
    plain = sp.csr_array(X[:, ::-1])
    columns = X.shape[1] - 1 - plain.indices.repeat(2)
    return sp.csr_array(
        (plain.data.repeat(2) / 2, columns.astype(np.int64), 2 * plain.indptr.astype(np.int64)), X.shape
    )


@pytest.mark.parametrize(
    "form", [sp.csr_matrix, sp.csc_array, sp.coo_array, sp.lil_array, sp.dok_array, sp.bsr_array, jumbled]
)
def test_every_format_gives_the_dense_answer_and_is_left_alone(form):
    model = thinned(120, 6, extras=True)
    X = form(model.X)
    stored = X.nnz
    run = model.solve(fastgd.fit, X)
    assert_allclose(run.theta, model.solve(fastgd.fit).theta, atol=1e-11)
    assert_allclose(run.predict(X, offset=0), run.predict(model.X, offset=0))
    assert X.nnz == stored
    assert_array_equal(X.toarray(), model.X)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, np.int64])
@pytest.mark.parametrize("form", ["coo", "csr", "csc", "bsr"])
def test_repeated_entries_add_up_in_their_own_dtype(form, dtype):
    values, rows = np.full(7, 100).astype(dtype), np.array([0, 0, 0, 1, 2, 2, 4])
    starts = rows.searchsorted(np.arange(7))
    parts = {
        "coo": (values, (rows, 0 * rows)),
        "csr": (values, 0 * rows, starts),
        "csc": (values, rows, [0, 7]),
        "bsr": (values[:, None, None], 0 * rows, starts),
    }
    X, y = getattr(sp, f"{form}_array")(parts[form], shape=(6, 1)), np.arange(6.0) ** 2
    assert_allclose(fit(X, y).theta, np.polyfit(1.0 * X.toarray()[:, 0], y, 1)[::-1])
    assert_array_equal(X.data.ravel(), np.full(7, 100).astype(dtype))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("batch_size", [None, 20])
def test_descent_takes_the_same_steps_as_on_dense(loss, batch_size):
    model = thinned(300, 9, loss, extras=True)
    steps = dict(max_iter=5, grad_tol=0, batch_size=batch_size, random_state=0)
    dense, sparse = (model.solve(fastgd.gradient_descent, X, **steps) for X in (model.X, sp.csr_array(model.X)))
    assert_allclose(sparse.theta, dense.theta, atol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
def test_tall_data_with_a_timestamp_and_a_constant(loss):
    model = thinned(150_000, 8, loss)
    model.X = np.c_[model.X, 1.7e12 + np.arange(150_000.0), np.full(150_000, 2.5)]
    run = model.solve(fastgd.fit, sp.csr_array(model.X))
    assert model.gap(run.theta) < 2e-10
    assert not run.coef[..., -1].any()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
def test_other_dtypes_and_no_entries_at_all(dtype):
    model = thinned(100, 3)
    model.X = (model.X != 0).astype(float)
    assert model.gap(model.solve(fastgd.fit, sp.csr_array(model.X.astype(dtype))).theta) < 1e-14
    assert_allclose(fastgd.fit(sp.csr_array((100, 2), dtype=dtype), model.y).theta, [model.y.mean(), 0, 0])


def test_a_wide_lasso_without_any_entries():
    run = fastgd.fit(sp.csr_array((10, 300)), np.arange(10.0), l1=1.0)
    assert run.status == "optimal"
    assert_allclose(run.theta, np.r_[4.5, np.zeros(300)])


@pytest.mark.slow
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_a_million_columns(penalty):
    rng = np.random.default_rng(0)
    X = sp.csr_array(
        (np.ones(200_000), (rng.integers(0, 20_000, 200_000), (10 ** rng.uniform(0, 6, 200_000)).astype(int))),
        (20_000, 10**6),
    )
    y = X @ rng.normal(size=10**6) > rng.logistic(size=20_000)
    tracemalloc.start()
    run = fastgd.fit(X, y, loss="logistic", **{penalty: 5.0})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    slope = (run.predict(X) - y) @ X
    unmet = abs(slope + 5 * run.coef) if penalty == "l2" else abs(slope + 5 * np.sign(run.coef)) - 5 * (run.coef == 0)
    assert unmet.max() < 0.01
    assert peak < 70 * run.theta.nbytes


@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize(
    ("part", "values"),
    [
        ("indices", [0, 1, 3]),
        ("indices", [0, -1, 2]),
        ("indices", [0, 1]),
        ("indptr", [0, 2, 1, 3]),
        ("indptr", [0, 1, 2, 9]),
        ("indptr", [0, 9, 9, 0]),
        ("indptr", [0, 3]),
        ("data", [1.0]),
    ],
)
def test_malformed_indices_are_refused(form, part, values):
    X = form(np.eye(3))
    setattr(X, part, np.array(values))
    with pytest.raises(ValueError, match="malformed"):
        fastgd.fit(X, [1, 2, 3])


def test_malformed_coordinates_are_refused():
    X = sp.coo_array(np.eye(3))
    X.row[1] = 7
    with pytest.raises(ValueError, match="malformed"):
        fastgd.fit(X, [1, 2, 3])


def test_a_bad_value_is_located():
    X = np.eye(5)
    X[3, 1] = np.inf
    with pytest.raises(ValueError, match="infinite value at row 3, column 1"):
        fastgd.fit(sp.csc_array(X), np.arange(5))


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_empty_sparse_columns_cost_little_memory(penalty):
    model, n = Penalised.random(200, 5, "logistic", **{penalty: 2.0}), 1_000_000
    narrow = scipy.sparse.csr_array(model.X)
    X = scipy.sparse.csr_array((narrow.data, narrow.indices * 200_000, narrow.indptr), (200, n))
    model.solve(fit, X)  # compiling takes memory of its own
    tracemalloc.start()
    try:
        run = model.solve(fit, X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_least(run, least_cost(model))
    assert peak < 5 * 8 * n

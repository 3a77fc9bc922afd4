"""Reading a matrix by its columns, as a working set does."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from fastgd._data import load, passes
from fastgd._jit import threads
from fastgd._matrices import sparse


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("m", [1, 31, 500])
def test_sparse_columns_are_copied_in_the_order_asked(monkeypatch, m, index):
    monkeypatch.setattr(sparse, "_THREADED_ELEMENTS", 0)
    X = scipy.sparse.random_array((m, 40), density=0.1, format="csr", rng=np.random.default_rng(0))
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    first, more = np.array([39, 2, 17]), np.array([39, 2, 17, 0, 20])
    view = load(X, np.zeros(m), "squared").with_columns(first)
    assert_array_equal(view.matrix.csr.toarray(), X.toarray()[:, first])
    assert_array_equal(view.with_more_columns(more).matrix.csr.toarray(), X.toarray()[:, more])


@pytest.mark.parametrize("kind", [np.float64, np.float32])
@pytest.mark.parametrize("shape", [(203, 6001), (7, 200_003)])
def test_a_wide_matrix_in_column_order_is_read_by_whole_columns(shape, kind):
    rng = np.random.default_rng(0)
    X, values = np.asfortranarray(rng.normal(size=shape), kind), rng.normal(size=(1, shape[0]))
    rows = load(X, values[0], "squared")
    assert rows.matrix.by_columns(rows.centre, values[0], threads.team_of(1)) is not None
    for centre in (np.zeros(shape[1]), X[0].astype(float)):
        expected = values @ np.c_[np.ones(shape[0]), X - centre]
        assert_allclose(passes.transposed(rows.centred_on(centre), values), expected, atol=1e-11)

"""Predictions for a few rows, against those for many."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from reference import LOSSES, Model

from fastgd import fit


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

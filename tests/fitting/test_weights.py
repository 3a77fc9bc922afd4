"""Sample weights in `fit`: tiny, huge, uneven and zero."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from optima import assert_least, either_route, least_cost
from penalised import Penalised
from reference import LOSSES, SCALAR_LOSSES, Model

from fastgd import fit


@pytest.mark.slow
@given(st.sampled_from(LOSSES), st.integers(0, 10**6))
def test_weights_are_copies_of_rows(loss, seed):
    model = Model.random(60, 2, loss, seed, l2=1.0)
    counts = np.r_[1, 1, 1, np.random.default_rng(seed).integers(0, 4, 57)]
    copies = replace(model, X=model.X.repeat(counts, axis=0), y=model.y.repeat(counts))
    assert_allclose(model.solve(fit, sample_weight=counts).theta, copies.solve(fit).theta, atol=1e-10)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("size", [1e-20, 3.0, 1e20])
@either_route
def test_weights_of_any_size_and_one_weight_for_all(loss, size, solve):
    model = Penalised.random(100, 3, loss, extras=True)
    assert_least(model.solve(solve, sample_weight=size * model.weights, l2=size * model.l2), least_cost(model))
    even = replace(model, sample_weight=None)
    assert_least(model.solve(solve, sample_weight=size, l2=size * model.l2), least_cost(even))


@pytest.mark.parametrize("loss", SCALAR_LOSSES)
@either_route
def test_very_uneven_weights(loss, solve):
    model = Model.random(300, 3, loss, l2=1.0, sample_weight=np.logspace(-12, 8, 300))
    run = model.solve(solve)
    assert run.status == "optimal"
    assert abs(model.gap(run.theta)) < 2e-10


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("l1", [0.0, 3.0])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@either_route
def test_rows_without_weight_that_hold_huge_values_and_infinite_offsets(loss, l1, form, solve):
    model = Penalised.random(100, 3, loss, extras=True, l1=l1)
    expected = least_cost(model.rows(slice(0, 90)))
    model.sample_weight[90:], model.X[90:94], model.offset[94:97], model.offset[97:] = 0, 1e200, np.inf, -np.inf
    assert_least(model.solve(solve, form(model.X)), expected)

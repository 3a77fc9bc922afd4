"""Sample weights in `fit`: tiny, huge, uneven and zero."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from mixtures import Mixture
from numpy.testing import assert_allclose
from optima import assert_least, either_route, generally, least_cost
from penalised import Penalised
from reference import LOSSES, SCALAR_LOSSES, Model

from fastgd import fit, fit_groups, fit_path, gradient_descent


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


def assert_dropped(case, solver, m, **options):
    """The rows from m on get no weight, and a y that the loss may not even allow."""
    kept = case.rows(np.arange(m))
    weights, y = (
        np.r_[kept.weights, np.zeros(len(case.y) - m)],
        np.r_[kept.y, np.resize([7, -9.5, 1e200], len(case.y) - m)],
    )
    found = replace(case, y=y).solve(solver, sample_weight=weights, **options)
    expected = kept.solve(solver, sample_weight=kept.weights, **options)
    for run, other in zip(*(each if solver is fit_path else [each] for each in (found, expected)), strict=True):
        assert (run.categories, run.l1) == (other.categories, pytest.approx(other.l1, rel=1e-5))
        # Within bounds, a fit that all but interpolates may stall, as rounding decides.
        assert run.status == other.status or ("bounds" in case.options and max(run.cost, other.cost) < 1e-12)
        assert f" on {m:,} rows" in repr(run.summary())
        if run.status != "separated":
            assert run.cost == pytest.approx(other.cost, rel=1e-6, abs=1e-12)
            # The cost fixes the scores of the rows with weight, and a convention the coefficient of a constant.
            assert_allclose(
                *(each.predict(kept.X, offset=kept.by_row.get("offset")) for each in (run, other)), 1e-3, 1e-3
            )
            if "constant" in case.frame and solver is not gradient_descent and case.options["fit_intercept"]:
                assert abs(run.coef[..., 1]).max() < 1e-9


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::fastgd.ConvergenceWarning")
@settings(max_examples=150)
@given(
    st.integers(0, 10**6),
    st.sampled_from([(80, 0), (80, 0), (80, 0), (60, 300), (140_000, 0)]),
    st.sampled_from([(fit, {}), (fit, dict(l2=2)), (fit, dict(l1=2)), (generally, {}), (fit_path, dict(penalties=3))]),
)
def test_a_weight_of_0_drops_the_row(seed, shape, call):
    assert_dropped(Mixture.draw(seed, *shape), call[0], shape[0] // 2, **call[1])


@pytest.mark.parametrize("seed", range(12))
def test_a_weight_of_0_drops_the_row_from_a_descent(seed):
    case = Mixture.draw(seed, 80)
    case.options = dict(loss=case.options["loss"], grad_tol=0, max_iter=20)
    assert_dropped(case, gradient_descent, 40)


def test_a_one_hot_column_that_is_constant_where_there_is_weight():
    m, rng = 40_000, np.random.default_rng(0)
    level, weights, y = rng.integers(3, size=m), 1.0 * (np.arange(m) % 5 > 0), rng.normal(size=m)
    X = np.c_[weights, level == 1, level == 2]
    assert_allclose(
        *(fit(form(X), y, sample_weight=weights).theta for form in (scipy.sparse.csr_array, np.array)), atol=1e-9
    )


def test_a_group_counts_its_rows_with_weight():
    x = np.arange(10.0)
    fits = fit_groups(x, x**2, x % 2, sample_weight=1.0 * (x > 2))
    assert [repr(run.summary()).split()[3] for run in fits.values()] == ["3", "4"]

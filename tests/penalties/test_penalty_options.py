"""`penalty_weights`, `standardize` and `bounds` in `fit`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from penalised import Penalised
from reference import LOSSES, SCALAR_LOSSES
from scipy.optimize import lsq_linear, nnls

import fastgd
from fastgd import fit

FACTORS = np.array([0, 0.3, 1, 4, 1e4])
STRENGTHS = {"ridge": dict(l2=30.0), "lasso": dict(l1=8.0, l2=0.0), "both": dict(l1=5.0, l2=10.0)}
FRAME = pd.DataFrame(Penalised.random(60, 3).X, columns=["rain", "sun", "wind"])
YIELD = FRAME @ [2, -1, 0.5] + np.sin(np.arange(60))


def solved(model, X=None, **options):
    run = model.solve(fit, X, **options)
    assert run.status == "optimal"
    assert model.violation(run.theta) < 1e-8
    assert run.cost == pytest.approx(model.cost(run.theta), rel=1e-10)
    return run


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("strengths", STRENGTHS)
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_weighted_and_standardised_penalties(loss, strengths, standardize, fit_intercept):
    model = Penalised.random(150, 5, loss, extras=True, fit_intercept=fit_intercept, **STRENGTHS[strengths])
    model = replace(model, X=(model.X + 1) * [5, 0.1, 1, 30, 1], penalty_weights=FACTORS, standardize=standardize)
    dense = solved(model)
    assert solved(model, scipy.sparse.csr_array(model.X)).cost == pytest.approx(dense.cost, rel=1e-12)


@pytest.mark.parametrize("strengths", STRENGTHS)
def test_one_weight_for_all_multiplies_both_penalties(strengths):
    model = Penalised.random(80, 4, "logistic", **STRENGTHS[strengths])
    halved = replace(model, l1=model.l1 / 2, l2=model.l2 / 2)
    assert_allclose(model.solve(fit, penalty_weights=0.5).theta, halved.solve(fit).theta, atol=1e-11)
    assert_allclose(model.solve(fit, penalty_weights=0).theta, model.solve(fit, l1=0, l2=0).theta, atol=1e-11)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("strengths", STRENGTHS)
def test_standardising_makes_the_units_irrelevant(loss, strengths):
    model = Penalised.random(120, 3, loss, extras=True, standardize=True, **STRENGTHS[strengths])
    units = np.array([1e-7, 1, 1e9])
    plain, rescaled = model.solve(fit), model.solve(fit, (model.X + np.array([3, 1e5, 0])) * units)
    assert_allclose(rescaled.coef * units, plain.coef, atol=1e-9)
    assert rescaled.cost == pytest.approx(plain.cost, rel=1e-10)


@pytest.mark.parametrize("strengths", STRENGTHS)
def test_standardising_leaves_a_constant_column_at_zero_and_ignores_rows_without_weight(strengths):
    model = Penalised.random(90, 3, extras=True, standardize=True, **STRENGTHS[strengths])
    X = np.c_[model.X, np.full(90, 0.7)]
    model.sample_weight[:10], X[:10] = 0, 1e9
    expected = solved(model.rows(slice(10, None))).theta
    assert_allclose(model.solve(fit, X).theta, [*expected, 0], rtol=1e-10)


@pytest.mark.parametrize("loss", SCALAR_LOSSES)
@pytest.mark.parametrize("strengths", [{"l2": 0.0}, *STRENGTHS.values()], ids=["none", *STRENGTHS])
@pytest.mark.parametrize("standardize", [False, True])
def test_bounds_hold_exactly_in_the_callers_units(loss, strengths, standardize):
    bounds = [0, -np.inf, 0.7, -0.01, -0.3, -np.inf], [np.inf, -0.9, 2, 0.01, -0.3, np.inf]
    model = Penalised.random(150, 6, loss, extras=True, bounds=bounds, standardize=standardize, **strengths)
    model.X = model.X * [1, 0.5, 1, 3, 1, 2] + 2
    assert_array_equal(solved(model).coef[[1, 2, 4]], [-0.9, 0.7, -0.3])
    solved(model, scipy.sparse.csr_array(model.X))
    solved(model, init=np.full(7, -3.0))


@pytest.mark.parametrize("shape", [(80, 12), (30, 300)], ids=str)
def test_non_negative_least_squares(shape):
    model = Penalised.random(*shape, fit_intercept=False, bounds=(0, None))
    model.X = abs(model.X)
    assert_allclose(solved(model).theta, nnls(model.X, model.y)[0], atol=1e-9)


def test_bounds_spare_the_intercept():
    run = fit(FRAME, YIELD - 50, bounds=(0, 1))
    expected = lsq_linear(np.c_[np.ones(60), FRAME], YIELD - 50, ([-np.inf, 0, 0, 0], [np.inf, 1, 1, 1]), "bvls").x
    assert_allclose(run.theta, expected, atol=1e-10)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("init", [None, np.ones(6)])
def test_bounds_hold_for_constant_and_empty_columns(form, init):
    run = fit(form(np.c_[FRAME, np.full(60, 3.0), np.zeros(60)]), YIELD, bounds=([-9, -9, -9, 1, 2], None), init=init)
    assert_array_equal(run.coef[3:], [1, 2])
    assert run.cost == pytest.approx(fit(FRAME, YIELD).cost, rel=1e-12)


@pytest.mark.numerics
def test_a_bound_gives_separable_data_an_optimum_only_if_it_is_in_the_way():
    x, y = np.linspace(-1, 1, 20), np.arange(20) >= 10
    run = fit(x, y, loss="logistic", bounds=(None, 5))
    assert (run.status, run.coef[0]) == ("optimal", 5)
    with pytest.warns(fastgd.ConvergenceWarning, match="separable"):
        assert fit(x, y, loss="logistic", bounds=(0, None)).status == "separated"


@pytest.mark.numerics
def test_a_spared_column_can_separate_in_spite_of_a_penalty():
    with pytest.warns(fastgd.ConvergenceWarning, match="separable.*column 'sun',"):
        run = fit(FRAME, FRAME["sun"] > 0, loss="logistic", l2=1.0, penalty_weights={"sun": 0})
    assert run.status == "separated"


@pytest.mark.parametrize("frame", [FRAME, pl.from_pandas(FRAME)], ids=["pandas", "polars"])
def test_dicts_and_labelled_series_go_by_name(frame):
    options = dict(penalty_weights=[1, 0, 3], bounds=([None, -0.5, None], [1, None, None]))
    expected = fit(FRAME.to_numpy(), YIELD, l1=4.0, **options).theta
    assert_array_equal(expected[1:3], [1, -0.5])
    for weights in ({"wind": 3, "sun": 0}, pd.Series({"wind": 3, "sun": 0, "rain": 1})):
        run = fit(frame, YIELD, l1=4.0, penalty_weights=weights, bounds=({"sun": -0.5}, {"rain": 1}))
        assert_allclose(run.theta, expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (dict(penalty_weights=[1, 2]), ValueError, "penalty_weights.*3 columns"),
        (dict(penalty_weights=-1), ValueError, "penalty_weights is -1.*at least 0"),
        (dict(penalty_weights=[1, -2, 1]), ValueError, "-2 for column 'sun'"),
        (dict(penalty_weights=[1, 1, np.inf]), ValueError, "'wind'.*finite"),
        (dict(penalty_weights={"rain": np.nan}), ValueError, "nan for column 'rain'"),
        (dict(penalty_weights={"snow": 1}), ValueError, "snow.*rain"),
        (dict(penalty_weights="heavy"), (TypeError, ValueError), "penalty_weights"),
        (dict(standardize="yes"), (TypeError, ValueError), "standardize"),
        (dict(bounds=0), TypeError, "pair"),
        (dict(bounds=[(0, 1)] * 3), TypeError, "pair.*SciPy"),
        (dict(bounds=np.ones((3, 2))), TypeError, "(?s)pair.*SciPy"),
        (dict(bounds=[(0, 1)] * 2), ValueError, "pair.*SciPy"),
        (dict(bounds=(1, 0)), ValueError, "lower bound is 1.*upper"),
        (dict(bounds=(0, {"wind": -1})), ValueError, "'wind'.*upper"),
        (dict(bounds=(np.inf, None)), ValueError, "lower bound is inf"),
        (dict(bounds=(None, -np.inf)), ValueError, "upper bound is -inf"),
        (dict(bounds=(np.nan, None)), ValueError, "lower bound is nan"),
        (dict(bounds=(None, [1, 2, 3, 4])), ValueError, "upper bound.*3 columns"),
        (dict(bounds=({"snow": 0}, None)), ValueError, "snow"),
        (dict(bounds=(0, None), loss="softmax"), ValueError, "softmax.*logistic"),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_bad_options_name_their_cause(options, error, message):
    with pytest.raises(error, match=message):
        fit(FRAME, np.arange(60) % 3, l2=1.0, **options)


@pytest.mark.parametrize(
    ("columns", "weights"),
    [
        ([2020, 2021, 2022], pd.Series({2022: 3, 2020: 1, 2021: 0})),
        ([2020, 2021, 2022], pd.Series({2022: 3, 2021: 0})),
        ([0, 1, 2], pd.Series({2: 3, 1: 0, 0: 1})),
        ([2, 0, 1], pd.Series([0, 3, 1])),
        ([0.5, np.nan, 2.5], pd.Series([3, 0], [2.5, np.nan])),
        ([("a", 1), ("a", 2), ("b", 1)], pd.Series({("b", 1): 3, ("a", 2): 0})),
        # These indices name no columns.
        ([1, 2, 3], pd.Series([1, 0, 3])),
        (list("abc"), pd.Series([1, 0, 3])),
        (list("abc"), pd.Series([1, 0, 3], [9, 4, 7])),
        (None, pd.Series([1, 0, 3], [9, 4, 7])),
    ],
)
def test_a_series_goes_by_its_labels_if_it_has_any(columns, weights):
    X = FRAME.to_numpy() if columns is None else FRAME.set_axis(columns, axis=1)
    A = np.c_[np.ones(60), FRAME]
    expected = np.linalg.solve(A.T @ A + 40 * np.diag([0, 1, 0, 3]), A.T @ YIELD)
    assert_allclose(fit(X, YIELD, l2=40.0, penalty_weights=weights).theta, expected)


@pytest.mark.parametrize(("index", "message"), [([7, 8, 9], r"names \[7, 8, 9\]"), ([1, 2, 2], "repeats the label 2")])
def test_a_series_with_the_wrong_labels_is_refused(index, message):
    with pytest.raises(ValueError, match=message):
        fit(FRAME.set_axis([1, 2, 3], axis=1), YIELD, bounds=(pd.Series(0.0, index), None))


@pytest.mark.parametrize(
    "bounds",
    [[(0, None), (0, None)], ((0, None), (0, None)), [[0, 1], [0, 2]], [(0, 1), (-5, 5)], [(0, 0), (1, 1)]],
    ids=str,
)
def test_two_pairs_that_may_be_scipys_are_refused(bounds):
    with pytest.raises(ValueError, match=r"ambiguous.*bounds=\(\[.*SciPy"):
        fit(FRAME[["rain", "sun"]], YIELD, bounds=bounds)


@pytest.mark.parametrize(
    "bounds",
    [([-1, 0], [1, 2]), ((0, 0), (1, 1)), [(0, -0.5), (1, 2)], [(-1, 0), (0, 1)], [np.array([-1, 0]), np.ones(2)]],
    ids=str,
)
def test_two_pairs_with_one_meaning_are_lower_and_upper(bounds):
    X = FRAME[["rain", "sun"]]
    assert_allclose(fit(X, YIELD, fit_intercept=False, bounds=bounds).theta, lsq_linear(X, YIELD, bounds, "bvls").x)


def test_a_dict_needs_column_names():
    with pytest.raises(TypeError, match="no column names"):
        fit(FRAME.to_numpy(), YIELD, penalty_weights={"rain": 0})

"""`fit_path`, its cross-validation, and the `PenaltyPath` that it returns."""

import dataclasses
import pickle
from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from penalised import Penalised
from reference import LOSSES, SCALAR_LOSSES
from sklearn.linear_model import enet_path
from sklearn.model_selection import KFold, TimeSeriesSplit

import fastgd
from fastgd import fit, fit_path

SIMPLE = Penalised.random(60, 4)
FORMS = {
    "F": np.asfortranarray,
    "sparse": scipy.sparse.csr_array,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
    "dask": lambda X: da.from_array(X, (50, -1)),
}


def at(model, penalty, l1_ratio):
    return replace(model, l1=penalty * l1_ratio, l2=penalty * (1 - l1_ratio))


def checked_path(model, X=None, l1_ratio=1.0, penalties=8, **options):
    options = model.path_options | dict(l1_ratio=l1_ratio, penalties=penalties, tol=1e-13) | options
    path = fit_path(model.X if X is None else X, model.y, **options)
    for penalty, run in zip(path.penalties, path, strict=True):
        here = at(model, penalty, l1_ratio)
        assert (run.status, run.l1, run.l2) == ("optimal", here.l1, here.l2)
        assert here.violation(run.theta) < 2e-6 * max(1.0, run.cost) ** 0.5  # tol is a share of the cost
        assert run.cost == pytest.approx(here.cost(run.theta), rel=1e-9, abs=1e-20)
    return path


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("l1_ratio", [1.0, 0.4, 0.0])
@pytest.mark.parametrize("shape", [(120, 6), (30, 300)], ids=str)
def test_every_point_is_an_optimum(loss, l1_ratio, shape):
    checked_path(Penalised.random(*shape, loss, extras=True), l1_ratio=l1_ratio)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
def test_the_grid_and_the_coefficients_are_scikit_learns(l1_ratio):
    model = Penalised.random(70, 9, fit_intercept=False)
    alphas, coef, _ = enet_path(model.X, model.y, l1_ratio=l1_ratio, eps=1e-4, tol=1e-14)
    path = fit_path(model.X, model.y, l1_ratio=l1_ratio, fit_intercept=False)
    assert_allclose(path.penalties, 70 * alphas, rtol=1e-8)
    assert_allclose(path.theta, coef.T, atol=1e-7)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("n", "span"), [(5, 1e-4), (70, 1e-2)])
def test_the_grid_starts_at_the_least_penalty_that_zeroes_the_penalised_coefficients(loss, n, span):
    factors = np.r_[0, np.linspace(0.5, 2, n - 1)]
    model = Penalised.random(60, n, loss, extras=True, penalty_weights=factors, standardize=True)
    path = checked_path(model, l1_ratio=0.8, penalties=5)
    assert_allclose(path.penalties, path.penalties[0] * np.geomspace(1, span, 5))
    assert path[0].coef[..., 0].all()
    assert not path[0].coef[..., 1:].any()
    assert at(model, 0.9999 * path.penalties[0], 0.8).solve(fit).coef[..., 1:].any()


@pytest.mark.parametrize("loss", LOSSES)
def test_a_ridge_grid_runs_from_nearly_no_coefficients_to_nearly_no_penalty(loss):
    model = Penalised.random(200, 4, loss)
    model.X *= [1e-2, 1, 1, 1e2]
    path, free = checked_path(model, l1_ratio=0.0), model.solve(fit).coef
    assert abs(path[0].coef * model.X.std(axis=0)).max() < 0.02
    assert_allclose(path[-1].coef * model.X.std(axis=0), free * model.X.std(axis=0), atol=2e-3)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("form", FORMS)
def test_every_kind_of_input_gives_the_same_path_and_folds(form, loss):
    model = Penalised.random(120, 4, loss, extras=True, standardize=True)
    model.X[abs(model.X) < 0.5] = 0
    expected, path = (checked_path(model, X, penalties=3, cv=2) for X in (model.X, FORMS[form](model.X)))
    assert_allclose(path.penalties, expected.penalties, rtol=1e-9)
    assert_allclose(path.cv_cost, expected.cv_cost, rtol=1e-6)
    assert (path[0].feature_names is not None) == (form in ("pandas", "polars"))


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("l1_ratio", [1.0, 0.0])
def test_wide_sparse_data_with_empty_and_spared_columns(loss, l1_ratio):
    model = Penalised.random(50, 400, loss, penalty_weights=1.0 * (np.arange(400) > 0))
    model.X[:, 1:] *= (abs(model.X[:, 1:]) > 1) * (np.arange(399) % 9 > 0)
    path = checked_path(model, scipy.sparse.csr_array(model.X), l1_ratio, penalties=5, cv=2)
    assert not path.theta[..., 2::9].any()
    assert_allclose(path.cv_cost, checked_path(model, None, l1_ratio, penalties=5, cv=2).cv_cost, rtol=1e-4)


@pytest.mark.parametrize("loss", SCALAR_LOSSES)
@pytest.mark.parametrize("l1_ratio", [1.0, 0.0])
@pytest.mark.parametrize("n", [6, 300])
def test_bounds_and_spared_columns(loss, l1_ratio, n):
    lower = np.r_[0.2, -np.inf, np.zeros(n - 2)]
    model = Penalised.random(60, n, loss, bounds=(lower, 0.4), penalty_weights=1.0 * (np.arange(n) != 1))
    path = checked_path(model, l1_ratio=l1_ratio, penalties=5)
    assert path[0].coef[0] == 0.2
    assert l1_ratio == 0 or not path[0].coef[2:].any()


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("l1_ratio", [1.0, 0.0])
def test_given_penalties_are_sorted_and_may_repeat_or_be_zero(loss, l1_ratio):
    model = Penalised.random(100, 3, loss)
    path = checked_path(model, l1_ratio=l1_ratio, penalties=iter([1, 0, 30, 5, 5, 0, 2, 0.5]), cv=2)
    assert_array_equal(path.penalties, [30, 5, 5, 2, 1, 0.5, 0, 0])
    assert_allclose(path[-1].theta, model.solve(fit).theta, atol=1e-9)


def test_a_constant_target_has_a_path_of_zeros():
    assert_array_equal(fit_path(SIMPLE.X, np.full(60, 2.0), penalties=3, cv=2).theta, [[2, 0, 0, 0, 0]] * 3)


def separate_fits(model, splits, penalties, l1_ratio):
    def held_out(train, test, penalty):
        share = model.weights[train].sum() / model.weights.sum()
        return model.rows(test).mean_loss(at(model.rows(train), share * penalty, l1_ratio).solve(fit).theta)

    return [[held_out(train, test, penalty) for penalty in penalties] for train, test in splits]


SPLITS = {
    "a partition": list(KFold(3, shuffle=True, random_state=1).split(range(90))),
    "in time": list(TimeSeriesSplit(2).split(range(90))),
    "with repeats": [(np.r_[0:60, 10:30], np.r_[60:90, 70:75])],
    "masks": [(np.arange(90) % 3 > 0, np.arange(90) % 6 == 0)],
}


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("splits", SPLITS)
@pytest.mark.parametrize(("l1_ratio", "standardize", "n"), [(1.0, False, 4), (0.5, True, 4), (0.0, True, 200)])
def test_cross_validation_equals_separate_fits(loss, splits, l1_ratio, standardize, n):
    model = Penalised.random(90, n, loss, extras=True, standardize=standardize)
    model.X *= np.linspace(0.3, 3, 90)[:, None]  # so that each fold has a variance of its own
    model.sample_weight[7::20] = 0
    path = checked_path(model, l1_ratio=l1_ratio, penalties=[20, 6, 2], cv=iter(SPLITS[splits]))
    assert_allclose(path.cv_cost, separate_fits(model, SPLITS[splits], path.penalties, l1_ratio), rtol=1e-5)


@pytest.mark.parametrize("loss", LOSSES)
def test_rows_outside_a_fold_do_not_leak_into_it(loss):
    model = Penalised.random(90, 4, loss, standardize=True)
    options = model.path_options | dict(penalties=[9, 3, 1], l1_ratio=0.5, cv=[(range(50), range(50, 70))], tol=1e-13)
    X, y = model.X.copy(), model.y.copy()
    X[70:], y[70:] = 40 * X[70:] + 100, y[:20]
    assert_allclose(fit_path(X, y, **options).cv_cost, fit_path(model.X, model.y, **options).cv_cost, rtol=1e-6)


def test_held_out_costs_keep_their_digits_in_an_almost_exact_fit():
    model = Penalised.random(90, 3)
    model.y = model.X @ [1e3, -2e3, 5e2] + 1e-5 * model.y
    path = fit_path(model.X, model.y, penalties=[1e-3, 1e-6], cv=SPLITS["a partition"])
    assert_allclose(path.cv_cost, separate_fits(model, SPLITS["a partition"], path.penalties, 1.0), rtol=1e-5)


def test_as_many_folds_as_rows_leaves_each_out_once():
    model, rows = Penalised.random(12, 2), np.arange(12)
    expected = separate_fits(model, [(rows != k, rows == k) for k in rows], [1.5], 0.0)
    path = fit_path(model.X, model.y, penalties=[1.5], l1_ratio=0, cv=12)
    assert_allclose(np.sort(path.cv_cost, axis=0), np.sort(expected, axis=0))


@pytest.mark.parametrize(("loss", "counts"), [("logistic", [56, 4]), ("softmax", [48, 8, 4])])
def test_folds_are_stratified(loss, counts):
    """With no coefficients, a fold that has the whole data's share of each class costs the whole data's entropy."""
    y, shares = np.repeat(range(len(counts)), counts), np.divide(counts, 60)
    assert_allclose(fit_path(SIMPLE.X, y, loss=loss, penalties=[1e6], cv=4).cv_cost, -shares @ np.log(shares))


def test_the_seed_alone_decides_the_folds():
    first, again, other = (fit_path(SIMPLE.X, SIMPLE.y, penalties=3, cv=3, random_state=seed) for seed in (0, 0, 1))
    assert_array_equal(first.cv_cost, again.cv_cost)
    assert not np.allclose(first.cv_cost, other.cv_cost)


@pytest.fixture(scope="module")
def validated():
    model = Penalised.random(80, 30, seed=3)
    return fit_path(model.X, model.y + 2 * model.X[:, 0], penalties=40, cv=5)


def test_the_best_and_the_simplest(validated):
    means = validated.cv_cost.mean(axis=0)
    best = means.argmin()
    simplest = np.flatnonzero(means <= means[best] + validated.cv_cost[:, best].std(ddof=1) / 5**0.5)[0]
    assert 0 < simplest < best < 39
    assert (validated.best, validated.simplest) == (validated[best], validated[simplest])
    with pytest.raises(ValueError, match="cv=5"):
        _ = fit_path(SIMPLE.X, SIMPLE.y, penalties=2).best


def test_a_path_is_an_immutable_sequence(validated):
    assert (len(validated), validated.theta.shape, validated.cv_cost.shape) == (40, (40, 31), (5, 40))
    assert list(validated[-2:]) == list(validated)[-2:]
    with pytest.raises(AttributeError):
        validated.penalties = None
    for array in (validated.penalties, validated.cv_cost):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_a_path_prints_as_a_short_table(validated):
    lines = repr(validated).splitlines()
    assert lines[0] == "PenaltyPath of 40 penalties"
    assert len(lines) <= 12
    for mark in ("best", "simplest"):
        [line] = [line for line in lines if line.endswith(mark)]
        assert validated[int(line.split()[0])] is getattr(validated, mark)
    assert "cv" not in repr(fit_path(SIMPLE.X, SIMPLE.y, penalties=1))


def test_a_path_pickles_and_a_later_format_is_refused(validated):
    copy = pickle.loads(pickle.dumps(validated))
    for name in ("theta", "penalties", "cv_cost"):
        assert_array_equal(getattr(copy, name), getattr(validated, name))
    assert repr(copy) == repr(validated)
    assert not copy.penalties.flags.writeable
    with pytest.raises(ValueError, match="newer fastgd"):
        pickle.loads(pickle.dumps(dataclasses.replace(validated, format_version=99)))


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_the_callback_sees_every_iteration_on_all_the_rows_and_can_end_the_path(loss):
    model, seen = Penalised.random(80, 4, loss), []
    options = dict(loss=loss, penalties=6, cv=2)
    path = fit_path(model.X, model.y, callback=seen.append, **options)
    assert [state.iteration for state in seen] == [k + 1 for run in path for k in range(run.n_iter)]
    assert_allclose([state.cost for state in seen], np.concatenate([run.cost_history[1:] for run in path]))
    short = fit_path(model.X, model.y, callback=lambda state: state.cost < 1.0000001 * path[2].cost, **options)
    assert [run.status for run in short] == ["optimal", "optimal", "callback"]
    assert (short.penalties.shape, short.cv_cost.shape) == ((3,), (2, 3))


def test_one_warning_counts_the_fits_that_did_not_converge():
    model = Penalised.random(80, 4, "logistic")
    with pytest.warns(fastgd.ConvergenceWarning, match="2 of the path's fits.*λ=1,.*max_iter") as caught:
        path = fit_path(model.X, model.y, loss="logistic", penalties=[1e4, 1, 0.01], max_iter=1)
    assert len(caught) == 1
    assert [run.status for run in path] == ["optimal", "max_iter", "max_iter"]


def test_progress_counts_the_fits_of_every_fold(capsys):
    fit_path(SIMPLE.X, SIMPLE.y, penalties=4, cv=2)
    assert capsys.readouterr().err == ""
    fit_path(SIMPLE.X, SIMPLE.y, penalties=4, cv=2, progress=True)
    assert "12/12" in capsys.readouterr().err


HALVES = [(range(30), range(30, 60))]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (dict(penalties=0), ValueError, "penalties"),
        (dict(penalties=True), (TypeError, ValueError), "penalties"),
        (dict(penalties=0.5), TypeError, r"pass \[0.5\]"),
        (dict(penalties=[]), ValueError, "at least one"),
        (dict(penalties=[[1, 2]]), ValueError, "flat"),
        (dict(penalties=[1, -1]), ValueError, "at least 0.*-1"),
        (dict(penalties=[np.nan]), ValueError, "finite"),
        (dict(penalties=[np.inf]), ValueError, "finite"),
        (dict(l1_ratio=1.1), ValueError, "l1_ratio"),
        (dict(l1_ratio=-0.1), ValueError, "l1_ratio"),
        (dict(penalty_weights=0), ValueError, "spares every column"),
        (dict(l2=1.0), TypeError, "l2"),
        (dict(cv=1), ValueError, "cv"),
        (dict(cv=2.5), (TypeError, ValueError), "cv"),
        (dict(cv=61), ValueError, "only 60 rows"),
        (dict(cv="five"), TypeError, "number of folds"),
        (dict(cv=KFold()), TypeError, r"cv\.split"),
        (dict(cv=[]), ValueError, "no folds"),
        (dict(cv=[np.arange(60)]), TypeError, "pair"),
        (dict(cv=[([0, 1], [])]), ValueError, "fold 0.*no test rows"),
        (dict(cv=[([0.0, 1.0], [2])]), TypeError, "integers"),
        (dict(cv=[*HALVES, ([0, 1], [60])]), ValueError, "fold 1.*row 60"),
        (dict(cv=[([-1, 1], [2])]), ValueError, "row -1"),
        (dict(cv=HALVES, sample_weight=np.arange(60) < 30), ValueError, "test rows of fold 0"),
        (dict(cv=HALVES, sample_weight=np.arange(60) >= 30), ValueError, "training rows of fold 0"),
        (dict(cv=HALVES, loss="softmax"), ValueError, "fold 0 lack class 2"),
    ],
    ids=lambda value: ", ".join(value) if isinstance(value, dict) else "",
)
def test_bad_grids_and_folds_name_their_cause(options, error, message):
    with pytest.raises(error, match=message):
        fit_path(SIMPLE.X, np.arange(60) // 20, **{"penalties": 2} | options)

"""Categorical columns, against the same model on one-hot columns."""

import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import LOSSES, SCALAR_LOSSES
from tables import one_hot, table

import fastgd
from fastgd.estimators import GLMClassifier, GLMRegressor

SIZES = ["small", "medium", "large"]
SHIRTS = pd.DataFrame({"size": pd.Categorical([*SIZES[::-1]] * 3, [*SIZES, "huge"]), "age": np.arange(9.0) ** 2})
PRICES = np.array([9.0, 7, 4, 11, 8, 4, 12, 8, 6])


def assert_same_optimum(frame, model, atol=1e-5, **options):
    run, expected = model.solve(fastgd.fit, frame, **options), model.solve(fastgd.fit, **options)
    assert run.status == "optimal"
    assert run.cost == pytest.approx(expected.cost, rel=1e-9)
    assert_allclose(run.theta, expected.theta, atol=atol)


@pytest.mark.slow
@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    m=st.integers(12, 700),
    levels=st.lists(st.integers(0, 9), min_size=1, max_size=5).filter(any),
    loss=st.sampled_from(LOSSES),
    fit_intercept=st.booleans(),
)
def test_any_mix_of_columns_has_the_one_hot_cost_and_optimum(m, levels, loss, fit_intercept):
    frame, model = table(m, levels, loss, extras=True, fit_intercept=fit_intercept)
    theta = np.random.default_rng(m).normal(0, 0.1, model.zeros().shape)
    cost, gradient = fastgd.cost_and_gradient(theta, frame, model.y, **model.options)
    assert cost == pytest.approx(model.cost(theta), rel=1e-12)
    assert_allclose(gradient, model.gradient(theta), atol=1e-12)
    run = model.solve(fastgd.fit, frame)
    assert run.status == "optimal"
    assert abs(model.gradient(run.theta)).max() < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("levels", [(4, 0, 7), (0, 300, 20)], ids=["narrow", "screened"])
def test_l1(loss, levels):
    assert_same_optimum(*table(3000, levels, loss, extras=True, l1=1.5), atol=1e-3)


def test_more_levels_than_rows():
    assert_same_optimum(*table(300, (300, 0, 290, 280), "logistic", l2=1.0), atol=1e-4)


def test_tall_frames_are_sampled():
    assert_same_optimum(*table(100_000, (0,) * 20 + (5, 3), "logistic", l2=1.0), atol=1e-3)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("fit_intercept", "references"), [(True, [1, 5]), (False, [5])])
def test_without_a_penalty_first_levels_are_references(loss, fit_intercept, references):
    frame, model = table(900, (0, 4, 6), loss, fit_intercept=fit_intercept)
    expected = replace(model, X=np.delete(model.X, references, 1)).solve(fastgd.fit)
    runs = [model.solve(fastgd.fit, frame), model.solve(fastgd.gradient_descent, frame, init="random", momentum=0.9)]
    if loss == "squared":
        runs.append(fastgd.normal_equation(frame, model.y, fit_intercept=fit_intercept))
    for run in runs:
        assert not run.coef[..., references].any()
        assert_allclose(run.predict(frame), expected.predict(np.delete(model.X, references, 1)), atol=1e-3)


@pytest.mark.parametrize("solve", [fastgd.fit, fastgd.gradient_descent])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_start_keeps_its_scores_when_its_references_move_to_0(solve, fit_intercept):
    frame, model = table(200, (3, 0, 4), fit_intercept=fit_intercept)
    start = model.solve(fastgd.fit, l2=1.0).theta
    assert model.solve(solve, frame, init=start).cost_history[0] == pytest.approx(model.cost(start), rel=1e-12)


@pytest.mark.parametrize("options", [{}, dict(batch_size=7, random_state=0)], ids=["full", "batches"])
@pytest.mark.parametrize("loss", LOSSES)
def test_descent_takes_the_one_hot_steps(loss, options):
    frame, model = table(101, (5, 0, 3), loss, extras=True)
    options = dict(max_iter=5, grad_tol=0, variant="blocked") | options
    run, expected = (model.solve(fastgd.gradient_descent, X, **options) for X in (frame, model.X))
    assert_allclose(run.theta, expected.theta, atol=1e-10)
    assert run.categories == {"c0": (0, 1, 2, 3, 4), "c2": (0, 1, 2)}


def test_other_variants_refuse_by_name():
    with pytest.raises(ValueError, match=r"categorical columns.*blocked"):
        fastgd.gradient_descent(SHIRTS, PRICES, variant="naive")


@pytest.mark.parametrize("loss", SCALAR_LOSSES)
def test_options_by_column_cover_all_its_levels(loss):
    frame, model = table(600, (3, 0, 4), loss, l2=3.0, l1=0.5)
    run = model.solve(fastgd.fit, frame, penalty_weights={"c0": 0, "c2": 2}, bounds=({"c2": -0.05}, [None, 0, 0.1]))
    by_level = dict(
        penalty_weights=[0, 0, 1, 2, 2, 2, 2], bounds=([None] * 3 + [-0.05] * 4, [None, None, 0] + [0.1] * 4)
    )
    expected = replace(model, X=model.X[:, 1:]).solve(fastgd.fit, **by_level)
    assert run.coef[0] == 0
    assert_allclose(run.coef[1:], expected.coef, atol=1e-6)


def test_standardize_leaves_levels_alone():
    run = fastgd.fit(SHIRTS, PRICES, l2=2.0, standardize=True)
    expected = fastgd.fit(one_hot(SHIRTS), PRICES, l2=2.0, penalty_weights=[1, 1, 1, SHIRTS["age"].var(ddof=0)])
    assert_allclose(run.theta, expected.theta)


def test_a_bound_that_excludes_the_reference_is_refused():
    with pytest.raises(ValueError, match=r"'size'.*reference"):
        fastgd.fit(SHIRTS, PRICES, bounds=({"size": 1}, None))


def test_levels_come_from_rows_with_weight():
    weights = (SHIRTS["size"] != "small").to_numpy() * 1.0
    run = fastgd.fit(SHIRTS, PRICES, sample_weight=weights)
    assert run.coef_names == ("size[medium]", "size[large]", "age")
    assert_allclose(run.theta, fastgd.fit(SHIRTS[weights > 0], PRICES[weights > 0]).theta)


def test_a_lone_level_is_only_a_reference():
    run = fastgd.fit(pd.Series(["a"] * 9, dtype="category", name="kind"), PRICES)
    assert (run.coef_names, run.coef[0], run.intercept) == (("kind[a]",), 0, pytest.approx(PRICES.mean()))


def test_arrays_have_names_for_their_coefficients():
    run = fastgd.fit(one_hot(SHIRTS)[:, 2:], PRICES)
    assert (run.coef_names, run.categories) == (("x1", "x2"), {})


LABELS = list(SHIRTS["size"])
COLUMNS = {
    "pandas": (pd.DataFrame({"size": SHIRTS["size"]}), SIZES),
    "Polars enum": (pl.DataFrame({"size": pl.Series(LABELS, dtype=pl.Enum(["huge", *SIZES]))}), SIZES),
    "Polars categorical": (pl.DataFrame({"size": pl.Series(LABELS, dtype=pl.Categorical)}), sorted(SIZES)),
    "Arrow ordered": (pa.table({"size": pa.array(SHIRTS["size"].cat.as_ordered())}), SIZES),
    "Arrow in chunks": (
        pa.table({"size": pa.chunked_array([pa.array(part).dictionary_encode() for part in (LABELS[:2], LABELS[2:])])}),
        sorted(SIZES),
    ),
    "Arrow batch": (pa.record_batch({"size": pa.array(LABELS).dictionary_encode()}), sorted(SIZES)),
    "Arrow in pandas": (
        pa.table({"size": pa.array(LABELS).dictionary_encode()}).to_pandas(types_mapper=pd.ArrowDtype),
        sorted(SIZES),
    ),
}


@pytest.mark.parametrize(("frame", "levels"), COLUMNS.values(), ids=COLUMNS)
def test_every_library_gives_its_levels_and_reads_the_others(frame, levels):
    run = pickle.loads(pickle.dumps(fastgd.fit(frame, PRICES)))
    means = pd.Series(PRICES).groupby(LABELS).mean()
    assert run.categories == {"size": tuple(levels)}
    assert_allclose(run.intercept + run.coef, means[levels])
    for other in (*(other for other, _ in COLUMNS.values()), pd.DataFrame({"size": LABELS}), pl.Series("size", LABELS)):
        assert_allclose(run.predict(other), means[LABELS])


def test_intervals_are_labels_too():
    frame = pd.DataFrame({"age": pd.cut(SHIRTS["age"], [-1, 10, 100])})
    run = fastgd.fit(frame, PRICES)
    assert run.coef_names == ("age[(-1, 10]]", "age[(10, 100]]")
    assert_allclose(run.predict(frame[-1:]), PRICES[4:].mean())


def test_columns_may_come_in_any_order_and_levels_as_integers():
    frame, model = table(60, (3, 0, 4), l2=1.0)
    run = model.solve(fastgd.fit, frame)
    assert_allclose(run.predict(frame.iloc[:, ::-1].astype({"c0": int, "c2": int})), model.scores(run.theta))


def test_an_unseen_level_is_an_error_or_0():
    run, new = fastgd.fit(SHIRTS, PRICES, l2=1.0), pd.DataFrame({"size": ["small", "huge"], "age": 0})
    with pytest.raises(ValueError, match=r"'size'.*'huge' at row 1.*unseen='zero'"):
        run.predict(new)
    assert_allclose(run.predict(new, unseen="zero"), run.intercept + np.array([run.coef[0], 0]))
    with pytest.raises(ValueError, match="unseen"):
        run.predict(SHIRTS, unseen="ignore")


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("column", SHIRTS)
def test_a_missing_value_is_located(convert, column):
    frame = convert(SHIRTS.assign(**{column: SHIRTS[column].mask(SHIRTS.index == 5)}))
    with pytest.raises(ValueError, match=f"missing.*row 5, column '{column}'"):
        fastgd.fit(frame, PRICES)
    with pytest.raises(ValueError, match=f"missing.*row 5, column '{column}'"):
        fastgd.fit(SHIRTS, PRICES).predict(frame, unseen="zero")


def test_codes_are_never_taken_for_numbers():
    with pytest.raises(TypeError, match="must be a data frame"):
        fastgd.fit(SHIRTS, PRICES).predict(np.ones((1, 4)))
    with pytest.raises(TypeError, match="'age' is categorical"):
        fastgd.fit(SHIRTS, PRICES).predict(SHIRTS.astype("category"))


def test_the_advice_for_text_works():
    for X in (SHIRTS.astype({"size": str}), pl.DataFrame({"size": LABELS})):
        with pytest.raises(TypeError, match="'size'") as error:
            fastgd.fit(X, PRICES)
        advice = str(error.value).rpartition(" with ")[2]
        assert fastgd.fit(eval(advice, {"X": X, "pl": pl}), PRICES).categories == {"size": tuple(sorted(SIZES))}


@pytest.mark.numerics
def test_a_separating_level_is_named():
    with pytest.warns(fastgd.ConvergenceWarning, match=r"size\[large\]"):
        run = fastgd.fit(SHIRTS[["size"]], [1, 0, 1, 1, 1, 0, 1, 0, 0], loss="logistic")
    assert run.status == "separated"


def test_estimators():
    frame, model = table(300, (3, 0, 4), "softmax", l2=1.0)
    classifier = GLMClassifier(warm_start=True, unseen="zero").fit(frame, model.y)
    assert_allclose(classifier.predict_proba(frame), GLMClassifier().fit(model.X, model.y).predict_proba(model.X))
    assert classifier.fit(frame, model.y).n_iter_ <= 1
    kept = frame["c0"] != 1
    assert classifier.fit(frame[kept], model.y[kept]).coef_.shape == (3, 7)
    assert len(classifier.predict(frame)) == 300
    with pytest.raises(ValueError, match="never saw"):
        GLMRegressor().fit(frame[kept], model.y[kept]).predict(frame)


def test_the_frame_is_left_alone_and_never_expanded():
    m, rng = 200_000, np.random.default_rng(0)
    frame, y = pd.DataFrame({"a": pd.Categorical(rng.integers(0, 200, m)), "x": rng.random(m)}), rng.random(m)
    before = frame.copy()
    fastgd.fit(frame, y)
    tracemalloc.start()
    fastgd.fit(frame, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * 8 * m
    assert frame.equals(before)


def test_threads_do_not_change_the_bits():
    frame, model = table(40_000, (30, 0, 7), "logistic", l2=1.0)
    assert_array_equal(*(model.solve(fastgd.fit, frame, n_threads=count).theta for count in (1, 2)))


@pytest.mark.slow
def test_sparse_columns_stay_sparse_beside_dense_ones_and_levels():
    frame, model = table(500, (0, 3, 0), "poisson")
    frame["c2"] = model.X[:, -1] = np.where(frame["c2"] > 4, frame["c2"], 0)
    sparse = frame.astype({"c2": pd.SparseDtype(float, 0)})
    run = model.solve(fastgd.fit, sparse)
    assert_allclose(run.theta, model.solve(fastgd.fit, frame).theta, atol=1e-8)
    assert_allclose(run.predict(sparse.iloc[:, ::-1]), run.predict(frame))
    assert not model.solve(fastgd.gradient_descent, sparse).coef[1]
    with pytest.raises(ValueError, match="sparse input"):
        fastgd.gradient_descent(sparse[["c0", "c2"]], model.y, variant="naive")
    with pytest.raises(ValueError, match=r"missing.*row 1, column 0"):
        fastgd.fit(pd.DataFrame(pd.arrays.SparseArray([1.0, np.nan])), [1, 2])


def test_polars_integers_of_128_bits():
    frame = pl.DataFrame({"age": SHIRTS["age"].to_numpy()})
    assert_allclose(fastgd.fit(frame.cast(pl.Int128), PRICES).theta, fastgd.fit(frame, PRICES).theta)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_path_is_the_one_hot_path_and_ends_with_references(loss):
    frame, model = table(400, (3, 0, 5), loss)
    options = dict(loss=loss, penalties=[5, 1, 0], l1_ratio=0.5, cv=3)
    path, expected = (fastgd.fit_path(X, model.y, **options) for X in (frame, model.X))
    assert_allclose(path.theta[:2], expected.theta[:2], atol=1e-4)
    assert_allclose(path.cv_cost, expected.cv_cost, rtol=1e-5)
    assert_allclose(path.theta[2], fastgd.fit(frame, model.y, loss=loss).theta, atol=1e-6)


def test_a_path_that_spares_a_factor_gives_it_a_reference():
    frame, model = table(400, (3, 0, 5))
    path = fastgd.fit_path(frame, model.y, penalties=4, cv=3, penalty_weights={"c0": 0})
    expected = fastgd.fit_path(model.X[:, 1:], model.y, penalties=4, cv=3, penalty_weights=[0, 0] + [1] * 6)
    assert_allclose(path.cv_cost, expected.cv_cost, rtol=1e-6)
    assert not path.theta[:, 1].any()

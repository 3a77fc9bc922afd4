"""Input as people hold it is accepted, and each mistake is named."""

import decimal
import functools
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from memory_layout import unaligned
from numpy.testing import assert_allclose, assert_array_equal

import fastgd

rng = np.random.default_rng(3)
X = np.c_[rng.integers(0, 50, (40, 2)), rng.integers(0, 2, 40)].astype(float)
Y = rng.integers(0, 30, 40).astype(float)
FRAME = pd.DataFrame(X, columns=["rooms", "floor", "lift"])
FITTED = fastgd.fit(FRAME, Y)
SOLVERS = {
    "fit": fastgd.fit,
    "normal_equation": fastgd.normal_equation,
    "gradient_descent": fastgd.gradient_descent,
    "cost_and_gradient": functools.partial(fastgd.cost_and_gradient, np.ones(4)),
    "compare": functools.partial(fastgd.compare, variants=["blocked"]),
}
ENTRIES = SOLVERS | {"predict": lambda X, y: FITTED.predict(X)}


def numbers(answer):
    return getattr(answer, "theta", None) if isinstance(answer, fastgd.Result) else np.r_[answer]


def with_value(array, index, value):
    changed = np.array(array, dtype=float if isinstance(value, float) else object)
    changed[index] = value
    return changed


GOOD = {
    "tuples": (tuple(map(tuple, X)), tuple(Y)),
    "small integers": (X.astype(np.int8), Y.astype(np.uint16)),
    "half and long floats": (X.astype(np.float16), Y.astype(np.longdouble)),
    "swapped bytes": (X.astype(">f4"), Y.astype(">i4")),
    "strided": (np.asfortranarray(X.repeat(2, axis=0))[::2], Y.repeat(3)[::3]),
    "unaligned": (unaligned(X), unaligned(Y)),
    "unaligned columns": (unaligned(np.asfortranarray(X)), Y),
    "objects": (with_value(X, (0, 0), decimal.Decimal(X[0, 0])), Y.astype(object)),
    "nothing masked": (np.ma.masked_array(X), np.ma.masked_array(Y, np.zeros(40))),
    "pandas, shuffled index": (FRAME.set_axis(rng.permutation(40)), pd.Series(Y, rng.permutation(40))),
    "pandas, nullable": (
        FRAME.astype({"rooms": "Int32", "floor": "Float64", "lift": "boolean"}),
        pd.Series(Y, dtype="Int64"),
    ),
    "pandas, Arrow": (FRAME.convert_dtypes(dtype_backend="pyarrow"), pd.DataFrame(Y)),
    "pandas, objects": (FRAME.astype(object), pd.Series(Y, dtype=object)),
    "pandas, sparse columns": (FRAME.astype(pd.SparseDtype(float, 0)), Y),
    "polars": (pl.from_pandas(FRAME), pl.DataFrame({"y": Y})),
    "polars, mixed": (
        pl.from_pandas(FRAME).cast({"rooms": pl.UInt8, "floor": pl.Decimal(9, 2), "lift": pl.Boolean}),
        pl.Series(Y),
    ),
}
BAD_X = {
    "NaN": (with_value(X, (21, 1), np.nan), r"X has a missing value \(NaN\) at row 21, column 1: drop"),
    "infinity": (with_value(X, (39, 2), -np.inf), "X has an infinite value at row 39, column 2"),
    "None": (with_value(X, (5, 0), None).tolist(), "row 5, column 0"),
    "masked": (np.ma.masked_array(X.astype(int), np.arange(120).reshape(40, 3) == 38), "row 12, column 2"),
    "masked rows": (list(np.ma.masked_array(X, np.arange(120).reshape(40, 3) == 38)), "row 12, column 2"),
    "pandas NA": (FRAME.assign(lift=pd.array([True] * 9 + [None] + [False] * 30)), "row 9, column 'lift'"),
    "polars null": (
        pl.from_pandas(FRAME).with_columns(lift=pl.Series([True] * 9 + [None] + [False] * 30)),
        "row 9, column 'lift'",
    ),
    "digits as text": (X.astype(str), "text"),
    "text among numbers": (with_value(X, (4, 1), "7"), "str at row 4, column 1"),
    "text column": (pl.from_pandas(FRAME).with_columns(floor=pl.lit("7")), "'floor'.*pl.Categorical"),
    "dates": (X.astype(int).astype("datetime64[D]"), "dates"),
    "durations": (FRAME.assign(floor=pd.Timedelta(1)), "'floor'.*number"),
    "complex column": (FRAME.assign(floor=1j), "'floor'.*complex"),
    "ragged": ([[1, 2, 3], [4, 5]], "ragged"),
    "three dimensions": (X[:, :, None], r"\(40, 3, 1\)"),
    "no rows": (X[:0], "empty"),
    "a file name": ("data.csv", "text"),
    "a dict": ({"rooms": X[:, 0]}, "dict"),
    "a lazy frame": (pl.from_pandas(FRAME).lazy(), "collect"),
    "duplicate names": (FRAME.set_axis(["a", "a", "b"], axis=1), "duplicate"),
}
BAD_REST = [
    (dict(y=with_value(Y, 8, np.nan)), "y has a missing value .* at row 8"),
    (dict(y=Y[1:]), "40 rows but y has 39"),
    (dict(y=Y.reshape(-1, 2, 2)), "one value for each sample"),
    (dict(y=None), "y must"),
    (dict(y=pd.Series(Y).astype("category")), "y is Categorical.*GLMClassifier"),
    (dict(sample_weight=with_value(Y, 6, -1.0)), "sample_weight is -1 at row 6"),
    (dict(sample_weight=with_value(Y, 7, np.inf)), "sample_weight has an infinite value at row 7"),
    (dict(sample_weight=Y * 0), "zero for every sample"),
    (dict(sample_weight=Y[:3]), "sample_weight has 3"),
    (dict(l2=np.nan), "l2 must be"),
    (dict(l2="1"), "l2 must be"),
    (dict(fit_intercept="no"), "True or False"),
]


@pytest.mark.parametrize("entry", sorted(set(ENTRIES) - {"compare"}))
@pytest.mark.parametrize("form", GOOD)
def test_data_as_people_hold_it_gives_the_same_answer(form, entry):
    assert_allclose(numbers(ENTRIES[entry](*GOOD[form])), numbers(ENTRIES[entry](X, Y)), rtol=1e-9)


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("mistake", BAD_X)
def test_a_mistake_in_x_is_named(mistake, entry):
    with pytest.raises((ValueError, TypeError), match=BAD_X[mistake][1]):
        ENTRIES[entry](BAD_X[mistake][0], Y)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("change", "message"), BAD_REST)
def test_any_other_mistake_is_named(change, message, solver):
    with pytest.raises((ValueError, TypeError), match=message):
        SOLVERS[solver](X, **{"y": Y} | change)


@pytest.mark.parametrize("variant", fastgd.VARIANTS)
@pytest.mark.parametrize("weight", [1, 0])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_every_variant_finds_a_bad_value_even_in_a_row_without_weight(variant, weight, value):
    with pytest.raises(ValueError, match="row 30, column 1"):
        fastgd.gradient_descent(
            with_value(X, (30, 1), value),
            Y,
            sample_weight=with_value(Y + 1, 30, float(weight)),
            variant=variant,
            learning_rate=1e-5,
        )


@pytest.mark.parametrize("row", [0, 123_457, 399_999])
def test_a_bad_value_is_found_whether_or_not_the_sample_has_it(row):
    features, y = fastgd.datasets.make_problem(400_000, 4, loss="logistic")
    features[row : row + 40, 2] = np.nan
    with pytest.raises(ValueError, match=f"row {row}, column 2"):
        fastgd.fit(features, y, loss="logistic")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(loss="logistic"), r"logistic loss needs y in \[0, 1\]"),
        (dict(loss="poisson", y=-Y), "cannot be negative"),
        (dict(loss="softmax", y=Y / 4), "whole numbers"),
        (dict(loss="softmax", y=Y % 3 + 1), "0 has none"),
        (dict(loss="softmax", y=Y * 1e9), "10,000 classes"),
        (dict(loss="softmax", y=Y % 3, offset=Y), r"\(40, 3\)"),
        (dict(loss=abs), "fastgd.Loss"),
        (dict(offset=with_value(Y, 2, np.nan)), "offset has .* row 2"),
        (dict(offset=Y[:5]), "offset has 5"),
        (dict(init=np.ones(3)), r"init must have shape \(4,\)"),
        (dict(init=[0, 0, np.inf, 0]), "init must be finite"),
        (dict(X=X * 1e200), "rescale"),
        (dict(y=Y * 1e200), "rescale"),
        (dict(max_iter=2.5), "max_iter"),
        (dict(max_iter=-1), "max_iter"),
        (dict(n_threads=0), "n_threads"),
        (dict(callback=3), "callback"),
        (dict(progress="yes"), "progress"),
    ],
)
@pytest.mark.parametrize("solve", [fastgd.fit, fastgd.gradient_descent])
def test_a_bad_option_of_either_solver(solve, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        solve(**dict(X=X, y=Y) | options)


def test_a_start_that_overflows_stops_a_descent_but_not_a_fit():
    with pytest.raises(ValueError, match="not finite at the start"):
        fastgd.gradient_descent(X, Y, init=[0, 1e300, 0, 0])
    np.testing.assert_allclose(fastgd.fit(X, Y, init=[0, 1e300, 0, 0]).theta, fastgd.fit(X, Y).theta, atol=1e-12)


@pytest.mark.parametrize(
    "options",
    [
        dict(learning_rate="fast"),
        dict(learning_rate=-1),
        dict(momentum=1),
        dict(batch_size=0),
        dict(grad_tol=-1),
        dict(init="ones"),
        dict(on_divergence="ignore"),
        dict(random_state="seed"),
        dict(feature_scaling="yes"),
        dict(variant=None),
    ],
    ids=str,
)
def test_a_bad_option_of_descent(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        fastgd.gradient_descent(X, Y, **options)


@pytest.mark.parametrize(
    ("variant", "options"),
    [
        ("gram", dict(loss="poisson")),
        ("naive", dict(loss="softmax", y=Y % 3)),
        ("interchanged", dict(batch_size=2)),
        ("vectorized", dict(X=scipy.sparse.csr_array(X))),
    ],
)
def test_a_variant_that_cannot_serve_names_one_that_can(variant, options):
    with pytest.raises(ValueError, match=f"'{variant}' cannot take .* variant='blocked'"):
        fastgd.gradient_descent(**dict(X=X, y=Y, variant=variant) | options)


@pytest.mark.parametrize("solve", [fastgd.fit, fastgd.gradient_descent])
def test_nothing_of_the_users_is_changed(solve):
    given = dict(X=X.copy(), y=Y.copy(), sample_weight=Y + 1, offset=Y / 9, init=np.ones(4))
    before = {name: array.copy() for name, array in given.items()}
    solve(**given, callback=lambda state: state.theta.fill(np.nan))
    for name, array in given.items():
        assert array.flags.writeable
        assert_array_equal(array, before[name])


@pytest.mark.slow
@pytest.mark.parametrize("form", ["C", "F", "float32", "memory map", "pandas", "unaligned"])
def test_x_is_read_in_place(form, tmp_path):
    features, y = fastgd.datasets.make_problem(150_000, 60, loss="logistic", order="F" if form == "F" else "C")
    if form == "memory map":
        np.save(tmp_path / "X.npy", features)
        features = np.load(tmp_path / "X.npy", mmap_mode="r")
    if form == "unaligned":  # as Dask's workers receive their chunks
        features = unaligned(features)
    features = pd.DataFrame(features) if form == "pandas" else features.astype("f4") if form == "float32" else features

    def work():
        fastgd.fit(features, y, loss="logistic").predict(features)
        for variant in ("blocked", "gram"):
            fastgd.gradient_descent(features, y, variant=variant, max_iter=2, grad_tol=0)

    work()  # compiling allocates too
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < np.asarray(features).nbytes / 10 + 10 * y.nbytes

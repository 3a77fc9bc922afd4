"""`fit_formula`. The oracle is `fit` on formulaic's own model matrix."""

import math
import pickle
from pathlib import Path

import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from families import FAMILIES
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastgd
from fastgd import fit, fit_formula
from fastgd._data.formula import encoding
from fastgd._matrices.categorical import Coded

M = 400
rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": rng.normal(size=M),
        "age": rng.uniform(20, 70, M),
        "plan": rng.choice(["gold", "basic", "plus"], M),
        "size": pd.Categorical.from_codes(rng.integers(0, 3, M), ["small", "medium", "large"]),
        "year": rng.integers(2001, 2005, M),
        "smokes": rng.random(M) < 0.4,
        "firm": rng.integers(0, 12, M),
        "time": rng.uniform(0.5, 2, M),
        "claims": rng.poisson(3, M),
    },
    index=rng.integers(0, 50, M),
)
TERMS = [
    "x", "bs(age, df=4)", "poly(x, 2)", "np.log(age)", "plan", "size", "C(year)", "smokes", "x:plan", "plan:size",
    "scale(age):size:smokes", "C(firm, contr.sum)", "C(plan, contr.treatment('plus'))", "C(age > 40)",
    "C(year, contr.poly)",
]  # fmt: skip


def by_hand(formula, data=DATA, **options):
    y, X = formulaic.model_matrix(formula, data.reset_index(drop=True))
    columns = pd.DataFrame(X).drop(columns="Intercept", errors="ignore").astype(float)
    return fit(columns, np.asarray(y), fit_intercept="Intercept" in X, **options), columns


@given(st.lists(st.sampled_from(TERMS), min_size=1, max_size=4, unique=True), st.sampled_from(["0", "1"]))
def test_the_columns_are_formulaics(terms, constant):
    formula = f"claims ~ {constant} + {' + '.join(terms)}"
    run, (expected, X) = fit_formula(formula, DATA, loss="poisson", l2=1.0), by_hand(formula, loss="poisson", l2=1.0)
    assert (run.coef_names, run.fit_intercept) == (expected.coef_names, constant == "1")
    assert_allclose(run.theta, expected.theta, atol=1e-4)
    assert_allclose(run.predict(DATA[5:7]), expected.predict(X[5:7]), rtol=1e-4)


def test_a_whole_report_is_that_of_statsmodels():
    data, formula = DATA.assign(exposure=np.log(DATA.time)), "claims ~ center(age) + x * plan + C(year)"
    run = fit_formula(formula, data, loss="poisson", offset="exposure", covariance="model")
    theirs = smf.glm(formula, data.reset_index(), family=FAMILIES["poisson"], offset=data.exposure.to_numpy()).fit()
    names = ["Intercept", *run.coef_names]
    assert_allclose([run.theta, run.std_error], [theirs.params[names], theirs.bse[names]], atol=1e-7)
    assert run.statistics["aic"] == pytest.approx(theirs.aic)
    assert_allclose(run.residuals(data, "claims", offset="exposure"), theirs.resid_deviance, atol=1e-6)
    assert_allclose(
        run.predict_interval(data[:9], offset="exposure"),
        theirs.get_prediction(data[:9], offset=data.exposure[:9].to_numpy()).conf_int().T,
    )
    tests = theirs.wald_test_terms(scalar=True).table
    for ours, name in {"plan : x": "x:plan", "C( year )": "C(year)", "plan": "plan", "Intercept": "Intercept"}.items():
        assert_allclose(
            run.wald_test(ours), tests.loc[name, ["statistic", "df_constraint", "pvalue"]].astype(float), rtol=1e-6
        )
    assert str(run.summary()).splitlines()[0] == formula


def test_indicator_columns_reach_the_solver_as_codes(monkeypatch):
    matrices, make = [], encoding._matrix
    monkeypatch.setattr(encoding, "_matrix", lambda *given: matrices.append(make(*given)) or matrices[-1])
    fit_formula("claims ~ x + plan * size + C(firm, contr.treatment(3))", DATA)
    [matrix] = matrices
    assert (type(matrix), matrix.numbers.shape, matrix.codes.shape) == (Coded, (1, M), (4, M))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, lambda data: dict(data.items())])
def test_any_library_gives_the_same_and_other_columns_are_ignored(convert):
    formula, options = "claims ~ x + plan + C(year) | firm", dict(sample_weight="time", weight_type="precision")
    options |= dict(covariance="robust", clusters=["firm", "size"])
    data = convert(DATA.assign(unused=np.nan, plan=DATA.plan.astype("category")).reset_index(drop=True))
    run, expected = fit_formula(formula, data, **options), fit_formula(formula, DATA, **options)
    assert run.coef_names == expected.coef_names
    assert_allclose([run.theta, run.std_error], [expected.theta, expected.std_error])
    assert_allclose(expected.predict(data), run.predict(DATA))


def test_what_follows_the_bar_is_absorbed():
    run = fit_formula(
        "claims ~ (x + plan)^2 | firm + year^size", DATA, loss="poisson", covariance="robust", clusters="firm"
    )
    X = by_hand("claims ~ x * plan")[1].join(DATA[["firm", "year", "size"]].reset_index(drop=True))
    direct = fit(
        X, DATA.claims, loss="poisson", absorb=["firm", ("year", "size")], covariance="robust", clusters=DATA.firm
    )
    assert list(run.effects) == ["firm", "year^size"]
    assert_allclose([run.theta, run.std_error], [direct.theta, direct.std_error], rtol=1e-6)
    assert_allclose(run.predict(DATA), direct.predict(X), rtol=1e-6)


def test_a_dot_is_every_column_without_another_part():
    data = DATA[["claims", "x", "plan", "firm", "time"]]
    run = fit_formula("claims ~ . | firm", data, sample_weight="time")
    assert run.coef_names == ("x", "plan[T.gold]", "plan[T.plus]")
    assert_allclose(run.predict(DATA), run.predict(data.drop(columns=["claims", "time"])))


def test_levels_go_by_label_and_unused_ones_are_dropped():
    data = DATA.assign(year=pd.Categorical(DATA.year, [1999, 2004, 2003, 2002, 2001]))
    run, new = (
        fit_formula("claims ~ x * year", data, covariance="model"),
        pd.DataFrame({"x": 1.0, "year": [2004, 1999]}),
    )
    assert run.coef_names[1:4] == ("year[T.2003]", "year[T.2002]", "year[T.2001]")
    assert np.isfinite(run.std_error).all()
    assert_allclose(run.predict(new, unseen="zero"), [run.theta[:2].sum()] * 2)
    assert_allclose(run.predict(dd.from_pandas(DATA.reset_index(), 3)).compute(), run.predict(data))
    with pytest.raises(ValueError, match="level 1999 at row 1"):
        run.predict(new)


def test_rows_without_weight_bring_no_level():
    weights = 1.0 * (DATA.plan != "basic")
    run = fit_formula("claims ~ plan", DATA, sample_weight=weights)
    assert run.coef_names == ("plan[T.plus]",)
    assert_allclose(np.isnan(run.residuals(DATA, "claims", kind="response", sample_weight=weights)), 1 - weights)


def test_options_by_column_go_by_term():
    formula, weights = "claims ~ x + plan", {"plan[T.gold]": 0, "plan[T.plus]": 9}
    run = fit_formula(
        formula, DATA, l2=5.0, penalty_weights={"plan": 0, "plan[T.plus]": 9}, bounds=({"plan": 0.1}, None)
    )
    assert_allclose(
        run.theta,
        by_hand(formula, l2=5.0, penalty_weights=weights, bounds=(dict.fromkeys(weights, 0.1), None))[0].theta,
    )


def test_the_null_model_many_targets_and_narrow_integers():
    null = fit_formula("claims ~ 1", DATA, covariance="model")
    assert_allclose(np.mean(null.predict_interval(DATA[:2]), axis=0), [DATA.claims.mean()] * 2)
    assert_allclose(fit_formula("claims + np.log(time) ~ x", DATA).theta[1], fit(DATA.x, np.log(DATA.time)).theta)
    narrow = DATA.assign(age=DATA.age.astype("int8"), smokes=DATA.smokes.astype("boolean"))
    assert_allclose(
        fit_formula("smokes ~ I(age**2)", narrow, loss="probit").theta,
        fit(DATA.age.astype(int) ** 2, DATA.smokes, loss="probit").theta,
    )


def test_names_in_backticks_keep_their_own_centres():
    odd_x, data = DATA.x, DATA.assign(**{"odd $": DATA.x, "odd %": DATA.age, "odd x": DATA.time, "odd_x": 0.0})
    run = fit_formula(
        "claims ~ scale(`odd $`) + scale(`odd %`) + I(`odd $` * `odd %`) + center(`odd x`) + `odd x`:x", data
    )
    plain = fit_formula("claims ~ scale(x) + scale(age) + I(x * age) + center(time) + time:x", DATA.assign(x=odd_x))
    assert run.coef_names[2:] == ("I(`odd $` * `odd %`)", "center(`odd x`)", "odd x:x")
    assert_allclose(run.theta, plain.theta)
    assert_allclose(run.predict(data[:1]), plain.predict(DATA)[:1])


def test_a_dot_leaves_out_what_the_response_reads_and_nothing_else():
    assert fit_formula("scale(claims) ~ .", DATA[["claims", "x"]]).coef_names == ("x",)
    for name, message in ((2019, "names are text"), ("1", "named '1'")):
        with pytest.raises((ValueError, TypeError), match=message):
            fit_formula("claims ~ .", DATA[["claims", "x"]].rename(columns={"x": name}))


@pytest.mark.parametrize(
    "term", ["I(x - x.mean())", "I(x / x.max())", "x.rank()", "C(x > x.median())", "pd.qcut(x, 3)"]
)
def test_a_term_that_depends_on_other_rows_fits_but_cannot_predict(term):
    run = fit_formula(f"claims ~ {term}", DATA)
    assert run.status == "optimal"
    with pytest.raises(ValueError, match="depends on other rows"):
        run.predict(DATA[:3])


def test_an_expression_sees_each_column_as_it_was_in_the_fit():
    data, cuts = DATA.assign(size=DATA["size"].cat.as_ordered()), np.array([40.0])
    run = fit_formula(
        "claims ~ plan.map({'basic': 1, 'plus': 2, 'gold': 5}) + I(size.cat.codes) + I(age > cuts[0])", data
    )
    X = np.c_[DATA.plan.map({"basic": 1, "plus": 2, "gold": 5}), data["size"].cat.codes, DATA.age > 40]
    cuts[0] = 60
    assert_allclose(run.predict(data[:9].astype({"size": str})), fit(X, DATA.claims).predict(X[:9]))


@pytest.mark.parametrize("cell", [("gold", "large"), ("basic", "medium")])
def test_an_interaction_with_an_empty_cell_is_tested_as_nested_models_are(cell):
    data = DATA[(DATA.plan != cell[0]) | (DATA["size"] != cell[1])]
    whole, part = (fit_formula(f"claims ~ plan {sign} size", data, covariance="model") for sign in "*+")
    gain = (part.statistics["deviance"] - whole.statistics["deviance"]) / whole.statistics["dispersion"]
    assert_allclose(whole.wald_test("plan:size")[:2], [gain / 3, 3])


def test_a_plot_of_the_raw_columns_is_refused():
    for draw in (fastgd.plot.line, fastgd.plot.contour):
        with pytest.raises(ValueError, match="no formula or absorb"):
            draw(DATA[["age"]], DATA.claims, fit_formula("claims ~ np.log(age)", DATA))


def saved():
    data, knots = pd.DataFrame({"x": np.arange(12.0), "g": list("abc") * 4, "y": np.arange(12.0) ** 2 % 7}), [4.0]
    return (
        data,
        fit_formula("y ~ bs(x, knots=knots, degree=1) + I(center(x)**2 * math.pi) + g", data, covariance="model"),
        knots,
    )


def test_a_pickle_keeps_the_callers_variables_and_the_fits_knots():
    data, fresh, _ = saved()
    stored = (Path(__file__).parents[1] / "stored/formula-format-5.pickle").read_bytes()
    assert b"formulaic" not in stored
    for run in map(pickle.loads, (stored, pickle.dumps(fresh))):
        assert_allclose(run.predict_interval(data[3:5]), np.array(fresh.predict_interval(data))[:, 3:5])
    assert fresh._formula.modules == {"math": math.__name__}
    with pytest.raises(TypeError, match="formula"):
        fresh.to_json()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("claims ~ gap", {}, "missing value at row 3, column 'gap'"),
        ("claims ~ center(gap)", {}, "missing value at row 3, column 'gap'"),
        ("gap ~ x", {}, "missing value at row 3, column 'gap'"),
        ("claims ~ note", {}, "missing value at row 3, column 'note'"),
        ("claims ~ x | note", {}, "missing value at row 3, column 'note'"),
        ("claims ~ np.log(x - 9)", {}, r"missing value \(NaN\) at row 0, column 'np.log\(x - 9\)'"),
        ("claims ~ when", {}, "when holds dates"),
        ("claims ~ height", {}, "`height` is not present"),
        ("claims ~ x | town", {}, r"lacks the absorbed \['town'\]"),
        ("claims ~ x | C(firm)", {}, "only columns can follow the bar"),
        ("claims ~ x | firm | year", {}, "must be 'response ~ terms'"),
        ("x + plan", {}, "must be 'response ~ terms'"),
        ("claims ~ x +", {}, "formula cannot be used"),
        ("claims ~ x^age", {}, "formula cannot be used"),
        ("claims ~ 0", {}, "nothing to estimate"),
        ("claims ~ 1 | firm", {}, "nothing to estimate"),
        ("plan ~ x", {}, r"write I\(plan == 'plus'\)"),
        ("claims ~ C(plan, levels=['gold', 'plus'])", {}, "must include all that occur"),
        ("claims ~ outside", {}, "make it a column"),
        ("claims ~ x", dict(offset="days"), "no column 'days'"),
        ("claims ~ x", dict(fit_intercept=False), "write '- 1'"),
        ("claims ~ x", dict(absorb=["firm"]), r"after a '\|'"),
    ],
)
def test_a_mistake_is_named(formula, options, message):
    outside = np.arange(M) == 3
    data = DATA.assign(gap=np.where(outside, np.nan, 1.0), note=DATA.plan.mask(outside), when=pd.Timestamp("2020"))
    with pytest.raises((ValueError, TypeError), match=message):
        fit_formula(formula, data, **options)


def test_a_mistake_in_new_rows_is_named():
    run = fit_formula("claims ~ bs(age, df=4) + x", DATA)
    for X, message in [
        (DATA.drop(columns="x"), r"lacks the formula's columns \['x'\]"),
        (DATA.assign(x="a"), "'x' holds labels"),
        (DATA.assign(x=np.nan), "missing value at row 0, column 'x'"),
        (DATA.assign(age=99.0), "bounds"),
        (np.ones((2, 5)), "must be a data frame"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            run.predict(X)
    with pytest.raises(TypeError, match=r"data.compute\(\)"):
        fastgd.fit_formula("claims ~ x", dd.from_pandas(DATA, 2))

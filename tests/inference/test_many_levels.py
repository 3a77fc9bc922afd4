"""Two-way clusters, and the covariance by blocks beside a categorical column of many levels."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import fastgd
from fastgd import fit
from fastgd._inference import blocks
from fastgd._results.progress import Monitor

RNG, M = np.random.default_rng(0), 3000
TABLE = pd.DataFrame({"x": RNG.normal(1e4, 3, M), "person": np.arange(M) % 300, "month": RNG.integers(0, 12, M)})
COUNTS = RNG.poisson(np.exp(0.1 * (TABLE.x - 1e4) + RNG.normal(0, 0.3, 300)[TABLE.person] + 1))
FRAME, WAYS = TABLE.astype({"person": "category", "month": "category"}), RNG.integers(0, 40, (M, 2))
WEIGHTS = RNG.integers(0, 4, M) + 1.0 * (np.arange(M) < 900)
REQUESTS = {
    "model": dict(covariance="model"),
    "robust": dict(covariance="robust"),
    "copies": dict(covariance="robust", sample_weight=WEIGHTS, weight_type="frequency"),
    "nested": dict(covariance="robust", clusters=TABLE.person // 3, sample_weight=WEIGHTS, weight_type="precision"),
    "two ways": dict(covariance="robust", clusters=WAYS),
}
CASES = {
    "plain": (FRAME, COUNTS, {}),
    "no intercept": (FRAME.assign(x=FRAME.x - 1e4), COUNTS, dict(fit_intercept=False)),
    "a nested column": (FRAME.assign(town=pd.Categorical(TABLE.person // 50)), COUNTS, {}),
    "levels without events": (FRAME, COUNTS * (TABLE.person % 50 != 7), {}),
}


@pytest.mark.filterwarnings("ignore::fastgd.ConvergenceWarning")
@pytest.mark.parametrize("loss", ["squared", fastgd.NegativeBinomial(0.3)], ids=str)
@pytest.mark.parametrize("request_", REQUESTS)
@pytest.mark.parametrize("case", CASES)
def test_blocks_give_what_the_whole_matrix_does(case, request_, loss, monkeypatch):
    (X, y, options), bands, stage = CASES[case], [], Monitor.stage
    monkeypatch.setattr(blocks, "_BAND_ENTRIES", 50_000)
    monkeypatch.setattr(Monitor, "stage", lambda self, name, steps: bands.extend(steps) or stage(self, name, steps))
    by_blocks = fit(X, y, loss=loss, **options, **REQUESTS[request_])
    assert len(bands) > 3
    monkeypatch.setattr(blocks, "_FEWEST_LEVELS", M)
    whole = fit(X, y, loss=loss, **options, **REQUESTS[request_])
    scale = np.outer(whole.std_error, whole.std_error)
    assert_allclose(by_blocks.covariance / scale, whole.covariance / scale, atol=2e-5)
    assert_array_equal(by_blocks.covariance, by_blocks.covariance.T)
    assert by_blocks._degrees_of_freedom == whole._degrees_of_freedom


@pytest.mark.parametrize("request_", ["robust", "two ways"])
def test_blocks_on_dask(request_):
    lazy = dd.from_pandas(FRAME.assign(y=COUNTS), 3)
    run = fit(lazy[list(FRAME)], lazy.y, **REQUESTS[request_])
    assert_allclose(run.std_error, fit(FRAME, COUNTS, **REQUESTS[request_]).std_error, rtol=1e-6)


def test_a_column_that_the_levels_nearly_explain_keeps_its_error():
    near = FRAME.assign(x=(TABLE.x - 1e4) / 1e5 + TABLE.person)
    run, plain = (fit(X, COUNTS, covariance="model") for X in (near, FRAME))
    assert run.std_error[1] == pytest.approx(1e5 * plain.std_error[1], rel=1e-4)


def test_the_errors_show_progress(capsys):
    fit(FRAME, COUNTS, covariance="robust", progress=True)
    assert "fastgd: errors" in capsys.readouterr().err


@pytest.mark.parametrize(
    "given",
    [
        np.array,
        np.ndarray.tolist,
        pd.DataFrame,
        pl.DataFrame,
        lambda ways: pa.table({"a": ways[:, 0], "b": ways[:, 1].astype(str)}),
    ],
    ids=["array", "list", "pandas", "polars", "arrow"],
)
def test_two_ways_against_statsmodels(given):
    x, ways = TABLE.x - 1e4, np.c_[TABLE.person // 10, TABLE.month]
    run = fit(x, COUNTS, covariance="robust", clusters=given(ways))
    theirs = sm.OLS(COUNTS, sm.add_constant(x)).fit(
        cov_type="cluster", cov_kwds=dict(groups=ways, use_correction=False)
    )
    assert_allclose(run.covariance, theirs.cov_params() * 12 / 11 * (M - 1) / (M - 2))
    assert "t(11)" in str(run.summary())


@pytest.mark.parametrize("unit", [1.0, 1e-6])
def test_negative_eigenvalues_become_zero(unit):
    rng, ways = np.random.default_rng(3), WAYS % 4
    A = np.c_[np.ones(M), rng.normal(size=(M, 5)) * [1, 1, 1, 1, unit]]
    run = fit(A[:, 1:], COUNTS, covariance="robust", clusters=ways)
    shares = (A @ run.theta - COUNTS)[:, None] * np.linalg.pinv(A).T
    first, second, both = (np.eye(16)[codes].T @ shares for codes in (*ways.T, ways @ [4, 1]))
    plain = (first.T @ first + second.T @ second - both.T @ both) * 4 / 3 * (M - 1) / (M - 6)
    values, vectors = np.linalg.eigh(plain[::-1, ::-1])
    assert values.min() < 0
    assert_allclose(run.covariance.diagonal(), (vectors**2 @ values.clip(0))[::-1], rtol=1e-4)


def test_groups_and_many_targets_take_two_ways():
    x, is_early, request = TABLE.x.to_numpy(), np.arange(M) < 1000, dict(covariance="robust")
    expected = fit(x[is_early], COUNTS[is_early], clusters=WAYS[is_early], **request).std_error
    assert_allclose(fastgd.fit_groups(x, COUNTS, is_early, clusters=WAYS, **request).std_error[1], expected, rtol=1e-6)
    both = fit(x[is_early], np.c_[COUNTS, 2 * COUNTS][is_early], clusters=WAYS[is_early], **request)
    assert_allclose(both.std_error, [expected, 2 * expected], rtol=1e-6)


@pytest.mark.parametrize(
    ("clusters", "message"),
    [(np.zeros((M, 3)), "one or two columns"), (WAYS[1:], "3000 rows"), (np.where(WAYS == 5, np.nan, WAYS), "missing")],
)
def test_bad_clusters(clusters, message):
    with pytest.raises(ValueError, match=message):
        fit(TABLE.x, COUNTS, covariance="robust", clusters=clusters)

"""Categories in `fit_groups`, and each group's report. The oracle is `fit` on that group alone."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import LOSSES, MORE_LOSSES
from tables import table

import fastgd
from fastgd import fit, fit_groups
from fastgd._fitting import group_fits

M = 900


def problem(loss, **fields):
    """Group "a" lacks the first level of c0, and group "b" a later one."""
    frame, model = table(M, [4, 0, 2], loss, extras=True, **fields)
    groups = np.array(list("abc"))[np.arange(M) % 3]
    groups[((groups == "a") & (frame.c0 == 0)) | ((groups == "b") & (frame.c0 == 2))] = "c"
    return frame, model, groups


def alone(frame, model, groups, label, **options):
    rows = groups == label
    by_row = dict(sample_weight=model.sample_weight[rows], offset=None if model.offset is None else model.offset[rows])
    if "clusters" in options:
        options["clusters"] = options["clusters"][rows]
    return fit(frame[rows], model.y[rows], **model.options | by_row | options)


@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax"])
@pytest.mark.parametrize(
    "options",
    [
        dict(l2=0.0), dict(l2=0.0, fit_intercept=False), dict(l2=2.0), dict(l1=1.0), dict(penalty_weights={"c0": 0}),
        dict(standardize=True),
    ],
    ids=str,
)  # fmt: skip
def test_each_group_has_its_own_levels_and_reference(loss, options, monkeypatch):
    monkeypatch.setattr(group_fits, "_INDICATOR_VALUES", 2500)  # two batches, and a group too large for any
    frame, model, groups = problem(loss)
    results = fit_groups(frame, model.y, groups, **model.options | options)
    predictions = results.predict(frame[["c2", "c1", "c0"]], groups, offset=model.offset)
    for label, run in results.items():
        expected, rows = alone(frame, model, groups, label, **options), groups == label
        assert (run.status, run.coef_names, run.categories) == ("optimal", expected.coef_names, expected.categories)
        assert_allclose(run.theta, expected.theta, atol=1e-5)
        assert_allclose(predictions[rows], expected.predict(frame[rows], offset=model.offset[rows]), atol=1e-5)
    assert not results.theta[1, ..., 2 + results["b"].fit_intercept].any()


@pytest.mark.parametrize("loss", [*LOSSES, *MORE_LOSSES], ids=str)
@pytest.mark.parametrize(
    ("options", "fields"),
    [
        (dict(weight_type="frequency"), {}),
        (dict(weight_type="precision", clusters=np.arange(M) % 31), dict(offset=None)),
        (dict(weight_type="precision"), dict(fit_intercept=False)),
        (dict(weight_type="precision", clusters=np.arange(M)[:, None] % [31, 17]), {}),
    ],
    ids=["robust", "clustered", "no intercept", "two ways"],
)
def test_each_group_gets_the_report_that_fit_gives(loss, options, fields):
    frame, model, groups = problem(loss, l2=0.0, **fields)
    frame["c1"] += 1e6 * model.fit_intercept * (np.ndim(options.get("clusters")) < 2)
    results = fit_groups(frame, model.y, groups, covariance="robust", **model.options, **options)
    rows = pd.DataFrame(results.rows)
    for label, run in results.items():
        expected, own = alone(frame, model, groups, label, covariance="robust", **options), frame[groups == label]
        assert_allclose(list(run.statistics.values()), list(expected.statistics.values()), rtol=1e-6)
        assert_allclose(run.wald_test("c0"), expected.wald_test("c0"), rtol=1e-4)
        if loss != "softmax":
            assert_allclose(
                run.predict_interval(own, offset=0), expected.predict_interval(own, offset=0), rtol=1e-5, atol=1e-6
            )
        table = pd.DataFrame([dict(group=label, status="optimal") | row for row in expected.summary().rows])
        pd.testing.assert_frame_equal(rows[rows.group == label].reset_index(drop=True), table, rtol=1e-4)


def test_rows_without_a_covariance_have_estimates_alone():
    rows = fit_groups([1.0, 2, 3, 4], [1.0, 3, 2, 2], [7, 7, 9, 9]).rows
    assert [(row["group"], row["name"]) for row in rows] == [(7, "intercept"), (7, "x1"), (9, "intercept"), (9, "x1")]
    assert_allclose([[row["estimate"], row["p_value"]] for row in rows], np.c_[[-1, 2, 2, 0], [np.nan] * 4], atol=1e-9)


def test_a_level_that_a_group_never_saw_is_an_error():
    frame, model, groups = problem("squared", offset=None)
    results, row = fit_groups(frame, model.y, groups), frame[frame.c0 == 2][:1]
    assert np.isfinite(results.predict(row, ["a"])).all()
    for X, label in ((row, "b"), (row.assign(c0=9), "a")):
        with pytest.raises(ValueError, match="row 0 that its group's fit never saw"):
            results.predict(X, [label])
    with pytest.raises(ValueError, match="level 2"):
        results["b"].predict(row)
    with pytest.raises(TypeError, match="data frame"):
        results.predict(model.X, groups)


def saved():
    frame = pd.DataFrame({"x": np.arange(14.0) ** 0.5, "g": pd.Categorical(list("ppqqrrpqqqrrrq"))})
    return frame, fastgd.fit_groups(frame, np.arange(14.0) % 5, ["a"] * 7 + ["b"] * 7, covariance="model")


def test_stored_groups_open_whole():
    frame, fresh = saved()
    first, second = (
        pickle.loads((Path(__file__).parents[1] / f"stored/groups-format-{k}.pickle").read_bytes()) for k in (1, 2)
    )
    assert (len(first.rows), first["a"].statistics) == (4, None)
    pd.testing.assert_frame_equal(pd.DataFrame(second.rows), pd.DataFrame(fresh.rows))
    assert_allclose(second["b"].predict_interval(frame[7:]), fresh["b"].predict_interval(frame[7:]))

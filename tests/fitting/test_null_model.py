"""An X without columns."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from reference import LOSSES, MORE_LOSSES, Model
from scipy import stats

import fastgd
from fastgd import fit

M = 90
Y = Model.random(M, 1, "poisson").y
FORMS = {
    "array": np.empty((M, 0)),
    "sparse": scipy.sparse.csr_array((M, 0)),
    "frame": pd.DataFrame(index=range(M)),
    "dask": da.empty((M, 0), chunks=(40, -1)),
    "dask frame": dd.from_pandas(pd.DataFrame({"y": Y}), 2)[[]],
}


@pytest.mark.parametrize("loss", [*LOSSES, *MORE_LOSSES], ids=str)
def test_it_is_the_null_model_of_the_statistics(loss):
    model, options = Model.random(M, 2, loss, extras=True, l2=0.0), dict(covariance="robust", weight_type="precision")
    null = model.solve(fit, model.X[:, :0], **options)
    assert (null.status, null.coef.size, null.coef_names, null.std_error.shape) == ("optimal", 0, (), null.theta.shape)
    assert null.statistics["deviance"] == pytest.approx(model.solve(fit, **options).statistics["null_deviance"])
    assert_allclose(model.solve(fit, model.X[:, :0], init=null.theta + 1, l1=1.0).theta, null.theta, atol=1e-6)


@pytest.mark.parametrize("form", FORMS)
def test_least_squares_is_the_t_test_of_a_mean(form):
    X, test = FORMS[form], stats.ttest_1samp(Y, 0)
    run = fastgd.Result.from_json(fit(X, Y, covariance="model").to_json())
    assert_allclose(np.asarray(run.predict(X)), np.full(M, Y.mean()))
    assert_allclose([np.asarray(end)[-1] for end in run.predict_interval(X)], test.confidence_interval())
    assert_allclose(run.residuals(X, Y), Y - Y.mean())
    assert run.wald_test("intercept").p_value == pytest.approx(test.pvalue)
    assert [row["name"] for row in run.summary().rows] == ["intercept"]


def test_groups_and_many_targets():
    X, groups = FORMS["array"], np.arange(M) % 3
    by_group = fastgd.fit_groups(X, Y, groups, covariance="model")
    for stacked in by_group, fit(X[:30], Y.reshape(30, 3), covariance="model"):
        assert_allclose(
            [stacked.theta[:, 0], stacked.std_error[:, 0]], [Y.reshape(30, 3).mean(axis=0), stats.sem(Y.reshape(30, 3))]
        )
    assert_allclose(by_group.predict(X, groups), by_group.theta[groups, 0])
    assert_allclose(fastgd.normal_equation(X, Y).theta, [Y.mean()])


def test_it_needs_an_intercept_and_takes_no_columns_later():
    X = FORMS["array"]
    for call in (
        lambda: fit(X, Y, fit_intercept=False),
        lambda: fastgd.fit_path(X, Y),
        lambda: fastgd.gradient_descent(X, Y),
    ):
        with pytest.raises(ValueError, match="For the null model, use fit with an intercept"):
            call()
    with pytest.raises(ValueError, match="no columns"):
        fit(X, Y).predict(np.ones((3, 1)))
    with pytest.raises(ValueError, match="no columns"):
        fastgd.fit_groups(X, Y, np.arange(M) % 3).predict(np.ones((3, 1)), [0, 1, 2])

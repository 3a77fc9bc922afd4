"""Problems so small that overheads count: set shapes, real tables, a sweep of sizes, and one prediction."""

import numpy as np
import pytest
import rivals
from contest import Case, contenders
from problems import label, real_table, synthetic
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

LOGISTIC = [rivals.NEWTON_CHOLESKY, rivals.LBFGS, rivals.LIBLINEAR, rivals.NEWTON_CG]
LOSSES = {"logistic": "logistic", "least squares": "squared"}
TABLES, QUICK_TABLES = 24, 2
SWEEP = [(m, n) for n in (3, 12, 50, 200) for m in (100, 300, 1000, 3000, 10_000, 30_000, 100_000) if m >= 5 * n]


def easy(name, m, n, seconds, field=(rivals.LSTSQ, rivals.RIDGE)):
    l2, field = (1.0, LOGISTIC) if name == "logistic" else (0.0, field)
    return Case(f"{name} {label(m, n)}", lambda _: synthetic(m, n, LOSSES[name], hard=False, l2=l2), field, seconds)


@contenders(
    easy(*problem, seconds=0.3)
    for problem in [("logistic", 200, 5), ("logistic", 1000, 10), ("logistic", 5000, 20), ("least squares", 200, 5)]
)
def test_small(compete):
    compete("small")


@contenders(
    Case(f"{name} {index}", lambda _, index=index, loss=loss: real_table(index, loss), field, seconds=0.05)
    for name, loss, field in [("logistic", "logistic", LOGISTIC), ("ridge", "squared", [rivals.RIDGE])]
    for index in range(TABLES)
)
def test_real_table(compete, case, full):
    if not full and int(case.name.split()[-1]) >= QUICK_TABLES:
        pytest.skip("this table runs only with --full")
    compete("tables")


@contenders(
    easy(name, m, n, seconds=0.1, field=[rivals.NORMAL_EQUATION, rivals.LSTSQ]) for name in LOSSES for m, n in SWEEP
)
def test_sweep(compete, case, full):
    if not full and not case.name.endswith("×3"):
        pytest.skip("this shape runs only with --full")
    compete("sweep")


@pytest.mark.parametrize("contender", ["fastgd", "scikit-learn predict_proba"])
def test_predict(race, contender):
    problem = synthetic(200, 5, "logistic", hard=False)
    row, result, model = problem.X[:1], problem.fit(), LogisticRegression(tol=1e-10).fit(problem.X, problem.y)
    predict, expected = result.predict if contender == "fastgd" else model.predict_proba, model.decision_function(row)

    def check(probabilities):
        np.testing.assert_allclose(probabilities.ravel()[-1], expit(expected), rtol=1e-5)

    race("small: `predict`, one row", contender, lambda: predict(row), check, seconds=0.3)

"""Time to the optimum: `fit` at its default tolerance, against each rival at the loosest that gets within 1e-6."""

import pytest
import rivals as r
from contest import Case, contenders
from problems import flights, synthetic

FIRST_ORDER = [r.INTELEX_LBFGS, r.INTELEX_NEWTON_CG, r.LBFGS, r.NEWTON_CG]
# Badly scaled features are hopeless for these, until they are standardised.
SCALED = [rival.scaled() for rival in FIRST_ORDER]
HARD = [r.NEWTON_CHOLESKY, r.GLUM, *SCALED, r.GLMNET, r.LIBLINEAR, r.NEWTON_CG]
EASY = [*FIRST_ORDER, r.NEWTON_CHOLESKY, r.GLUM, r.GLMNET, r.LIBLINEAR]
LEAST_SQUARES = [r.NORMAL_EQUATION, r.INTELEX_LINEAR, r.INTELEX_RIDGE, r.RIDGE, r.LSTSQ]
LASSO = [r.SKGLM_LASSO, r.CELER_LASSO, r.GLMNET, r.LASSO, r.INTELEX_LASSO]


def tall(name, m, n, loss, field, l2=1.0, l1_per_row=0.0):
    def make(rows):
        return synthetic(rows(m), n, loss, hard="hard" in name, l2=l2, l1=l1_per_row * rows(m))

    return Case(name, make, field, heat=True)


CASES = [
    tall("logistic, easy 500k×100", 500_000, 100, "logistic", EASY),
    tall("logistic, hard 500k×100", 500_000, 100, "logistic", HARD),
    tall("logistic, hard 2M×20", 2_000_000, 20, "logistic", HARD),
    Case(
        "logistic, hard 50k×1000",
        lambda rows: synthetic(rows(50_000), rows(1000), "logistic", hard=True),
        [*SCALED, r.NEWTON_CHOLESKY, r.GLUM],
    ),
    Case("logistic, flights 327k×32", lambda rows: flights(rows(327_346), sparse=False), HARD, heat=True),
    tall("least squares, hard 500k×100", 500_000, 100, "squared", LEAST_SQUARES, l2=0.0),
    tall("Poisson, hard 500k×100", 500_000, 100, "poisson", [r.POISSON_NEWTON, r.GLUM, r.POISSON_LBFGS.scaled()]),
    tall("lasso, easy 500k×100", 500_000, 100, "squared", [r.GRAM_LASSO, *LASSO], l2=0.0, l1_per_row=0.02),
    tall(
        "L1 logistic, hard 500k×100",
        *(500_000, 100, "logistic", [r.GLUM, r.GLMNET, r.SKGLM_LOGISTIC, r.LIBLINEAR, r.SAGA]),
        l2=0.0,
        l1_per_row=0.001,
    ),
    tall("softmax, hard 200k×50", 200_000, 50, "softmax", [*SCALED, r.NEWTON_CHOLESKY]),
    Case(
        "sparse logistic, flights 327k×4191",
        lambda rows: flights(rows(327_346), sparse=True),
        [r.INTELEX_NEWTON_CG, r.NEWTON_CG, r.LIBLINEAR, r.INTELEX_LBFGS, r.LBFGS, r.GLMNET],
    ),
    # Where fastgd has least to offer: fixed overheads dominate, or the features outnumber the samples.
    Case("least squares, easy 200×5", lambda _: synthetic(200, 5, "squared", hard=False, l2=0.0), LEAST_SQUARES, 0.3),
    Case("logistic, easy 1000×10", lambda _: synthetic(1000, 10, "logistic", hard=False), EASY, 0.3),
    Case("lasso, easy 500×20k", lambda rows: synthetic(500, rows(20_000), "squared", False, l2=0.0, l1=50.0), LASSO),
]


@contenders(CASES)
def test_optimum(compete):
    compete("optimum")


@pytest.mark.parametrize("m", [200_000, 2_000_000])
def test_growth(race, rows, m):
    problem = synthetic(rows(m), 50, "logistic", hard=True)
    race("growth", f"{rows(m)} rows", problem.fit, lambda result: problem.read(result)[1], rows=rows(m))

"""The gamma, Tweedie and negative binomial losses, and a fit with its robust standard errors."""

import numpy as np
import reference
from contest import Case, contenders
from objective import Problem
from problems import synthetic
from rivals import MANY, Rival, estimator, per_row
from sklearn.linear_model import TweedieRegressor

import fastgd

# name: as fastgd and glum spell it
SPELLINGS = {
    "gamma": ("gamma", "gamma"),
    "Tweedie": (fastgd.Tweedie(1.5), "tweedie (1.5)"),
    "negative binomial": (fastgd.NegativeBinomial(1.0), "negative.binomial (1.0)"),
}
# A fit that is 1e-6 from the least cost has errors about this close to those at the optimum.
ERRORS_AGREE = 0.01


class Deviance(Problem):
    def fit(self):
        return fastgd.fit(self.X, self.y, loss=SPELLINGS[self.loss][0], l2=self.l2)

    def total_loss(self, z):
        return reference.LOSSES[self.loss](z, self.y)[0].sum()


class Robust(Problem):
    """An answer ends with the standard errors. If they are wrong, it counts as far from the optimum."""

    def fit(self):
        return fastgd.fit(self.X, self.y, loss=self.loss, covariance="robust")

    def read(self, result):
        answer, facts = super().read(result)
        return (*answer, result.std_error), facts

    def least(self):
        intercept, coef = reference.solve(self)
        A = np.column_stack([np.ones(len(self.y)), self.X])
        _, slopes, curvatures = reference.LOSSES[self.loss](intercept + self.X @ coef, self.y)
        bread = np.linalg.inv(A.T * curvatures @ A)
        variances = np.diag(bread @ (A.T * slopes**2 @ A) @ bread) * len(A) / (len(A) - A.shape[1])
        return [float(self.cost(intercept, coef)), np.sqrt(variances).tolist()]

    def gaps(self, answer, least):
        agree = np.allclose(answer[2], least[1], rtol=ERRORS_AGREE, atol=0)
        return super().gaps(answer[:2], least[0]) if agree else np.ones(1)


def scikit_learn(solver):
    def make(problem, tol):
        power = {"gamma": 2, "Tweedie": 1.5}[problem.loss]
        return TweedieRegressor(power=power, alpha=per_row(problem), solver=solver, tol=tol, max_iter=MANY)

    return estimator(f"scikit-learn {solver}", "scikit-learn", make, guess=1e-2)


def glum_model(problem, tol):
    from glum import GeneralizedLinearRegressor

    family = SPELLINGS[problem.loss][1]
    return GeneralizedLinearRegressor(family=family, link="log", alpha=per_row(problem), gradient_tol=tol)


def glum_with_errors(problem, tol):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family=problem.loss, gradient_tol=tol, robust=True)
    model.fit(problem.X, problem.y, store_covariance_matrix=True)
    return model.intercept_, model.coef_, model.std_errors()


def statsmodels_with_errors(method):
    def solve(problem, tol):
        from statsmodels.api import GLM, add_constant, families

        model = GLM(problem.y, add_constant(problem.X), families.Poisson(), hasconst=True)
        result = model.fit(method=method, tol=tol, cov_type="HC0")
        return result.params[0], result.params[1:], result.bse

    return Rival(f"statsmodels {method}", "statsmodels", solve, guess=1e-1)


def deviance(loss, field):
    def make(rows):
        problem = synthetic(rows(500_000), 100, loss, hard=True)
        return Deviance(problem.X, problem.y, loss)

    return Case(f"{loss}, hard 500k×100", make, field, heat=True)


def robust(rows):
    problem = synthetic(rows(500_000), 100, "poisson", hard=True)
    return Robust(problem.X, problem.y, "poisson", l2=0.0)


GLUM = estimator("glum", "glum", glum_model, guess=1e-1)
AMOUNTS = [scikit_learn("newton-cholesky"), GLUM, scikit_learn("lbfgs").scaled()]
WITH_ERRORS = [Rival("glum", "glum", glum_with_errors, 1e-1), *map(statsmodels_with_errors, ("IRLS", "newton"))]


@contenders(
    [
        deviance("gamma", AMOUNTS),
        deviance("Tweedie", AMOUNTS),
        deviance("negative binomial", [GLUM]),
        Case("Poisson with robust errors, hard 500k×100", robust, WITH_ERRORS, heat=True),
    ]
)
def test_glm(compete):
    compete("glm")

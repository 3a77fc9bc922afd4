"""Other libraries' solvers. Each takes a problem and a tolerance, and returns an answer."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module

import numpy as np
from sklearn import linear_model
from spelling import penalised

MANY = 10_000
# liblinear penalises the intercept as the coefficient of a constant column. A large constant makes that negligible.
INTERCEPT_SCALING = 100.0


@dataclass(frozen=True)
class Rival:
    name: str
    package: str
    solve: Callable
    guess: float | None = 1e-4  # the tolerance to try first; None for a direct solver
    scales: bool = False

    def run(self, problem, tol):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.filterwarnings("error", category=FutureWarning, module="sklearn")  # a deprecated spelling
            warnings.filterwarnings("ignore", "(?s).*(liblinear|intercept_scaling)")  # which have no new one
            return self.solve(problem, tol)

    def scaled(self):
        """The same solver on standardised features. Scaling them is part of the work."""

        def solve(problem, tol):
            means = column_means(problem.X)
            X = problem.X - means
            scales = np.sqrt(np.einsum("ij,ij->j", X, X) / len(X))
            scales[scales == 0] = 1  # a rare dummy, in a sample of the rows
            X /= scales
            intercept, coef = self.solve(replace(problem, X=X), tol)
            return intercept - coef / scales @ means, coef / scales

        return replace(self, name=f"{self.name}, scaled", solve=solve, scales=True)


def column_means(X):
    return np.ones(len(X)) @ X / len(X)


def per_row(problem):
    """The problem's one penalty, as libraries that average the loss take it."""
    return (problem.l1 + problem.l2) / len(problem.y)


def estimator(name, package, make, guess=1e-4):
    def solve(problem, tol):
        model = make(problem, tol).fit(problem.X, problem.y)
        return np.squeeze(model.intercept_), np.squeeze(model.coef_)

    return Rival(name, package, solve, guess)


def logistic(solver, library="scikit-learn", module="sklearn", guess=1e-4, **options):
    def make(problem, tol):
        settings = dict(l1_ratio=float(problem.l1 > 0), solver=solver, tol=tol, max_iter=MANY)
        model = import_module(f"{module}.linear_model").LogisticRegression
        return penalised(model, problem.l1 + problem.l2, **settings, **options)

    package = "scikit-learn-intelex" if library == "intelex" else library
    return estimator(f"{library} {solver}", package, make, guess)


def poisson(solver):
    def make(problem, tol):
        return linear_model.PoissonRegressor(alpha=per_row(problem), solver=solver, tol=tol, max_iter=MANY)

    return estimator(f"scikit-learn {solver}", "scikit-learn", make, guess=1e-2)


def lasso(name, package, module, **options):
    def make(problem, tol):
        return import_module(module).Lasso(per_row(problem), tol=tol, max_iter=MANY, **options)

    return estimator(name, package, make, guess=1e-3)


def glum_model(problem, tol):
    family = {"squared": "normal", "logistic": "binomial", "poisson": "poisson"}[problem.loss]
    penalty = dict(alpha=per_row(problem), l1_ratio=float(problem.l1 > 0))
    return import_module("glum").GeneralizedLinearRegressor(family=family, gradient_tol=tol, **penalty)


def with_glmnet(problem, tol):
    import glmnet

    model = glmnet.ElasticNet if problem.loss == "squared" else glmnet.LogitNet
    path = dict(lambda_path=np.array(per_row(problem), ndmin=1), alpha=float(np.any(problem.l1)))
    model = model(standardize=False, n_splits=0, tol=tol, max_iter=10**7, **path).fit(problem.X, problem.y)
    return np.squeeze(model.intercept_path_), np.squeeze(model.coef_path_).T


def centred_products(X, y):
    """The means, XᵀX and Xᵀy. Centring the products rather than X needs no copy."""
    means = column_means(X)
    return means, X.T @ X - len(y) * np.outer(means, means), y @ X - y.sum() * means


def normal_equation(problem, _):
    means, gram, moments = centred_products(problem.X, problem.y)
    coef = np.linalg.solve(gram + problem.l2 * np.eye(len(gram)), moments)
    return problem.y.mean() - means @ coef, coef


def with_lstsq(problem, _):
    theta = np.linalg.lstsq(np.column_stack([np.ones(len(problem.y)), problem.X]), problem.y)[0]
    return theta[0], theta[1:]


def lasso_by_gram(problem, tol):
    X, y = problem.X, problem.y
    means, gram, moments = centred_products(X, y)
    given = dict(alphas=np.atleast_1d(per_row(problem)), precompute=gram, Xy=moments, check_input=False, copy_X=False)
    coef = np.squeeze(linear_model.lasso_path(X, y - y.mean(), tol=tol, max_iter=MANY, **given)[1]).T
    return y.mean() - coef @ means, coef


NEWTON_CHOLESKY = logistic("newton-cholesky", guess=1e-3)
NEWTON_CG = logistic("newton-cg")
LBFGS = logistic("lbfgs")
LIBLINEAR = logistic("liblinear", intercept_scaling=INTERCEPT_SCALING, random_state=0)
SAGA = logistic("saga", guess=1e-2, random_state=0)
INTELEX_LBFGS = logistic("lbfgs", "intelex", "sklearnex")
INTELEX_NEWTON_CG = logistic("newton-cg", "intelex", "sklearnex")
POISSON_NEWTON, POISSON_LBFGS = poisson("newton-cholesky"), poisson("lbfgs")
GLUM = estimator("glum", "glum", glum_model, guess=1e-1)
GLMNET = Rival("glmnet", "python-glmnet", with_glmnet, guess=1e-8)
SKGLM_LOGISTIC = estimator(
    "skglm", "skglm", lambda problem, tol: import_module("skglm").SparseLogisticRegression(per_row(problem), tol=tol)
)

NORMAL_EQUATION = Rival("NumPy XᵀX", "numpy", normal_equation, guess=None)
LSTSQ = Rival("NumPy lstsq", "numpy", with_lstsq, guess=None)
RIDGE = estimator("scikit-learn Ridge", "scikit-learn", lambda problem, _: linear_model.Ridge(problem.l2), None)
INTELEX_RIDGE = estimator(
    "intelex Ridge",
    "scikit-learn-intelex",
    lambda problem, _: import_module("sklearnex.linear_model").Ridge(problem.l2),
    guess=None,
)
INTELEX_LINEAR = estimator(
    "intelex LinearRegression",
    "scikit-learn-intelex",
    lambda *_: import_module("sklearnex.linear_model").LinearRegression(),
    guess=None,
)

GRAM_LASSO = Rival("NumPy XᵀX and coordinate descent", "scikit-learn", lasso_by_gram, guess=1e-3)
LASSO = lasso("scikit-learn Lasso", "scikit-learn", "sklearn.linear_model")
INTELEX_LASSO = lasso("intelex Lasso", "scikit-learn-intelex", "daal4py.sklearn.linear_model")
SKGLM_LASSO, CELER_LASSO = lasso("skglm", "skglm", "skglm"), lasso("celer", "celer", "celer")

"""Other libraries' solvers, and the search for the fastest setting of each that is accurate enough."""

import bisect
import contextlib
import importlib
import itertools
import signal
import time
import warnings

import numpy as np

GOOD_ENOUGH = 1e-6  # relative gap
TOLERANCES = [10 ** (-power / 2) for power in range(-8, 23)]
MANY = 10_000
# saga cannot be interrupted, and this many epochs take several times as long as glum or skglm need.
SAGA_EPOCHS = 30


def numpy_solvers(problem):
    def solve(X, y, tol):
        # Centring XᵀX rather than X needs no copy.
        means, m = np.ones(len(y)) @ X / len(y), len(y)
        gram = X.T @ X - m * np.outer(means, means) + problem.l2 * np.eye(X.shape[1])
        coef = np.linalg.solve(gram, y @ X - y.sum() * means)
        return y.mean() - means @ coef, coef

    return {"XᵀX": solve} if problem.loss == "squared" and not problem.l1 else {}


def from_estimator(make):
    def solve(X, y, tol):
        model = make(tol).fit(X, y)
        return np.squeeze(model.intercept_), np.squeeze(model.coef_)

    return solve


def sklearn_solvers(problem, package="sklearn"):
    models, m = importlib.import_module(f"{package}.linear_model"), len(problem.y)
    if problem.loss == "squared" and problem.l1:
        if package != "sklearn":
            models = importlib.import_module("daal4py.sklearn.linear_model")  # where intelex keeps its Lasso
        makers = {
            name: lambda tol, gram=gram: models.Lasso(problem.l1 / m, precompute=gram, tol=tol, max_iter=MANY)
            for name, gram in {"Lasso, Gram": True, "Lasso": False}.items()
            if not gram or problem.X.shape[1] < m
        }
    elif problem.loss == "squared":
        makers = {
            "Ridge": lambda tol: models.Ridge(problem.l2),
            "LinearRegression": lambda tol: models.LinearRegression(),
        }
    elif problem.loss == "poisson":
        makers = {
            name: lambda tol, name=name: models.PoissonRegressor(
                alpha=problem.l2 / m, solver=name, tol=tol, max_iter=MANY
            )
            for name in (("newton-cholesky", "lbfgs") if package == "sklearn" else ())
        }
    else:
        # liblinear is left out: it penalises the intercept, and so solves another problem.
        names = ("saga",) if problem.l1 else ("newton-cholesky", "newton-cg", "lbfgs")
        if package != "sklearn":
            names = () if problem.l1 else ("lbfgs", "newton-cg")
        penalty = dict(C=1 / (problem.l1 or problem.l2), l1_ratio=float(problem.l1 > 0))
        makers = {
            name: lambda tol, name=name: models.LogisticRegression(
                solver=name, tol=tol, max_iter=SAGA_EPOCHS if name == "saga" else MANY, **penalty
            )
            for name in names
        }
    return {name: from_estimator(make) for name, make in makers.items()}


def glum_solvers(problem):
    from glum import GeneralizedLinearRegressor

    family = {"squared": "normal", "logistic": "binomial", "poisson": "poisson"}.get(problem.loss)
    penalty = dict(alpha=(problem.l1 or problem.l2) / len(problem.y), l1_ratio=float(problem.l1 > 0))
    solve = from_estimator(lambda tol: GeneralizedLinearRegressor(family=family, gradient_tol=tol, **penalty))
    return {"IRLS": solve} if family else {}


def skglm_solvers(problem):
    import skglm

    model = skglm.Lasso if problem.loss == "squared" else skglm.SparseLogisticRegression
    return (
        {model.__name__: from_estimator(lambda tol: model(problem.l1 / len(problem.y), tol=tol))} if problem.l1 else {}
    )


# name: (the module that it needs, its solvers for a problem)
LIBRARIES = {
    "NumPy": ("numpy", numpy_solvers),
    "scikit-learn": ("sklearn", sklearn_solvers),
    "intelex": ("sklearnex", lambda problem: sklearn_solvers(problem, "sklearnex")),
    "skglm": ("skglm", skglm_solvers),
    "glum": ("glum", glum_solvers),
}


def run(solve, problem, standardise, tol):
    """(intercept, coef) in the problem's own units. Scaling the features is part of the work."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if not standardise:
            return solve(problem.X, problem.y, tol)
        means = np.ones(len(problem.y)) @ problem.X / len(problem.y)
        X = problem.X - means
        scales = np.sqrt(np.einsum("ij,ij->j", X, X) / len(X))
        X /= scales
        intercept, coef = solve(X, problem.y, tol)
        return intercept - coef / scales @ means, coef / scales


def gap(problem, answer, standardise, least):
    """The relative gap. Scaling changes what a penalty means, so a scaled run is held to its own problem's optimum."""
    intercept, coef = answer
    cost = problem.cost(intercept, coef)
    if standardise:
        scaled = coef * least["scales"]
        cost += problem.l2 / 2 * ((scaled**2).sum() - (coef**2).sum()) / len(problem.y)
    best = least["scaled" if standardise else "raw"]
    return float((cost - best) / best)


class TooSlowError(BaseException):
    """Not an `Exception`, so that no solver takes it for a failure of its own and carries on."""


@contextlib.contextmanager
def deadline(seconds):
    def expire(*_):
        raise TooSlowError

    before = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    except SystemError as error:  # what Numba makes of an exception that arrives inside a compiled call
        if signal.getitimer(signal.ITIMER_REAL)[0]:
            raise
        raise TooSlowError from error
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def calibrate(solvers, problem, least, limit):
    """The fastest (solver, standardise, tol) that is good enough, and its time, or None if none is within `limit`."""
    best = None
    scalings = (True, False) if "scaled" in least else (False,)
    for (name, solve), standardise in itertools.product(solvers.items(), scalings):
        trials = {}

        def passes(index, solve=solve, standardise=standardise, trials=trials, limit=limit):
            """Whether to look among looser tolerances: this one is good enough, or already too slow."""
            began = time.perf_counter()
            with contextlib.suppress(TooSlowError), deadline(limit):
                answer = run(solve, problem, standardise, TOLERANCES[index])
                seconds = time.perf_counter() - began
                signal.setitimer(signal.ITIMER_REAL, 0)
                if not gap(problem, answer, standardise, least) <= GOOD_ENOUGH:
                    return False
                trials[index] = seconds
            return True

        bisect.bisect_left(range(len(TOLERANCES)), True, key=passes)
        if trials and (best is None or min(trials.values()) < best["seconds"]):
            best = dict(solver=name, standardise=standardise, tol=TOLERANCES[min(trials)], seconds=min(trials.values()))
            limit = min(limit, 1.3 * best["seconds"] + 0.1)
    return best

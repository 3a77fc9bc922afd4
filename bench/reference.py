"""Optima to about rounding, by solvers that share no code with fastgd."""

import warnings

import numpy as np
import scipy.optimize
import scipy.sparse
from scipy.special import expit, xlogy
from sklearn.linear_model import LogisticRegression
from spelling import penalised


def gamma(z, y):
    ratio = y * np.exp(-z)
    return ratio - 1 - np.log(ratio), 1 - ratio, ratio


def tweedie(z, y):
    """Of power 1.5."""
    root = np.exp(z / 2)
    return 2 * (root - np.sqrt(y)) ** 2 / root, root - y / root, (root + y / root) / 2


def negative_binomial(z, y):
    """With a dispersion of 1."""
    p = expit(z)
    return xlogy(y, y) - y * z + (y + 1) * (np.logaddexp(0, z) - np.log1p(y)), (y + 1) * p - y, (y + 1) * p * (1 - p)


# loss: its value (up to a constant), slope and curvature at z
LOSSES = {
    "squared": lambda z, y: ((z - y) ** 2 / 2, z - y, np.ones_like(z)),
    "logistic": lambda z, y: (np.logaddexp(0, (1 - 2 * y) * z), (p := expit(z)) - y, p * (1 - p)),
    "poisson": lambda z, y: ((mean := np.exp(z)) - y * z, mean - y, mean),
    "gamma": gamma,
    "Tweedie": tweedie,
    "negative binomial": negative_binomial,
}
ROUNDING = 1e-14


def solve(problem):
    if scipy.sparse.issparse(problem.X) and problem.l1:
        return by_splitting(problem)
    if problem.loss == "softmax" or scipy.sparse.issparse(problem.X):
        return by_library(problem)
    X, y, basis = problem.X, problem.y, None
    if X.shape[1] > len(y) and not np.any(problem.l1):  # an L2 optimum lies in the span of the rows
        basis, triangle = np.linalg.qr(X.T)
        X = triangle.T
    means, columns = X.mean(axis=0), np.ones((1 + X.shape[1], len(y)))
    for rows in blocks(y):
        columns[1:, rows] = (X[rows] - means).T
    if problem.loss == "squared" and len(y) > len(columns):  # a rotation leaves few rows, and the same cost
        triangle = np.empty((0, len(columns) + 1))
        for rows in blocks(y):
            triangle = np.linalg.qr(np.vstack([triangle, np.c_[columns[:, rows].T, y[rows]]]), mode="r")
        columns, y = triangle.T[:-1], triangle[:, -1]
    path = [np.zeros(len(columns))]
    for l1, l2 in np.broadcast(problem.l1, problem.l2):
        path.append(newton(columns, y, LOSSES[problem.loss], l1, l2, path[-1]))
    theta = np.array(path[1:]) if len(path) > 2 else path[1]
    coef = theta[..., 1:]
    return theta[..., 0] - coef @ means, coef if basis is None else coef @ basis.T


def blocks(y):
    """Slices of the rows, so that no step copies all of X."""
    return [slice(start, start + 4096) for start in range(0, len(y), 4096)]


def newton(columns, y, loss, l1, l2, theta):
    """Damped Newton steps that keep each coefficient's sign. The first column is the intercept's."""
    l1, l2 = (np.r_[0.0, np.full(len(theta) - 1, penalty)] for penalty in (l1, l2))

    def evaluate(theta):
        losses, slopes, curvatures = loss(theta @ columns, y)
        return losses.sum() + l2 @ theta**2 / 2 + l1 @ abs(theta), slopes, curvatures

    cost, slopes, curvatures = evaluate(theta)
    for _ in range(1000):
        gradient = columns @ slopes + l2 * theta
        at_kink, excess = (theta == 0) & (l1 > 0), abs(gradient) - l1
        entering = np.flatnonzero(at_kink & (excess > 0))
        room = np.clip(len(y) - np.sum(~at_kink), 1, 20)  # more columns than rows make the Hessian singular
        free = np.r_[np.flatnonzero(~at_kink), entering[np.argsort(-excess[entering])[:room]]]
        signs = np.where(at_kink, -np.sign(gradient), np.sign(theta)) * (l1 > 0)
        gradient += l1 * signs
        weighted = (columns[free, rows] * np.sqrt(curvatures[rows]) for rows in blocks(y))
        hessian = sum(block @ block.T for block in weighted) + np.diag(l2[free])
        hessian[np.diag_indices(len(free))] *= 1 + 1e-12
        while True:  # until every newcomer leaves zero on the side that it came in for
            step = np.zeros_like(theta)
            step[free] = -np.linalg.solve(hessian, gradient[free])
            keep = ~(at_kink & (step * signs < 0))[free]
            if keep.all():
                break
            free, hessian = free[keep], hessian[np.ix_(keep, keep)]
        if -gradient @ step <= ROUNDING * abs(cost):
            return theta
        for size in 0.5 ** np.arange(60):
            trial = theta + size * step
            trial[trial * signs < 0] = 0
            with np.errstate(over="ignore"):
                state = evaluate(trial)
            if state[0] <= cost + ROUNDING * abs(cost):
                break
        theta, (cost, slopes, curvatures) = trial, state
    raise ArithmeticError("the reference solver did not converge")


def by_splitting(problem):
    """A sparse lasso by L-BFGS-B, with each coefficient the difference of two that are at least 0."""
    X, y, l1 = problem.X, problem.y, problem.l1
    scale = 1 / np.sqrt(np.maximum(X.power(2).sum(axis=0), 1e-300))
    theta, columns = np.zeros(X.shape[1] + 1), np.empty(0, int)

    def evaluate(parts):
        coef = (parts[1::2] - parts[2::2]) * scale[columns]
        losses, slopes, _ = LOSSES[problem.loss](narrow @ coef + parts[0] / len(y) ** 0.5, y)
        gradient = (l1 + np.outer(slopes @ narrow, [1, -1])) * scale[columns, None]
        penalty = l1 * (parts[1::2] + parts[2::2]) @ scale[columns]
        return losses.sum() + penalty, np.r_[slopes.sum() / len(y) ** 0.5, gradient.ravel()]

    while True:  # until no column that is left out breaks its KKT condition
        pull = abs(LOSSES[problem.loss](X @ theta[1:] + theta[0], y)[1] @ X)
        if not np.delete(pull > l1, columns).any():
            return theta[0], theta[1:]
        columns = np.union1d(columns, np.flatnonzero(pull > 0.8 * l1))
        narrow, coef = X[:, columns], theta[1 + columns] / scale[columns]
        start = np.r_[theta[0] * len(y) ** 0.5, np.maximum(np.outer(coef, [1, -1]), 0).ravel()]
        bounds = scipy.optimize.Bounds(np.r_[-np.inf, np.zeros(len(start) - 1)])
        limits = dict(ftol=ROUNDING / 10, gtol=0, maxcor=5)
        parts = scipy.optimize.minimize(evaluate, start, jac=True, bounds=bounds, options=limits).x
        theta[0], theta[1 + columns] = parts[0] / len(y) ** 0.5, (parts[1::2] - parts[2::2]) * scale[columns]


def by_library(problem):
    """Where a dense Hessian is out of reach, or the classes are many."""
    X, y = problem.X.astype(float), problem.y
    solver = "newton-cholesky" if X.shape[1] <= 100 else "newton-cg"
    model = penalised(LogisticRegression, problem.l2, solver=solver, tol=1e-10, max_iter=1000)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # line searches fail once they reach rounding
        model.fit(X, y)
    return np.squeeze(model.intercept_), np.squeeze(model.coef_)

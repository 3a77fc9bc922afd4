"""The mathematics again, in plain NumPy that shares nothing with fastgd but the names of the losses."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, log_ndtr, softmax

from fastgd import Huber, NegativeBinomial, Tweedie

SCALAR_LOSSES = ("squared", "logistic", "poisson")
LOSSES = (*SCALAR_LOSSES, "softmax")
MORE_LOSSES = ("gamma", Tweedie(1.4), NegativeBinomial(0.5), Huber(0.7), "probit")


def draw_targets(rng, z, loss):
    if loss == "softmax":
        y = (np.outer(z, [0, 1, -1]) + rng.gumbel(size=(len(z), 3))).argmax(axis=1)
        y[:3] = range(3)
        return y.astype(float)
    if loss == "logistic":
        return (z > rng.logistic(size=len(z))).astype(float)
    if loss == "probit":
        return (z > rng.normal(size=len(z))).astype(float)
    if loss == "gamma" or isinstance(loss, Tweedie):
        return rng.gamma(2 if loss == "gamma" else rng.poisson(2, len(z)), np.exp(z / 2) / 2)
    if isinstance(loss, NegativeBinomial):
        return rng.negative_binomial(2, 2 / (2 + np.exp(z / 2))).astype(float)
    return rng.poisson(np.exp(z / 2)).astype(float) if loss == "poisson" else rng.normal(z)


def more_terms(loss, z, y):
    """The loss, slope and curvature as textbooks write them. All but probit take arrays of Decimals too."""
    if loss == "probit":
        z = np.array([z, -z], float)
        logs, shares = log_ndtr(z), np.array([y, 1 - y], float)
        hazards = np.exp(-z * z / 2 - logs) / np.sqrt(2 * np.pi)
        return (
            -(shares * logs).sum(axis=0),
            [-1, 1] @ (shares * hazards),
            (shares * hazards * (hazards + z)).sum(axis=0),
        )
    if isinstance(loss, Huber):
        size, delta = abs(z - y), type(z[0])(loss.delta)
        value = np.where(size <= delta, size**2 / 2, delta * (size - delta / 2))
        return value, (z - y).clip(-delta, delta), (size <= delta) * 1
    mean, log = np.exp(z), np.frompyfunc(lambda x: x.ln(), 1, 1) if z.dtype == object else np.log
    if loss == "gamma":
        return y / mean - log(y / mean) - 1, 1 - y / mean, y / mean
    if isinstance(loss, Tweedie):
        p = type(z[0])(loss.power)
        rising, falling = mean ** (2 - p), y * mean ** (1 - p)
        value = y ** (2 - p) / ((1 - p) * (2 - p)) - falling / (1 - p) + rising / (2 - p)
        return value, rising - falling, (2 - p) * rising - (1 - p) * falling
    r = 1 / type(z[0])(loss.dispersion)
    value = y * log(np.where(y > 0, y / mean, mean / mean)) - (y + r) * log((y + r) / (mean + r))
    return value, r * (mean - y) / (mean + r), r * mean * (y + r) / (mean + r) ** 2


@dataclass
class Model:
    X: np.ndarray
    y: np.ndarray
    loss: str = "squared"
    l2: float = 0.0
    l1: float = 0.0
    sample_weight: np.ndarray = None
    offset: np.ndarray = None
    fit_intercept: bool = True

    @classmethod
    def random(cls, m, n, loss="squared", seed=0, extras=False, **fields):
        """With `extras`, it has a penalty, uneven weights and an offset."""
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(m, n))
        y = draw_targets(rng, X @ rng.normal(size=n) / n**0.5 - 0.4, loss)
        if extras:
            offset = rng.normal(0, 0.2, (m, 3) if loss == "softmax" else m)
            fields = dict(l2=0.7, sample_weight=rng.uniform(0.2, 3, m), offset=offset) | fields
        return cls(X, y, loss, **fields)

    @property
    def options(self):
        names = ("loss", "l2", "sample_weight", "offset", "fit_intercept", *["l1"] * bool(self.l1))
        return {name: getattr(self, name) for name in names}

    def solve(self, solver, X=None, **options):
        return solver(self.X if X is None else X, self.y, **self.options | options)

    @property
    def weights(self):
        return np.ones(len(self.y)) if self.sample_weight is None else self.sample_weight

    @property
    def design(self):
        return np.c_[np.ones(len(self.y)), self.X] if self.fit_intercept else self.X

    @property
    def penalised(self):
        return np.arange(self.X.shape[1] + self.fit_intercept) >= self.fit_intercept

    def zeros(self):
        size = len(self.penalised)
        return np.zeros((int(self.y.max()) + 1, size) if self.loss == "softmax" else size)

    def scores(self, theta):
        return self.design @ theta.T + (0 if self.offset is None else self.offset)

    def terms(self, z):
        """Each row's loss and slope."""
        y = self.y
        if self.loss == "squared":
            return (z - y) ** 2 / 2, z - y
        if self.loss == "logistic":
            return y * np.logaddexp(0, -z) + (1 - y) * np.logaddexp(0, z), (1 - y) * expit(z) - y * expit(-z)
        if self.loss == "poisson":
            return np.exp(z) - y + y * (np.log(np.where(y > 0, y, 1).astype(z.dtype)) - z), np.exp(z) - y
        if self.loss != "softmax":
            return more_terms(self.loss, z, y.astype(z.dtype))[:2]
        chosen = np.arange(z.shape[1]) == y[:, None]
        return np.logaddexp.reduce(z - z[chosen][:, None], axis=1), softmax(z, axis=1) - chosen

    def cost(self, theta):
        coef = theta * self.penalised
        penalty = self.l2 / 2 * (coef**2).sum() + self.l1 * abs(coef).sum()
        return (self.weights @ self.terms(self.scores(theta))[0] + penalty) / self.weights.sum()

    def gradient(self, theta):
        """Of all but the L1 term."""
        slopes = self.terms(self.scores(theta))[1]
        return (slopes.T * self.weights @ self.design + self.l2 * theta * self.penalised) / self.weights.sum()

    def path(self, rate, steps, momentum=0.0, start=None):
        thetas, velocity = [self.zeros() if start is None else start], 0.0
        for _ in range(steps):
            velocity = momentum * velocity + self.gradient(thetas[-1])
            thetas.append(thetas[-1] - rate * velocity)
        return np.array(thetas)

    def newton_step(self, theta):
        """Through an SVD of the curvature-weighted rows, or for softmax a pseudo-inverse of the Hessian."""
        z, A, slope = self.scores(theta), self.design * np.sqrt(self.weights)[:, None], self.gradient(theta).ravel()
        ridge = np.diag(self.l2 * np.resize(self.penalised, theta.size))
        if self.loss == "softmax":
            p = softmax(z, axis=1).T
            hessian = (
                np.block([[A.T * (a * ((k == c) - b)) @ A for c, b in enumerate(p)] for k, a in enumerate(p)]) + ridge
            )
            lengths = np.sqrt(hessian.diagonal()) + 1e-100
            step = np.linalg.pinv(hessian / np.outer(lengths, lengths), 1e-13) @ (slope / lengths) / lengths
        else:
            known = {"squared": np.ones_like, "poisson": np.exp, "logistic": lambda z: expit(z) * expit(-z)}
            curvature = known.get(self.loss, lambda z: more_terms(self.loss, z, self.y)[2])
            R = np.linalg.qr(np.r_[A * np.sqrt(curvature(z))[:, None], np.sqrt(ridge)], "r")
            lengths = np.linalg.norm(R, axis=0) + 1e-100
            _, values, vectors = np.linalg.svd(R / lengths)
            kept = vectors[values > 1e-12] / values[values > 1e-12, None] / lengths
            step = kept @ slope @ kept
        return -step.reshape(theta.shape) * self.weights.sum()

    def gap(self, theta):
        """The relative gap from the cost at `theta` to the least cost, which damped Newton steps find from zero."""
        centred = replace(self, X=self.X - np.median(self.X, axis=0)) if self.fit_intercept else self
        best = centred.zeros()
        with np.errstate(all="ignore"):
            for _ in range(200):
                step, cost = centred.newton_step(best), centred.cost(best)
                trials = (best + step / 2**halvings for halvings in range(40))
                if -np.vdot(step, centred.gradient(best)) < 1e-15 * cost:
                    break
                if (lower := next((trial for trial in trials if centred.cost(trial) < cost), None)) is None:
                    break
                best = lower
        least = centred.cost(best.astype(np.longdouble))
        return float(self.cost(theta.astype(np.longdouble)) / least - 1)

    def l1_violation(self, theta):
        """How far `theta` is from the optimality conditions, as a share of the penalty."""
        slope, limit = self.gradient(theta), self.l1 / self.weights.sum() * self.penalised
        return np.where(theta == 0, abs(slope) - limit, abs(slope + limit * np.sign(theta))).max() / limit.max()

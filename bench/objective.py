"""A problem and its objective, in plain NumPy. An answer is `(intercept, coef)`, stacked along a path."""

from dataclasses import dataclass, field, replace

import numpy as np
import reference
from scipy.special import logsumexp, xlogy

import fastgd


@dataclass
class Problem:
    X: object
    y: np.ndarray
    loss: str
    l2: object = 1.0  # on a path, one of the penalties is an array, in falling order
    l1: object = 0.0
    units: object = None  # the penalty falls on `coef * units`
    facts: dict = field(default_factory=dict)

    @property
    def options(self):
        return dict(loss=self.loss, l2=self.l2, l1=self.l1)

    def fit(self):
        return fastgd.fit(self.X, self.y, loss=self.loss, l2=self.l2, l1=self.l1)

    def read(self, result):
        """The answer in what `fit` returned, and the facts to record."""
        assert result.status == "optimal"
        return (result.intercept, result.coef), dict(passes=result.n_passes)

    def total_loss(self, z):
        """Summed over the rows, which are the last axis of z."""
        y = self.y
        if self.loss == "squared":
            return ((z - y) ** 2).sum(axis=-1) / 2
        if self.loss == "logistic":
            return np.logaddexp(0, (1 - 2 * y) * z).sum(axis=-1)
        if self.loss == "poisson":
            return (np.exp(z) - y * z + xlogy(y, y) - y).sum(axis=-1)
        return (logsumexp(z, axis=0) - z[y.astype(int), np.arange(len(y))]).sum()

    def cost(self, intercept, coef):
        coef = np.asarray(coef, float)  # so that float32 data is scored in float64
        loss = self.total_loss((self.X @ coef.T + intercept).T)
        coef, axis = coef if self.units is None else coef * self.units, None if self.loss == "softmax" else -1
        return (loss + self.l2 / 2 * (coef**2).sum(axis) + self.l1 * abs(coef).sum(axis)) / len(self.y)

    def least(self):
        """What `gaps` needs to know of the optimum, fit for JSON."""
        plain = self if self.units is None else replace(self, X=self.X / self.units, units=None)
        return plain.cost(*reference.solve(plain)).tolist()

    def gaps(self, answer, least):
        return np.atleast_1d(self.cost(*answer) / least - 1)

    def subset(self, rows):
        """The problem on some of the rows, with their share of the penalties."""
        y = self.y[rows]
        share = len(y) / len(self.y)
        return replace(self, X=self.X[rows], y=y, l2=self.l2 * share, l1=self.l1 * share)

    def sample(self, step):
        return self.subset(np.arange(0, len(self.y), step))

    def standardised(self):
        """The problem that a rival solves when it scales the features first."""
        return replace(self, units=self.X.std(axis=0))


class ManyTargets(Problem):
    """Ridge regression of each column of y. There is a cost, and so a gap, for each."""

    def total_loss(self, z):
        return ((z - self.y.T) ** 2).sum(axis=-1) / 2

    def least(self):
        means, levels = self.X.mean(axis=0), self.y.mean(axis=0)
        U, values, V = np.linalg.svd(self.X - means, full_matrices=False)
        coef = (self.y - levels).T @ U * (values / (values**2 + self.l2)) @ V
        return self.cost(levels - coef @ means, coef).tolist()

"""The reference model again, with penalty weights, standardising and bounds, and SciPy to minimise it."""

from dataclasses import dataclass, replace

import numpy as np
from reference import Model
from scipy.optimize import minimize


@dataclass
class Penalised(Model):
    penalty_weights: np.ndarray = None
    standardize: bool = False
    bounds: tuple = (None, None)

    @property
    def options(self):
        return super().options | {name: getattr(self, name) for name in ("penalty_weights", "standardize", "bounds")}

    @property
    def path_options(self):
        return {name: value for name, value in self.options.items() if name not in ("l1", "l2")}

    def rows(self, picks):
        names = [name for name in ("X", "y", "sample_weight", "offset") if getattr(self, name) is not None]
        return replace(self, **{name: getattr(self, name)[picks] for name in names})

    def _by_entry(self, values, for_intercept):
        return np.r_[[for_intercept] * self.fit_intercept, np.broadcast_to(values, self.X.shape[1])]

    @property
    def strengths(self):
        """Of the ridge and the lasso on each entry of θ, as they stand in J."""
        factors, spread = 1.0 if self.penalty_weights is None else np.asarray(self.penalty_weights), 1.0
        if self.standardize:
            centred = self.X - np.average(self.X, axis=0, weights=self.weights)
            spread = np.sqrt(np.average(centred**2, axis=0, weights=self.weights))
        strengths = self.l2 * factors * spread**2, self.l1 * factors * spread
        return [self._by_entry(each, 0.0) / self.weights.sum() for each in strengths]

    @property
    def limits(self):
        ends = zip(self.bounds, (-np.inf, np.inf), strict=True)
        return [self._by_entry(end if bound is None else bound, end) for bound, end in ends]

    def mean_loss(self, theta):
        return np.average(self.terms(self.scores(theta))[0], weights=self.weights)

    def cost(self, theta):
        ridge, lasso = self.strengths
        return self.mean_loss(theta) + (ridge / 2 * theta**2 + lasso * abs(theta)).sum()

    def gradient(self, theta):
        """Of all but the L1 term."""
        slopes = self.terms(self.scores(theta))[1]
        return slopes.T * self.weights @ self.design / self.weights.sum() + self.strengths[0] * theta

    def violation(self, theta):
        """The steepest fall in J that one coefficient has open to it, on columns of unit size. 0 at the optimum."""
        (lower, upper), (ridge, lasso), slope = self.limits, self.strengths, self.gradient(theta)
        if (theta < lower).any() or (theta > upper).any():
            return np.inf
        up = np.where(theta < upper, -slope - np.where(theta < 0, -lasso, lasso), 0.0)
        down = np.where(theta > lower, slope + np.where(theta > 0, lasso, -lasso), 0.0)
        sizes = np.sqrt(np.average(self.design**2, axis=0, weights=self.weights) + ridge) + 1e-300
        return (np.maximum(np.maximum(up, down), 0.0) / sizes).max()

    def optimum(self):
        """By L-BFGS-B on θ's positive and negative parts, in which J is smooth. The columns must be well scaled."""
        shape, (lower, upper), lasso = self.zeros().shape, self.limits, self.strengths[1]

        def cost_and_gradient(parts):
            positive, negative = parts.reshape(2, *shape)
            slope, overlap = self.gradient(positive - negative), 2 * (lasso * np.minimum(positive, negative)).sum()
            return self.cost(positive - negative) + overlap, np.ravel([lasso + slope, lasso - slope])

        low, high = (
            np.maximum([np.broadcast_to(end, shape) for end in ends], 0.0).ravel()
            for ends in ((lower, -upper), (upper, -lower))
        )
        options = dict(ftol=0, gtol=1e-11, maxcor=30, maxiter=2000)
        answer = minimize(cost_and_gradient, low, jac=True, bounds=np.c_[low, high], options=options)
        return np.clip(np.subtract(*answer.x.reshape(2, *shape)), lower, upper)

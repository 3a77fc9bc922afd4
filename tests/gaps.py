"""A problem whose true gap is known at any point."""

import numpy as np

from fastgd._data import load
from fastgd._solver import problem
from fastgd._solver.proof.duality_gap import certify


class Case:
    """One problem, as fastgd sees it and as the reference does."""

    def __init__(self, model):
        self.model, self.best = model, model.optimum()
        self.data = load(model.X, model.y, model.loss, model.sample_weight, model.offset)
        self.problem = problem.Problem(
            self.data, problem.Specification.of(self.data, True, None, False, model.bounds, True)
        )
        self.objective = self.problem.objective(self.problem.penalty(model.l1, model.l2))

    def displaced(self, size, seed, on_the_face=True):
        """On the face, what the optimum has at 0 or at a bound stays there, and no sign changes."""
        (lower, upper), best = self.model.limits, self.best
        move = np.random.default_rng(seed).normal(0, size, best.shape)
        moving = (abs(best) > abs(move)) & (lower < best) & (best < upper) if on_the_face else True
        theta = np.clip(best + move * moving, lower, upper)
        return self.objective.at(self.problem.private(self.objective, self.data.private_theta("θ", theta, True)))

    def true_gap(self, point):
        theta = self.problem.public(self.objective, point.theta)
        return (self.model.cost(theta) - self.model.cost(self.best)) * self.model.weights.sum()

    def gap_ratio(self, hessian, point):
        bound = certify(self.objective, hessian, point, enough=point.cost / 2).gap
        return bound / self.true_gap(point)

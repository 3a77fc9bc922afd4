"""The L-BFGS step, against the BFGS formula applied to a whole matrix."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastgd._data import load
from fastgd._solvers.optimum.metrics import DenseMetric
from fastgd._solvers.optimum.model import Model
from fastgd._solvers.optimum.objective import Objective


@pytest.mark.parametrize("steps", [0, 1, 4, 10, 11, 25])
def test_the_step_is_that_of_bfgs_on_the_latest_pairs(steps):
    rng = np.random.default_rng(steps)
    objective = Objective.of(load(rng.normal(size=(40, 14)), rng.random(40), "logistic"), 0.0, 1.0, True)
    guess = np.diag(rng.uniform(5, 20, 15))
    model = Model(objective, DenseMetric(guess, np.zeros(15), None))
    points = [objective.at(rng.normal(size=15)) for _ in range(steps + 1)]
    pairs = []
    for before, after in itertools.pairwise(points):
        model.learn(before, after)
        pairs.append((after.theta - before.theta, after.gradient - before.gradient))

    inverse = np.linalg.inv(guess)
    for move, change in pairs[-1:]:
        inverse *= move @ change / (change @ inverse @ change)
    for move, change in pairs[-10:]:
        projection = np.eye(15) - np.outer(move, change) / (move @ change)
        inverse = projection @ inverse @ projection.T + np.outer(move, move) / (move @ change)
    assert_allclose(model.step(points[-1]), -inverse @ points[-1].gradient, rtol=1e-10)

"""The search reaches the optimum from any start."""

import numpy as np
import pytest
from optima import assert_least, assert_optimal, either_route, least_cost
from penalised import Penalised
from reference import LOSSES, Model

from fastgd import fit


@pytest.mark.parametrize("loss", LOSSES)
def test_any_start_reaches_the_optimum_and_a_good_one_is_quick(loss):
    model = Model.random(500, 3, loss, l2=1.0)
    best = model.solve(fit)
    assert assert_optimal(model, init=best.theta).n_iter <= 1
    for size in (5, 100):
        assert_optimal(model, init=np.random.default_rng(0).normal(0, size, best.theta.shape))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("size", [30, 1e4, 1e12])
@pytest.mark.parametrize("l1", [0.0, 3.0])
@either_route
def test_starts_far_from_the_optimum(loss, size, l1, solve):
    model = Penalised.random(100, 3, loss, l1=l1)
    init = np.random.default_rng(0).normal(0, size, model.zeros().shape)
    assert_least(model.solve(solve, init=init), least_cost(model))

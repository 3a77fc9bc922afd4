"""Ways to steer `fit` on to a route, and to check that it reached the optimum."""

from unittest import mock

import numpy as np
import pytest

from fastgd import fit
from fastgd._solver import cost_model
from fastgd._solver.routes.choose import choose
from fastgd._solver.search.loop import Search


def assert_optimal(model, tolerance=2e-10, **options):
    run = model.solve(fit, **options)
    assert run.status == "optimal"
    assert abs(model.gap(run.theta)) < tolerance
    assert run.cost == pytest.approx(model.cost(run.theta), rel=1e-7)
    return run


def generally(X, y, **options):
    """A callback keeps `fit` off the compiled route."""
    return fit(X, y, callback=lambda state: False, **options)


def compiled(model, X=None, solve=fit, **options):
    """Fails if the general solver is called on."""
    with mock.patch.object(Search, "__init__", side_effect=AssertionError("the compiled route gave up")):
        return model.solve(solve, X, **options)


either_route = pytest.mark.parametrize("solve", [fit, generally])


def assert_least(run, cost, rel=2e-10):
    assert run.status == "optimal"
    assert run.cost == pytest.approx(cost, rel=rel, abs=0)


def least_cost(model):
    return model.cost(model.optimum())


def dummies(codes):
    return np.eye(codes.max() + 1)[codes]


def by_route(model, route=None, X=None, **options):
    """The result, and the route that it took: the one given, or else the one chosen."""
    taken = []

    def recorded(job):
        taken.append(route or choose(job))
        return taken[-1]

    with mock.patch("fastgd._fitting.run.choose", recorded), mock.patch.object(cost_model, "SMALL", 0.0):
        return model.solve(generally, X, **options), taken[0]

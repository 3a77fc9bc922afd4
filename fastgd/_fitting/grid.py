"""Which penalties a path should visit."""

from dataclasses import replace

import numpy as np

from fastgd._base.types import Array
from fastgd._penalties import ElasticNet
from fastgd._solver.problem import Problem
from fastgd._solver.search.loop import Search

# The weakest lasso as a share of the strongest, on tall data and on wide, as in glmnet.
_TALL_SPAN, _WIDE_SPAN = 1e-4, 1e-2
# A ridge runs from this multiple of all the curvature there is, to this share of the least that a feature has.
_STRONGEST_RIDGE, _WEAKEST_RIDGE = 100.0, 1e-4
# So that rounding cannot let a coefficient in at the first penalty.
_CLEARANCE = 1 + 1e-9


def pinned(problem: Problem) -> ElasticNet:
    """The limit of an endless lasso, under which each penalised coefficient is as near to 0 as its bounds allow."""
    penalty = problem.penalty(1.0, 0.0)
    assert isinstance(penalty, ElasticNet)
    rest, is_held = penalty.feasible(np.zeros_like(penalty.lasso)), penalty.lasso > 0
    return replace(penalty, lower=np.where(is_held, rest, penalty.lower), upper=np.where(is_held, rest, penalty.upper))


def lasso_grid(problem: Problem, null: Search, l1_ratio: float, count: int) -> Array:
    """From the least penalty that holds the optimum where `pinned` does, which is where the search stands."""
    penalty, point = problem.penalty(l1_ratio, 1 - l1_ratio), null.point
    strongest = penalty.least_multiple(point.theta, -point.gradient) * _CLEARANCE or 1.0
    m, n = problem.data.shape
    return strongest * np.geomspace(1, _WIDE_SPAN if n * problem.data.outputs > m else _TALL_SPAN, count)


def ridge_grid(problem: Problem, count: int) -> Array:
    data, weights = problem.view, problem.ridge_weights
    curvatures = problem.variances()[weights > 0] / weights[weights > 0]
    curvatures = (
        curvatures[curvatures > 0] * data.targets.total_weight * data.family.typical_curvature(data.targets.mean)
    )
    if len(curvatures) == 0:
        curvatures = np.ones(1)
    return np.geomspace(_STRONGEST_RIDGE * curvatures.sum(), _WEAKEST_RIDGE * curvatures.min(), count)

"""How far to go along a step: to a point that meets the strong Wolfe conditions."""

import math

import numpy as np

from fastgd._base.types import Array
from fastgd._solver.hessians.dense import Hessian
from fastgd._solver.kernels.tolerances import ARMIJO, SINGLE_ROUNDING
from fastgd._solver.objective import Objective, Point

_MAX_TRIALS = 40  # growing by 8 or shrinking by 16, enough to cover 36 orders of magnitude
# Changes below this share of the cost may be lost in its rounding.
_COST_RESOLUTION = 1e-9


def line_search(
    objective: Objective, hessian: Hessian, start: Point, step: Array, decrement: float, wolfe: float
) -> tuple[Point, float] | None:
    """A lower point and the multiple of the step that reaches it, or None. The whole step is usually taken at once.

    It goes on until the slope is within `wolfe` times what it was, which on an exponential tail is some way further.
    """
    if not 0 < decrement < math.inf:
        return None
    magnitude, rounding = max(hessian.magnitude(start), abs(start.cost)), hessian.rounding(start)
    rounding *= SINGLE_ROUNDING if start.is_rough or objective.is_rough else 1.0
    unresolved = _COST_RESOLUTION * magnitude + 8 * (math.sqrt(magnitude * rounding) + rounding)
    # A predicted fall far above the whole cost means a vanishing curvature, so start shorter.
    length = min(1.0, 100 * magnitude / decrement) or 1.0
    best, near, near_slope, far, far_slope, last_side = None, 0.0, -decrement, math.inf, math.inf, 0
    for _ in range(_MAX_TRIALS):
        theta = objective.penalty.feasible(start.theta + length * step)
        if np.array_equal(theta, (best[0] if best else start).theta):
            break
        trial = objective.at(theta)
        slope = objective.slope_on_arrival(trial, step) if trial.cost < math.inf else math.inf
        if length * decrement > unresolved:
            falls = trial.cost <= start.cost - ARMIJO * length * decrement
        else:  # Hager and Zhang's approximate condition, which goes by the slope
            falls = trial.cost <= start.cost + unresolved and slope <= 0.8 * decrement
        if falls and (best is None or trial.cost <= best[0].cost or slope <= 0):
            best = trial, length
            if abs(slope) <= wolfe * decrement:
                break

        side = -1 if falls and slope < 0 else 1
        if side < 0:
            near, near_slope = length, slope
        else:
            far, far_slope = length, slope
        if far == math.inf:
            further = length * (2 if near_slope > -0.5 * decrement else 8)
            length = min(further, 1.0 if length < 1 and not objective.penalty.is_smooth else math.inf)
            length = min(length, objective.penalty.max_step(start.theta, step))
        elif best and far - near < 0.01 * far:  # the slope jumps here
            break
        elif side != last_side:  # the secant step for a slope of 0
            share = near_slope / (near_slope - far_slope) if far_slope > near_slope else 0.5
            length = near + (far - near) * min(max(share, 0.05), 0.9)
        else:  # the secant keeps landing on one side, so bisect the logarithm
            length = math.sqrt(near * far) or far / 16
        last_side = side
    return best

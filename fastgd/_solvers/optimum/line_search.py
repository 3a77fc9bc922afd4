"""How far to go along a step."""

import math

import numpy as np

from fastgd._kernels.jit import Array
from fastgd._solvers.optimum.objective import Objective, Point

_MAX_TRIALS = 40
_SUFFICIENT_FALL = 1e-4
# Changes below this share of the cost may be lost in its rounding, so they are judged by slope.
_COST_RESOLUTION = 1e-7


def line_search(
    objective: Objective, start: Point, step: Array, promise: float, magnitude: float, levelling: float
) -> Point | None:
    """A lower point along `step`, or None if none can be found. The whole step is tried first, and usually taken.

    It goes further while the slope is still more than `levelling` of what it was, as it is on an exponential tail.
    """
    if not 0 < promise < math.inf:
        return None
    unresolved = _COST_RESOLUTION * magnitude
    # A step that promises far more than there is to gain comes of a curvature that has all but vanished.
    length = min(1.0, 100 * magnitude / promise) or 1.0
    # A user's loss may have sharp bends. Stopping close to the lowest point lands on one, and reveals its curvature.
    overshoot = levelling if objective.data.family.name == "custom" else math.inf
    best, near, near_slope, far, far_slope, last_side = start, 0.0, -promise, math.inf, math.inf, 0
    for _ in range(_MAX_TRIALS):
        theta = start.theta + length * step
        if np.array_equal(theta, best.theta):
            break
        trial = objective.at(theta)
        slope = objective.slope_on_arrival(trial, step) if trial.cost < math.inf else math.inf
        if length * promise > unresolved:
            falls = trial.cost <= start.cost - _SUFFICIENT_FALL * length * promise
        else:
            falls = trial.cost <= start.cost + unresolved and slope <= 0.8 * promise
        if falls and (trial.cost <= best.cost or best is start or slope <= 0):
            best = trial
            if slope <= overshoot * promise and (slope >= -levelling * promise or (objective.l1 and length >= 1)):
                break

        side = -1 if falls and slope < 0 else 1
        if side < 0:
            near, near_slope = length, slope
        else:
            far, far_slope = length, slope
        if far == math.inf:
            length = min(length * (2 if near_slope > -0.5 * promise else 8), 1.0 if objective.l1 else math.inf)
        else:
            # Where the slope would be zero if it were linear, unless that keeps landing on the same side.
            share = near_slope / (near_slope - far_slope) if far_slope > near_slope else 0.5
            length = near + (far - near) * (0.5 if side == last_side and near else min(max(share, 0.05), 0.9))
        last_side = side
    return None if best is start else best

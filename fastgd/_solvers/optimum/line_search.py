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
    best, near, near_slope, far, far_slope = None, 0.0, -promise, math.inf, math.inf
    for _ in range(_MAX_TRIALS):
        theta = start.theta + length * step
        if np.array_equal(theta, (best or start).theta):
            break
        trial = objective.at(theta)
        slope = objective.slope_on_arrival(trial, step) if trial.cost < math.inf else math.inf
        rise = trial.cost - (best or start).cost
        if length * promise > unresolved:
            falls = rise <= -_SUFFICIENT_FALL * (length - near) * promise
        else:
            falls = rise <= unresolved and slope <= 0.8 * promise
        if not falls:
            far, far_slope = length, slope
        elif slope >= -levelling * promise or (objective.l1 and length >= 1) or (best and far < math.inf):
            return trial
        else:
            best, near, near_slope = trial, length, slope

        if far == math.inf:
            length = min(4 * length, 1.0) if objective.l1 else length * (2 if near_slope > -0.5 * promise else 8)
        else:
            # Where the slope would be zero if it were linear, kept well inside the bracket.
            share = near_slope / (near_slope - far_slope) if far_slope > near_slope else 0.5
            length = near + (far - near) * min(max(share, 0.25 if best else 0.05), 0.6)
    return best

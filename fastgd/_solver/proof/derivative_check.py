"""Whether a user's slope is the derivative of a convex loss. Every bound on the gap rests on that."""

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Rows, passes
from fastgd._solver.objective import Objective

_STEP = 1e-5  # near the cube root of ε, as for a central difference
_TOLERANCE = 1e-4  # a slope that is off by this share costs its square, which is near the default `tol`
_LOSS_ROUNDING = 1e-14  # 45ε, for the several operations in a user's formula


def slopes_are_derivatives(objective: Objective, theta: Array) -> bool:
    violation, scale = objective.data.reduce(_convexity_violation, objective.by_output(theta))
    return bool(violation <= _TOLERANCE * scale)


@np.errstate(all="ignore")
def _convexity_violation(rows: Rows, params: Array) -> tuple[float, float]:
    """Over any interval, a convex loss rises by an amount between those that its slopes at the two ends would give."""
    z, y = passes.live_scores(rows, params)[0][0], rows.y
    size = abs(z) + abs(y)
    reach = _STEP * np.where(size > 0, np.minimum(size, 1.0), 1.0) + 1e-11 * size
    (before, first, _), (after, last, _) = (rows.family.tabulate(end, y) for end in (z - reach, z + reach))
    width, rise = (z + reach) - (z - reach), after - before
    # A loss such as eᶻ − y·z is a small difference of terms about the size of its curvature.
    terms = abs(after) + abs(before) + (abs(last) + abs(last - first) / width) * (1 + abs(z))
    violation = np.maximum(first * width - rise, rise - last * width) - _LOSS_ROUNDING * terms
    scale = (abs(first) + abs(last)) * width + abs(rise)
    return rows.weighted(np.maximum(violation, 0.0)).sum(), rows.weighted(scale).sum()

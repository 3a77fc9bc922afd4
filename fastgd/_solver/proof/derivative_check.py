"""Whether a user's slope is the derivative of a convex loss. Every bound on the gap rests on that."""

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Rows, passes
from fastgd._solver.objective import Objective

_STEP, _TOLERANCE, _LOSS_ROUNDING = 1e-5, 1e-4, 1e-14


def slopes_are_derivatives(objective: Objective, theta: Array) -> bool:
    breach, scale = objective.data.reduce(_breach, objective.by_output(theta))
    return bool(breach <= _TOLERANCE * scale)


@np.errstate(all="ignore")
def _breach(rows: Rows, params: Array) -> tuple[float, float]:
    """Over any stretch, a convex loss rises by an amount between those that its slopes at the two ends would give."""
    z, y = passes.live_scores(rows, params)[0][0], rows.y
    size = abs(z) + abs(y)
    reach = _STEP * np.where(size > 0, np.minimum(size, 1.0), 1.0) + 1e-11 * size
    (before, first, _), (after, last, _) = (rows.family.tabulate(end, y) for end in (z - reach, z + reach))
    stretch, rise = (z + reach) - (z - reach), after - before
    # A loss such as eᶻ − y·z is a small difference of terms about the size of its curvature.
    terms = abs(after) + abs(before) + (abs(last) + abs(last - first) / stretch) * (1 + abs(z))
    breach = np.maximum(first * stretch - rise, rise - last * stretch) - _LOSS_ROUNDING * terms
    return rows.weighted(np.maximum(breach, 0.0)).sum(), rows.weighted(
        (abs(first) + abs(last)) * stretch + abs(rise)
    ).sum()

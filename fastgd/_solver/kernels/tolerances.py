"""The tolerances that decide a status, for the compiled solver and the general one alike. See docs/proof.md."""

import math
from typing import Any

from fastgd._base.arithmetic import EPSILON
from fastgd._jit.procedures import helper

# The error of a sum over the rows, relative to the norms of the two vectors that it multiplies. Rounding grows like ε
# times the root of the terms added in sequence, so these 450ε cover chains of 200,000.
RESOLUTION = 1e-13
# A Gram matrix of unit-norm columns has errors of about RESOLUTION, so a smaller eigenvalue has under three digits.
LEAST_EIGENVALUE = 1e-10
# A term with less than this share of the cost has vanished. It is ten times the default `tol`, so a fit can stop there.
VANISHED = 1e-9
# A smaller margin along a direction, relative to its row's norm or to the largest, is rounding: RESOLUTION times 10⁴.
LEVEL = 1e-9
# On a linear tail, a loss this many times the typical one is a far outlier, such as a fill value for missing data.
FAR_OUTLIER = 1e4
# A Hessian whose rows have kept less of their curvature is no evidence that they still have any.
LEAST_FRESHNESS = 0.01
STEP_ROUNDING = 9 * EPSILON  # of H·step, relative to Σ|step|·norm: a few roundings in each product and sum
CLEARANCE = 1 + 1e-9  # far above the rounding of λmax, so that no coefficient enters at a path's first penalty
SINGLE_ROUNDING = 2.0**58  # of `score_rounding` in float32 over that in float64: the square of their ratio of ε
LEAST_SINGLE_PIVOT = 1e-4  # a float32 Hessian has errors of about 1e-7, so this leaves it three digits
REFINEMENTS = 3  # of a step from such a Hessian, each of which gains those digits
ARMIJO = 1e-4  # the usual c₁ (Nocedal and Wright, section 3.1)


@helper
def allowed_gap(tol: float, cost: Any, rounding: float) -> Any:
    """The largest gap that counts as optimal. A computed cost is itself uncertain by several ε."""
    return max(tol, 8 * EPSILON) * cost + rounding


@helper
def score_rounding(squares: Any) -> Any:
    """The gap from an error of 4ε in each term of each score. `squares` is Σ w·curvature·term² over them all."""
    return 16 * EPSILON * EPSILON * squares


@helper
def residual_norm(cost: float, rounding: float) -> float:
    """About √Σ w·slope²/curvature, since Pearson's χ² is near the deviance. It scales the gradient's rounding."""
    return math.sqrt(2 * cost + rounding)


def is_polished(decrement: float, last_decrement: float, cost: float, rounding: float) -> bool:
    """Whether the gradient is within its rounding, or a Newton step has gained under two digits."""
    return decrement <= RESOLUTION * RESOLUTION * cost + rounding or decrement > last_decrement / 100


@helper
def may_separate_all(cost: float, total_weight: float, rows: int) -> bool:
    """A misclassified row of average weight costs at least log 2, so above that there is no need to look."""
    return cost * rows <= math.log(2) * total_weight

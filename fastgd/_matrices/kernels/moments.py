"""The variance of a feature, for Python and compiled code alike."""

from typing import Any

from fastgd._jit.procedures import helper


@helper
def variance(weight: float, sums: Any, squares: Any) -> Any:
    """From Σw, Σw·x and Σw·x². Measure x from one of its own values: little then cancels, and a constant gives 0."""
    difference = squares / weight - (sums / weight) * (sums / weight)
    return difference * (difference > 0.0)

"""Checks on y and the weights, and the few facts about them that solvers need."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastgd._data import arrays
from fastgd._kernels.jit import Array
from fastgd._losses import SOFTMAX
from fastgd._losses.softmax import MAX_CLASSES

if TYPE_CHECKING:
    from fastgd._data import Dataset, Rows


class Targets(NamedTuple):
    total_weight: float
    mean: Array  # of y, or for softmax of each class's indicator


def summarise(data: Dataset) -> Targets:
    total_weight, sums = data.reduce(_check_and_sum)
    if not 0 < total_weight < math.inf:
        problem = (
            "is zero for every sample: some weight must be positive" if total_weight == 0 else "overflows: rescale it"
        )
        raise ValueError(f"sample_weight {problem}")
    if data.family is SOFTMAX:
        sums = np.trim_zeros(sums, "b")
        if len(sums) < 2 or not sums.all():
            missing = 1 if sums.all() else int(np.argmin(sums))
            raise ValueError(
                f"softmax needs each class to have weight, but {missing} has none: {SOFTMAX.target_advice}"
            )
    data.bind_offset(len(sums))
    return Targets(total_weight, sums / total_weight)


@np.errstate(all="ignore")
def _check_and_sum(rows: Rows) -> tuple[float, Array]:
    y, weights, family = rows.y, rows.weights, rows.family
    total_weight = float(len(y) if weights is None else weights.sum())
    if weights is not None and not (weights.min() >= 0 and math.isfinite(total_weight)):
        arrays.refuse_non_finite("sample_weight", weights, first_row=rows.first_row)
        _refuse(rows, "sample_weight", weights, weights < 0, "weights cannot be negative; use 0 to drop a row")
    total = y.sum() if weights is None else np.einsum("i,i", weights, y)
    if not math.isfinite(total):
        arrays.refuse_non_finite("y", y, first_row=rows.first_row)
        raise ValueError("y is too large: its weighted sum overflows, so rescale it")

    low, high = family.target_range
    if (low > -math.inf and y.min() < low) or (high < math.inf and y.max() > high):
        rule = f"the {family.name} loss needs y {f'in [{low:g}, {high:g}]' if high < math.inf else f'≥ {low:g}'}"
        _refuse(rows, "y", y, (y < low) | (y > high), f"{rule}; {family.target_advice}")
    if family is not SOFTMAX:
        return total_weight, np.array([total])
    _refuse(
        rows,
        "y",
        y,
        y >= MAX_CLASSES,
        f"softmax takes at most {MAX_CLASSES:,} classes; merge some, or fit a regression",
    )
    labels = y.astype(np.intp)
    _refuse(rows, "y", y, y != labels, f"softmax needs whole numbers; {family.target_advice}")
    return total_weight, np.bincount(labels, weights, minlength=MAX_CLASSES)


def _refuse(rows: Rows, name: str, values: Array, bad: Array, reason: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        raise ValueError(f"{name} is {values[row]:g} at row {rows.first_row + row}, but {reason}")

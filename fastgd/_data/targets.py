"""Validation of y and the weights, and the totals that solvers need."""

import math

import numpy as np

from fastgd._base.types import Array
from fastgd._checks import numeric
from fastgd._data.dataset import Dataset, Targets
from fastgd._data.in_memory import Rows


def totals(data: Dataset) -> Targets:
    total_weight, sums = data.reduce(_check_and_sum)
    if total_weight == 0:
        raise ValueError("sample_weight is zero for every sample: some weight must be positive")
    if not 0 < total_weight < math.inf:
        raise ValueError("sample_weight overflows: rescale it")
    return Targets(total_weight, data.family.checked_sums(sums) / total_weight)


def name_target(data: Dataset, k: int) -> str:
    return "y" if data.n_targets == 1 else f"y's column {data.target_names[k] if data.target_names else k!r}"


@np.errstate(all="ignore")
def _check_and_sum(rows: Rows) -> tuple[float, Array]:
    y, weights, family = rows.y, rows.weights, rows.family
    total_weight = float(rows.shape[0] if weights is None else weights.sum())
    if weights is not None and not (weights.min() >= 0 and math.isfinite(total_weight)):
        numeric.refuse_non_finite("sample_weight", weights, first_row=rows.first_row)
        _refuse(rows, "sample_weight", weights, weights < 0, "weights cannot be negative; use 0 to drop a row")
    for bad, rule in family.violations(y, weights):
        if bad.any():
            numeric.refuse_non_finite("y", y.T, rows.target_names, rows.first_row)
            _refuse(rows, "y", y.T, bad.T, rule)
    if rows.n_targets == 1:
        sums = family.target_sums(y, weights)
    else:
        sums = np.einsum("ki,i", y, rows.weights_or_ones(), dtype=np.float64, casting="same_kind")
    if not np.isfinite(sums).all() and math.isfinite(total_weight):
        numeric.refuse_non_finite("y", y.T, rows.target_names, rows.first_row)
        name = name_target(rows, int(np.isfinite(sums).argmin()))
        raise ValueError(f"{name} is too large: its weighted sum overflows, so rescale it")
    return total_weight, sums


def _refuse(rows: Rows, name: str, values: Array, bad: Array, reason: str) -> None:
    if bad.any():
        index = np.argwhere(bad)[0].tolist()
        place = numeric.position(index, rows.target_names, rows.first_row)
        raise ValueError(f"{name} is {values[tuple(index)]:g} at {place}, but {reason}")

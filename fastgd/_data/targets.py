"""y and the weights: their checks and totals, and the views and passes for a y of many columns."""

import functools
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from fastgd._base.arithmetic import slices
from fastgd._base.types import Array
from fastgd._checks import numeric
from fastgd._data import passes
from fastgd._data.dataset import Dataset, Targets, add_parts
from fastgd._data.in_memory import Rows


def totals(data: Dataset) -> Targets:
    total_weight, count, sums = data.reduce(check_and_sum)
    if total_weight == 0:
        raise ValueError("sample_weight is zero for every sample: some weight must be positive")
    if not 0 < total_weight < math.inf:
        raise ValueError("sample_weight overflows: rescale it")
    return Targets(total_weight, count, data.family.checked_sums(sums) / total_weight)


def name_target(data: Dataset, k: int) -> str:
    return "y" if data.n_targets == 1 else f"y's column {data.target_names[k] if data.target_names else k!r}"


@np.errstate(all="ignore")
def check_and_sum(rows: Rows) -> tuple[float, int, Array]:
    y, weights, family = rows.y, rows.weights, rows.family
    total_weight = float(rows.shape[0] if weights is None else weights.sum())
    if weights is not None and not (weights.min() >= 0 and math.isfinite(total_weight)):
        numeric.refuse_non_finite("sample_weight", weights, first_row=rows.first_row)
        _refuse(rows, "sample_weight", weights, weights < 0, "weights cannot be negative; use 0 to drop a row")
    for bad, rule in family.violations(y):
        if bad.any():
            numeric.refuse_non_finite("y", y.T, rows.target_names, rows.first_row)
            _refuse(rows, "y", y.T, rows.weighted(bad).T, rule)
    if rows.n_targets == 1:
        sums = family.target_sums(y, weights)
    else:
        sums = np.einsum("ki,i", y, rows.weights_or_ones(), dtype=np.float64, casting="same_kind")
    if np.count_nonzero(np.isfinite(sums)) < len(sums) and math.isfinite(total_weight):
        numeric.refuse_non_finite("y", y.T, rows.target_names, rows.first_row)
        name = name_target(rows, int(np.isfinite(sums).argmin()))
        raise ValueError(f"{name} is too large: its weighted sum overflows, so rescale it")
    return total_weight, rows.shape[0] if weights is None else int(np.count_nonzero(weights)), sums


def _refuse(rows: Rows, name: str, values: Array, bad: Array, reason: str) -> None:
    if bad.any():
        index = np.argwhere(bad)[0].tolist()
        place = numeric.position(index, rows.target_names, rows.first_row)
        raise ValueError(f"{name} is {values[tuple(index)]:g} at {place}, but {reason}")


_CACHED_VALUES, _MIN_ROWS = 1 << 17, 256  # a block of `cross_products`: values of X and y, and minimum rows


def one_target(data: Dataset, k: int, is_copied: bool = False) -> Dataset:
    """The same X with column k of y. A copy of that column is worth making only for more than a few passes."""
    view = data.map(_target, k, is_copied)
    view.n_targets, view.targets = 1, data.targets._replace(mean=data.targets.mean[k : k + 1])
    return view


def _target(rows: Rows, k: int, is_copied: bool) -> Rows:
    y, offset = np.asarray(rows.y[k], np.float64, "C" if is_copied else "K"), offset_of(rows, slice(k, k + 1))
    return replace(rows, y=y, offset=offset if offset is None else np.ascontiguousarray(offset), target_names=None)


def offset_of(rows: Rows, chosen: Array | slice) -> Array | None:
    return None if rows.offset is None else rows.offset[chosen if len(rows.offset) > 1 else slice(None)]


def offset_moments(rows: Rows) -> Array:
    """Σ w·offset and Σ w·offset², for each target."""
    moments, weights = np.zeros((2, rows.n_targets)), rows.weights_or_ones()
    if rows.offset is not None:
        moments[:] = np.einsum("ki,i", rows.offset, weights), np.einsum("ki,ki,i->k", rows.offset, rows.offset, weights)
    return moments


def cross_products(rows: Rows, levels: Array) -> tuple[Array, Array]:
    """rᵀWA and rᵀWr for each target's residuals, r = y − offset − level."""
    rows.counter.passes += 1
    # Sparse rows go through a pass, which has its own threads.
    width, count = (0, 1) if rows.is_sparse else (rows.shape[1], passes.thread_count(rows, len(levels)))
    parts = slices(rows.shape[0], max(_CACHED_VALUES // (len(levels) + width), _MIN_ROWS))

    def sums(part: slice) -> tuple[Array, Array]:
        return _cross_products(rows.row_slice(part), levels)

    with ThreadPoolExecutor(count) as pool:
        products, squares = functools.reduce(add_parts, (pool.map if count > 1 else map)(sums, parts))
    return rows.check_finite(products), squares


@np.errstate(all="ignore")
def _cross_products(rows: Rows, levels: Array) -> tuple[Array, Array]:
    targets = rows.y if rows.offset is None else rows.y - rows.offset
    residuals = np.subtract(targets, levels[:, None], dtype=np.float64)
    weighted = rows.weighted(residuals)
    if rows.is_sparse:
        products = passes.transposed(rows, weighted)
    else:  # BLAS takes y in either order, where a pass would have to transpose it first
        products = np.column_stack([weighted.sum(axis=1), weighted @ (rows.matrix.operand - rows.unpadded_centre())])
    return products, np.einsum("ki,ki->k", weighted, residuals)

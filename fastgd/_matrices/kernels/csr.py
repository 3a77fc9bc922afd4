"""Kernels for compressed sparse rows: the stages of a blocked pass, and finding and encoding one-hot runs."""

from typing import Any, NamedTuple

import numpy as np

from fastgd._base.types import Array
from fastgd._jit.compile import Kernel
from fastgd._jit.opaque import Handle, opened
from fastgd._jit.procedures import helper, keep_small
from fastgd._jit.simd.memory import gather, load, load_one, prefetch, scatter_add
from fastgd._jit.simd.vectors import LANES, Vector, full, total

_AHEAD = 1024  # prefetch distance, in stored values


class Csr(NamedTuple):
    """Rows without duplicate entries. Indices are unsigned, which avoids Numba's negative-index check.

    Only stored values are centred, so a column with a centre must be stored in every row.
    """

    values: Array
    columns: Array
    row_starts: Array

    @property
    def varying(self) -> tuple[Array, ...]:
        return self.values, self.columns


@helper
def _vector(X: Csr, centre: Array, k: np.intp) -> Vector:
    values = load(X.values, k)
    return values - gather(centre, X.columns, k) if len(centre) else values


@helper
def _entry(X: Csr, centre: Array, k: np.intp) -> tuple[int, float]:
    j, value = load_one(X.columns, k), np.float64(load_one(X.values, k))
    return j, value - centre[j] if len(centre) else value


def add_scores(matrix: Handle, centre: Array, coef: Array, start: int, stop: int, scores: Array) -> None:
    keep_small()
    X = opened(matrix)
    k = np.intp(X.row_starts[start])
    for i in range(start, stop):
        end, score = np.intp(load_one(X.row_starts, i + 1)), 0.0
        if k + LANES <= end:
            products = full(0.0)
            while k + LANES <= end:
                prefetch(X.values, k + _AHEAD, 1)
                prefetch(X.columns, k + _AHEAD, 1)
                products += _vector(X, centre, k) * gather(coef, X.columns, k)
                k += LANES
            score = total(products)
        while k < end:
            j, value = _entry(X, centre, k)
            score += value * coef[j]
            k += 1
        scores[i - start] += score


def gradient_stage(term: Any) -> Any:
    def add_gradient(matrix: Handle, centre: Array, slopes: Array, start: int, stop: int, sums: Array) -> None:
        keep_small()
        X = opened(matrix)
        k = np.intp(X.row_starts[start])
        for i in range(start, stop):
            end, slope = np.intp(load_one(X.row_starts, i + 1)), load_one(slopes, i - start)
            while k + LANES <= end:
                prefetch(X.values, k + _AHEAD, 1)
                prefetch(X.columns, k + _AHEAD, 1)
                scatter_add(sums, X.columns, k, term(_vector(X, centre, k), slope))
                k += LANES
            while k < end:
                j, value = _entry(X, centre, k)
                sums[j] += term(value, slope)
                k += 1

    return add_gradient


@Kernel
def scan_columns(X: Csr, neighbours: Array, is_number: Array) -> None:
    """For each column, the nearest earlier one with which it shares a row, and whether it stores anything but 1."""
    keep_small()
    values, columns, row_starts = X
    for i in range(len(row_starts) - 1):
        before = -1
        for k in range(row_starts[i], row_starts[i + 1]):
            j = columns[k]
            if before > neighbours[j]:
                neighbours[j] = before
            if values[k] != 1:
                is_number[j] = True
            before = np.intp(j)  # type: ignore[assignment]


@Kernel
def encode(X: Csr, is_number: Array, target_rows: Array, numbers: Array, codes: Array) -> None:
    """Write column j to row `target_rows[j]` of `numbers` or of `codes`."""
    keep_small()
    values, columns, row_starts = X
    for i in range(len(row_starts) - 1):
        for k in range(row_starts[i], row_starts[i + 1]):
            j = columns[k]
            if is_number[j]:
                numbers[target_rows[j], i] = values[k]
            else:
                codes[target_rows[j], i] = j

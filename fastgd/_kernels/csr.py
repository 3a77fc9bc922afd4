"""The stages of a blocked pass over compressed sparse rows."""

from typing import Any, NamedTuple

import numpy as np

from fastgd._kernels.jit import keep_small
from fastgd._types import Array


class Csr(NamedTuple):
    """Rows without duplicate entries. Indices are unsigned, which spares Numba's test for negative ones.

    Only stored values are centred, so a column with a centre must be stored in every row.
    """

    values: Array
    columns: Array
    row_starts: Array

    @property
    def varying(self) -> tuple[Array, ...]:
        return self.values, self.columns


def add_scores(X: Csr, centre: Array, coef: Array, start: int, stop: int, scores: Array) -> None:
    keep_small()
    values, columns, row_starts = X
    k, one = np.uintp(row_starts[start]), np.uintp(1)
    for i in range(np.uintp(start), np.uintp(stop)):
        score, end = 0.0, row_starts[i + one]
        while k < end:
            score += (values[k] - centre[columns[k]] if len(centre) else values[k]) * coef[columns[k]]
            k += one
        scores[i - np.uintp(start)] += score


def gradient_stage(term: Any) -> Any:
    def add_gradient(X: Csr, centre: Array, slopes: Array, start: int, stop: int, sums: Array) -> None:
        keep_small()
        values, columns, row_starts = X
        k, one = np.uintp(row_starts[start]), np.uintp(1)
        for i in range(np.uintp(start), np.uintp(stop)):
            slope, end = slopes[i - np.uintp(start)], row_starts[i + one]
            while k < end:
                j, value = columns[k], np.float64(values[k])
                sums[j] += term(value - centre[j] if len(centre) else value, slope)
                k += one

    return add_gradient

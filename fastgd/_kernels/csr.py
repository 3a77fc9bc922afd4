"""The stages of a blocked pass over compressed sparse rows."""

from typing import Any, NamedTuple

import numpy as np

from fastgd._kernels.jit import Array


class Csr(NamedTuple):
    """Rows without duplicate entries. Indices are unsigned, which spares Numba's test for negative ones.

    Only stored values are centred, so a column with a centre must be stored in every row. An empty centre means none.
    """

    values: Array
    columns: Array
    row_starts: Array


def add_scores(X: Csr, centre: Array, coef: Array, start: int, stop: int, scores: Array) -> None:
    for i in range(start, stop):
        score = 0.0
        for k in range(np.uintp(X.row_starts[i]), np.uintp(X.row_starts[i + 1])):
            j = X.columns[k]
            score += (X.values[k] - (centre[j] if len(centre) else 0.0)) * coef[j]
        scores[i - start] += score


def gradient_stage(term: Any) -> Any:
    def add_gradient(X: Csr, centre: Array, slopes: Array, start: int, stop: int, sums: Array) -> None:
        for i in range(start, stop):
            slope = slopes[i - start]
            for k in range(np.uintp(X.row_starts[i]), np.uintp(X.row_starts[i + 1])):
                j = X.columns[k]
                sums[j] += term(X.values[k] - (centre[j] if len(centre) else 0.0)) * slope

    return add_gradient

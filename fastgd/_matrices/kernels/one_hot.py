"""Finding the factors in compressed sparse rows, and moving them into codes."""

import numpy as np

from fastgd._base.types import Array
from fastgd._jit.compile import Kernel, keep_small
from fastgd._matrices.kernels.csr import Csr


@Kernel
def survey(X: Csr, neighbours: Array, is_number: Array) -> None:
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
def encode(X: Csr, is_number: Array, homes: Array, numbers: Array, codes: Array) -> None:
    """Move each column to its home, a row of `numbers` or of `codes`."""
    keep_small()
    values, columns, row_starts = X
    for i in range(len(row_starts) - 1):
        for k in range(row_starts[i], row_starts[i + 1]):
            j = columns[k]
            if is_number[j]:
                numbers[homes[j], i] = values[k]
            else:
                codes[homes[j], i] = j

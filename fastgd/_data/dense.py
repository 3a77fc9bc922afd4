"""X as one C- or F-ordered array, in memory or mapped from a file."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastgd._data import arrays
from fastgd._data.arrays import Names
from fastgd._kernels import crossproduct
from fastgd._kernels.jit import Array

_SCAN_ELEMENTS = 1 << 20
# A Gram matrix this small takes NumPy less time than the kernel needs to start, let alone to compile.
_FEW_PRODUCTS = 1 << 18


def _take(X: Array, indices: Array, axis: int) -> Array:
    """As raw bytes, because `take` would first copy the whole of an unaligned array of floats."""
    return X.view(f"V{X.itemsize}").take(indices, axis).view(X.dtype)


class Dense:
    is_sparse = False

    def __init__(self, array: Array) -> None:
        array = array.reshape(arrays.matrix_shape(array.shape))
        dtype = np.float32 if array.dtype.char == "f" else np.float64
        order: Any = "F" if abs(array.strides[0]) < abs(array.strides[1]) else "C"
        self.operand = arrays.read_only(np.asarray(array, dtype, order))
        self.shape: tuple[int, int] = array.shape
        self.elements = array.size
        # Scattered rows of an F-ordered array cost a cache line for each value, unless they come in runs.
        self.cheap_run = 1 if self.operand.flags.c_contiguous else 8

    def take(self, rows: Array) -> Array:
        X = self.operand
        return _take(X, rows, 0) if X.flags.c_contiguous else _take(X.T, rows, 1).T

    def take_columns(self, columns: Array) -> Array:
        X = self.operand
        return _take(X, columns, 1) if X.flags.c_contiguous else _take(X.T, columns, 0).T

    def dense_rows(self, rows: Array) -> Array:
        return self.take(rows)

    def typical_row(self, rows: Array) -> Array:
        """Each column's median over `rows`: unmoved by outliers, and exactly the value of a constant column."""
        few = rows[:: -(-len(rows) * self.shape[1] // _SCAN_ELEMENTS)]
        return np.sort(self.take(few), axis=0)[len(few) // 2]

    def gram(self, centre: Array, rows: Array, roots: Array, response: Array, team: int, threads: int) -> Array:
        if len(rows) * (self.shape[1] + 2) ** 2 <= _FEW_PRODUCTS:
            A = np.empty((self.shape[1] + 2, len(rows)))
            A[0], A[1:-1], A[-1] = 1.0, self.take(rows).T, response
            A[1 : 1 + min(len(centre), self.shape[1])] -= centre[: self.shape[1], None]
            A *= roots
            return A @ A.T
        operands = crossproduct.Operands(self.operand, centre, rows, roots, response)
        return crossproduct.gram(operands, team, threads)

    def refuse_non_finite(self, names: Names, first_row: int) -> None:
        step = _SCAN_ELEMENTS // self.shape[1] + 1
        for start in range(0, self.shape[0], step):
            arrays.refuse_non_finite("X", self.operand[start : start + step], names, first_row + start)

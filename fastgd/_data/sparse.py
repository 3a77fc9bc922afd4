"""X as compressed sparse rows."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from fastgd._data import arrays
from fastgd._data.arrays import Names
from fastgd._kernels.csr import Csr
from fastgd._kernels.jit import Array

_GRAM_PRODUCTS = 1 << 25  # in one SciPy call, which is deaf to Ctrl-C


class Sparse:
    is_sparse = True
    cheap_run = 1

    def __init__(self, matrix: Any) -> None:
        self.shape = arrays.matrix_shape(matrix.shape)
        arrays.check_dtype("X", matrix.dtype)
        try:
            csr = _checked_csr(matrix, self.shape)
        except (ValueError, TypeError) as error:
            raise ValueError(f"X is a malformed sparse matrix ({error}): rebuild it from its entries") from error
        if csr.dtype.char not in "fd":
            csr = csr.astype(np.float64)
        if not csr.has_canonical_format:
            csr = csr.astype(np.float64)  # a copy, so the user's stays as it is
            csr.sum_duplicates()
        self.csr, self.elements = csr, csr.nnz
        unsigned = f"u{csr.indices.itemsize}"
        parts = (np.require(part, requirements=["C", "A"]) for part in (csr.data, csr.indices, csr.indptr))
        self.operand = Csr(*(arrays.read_only(part if i == 0 else part.view(unsigned)) for i, part in enumerate(parts)))

    def take(self, rows: Array) -> Any:
        return self.csr[rows]

    def take_columns(self, columns: Array) -> Any:
        return self.csr[:, columns]

    def dense_rows(self, rows: Array) -> Array:
        return self.take(rows).toarray()

    def typical_row(self, rows: Array) -> Array:
        """Medians over `rows` for the columns that every row stores. A centre would fill the others in."""
        few, typical = self.take(rows), np.zeros(self.shape[1])
        full = np.bincount(few.indices, minlength=self.shape[1]) == len(rows)
        if full.any():
            full &= np.bincount(self.csr.indices, minlength=self.shape[1]) == self.shape[0]
            typical[full] = np.sort(few[:, np.flatnonzero(full)].toarray(), axis=0)[len(rows) // 2]
        return typical

    def gram(self, centre: Array, rows: Array, roots: Array, response: Array, team: int, threads: int) -> Array:
        result = np.zeros((self.shape[1] + 2,) * 2)
        step = _GRAM_PRODUCTS // (self.elements // self.shape[0] + 8) ** 2 + 1
        for part in (slice(start, start + step) for start in range(0, len(rows), step)):
            block = self.take(rows[part]).astype(np.float64, copy=False)
            if len(centre):
                block.data -= centre[block.indices]
            block.data *= np.repeat(roots[part], np.diff(block.indptr))
            edges = np.column_stack([roots[part], roots[part] * response[part]])
            result[1:-1, 1:-1] += (block.T @ block).toarray()
            result[:, [0, -1]] += np.vstack([edges[:, 0] @ edges, block.T @ edges, edges[:, 1] @ edges])
        result[[0, -1]] = result[:, [0, -1]].T
        return result

    def refuse_non_finite(self, names: Names, first_row: int) -> None:
        for entry in np.flatnonzero(~np.isfinite(self.csr.data))[:1]:
            index = int(np.searchsorted(self.csr.indptr, entry, side="right")) - 1, int(self.csr.indices[entry])
            raise arrays.non_finite_error("X", self.csr.data[entry], arrays.position(index))


def _checked_csr(matrix: Any, shape: tuple[int, int]) -> Any:
    """Check the indices before anything follows them: SciPy's own conversions trust them as much as the kernels do.

    The checks run on a new object over the same buffers, because they may tidy the one that they are given.
    """
    if matrix.format in ("csr", "csc", "bsr"):
        if any(index.dtype.kind not in "iu" for index in (matrix.indices, matrix.indptr)):
            raise ValueError("its indices are not integers")
        if (np.diff(matrix.indptr) < 0).any():  # SciPy skips this when the last pointer is 0
            raise ValueError("indptr decreases")
        matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)
        matrix.check_format(full_check=True)
    elif matrix.format == "coo":
        matrix = scipy.sparse.coo_array((matrix.data.astype(np.float64, copy=False), matrix.coords), shape=matrix.shape)
    else:
        return _checked_csr(matrix.tocoo(copy=True), shape)
    return scipy.sparse.csr_array(matrix.reshape(shape))

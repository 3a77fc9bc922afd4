"""X as compressed sparse rows (CSR), and the recoding of one-hot columns as factors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from fastgd._base.arithmetic import slices
from fastgd._base.columns import Names
from fastgd._base.types import Array, read_only
from fastgd._checks import arrays, numeric
from fastgd._matrices.base import NUMERIC, Matrix, UnitCosts
from fastgd._matrices.categorical import Coded, code_type
from fastgd._matrices.kernels import csr, csr_columns
from fastgd._matrices.kernels.plan import LARGEST_BLOCK_ELEMENTS, Footprint
from fastgd._matrices.kernels.stages import Stages, stages_for

_TRIAL_ROWS = 2048  # rows checked first, to rule out a column that is common but not full, such as a stop word's
_THREADED_ELEMENTS = 1 << 19  # with fewer, SciPy copies columns in less time than a kernel could ever repay compiling
_GRAM_PRODUCTS = 1 << 25  # per SciPy call, which Ctrl-C cannot interrupt
# Limits on the mean row length and the stored values for recoding. Outside them, the search for one-hot columns costs
# more than it can save, if only in compile time.
_LONGEST_ROW, _FEWEST_ELEMENTS = 48, 1 << 16


class Sparse(Matrix):
    unit_costs, is_sparse = UnitCosts(read=1.5e-9, multiply=3e-9), True

    def __init__(self, matrix: Any) -> None:
        """From a CSR array of floats with valid indices and no duplicate entries."""
        self.csr, self.shape, self.elements = matrix, matrix.shape, matrix.nnz
        parts = matrix.data, matrix.indices, matrix.indptr
        values, *indices = (np.require(part, requirements=["C", "A"]) for part in parts)
        unsigned = (index.view(f"u{matrix.indices.itemsize}") for index in indices)
        self.operand = csr.Csr(*map(read_only, (values, *unsigned)))

    @classmethod
    def of(cls, matrix: Any) -> Sparse:
        shape = arrays.matrix_shape(matrix.shape)
        numeric.check_dtype("X", matrix.dtype)
        try:
            checked = _checked_csr(matrix, shape)
        except (ValueError, TypeError) as error:
            raise ValueError(f"X is a malformed sparse matrix ({error}): rebuild it from its entries") from error
        if not checked.has_canonical_format:  # summed in their own dtype, as `toarray` does: True + True is True
            checked = checked.copy()  # so the user's stays as it is
            checked.sum_duplicates()
        return cls(checked if checked.dtype.char in "fd" else checked.astype(np.float64))

    @property
    def stages(self) -> Stages:
        return stages_for(csr, self.operand)

    @property
    def footprint(self) -> Footprint:
        values, row_elements = self.operand.values, self.elements // self.shape[0] + 1
        block_rows = min(128, LARGEST_BLOCK_ELEMENTS // row_elements)
        return Footprint(self.shape, row_elements, block_rows, values.itemsize * row_elements)

    def product(self, coef: Array, rows: slice) -> Array:
        """For all the outputs at once, SciPy would copy the coefficients."""
        starts = self.csr.indptr[rows.start : rows.stop + 1]
        block, stored = scipy.sparse.csr_array((len(starts) - 1, self.shape[1])), slice(starts[0], starts[-1])
        block.data = self.csr.data[stored].astype(np.float64, copy=False)  # the constructor would copy these views
        block.indices, block.indptr = self.csr.indices[stored], starts - starts[0]
        return np.array([block @ each for each in coef])

    def take(self, rows: Array) -> Sparse:
        return Sparse(self.csr[rows])

    def take_columns(self, columns: Array, centre: Array, threads: int) -> Sparse:
        if self.elements < _THREADED_ELEMENTS:
            return Sparse(_centred(self.csr[:, columns], centre))
        parts = csr_columns.take(self.operand, self.shape[1], columns, threads)
        return Sparse(_centred(scipy.sparse.csr_array(parts, shape=(self.shape[0], len(columns))), centre))

    def widened(self, whole: Sparse, columns: Array, centre: Array, threads: int) -> Sparse:
        """Taking them all afresh reads less than joining two matrices row by row."""
        return whole.take_columns(columns, centre, threads)

    def without_levels(self, columns: Array) -> Sparse:
        copy = self.csr.copy()
        copy.data[np.isin(copy.indices, columns)] = 0.0
        return Sparse(copy)

    def vstack(self, others: Sequence[Sparse]) -> Sparse:
        return Sparse(scipy.sparse.vstack([part.csr for part in (self, *others)], format="csr"))

    def dense_rows(self, rows: Array) -> Array:
        return self.csr[rows].toarray()

    def design_rows(self, centre: Array, rows: slice) -> Any:
        ones = scipy.sparse.csr_array(np.ones((rows.stop - rows.start, 1)))
        return scipy.sparse.hstack([ones, self.csr[rows] - ones @ scipy.sparse.csr_array(centre[None])], format="csr")

    def typical_row(self, rows: Array, weights: Array | None) -> Array:
        """Medians of the columns stored in every row that has weight. Centring the others would make them dense."""
        few, typical, starts = self.csr[rows], np.zeros(self.shape[1]), self.csr.indptr
        full = np.bincount(few.indices, minlength=self.shape[1]) == len(rows)
        for count in (min(_TRIAL_ROWS, self.shape[0]), self.shape[0]):
            if full.any():
                is_live = np.ones(count, bool) if weights is None else weights[:count] > 0
                stored = self.csr.indices[: starts[count]]
                stored = stored if is_live.all() else stored[is_live.repeat(np.diff(starts[: count + 1]))]
                full &= np.bincount(stored, minlength=self.shape[1]) == is_live.sum()
        if full.any():
            typical[full] = np.sort(few[:, np.flatnonzero(full)].toarray(), axis=0)[len(rows) // 2]
        return typical

    def compact(self, weights: Array | None) -> Matrix:
        """The matrix as numeric columns and factor codes, or unchanged if that would take more memory."""
        (m, n), X = self.shape, self.operand
        if not _FEWEST_ELEMENTS <= self.elements <= _LONGEST_ROW * m:
            return self
        neighbours, is_number = np.full(n, -1), np.zeros(n, bool)
        csr.scan_columns(X, neighbours, is_number)
        csr_bytes = X.values.nbytes + X.columns.nbytes
        if is_number.all() or 8 * m * np.count_nonzero(is_number) > csr_bytes:
            return self
        first = np.arange(min(m, 16)) if weights is None else np.flatnonzero(weights)[:16]
        is_number |= self.typical_row(first, weights) != 0  # a constant column needs its centre
        places = np.flatnonzero(is_number)
        factor_of = _factors(neighbours, is_number, min((csr_bytes - 8 * m * len(places)) // (4 * m), _LONGEST_ROW))
        if factor_of is None:
            return self
        numbers, codes = np.zeros((len(places), m)), np.full((factor_of.max() + 1, m), n, code_type(n))
        csr.encode(X, is_number, np.where(is_number, is_number.cumsum() - 1, factor_of), numbers, codes)
        return Coded(numbers, codes, factor_of) if np.isfinite(numbers).all() else self

    def occupied_columns(self) -> Array | None:
        if self.elements > 16 * self.shape[1]:  # then vectors of length n are small relative to X
            return None
        occupied = np.zeros(self.shape[1], bool)
        occupied[self.csr.indices] = True
        return np.flatnonzero(occupied) if 0 < occupied.mean() < 0.75 else None

    def gram(self, centre: Array, rows: Array, roots: Array, response: Array, team: int, threads: int) -> Array:
        result = np.zeros((self.shape[1] + 2,) * 2)
        step = _GRAM_PRODUCTS // (self.elements // self.shape[0] + 8) ** 2 + 1
        for part in slices(len(rows), step):
            block = _centred(self.csr[rows[part]], centre)
            block.data *= np.repeat(roots[part], np.diff(block.indptr))
            edges = np.column_stack([roots[part], roots[part] * response[part]])
            result[1:-1, 1:-1] += (block.T @ block).toarray()
            result[:, [0, -1]] += np.vstack([edges[:, 0] @ edges, block.T @ edges, edges[:, 1] @ edges])
        result[[0, -1]] = result[:, [0, -1]].T
        return result

    def border(self, weights: Array, first: int) -> Array:
        weighted = self.csr[:, first:].T.multiply(weights).tocsr()
        return np.column_stack([weighted.sum(axis=1), (weighted @ self.csr).toarray()])

    def row_gram(self, centre: Array, rows: Array, scales: Array, threads: int) -> Array:
        block = _centred(self.csr[rows], centre)
        block.data *= scales[block.indices]
        return (block @ block.T).toarray()

    def row_squares(self, centre: Array, factors: Array) -> Array:
        changes = self.csr.astype(np.float64)
        changes.data *= changes.data - 2 * centre[changes.indices]
        return changes @ factors + np.square(centre) @ factors

    def refuse_non_finite(self, names: Names, first_row: int) -> None:
        for entry in np.flatnonzero(~np.isfinite(self.csr.data))[:1]:
            index = int(np.searchsorted(self.csr.indptr, entry, side="right")) - 1, int(self.csr.indices[entry])
            raise numeric.non_finite_error("X", self.csr.data[entry], numeric.position(index))


def _centred(copy: Any, centre: Array) -> Any:
    copy = copy.astype(np.float64, copy=False)
    if centre.any():
        copy.data -= centre[copy.indices]
    return copy


def _checked_csr(matrix: Any, shape: tuple[int, int]) -> Any:
    """Validate the indices first: like the kernels, SciPy's conversions do no bounds checking.

    The checks run on a new object over the same buffers, because they may modify the object that they check.
    """
    if matrix.format in ("csr", "csc", "bsr"):
        if any(index.dtype.kind not in "iu" for index in (matrix.indices, matrix.indptr)):
            raise ValueError("its indices are not integers")
        if (np.diff(matrix.indptr) < 0).any():  # SciPy skips this when the last pointer is 0
            raise ValueError("indptr decreases")
        matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)
        matrix.check_format(full_check=True)
    elif matrix.format == "coo":
        values = matrix.data if matrix.dtype.char != "e" else matrix.data.astype(np.float64)  # SciPy has no float16
        matrix = scipy.sparse.coo_array((values, matrix.coords), shape=matrix.shape)
    else:
        return _checked_csr(matrix.tocoo(copy=True), shape)
    return scipy.sparse.csr_array(matrix.reshape(shape))


def _factors(neighbours: Array, is_number: Array, most: int) -> Array | None:
    """`factor_of`, from maximal runs of adjacent columns that share no row. None if there are 0 or over `most`."""
    runs: list[range] = []
    start, n = 0, len(neighbours)
    while not is_number[start:].all():
        if len(runs) >= most:
            return None
        start += int(is_number[start:].argmin())
        stop = start + int(np.append((neighbours[start:] >= start) | is_number[start:], True).argmax())
        runs.append(range(start, stop))
        start = stop
    factor_of = np.full(n, NUMERIC)
    for factor, run in enumerate(sorted(runs, key=len, reverse=True)):
        factor_of[run.start : run.stop] = factor
    return factor_of if runs else None

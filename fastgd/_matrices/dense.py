"""X as one C- or F-ordered array, in memory or mapped from a file."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from fastgd._base.arithmetic import round_up, slices
from fastgd._base.columns import Names
from fastgd._base.types import Array, read_only
from fastgd._checks import arrays, numeric
from fastgd._jit.simd.vectors import LANES
from fastgd._matrices.base import Matrix, UnitCosts
from fastgd._matrices.kernels import column_major, crossproduct, narrow_rows, row_major, streams
from fastgd._matrices.kernels.plan import LARGEST_BLOCK_ELEMENTS, SLAB_ELEMENTS, Footprint, aligned_zeros
from fastgd._matrices.kernels.stages import Stages, stages_for

_SCAN_ELEMENTS = 1 << 17  # values per block, where NumPy works through X
_PILOT_ELEMENTS = 1 << 13  # values sampled to choose a centre
_ROW_GRAM_SHARES = 4  # partial sums in `row_gram`; fixed, so that the result does not depend on the thread count
# Up to this many products, NumPy forms a Gram matrix faster than the kernel can start, let alone compile.
_FEW_PRODUCTS = 1 << 18
_SINGLE_COLUMNS = 48  # with fewer, packing the rows takes most of a Gram matrix's time
# In float32, a lighter row would bring subnormals, which are slow, and a smaller column would have lost digits to them.
_LEAST_SINGLE_ROOT, _LEAST_SINGLE_SQUARES = 1e-10, 1e-24


def _take(X: Array, indices: Array, axis: int) -> Array:
    """As raw bytes, because `take` would first copy the whole of an unaligned array of floats."""
    return X.view(f"V{X.itemsize}").take(indices, axis).view(X.dtype)


class Dense(Matrix):
    unit_costs, is_sparse = UnitCosts(read=5e-10, multiply=1e-11), False

    def __init__(self, array: Array) -> None:
        array = array.reshape(arrays.matrix_shape(array.shape))
        dtype = np.float32 if array.dtype.char == "f" else np.float64
        order: Any = "F" if abs(array.strides[0]) < abs(array.strides[1]) else "C"
        self.operand = read_only(np.asarray(array, dtype, order))
        self.shape, self.elements, self.has_rough_gram = array.shape, array.size, array.shape[1] >= _SINGLE_COLUMNS
        # Scattered rows of an F-ordered array cost a cache line for each value, unless they come in runs.
        self.gather_length = 1 if self.operand.flags.c_contiguous else 8
        self._buffer: Array | None = None  # an array that starts with these columns, with capacity for `widened`

    @staticmethod
    def padded(centre: Array) -> Array:
        """Aligned, and padded with zeros to whole vectors for the stages."""
        [padded] = aligned_zeros((round_up(len(centre), LANES),))
        padded[: len(centre)] = centre
        return read_only(padded)

    @property
    def stages(self) -> Stages:
        # A single column is in both orders, and fills the lanes only when read as a column.
        X = self.operand
        if X.flags.f_contiguous:
            return stages_for(column_major, X, layout="F")
        return stages_for(narrow_rows.layout_for(X.shape[1]) if narrow_rows.suits(X) else row_major, X)

    @property
    def footprint(self) -> Footprint:
        X, n = self.operand, self.shape[1]
        if X.flags.c_contiguous:
            return Footprint(self.shape, n, min(2 * LANES, LARGEST_BLOCK_ELEMENTS // n), n * X.itemsize)
        # Reading short segments of many columns wastes memory bandwidth.
        min_rows = max(1024 // X.itemsize, min(2048 // X.itemsize, 8 * LARGEST_BLOCK_ELEMENTS // X.itemsize // n))
        return Footprint(self.shape, n, min_rows, X.itemsize)

    def by_columns(self, centre: Array, values: Array, team: int) -> Array | None:
        (m, n), X = self.shape, self.operand
        if X.flags.c_contiguous or n < m or not LARGEST_BLOCK_ELEMENTS * 16 < X.size < SLAB_ELEMENTS:
            return None
        padded, sums = aligned_zeros((round_up(m, LANES),), (round_up(n, LANES),))
        padded[:m] = values
        column_major.add_by_columns(team, self.stages.add_gradient.address, X, centre, padded, sums)
        return sums[:n]

    def sums_by_label(self, centre: Array, values: Array, labels: Array, count: int) -> Array | None:
        if not self.operand.flags.f_contiguous:
            return None
        columns = (x - middle if middle else x for x, middle in zip(self.operand.T, centre, strict=True))
        return np.array([np.bincount(labels, x * values, count) for x in columns])

    def stream(self, is_centred: bool) -> int:
        X = self.operand
        return streams.stage_for(X, is_centred).address if streams.suits(X) else 0

    def product(self, coef: Array, rows: slice) -> Array:
        return coef @ np.require(self.operand[rows], np.float64, "A").T

    def take(self, rows: Array) -> Dense:
        return Dense(self.dense_rows(rows))

    def row_slice(self, start: int, stop: int) -> Dense:
        return Dense(self.operand[start:stop])

    def take_columns(self, columns: Array, centre: Array, threads: int) -> Dense:
        X = self.operand
        taken = _take(X, columns, 1) if X.flags.c_contiguous else _take(X.T, columns, 0).T
        return Dense(np.subtract(taken, centre, order="F"))

    def vstack(self, others: Sequence[Dense]) -> Dense:
        return Dense(np.concatenate([part.operand for part in (self, *others)]))

    def widened(self, whole: Dense, columns: Array, centre: Array, threads: int) -> Dense:
        other = whole.take_columns(columns[self.shape[1] :], centre[self.shape[1] :], threads)
        (m, n), width = self.shape, self.shape[1] + other.shape[1]
        buffer, self._buffer = self._buffer, None
        if buffer is None or buffer.shape[1] < width:
            buffer = np.empty((m, width + width // 2), self.operand.dtype, order="F")
            buffer[:, :n] = self.operand
        buffer[:, n:width] = other.operand
        joined = Dense(buffer[:, :width])
        joined._buffer = buffer
        return joined

    def dense_rows(self, rows: Array) -> Array:
        X = self.operand
        return _take(X, rows, 0) if X.flags.c_contiguous else _take(X.T, rows, 1).T

    def typical_row(self, rows: Array, weights: Array | None) -> Array:
        """Each column's median, which outliers do not move."""
        count = min(len(rows), max(3, _PILOT_ELEMENTS // self.shape[1] | 1))
        few = rows[(2 * np.arange(count) + 1) * len(rows) // (2 * count)]
        return np.sort(self.dense_rows(few), axis=0)[count // 2]

    def gram(self, centre: Array, rows: Array, roots: Array, response: Array, team: int, threads: int) -> Array:
        if len(rows) * (self.shape[1] + 2) ** 2 <= _FEW_PRODUCTS:
            A = np.empty((self.shape[1] + 2, len(rows)))
            A[0], A[1:-1], A[-1] = 1.0, self.dense_rows(rows).T, response
            A[1 : 1 + min(len(centre), self.shape[1])] -= centre[: self.shape[1], None]
            A *= roots
            return A @ A.T
        operands = crossproduct.Operands.of(self.operand, centre, rows, roots, response)
        return crossproduct.gram(operands, self.stages.pack.address, team, threads, is_single=False)

    def rough_gram(self, centre: Array, rows: Array, roots: Array, response: Array, team: int, threads: int) -> Array:
        if self.has_rough_gram and len(rows) * self.shape[1] ** 2 > _FEW_PRODUCTS:
            kept = roots * (roots > _LEAST_SINGLE_ROOT * roots.max())
            operands = crossproduct.Operands.of(self.operand, centre, rows, kept, response)
            gram = crossproduct.gram(operands, self.stages.pack.address, team, threads, is_single=True)
            if np.isfinite(gram).all() and not gram[gram.diagonal() < _LEAST_SINGLE_SQUARES].any():
                return gram
        return self.gram(centre, rows, roots, response, team, threads)

    def border(self, weights: Array, first: int) -> Array:
        weighted = self.operand.T[first:] * weights
        return np.column_stack([weighted.sum(axis=1), weighted @ self.operand])

    def row_gram(self, centre: Array, rows: Array, scales: Array, threads: int) -> Array:
        chosen: Any = slice(None) if len(rows) == self.shape[0] else rows
        parts = list(slices(self.shape[1], max(1024, _SCAN_ELEMENTS // len(rows))))

        @np.errstate(all="ignore")  # which the pool's threads do not inherit
        def share(first: int) -> Array:
            result = np.zeros((len(rows),) * 2)
            for part in parts[first::_ROW_GRAM_SHARES]:
                block = np.asarray(self.operand[chosen, part], np.float64)
                block = block - centre[part] if centre[part].any() else block
                block = block if (scales[part] == 1).all() else block * scales[part]
                result += block @ block.T
            return result

        if threads == 1 or len(parts) <= 2:
            return functools.reduce(np.add, map(share, range(min(len(parts), _ROW_GRAM_SHARES))))
        with ThreadPoolExecutor(threads) as pool:
            return functools.reduce(np.add, pool.map(share, range(min(len(parts), _ROW_GRAM_SHARES))))

    def row_squares(self, centre: Array, factors: Array) -> Array:
        blocks = (self.operand[part] for part in self._row_blocks())
        return np.concatenate([np.einsum("ij,j", np.square(block - centre), factors) for block in blocks])

    def refuse_non_finite(self, names: Names, first_row: int) -> None:
        for part in self._row_blocks():
            numeric.refuse_non_finite("X", self.operand[part], names, first_row + part.start)

    def _row_blocks(self) -> Iterator[slice]:
        return slices(self.shape[0], _SCAN_ELEMENTS // self.shape[1] + 8)

"""X as numeric columns and factors. A factor is stored as one integer code per row, not as indicator columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgd._base.arithmetic import floor_power_of_2, round_up
from fastgd._base.columns import Names
from fastgd._base.types import Array, read_only
from fastgd._jit.simd.vectors import LANES
from fastgd._matrices.base import NUMERIC, Matrix, UnitCosts
from fastgd._matrices.dense import Dense
from fastgd._matrices.kernels import categorical, column_major
from fastgd._matrices.kernels.categorical import Tally, tabulate
from fastgd._matrices.kernels.crossproduct import DEPTH, Operands
from fastgd._matrices.kernels.plan import Footprint, aligned_zeros
from fastgd._matrices.kernels.stages import Stages, stages_for

_BLOCK_ROWS = 512  # minimum rows in a block of a pass
_MAX_CHUNKS = 8  # the most partial tables of sums by level
_TALLY_SUMS = 1 << 27  # additions per kernel call; Python handles Ctrl-C between calls


def code_type(width: int) -> type[np.unsignedinteger]:
    """Each type needs its own compilation, and a third would save little."""
    return np.uint16 if width < 1 << 16 else np.uint32


def unit_costs_of(numeric: int, factors: int) -> UnitCosts:
    """Pairs of numbers are multiplied in tiles, but any pair with a level is a scattered sum."""
    share = factors / (numeric + factors)
    return UnitCosts(read=Dense.unit_costs.read * (1 + share), multiply=Dense.unit_costs.multiply * (1 + 16 * share))


class Coded(Matrix):
    is_sparse, gather_length = True, 8
    factor_of: Array

    def __init__(self, numbers: Array, codes: Array, factor_of: Array) -> None:
        """From the parts of a `Codes`, whose numbers are finite."""
        self.numbers, self.factor_of, self.places = numbers, factor_of, np.flatnonzero(factor_of == NUMERIC)
        self.shape, self.elements = (codes.shape[1], len(factor_of)), numbers.size + codes.size
        self.codes = codes.astype(code_type(self.shape[1]), copy=False)
        self.unit_costs = unit_costs_of(len(numbers), len(codes))
        parts = numbers, self.places.astype(np.uintp), self.codes
        numbers, places, codes = (read_only(np.ascontiguousarray(part)) for part in parts)
        self.operand = categorical.Codes(numbers, places, codes, self.shape[1])

    @property
    def stages(self) -> Stages:
        return stages_for(categorical, self.operand)

    @property
    def footprint(self) -> Footprint:
        m, n = self.shape  # plus one column, for the code that means no level
        return Footprint((m, n + 1), self.elements // m, _BLOCK_ROWS, 0)

    def product(self, coef: Array, rows: slice) -> Array:
        z = coef[:, self.places] @ self.numbers[:, rows]
        for codes in self.codes[:, rows]:
            columns, without_level = codes.astype(np.intp), np.flatnonzero(codes == self.shape[1])
            for scores, each in zip(z, coef, strict=True):
                effects = each.take(columns, mode="clip")
                effects[without_level] = 0.0
                scores += effects
        return z

    def take(self, rows: Array) -> Coded:
        return Coded(self.numbers.take(rows, 1), self.codes.take(rows, 1), self.factor_of)

    def take_columns(self, columns: Array, centre: Array, threads: int) -> Coded:
        recode = np.full(self.shape[1] + 1, len(columns), code_type(len(columns)))
        recode[columns] = np.arange(len(columns))
        is_numeric = self.factor_of[columns] == NUMERIC
        numbers = self.numbers[self.places.searchsorted(columns[is_numeric])] - centre[is_numeric, None]
        return Coded(numbers, _recoded(self.codes, recode), self.factor_of[columns])

    def without_levels(self, columns: Array) -> Coded:
        recode = np.arange(self.shape[1] + 1, dtype=self.codes.dtype)
        recode[columns] = self.shape[1]
        return Coded(self.numbers, _recoded(self.codes, recode), self.factor_of)

    def vstack(self, others: Sequence[Coded]) -> Coded:
        parts = self, *others
        return Coded(np.hstack([p.numbers for p in parts]), np.hstack([p.codes for p in parts]), self.factor_of)

    def widened(self, whole: Coded, columns: Array, centre: Array, threads: int) -> Coded:
        """Both are column subsets of one matrix: they share its factors, and a row's level is in at most one."""
        other = whole.take_columns(columns[self.shape[1] :], centre[self.shape[1] :], threads)
        factor_of, n = np.concatenate([self.factor_of, other.factor_of]), self.shape[1]
        codes = np.where(self.codes < n, self.codes, other.codes.astype(code_type(len(factor_of))) + n)
        return Coded(np.vstack([self.numbers, other.numbers]), codes, factor_of)

    def dense_rows(self, rows: Array) -> Array:
        block = np.zeros((len(rows), self.shape[1] + 1))
        block[:, self.places] = self.numbers[:, rows].T
        block[np.arange(len(rows)), self.codes[:, rows]] = 1.0
        return block[:, :-1]

    def design_rows(self, centre: Array, rows: slice) -> Any:
        import scipy.sparse

        codes = self.codes[:, rows].astype(np.intp)
        count = codes.shape[1]
        values = np.vstack([np.ones(count), self.numbers[:, rows] - centre[self.places, None], codes < self.shape[1]])
        places = np.vstack([np.tile(np.r_[0, self.places + 1][:, None], count), (codes + 1) % (self.shape[1] + 1)])
        parts = values.T.ravel(), places.T.ravel(), np.arange(count + 1) * len(values)
        return scipy.sparse.csr_array(parts, (count, self.shape[1] + 1))

    def typical_row(self, rows: Array, weights: Array | None) -> Array:
        typical = np.zeros(self.shape[1])
        typical[self.places] = np.sort(self.numbers[:, rows])[:, len(rows) // 2]
        return typical

    def gram(self, centre: Array, rows: Array, roots: Array, response: Array, team: int, threads: int) -> Array:
        return self.split_gram(np.zeros(self.shape[1], bool), centre, rows, roots, response, team, threads)[0]

    def split_gram(
        self, apart: Array, centre: Array, rows: Array, roots: Array, response: Array, team: int, threads: int
    ) -> tuple[Array, Array]:
        """`gram` without the levels in `apart`, all of the first factor, and their products with the rest."""
        kept, middle = np.flatnonzero(~apart), centre[self.places] if len(centre) else np.zeros(len(self.places))
        size = len(kept) + 2
        numbers = Operands.of(self.operand.numbers.T, Dense.padded(middle), rows, np.square(roots), response)
        table = self._sums_by_level(kept, numbers, team)

        gram = np.zeros((size, size))
        gram[1:-1] = table[kept]
        gram += gram.T
        np.fill_diagonal(gram[1:-1, 1:-1], gram[0, 1:-1])
        numeric = np.r_[0, 1 + kept.searchsorted(self.places), size - 1]
        gram[np.ix_(numeric, numeric)] = self._numeric_gram(middle, rows, roots, response, team, threads)
        return gram, table[apart]

    def _sums_by_level(self, kept: Array, numbers: Operands, team: int) -> Array:
        """Row j holds level j's products with [1, the kept columns, response]. The product of two factors' levels is
        only in the earlier factor's row."""
        (m, n), count = self.shape, len(self.places)
        levels = kept[self.factor_of[kept] != NUMERIC]
        first = round_up(count + 2, LANES)
        width = round_up(first + len(levels) + 1, LANES)
        slots = np.full(n + 1, width - 1, np.uintp)  # the last column collects the sums to discard
        slots[self.places], slots[levels] = np.arange(count), first + np.arange(len(levels))
        # Each chunk of rows has its own table, which must be small relative to the work of filling it.
        row_sums = len(self.codes) * self.elements // m
        chunks = min(_MAX_CHUNKS, floor_power_of_2(len(numbers.rows) * row_sums // (8 * n * width)))
        packed, tables = aligned_zeros((chunks, first // LANES, DEPTH * LANES), (chunks, n + 1, width))
        pack = stages_for(column_major, self.operand.numbers.T, layout="F").pack.address
        step = _TALLY_SUMS // row_sums + 1
        tally = Tally(self.operand.codes, slots, packed, tables)
        for start in range(0, len(numbers.rows), step):
            tabulate(team, pack, numbers.row_slice(start, start + step), tally)
        for table in tables[1:]:
            tables[0] += table
        return tables[0, :-1].take(np.r_[count + 1, slots[kept].astype(np.intp), count], axis=1)

    def _numeric_gram(self, middle: Array, rows: Array, roots: Array, response: Array, *team: int) -> Array:
        if len(self.numbers):
            return Dense(self.numbers.T).gram(Dense.padded(middle), rows, roots, response, *team)
        edges = np.array([roots, roots * response])
        return edges @ edges.T

    def border(self, weights: Array, first: int) -> Array:
        (m, n), roots = self.shape, np.sqrt(weights)
        return self.gram(np.zeros(n), np.arange(m), roots, np.zeros(m), 0, 1)[1 + first : -1, :-1]

    def row_gram(self, centre: Array, rows: Array, scales: Array, threads: int) -> Array:
        block = (self.numbers[:, rows].T - centre[self.places]) * scales[self.places]
        result, squares = block @ block.T, np.append(np.square(scales), 0.0)
        for codes in self.codes[:, rows]:
            result += (codes[:, None] == codes) * squares[codes]
        return result

    def row_squares(self, centre: Array, factors: Array) -> Array:
        is_level = self.factor_of != NUMERIC
        result = np.full(self.shape[0], np.square(centre[is_level]) @ factors[is_level])
        for numbers, j in zip(self.numbers, self.places, strict=True):
            result += np.square(numbers - centre[j]) * factors[j]
        changes = np.append((1 - 2 * centre) * factors, 0.0)
        return sum((changes[codes] for codes in self.codes), result)

    def refuse_non_finite(self, names: Names, first_row: int) -> None:
        """The numbers were checked as they were copied in."""


def _recoded(codes: Array, recode: Array) -> Array:
    """A factor at a time, because `take` widens its indices first."""
    return np.array([recode.take(factor) for factor in codes])

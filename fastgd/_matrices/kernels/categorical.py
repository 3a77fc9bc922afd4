"""Kernels for numeric columns and factors: the stages of a blocked pass, and the Gram matrix's sums by level."""

from typing import Any, NamedTuple

import numpy as np

from fastgd._base.types import Array
from fastgd._jit.calls import for_each
from fastgd._jit.compile import Kernel
from fastgd._jit.opaque import Handle, opened
from fastgd._jit.procedures import keep_small, linked
from fastgd._jit.simd.memory import add_to, gather, load, load_one, scatter_add
from fastgd._jit.simd.vectors import LANES
from fastgd._matrices.kernels import column
from fastgd._matrices.kernels.crossproduct import DEPTH, Operands, pack_rows


class Codes(NamedTuple):
    """A factor is a set of columns of 0 and 1, with at most one 1 in a row. Its code for a row is the column of that 1.

    Only the numeric columns are centred. Indices are unsigned, which avoids Numba's negative-index check.
    """

    numbers: Array  # (numeric columns, m)
    places: Array  # which columns those are
    codes: Array  # (factors, m)
    width: int  # the number of columns, and the code for no level, which indexes padding and so avoids a branch

    @property
    def varying(self) -> tuple[Array, ...]:
        return (self.codes,)


def add_scores(matrix: Handle, centre: Array, coef: Array, start: int, stop: int, scores: Array) -> None:
    keep_small()
    X = opened(matrix)
    numbers, places, codes, _ = X
    for k, j in enumerate(places):
        column.add_scores(numbers[k], centre[j] if len(centre) else 0.0, coef[j], start, stop, scores)
    whole = stop - (stop - start) % LANES
    for a in range(len(codes)):
        levels = codes[a]
        for i in range(start, whole, LANES):
            add_to(scores, i - start, gather(coef, levels, i))
        for i in range(whole, stop):
            scores[i - start] += coef[levels[i]]


def gradient_stage(term: Any) -> Any:
    column_gradient = column.gradient_of(term)

    def add_gradient(matrix: Handle, centre: Array, slopes: Array, start: int, stop: int, sums: Array) -> None:
        keep_small()
        X = opened(matrix)
        numbers, places, codes, _ = X
        for k, j in enumerate(places):
            sums[j] += column_gradient(numbers[k], centre[j] if len(centre) else 0.0, slopes, start, stop)
        # Interleave the factors, so that repeated additions to one level of a sorted factor do not stall.
        whole = stop - (stop - start) % LANES
        for i in range(start, whole, LANES):
            terms = term(1.0, load(slopes, i - start))
            for a in range(len(codes)):
                scatter_add(sums, codes[a], i, terms)
        for i in range(whole, stop):
            for a in range(len(codes)):
                sums[codes[a, i]] += term(1.0, slopes[i - start])

    return add_gradient


class Tally(NamedTuple):
    """A table has a row of sums per code: first the `pack_rows` columns, in whole vectors, and then the levels."""

    codes: Array  # (factors, m)
    slots: Array  # for each code, its column in the table
    packed: Array  # (chunks, panels, room for `DEPTH` vectors)
    tables: Array  # (chunks, codes, slots)

    @property
    def varying(self) -> tuple[Array, ...]:
        return (self.codes,)


@linked
def _tabulate_chunk(chunk: int, pack: int, numbers: Operands, tally: Tally) -> None:
    codes, slots, panels, table = tally.codes, tally.slots, tally.packed[chunk], tally.tables[chunk]
    count, chunks = len(numbers.rows), len(tally.tables)
    last = count * (chunk + 1) // chunks
    for start in range(count * chunk // chunks, last, DEPTH):
        stop = min(start + DEPTH, last)
        used = pack_rows(pack, numbers, start, stop, panels)
        rows, weights = numbers.rows[start:stop], numbers.roots[start:stop]
        for a in range(len(codes)):
            own = codes[a]
            for panel in range(used):
                for at in range(len(rows)):
                    code = np.intp(load_one(own, load_one(rows, at)))
                    add_to(table, (code, panel * LANES), load(panels, (panel, at * LANES)))
            for b in range(a + 1, len(codes)):
                other = codes[b]
                for at in range(len(rows)):
                    i = load_one(rows, at)
                    table[load_one(own, i), slots[load_one(other, i)]] += load_one(weights, at)


@Kernel
def tabulate(team: int, pack: int, numbers: Operands, tally: Tally) -> None:
    """Add the rows to the tables, crossing each factor with the later ones. `roots` holds weights, not roots."""
    keep_small()
    for_each(team, len(tally.tables), _tabulate_chunk, (pack, numbers, tally))

"""The weighted sums by level that make the Gram matrix of numeric columns and factors."""

from typing import NamedTuple

import numpy as np

from fastgd._base.types import Array
from fastgd._jit.calls import for_each
from fastgd._jit.compile import Kernel, keep_small, linked
from fastgd._jit.simd.memory import add_to, load, load_one
from fastgd._jit.simd.vectors import LANES
from fastgd._matrices.kernels.crossproduct import DEPTH, Operands, pack_rows


class Tally(NamedTuple):
    """A table has a row of sums for each code: of what `pack_rows` gives, in whole vectors, and then of the levels."""

    codes: Array  # (factors, m)
    slots: Array  # for each code, its column in the table
    packed: Array  # (chunks, panels, room for `DEPTH` vectors)
    tables: Array  # (chunks, codes, slots)

    @property
    def varying(self) -> tuple[Array, ...]:
        return (self.codes,)


@linked
def _tabulate_chunk(chunk: int, pack: int, numbers: Operands, tally: Tally) -> None:
    keep_small()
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
    """Add the rows to the tables, with each factor's levels in those of the earlier ones. `roots` are whole weights."""
    keep_small()
    for_each(team, len(tally.tables), _tabulate_chunk, (pack, numbers, tally))

"""The stages of a blocked pass over numeric columns and factors, and the sums by level that make their Gram matrix."""

from typing import Any, NamedTuple

import numpy as np

from fastgd._kernels import column
from fastgd._kernels.calls import for_each
from fastgd._kernels.jit import Kernel, keep_small, linked
from fastgd._kernels.simd import LANES
from fastgd._kernels.simd_memory import add_to, gather, load, scatter_add
from fastgd._types import Array


class Codes(NamedTuple):
    """A factor is a set of columns of 0 and 1, with at most one 1 in a row. Its code for a row is the column of that 1.

    Only the numeric columns are centred. Indices are unsigned, which spares Numba's test for negative ones.
    """

    numbers: Array  # (numeric columns, m)
    places: Array  # which columns those are
    codes: Array  # (factors, m)
    width: int  # the number of columns, and the code for none: the stages need padding there, which spares a branch

    @property
    def varying(self) -> tuple[Array, ...]:
        return (self.codes,)


def add_scores(X: Codes, centre: Array, coef: Array, start: int, stop: int, scores: Array) -> None:
    keep_small()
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

    def add_gradient(X: Codes, centre: Array, slopes: Array, start: int, stop: int, sums: Array) -> None:
        keep_small()
        numbers, places, codes, _ = X
        for k, j in enumerate(places):
            sums[j] += column_gradient(numbers[k], centre[j] if len(centre) else 0.0, slopes, start, stop)
        # The factors take turns, so that in a sorted one each sum has time to land before the next needs it.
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
    rows: Array  # which rows to take
    weights: Array  # and for each of them
    response: Array
    centre: Array  # of the numeric columns
    slots: Array  # for each code, its column in the table
    table: Array  # with a row for each column of X


@linked
def _tabulate_factor(a: int, X: Codes, tally: Tally) -> None:
    keep_small()
    rows, weights, response, centre, slots, table = tally
    numbers, own, later = X.numbers, X.codes[a], X.codes[a + 1 :]
    for at in range(np.uintp(len(rows))):
        i = np.uintp(rows[at])
        if own[i] < X.width:
            sums, weight = table[own[i]], weights[at]
            sums[0] += weight
            sums[1] += weight * response[at]
            for k in range(np.uintp(len(numbers))):
                sums[k + np.uintp(2)] += weight * (numbers[k, i] - centre[k])
            for b in range(np.uintp(len(later))):
                sums[slots[later[b, i]]] += weight


@Kernel
def tabulate(team: int, X: Codes, tally: Tally) -> None:
    """Add to each level's row of the table its weighted sums of 1, of the response, of the numeric columns and of the
    later factors' levels. Each factor has rows of its own, so threads share out the factors."""
    keep_small()
    for_each(team, len(X.codes), _tabulate_factor, (X, tally))

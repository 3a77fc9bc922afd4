"""The stages of a blocked pass over numeric columns and factors."""

from typing import Any, NamedTuple

from fastgd._base.types import Array
from fastgd._jit.compile import keep_small
from fastgd._jit.simd.memory import add_to, gather, load, scatter_add
from fastgd._jit.simd.vectors import LANES
from fastgd._matrices.kernels import column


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

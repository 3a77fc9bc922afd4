"""Prepares the rows of a model with absorbed factors: leaves out those that say nothing, and sorts the rest."""

from numba import intp

from fastgd._base.types import Array
from fastgd._jit.calls import for_each
from fastgd._jit.compile import Kernel
from fastgd._jit.procedures import helper, keep_small, linked
from fastgd._jit.simd.memory import load_one, prefetch

# For each level: its rows, and their copies up to 2 each; the rows that keep its effect from rising and from falling
# for ever; and the last of its list.
ROWS, COPIES, HOLD_DOWN, HOLD_UP, LAST = range(TALLIES := 5)
_CHUNKS, _AHEAD = 32, 32  # of a gather; and how many rows on each kernel prefetches


@helper
def _count(tallies: Array, level: int, copies: int, recession: int, sign: int) -> None:
    tallies[level, ROWS] += sign
    tallies[level, COPIES] += sign * copies
    tallies[level, HOLD_DOWN] += sign * (recession <= 0)
    tallies[level, HOLD_UP] += sign * (recession >= 0)


@helper
def _is_idle(tallies: Array, level: int) -> bool:
    return tallies[level, COPIES] <= 1 or tallies[level, HOLD_DOWN] == 0 or tallies[level, HOLD_UP] == 0


@Kernel
def peel(codes: Array, copies: Array, recession: Array, tallies: Array, earlier: Array, stack: Array) -> None:
    """Set `copies` to 0 for each row of an idle level, again and again, in time that goes with the rows.

    `codes` is (factors, m), numbered through all the factors. `earlier` links each entry of it to the one before with
    the same level. Those places count from 1, so the tallies start as zeros.
    """
    keep_small()
    factors, m = codes.shape
    for factor in range(factors):
        for i in range(m):
            prefetch(tallies, intp(codes[factor, min(i + _AHEAD, m - 1)]) * TALLIES, 1)
            if copies[i]:
                level = codes[factor, i]
                _count(tallies, level, copies[i], recession[i], 1)
                earlier[factor * m + i], tallies[level, LAST] = tallies[level, LAST], factor * m + i + 1
    height = 0
    for level in range(len(tallies)):
        stack[height] = level
        height += _is_idle(tallies, level)
    while height:
        height -= 1
        place = tallies[stack[height], LAST]
        while place:
            i, place = (place - 1) % m, earlier[place - 1]
            for factor in range(factors * (copies[i] > 0)):
                level = codes[factor, i]
                was_idle = _is_idle(tallies, level)
                _count(tallies, level, copies[i], recession[i], -1)
                stack[height] = level
                height += _is_idle(tallies, level) and not was_idle
            copies[i] = 0


@helper
def _root(parents: Array, level: int) -> int:
    while parents[level] != level:
        parents[level] = parents[parents[level]]
        level = parents[level]
    return level


@Kernel
def join(first: Array, second: Array, is_tie: Array, parents: Array, sets: int) -> int:
    """Join the two levels of each such row, by union-find. There are so many `sets` at first, and their number is
    returned. Unless it is 1, each level's parent is then its set's root."""
    keep_small()
    for i in range(len(is_tie)):
        if is_tie[i]:
            one, other = _root(parents, intp(first[i])), _root(parents, intp(second[i]))
            parents[max(one, other)], sets = min(one, other), sets - (one != other)
            if sets == 1:
                return sets
    for level in range(len(parents)):
        parents[level] = parents[parents[level]]  # which is no later, and so is done already
    return sets


@Kernel
def sort_rows(codes: Array, copies: Array, places: Array, order: Array) -> None:
    """A counting sort of the rows that have copies. Each level's rows go from its entry of `places` on."""
    keep_small()
    for i in range(len(codes)):
        prefetch(places, intp(codes[min(i + _AHEAD, len(codes) - 1)]), 1)
        if copies[i]:
            order[places[codes[i]]] = i
            places[codes[i]] += 1


@linked
def _gather_chunk(chunk: int, source: Array, order: Array, results: Array) -> None:
    last = len(order) - 1
    for i in range(len(order) * chunk // _CHUNKS, len(order) * (chunk + 1) // _CHUNKS):
        prefetch(source, load_one(order, min(i + _AHEAD, last)), 1)
        results[i] = load_one(source, load_one(order, i))


@Kernel
def gather(team: int, source: Array, order: Array, results: Array) -> None:
    """`source[order]`. Beyond the cache, NumPy's waits for memory several times as long."""
    for_each(team, _CHUNKS, _gather_chunk, (source, order, results))

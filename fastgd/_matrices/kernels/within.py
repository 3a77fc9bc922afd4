"""Sweeps over rows that are sorted into groups by their largest factor. Each takes away the groups' weighted means.

With D for the indicators of the other factors and M for that centring, DᵀWMD is their Schur complement. `effects` and
`sums` have a row for each of those factors' levels, and a lane for each of `LANES` problems that are solved together.
"""

from typing import Any, NamedTuple

from numba import intp

from fastgd._base.types import Array
from fastgd._jit.calls import for_each
from fastgd._jit.compile import Kernel
from fastgd._jit.pointers import Pointer, no_order, pick, read, row_numbers, start_of, write
from fastgd._jit.procedures import helper, linked
from fastgd._jit.simd.memory import load_one, prefetch, stack_array
from fastgd._jit.simd.vectors import LANES, Vector, first_lanes, full, where

_AHEAD = 40  # rows


class Groups(NamedTuple):
    prefetches: bool  # whether the other levels' effects and sums are too many for the cache
    starts: Array  # of each group's rows, and then m
    edges: Array  # of each chunk's groups, and then their number
    codes: Array  # (other factors, m): each row's levels, numbered through all those factors
    weights: Array
    inverses: Array  # of each group's weight, or 0 if it has none


@helper
def _place(groups: Groups, factor: int, i: int) -> int:
    return intp(load_one(groups.codes, (factor, i))) * LANES


@helper
def _gathered(groups: Groups, effects: Pointer, i: int, factors: int) -> Vector:
    sums = read(effects, _place(groups, 0, i)) if factors else full(0.0)
    if factors > 1:
        sums += read(effects, _place(groups, 1, i))
        for factor in range(2, factors):
            sums += read(effects, _place(groups, factor, i))
    return sums


@helper
def _prefetch(groups: Groups, effects: Pointer, sums: Pointer, i: int, factors: int) -> None:
    """What a later row needs of the largest other factor."""
    if factors and groups.prefetches:
        place = _place(groups, 0, min(i + _AHEAD, len(groups.weights) - 1))
        prefetch(effects, place, 1)
        prefetch(sums, place, 1)


@helper
def _add_at(sums: Pointer, place: int, values: Vector) -> None:
    write(sums, place, read(sums, place) + values)


@helper
def _scatter(groups: Groups, sums: Pointer, i: int, values: Vector, factors: int) -> None:
    if factors:
        _add_at(sums, _place(groups, 0, i), values)
    if factors > 1:
        _add_at(sums, _place(groups, 1, i), values)
        for factor in range(2, factors):
            _add_at(sums, _place(groups, factor, i), values)


def _specialised(sweep: Any) -> Any:
    """Make the usual numbers of other factors constants. A loop over so few would take as long as all the rest."""

    @linked
    def run(chunk: int, groups: Groups, effects: Pointer, columns: Any, sums: Array) -> None:
        if len(groups.codes) == 1:
            sweep(chunk, groups, effects, columns, start_of(sums[chunk]), 1)
        elif len(groups.codes) == 2:
            sweep(chunk, groups, effects, columns, start_of(sums[chunk]), 2)
        else:
            sweep(chunk, groups, effects, columns, start_of(sums[chunk]), len(groups.codes))

    return run


@_specialised
@helper
def _multiply_chunk(chunk: int, groups: Groups, effects: Pointer, _: int, sums: Pointer, factors: int) -> None:
    starts, weights = start_of(groups.starts), start_of(groups.weights)
    for group in range(groups.edges[chunk], groups.edges[chunk + 1]):
        mean = full(0.0)
        for i in range(starts[group], starts[group + 1]):
            _prefetch(groups, effects, sums, i, factors)
            mean += weights[i] * _gathered(groups, effects, i, factors)
        mean *= load_one(groups.inverses, group)
        for i in range(starts[group], starts[group + 1]):
            _scatter(groups, sums, i, weights[i] * (_gathered(groups, effects, i, factors) - mean), factors)


@Kernel
def multiply(team: int, groups: Groups, effects: Array, sums: Array) -> None:
    """Add the Schur complement times the effects to the chunks' sums."""
    for_each(team, len(sums), _multiply_chunk, (groups, start_of(effects), 0, sums))


class Columns(NamedTuple):
    """The first lanes' problems are to fit these values. The next one's is given by sums over the levels."""

    values: Array  # (columns, m)
    group_sums: Array  # of that next problem, or empty if there is none
    residuals: Array  # like `values`, which it may be. Empty if they are not wanted.
    means: Array  # (groups, LANES): the groups' effects


@_specialised
@helper
def _fit_chunk(chunk: int, groups: Groups, effects: Pointer, columns: Columns, sums: Pointer, factors: int) -> None:
    starts, weights = start_of(groups.starts), start_of(groups.weights)
    (count, m), values, lanes = columns.values.shape, start_of(columns.values), start_of(stack_array(1, LANES))
    picks, residuals = row_numbers(no_order(), 0, max(count - 1, 0)), start_of(columns.residuals)
    is_column, unit = first_lanes(count), where(first_lanes(count + 1), where(first_lanes(count), 0.0, 1.0), 0.0)
    for group in range(groups.edges[chunk], groups.edges[chunk + 1]):
        mean = unit * (columns.group_sums[group] if len(columns.group_sums) else 0.0)
        for i in range(starts[group], starts[group + 1]):
            given = where(is_column, pick(values + i, picks, m), 0.0) if count else full(0.0)
            _prefetch(groups, effects, sums, i, factors)
            mean += weights[i] * (given - _gathered(groups, effects, i, factors))
        mean *= load_one(groups.inverses, group)
        write(start_of(columns.means), group * LANES, mean)
        for i in range(starts[group], starts[group + 1]):
            given = where(is_column, pick(values + i, picks, m), 0.0) if count else full(0.0)
            residual = given - _gathered(groups, effects, i, factors) - mean
            _scatter(groups, sums, i, weights[i] * residual, factors)
            write(lanes, 0, residual)
            for k in range(len(columns.residuals)):
                residuals[k * m + i] = lanes[k]


@Kernel
def fit_groups(team: int, groups: Groups, effects: Array, columns: Columns, sums: Array) -> None:
    """Find the groups' effects, given the others'. Add to the chunks' sums what each other level's rows then leave."""
    for_each(team, len(sums), _fit_chunk, (groups, start_of(effects), columns, sums))


@linked
def _weigh_chunk(chunk: int, groups: Groups, totals: Array, all_sums: Array) -> None:
    starts, weights, sums = start_of(groups.starts), start_of(groups.weights), start_of(all_sums[chunk])
    for group in range(groups.edges[chunk], groups.edges[chunk + 1]):
        total = 0.0
        for i in range(starts[group], starts[group + 1]):
            total += weights[i]
            for factor in range(len(groups.codes)):
                sums[3 * intp(load_one(groups.codes, (factor, i))) + 2] += weights[i]
        totals[group], inverse = total, 1.0 / total if total > 0.0 else 0.0
        for i in range(starts[group], starts[group + 1]):
            for factor in range(len(groups.codes)):
                level = sums + 3 * intp(load_one(groups.codes, (factor, i)))
                share, level[2] = level[2], 0.0
                level[0] += share
                level[1] += share * inverse * (total - share)  # exactly 0 if the level has all of the group's rows


@Kernel
def weigh(team: int, groups: Groups, totals: Array, sums: Array) -> None:
    """Write each group's weight. `sums` is (chunks, levels, 3): a level's weight, its entry in the complement's
    diagonal, and scratch."""
    for_each(team, len(sums), _weigh_chunk, (groups, totals, sums))

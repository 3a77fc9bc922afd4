"""X as numeric columns and absorbed factors, with its rows sorted into groups by the factor of the most levels."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastgd._base.arithmetic import floor_power_of_2, inverse_or_zero, slices
from fastgd._base.types import Array, read_only
from fastgd._jit import threads
from fastgd._jit.simd.vectors import LANES
from fastgd._matrices.base import NUMERIC
from fastgd._matrices.categorical import Coded, code_type
from fastgd._matrices.kernels import within
from fastgd._matrices.kernels.plan import aligned_zeros

_MAX_CHUNKS, _CHUNK_ROWS = 32, 1 << 14
_CACHED_VALUES, _FEW_COLUMNS = 1 << 15, 8
_ROWS_A_LEVEL = 8  # in a chunk, which has sums of its own for each level


class Levels(NamedTuple):
    """Which levels each row has. The groups are numbered first, and then the other factors' levels in turn."""

    starts: Array  # of each group's rows, and then m
    codes: Array  # (other factors, m), counted from the first level that is no group
    sizes: Sequence[int]  # each factor's number of levels

    @property
    def spans(self) -> list[slice]:
        """Of each other factor's codes."""
        return list(itertools.starmap(slice, itertools.pairwise(itertools.accumulate(self.sizes[1:], initial=0))))


class Sweeps:
    """The products of `kernels.within`, under some weights.

    Attributes:
        totals: the weight of each level, the groups first.
        diagonal: of the other levels' Schur complement.
    """

    def __init__(self, levels: Levels, weights: Array, n_threads: int | None) -> None:
        (others, m), groups, self.size = levels.codes.shape, levels.sizes[0], sum(levels.sizes[1:])
        self.levels, self.weights, self.workers = levels, weights, threads.count_for(m * 4 * (others + 1), n_threads)
        self.chunks = min(floor_power_of_2(m // max(_CHUNK_ROWS, _ROWS_A_LEVEL * self.size)), _MAX_CHUNKS)
        edges = levels.starts.searchsorted(np.arange(self.chunks + 1) * m // self.chunks)
        totals, inverses = np.zeros((2, groups))
        arrays = levels.starts, edges, levels.codes, np.ascontiguousarray(weights), inverses
        self._groups = within.Groups(self.size * LANES > 2 * _CACHED_VALUES, *map(read_only, arrays))
        others_totals, self.diagonal, _ = self._run(within.weigh, 3, totals).T
        self.totals, inverses[:] = np.concatenate([totals, others_totals]), inverse_or_zero(totals)

    def _run(self, kernel: Any, width: int, *arguments: Any) -> Array:
        [sums] = aligned_zeros((self.chunks, self.size, width))
        with threads.running_on(self.workers):
            kernel(threads.team_of(self.workers), self._groups, *arguments, sums)
        return sums.sum(axis=0)

    def multiply(self, effects: Array) -> Array:
        """By the Schur complement, for effects of (other levels, LANES)."""
        return self._run(within.multiply, LANES, effects)

    def fit_groups(self, effects: Array, values: Array, sums: Array | None, residuals: Array | None) -> Any:
        """The groups' effects, and what the normal equations of the other levels then lack.

        Each row of `values` is fitted in a lane. In the next lane, `sums` is the right-hand side for all the levels.
        """
        groups = self.levels.sizes[0]
        own = np.empty(0) if sums is None else np.array(sums[:groups])
        columns = (
            read_only(values),
            own,
            np.empty((0, 0)) if residuals is None else residuals,
            np.empty((groups, LANES)),
        )
        lacking = self._run(within.fit_groups, LANES, effects, within.Columns(*columns))
        if sums is not None:
            lacking[:, len(values)] += sums[groups:]
        return columns[-1], lacking


class Panel(Coded):
    """The numeric columns come first. Under the weights of the `sweeps`, they are orthogonal to every level.

    Making them so leaves each with some `rounding`, as a share of its norm.
    """

    def __init__(self, numbers: Array, sweeps: Sweeps, rounding: Array) -> None:
        count, levels = len(numbers), sweeps.levels
        codes = np.empty((len(levels.sizes), numbers.shape[1]), code_type(count + sum(levels.sizes)))
        codes[0] = np.repeat(np.arange(count, count + levels.sizes[0], dtype=codes.dtype), np.diff(levels.starts))
        np.add(levels.codes, count + levels.sizes[0], out=codes[1:], casting="unsafe")
        super().__init__(numbers, codes, np.repeat(np.arange(NUMERIC, len(codes)), [count, *levels.sizes]))
        self.sweeps, self.rounding = sweeps, rounding


def _weighted_pieces(columns: Array, weights: Array | None) -> Iterator[tuple[Array, Array]]:
    for part in slices(columns.shape[1], max(_CACHED_VALUES // len(columns), 256)):
        yield columns[:, part], columns[:, part] if weights is None else columns[:, part] * weights[part]


def squares_of(columns: Array, weights: Array | None) -> Array:
    return functools.reduce(np.add, itertools.starmap(np.vecdot, _weighted_pieces(columns, weights)))


def gram_of(columns: Array, weights: Array | None) -> Array:
    """Of a few long rows, a piece at a time in cache. A pass would take longer to prepare than this takes."""
    is_few = len(columns) <= _FEW_COLUMNS  # for which BLAS spends more on packing than on products
    pieces = _weighted_pieces(columns, weights)
    gram = functools.reduce(np.add, (np.vecdot(a[:, None], b) if is_few else a @ b.T for a, b in pieces))
    return (gram + gram.T) / 2

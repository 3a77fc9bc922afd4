"""X as a Dask array. Each chunk of rows becomes a `Rows` where it lives, and only the answers travel."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import dask
import dask.array as da
import numpy as np

from fastgd._data import arrays
from fastgd._data.dataset import Dataset, Ledger, add_parts
from fastgd._data.dense import Dense
from fastgd._data.rows import Rows
from fastgd._kernels.jit import Array
from fastgd._losses import Family

_FAN_IN = 16


@dataclass(frozen=True)
class _Job:
    """What each chunk is to do. As one callable, it keeps Dask from searching its arguments for more tasks."""

    family: Family
    outputs: int | None
    views: tuple[tuple[Callable[..., Rows], tuple[Any, ...]], ...]
    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    @property
    def __name__(self) -> str:
        """Dask names each task after this. Without it, it would print the arguments, once for every chunk."""
        return f"fastgd-{self.function.__name__.lstrip('_')}"

    def __call__(self, first_row: int, X: Any, y: Any, weights: Any, offset: Any) -> tuple[Any, int]:
        if arrays.is_sparse(X):
            raise TypeError("X is a Dask array of sparse chunks: pass dense chunks, or one SciPy sparse matrix")
        # Dask already keeps every core busy, with a chunk on each.
        rows = Rows.of(X, y, weights, offset, self.family, n_threads=1)
        rows.first_row, ledger = first_row, rows.ledger
        if self.outputs is not None:
            rows.bind_offset(self.outputs)
        with np.errstate(all="ignore"):
            for view, arguments in self.views:
                rows = view(rows, *arguments)
            return self.function(rows, *self.arguments), ledger.passes


def _merge(combine: Callable[..., Any], *answers: tuple[Any, int]) -> tuple[Any, int]:
    values, passes = zip(*answers, strict=True)
    with np.errstate(all="ignore"):
        return functools.reduce(combine, values), max(passes)


class Chunked(Dataset):
    pace, is_sparse, names, categories, factor_of = Dense.pace, False, None, Dense.categories, None
    _selection: tuple[Any, Array]

    def __init__(self, X: Any, y: Any, weights: Any, offset: Any, family: Family, n_threads: int | None) -> None:
        X = _whole_rows(X)
        self.shape, self.elements = X.shape, X.size
        self.family, self.n_threads, self.ledger, self.has_offset = family, n_threads, Ledger(), offset is not None
        y, weights, self._offset = (
            _aligned("y", y, X),
            _aligned("sample_weight", weights, X),
            _aligned("offset", offset, X),
        )
        if y is None:
            raise TypeError("y must hold numbers, but is None")
        arrays.check_column_shape("y", y.shape, len(X))
        if weights is not None and weights.ndim:
            arrays.check_column_shape("sample_weight", weights.shape, len(X))
        starts = itertools.accumulate(X.chunks[0], initial=0)
        parts = zip(starts, *map(_pieces, (X, y, weights, self._offset)), strict=False)
        self._parts = list(itertools.compress(parts, X.chunks[0]))  # without the empty ones
        self._job = _Job(family, None, (), len, ())

    def bind_offset(self, outputs: int) -> None:
        if self._offset is not None:
            arrays.check_offset_shape(self._offset.shape, self.shape[0], outputs)
        self._job = replace(self._job, outputs=outputs)

    def _tasks(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Iterator[Any]:
        job = dask.delayed(replace(self._job, function=function, arguments=arguments), pure=False, traverse=False)
        return (job(*part, pure=False) for part in self._parts)

    def reduce(self, function: Callable[..., Any], *arguments: Any, combine: Callable[..., Any] = add_parts) -> Any:
        merge = dask.delayed(functools.partial(_merge, combine), pure=False)
        level = list(self._tasks(function, arguments))
        while len(level) > 1:
            level = [merge(*level[start : start + _FAN_IN]) for start in range(0, len(level), _FAN_IN)]
        answer, passes = level[0].compute(optimize_graph=False)
        self.ledger.passes += passes
        return answer

    def map(self, function: Callable[..., Rows], *arguments: Any) -> Self:
        view = copy.copy(self)
        view._job = replace(self._job, views=(*self._job.views, (function, arguments)))
        return view

    def with_columns(self, columns: Array) -> Self:
        view = self.map(Rows.with_columns, columns)
        view.shape, view.elements = (self.shape[0], len(columns)), self.shape[0] * len(columns)
        view._selection = self, columns
        return view

    def with_more_columns(self, columns: Array) -> Self:
        whole, chosen = self._selection
        return whole.with_columns(np.concatenate([chosen, columns]))

    def occupied_columns(self) -> None:
        return None

    def typical_row(self) -> Array:
        """From the first chunk that has any weight."""
        rows = (task.compute(optimize_graph=False)[0] for task in self._tasks(Rows.typical_row, ()))
        return next(row for row in rows if not np.isnan(row).any())


def map_rows(function: Callable[..., Array], X: Any, offset: Any, outputs: int) -> Any:
    """A lazy array of `function(chunk, its offset, its first row)`, which has a row of `outputs` for each row of X."""
    X = _whole_rows(X)
    offset = _aligned("offset", offset, X)
    if offset is not None:
        arrays.check_offset_shape(offset.shape, len(X), outputs)
    width, call = () if outputs == 1 else (outputs,), dask.delayed(function, pure=False)
    chunks = zip(X.chunks[0], _pieces(X), _pieces(offset), itertools.accumulate(X.chunks[0], initial=0), strict=False)
    return da.concatenate(
        [
            da.from_delayed(call(*part), (rows, *width), np.float64) if rows else np.empty((0, *width))
            for rows, *part in chunks
        ]
    )


def for_each_chunk(function: Callable[..., Any], y: Any, weights: Any) -> tuple[Any, Any, tuple[Any, ...]]:
    """y and the weights as flat arrays in the same chunks, and `function(y, weights, first row)` for each chunk."""
    y = _measured(y)
    arrays.check_column_shape("y", y.shape, len(y))
    y = y.ravel()
    if (weights := _aligned("sample_weight", weights, y)) is not None:
        weights = weights if weights.ndim else da.full_like(y, weights, dtype=np.float64)
        arrays.check_column_shape("sample_weight", weights.shape, len(y))
        weights = weights.ravel().rechunk(y.chunks)
    parts = zip(_pieces(y), _pieces(weights), itertools.accumulate(y.chunks[0], initial=0), strict=False)
    return y, weights, dask.compute(*itertools.starmap(dask.delayed(function), parts))


def _sized(name: str, array: Any) -> Any:
    arrays.check_dtype(name, array.dtype)
    return _measured(array)


def _measured(array: Any) -> Any:
    # Measuring changes an array in place, so it is done to a copy of the user's.
    return array.copy().compute_chunk_sizes() if any(map(math.isnan, array.shape)) else array


def _whole_rows(X: Any) -> Any:
    X = _sized("X", X)
    arrays.matrix_shape(X.shape)
    return (X[:, None] if X.ndim == 1 else X).rechunk({1: -1})


def _aligned(name: str, value: Any, X: Any) -> Any:
    """A Dask array in the same chunks of rows as X, or None or a single number as it is."""
    if value is None:
        return None
    array: Any = _sized(name, value) if arrays.is_dask(value) else arrays.as_numbers(name, value)[0]
    if array.ndim == 0:
        return np.asarray(array)
    arrays.check_column_shape(name, array.shape[:1], len(X))
    chunks = (X.chunks[0], *(-1,) * (array.ndim - 1))
    return array.rechunk(chunks) if arrays.is_dask(array) else da.from_array(array, chunks, name=False)


def _pieces(value: Any) -> Any:
    return value.to_delayed().ravel() if arrays.is_dask(value) else itertools.repeat(value)

"""X as a Dask array or frame. Each chunk becomes a `Rows` on its worker, and only results are transferred."""

import copy
import functools
import itertools
import math
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.delayed import Delayed
from dask.optimization import cull
from dask.task_spec import Task, TaskRef

from fastgd._base.columns import Categories, Coding
from fastgd._base.types import Array
from fastgd._checks import arrays, kinds, numeric
from fastgd._data.dataset import Dataset, PassCounter, add_parts
from fastgd._data.in_memory import Rows
from fastgd._losses import Family
from fastgd._matrices.categorical import unit_costs_of
from fastgd._matrices.dense import Dense

_FAN_IN = 16  # results merged by each task of the tree reduction


@dataclass(frozen=True)
class _Job:
    """The work for each chunk. It is a single callable so that Dask does not search its arguments for tasks."""

    family: Family
    coding: Coding
    outputs: int | None
    views: tuple[tuple[Callable[..., Rows], tuple[Any, ...]], ...]
    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    @property
    def name(self) -> str:
        return f"fastgd-{self.function.__name__.lstrip('_')}"

    def __call__(self, first_row: int, X: Any, y: Any, weights: Any, offset: Any) -> tuple[Any, int]:
        # Dask already keeps every core busy, with a chunk on each.
        rows = Rows.of(X, y, weights, offset, self.family, 1, self.coding, first_row)
        if rows.is_sparse and rows.factor_of is None:
            raise TypeError("X has sparse chunks: pass dense chunks, or one SciPy sparse matrix")
        counter = rows.counter
        if self.outputs is not None:
            rows.bind_offset(self.outputs)
        with np.errstate(all="ignore"):
            for view, arguments in self.views:
                rows = view(rows, *arguments)
            return self.function(rows, *self.arguments), max(counter.passes, rows.counter.passes)


def _merge(combine: Callable[..., Any], *answers: tuple[Any, int]) -> tuple[Any, int]:
    values, passes = zip(*answers, strict=True)
    with np.errstate(all="ignore"):
        return functools.reduce(combine, values), max(passes)


class _Graph:
    """The tasks that make the chunks, gathered once. `dask.delayed` would merge their graphs anew for every task."""

    def __init__(self, parts: list[tuple[Any, ...]]) -> None:
        self.parts = [tuple(TaskRef(arg.key) if isinstance(arg, Delayed) else arg for arg in part) for part in parts]
        self.tasks = dict(dask.delayed(parts).__dask_graph__())

    def run(self, job: _Job, parts: list[Any], combine: Callable[..., Any]) -> Any:
        """Run the job on these parts, with a tree reduction. The last merge is local, which saves a round trip."""
        token, merge = uuid.uuid4().hex, functools.partial(_merge, combine)
        level: list[Any] = [(f"{job.name}-{token}", k) for k in range(len(parts))]
        tasks = self.tasks | {key: Task(key, job, *part) for key, part in zip(level, parts, strict=True)}
        while len(level) > _FAN_IN:
            groups = [level[start : start + _FAN_IN] for start in range(0, len(level), _FAN_IN)]
            level = [(f"fastgd-merge-{token}", len(tasks) + k) for k in range(len(groups))]
            tasks |= {key: Task(key, merge, *map(TaskRef, group)) for key, group in zip(level, groups, strict=True)}
        return merge(*get_scheduler(cls=Delayed)(cull(tasks, level)[0], level))


class Chunked(Dataset):
    unit_costs, is_sparse, names, categories, factor_of = Dense.unit_costs, False, None, Dense.categories, None
    _whole: Any  # of a view from `with_columns`

    def __init__(self, X: Any, y: Any, weights: Any, offset: Any, family: Family, n_threads: int | None) -> None:
        self.family, self.n_threads = family, n_threads
        self.counter = PassCounter()
        self.has_offset = offset is not None
        # Keep references: a cluster releases persisted data as soon as none remain.
        self._sources = X, y, weights, offset
        if is_frame := kinds.is_dask_frame(X):
            from fastgd._data.dask.partitioned import Partitions

            X = Partitions(X)
            pieces, lengths, shape = X.pieces, X.lengths, (sum(X.lengths), *X.sample.shape[1:])
        else:
            X = _whole_rows(X)
            pieces, lengths, shape = _pieces(X, fuse=True), X.chunks[0], X.shape
        m, n = self.shape = arrays.matrix_shape(shape)
        self.elements = m * n
        y, weights = _aligned("y", y, lengths), _aligned("sample_weight", weights, lengths)
        self._offset = _aligned("offset", offset, lengths)
        if y is None:
            raise TypeError("y must hold numbers, but is None")
        self.n_targets = arrays.count_targets(y.shape, m)
        if weights is not None and weights.ndim:
            arrays.check_column_shape("sample_weight", weights.shape, m)
        if is_frame:
            self._describe(X.sample, X.categories(_pieces(weights)))
        starts = itertools.accumulate(lengths, initial=0)
        parts = zip(starts, pieces, *map(_pieces, (y, weights, self._offset)), strict=False)
        self._graph = _Graph(list(itertools.compress(parts, lengths)))  # without the empty ones
        self._job = _Job(family, Coding(dict(self.categories)), None, (), len, ())

    def _describe(self, sample: Any, categories: Categories) -> None:
        """Set the names, levels and shape from an empty frame with X's columns, and its categories."""
        from fastgd._data import features

        self.categories = categories
        if sample.ndim == 2 or categories:
            self.names = tuple(sample.columns if sample.ndim == 2 else categories)
        if self.names and categories:
            if not all(categories.values()):
                raise ValueError("sample_weight is zero for every sample: some weight must be positive")
            self.factor_of, self.is_sparse = features.factor_numbers(self.names, categories), True
            self.shape = self.shape[0], len(self.factor_of)
            self.unit_costs = unit_costs_of(len(self.names) - len(categories), len(categories))

    def bind_offset(self, outputs: int) -> None:
        if self._offset is not None:
            arrays.offset_columns(self._offset.shape, self.shape[0], outputs, self.family.is_coupled)
        self._job = replace(self._job, outputs=outputs)

    def reduce(self, function: Callable[..., Any], *arguments: Any, combine: Callable[..., Any] = add_parts) -> Any:
        job = replace(self._job, function=function, arguments=arguments)
        answer, passes = self._graph.run(job, self._graph.parts, combine)
        self.counter.passes += passes
        return answer

    def map(self, function: Callable[..., Rows], *arguments: Any) -> Self:
        view = copy.copy(self)
        view._job = replace(self._job, views=(*self._job.views, (function, arguments)))
        return view

    def with_columns(self, columns: Array) -> Self:
        view = self.map(Rows.with_columns, columns)
        view.shape, view.elements = (self.shape[0], len(columns)), min(self.shape[0] * len(columns), self.elements)
        view.factor_of = None if self.factor_of is None else self.factor_of[columns]
        view._whole = self
        return view

    def with_more_columns(self, columns: Array) -> Self:
        return self._whole.with_columns(columns)

    def without_features(self) -> Self:
        view, parts = copy.copy(self), self._graph.parts
        view._graph, stops = copy.copy(self._graph), [*(part[0] for part in parts[1:]), self.shape[0]]
        view._graph.parts = [
            (first, Task(None, np.zeros, stop - first), *rest)
            for (first, _, *rest), stop in zip(parts, stops, strict=True)
        ]
        view.shape, view.elements, view.has_features = (self.shape[0], 1), self.shape[0], False
        view.is_sparse, view.categories, view.factor_of, view.counter = False, {}, None, PassCounter()
        view._job = replace(self._job, coding=Coding({}))
        return view

    def with_family(self, family: Family) -> Self:
        view = copy.copy(self)
        view.family, view.counter, view._job = family, PassCounter(), replace(self._job, family=family)
        return view

    def occupied_columns(self) -> None:
        return None

    def typical_row(self) -> Array:
        """From the first chunk that has any weight."""
        job = replace(self._job, function=Rows.typical_row)
        rows = (self._graph.run(job, [part], add_parts)[0] for part in self._graph.parts)
        return next(row for row in rows if not np.isnan(row).any())


def categories_of(X: Any, weights: Any) -> Categories:
    from fastgd._data.dask.partitioned import Partitions

    partitions = Partitions(X)
    return partitions.categories(_pieces(_aligned("sample_weight", weights, partitions.lengths)))


def map_rows(function: Callable[..., Array], X: Any, offset: Any, outputs: int, is_coupled: bool) -> Any:
    """A lazy array of `function(chunk, its offset, its first row)`, which has a row of `outputs` for each row of X."""
    X = _whole_rows(X)
    offset = _aligned("offset", offset, X.chunks[0])
    if offset is not None:
        arrays.offset_columns(offset.shape, len(X), outputs, is_coupled)
    width, call = () if outputs == 1 else (outputs,), dask.delayed(function, pure=False)
    starts = itertools.accumulate(X.chunks[0], initial=0)
    chunks = zip(X.chunks[0], _pieces(X, fuse=True), _pieces(offset), starts, strict=False)
    blocks = [
        da.from_delayed(call(*part), (rows, *width), np.float64) if rows else np.empty((0, *width))
        for rows, *part in chunks
    ]
    return da.concatenate(blocks)


def for_each_chunk(function: Callable[..., Any], y: Any, weights: Any) -> tuple[Any, Any, tuple[Any, ...]]:
    """y and the weights as flat arrays in the same chunks, and `function(y, weights, first row)` for each chunk."""
    y = _with_chunk_sizes(y)
    arrays.check_column_shape("y", y.shape, len(y))
    y = y.ravel()
    if (weights := _aligned("sample_weight", weights, y.chunks[0])) is not None:
        weights = weights if weights.ndim else da.full_like(y, weights, dtype=np.float64)
        arrays.check_column_shape("sample_weight", weights.shape, len(y))
        weights = weights.ravel().rechunk(y.chunks)
    parts = zip(_pieces(y), _pieces(weights), itertools.accumulate(y.chunks[0], initial=0), strict=False)
    return y, weights, dask.compute(*itertools.starmap(dask.delayed(function), parts))


def _checked_array(name: str, array: Any) -> Any:
    numeric.check_dtype(name, array.dtype)
    return _with_chunk_sizes(array)


def _with_chunk_sizes(array: Any) -> Any:
    # `compute_chunk_sizes` works in place, so call it on a copy.
    return array.copy().compute_chunk_sizes() if any(map(math.isnan, array.shape)) else array


def _whole_rows(X: Any) -> Any:
    X = _checked_array("X", X)
    arrays.matrix_shape(X.shape)
    return (X[:, None] if X.ndim == 1 else X).rechunk({1: -1})


def _aligned(name: str, value: Any, lengths: tuple[int, ...]) -> Any:
    """A Dask array with these chunk lengths. None and scalars pass through."""
    if value is None:
        return None
    if kinds.is_dask_frame(value):
        from fastgd._data.dask.partitioned import as_numbers

        value = as_numbers(name, value)
    array: Any = _checked_array(name, value) if kinds.is_dask(value) else arrays.as_numbers(name, value)[0]
    if array.ndim == 0:
        return np.asarray(array)
    arrays.check_column_shape(name, array.shape[:1], sum(lengths))
    chunks = (lengths, *(-1,) * (array.ndim - 1))
    return array.rechunk(chunks) if kinds.is_dask(array) else da.from_array(array, chunks, name=False)


def _pieces(value: Any, fuse: bool = False) -> Any:
    """Only X is worth fusing. Dask can lose a task if it fuses an array that was made from a frame's partitions."""
    return value.to_delayed(optimize_graph=fuse).ravel() if kinds.is_dask(value) else itertools.repeat(value)

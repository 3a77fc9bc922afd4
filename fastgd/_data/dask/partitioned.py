"""Dask frames and series, whose partitions become the chunks of a `Chunked`."""

import itertools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd

from fastgd._base.columns import Categories
from fastgd._base.types import Array
from fastgd._checks import arrays, frames
from fastgd._data import features


class Partitions:
    def __init__(self, frame: Any) -> None:
        self.sample, self.pieces = dd.utils.make_meta(frame), frame.to_delayed()
        self.lengths: tuple[int, ...] = dask.compute(*map(dask.delayed(len), self.pieces))

    def as_array(self, convert: Callable[[Any], Array], dtype: Any) -> Any:
        call, width = dask.delayed(convert, pure=False), self.sample.shape[1:]
        chunks = zip(self.pieces, self.lengths, strict=True)
        return da.concatenate([da.from_delayed(call(piece), (rows, *width), dtype) for piece, rows in chunks])

    def categories(self, weights: Iterable[Any]) -> Categories:
        """A column's order counts as declared only if all its partitions declare the same."""
        columns = pd.DataFrame(self.sample).items()
        names = [name for name, column in columns if frames.is_categorical(frames.wrapped("X", column))]
        if not names:
            return {}
        parts = zip(self.pieces, weights, itertools.accumulate(self.lengths, initial=0), strict=False)
        find = dask.delayed(_levels_in, pure=False)
        found = dask.compute(*(find(names, *part) for part in itertools.compress(parts, self.lengths)))
        return {name: _merge_levels([each[name] for each in found]) for name in names}


def as_numbers(name: str, value: Any) -> Any:
    return Partitions(value).as_array(lambda piece: arrays.as_numbers(name, piece)[0].astype(np.float64), np.float64)


def as_labels(y: Any) -> Any:
    """Text, categories and nullable types come as objects."""
    partitions = Partitions(y)
    dtype = partitions.sample.to_numpy().dtype if isinstance(getattr(y, "dtype", None), np.dtype) else object
    return partitions.as_array(lambda piece: piece.to_numpy(dtype), dtype)


def _levels_in(names: list[Hashable], piece: Any, weights: Any, first_row: int) -> dict[Hashable, tuple[Any, Any]]:
    """For each column, the order that it declares, if any, and the labels in rows with weight."""
    piece, weights = pd.DataFrame(piece), None if weights is None else arrays.as_weights(weights, len(piece))
    columns = {name: features.read_levels(name, frames.wrapped("X", piece[name]), first_row) for name in names}
    return {name: (each.labels if each.is_ordered else None, each.used(weights)) for name, each in columns.items()}


def _merge_levels(found: list[tuple[Any, list[Any]]]) -> tuple[Hashable, ...]:
    declared, used = found[0][0], {label for _, labels in found for label in labels}
    if declared is None or any(order != declared for order, _ in found):
        return features.in_order(list(used), is_ordered=False)
    return features.in_order([label for label in declared if label in used], is_ordered=True)


def map_rows(function: Callable[..., Array], sample: Array, frame: Any, *arguments: Any) -> Any:
    """`function(partition, *arguments)`, as a lazy series or frame on the same rows. `sample` is an example result."""

    def on_partition(piece: Any, *arguments: Any) -> Any:
        return _indexed(function(piece, *arguments) if len(piece) else sample[:0], piece.index)

    meta = _indexed(sample[:0], dd.utils.make_meta(frame).index)
    return dd.map_partitions(on_partition, frame, *arguments, meta=meta, enforce_metadata=False)


def _indexed(values: Array, index: Any) -> Any:
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index)

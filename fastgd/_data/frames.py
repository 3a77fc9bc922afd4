"""Data frames and series of any library that Narwhals knows."""

from typing import Any

import narwhals as nw
import numpy as np

from fastgd._data import arrays
from fastgd._data.arrays import Names
from fastgd._kernels.jit import Array


def read(name: str, value: Any) -> tuple[Array, Names] | None:
    """The numbers and the column names, or None if `value` is no frame or series."""
    arrays.refuse_dask_frame(name, value)
    try:
        frame = nw.from_native(value, pass_through=True, allow_series=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{name} has duplicate column names: rename them. {error}") from error
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame: pass {name}.collect()")
    if isinstance(frame, nw.Series):
        return _read_column(name, frame), None
    if not isinstance(frame, nw.DataFrame):
        return None

    names = tuple(frame.columns)
    if set(frame.schema.values()) in ({nw.Float64()}, {nw.Float32()}):
        table = np.asarray(frame.to_native())  # in place, where the library holds the columns as one block
        if table.dtype.kind == "f":
            return table, names
    table = np.empty(frame.shape, order="F")
    for j, column in enumerate(frame.iter_columns()):
        table[:, j] = _read_column(f"{name}'s column {names[j]!r}", column)
    return table, names


def _read_column(name: str, column: nw.Series[Any]) -> Array:
    dtype = column.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        values = column.to_numpy()
        return values if values.dtype.kind in "biuf" else column.cast(nw.Float64).to_numpy()
    if dtype in (nw.Object, nw.Unknown) and str(getattr(column.to_native(), "dtype", "")) != "category":
        return arrays.as_numbers(name, np.asarray(column.to_native()))[0]
    remedy = "convert it to a number, such as days since a start" if dtype.is_temporal() else "one-hot encode it"
    raise TypeError(f"{name} is {type(dtype).__name__}, not numeric: {remedy}, or drop it")

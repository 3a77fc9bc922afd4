"""Data frames and series of any library that Narwhals knows, as numbers."""

import sys
from typing import Any

import narwhals as nw
import numpy as np

from fastgd._base.columns import Names
from fastgd._base.types import Array
from fastgd._checks import kinds, numeric


def wrapped(name: str, value: Any) -> nw.DataFrame[Any] | nw.Series[Any] | None:
    """None if `value` is no frame or series."""
    if kinds.is_dask_frame(value):
        raise TypeError(f"{name} is a Dask frame or series, but X is in memory: pass {name}.compute()")
    if kinds.is_instance(value, "pyarrow", "RecordBatch"):
        value = sys.modules["pyarrow"].Table.from_batches([value])
    if name == "X":  # a bare categorical array is a categorical column, even if its levels are numbers
        if kinds.is_instance(value, "pyarrow", "DictionaryArray"):
            value = sys.modules["pyarrow"].chunked_array([value])
        elif kinds.is_instance(getattr(value, "dtype", None), "pandas", "CategoricalDtype", "ArrowDtype"):
            is_coded = str(value.dtype).startswith(("category", "dictionary"))
            value = sys.modules["pandas"].Series(value, copy=False) if is_coded else value
    try:
        frame = nw.from_native(value, pass_through=True, allow_series=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{name} has duplicate column names: rename them. {error}") from error
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame: pass {name}.collect()")
    return frame if isinstance(frame, nw.DataFrame | nw.Series) else None


def is_categorical(column: Any) -> bool:
    return column.dtype in (nw.Categorical, nw.Enum)


def read(name: str, frame: nw.DataFrame[Any] | nw.Series[Any]) -> tuple[Array, Names]:
    if isinstance(frame, nw.Series):
        return read_column(name, frame), None
    names = tuple(frame.columns)
    if set(frame.schema.values()) in ({nw.Float64()}, {nw.Float32()}):
        array = np.asarray(frame.to_native())  # in place, where the library holds the columns as one block
        if array.dtype.kind == "f":
            return array, names
    array = np.empty(frame.shape, order="F")
    for j, column in enumerate(frame.iter_columns()):
        array[:, j] = read_column(f"{name}'s column {names[j]!r}", column)
    return array, names


def read_column(name: str, column: nw.Series[Any]) -> Array:
    dtype = column.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        if dtype not in (nw.Int128, nw.UInt128) and (values := column.to_numpy()).dtype.kind in "biuf":
            return values
        return column.cast(nw.Float64).to_numpy()
    if dtype in (nw.Object, nw.Unknown):
        return numeric.as_array(name, np.asarray(column.to_native()))
    raise TypeError(f"{name} is {type(dtype).__name__}, not numeric: {_remedy(name, column)}")


def _remedy(name: str, column: nw.Series[Any]) -> str:
    if column.dtype.is_temporal():
        return "convert it to a number, such as days since a start"
    if name == "y":
        return "for class labels use fastgd.estimators.GLMClassifier or GLMClassifierCV, or number them 0, 1, 2…"
    if not name.startswith("X") or column.dtype != nw.String:
        return "convert it to numbers"
    if column.implementation.is_polars():
        cast = f"X.cast({{{column.name!r}: pl.Categorical}})"
    elif column.implementation.is_pyarrow():
        cast = f"X[{column.name!r}].dictionary_encode()"
    else:
        cast = f"X.astype({{{column.name!r}: 'category'}})"
    return f"drop it, or give each of its values a coefficient with {cast}"

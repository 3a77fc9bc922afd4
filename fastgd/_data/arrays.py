"""From data as people hold it to read-only float arrays, copying only what cannot be read in place.

Missing values of every kind become NaN here, so that one search reports them all.
"""

import decimal
import numbers
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgd._columns import Names as Names
from fastgd._types import Array, read_only

_REMEDIES = {
    "c": "complex numbers: pass the real and imaginary parts as separate columns",
    "M": "dates: convert them to numbers, such as days since a start",
    "m": "durations: convert them to numbers, such as seconds",
    "V": "records: pass a plain numeric array, or a data frame",
}
_TEXT = "text: convert it to numbers. Features can be a frame's categorical columns, and GLMClassifier takes labels"


def is_instance(value: Any, module: str, *names: str) -> bool:
    """`isinstance` without importing: nobody holds an object from a module that is not loaded."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name, ()) for name in names))


def is_dask(value: Any) -> bool:
    return type(value) is not np.ndarray and is_instance(value, "dask.array", "Array")


def is_sparse(value: Any) -> bool:
    return type(value) is not np.ndarray and is_instance(value, "scipy.sparse", "sparray", "spmatrix")


def is_dask_frame(value: Any) -> bool:
    return type(value) is not np.ndarray and is_instance(value, "dask.dataframe", "DataFrame", "Series")


def is_plain(value: Any) -> bool:
    """Whether it is surely no frame, so that Narwhals need not be imported to find out."""
    return isinstance(value, np.ndarray | list | tuple | numbers.Number)


def check_dtype(name: str, dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biufO":
        raise TypeError(f"{name} holds {_REMEDIES.get(dtype.kind, _TEXT)}")


def as_numbers(name: str, value: Any) -> tuple[Array, Names]:
    """An array of a real dtype, and its column names if it was a data frame."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value, None
    if not is_plain(value):
        from fastgd._data import frames

        if is_sparse(value):
            raise TypeError(f"{name} cannot be sparse: pass {name}.toarray()")
        if (frame := frames.wrapped(name, value)) is not None:
            return frames.read(name, frame)
    if isinstance(value, list | tuple) and value and is_instance(value[0], "numpy.ma", "MaskedArray"):
        value = np.ma.asarray(value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is ragged: give every row the same length") from error
    check_dtype(name, array.dtype)
    if is_instance(value, "numpy.ma", "MaskedArray") and np.ma.is_masked(value):
        array = np.where(value.mask, np.nan, array)
    return (_from_objects(name, array) if array.dtype == object else array), None


def _from_objects(name: str, array: Array) -> Array:
    """NumPy's own conversion would read the text "1.5" as a number."""
    if set(map(type, array.flat)) <= {bool, int, float}:  # as a frame with a boolean column gives
        return array.astype(np.float64)
    result = np.empty(array.shape)
    for index, item in np.ndenumerate(array):
        if isinstance(item, numbers.Real | decimal.Decimal | np.bool_) and not isinstance(item, np.timedelta64):
            result[index] = item
        elif item is None or is_instance(item, "pandas.api.typing", "NAType"):
            result[index] = np.nan
        else:
            place = f" at {position(index)}" if index else ""
            raise TypeError(f"{name} must hold numbers, but has a {type(item).__name__}{place}: {item!r:.40}")
    return result


def position(index: Sequence[int], names: Names = None, first_row: int = 0) -> str:
    row = f"row {first_row + index[0]}"
    return row if len(index) == 1 else f"{row}, column {names[index[1]] if names else int(index[1])!r}"


def refuse_non_finite(name: str, array: Array, names: Names = None, first_row: int = 0) -> None:
    finite = np.isfinite(array)
    if not finite.all():
        index = np.argwhere(~finite)[0]
        raise non_finite_error(name, array[tuple(index)], position(index, names, first_row))


def non_finite_error(name: str, value: float, place: str) -> ValueError:
    what = "a missing value (NaN)" if np.isnan(value) else "an infinite value"
    return ValueError(f"{name} has {what} at {place}: drop that row, or fill the value in")


def matrix_shape(shape: tuple[Any, ...]) -> tuple[int, int]:
    if len(shape) not in (1, 2):
        raise ValueError(f"X must be (samples, features), or (samples,) for one feature, but its shape is {shape}")
    if 0 in shape:
        raise ValueError(f"X is empty: its shape is {shape}, and it needs at least one sample and one feature")
    return shape[0], shape[1] if len(shape) == 2 else 1


def check_column_shape(name: str, shape: tuple[Any, ...], m: int) -> None:
    if len(shape) == 0 or shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must have one value for each sample, as ({m},) or ({m}, 1), but its shape is {shape}")
    if shape[0] != m:
        raise ValueError(f"X has {m} rows but {name} has {shape[0]}: they pair by position, so must be equally long")


def as_column(name: str, value: Any, m: int) -> Array:
    array = as_numbers(name, value)[0]
    check_column_shape(name, array.shape, m)
    column = np.ascontiguousarray(array.reshape(m), np.float64)
    return read_only(column if column.flags.aligned else column.copy())


def count_targets(shape: tuple[Any, ...], m: int) -> int:
    """How many columns a y of this shape has."""
    is_table = len(shape) == 2 and shape[1] > 1
    check_column_shape("y", shape[:1] if is_table else shape, m)
    return shape[1] if is_table else 1


def as_targets(value: Any, m: int) -> tuple[Array, Names]:
    """(m,), or for many targets a (targets, m) view, of any dtype and order, with their names."""
    array, names = as_numbers("y", value)
    return (as_column("y", array, m), None) if count_targets(array.shape, m) == 1 else (read_only(array.T), names)


def as_weights(value: Any, m: int) -> Array:
    """From a number, or from a value for each row."""
    array = as_numbers("sample_weight", value)[0]
    return as_column("sample_weight", array if array.ndim else np.full(m, array), m)


def offset_columns(shape: tuple[Any, ...], m: int, outputs: int, is_coupled: bool) -> int:
    """How many columns an offset of this shape stands for. Targets may share one, but classes may not."""
    if not is_coupled and (outputs == 1 or shape[1:] in ((), (1,))):
        if shape:
            check_column_shape("offset", shape, m)
        return 1
    if shape not in ((), (m, outputs)):
        each = "class" if is_coupled else f"target, or ({m},) for all alike"
        raise ValueError(f"offset must be ({m}, {outputs}), with a column for each {each}, but its shape is {shape}")
    return outputs


def as_offset(
    value: Any, m: int, outputs: int, is_coupled: bool, first_row: int = 0, weights: Array | None = None
) -> Array:
    """(outputs, m), or (1, m) if they share it, from a number or from a value for each score."""
    array = as_numbers("offset", value)[0]
    outputs = offset_columns(array.shape, m, outputs, is_coupled)
    if array.ndim and weights is not None and not weights.all():  # such a row may well have the offset log(0)
        array = np.where((weights == 0) & ~np.isnan(array.T), 0.0, array.T).T
    refuse_non_finite("offset", np.atleast_1d(array), first_row=first_row)
    table = array.reshape(m, outputs) if array.ndim else np.broadcast_to(array, (m, outputs))
    return read_only(np.require(table.T, np.float64, ["C", "A"]))

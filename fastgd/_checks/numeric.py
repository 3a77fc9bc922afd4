"""Conversion of array-likes to real numbers, and errors that locate an invalid value.

Missing values of every kind become NaN here, so that one search reports them all.
"""

import decimal
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgd._base.columns import Names
from fastgd._base.types import Array
from fastgd._checks.kinds import is_instance

_REMEDIES = {
    "c": "complex numbers: pass the real and imaginary parts as separate columns",
    "M": "dates: convert them to numbers, such as days since a start",
    "m": "durations: convert them to numbers, such as seconds",
    "V": "records: pass a plain numeric array, or a data frame",
}
_FOR_TEXT = {"X": ", or to a frame's categorical columns", "y": ", or use GLMClassifier or GLMClassifierCV"}


def check_dtype(name: str, dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biufO":
        text = f"text: convert it to numbers{_FOR_TEXT.get(name, '')}"
        raise TypeError(f"{name} holds {_REMEDIES.get(dtype.kind, text)}")


def as_array(name: str, value: Any) -> Array:
    if isinstance(value, list | tuple) and value and is_instance(value[0], "numpy.ma", "MaskedArray"):
        value = np.ma.asarray(value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is ragged: give every row the same length") from error
    check_dtype(name, array.dtype)
    if is_instance(value, "numpy.ma", "MaskedArray") and np.ma.is_masked(value):
        array = np.where(value.mask, np.nan, array)
    return _from_objects(name, array) if array.dtype == object else array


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

"""Group labels: one per row, of any sortable type."""

import bisect
import datetime
from collections.abc import Hashable
from typing import Any

import numpy as np

from fastgd._base.types import Array
from fastgd._checks import arrays, kinds
from fastgd._checks.labels import as_key, as_labels, as_series, is_missing, unambiguous


def factorise(name: str, value: Any, m: int, first_row: int = 0) -> tuple[Array, Array]:
    """The distinct labels, sorted, and each row's index among them."""
    if kinds.is_dask_frame(value):
        raise TypeError(f"{name} is a Dask series: pass {name}.compute()")
    labels = as_labels(value)
    arrays.check_column_shape(name, labels.shape, m)
    labels = labels.reshape(m)
    missing = np.ma.getmaskarray(value).reshape(m) if np.ma.isMaskedArray(value) else np.zeros(m, bool)
    if labels.dtype == object:
        return _factorise_objects(name, labels, missing, first_row)
    _refuse_missing(name, missing | (labels != labels) if labels.dtype.kind in "fmM" else missing, first_row)
    if labels.dtype.kind in "iu" and m and int(labels.max()) - int(least := labels.min()) < 4 * m:  # no need to sort
        steps = np.subtract(labels, least, dtype=np.intp, casting="unsafe")  # if both wrap round, they do so alike
        occurs = np.bincount(steps) > 0
        codes = steps if occurs.all() else (occurs.cumsum() - 1).take(steps)
        return np.flatnonzero(occurs).astype(labels.dtype) + least, codes
    return np.unique(labels, return_inverse=True)


def _factorise_objects(name: str, labels: Array, missing: Array, first_row: int) -> tuple[Array, Array]:
    """Hashing, because sorting Python's objects is slow."""
    first_seen: dict[Hashable, int] = {}
    codes = np.array([first_seen.setdefault(label, len(first_seen)) for label in unambiguous(labels.tolist())], np.intp)
    distinct = np.fromiter(first_seen, object, len(first_seen))
    _refuse_missing(name, missing | np.array(list(map(is_missing, distinct)), bool)[codes], first_row)
    try:
        order = np.argsort(distinct)
    except TypeError as error:
        remedy = "make them all text, or all numbers"
        raise TypeError(f"{name} mixes labels that cannot be sorted together: {remedy}") from error
    return distinct[order], np.argsort(order)[codes]


def _refuse_missing(name: str, missing: Array, first_row: int) -> None:
    if missing.any():
        row = first_row + missing.argmax()
        raise ValueError(f"{name} has a missing value at row {row}: drop that row, or give it a label")


def with_zone(labels: Array, value: Any) -> Array:
    """NumPy reads the zoned times of Polars and Arrow as naive ones in UTC, which equal none of the originals."""
    value = as_series(value)
    zone = getattr(getattr(value, "dtype", None), "time_zone", None) or getattr(
        getattr(value, "type", None), "tz", None
    )
    if not zone or (labels != (times := labels.astype("M8[us]"))).any():  # Python's times have no nanoseconds
        return labels
    return np.array([time.replace(tzinfo=datetime.UTC) for time in times.tolist()])


def rows_by_group(codes: Array, count: int) -> tuple[Array, Array]:
    """The rows, group by group and otherwise in order, and where each group starts and stops among them."""
    sizes = np.bincount(codes, minlength=count)
    stops = sizes.cumsum()
    # NumPy sorts narrow integers by radix.
    return np.argsort(codes.astype(np.min_scalar_type(count)), kind="stable"), np.column_stack([stops - sizes, stops])


def as_keys(labels: Array) -> list[Any]:
    """The labels as Python scalars, except dates and durations, which `tolist` would turn into integers."""
    return list(labels) if labels.dtype.kind in "mM" else labels.tolist()


def place_of(labels: Array, label: Any) -> int:
    """The index of `label` in the sorted `labels`. Python compares the numbers, which NumPy would round to floats."""
    key: Any = as_key(label)
    is_time = labels.dtype.kind in "mM"
    label_at = labels.__getitem__ if is_time else labels.item
    try:
        if is_time:
            if getattr(key, "tzinfo", None):
                raise KeyError(label)
            key = key.to_numpy() if hasattr(key, "to_numpy") else labels.dtype.type(key)
        elif isinstance(key, np.generic) and key.dtype.kind not in "mM":
            key = key.item()
        elif type(key) is float and labels.dtype.kind == "f":
            with np.errstate(over="ignore"):
                key = labels.dtype.type(key).item()
        place = bisect.bisect_left(range(len(labels)), key, key=label_at)
        if label_at(place) <= key <= label_at(place):
            return place
    except (TypeError, ValueError, IndexError, ArithmeticError):
        pass
    raise KeyError(label)

"""Labels of groups, classes, levels and columns: reading them exactly, and telling which are the same."""

import datetime
import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from fastgd._base.types import Array
from fastgd._checks.kinds import is_instance


def as_labels(value: Any) -> Array:
    """`np.asarray`, but a missing value stays missing and an integer keeps every digit."""
    value = as_series(value)
    if isinstance(value, list | tuple):
        types = set(map(type, value))
        return np.asarray(value, object if len(types) > 1 or (types == {int} and max(value) >= 2**63) else None)
    if is_instance(getattr(value, "dtype", None), "polars", "Int128", "UInt128"):
        return np.array(value.to_list(), object)
    labels = np.asarray(value)
    if hasattr(labels.dtype, "na_object"):
        return labels.astype(np.dtypes.StringDType(na_object=None)).astype(object)
    return labels


def as_series(value: Any) -> Any:
    """The only column of an Arrow or Polars table. A dictionary is decoded, since NumPy would miss its nulls."""
    is_table = is_instance(value, "pyarrow", "Table", "RecordBatch") or is_instance(value, "polars", "DataFrame")
    if is_table and value.shape[1] == 1:
        [value] = value.iter_columns() if hasattr(value, "iter_columns") else value.columns
    is_dictionary = is_instance(getattr(value, "type", None), "pyarrow", "DictionaryType")
    return value.cast(value.type.value_type) if is_dictionary else value


def is_missing(label: Any) -> bool:
    """True for None, for NaN (unequal to itself) and for pandas' NA (whose comparison gives no bool)."""
    return label is None or not isinstance(same := label == label, bool | np.bool_) or not same


def as_key(label: Any) -> Hashable:
    """A stand-in under which `==` and `hash` find the same label, and no other."""
    if isinstance(label, tuple):
        return tuple(map(as_key, label))
    if isinstance(label, float | np.floating) and math.isnan(label):
        return math.nan  # containers find it by identity
    if isinstance(label, datetime.datetime) and label.tzinfo and (offset := label.utcoffset()) is not None:
        # In the hour that a clock repeats, a time equals its twin, and no time in another zone (PEP 495).
        plain, fixed = datetime.datetime.combine(label.date(), label.timetz()), datetime.timezone(offset)
        if plain != plain.replace(tzinfo=fixed):
            return label.replace(tzinfo=fixed, fold=0)
    return label


def unambiguous(labels: list[Any]) -> list[Any]:
    """`as_key` for each of a column's labels, if they are zoned times."""
    return list(map(as_key, labels)) if labels and getattr(labels[0], "tzinfo", None) else labels


def names_along(value: Any) -> list[Hashable] | None:
    """The labels on the last axis of a frame or a pandas Series, as keys."""
    if is_instance(value, "pandas", "Series"):
        return list(map(as_key, value.index))
    is_arrow = is_instance(value, "pyarrow", "Table", "RecordBatch")
    names = getattr(value, "column_names" if is_arrow else "columns", None)
    return None if names is None else list(map(as_key, names))


def are_positions(names: list[Hashable]) -> bool:
    """Whether they are 0, 1, 2…, which pandas gives to what has no labels."""
    return names == list(range(len(names)))

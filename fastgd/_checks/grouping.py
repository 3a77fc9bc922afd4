"""Group labels: one per row, of any sortable type."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from fastgd._base.types import Array
from fastgd._checks import arrays, kinds


def factorise(name: str, value: Any, m: int) -> tuple[Array, Array]:
    """The distinct labels, sorted, and each row's index among them."""
    if kinds.is_dask_frame(value):
        raise TypeError(f"{name} is a Dask series: pass {name}.compute()")
    labels = np.asarray(value, object if isinstance(value, list | tuple) and len(set(map(type, value))) > 1 else None)
    arrays.check_column_shape(name, labels.shape, m)
    labels = labels.reshape(m)
    missing = np.ma.getmaskarray(value).reshape(m) if np.ma.isMaskedArray(value) else np.zeros(m, bool)
    if labels.dtype == object:
        return _factorise_objects(name, labels, missing)
    _refuse_missing(name, missing | (labels != labels) if labels.dtype.kind in "fmM" else missing)
    if labels.dtype.kind in "iu" and int(labels.max()) - int(least := labels.min()) < 4 * m:  # no need to sort
        steps = (labels - least).view(f"u{labels.itemsize}").astype(np.intp)
        occurs = np.bincount(steps) > 0
        return np.flatnonzero(occurs).astype(labels.dtype) + least, (occurs.cumsum() - 1)[steps]
    return np.unique(labels, return_inverse=True)


def _factorise_objects(name: str, labels: Array, missing: Array) -> tuple[Array, Array]:
    """Hashing, because sorting Python's objects is slow."""
    first_seen: dict[Hashable, int] = {}
    codes = np.array([first_seen.setdefault(label, len(first_seen)) for label in labels.tolist()])
    distinct = np.fromiter(first_seen, object, len(first_seen))
    _refuse_missing(name, missing | np.array(list(map(_is_missing, distinct)))[codes])
    try:
        order = np.argsort(distinct)
    except TypeError as error:
        remedy = "make them all text, or all numbers"
        raise TypeError(f"{name} mixes labels that cannot be sorted together: {remedy}") from error
    return distinct[order], np.argsort(order)[codes]


def _is_missing(label: Any) -> bool:
    """True for None, for NaN (unequal to itself) and for pandas' NA (whose comparison gives no bool)."""
    return label is None or not isinstance(same := label == label, bool | np.bool_) or not same


def _refuse_missing(name: str, missing: Array) -> None:
    if missing.any():
        raise ValueError(f"{name} has a missing value at row {missing.argmax()}: drop that row, or give it a label")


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
    """The index of `label` in the sorted `labels`."""
    try:
        key = np.fromiter([label], object if labels.dtype.kind not in "mM" else labels.dtype, 1)
        place = int(labels.searchsorted(key[0] if labels.dtype != object else key).item())
        if labels[place] == label:
            return place
    except (TypeError, ValueError, IndexError):
        pass
    raise KeyError(label)

"""What a formula's names refer to: the columns of a table, and the user's own variables. Each notes what is read."""

from collections.abc import Iterator, Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from fastgd._checks import frames, grouping, kinds, numeric
from fastgd._data import features

Kind = Any  # "numbers", "text", or a categorical column's levels and whether they are ordered


class Watched(Mapping[str, Any]):
    def __init__(self, values: Mapping[str, Any]) -> None:
        self.given, self.used = values, dict[str, Any]()

    def __contains__(self, name: object) -> bool:
        return name in self.given

    def __iter__(self) -> Iterator[str]:
        return iter(self.given)

    def __len__(self) -> int:
        return len(self.given)

    def __getitem__(self, name: str) -> Any:
        if name not in self.used:
            self.used[name] = self._read(name)
        return self.used[name]

    def _read(self, name: str) -> Any:
        return self.given[name]


class Columns(Watched):
    """As pandas' series, checked and converted on first use. The others may hold anything."""

    def __init__(self, data: Any, fitted: Mapping[str, Kind] | None = None, first_row: int = 0) -> None:
        """After a fit, only the `fitted` columns are seen, and each is made the kind that it was then."""
        if kinds.is_lazy(data):
            raise TypeError("a formula needs all the rows in memory, for its knots and centres: pass data.compute()")
        frame = frames.wrapped("data", pd.DataFrame(data) if isinstance(data, Mapping) else data)
        if not isinstance(frame, nw.DataFrame):
            raise TypeError(f"data must be a data frame, not a {type(data).__name__}")
        if not len(frame):
            raise ValueError("data is empty: it needs at least one row")
        if missing := [name for name in fitted or () if name not in frame.columns]:
            raise ValueError(f"X lacks the formula's columns {missing}")
        super().__init__(dict.fromkeys(frame.columns if fitted is None else fitted))
        self.frame, self.fitted, self.first_row = frame, fitted, first_row

    @property
    def kinds(self) -> dict[str, Kind]:
        """Of those that have been read."""
        return {name: _kind_of(values) for name, values in self.used.items()}

    def _read(self, name: str) -> Any:
        column = self.frame.get_column(name)
        if column.dtype == nw.Categorical and column.implementation.is_polars():  # whose order is by chance
            column = column.cast(nw.String)
        values = column.to_pandas().reset_index(drop=True)
        if (missing := values.isna().to_numpy()).any():
            place = numeric.position([int(missing.argmax()), 0], (name,), self.first_row)
            raise ValueError(f"the data has a missing value at {place}: drop that row, or fill the value in")
        values = _as_kind(name, values, self.fitted[name]) if self.fitted else values
        # Narrow integers would wrap round in a product or a power, and nullable types confuse NumPy.
        if values.dtype.kind not in "biuf" or values.dtype in (np.int64, np.uint64):
            return values
        return values.astype({"b": bool, "f": float}.get(values.dtype.kind, np.int64))


def _kind_of(values: Any) -> Kind:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return tuple(values.cat.categories.tolist()), bool(values.cat.ordered)
    return "text" if has_levels(values) else "numbers"


def _as_kind(name: str, values: Any, kind: Kind) -> Any:
    if kind == "text":
        return values if has_levels(values) else as_categories(values)
    if kind == "numbers":
        if has_levels(values) and has_levels(values := pd.Series(np.asarray(values))):
            raise TypeError(f"X's column {name!r} holds labels, but it held numbers in the fit")
        return values
    (declared, is_ordered), values = kind, as_categories(values)
    column = features.read_levels(name, nw.from_native(values, series_only=True))
    positions = column.positions(declared)
    new = [label for label, place in zip(column.labels, positions, strict=True) if place < 0]
    positions[positions < 0] = len(declared) + np.arange(len(new))
    levels = pd.Index([*declared, *new], tupleize_cols=False)
    return pd.Series(pd.Categorical.from_codes(positions[column.codes], levels, bool(is_ordered and not new)))


def as_categories(values: Any) -> Any:
    """Of a series, with the levels in their declared order or else sorted."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "iu":  # counting is quicker than hashing
        labels, codes = grouping.factorise("data", values.to_numpy(), len(values))
    else:
        codes, labels = pd.factorize(values, sort=True)
    return pd.Series(pd.Categorical.from_codes(codes, labels, validate=False), copy=False)


def has_levels(values: Any) -> bool:
    """Whether they are categories or text. Python's objects are, unless they are all numbers."""
    dtype = getattr(values, "dtype", None)
    if dtype is None or dtype.kind not in "OUST":
        return False
    numbers = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
    return not (isinstance(dtype, np.dtype) and pd.api.types.infer_dtype(values) in numbers)

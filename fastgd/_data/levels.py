"""The levels of categorical columns: which there are, and which rows have them."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from fastgd._base.columns import Categories, Names, spans
from fastgd._base.types import Array
from fastgd._checks import frames
from fastgd._matrices.base import NUMERIC

_SCAN_STRIDE = 61  # a first scan of every 61st row usually finds all the levels


class Labelled(NamedTuple):
    """A column as labels and integer codes. Labels may be repeated or unused."""

    labels: list[Any]
    codes: Array
    is_ordered: bool  # whether the label order was declared, rather than taken from the order of the rows

    def used(self, weights: Array | None) -> list[Any]:
        codes = self.codes if weights is None else self.codes[weights != 0]
        is_used = np.zeros(len(self.labels), bool)
        is_used[codes[::_SCAN_STRIDE]] = True
        if not is_used.all():
            is_used[codes] = True
        return list(itertools.compress(self.labels, is_used.tolist()))

    def positions(self, levels: Sequence[Hashable]) -> Array:
        """Where each label is among the levels, or −1."""
        if self.labels == list(levels):
            return np.arange(len(levels))
        index = {level: position for position, level in enumerate(levels)}
        return np.array([index.get(label, -1) for label in self.labels], np.intp)


def read(name: Hashable, column: Any, first_row: int = 0) -> Labelled:
    """From a categorical column, or from one of plain labels."""
    missing = column.is_null().to_numpy()
    if missing.any():
        place = f"row {first_row + missing.argmax()}, column {name!r}"
        raise ValueError(f"X has a missing value at {place}: drop that row, or give it a level of its own")
    native = column.to_native()
    if not frames.is_categorical(column):
        index: dict[Hashable, int] = {}
        codes = np.array([index.setdefault(label, len(index)) for label in column.to_list()], np.intp)
        return Labelled(list(index), codes, False)
    if column.implementation.is_polars():
        if column.dtype != nw.Enum:  # its own codes are shared with every other column in the process
            native = column.cast(nw.Enum(column.unique().cast(nw.String).to_list())).to_native()
        return Labelled(native.dtype.categories.to_list(), native.to_physical().to_numpy(), column.dtype == nw.Enum)
    if str(getattr(native, "dtype", "")) == "category":
        return Labelled(native.cat.categories.tolist(), native.cat.codes.to_numpy(), True)
    arrow = column.to_arrow()
    arrow = arrow.combine_chunks() if hasattr(arrow, "chunks") else arrow
    return Labelled(arrow.dictionary.to_pylist(), arrow.indices.to_numpy().astype(np.intp), arrow.type.ordered)


def in_order(used: list[Any], is_ordered: bool) -> tuple[Hashable, ...]:
    distinct = dict.fromkeys(used)
    return tuple(distinct if is_ordered else sorted(distinct))


def factor_of(names: Names, categories: Categories) -> Array:
    """For each coefficient, the rank of its categorical column by falling number of levels."""
    ranks = {name: rank for rank, name in enumerate(sorted(categories, key=lambda name: -len(categories[name])))}
    columns = spans(names, categories)
    return np.repeat([ranks.get(name, NUMERIC) for name in columns], list(map(len, columns.values())))

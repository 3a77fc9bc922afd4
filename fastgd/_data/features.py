"""Conversion of a data frame to the `Matrix` layout that suits its columns."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from fastgd._base.columns import Categories, Coding, Names, spans
from fastgd._base.types import Array
from fastgd._checks import arrays, frames, grouping, kinds, numeric
from fastgd._checks.labels import as_key, as_series, is_missing, unambiguous
from fastgd._matrices.base import NUMERIC, Matrix
from fastgd._matrices.categorical import Coded, code_type
from fastgd._matrices.dense import Dense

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
        if self.labels == (levels := unambiguous(list(levels))):
            return np.arange(len(levels))
        index = {level: position for position, level in enumerate(levels)}
        return np.array([index.get(label, -1) for label in self.labels], np.intp)


def read_levels(name: Hashable, column: Any, first_row: int = 0) -> Labelled:
    """From a categorical column, or from one of plain labels."""

    def refuse(missing: Array) -> None:
        if missing.any():
            place = f"row {first_row + missing.argmax()}, column {name!r}"
            raise ValueError(f"X has a missing value at {place}: drop that row, or give it a level of its own")

    refuse(column.is_null().to_numpy())
    native = column.to_native()
    if column.dtype.is_integer():
        labels, codes = grouping.factorise("X", native, len(column))
        return Labelled(labels.tolist(), codes, False)
    if not frames.is_categorical(column):
        index: dict[Hashable, int] = {}
        codes = np.array([index.setdefault(label, len(index)) for label in unambiguous(column.to_list())], np.intp)
        refuse(np.array(list(map(is_missing, index)), bool)[codes])  # to Polars and Arrow, NaN is not null
        return Labelled(list(index), codes, False)
    if column.implementation.is_polars():
        if column.dtype != nw.Enum:  # its own codes are shared with every other column in the process
            native = column.cast(nw.Enum(column.unique().cast(nw.String).to_list())).to_native()
        return Labelled(native.dtype.categories.to_list(), native.to_physical().to_numpy(), column.dtype == nw.Enum)
    if str(getattr(native, "dtype", "")) == "category":
        return Labelled(unambiguous(native.cat.categories.tolist()), native.cat.codes.to_numpy(), True)
    arrow = column.to_arrow() if column.implementation.is_pandas_like() else native
    if any(part.dictionary.is_null(nan_is_null=True).true_count for part in getattr(arrow, "chunks", [arrow])):
        refuse(np.asarray(as_series(arrow).is_null(nan_is_null=True)))
    arrow = arrow.combine_chunks() if hasattr(arrow, "chunks") else arrow
    codes = arrow.indices.to_numpy().astype(np.intp)
    return Labelled(unambiguous(arrow.dictionary.to_pylist()), codes, arrow.type.ordered)


def in_order(used: list[Any], is_ordered: bool) -> tuple[Hashable, ...]:
    distinct = dict.fromkeys(used)
    return tuple(distinct if is_ordered else sorted(distinct))


def factor_numbers(names: Names, categories: Categories) -> Array:
    """For each coefficient, the rank of its categorical column by falling number of levels."""
    ranks = {name: rank for rank, name in enumerate(sorted(categories, key=lambda name: -len(categories[name])))}
    columns = spans(names, categories)
    return np.repeat([ranks.get(name, NUMERIC) for name in columns], list(map(len, columns.values())))


def from_frame(
    frame: nw.DataFrame[Any] | nw.Series[Any], weights: Any, coding: Coding | None, first_row: int
) -> tuple[Matrix, Names]:
    """Without a `coding`, the levels are those of the rows that have weight."""
    if isinstance(frame, nw.Series):
        if not (coding.categories if coding else frames.is_categorical(frame)):
            return Dense(frames.read_column("X", frame)), None
        frame = frame.to_frame()
    names = _as_fitted(tuple(frame.columns), coding.names if coding else None)
    is_plain = all(dtype.is_numeric() or dtype == nw.Boolean for dtype in frame.schema.values())
    if is_plain and not (coding and coding.categories):
        return Dense(frames.read("X", frame)[0]), names
    m, _ = arrays.matrix_shape(frame.shape)
    columns = dict(zip(names, frame.iter_columns(), strict=True))

    factor_names = (name for name in names if _has_levels(name, columns[name], coding))
    labelled = {name: read_levels(name, columns[name], first_row) for name in factor_names}
    if coding is None:
        weights = None if weights is None else arrays.as_weights(weights, m)
        weights = weights if weights is not None and weights.any() else None  # all-zero weights are reported later
        coding = Coding({name: in_order(each.used(weights), each.is_ordered) for name, each in labelled.items()})
    categories: Categories = {name: coding.categories[name] for name in labelled}
    where, factor_of = spans(names, categories), factor_numbers(names, categories)

    codes = np.empty((len(labelled), m), code_type(len(factor_of)))
    for name, each in labelled.items():
        positions, first = each.positions(categories[name]), where[name].start
        if coding.refuses_unseen:
            refuse_unseen(name, each, positions < 0, first_row)
        if np.array_equal(positions, np.arange(len(positions))):  # the usual case, and much faster than a look-up
            np.add(each.codes, codes.dtype.type(first), out=codes[factor_of[first]], casting="unsafe")
        else:
            recode = np.where(positions < 0, len(factor_of), first + positions).astype(codes.dtype)
            recode.take(each.codes, out=codes[factor_of[first]], mode="clip")

    others = {name: column for name, column in columns.items() if name not in labelled}
    matrix: Matrix
    if any(map(_is_sparse, others.values())):
        matrix = _sparse([_entries(name, each, first_row) for name, each in others.items()], codes, factor_of)
    elif labelled:
        numbers = np.empty((len(others), m))
        for row, (name, column) in zip(numbers, others.items(), strict=True):
            row[:] = _finite(name, column, first_row)
        matrix = Coded(numbers, codes, factor_of)
    else:
        matrix = Dense(frames.read("X", frame)[0])
    matrix.categories = categories
    return matrix, names


def _as_fitted(names: tuple[Hashable, ...], fitted: Names) -> tuple[Hashable, ...]:
    """The fit's own name for each column. This is checked first, since an extra column may hold anything."""
    if fitted is None or set(names) == set(fitted):
        return names
    given, known = list(map(as_key, names)), {as_key(name): name for name in fitted}
    missing, extra = known.keys() - given, [key for key in given if key not in known]
    if missing or extra:
        lists = {"lacks": [key for key in known if key in missing], "has the extra": extra}
        faults = " and ".join(f"{fault} {keys}" for fault, keys in lists.items() if keys)
        raise ValueError(f"X must have exactly the fitted columns, but it {faults}")
    return tuple(known[key] for key in given)


def _has_levels(name: Hashable, column: nw.Series[Any], coding: Coding | None) -> bool:
    if coding is None:
        return frames.is_categorical(column)
    if frames.is_categorical(column) and name not in coding.categories:
        raise TypeError(f"X's column {name!r} is categorical, but the model has no levels for it")
    return name in coding.categories


def refuse_unseen(name: Hashable, column: Labelled, is_unseen: Array, first_row: int) -> None:
    if is_unseen.any() and (rows := is_unseen[column.codes]).any():
        row = int(rows.argmax())
        raise ValueError(
            f"X's column {name!r} has the level {column.labels[column.codes[row]]!r} at row {first_row + row}, which "
            "the fit never saw or left out: recode it, or pass unseen='zero' to give it a coefficient of 0"
        )


def _finite(name: Hashable, column: nw.Series[Any], first_row: int) -> Array:
    values = frames.read_column(f"X's column {name!r}", column)
    numeric.refuse_non_finite("X", values[:, None], (name,), first_row)
    return values


def _is_sparse(column: nw.Series[Any]) -> bool:
    """Whether it is a pandas sparse column with a fill value of 0."""
    dtype: Any = getattr(column.to_native(), "dtype", None)
    is_sparse = kinds.is_instance(dtype, "pandas", "SparseDtype")
    return is_sparse and dtype.kind in "biuf" and (dtype.fill_value == 0) is True


def _entries(name: Hashable, column: nw.Series[Any], first_row: int) -> tuple[Array, Array]:
    """The rows and the values to store."""
    if _is_sparse(column) and np.isfinite((stored := column.to_native().array).sp_values).all():
        return stored.sp_index.to_int_index().indices, stored.sp_values
    return np.arange(len(column), dtype=np.int32), _finite(name, column, first_row)


def _sparse(entries: list[tuple[Array, Array]], codes: Array, factor_of: Array) -> Matrix:
    import scipy.sparse

    from fastgd._matrices.sparse import Sparse

    (rows, values), is_coded = zip(*entries, strict=True), codes < len(factor_of)
    places = np.repeat(np.flatnonzero(factor_of == NUMERIC), list(map(len, rows)))
    index = np.concatenate([*rows, is_coded.nonzero()[1]]), np.concatenate([places, codes[is_coded]])
    stored = np.concatenate([*values, np.ones(is_coded.sum())])
    return Sparse.of(scipy.sparse.coo_array((stored, index), (codes.shape[1], len(factor_of))))

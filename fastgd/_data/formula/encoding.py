"""A formula's model matrix, built by formulaic, but with its indicator columns left as codes."""

import itertools
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
import scipy.sparse
from formulaic import ModelSpec
from formulaic.errors import DataMismatchWarning
from formulaic.materializers import PandasMaterializer
from formulaic.parser.types import Factor
from formulaic.transforms import C

from fastgd._base.types import Array
from fastgd._checks import numeric
from fastgd._data import features
from fastgd._data.formula.parsing import Parts, as_value_error
from fastgd._data.formula.table import Columns, as_categories, has_levels
from fastgd._data.in_memory import Prepared
from fastgd._matrices.base import NUMERIC, Matrix
from fastgd._matrices.categorical import Coded, code_type
from fastgd._matrices.dense import Dense


class Levels(NamedTuple):
    known: dict[
        str, tuple[Hashable, ...]
    ]  # a factor that is not among these is added, with the levels that have weight
    weights: Array | None = None
    refuses_unseen: bool = False


class Encoding(NamedTuple):
    X: Any  # as `as_matrix` takes it, or an array without columns
    names: tuple[str, ...]
    terms: dict[str, range]
    is_unseen: Array  # the rows that have a label with no level


class _Indicator(NamedTuple):
    """The column that is 1 where `places[codes]` is `place`. A factor's columns share the two arrays."""

    codes: Array
    places: Array  # −1 for a label that has no column
    place: int

    def values(self) -> Array:
        return (1.0 * (self.places == self.place))[self.codes]


class _Materializer(PandasMaterializer):
    """Formulaic evaluates the factors, and chooses the contrasts. It applies those to the levels, not to the rows."""

    def __init__(self, columns: Columns, scope: Mapping[str, Any], levels: Levels) -> None:
        self.columns, self.levels, self.is_unseen = columns, levels, np.zeros(len(columns.frame), bool)
        self.labelled: dict[str, features.Labelled] = {}
        self.found: Sequence[tuple[str, Any]] = ()
        super().__init__(pd.DataFrame(index=range(len(columns.frame))), scope)

    @PandasMaterializer.override  # type: ignore[prop-decorator]
    @property
    def data_context(self) -> Mapping[str, Any]:
        return self.columns

    @PandasMaterializer.override
    def _is_categorical(self, values: Any) -> bool:
        return has_levels(values) or super()._is_categorical(values)

    @PandasMaterializer.override
    def _encode_evaled_factor(self, factor: Any, spec: Any, drop_rows: Any, reduced_rank: bool = False) -> Any:
        if factor.metadata.kind is not Factor.Kind.CATEGORICAL:
            return super()._encode_evaled_factor(factor, spec, drop_rows, reduced_rank)
        column, name = self._labelled(factor), factor.expr
        levels, encoder = self.levels.known[name], factor.metadata.encoder or C(None).__formulaic_metadata__.encoder
        with warnings.catch_warnings(action="error", category=DataMismatchWarning):
            try:
                table = encoder(
                    pd.Series(pd.Categorical(levels, levels)), reduced_rank, [], {}, spec.update(output="sparse")
                )
            except DataMismatchWarning as error:
                raise ValueError(f"the levels of {name} must include all that occur: {levels!s:.300}") from error
        style = table.__formulaic_metadata__
        names = [style.format.format(name=name, field=field) for field in style.column_names]
        entries, positions = scipy.sparse.coo_array(table.__wrapped__), column.positions(levels)
        entries.eliminate_zeros()
        # In either form, a last row serves the labels that have no level.
        if (entries.data != 1).any() or len(set(entries.row.tolist())) < entries.nnz:
            contrasts = np.pad(entries.toarray(), ((0, 1), (0, 0)))[positions].T
            return {name: values[column.codes] for name, values in zip(names, contrasts, strict=True)}
        places = np.full(len(levels) + 1, -1)
        places[entries.row] = entries.col
        places = places[positions]
        return {name: _Indicator(column.codes, places, place) for place, name in enumerate(names)}

    def _labelled(self, factor: Any) -> features.Labelled:
        name, (known, weights, refuses_unseen) = factor.expr, self.levels
        if name not in self.labelled:
            values = as_categories(pd.Series(factor.values.__wrapped__, copy=False))
            _check_length(name, values, self.nrows)
            column = features.read_levels(name, nw.from_native(values, series_only=True), self.columns.first_row)
            levels = known.get(name) or known.setdefault(name, tuple(column.used(weights)))
            if (is_unseen := column.positions(levels) < 0).any():
                if refuses_unseen:
                    features.refuse_unseen(name, column, is_unseen, self.columns.first_row)
                self.is_unseen |= is_unseen[column.codes]
            self.labelled[name] = column
        return self.labelled[name]

    @PandasMaterializer.override
    def _get_columns_for_term(self, factors: list[dict[str, Any]], spec: Any, scale: float = 1) -> dict[str, Any]:
        firsts = [next(iter(each.values()), None) for each in factors]
        if scale != 1 or not all(isinstance(first, _Indicator) for first in firsts):
            numbers = [{name: self._numbers(name, values) for name, values in each.items()} for each in factors]
            return super()._get_columns_for_term(numbers, spec, scale) if len(factors) > 1 or scale != 1 else numbers[0]
        if len(factors) == 1:
            return factors[0]
        # In formulaic's order, the first factor's columns vary fastest.
        names = [":".join(reversed(each)) for each in itertools.product(*reversed(factors))]
        parts = np.array([first.places[first.codes] for first in firsts])  # type: ignore[union-attr]
        codes = np.ravel_multi_index(tuple(parts), tuple(map(len, factors)), "clip", "F")
        codes, places = np.where((parts < 0).any(axis=0), len(names), codes), np.r_[np.arange(len(names)), -1]
        return {name: _Indicator(codes, places, place) for place, name in enumerate(names)}

    def _numbers(self, name: str, values: Any) -> Array:
        if isinstance(values, _Indicator):
            return values.values()
        numbers = numeric.as_array(f"the formula's {name}", getattr(values, "__wrapped__", values))
        _check_length(name, numbers, self.nrows)
        numeric.refuse_non_finite("the formula", numbers[:, None], (name,), self.columns.first_row)
        return numbers.astype(float, copy=False)

    @PandasMaterializer.override
    def _combine_columns(self, cols: Sequence[tuple[str, Any]], spec: Any, drop_rows: Any) -> Any:
        self.found = cols
        return self.data

    @as_value_error()
    def build(self, terms: Any, transforms: dict[str, Any]) -> tuple[list[tuple[str, Any]], dict[str, range]]:
        """The named columns but the intercept, and those of each term. The state of the transforms is filled in."""
        spec = ModelSpec(terms, na_action="ignore", output="numpy", transform_state=transforms)
        with np.errstate(all="ignore"):
            spec = self.get_model_matrix(spec).model_spec
        transforms.update(spec.transform_state)
        counts = {str(term): len(columns) for term, _, columns in spec.structure if term.degree}
        edges = itertools.pairwise(itertools.accumulate(counts.values(), initial=0))
        constants = len(self.found) - sum(counts.values())
        return list(self.found[constants:]), {term: range(*ends) for term, ends in zip(counts, edges, strict=True)}


def _check_length(name: str, values: Any, m: int) -> None:
    if values.shape != (m,):
        raise ValueError(
            f"the formula's {name} must have a value for each of {m} rows, but its shape is {values.shape}"
        )


def encode(
    parts: Parts, columns: Columns, scope: Mapping[str, Any], transforms: dict[str, Any], levels: Levels
) -> Encoding:
    materializer = _Materializer(columns, scope, levels)
    found, terms = materializer.build(parts.features, transforms)
    names, m = tuple(name for name, _ in found), len(columns.frame)
    if len(set(names)) < len(names):
        raise ValueError(
            f"the formula gives two columns one name: recode levels that print alike, among {names!s:.300}"
        )
    if not found:
        return Encoding(np.empty((m, 0)), names, terms, materializer.is_unseen)
    X = Prepared(_matrix([values for _, values in found], m), names, columns.frame.to_native())
    return Encoding(X, names, terms, materializer.is_unseen)


def _matrix(columns: list[Any], m: int) -> Matrix:
    starts = [j for j, each in enumerate(columns) if isinstance(each, _Indicator) and each.place == 0]
    numbers = [each for each in columns if not isinstance(each, _Indicator)]
    if not starts:
        return Dense(np.array(numbers).T)
    n, owners = len(columns), np.array([j - getattr(each, "place", -np.inf) for j, each in enumerate(columns)])
    codes, factor_of = np.empty((len(starts), m), code_type(n)), np.full(n, NUMERIC)
    for rank, start in enumerate(sorted(starts, key=lambda start: -np.count_nonzero(owners == start))):
        first, factor_of[owners == start] = columns[start], rank
        np.where(first.places < 0, n, start + first.places).astype(codes.dtype).take(
            first.codes, out=codes[rank], mode="clip"
        )
    return Coded(np.array(numbers).reshape(-1, m), codes, factor_of)


def response(parts: Parts, columns: Columns, scope: Mapping[str, Any]) -> Any:
    """A frame with a column for each target."""
    materializer = _Materializer(columns, scope, Levels({}))
    found, _ = materializer.build(parts.response, {})
    if name := next(iter(materializer.labelled), None):
        level = materializer.levels.known[name][-1]
        raise TypeError(f"the response {name} has labels: write I({name} == {level!r}), or number the classes 0, 1, 2…")
    return found[0][1] if len(found) == 1 else pd.DataFrame(dict(found))

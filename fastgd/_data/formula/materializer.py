"""Formulaic's way from terms to columns, but with indicator columns left as codes."""

import copy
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
from formulaic.utils.cast import as_columns

from fastgd._base.types import Array
from fastgd._checks import numeric
from fastgd._data import features
from fastgd._data.formula.parsing import as_value_error, unquoted
from fastgd._data.formula.table import Columns, as_categories, has_levels

_ROUNDING = 1e-6  # of a column's largest value, which allows for float32


class Levels(NamedTuple):
    known: dict[str, tuple[Hashable, ...]]  # any other factor is added, with its levels that have weight
    weights: Array | None = None
    refuses_unseen: bool = False


class Indicator(NamedTuple):
    """The column that is 1 where `places[codes]` is `place`. A factor's columns share the two arrays."""

    codes: Array
    places: Array  # −1 for a label that has no column
    place: int

    def values(self) -> Array:
        return (1.0 * (self.places == self.place))[self.codes]


class Materializer(PandasMaterializer):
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
    def _evaluate(self, expr: str, metadata: Any, spec: Any) -> Any:
        expr, aliases = unquoted(expr)
        self.layered_context.update({alias: self._lookup(name)[0] for alias, name in aliases.items()})
        return super()._evaluate(expr, metadata, spec)

    @PandasMaterializer.override
    def _encode_evaled_factor(self, factor: Any, spec: Any, drop_rows: Any, reduced_rank: bool = False) -> Any:
        if factor.metadata.kind is not Factor.Kind.CATEGORICAL:
            return super()._encode_evaled_factor(factor, spec, drop_rows, reduced_rank)
        column, name = self._labelled(factor), factor.expr
        levels, encoder = self.levels.known[name], factor.metadata.encoder or C(None).__formulaic_metadata__.encoder
        each_level = pd.Series(pd.Categorical(levels, levels))
        with warnings.catch_warnings(action="error", category=DataMismatchWarning):
            try:
                table = encoder(each_level, reduced_rank, [], {}, spec.update(output="sparse"))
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
        return {name: Indicator(column.codes, places, place) for place, name in enumerate(names)}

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
        if scale != 1 or not all(isinstance(first, Indicator) for first in firsts):
            numbers = [{name: self._numbers(name, values) for name, values in each.items()} for each in factors]
            return super()._get_columns_for_term(numbers, spec, scale) if len(factors) > 1 or scale != 1 else numbers[0]
        if len(factors) == 1:
            return factors[0]
        # In formulaic's order, the first factor's columns vary fastest.
        names = [":".join(reversed(each)) for each in itertools.product(*reversed(factors))]
        parts = np.array([first.places[first.codes] for first in firsts])  # type: ignore[union-attr]
        codes = np.ravel_multi_index(tuple(parts), tuple(map(len, factors)), "clip", "F")
        codes, places = np.where((parts < 0).any(axis=0), len(names), codes), np.r_[np.arange(len(names)), -1]
        return {name: Indicator(codes, places, place) for place, name in enumerate(names)}

    def _numbers(self, name: str, values: Any) -> Array:
        if isinstance(values, Indicator):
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

    def depends_on_other_rows(self, name: str, transforms: dict[str, Any]) -> bool:
        """Whether this factor, once built, changes when the row of its least or its greatest value stands alone."""
        evaluated = self.factor_cache[name]
        is_column = any(evaluated.values.__wrapped__ is column for column in self.columns.used.values())
        if is_column or evaluated.factor.eval_method is not Factor.EvalMethod.PYTHON:
            return False
        whole = _each_column(evaluated.values)
        order = self.labelled[name].codes if name in self.labelled else whole[0]
        for row in {int(order.argmin()), int(order.argmax())}:
            values = {key: column[row : row + 1] for key, column in self.columns.used.items()}
            alone = Materializer(Columns(pd.DataFrame(values, [row])), self.context, self.levels)
            spec = ModelSpec([], transform_state=copy.deepcopy(transforms))
            try:
                with warnings.catch_warnings(action="ignore"):
                    parts = _each_column(alone._evaluate(name, None, spec)[0])
                if not all(_agrees(part, column, row) for part, column in zip(parts, whole, strict=True)):
                    return True
            except Exception:  # as quantiles do, it needs more rows
                return True
        return False


def _each_column(values: Any) -> list[Array]:
    columns = columns if isinstance(columns := as_columns(values), dict) else {"": columns}
    each = (part for key, part in columns.items() if not str(key).startswith("__"))
    return [np.asarray(getattr(part, "__wrapped__", part)).ravel() for part in each]


def _agrees(alone: Array, whole: Array, row: int) -> bool:
    if whole.dtype.kind != "f":
        return bool(alone.item() == whole[row : row + 1].item())
    return bool(abs(alone.item() - whole[row]) <= _ROUNDING * abs(whole).max())


def _check_length(name: str, values: Any, m: int) -> None:
    if values.shape != (m,):
        raise ValueError(
            f"the formula's {name} must have a value for each of {m} rows, but its shape is {values.shape}"
        )

"""What a model remembers of its formula, to encode new rows as it did the fit's."""

import copy
import importlib
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from fastgd._base.types import Array
from fastgd._checks import kinds


@dataclass(frozen=True, eq=False)
class Formula:
    """It holds plain values and nothing of formulaic's, so its pickle does not depend on that library's classes."""

    __module__, __qualname__ = "fastgd", "_Formula"

    text: str
    dotted: tuple[str, ...]  # the columns that a "." stands for
    columns: dict[str, Any]  # the `table.Kind` of each that it reads
    variables: dict[str, Any]  # the user's own, that it reads
    modules: dict[str, str]  # likewise, by their names, since a module cannot be pickled
    transforms: dict[str, Any]  # their knots, centres and the like
    levels: dict[str, tuple[Hashable, ...]]  # of each categorical factor
    terms: dict[str, range]  # the coefficients of each
    names: tuple[str, ...]
    unrepeatable: tuple[str, ...]  # the factors whose value in one row depends on the others

    def encode(self, X: Any, refuses_unseen: bool, first_row: int) -> Any:
        """As `as_matrix` takes it."""
        return self._encoding(X, refuses_unseen, first_row).X

    def has_unseen_level(self, X: Any) -> Array:
        return self._encoding(X, False, 0).materializer.is_unseen

    def _encoding(self, X: Any, refuses_unseen: bool, first_row: int) -> Any:
        from fastgd._data.formula import encoding, materializer, parsing, table  # deferred: they import formulaic

        if self.unrepeatable:
            raise ValueError(
                f"the formula's {self.unrepeatable[0]} depends on other rows, so cannot be repeated on new ones: "
                "use center, scale or a number, or make it a column of the data"
            )
        scope = self.variables | {alias: importlib.import_module(name) for alias, name in self.modules.items()}
        columns, parts = table.Columns(X, self.columns, first_row), parsing.parse(self.text, self.dotted)
        levels = materializer.Levels(dict(self.levels), None, refuses_unseen)
        found = encoding.encode(parts, columns, scope, copy.deepcopy(self.transforms), levels)
        if found.names != self.names:
            changed = sorted(set(found.names) ^ set(self.names))
            raise ValueError(f"X gives the formula other columns than the fit's data did: {changed!s:.300}")
        return found

    def coefficients_of(self, name: Hashable) -> range | None:
        """Of a term, however its factors are spaced or ordered."""
        from fastgd._data.formula.parsing import term_name

        if not isinstance(name, str):
            return None
        return self.terms.get(name if name in self.terms else term_name(name, self.text, self.dotted))


def named_column(table: Any, value: Any) -> Any:
    """The column that `value` names, or `value` itself if it is no text."""
    if not isinstance(value, str):
        return value
    names = table.column_names if kinds.is_instance(table, "pyarrow", "Table") else getattr(table, "columns", table)
    if value not in names:
        raise ValueError(f"the data has no column {value!r}")
    return table[value]

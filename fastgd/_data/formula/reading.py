"""A formula's first use, in which it learns its levels, knots and centres from the data."""

import copy
from collections.abc import Collection, Hashable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

from formulaic.transforms import TRANSFORMS

from fastgd._base.types import Array
from fastgd._data.formula import Formula, encoding, parsing
from fastgd._data.formula.materializer import Levels
from fastgd._data.formula.table import Columns, Watched


class Reading(NamedTuple):
    X: Any
    y: Any
    parts: parsing.Parts
    formula: Formula


def read(text: str, data: Any, variables: Mapping[str, Any], weights: Array | None, named: Collection[str]) -> Reading:
    """`variables` are the caller's, and `named` are the columns that its other options use."""
    # A variable that happens to be called C or scale must not hide the transform.
    variables = {name: value for name, value in variables.items() if name not in TRANSFORMS or callable(value)}
    columns, targets, scope, parts = Columns(data), Columns(data), Watched(variables), parsing.parse(text, ())
    absorbed = [name for factor in parts.absorbed for name in factor]
    if missing := [name for name in absorbed if name not in columns]:
        raise ValueError(f"the data lacks the absorbed {missing}")
    y = encoding.response(parts, targets, variables)
    dotted = _dotted(columns, {*named, *absorbed, *targets.used}) if parsing.has_dot(text) else ()

    parts, levels, transforms = parsing.parse(text, dotted), Levels({}, weights), dict[str, Any]()
    X, names, terms, materializer = encoding.encode(parts, columns, scope, transforms, levels)
    if not names and (absorbed or not parts.has_intercept):
        raise ValueError("the formula leaves nothing to estimate: it needs a term before any bar, or an intercept")
    unrepeatable = [name for name in materializer.factor_cache if materializer.depends_on_other_rows(name, transforms)]
    modules = {alias: value.__name__ for alias, value in scope.used.items() if isinstance(value, ModuleType)}
    copies = {name: copy.deepcopy(value) for name, value in scope.used.items() if name not in modules}
    _refuse_rows_outside(copies, len(columns.frame))
    learnt = transforms, levels.known, terms, names, tuple(sorted(unrepeatable))
    return Reading(X, y, parts, Formula(text, dotted, columns.kinds, copies, modules, *learnt))


def _dotted(columns: Columns, taken: Collection[Hashable]) -> tuple[str, ...]:
    if others := [name for name in columns if not isinstance(name, str)]:
        raise TypeError(f"'.' needs columns whose names are text, not {others[0]!r}: pass data.add_prefix('x')")
    return tuple(name for name in columns if name not in taken)


def _refuse_rows_outside(variables: Mapping[str, Any], m: int) -> None:
    """A prediction would pair them with other rows."""
    for name, value in variables.items():
        if ((len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())[:1]) == (m,):
            raise ValueError(f"the formula's {name!r} is a variable with a value for each row: make it a column")

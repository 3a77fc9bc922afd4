"""`fit_formula`."""

import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any

from fastgd._checks import arrays
from fastgd._data.formula import Formula, named_column
from fastgd._fitting.fit import fit
from fastgd._results.result import Result

_IN_THE_FORMULA = dict(fit_intercept="write '- 1' for no intercept", absorb="write the factors after a '|'")


def fit_formula(
    formula: str, data: Any, *, sample_weight: Any = None, offset: Any = None, clusters: Any = None, **options: Any
) -> Result:
    """`fit` for a formula such as "claims ~ bs(age, df=4) + region * plan | insurer". It needs the `formula` extra.

    Args:
        formula: formulaic's. What follows a bar is absorbed, with a^b for combinations. It is code, and may use the
            caller's own functions and variables, so never take one from a source that you do not trust.
        data: a data frame in memory. Its text columns are categories. A missing value in one that is used is an error.
        sample_weight, offset, clusters: as for `fit`, or the names of columns.
        options: the rest of `fit`'s. A dict of penalty weights or bounds goes by the names of terms or coefficients.

    The result's `predict` and its relatives take a frame like `data`, and reuse the fit's levels, knots and centres.
    """
    from formulaic.transforms import TRANSFORMS

    from fastgd._data.formula import encoding, parsing, table

    began, caller = time.perf_counter(), sys._getframe(1)
    if not isinstance(formula, str):
        raise TypeError(f"formula must be text, such as 'y ~ x', not a {type(formula).__name__}")
    for name in _IN_THE_FORMULA.keys() & options:
        raise TypeError(f"fit_formula takes {name} from the formula: {_IN_THE_FORMULA[name]}")
    # A variable that happens to be called C or scale must not hide the transform.
    names = {
        name: value
        for name, value in (caller.f_globals | dict(caller.f_locals)).items()
        if name not in TRANSFORMS or callable(value)
    }
    columns, scope = table.Columns(data), table.Watched(names)
    data, m = columns.frame.to_native(), len(columns.frame)

    is_pair = (
        isinstance(clusters, list | tuple)
        and len(clusters) in {1, 2} - {m}
        and all(isinstance(each, str) for each in clusters)
    )
    named = {each for each in (sample_weight, offset, *(clusters if is_pair else [clusters])) if isinstance(each, str)}
    dotted = tuple(name for name in columns if isinstance(name, str) and name not in named) * ("." in formula)
    absorbed = parsing.parse(formula, dotted).absorbed
    if missing := [name for factor in absorbed for name in factor if name not in columns]:
        raise ValueError(f"the data lacks the absorbed {missing}")
    dotted = tuple(name for name in dotted if not any(name in factor for factor in absorbed))
    parts = parsing.parse(formula, dotted)

    sample_weight, offset = named_column(data, sample_weight), named_column(data, offset)
    clusters = _cluster_columns(columns, clusters) if is_pair else named_column(data, clusters)
    weights = None if sample_weight is None else arrays.as_weights(sample_weight, m)
    levels, transforms = (
        encoding.Levels({}, weights if weights is not None and weights.any() else None),
        dict[str, Any](),
    )
    y = encoding.response(parts, table.Columns(data), names)
    found = encoding.encode(parts, columns, scope, transforms, levels)
    if not found.names and (absorbed or not parts.has_intercept):
        raise ValueError(
            "the formula leaves nothing to estimate: it needs a term before any bar, or an intercept alone"
        )
    _refuse_rows_outside(scope.used, m)

    for name in {"penalty_weights", "bounds"} & options.keys():
        options[name] = _by_coefficient(options[name], found.terms, found.names)
    absorb = [factor if len(factor) > 1 else factor[0] for factor in absorbed] or None
    rows = dict(sample_weight=sample_weight, offset=offset, clusters=clusters)
    result = fit(found.X, y, fit_intercept=parts.has_intercept, absorb=absorb, **rows, **options)

    modules = {alias: value.__name__ for alias, value in scope.used.items() if isinstance(value, ModuleType)}
    variables = {name: value for name, value in scope.used.items() if name not in modules}
    kinds = {name: table.has_levels(values) for name, values in columns.used.items()}
    kept = Formula(formula, dotted, kinds, variables, modules, transforms, levels.known, found.terms, found.names)
    return replace(result, _formula=kept, seconds=time.perf_counter() - began)


def _cluster_columns(columns: Any, names: Any) -> Any:
    each = [named_column(columns.frame.to_native(), name) for name in names]
    return each[0] if len(set(names)) == 1 else columns.frame.select(*names).to_native()


def _refuse_rows_outside(variables: Mapping[str, Any], m: int) -> None:
    """A prediction would pair them with other rows."""
    for name, value in variables.items():
        if getattr(value, "shape", ())[:1] == (m,) if not isinstance(value, list) else len(value) == m:
            raise ValueError(
                f"the formula's {name!r} is a variable with a value for each row: make it a column of data"
            )


def _by_coefficient(value: Any, terms: Mapping[str, range], names: tuple[str, ...]) -> Any:
    """A term's name in a dict stands for each of its coefficients that is not named itself."""
    if isinstance(value, tuple | list) and any(isinstance(each, Mapping) for each in value):
        return tuple(_by_coefficient(each, terms, names) for each in value)
    if not isinstance(value, Mapping):
        return value
    spread = {names[j]: each for term, each in value.items() for j in terms.get(term, ())}
    return spread | {name: each for name, each in value.items() if name not in terms}

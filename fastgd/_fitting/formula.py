"""`fit_formula`."""

import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fastgd._checks import arrays
from fastgd._data.formula import named_column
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
    from fastgd._data.formula import reading, table  # deferred: they import formulaic

    began, caller = time.perf_counter(), sys._getframe(1)
    if not isinstance(formula, str):
        raise TypeError(f"formula must be text, such as 'y ~ x', not a {type(formula).__name__}")
    for name in _IN_THE_FORMULA.keys() & options:
        raise TypeError(f"fit_formula takes {name} from the formula: {_IN_THE_FORMULA[name]}")
    frame = table.Columns(data).frame
    data, clusterings = frame.to_native(), _names_in(clusters, len(frame))
    rows = {name: named_column(data, value) for name, value in dict(sample_weight=sample_weight, offset=offset).items()}
    columns = [named_column(data, name) for name in clusterings] or [clusters]
    rows["clusters"] = columns[0] if len(columns) == 1 else frame.select(*clusterings).to_native()

    weights = None if sample_weight is None else arrays.as_weights(rows["sample_weight"], len(frame))
    weights = weights if weights is not None and weights.any() else None  # all-zero weights are reported later
    named = [*clusterings, *(each for each in (sample_weight, offset) if isinstance(each, str))]
    X, y, parts, kept = reading.read(formula, data, caller.f_globals | dict(caller.f_locals), weights, named)
    for name in {"penalty_weights", "bounds"} & options.keys():
        options[name] = _by_coefficient(options[name], kept.terms, kept.names)
    absorb = [factor if len(factor) > 1 else factor[0] for factor in parts.absorbed] or None
    result = fit(X, y, fit_intercept=parts.has_intercept, absorb=absorb, **rows, **options)
    return replace(result, _formula=kept, seconds=time.perf_counter() - began)


def _names_in(clusters: Any, m: int) -> list[str]:
    """The one or two columns that it names, unless it is the labels themselves."""
    if isinstance(clusters, list | tuple) and len(clusters) in {1, 2} - {m}:
        return list(dict.fromkeys(clusters)) if all(isinstance(each, str) for each in clusters) else []
    return [clusters] if isinstance(clusters, str) else []


def _by_coefficient(value: Any, terms: Mapping[str, range], names: tuple[str, ...]) -> Any:
    """A term's name in a dict stands for each of its coefficients that is not named itself."""
    if isinstance(value, tuple | list) and any(isinstance(each, Mapping) for each in value):
        return tuple(_by_coefficient(each, terms, names) for each in value)
    if not isinstance(value, Mapping):
        return value
    spread = {names[j]: each for term, each in value.items() for j in terms.get(term, ())}
    return spread | {name: each for name, each in value.items() if name not in terms}

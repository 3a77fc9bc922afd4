"""From a formula and a table to X and y."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastgd._data.formula.materializer import Indicator, Levels, Materializer
from fastgd._data.formula.parsing import Parts
from fastgd._data.formula.table import Columns
from fastgd._data.in_memory import Prepared
from fastgd._matrices.base import NUMERIC, Matrix
from fastgd._matrices.categorical import Coded, code_type
from fastgd._matrices.dense import Dense


class Encoding(NamedTuple):
    X: Any  # as `as_matrix` takes it, or an array without columns
    names: tuple[str, ...]
    terms: dict[str, range]
    materializer: Materializer


def encode(
    parts: Parts, columns: Columns, scope: Mapping[str, Any], transforms: dict[str, Any], levels: Levels
) -> Encoding:
    materializer = Materializer(columns, scope, levels)
    found, terms = materializer.build(parts.features, transforms)
    names, m = tuple(name for name, _ in found), len(columns.frame)
    if len(set(names)) < len(names):
        raise ValueError(
            f"the formula gives two columns one name: recode levels that print alike, among {names!s:.300}"
        )
    if not found:
        return Encoding(np.empty((m, 0)), names, terms, materializer)
    X = Prepared(_matrix([values for _, values in found], m), names, columns.frame.to_native())
    return Encoding(X, names, terms, materializer)


def _matrix(columns: list[Any], m: int) -> Matrix:
    starts = [j for j, each in enumerate(columns) if isinstance(each, Indicator) and each.place == 0]
    numbers = [each for each in columns if not isinstance(each, Indicator)]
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
    materializer = Materializer(columns, scope, Levels({}))
    found, _ = materializer.build(parts.response, {})
    if name := next(iter(materializer.labelled), None):
        level = materializer.levels.known[name][-1]
        raise TypeError(f"the response {name} has labels: write I({name} == {level!r}), or number the classes 0, 1, 2…")
    return found[0][1] if len(found) == 1 else pd.DataFrame(dict(found))

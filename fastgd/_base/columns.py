"""How the columns of X map to coefficients: a number has one, and a categorical column has one for each level."""

import itertools
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastgd._base.types import Array

Names = tuple[Hashable, ...] | None
Categories = Mapping[Hashable, tuple[Hashable, ...]]
Order = list[int] | slice  # the coefficient of each column of a new X
Absorbed = tuple[tuple[Hashable, ...], ...]  # the columns of each absorbed factor
Effects = dict[Hashable, dict[Hashable, float]]  # by its name, and then by level


class Coding(NamedTuple):
    """Levels fixed in advance, by a fit or by a scan of every partition."""

    categories: Categories
    refuses_unseen: bool = False  # otherwise a row with another label has no level
    names: Names = None  # the columns that a frame must have, in any order


def absorbed_name(columns: tuple[Hashable, ...]) -> Hashable:
    return columns[0] if len(columns) == 1 else "^".join(map(str, columns))


def spans(names: Names, categories: Categories) -> dict[Hashable, range]:
    """The coefficients of each named column."""
    widths = (len(categories[name]) if name in categories else 1 for name in names or ())
    edges = itertools.pairwise(itertools.accumulate(widths, initial=0))
    return {name: range(*ends) for name, ends in zip(names or (), edges, strict=True)}


def coef_names(names: Names, categories: Categories, count: int) -> tuple[str, ...]:
    if names is None:
        return tuple(f"x{j}" for j in range(1, count + 1))
    each = ([f"{name}[{level}]" for level in categories[name]] if name in categories else [str(name)] for name in names)
    return tuple(itertools.chain.from_iterable(each))


def reference_mask(names: Names, categories: Categories, theta: Array, errors: Any) -> Array:
    """Which entries in a row of θ are reference levels: first in their column, exactly 0, and without an error."""
    columns, is_first = spans(names, categories), np.zeros(theta.shape[-1], bool)
    width = sum(map(len, columns.values()))
    is_first[[columns[name].start - width for name in categories]] = True
    return is_first & np.atleast_2d((theta == 0) & np.isnan(errors)).all(axis=0)

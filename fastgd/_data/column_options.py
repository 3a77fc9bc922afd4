"""Per-column options (penalty weights and bounds), and the reference levels of categorical columns."""

import math
from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastgd._base.columns import spans
from fastgd._base.types import Array
from fastgd._checks import arrays, kinds
from fastgd._checks.labels import are_positions, as_key, names_along
from fastgd._data.dataset import Dataset

_BOUNDS = "bounds must be a pair (lower, upper), with None for no bound"
_NOT_SCIPY = ": for SciPy's (low, high) for each column, pass ([low, low, …], [high, high, …])"


def per_column(name: str, value: Any, data: Dataset, default: float) -> Array | float:
    """Expand None, a number, a value per column or a dict by column name to a value per coefficient."""
    if value is None:
        return default
    n = data.shape[1] if data.names is None else len(data.names)
    if kinds.is_instance(value, "pandas", "Series") and _is_labelled(value, data):
        if not value.index.is_unique:
            raise ValueError(f"{name} repeats the label {value.index[value.index.duplicated()].tolist()[0]!r}")
        value = value.to_dict()
    if isinstance(value, Mapping):
        if data.names is None:
            raise TypeError(f"{name} is a dict, but X has no column names: pass a value for each of its {n} columns")
        value, columns = {as_key(key): item for key, item in value.items()}, dict.fromkeys(map(as_key, data.names))
        if unknown := [key for key in value if key not in columns]:
            raise ValueError(f"{name} names {unknown}, but the columns of X are {list(data.names)!s:.300}")
        value = [value.get(column) for column in columns]
    if isinstance(value, list | tuple):
        value = [default if item is None else item for item in value]
    values = arrays.as_numbers(name, value)[0].astype(np.float64)
    if values.shape not in ((), (n,)):
        rule = f"{name} must be a number, or one for each of X's {n} columns"
        raise ValueError(f"{rule}, but its shape is {values.shape}")
    if values.ndim and data.categories:
        values = np.repeat(values, list(map(len, spans(data.names, data.categories).values())))
    refuse(name, values, np.isnan(values), data, "it must be a number")
    return values if values.ndim else float(values)


def _is_labelled(series: Any, data: Dataset) -> bool:
    """Whether its index names columns, or is only what pandas gave it or left from a larger table."""
    labels, columns = names_along(series) or [], data.names or ()
    if are_positions(labels):
        return set(labels) <= set(columns)
    return any(isinstance(label, str) for label in labels) or not all(isinstance(name, str) for name in columns)


def refuse(name: str, values: Any, bad: Any, data: Dataset, reason: str) -> None:
    if np.any(bad):
        j = int(np.argmax(bad))
        place = f" for column {column_of(data, j)!r}" if np.ndim(bad) else ""
        raise ValueError(f"{name} is {np.broadcast_to(values, np.shape(bad)).flat[j]:g}{place}, but {reason}")


def column_of(data: Dataset, j: int) -> Hashable:
    """The column of X that has this coefficient."""
    return next((name for name, span in spans(data.names, data.categories).items() if j in span), j)


def penalty_weights(value: Any, data: Dataset) -> Array | float:
    weights = per_column("penalty_weights", value, data, 1.0)
    if value is not None:
        bad = (weights < 0) | (weights == math.inf)
        refuse("penalty_weights", weights, bad, data, "it must be finite and at least 0")
    return weights


def bounds(value: Any, data: Dataset) -> tuple[Array | float, Array | float] | None:
    """The lower and upper bounds, or None if all are infinite."""
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"{_BOUNDS}, not {value!r:.80}{_NOT_SCIPY * _is_pairs(value)}")
    if value[0] is None and value[1] is None:
        return None
    if _is_pairs(value):
        if len(data.names or range(data.shape[1])) != 2:
            raise ValueError(f"{_BOUNDS}, each a number or one for each of X's columns, not {value!r}{_NOT_SCIPY}")
        if _may_be_scipys(value):
            own, scipys = (tuple(map(list, each)) for each in (value, zip(*value, strict=True)))
            raise ValueError(
                f"bounds={value!r} is ambiguous with two columns: write bounds={scipys} if it is SciPy's "
                f"(low, high) for each column, or bounds={own} if it is (lower, upper)"
            )
    lower = per_column("the lower bound", value[0], data, -math.inf)
    upper = per_column("the upper bound", value[1], data, math.inf)
    refuse("the lower bound", lower, (lower > upper) | (lower == math.inf), data, "it cannot exceed the upper bound")
    refuse("the upper bound", upper, upper == -math.inf, data, "no coefficient can be below that")
    if np.all(lower == -math.inf) and np.all(upper == math.inf):
        return None
    if data.family.is_coupled:
        reason = "bounds cannot hold softmax's coefficients, of which only differences count"
        raise ValueError(f"{reason}: fit two classes at a time, which is loss='logistic'")
    return lower, upper


def _is_pairs(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.shape[1:] == (2,)
    return isinstance(value, tuple | list) and all(isinstance(each, tuple | list) and len(each) == 2 for each in value)


def _may_be_scipys(pairs: Any) -> bool:
    """Whether two pairs make sense as a (low, high) for each column, and mean something else that way."""
    (first, second), kind = pairs, (type(pairs), *map(type, pairs))
    if kind == (tuple, list, list):  # the plain way to write (lower, upper)
        return False
    ranges = [(-math.inf if low is None else low, math.inf if high is None else high) for low, high in pairs]
    if not all(isinstance(low, Real) and isinstance(high, Real) and low <= high for low, high in ranges):
        return False
    fixes_both = all(low == high for low, high in ranges)  # which nobody means, outside SciPy's exact form
    return first[1] != second[0] and (kind == (list, tuple, tuple) or not fixes_both)


def refuse_bounded_references(lower: Any, upper: Any, data: Dataset, references: Array) -> None:
    is_reference = np.isin(np.arange(data.shape[1]), references)
    reason = "without a penalty its first level is the reference, whose coefficient is 0"
    refuse("the lower bound", lower, is_reference & (lower > 0), data, reason)
    refuse("the upper bound", upper, is_reference & (upper < 0), data, reason)


NO_LEVELS = np.empty(0, np.intp)


def is_level(data: Dataset) -> Array:
    """Which coefficients belong to categorical columns."""
    mask = np.zeros(data.shape[1], bool)
    for span in _factors(data):
        mask[span.start : span.stop] = True
    return mask


def _factors(data: Dataset) -> list[range]:
    return [span for name, span in spans(data.names, data.categories).items() if name in data.categories]


class References(NamedTuple):
    """An unpenalised factor's indicators are collinear with the intercept, so its first level is fixed at 0."""

    factors: tuple[Array, ...] = ()  # the entries of θ of each factor that has a reference level, which is the first
    constant: Array = np.zeros(1, np.intp)  # and those that they add up to: the intercept, or without one a factor

    @classmethod
    def of(
        cls, data: Dataset, fit_intercept: bool, penalties: Array | float, absent: Array = NO_LEVELS
    ) -> "References":
        """`penalties` is 0 for an unpenalised coefficient. No reference is one of the `absent` levels."""
        if not data.categories:
            return cls()
        penalties = np.broadcast_to(penalties, data.shape[1])
        free = [np.setdiff1d(span, absent) + 1 for span in _factors(data) if not penalties[span[0]]]
        return cls(tuple(free)) if fit_intercept or not free else cls(tuple(free[1:]), free[0])

    @property
    def columns(self) -> Array:
        return np.array([levels[0] - 1 for levels in self.factors], np.intp)

    def rebased(self, theta: Array) -> Array:
        """The θ that gives the same scores with every reference at 0."""
        theta = theta.copy()
        for levels in self.factors:
            theta[:, self.constant] += theta[:, levels[:1]]
            theta[:, levels] -= theta[:, levels[:1]]
        return theta

    def simplest(self, move: Array, rounding: float) -> Array:
        """The same move of the scores by the fewest entries. Raising every other level is lowering the reference."""
        move = move.copy()
        for levels in self.factors:
            shifts = np.array([[0.0], [np.median(move[levels])], [-np.median(move[self.constant])]])
            moved = abs(np.c_[move[self.constant] + shifts, move[levels] - shifts]) > rounding
            move[self.constant] += (shift := shifts[moved.sum(axis=1).argmin()])
            move[levels] -= shift
        return move

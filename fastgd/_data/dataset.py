"""The solvers' interface to the data, whether in memory or in Dask."""

import abc
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from fastgd._base.columns import Categories, Names, coef_names
from fastgd._base.types import Array
from fastgd._checks import arrays
from fastgd._checks.labels import are_positions, names_along
from fastgd._losses import Family
from fastgd._matrices.base import UnitCosts


class Targets(NamedTuple):
    total_weight: float
    rows: int  # that have weight
    mean: Array  # of each column of y, or for softmax of each class's indicator


@dataclass
class PassCounter:
    """State shared by all views of one X."""

    passes: int = 0
    known_finite: bool = False
    plans: dict[Any, Any] = field(default_factory=dict)


def add_parts(first: Any, second: Any) -> Any:
    """Combine two parts' results: sum numbers and arrays, concatenate lists, and recurse into tuples."""
    return tuple(map(add_parts, first, second)) if isinstance(first, tuple) else first + second


class Dataset(abc.ABC):
    """Rows in one or more parts. Solvers map a function of `Rows` over the parts and sum the results.

    Inside fastgd, θ is always (outputs, n + 1), with θ₀ fixed at 0 when there is no intercept.
    """

    shape: tuple[int, int]
    elements: int  # the values that a pass reads
    unit_costs: UnitCosts
    is_sparse: bool
    has_rough_gram = False  # whether `Rows.rough` makes a Gram matrix quicker
    has_features = True  # otherwise X is a column of zeros, which stands in for none and has no place in a public θ
    has_offset: bool
    names: Names  # of the frame's columns
    categories: Categories
    factor_of: Array | None  # see `Matrix`
    family: Family
    n_threads: int | None
    counter: PassCounter
    targets: Targets
    n_targets: int  # the columns of y. With several, `many` has the views and passes that solvers need.
    target_names: Names = None

    @abc.abstractmethod
    def reduce(self, function: Callable[..., Any], *arguments: Any, combine: Callable[..., Any] = add_parts) -> Any:
        """`function(rows, *arguments)` for each part, combined in a fixed order."""

    @abc.abstractmethod
    def map(self, function: Callable[..., Any], *arguments: Any) -> Self:
        """A view in which each part is replaced by `function(rows, *arguments)`."""

    @abc.abstractmethod
    def with_columns(self, columns: Array) -> Self:
        """The same rows with only these features. Each part keeps its parent as `whole`."""

    @abc.abstractmethod
    def with_more_columns(self, columns: Array) -> Self:
        """Widen a view from `with_columns` to these features of the parent, of which its own are the first."""

    @abc.abstractmethod
    def without_features(self) -> Self:
        """The data of the null model, which never reads X."""

    @abc.abstractmethod
    def with_family(self, family: Family) -> Self:
        """Under a loss that differs only in its parameter. Its passes are counted afresh."""

    @abc.abstractmethod
    def occupied_columns(self) -> Array | None:
        """The features that have a stored value, or None unless many are empty."""

    @abc.abstractmethod
    def typical_row(self) -> Array:
        """A centre for the features, from a few rows."""

    @abc.abstractmethod
    def bind_offset(self, outputs: int) -> None:
        """Validate and store the offset, whose shape depends on the number of classes or targets in y."""

    def resampled(self, counts: Array) -> Self | None:
        """A copy that has row i `counts[i]` times, if the rows are in memory."""
        return None

    def compact(self) -> Self:
        return self

    @property
    def outputs(self) -> int:
        """The number of scores per row, for one model."""
        return len(self.targets.mean) // self.n_targets

    def zero_theta(self) -> Array:
        return np.zeros((self.outputs, self.shape[1] + 1))

    def public_theta(self, theta: Array, fit_intercept: bool) -> Array:
        """θ, or a stack of them, as users see it."""
        visible = theta[..., not fit_intercept : None if self.has_features else 1]
        return np.array(visible if visible.shape[-2] > 1 else visible[..., 0, :])

    def private_theta(self, name: str, value: Any, fit_intercept: bool) -> Array:
        """A checked copy of a user's θ, which may be flat. It has a row for each class or target."""
        given, theta = arrays.as_numbers(name, value)[0], self.zero_theta().repeat(self.n_targets, axis=0)
        shape = self.public_theta(theta, fit_intercept).shape
        if given.shape not in (shape, (np.prod(shape),)):
            layout = "the intercept and then a value" if fit_intercept else "a value"
            raise ValueError(f"{name} must have shape {shape}, with {layout} for each feature, not {given.shape}")
        if not np.isfinite(given).all():
            index = np.argwhere(~np.isfinite(given))[0]
            raise ValueError(f"{name} must be finite, but has a NaN or an infinity at {index}")
        if self.names and given.shape == shape and (labels := names_along(value)) and not are_positions(labels):
            given = given[..., self._order_of(name, list(map(str, labels)))]
        theta[:, not fit_intercept : None if self.has_features else 1] = given.reshape(len(theta), -1)
        return theta

    def _order_of(self, name: str, labels: list[str]) -> list[int] | slice:
        """Where each parameter is in a θ whose labels name every coefficient. One left over is the intercept's."""
        places = {label: j for j, label in enumerate(labels)}
        order = [places.pop(each, -1) for each in coef_names(self.names, self.categories, self.shape[1])]
        if -1 in order or len(order := [*places.values(), *order]) < len(labels):
            return slice(None)
        if name != "init" and order != sorted(order):  # its gradient would come back in another order
            raise ValueError(f"{name}'s labels are out of order: pass it as {[labels[j] for j in order]!s:.300}")
        return order

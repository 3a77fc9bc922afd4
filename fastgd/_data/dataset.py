"""All that a solver knows of the data, wherever it lives."""

from __future__ import annotations

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastgd._data import arrays
from fastgd._data.arrays import Names
from fastgd._kernels.jit import Array
from fastgd._losses import Family

if TYPE_CHECKING:
    from fastgd._data.rows import Rows
    from fastgd._data.targets import Targets


@dataclass
class Ledger:
    """What every view of one X shares."""

    passes: int = 0
    known_finite: bool = False


def add_parts(first: Any, second: Any) -> Any:
    """Add two parts' answers: numbers and arrays are summed, lists are joined, and tuples are added item by item."""
    return tuple(map(add_parts, first, second)) if isinstance(first, tuple) else first + second


class Dataset(abc.ABC):
    """Rows in one part or many. A solver sends a function of `Rows` to each part, and gets back the sum of the answers.

    Inside fastgd, θ is always (outputs, n + 1), with θ₀ held at 0 when there is no intercept.
    """

    shape: tuple[int, int]
    elements: int  # the values that a pass reads
    is_sparse: bool
    has_offset: bool
    names: Names
    family: Family
    n_threads: int | None
    ledger: Ledger
    targets: Targets

    @abc.abstractmethod
    def reduce(self, function: Callable[..., Any], *arguments: Any, combine: Callable[..., Any] = add_parts) -> Any:
        """`function(rows, *arguments)` for each part, combined in a fixed order."""

    @abc.abstractmethod
    def map(self, function: Callable[..., Rows], *arguments: Any) -> Self:
        """A view in which each part is replaced by `function(rows, *arguments)`."""

    @abc.abstractmethod
    def with_columns(self, columns: Array) -> Self:
        """The same rows with only these features."""

    @abc.abstractmethod
    def typical_row(self) -> Array:
        """A centre for the features, from a few rows."""

    @abc.abstractmethod
    def bind_offset(self, outputs: int) -> None:
        """Check and take in the offset, whose shape depends on the number of classes in y."""

    @property
    def outputs(self) -> int:
        return len(self.targets.mean)

    def zero_theta(self) -> Array:
        return np.zeros((self.outputs, self.shape[1] + 1))

    def public_theta(self, theta: Array, fit_intercept: bool) -> Array:
        """θ, or a stack of them, as users see it."""
        visible = theta if fit_intercept else theta[..., 1:]
        return np.array(visible if self.outputs > 1 else visible[..., 0, :])

    def private_theta(self, name: str, value: Any, fit_intercept: bool) -> Array:
        """A checked copy of a user's θ, which may be flat."""
        given, theta = arrays.as_numbers(name, value)[0], self.zero_theta()
        shape = self.public_theta(theta, fit_intercept).shape
        if given.shape not in (shape, (np.prod(shape),)):
            layout = "the intercept and then a value" if fit_intercept else "a value"
            raise ValueError(f"{name} must have shape {shape}, with {layout} for each feature, not {given.shape}")
        if not np.isfinite(given).all():
            raise ValueError(
                f"{name} must be finite, but has a NaN or an infinity at {np.argwhere(~np.isfinite(given))[0]}"
            )
        theta[:, 0 if fit_intercept else 1 :] = given.reshape(self.outputs, -1)
        return theta

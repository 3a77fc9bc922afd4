"""The interface that every layout of X implements."""

import abc
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastgd._base.columns import Categories, Names
from fastgd._base.types import Array
from fastgd._matrices.kernels.plan import Footprint
from fastgd._matrices.kernels.stages import Stages

NUMERIC = -1  # the `factor_of` entry of a numeric column


class UnitCosts(NamedTuple):
    """Nominal times in seconds, for the cost model by which `fit` chooses a route."""

    read: float  # for each stored value, in a pass
    multiply: float  # for each pair of values in a row, in a Gram matrix


class Matrix(abc.ABC):
    """Features in this process's memory. A centre is subtracted from each row as it is read; an empty one is zero."""

    is_sparse: ClassVar[bool]  # if so, the ladder's rungs that index X directly cannot take it

    shape: tuple[int, int]
    elements: int  # the values that a pass reads
    unit_costs: UnitCosts
    operand: Any  # what the stages take
    categories: Categories = MappingProxyType({})  # if it was read from a frame
    factor_of: Array | None = None  # each column's factor, if there are factors. Factor 0 has the most levels.
    has_rough_gram = False
    gather_length = 1  # scattered rows are cheapest to gather this many at a time

    @property
    @abc.abstractmethod
    def stages(self) -> Stages:
        """The compiled products with a block of rows."""

    @property
    @abc.abstractmethod
    def footprint(self) -> Footprint: ...

    def by_columns(self, centre: Array, values: Array, team: int) -> Array | None:
        """values @ (X − centre), if that is quicker than in a pass over blocks of rows."""
        return None

    def sums_by_label(self, centre: Array, values: Array, labels: Array, count: int) -> Array | None:
        """values @ (X − centre) over each label's rows, as (n, count), if that is quicker than in blocks of rows."""
        return None

    def stream(self, is_centred: bool) -> int:
        """The address of a stage like that of `kernels.streams`, if one would be quicker. Otherwise 0."""
        return 0

    @abc.abstractmethod
    def product(self, coef: Array, rows: slice) -> Array:
        """coef @ X[rows]ᵀ in float64, without compiled code. It reads `coef`, (outputs, n), in place."""

    @abc.abstractmethod
    def take(self, rows: Array) -> "Matrix": ...

    def row_slice(self, start: int, stop: int) -> "Matrix":
        """Consecutive rows, without a copy where the layout allows."""
        return self.take(np.arange(start, stop))

    @abc.abstractmethod
    def take_columns(self, columns: Array, centre: Array, threads: int) -> "Matrix":
        """A copy, from which these columns' centre has been subtracted."""

    @abc.abstractmethod
    def vstack(self, others: Sequence[Self]) -> "Matrix":
        """These rows, and then the others'."""

    @abc.abstractmethod
    def widened(self, whole: Self, columns: Array, centre: Array, threads: int) -> "Matrix":
        """As `whole.take_columns`, of which these are the first."""

    @abc.abstractmethod
    def dense_rows(self, rows: Array) -> Array: ...

    def design_rows(self, centre: Array, rows: slice) -> Any:
        """[1, X[rows] − centre], as a CSR array if `is_sparse`."""
        return np.insert(self.dense_rows(np.arange(rows.start, rows.stop)) - centre, 0, 1.0, axis=1)

    @abc.abstractmethod
    def typical_row(self, rows: Array, weights: Array | None) -> Array:
        """A centre, from these rows. It is exactly the value of a constant column."""

    def compact(self, weights: Array | None) -> "Matrix":
        """The same values in another layout, if the conversion pays off over a fit."""
        return self

    def occupied_columns(self) -> Array | None:
        """The columns that have a stored value, or None unless many are empty."""
        return None

    @abc.abstractmethod
    def gram(self, centre: Array, rows: Array, roots: Array, response: Array, team: int, threads: int) -> Array:
        """AᵀA, for A = roots·[1, X[rows] − centre, response]."""

    def rough_gram(self, centre: Array, rows: Array, roots: Array, response: Array, team: int, threads: int) -> Array:
        """The same to about seven digits of its diagonal, if `has_rough_gram`."""
        return self.gram(centre, rows, roots, response, team, threads)

    @abc.abstractmethod
    def border(self, weights: Array, first: int) -> Array:
        """X[:, first:]ᵀ·diag(weights)·[1, X]."""

    @abc.abstractmethod
    def row_gram(self, centre: Array, rows: Array, scales: Array, threads: int) -> Array:
        """A·Aᵀ, for A = (X[rows] − centre)·scales."""

    @abc.abstractmethod
    def row_squares(self, centre: Array, factors: Array) -> Array:
        """(X − centre)² @ factors, for any centre."""

    @abc.abstractmethod
    def refuse_non_finite(self, names: Names, first_row: int) -> None: ...

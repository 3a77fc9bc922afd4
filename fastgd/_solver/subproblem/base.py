"""What minimises a quadratic model of the losses plus a penalty, and what it needs to know of the model."""

import abc
import math
from typing import NamedTuple, Protocol

from fastgd._base.types import Array
from fastgd._solver.kernels.tolerances import RESOLUTION


class Quadratic(Protocol):
    """The Hessian of the losses."""

    store: Array  # C-ordered, with the matrix in its first rows and columns

    @property
    def matrix(self) -> Array: ...

    @property
    def diagonal(self) -> Array: ...

    def input_rounding(self) -> Array:
        """The norm of each column's representation error in X."""

    def root(self, ridge: Array) -> Array:
        """An R with RᵀR = matrix + diag(ridge), from the rows, for when the matrix is too ill-conditioned."""


class DualPoint(NamedTuple):
    """The rows' slopes, each shifted as its quadratic model says that `step` would shift it."""

    step: Array
    dual: Array  # minus the gradient that the shifted slopes give
    resolution: float = RESOLUTION  # the error to allow in that, relative to the residual norm and the column norms


class FailedProof(NamedTuple):
    """A solver found no dual point with a small enough gap."""

    gap: float = math.inf  # an estimate, and no bound
    guess: Array | None = None  # a better θ, if it found one


class Solver(abc.ABC):
    """`gradient` is that of the losses. `residual_norm` is about √Σ w·slope²/curvature, and sets the rounding."""

    # The coefficients that the last step left free of any kink or bound, or None for all.
    face: Array | None = None
    # Whether the Hessian is well conditioned.
    is_regular = False
    # Whether a step still descends when some of its entries are clipped.
    is_coordinatewise = False

    @abc.abstractmethod
    def step(self, theta: Array, gradient: Array, residual_norm: float) -> Array:
        """The step to the model's minimum."""

    @abc.abstractmethod
    def solve(self, vector: Array) -> Array:
        """Apply the inverse of the Hessian, the penalty's included, on the face."""

    def solve_with_form(self, vector: Array, other: Array) -> tuple[Array, float]:
        """`solve(vector)` and `other @ solve(other)`, under a smooth penalty."""
        return self.solve(vector), float(other @ self.solve(other))

    @abc.abstractmethod
    def dual_point(self, theta: Array, gradient: Array, residual_norm: float, enough: float) -> DualPoint | FailedProof:
        """One that is nearly optimal for the model. A failed proof's gap is over `enough`."""

"""The interface of a penalty."""

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from fastgd._base.arithmetic import clip
from fastgd._base.types import Array


@dataclass(frozen=True, eq=False)
class Penalty(abc.ABC):
    """A sum of convex functions of one coefficient each: ridge/2·θ², plus a part that may have kinks and bounds.

    Every field is an array like θ, or like a stack of them.
    """

    is_smooth: ClassVar[bool]  # whether the ridge is all there is
    ridge: Array

    @abc.abstractmethod
    def value(self, theta: Array) -> Any:
        """For one θ, or for each of a stack."""

    @abc.abstractmethod
    def derivatives(self, theta: Array) -> tuple[Array, Array]:
        """From the left and from the right: the ends of the subdifferential."""

    @abc.abstractmethod
    def change(self, theta: Array, step: Array) -> Array:
        """How much each term rises over the step, with the ridge's taken to first order."""

    @abc.abstractmethod
    def conjugate_gap(self, theta: Array, dual: Array) -> Any:
        """The Fenchel-Young gap: the largest value, over all u, of value(θ) − value(u) − dual·(θ − u)."""

    @abc.abstractmethod
    def recession(self) -> tuple[Array, Array]:
        """Which coefficients can fall without end at no cost, and which can rise."""

    def proximal(self, point: Array, curvature: Array) -> Array:
        """The u that minimises Σ curvature/2·(u − point)² plus all of the penalty but its ridge."""
        return point

    def feasible(self, theta: Array) -> Array:
        """The nearest point within the bounds."""
        return theta

    def max_step(self, theta: Array, step: Array) -> float:
        """The multiple of the step at which a coefficient next meets a kink or a bound, from the step's end on."""
        return math.inf

    def truncated(self, theta: Array, step: Array, guide: Array) -> Array:
        """The step, with each coefficient held to the smooth piece that `guide` takes it to."""
        return step

    def faces(self, theta: Array) -> Array:
        """A code for the smooth piece, kink or bound that each coefficient is on."""
        return np.zeros(theta.shape, np.int8)

    def kkt_violation(self, theta: Array, dual: Array) -> Array:
        """How far each coefficient is from its KKT condition, in comparable units. Negative if strictly met."""
        left, right = self.derivatives(theta)
        return np.maximum(left - dual, dual - right)

    def lambda_max(self, theta: Array, dual: Array) -> float:
        """The least multiple of this penalty at which θ meets its KKT conditions."""
        left, right = self.derivatives(theta)
        slope = np.where(dual > 0, right, left)
        return float(np.divide(dual, slope, out=np.zeros_like(dual), where=slope != 0).max(initial=0.0))

    def nearest_subgradient(self, theta: Array, dual: Array) -> Array:
        return clip(dual, *self.derivatives(theta))

    def gap(self, theta: Array, dual: Array, rounding: Array) -> Any:
        """`conjugate_gap`, after moving the dual point by up to its `rounding` towards the subdifferential."""
        subgradient = self.nearest_subgradient(theta, dual)
        excess = dual - subgradient
        return self.conjugate_gap(theta, subgradient + (excess - clip(excess, -rounding, rounding)))

    def take(self, entries: Any) -> Self:
        return type(self)(*(values[entries] for values in vars(self).values()))

    @staticmethod
    def stack(penalties: Sequence["Penalty"]) -> "Penalty":
        """Some of one kind, as arrays of (penalties, 1, entries), for `value` and the entrywise methods."""
        columns = zip(*(vars(each).values() for each in penalties), strict=True)
        return type(penalties[0])(*(np.array(column)[:, None] for column in columns))

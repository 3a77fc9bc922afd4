"""The questions that a solver may ask of a loss."""

import abc
import math
from typing import Any

import numpy as np

from fastgd._kernels import losses
from fastgd._kernels.jit import Array
from fastgd._kernels.losses import LossHandle


class Family(abc.ABC):
    """A loss. Scores `z` are (outputs, rows), where there is one output, or for softmax one for each class."""

    name: str
    code: int
    target_range = (-math.inf, math.inf)
    target_advice = ""
    # The largest second derivative, if there is one.
    curvature_bound: float | None = None
    # Whether the loss is known never to be negative, and whether it can approach 0 only as a score grows without end.
    non_negative = True
    saturates = False

    @property
    def public(self) -> Any:
        """The `loss=` argument that names it."""
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        from fastgd._losses import family_of

        return family_of, (self.public,)

    def block_handle(self, weighted: bool) -> LossHandle:
        return LossHandle(self.code, losses.builtin_block(self.code, weighted).address, np.zeros(3))

    def sample_handle(self) -> LossHandle:
        return LossHandle(self.code, 0, np.zeros(3))

    def raise_fault(self, handle: LossHandle) -> None:  # noqa: B027 (only a user's loss can raise)
        """Raise whatever the loss raised inside a kernel."""

    @abc.abstractmethod
    def hypothesis(self, z: Array) -> Array:
        """The prediction for each score."""

    def score_for(self, mean: Array) -> Array:
        """A constant score that suits targets with this mean: where `fit` starts."""
        return np.zeros_like(mean)

    @abc.abstractmethod
    def curvature(self, z: Array, y: Array, width: float = 0.0) -> Array:
        """The second derivative by each score; with a `width`, its mean over z ± width, which has no flat stretches."""

    def dual_gap(self, then: Array, now: Array, move: Array, y: Array) -> Array:
        """For each row, what it can cost to pretend that its slope at `now` were larger by curvature(then)·move.

        That is its Fenchel-Young gap: at most shift²/curvature(now), or infinite if the shift is out of reach.
        """
        shift, curvature = self.curvature(then, y) * move, self.curvature(now, y)
        distance = np.divide(shift, curvature, out=np.zeros_like(shift), where=shift != 0)
        return np.where(self._in_reach(now, distance, curvature, y), shift * distance, np.inf)[0]

    def _in_reach(self, z: Array, distance: Array, curvature: Array, y: Array) -> Array:
        """Whether the curvature holds up over `distance`: so it does, within 1/2, if |third derivative| ≤ second."""
        return abs(distance) <= 0.5

    def saturation(self, z: Array, y: Array) -> Array:
        """For each score that could run off to infinity, about how much loss it has left to lose; else infinity."""
        return np.full_like(z, np.inf)

    def gains_without_end(self, move: Array, y: Array) -> Array:
        """For each row, whether its loss falls to 0 as its scores go ever further along `move`."""
        return np.zeros(len(y), bool)

    def negative_part(self, z: Array, y: Array) -> Array | float:
        """max(−loss, 0) for each row."""
        return 0.0

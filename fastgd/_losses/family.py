"""The solvers' interface to a loss, with defaults that hold for any convex loss of one score."""

import functools
import math
import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from fastgd._base.arithmetic import round_up
from fastgd._base.types import Array, read_only
from fastgd._jit.compile import Callee, Kernel
from fastgd._jit.simd.vectors import LANES
from fastgd._losses.kernels import forms, pointwise
from fastgd._losses.kernels.forms import Forms, LossHandle, RowForms

_vector_forms = functools.cache(forms.vector_forms)


@dataclass(frozen=True)
class Family:
    """A loss. Its linear predictors, or scores, z are (outputs, rows): one output, or one for each class."""

    name: ClassVar[str]
    terms: ClassVar[Callable[..., Any]]  # (z, y, parameter) -> (loss, slope, curvature), for numbers and vectors
    target_range: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    target_advice: ClassVar[str] = ""
    curvature_bound: ClassVar[float | None] = None  # the largest second derivative, if there is one
    is_quadratic: ClassVar[bool] = False  # whether the curvature is 1 everywhere
    is_coupled: ClassVar[bool] = False  # whether a row has a score for each class, and only their differences count
    is_trusted: ClassVar[bool] = True  # whether it is known to be at least 0, with a slope that is its derivative
    saturates: ClassVar[bool] = False  # whether, for y at an end of its range, it tends to 0 only as |z| → ∞
    has_linear_tails: ClassVar[bool] = False  # whether it may have no curvature far from y
    has_variance: ClassVar[bool] = True  # whether its model has a variance function
    has_dispersion: ClassVar[bool] = False  # whether that model has an unknown factor, the dispersion
    is_canonical: ClassVar[bool] = False  # whether its link makes the curvature independent of y

    @property
    def public(self) -> Any:
        """The `loss=` argument that names it."""
        return self.name

    @property
    def parameter(self) -> float:
        return 0.0

    @property
    def forms(self) -> Forms:
        return _vector_forms(type(self).terms)

    def row_forms(self, outputs: int) -> RowForms:
        low, high = self.target_range if self.saturates else (math.nan, math.nan)
        return RowForms(self.forms.pointwise.address, pointwise.CONVEX_GAPS.address, self.parameter, low, high)

    def block(self, weighted: bool) -> Callee:
        """Unless `weighted`, any weights are 0 or 1."""
        return self.forms.block

    def handle(self, form: Callee) -> LossHandle:
        return LossHandle(form.address, np.array([self.parameter, 0.0, 0.0, 0.0]))

    def sample_handle(self) -> LossHandle:
        return self.handle(self.forms.sample)

    def raise_fault(self, handle: LossHandle) -> None:
        """Raise whatever the loss raised inside a kernel."""

    def tabulate(self, z: Array, y: Array) -> Array:
        """The losses, slopes and curvatures of a flat z."""
        return self._run(pointwise.tabulate, 3, (z, y))

    def _run(self, kernel: Kernel, height: int, vectors: tuple[Array, ...], *numbers: float) -> Array:
        """Run a kernel of `pointwise` that writes `height` rows of results."""
        m, handle = len(vectors[0]), self.handle(self.forms.pointwise)
        results = np.empty((height, round_up(m, LANES)))
        kernel(*handle, results, *(read_only(np.ascontiguousarray(each, float)) for each in vectors), *numbers)
        self.raise_fault(handle)
        return results[:, :m]

    def violations(self, y: Array) -> Iterator[tuple[Array, str]]:
        """For each rule that y may break, the rows that do, and the rule."""
        low, high = self.target_range
        if (low > -math.inf and y.min() < low) or (high < math.inf and y.max() > high):
            limits = f"in [{low:g}, {high:g}]" if high < math.inf else f"≥ {low:g}"
            yield (y < low) | (y > high), f"the {self.name} loss needs y {limits}; {self.target_advice}"

    def target_sums(self, y: Array, weights: Array | None) -> Array:
        """The weighted sum of what each output predicts."""
        return np.add.reduce(y, keepdims=True) if weights is None else np.einsum("i,i", weights, y)[None]

    def group_sums(self, y: Array, weights: Array | None, codes: Array, outputs: int) -> Array:
        """The same for each group of rows: (outputs, groups)."""
        return np.bincount(codes, y if weights is None else weights * y)[None]

    def checked_sums(self, sums: Array) -> Array:
        """`target_sums` of all the rows, with one for each output."""
        return sums

    def hypothesis(self, z: Array) -> Array:
        """The prediction for each score: the inverse link."""
        return z

    def link(self, mean: Array) -> Array:
        """The constant score that suits targets with this mean: where `fit` starts."""
        return mean

    def pooled_offset(self, offset: Array, weights: Array) -> Array:
        """For each output, a constant offset with about the same effect as these."""
        return np.einsum("ki,i", offset, weights) / weights.sum()

    def typical_curvature(self, mean: Array) -> float:
        """The curvature to choose a learning rate by."""
        return self.curvature_bound or 1.0

    def importance(self, y: Array, mean: Array) -> Array | None:
        """About how much each row adds to the Hessian, judged by y, or None if all add much the same."""
        return None

    def classes(self, y: Array) -> Array:
        """Each row's class, for folds to be stratified by."""
        return np.zeros(len(y), np.int16)

    def losses(self, z: Array, y: Array) -> Array:
        return self.tabulate(z[0], y)[0]

    def slopes(self, z: Array, y: Array) -> Array:
        return self.tabulate(z[0], y)[1:2]

    def curvature(self, z: Array, y: Array, damping: float) -> Array:
        """The diagonal of each row's Hessian, floored at `damping`·slope²/(2·loss).

        That ratio is the curvature of the tangent parabola whose minimum is 0. It is the weight of iteratively
        reweighted least squares, and stays positive where the loss is linear.
        """
        return self._run(pointwise.damped_curvatures, 1, (z[0], y), float(damping))

    def hessian_terms(self, z: Array, y: Array, damping: float) -> Iterator[tuple[Array, Array]]:
        """Each row's Hessian as a sum of c·v·vᵀ, with the same v for every row: the pairs (v, c)."""
        yield np.ones(1), self.curvature(z, y, damping)[0]

    def hessian_product(self, z: Array, y: Array, damping: float, move: Array) -> Array:
        """How each row's slopes change as its scores move, to first order."""
        return self.curvature(z, y, damping) * move

    def coupling(self, z: Array, y: Array, damping: float, weights: Array) -> tuple[Array, Array]:
        """`curvature`, and the weighted sum of the rows' Hessians."""
        curvature = self.curvature(z, y, damping)
        return curvature, (curvature @ weights)[None]

    def conjugate_gap(self, z: Array, y: Array, shift: Array) -> Array:
        """A bound on each row's Fenchel-Young gap, between z and the dual variable slope(z) + shift."""
        return self._run(pointwise.bound_gaps, 1, (z[0], y, shift[0]), pointwise.CONVEX_GAPS.address)[0]

    # Inference. `information` and what follows from it hold only if the loss `has_variance`.

    def information(self, z: Array) -> Array:
        """The expected curvature at a flat z. A deviance's curvature is linear in y, so that is its value at y = μ."""
        return self.tabulate(z, self.hypothesis(z))[2]

    def least_losses(self, y: Array) -> Array | float:
        """Each row's loss under a perfect fit, or NaN if that is not known. One number stands for every row."""
        return 0.0

    def errors(self, z: Array, y: Array) -> Array:
        """y − μ."""
        return y - self.hypothesis(z)

    def pearson_residuals(self, z: Array, y: Array) -> Array:
        """(y − μ)/√variance(μ). That is minus the slope over the root of the information, whatever the link."""
        slopes = self.slopes(z, y)
        return np.where(slopes == 0, 0.0, -slopes / np.sqrt(self.information(z[0])))

    def saturated_likelihood(self, y: Array, precision: Array) -> Array | float:
        """Likewise its log-likelihood at μ = y, if its variance is the model's over `precision`, which may be 0-d."""
        return math.nan

    # Separation. A term is a row's loss, or under softmax what one wrong class adds to it.

    def recession(self, y: Array) -> Array:
        """Each row's direction of recession, in which its loss decreases without end: 1, −1, or 0 if none."""
        low, high = self.target_range
        return 1.0 * (y == high) - (y == low) if self.saturates else np.zeros(len(y))

    def margins(self, move: Array, y: Array) -> Array:
        """How far a move of the scores takes each term towards vanishing, or else the move itself."""
        return np.where(self.recession(y) < 0, -move, move)

    def margins_transposed(self, values: Array, y: Array) -> Array:
        """The gradient of Σ values·margins by the move."""
        return self.margins(values, y)

    def remainders(self, z: Array, y: Array) -> Array:
        """Each term's approximate height above 0, or infinity if it has no direction of recession."""
        return np.where(self.recession(y) != 0, self.tabulate(z[0], y)[:1], np.inf)

    def without(self, terms: Array, weights: Array, offset: Array | None) -> tuple[Array, Array | None]:
        """The weights and the offset that drop these terms."""
        return np.where(terms[0], 0.0, weights), offset


@dataclass(frozen=True)
class Parametric(Family):
    loss: Any  # the public value, whose one field is the parameter

    @property
    def public(self) -> Any:
        return self.loss

    @property
    def parameter(self) -> float:
        [value] = vars(self.loss).values()
        return value


def check_parameter(loss: Any, is_allowed: Callable[[float], bool], rule: str) -> None:
    """Validate the parameter and store it as a float, so that equal losses print and serialise alike."""
    name = fields(loss)[0].name
    value = getattr(loss, name)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and is_allowed(value)):
        kind = ValueError if is_number else TypeError
        raise kind(f"{type(loss).__name__}'s {name} must be a number {rule}, not {value!r}")
    object.__setattr__(loss, name, float(value))

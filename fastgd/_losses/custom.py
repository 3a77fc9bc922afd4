"""A user's own loss."""

from __future__ import annotations

import contextlib
import functools
import inspect
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.extending import is_jitted

from fastgd._kernels import losses
from fastgd._kernels.jit import Array
from fastgd._kernels.losses import LossHandle
from fastgd._losses.family import Family


@dataclass(frozen=True)
class Loss:
    """A loss of your own, compiled on first use.

    Args:
        f: takes a score z and a target y, and returns `(loss, dloss/dz)`. `fit` assumes that the loss is convex in z,
            with a continuous slope.
        hypothesis: turns a score into a prediction. By default the prediction is the score.

    Both are scalar functions that Numba can compile, or `@njit` ones. Globals that they read are frozen on first use.
    """

    __module__ = "fastgd"

    f: Callable[[float, float], tuple[float, float]]
    hypothesis: Callable[[float], float] | None = None
    # Copies sent to a worker share this, and so are compiled there once.
    _identity: str = field(default_factory=lambda: uuid.uuid4().hex, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        for name, function in {"f": self.f, "hypothesis": self.hypothesis or self.f}.items():
            if not callable(function):
                raise TypeError(f"Loss needs {name} to be a function, not {function!r}")


@contextlib.contextmanager
def _as_value_error(culprit: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ValueError(f"{culprit} raised {error!r}") from error


def _compile(function: Any, usage: str, arguments: int, results: int) -> Any:
    def call(*values: float) -> Any:  # for what Numba can call but not compile, such as `math.exp`
        return function(*values)

    plain = function if inspect.isfunction(function) else call
    jitted = function if is_jitted(function) else numba.njit(boundscheck=True)(plain)
    try:
        returned = jitted.typingctx.resolve_function_type(numba.typeof(jitted), (types.float64,) * arguments, {})
    except (NumbaError, UnsupportedBytecodeError, TypeError) as error:
        raise TypeError(
            f"Numba cannot compile {usage}: use only numbers, `math` and @njit functions.\n{error}"
        ) from error
    kind = returned and returned.return_type
    if kind == types.none:  # as is the type of a function that always raises
        with _as_value_error(usage):
            jitted(*[0.0] * arguments)
    parts = list(kind) if isinstance(kind, types.BaseTuple) else [kind]
    if len(parts) != results or not all(
        isinstance(part, types.Float | types.Integer | types.Boolean) for part in parts
    ):
        raise TypeError(f"{usage} must return {'(loss, slope)' if results == 2 else 'a number'}, not {kind}")
    return jitted


class _Compiled:
    """The machine code of a `Loss`."""

    def __init__(self, loss: Loss) -> None:
        self.loss = loss
        self.terms = _compile(loss.f, "the loss f(z, y)", 2, 2)
        self.hypothesis: Any = loss.hypothesis and _compile(loss.hypothesis, "hypothesis(z)", 1, 1)
        self.block, self.sample = losses.custom_callbacks(self.terms)

    @functools.cached_property
    def terms_of_each(self) -> Any:
        terms = self.terms

        @numba.njit(nogil=True)
        def each(z: Array, y: Array, values: Array, slopes: Array) -> None:
            for i in range(len(z)):
                values[i], slopes[i] = terms(z[i], y[i])

        return each

    @functools.cached_property
    def hypothesis_of_each(self) -> Any:
        hypothesis = self.hypothesis

        @numba.njit(nogil=True)
        def each(z: Array, predictions: Array) -> None:
            for i in range(len(z)):
                predictions[i] = hypothesis(z[i])

        return each


# Numba never unloads machine code, so there is nothing to gain by forgetting an entry.
_compiled: dict[str, _Compiled] = {}


class Custom(Family):
    name, code, non_negative = "custom", losses.CUSTOM, False

    def __init__(self, loss: Loss) -> None:
        self.loss = loss
        self.compiled = _compiled.get(loss._identity) or _compiled.setdefault(loss._identity, _Compiled(loss))

    @property
    def public(self) -> Loss:
        return self.loss

    def block_handle(self, weighted: bool) -> LossHandle:
        return LossHandle(self.code, self.compiled.block.address, np.zeros(3))

    def sample_handle(self) -> LossHandle:
        return LossHandle(self.code, self.compiled.sample.address, np.zeros(3))

    def raise_fault(self, handle: LossHandle) -> None:
        raised, z, y = handle.fault.tolist()
        if raised:
            with _as_value_error(f"at z={z:g}, y={y:g}, the loss"):
                self.compiled.terms(z, y)
            raise ValueError("the loss raised an exception")  # threads overwrote one another's z and y

    def _terms(self, z: Array, y: Array) -> tuple[Array, Array]:
        values, slopes = np.empty_like(z), np.empty_like(z)
        with _as_value_error("the loss"):
            self.compiled.terms_of_each(np.ascontiguousarray(z[0]), y, values[0], slopes[0])
        return values, slopes

    def hypothesis(self, z: Array) -> Array:
        if self.loss.hypothesis is None:
            return z
        predictions = np.empty_like(z)
        with _as_value_error("the loss's hypothesis"):
            self.compiled.hypothesis_of_each(z[0], predictions[0])
        return predictions

    def curvature(self, z: Array, y: Array, width: float = 0.0) -> Array:
        """The slope, differenced over a stretch that is short beside z and y, but long beside their rounding."""
        size = abs(z) + abs(y)
        sharp = self._mean_curvature(z, y, 1e-6 * np.where(size > 0, np.minimum(size, 1.0), 1.0) + 1e-12 * size)
        return np.maximum(sharp, self._mean_curvature(z, y, width)) if width else sharp

    def _mean_curvature(self, z: Array, y: Array, reach: Array | float) -> Array:
        above, below = z + reach, z - reach
        curvature = (self._terms(above, y)[1] - self._terms(below, y)[1]) / (above - below)
        return np.where((curvature > 0) & (curvature < np.inf), curvature, 0.0)

    def _in_reach(self, z: Array, distance: Array, curvature: Array, y: Array) -> Array:
        finite = np.isfinite(distance)
        return finite & (self.curvature(z + 2 * np.where(finite, distance, 0.0), y) >= curvature / 2)

    def negative_part(self, z: Array, y: Array) -> Array:
        return np.maximum(-self._terms(z, y)[0][0], 0.0)

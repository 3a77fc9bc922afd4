"""User-defined losses."""

from __future__ import annotations

import contextlib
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

from fastgd._base.forks import cached_property
from fastgd._base.types import Array
from fastgd._jit.compile import compiling
from fastgd._losses.family import Family
from fastgd._losses.kernels.forms import Forms, LossHandle, scalar_forms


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
def _as_value_error(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ValueError(f"{source} raised {error!r}") from error


@compiling()
def _compile(function: Any, usage: str, arguments: int, results: int) -> Any:
    def call(*values: float) -> Any:  # for what Numba can call but not compile, such as `math.exp`
        return function(*values)

    plain = function if inspect.isfunction(function) else call
    jitted = function if is_jitted(function) else numba.njit(boundscheck=True)(plain)
    try:
        returned = jitted.typingctx.resolve_function_type(numba.typeof(jitted), (types.float64,) * arguments, {})
    except (NumbaError, UnsupportedBytecodeError, TypeError) as error:
        remedy = "use only numbers, `math` and @njit functions"
        raise TypeError(f"Numba cannot compile {usage}: {remedy}.\n{error}") from error
    kind = returned and returned.return_type
    if kind == types.none:  # as is the type of a function that always raises
        with _as_value_error(usage):
            jitted(*[0.0] * arguments)
    parts = list(kind) if isinstance(kind, types.BaseTuple) else [kind]
    are_numbers = all(isinstance(part, types.Float | types.Integer | types.Boolean) for part in parts)
    if len(parts) != results or not are_numbers:
        raise TypeError(f"{usage} must return {'(loss, slope)' if results == 2 else 'a number'}, not {kind}")
    return jitted


class _Compiled:
    def __init__(self, loss: Loss) -> None:
        self.function = _compile(loss.f, "the loss f(z, y)", 2, 2)
        self.hypothesis: Any = loss.hypothesis and _compile(loss.hypothesis, "hypothesis(z)", 1, 1)
        self.forms = scalar_forms(self.function)

    @cached_property
    def hypothesis_of_each(self) -> Any:
        hypothesis = self.hypothesis

        @numba.njit(nogil=True)
        def each(z: Array, predictions: Array) -> None:
            for i in range(len(z)):
                predictions[i] = hypothesis(z[i])

        return each


# Numba never unloads machine code, so there is nothing to gain by evicting an entry.
_compiled: dict[str, _Compiled] = {}


@dataclass(frozen=True)
class Custom(Family):
    name, is_trusted, has_variance, has_linear_tails = "custom", False, False, True

    loss: Loss

    def __post_init__(self) -> None:
        _ = self._code  # so that a loss that cannot compile is refused before any work

    @property
    def _code(self) -> _Compiled:
        identity = self.loss._identity
        return _compiled.get(identity) or _compiled.setdefault(identity, _Compiled(self.loss))

    @property
    def public(self) -> Loss:
        return self.loss

    @property
    def forms(self) -> Forms:
        return self._code.forms

    def raise_fault(self, handle: LossHandle) -> None:
        _, raised, z, y = handle.state.tolist()
        if raised:
            with _as_value_error(f"at z={z:g}, y={y:g}, the loss"):
                self._code.function(z, y)
            raise ValueError("the loss raised an exception")  # threads overwrote one another's z and y

    def hypothesis(self, z: Array) -> Array:
        if self.loss.hypothesis is None:
            return z
        predictions, each = np.empty(z.shape), self._code.hypothesis_of_each
        with _as_value_error("the loss's hypothesis"):
            each(z.ravel(), predictions.ravel())
        return predictions

    def link(self, mean: Array) -> Array:
        return np.zeros_like(mean)

    def pooled_offset(self, offset: Array, weights: Array) -> Array:
        return np.zeros(len(offset))

    def least_losses(self, y: Array) -> float:
        return np.nan

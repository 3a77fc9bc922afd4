"""The data one sample at a time, for the rungs below `blocked`: weights, offsets and losses, kept out of their way."""

import functools
from typing import Any, NamedTuple

from numba.extending import overload

from fastgd._base.types import Array
from fastgd._jit.calls import check_signals
from fastgd._jit.compile import HELPER_OPTIONS, helper
from fastgd._losses.kernels.forms import call_sample

# The rungs that make n passes an iteration listen for Ctrl-C after each, if it has this many elements.
_LONG_PASS = 1 << 17


class Samples(NamedTuple):
    """Flat, because `prange` cannot take nested tuples. Empty weights stand for ones, and an empty offset for zeros."""

    X: Array
    y: Array
    weights: Array
    offset: Array
    least_squares: bool
    address: int  # with the state, a `LossHandle`: of the SAMPLE form, unless the loss is in line
    state: Array

    @property
    def varying(self) -> tuple[Array, ...]:
        return (self.X,)


@functools.cache
def with_loss_in_line(terms: Any) -> type[Samples]:
    """A type of `Samples` for which each rung compiles anew, since a call a sample would slow it by a quarter."""
    name = f"Samples_{terms.__name__}"
    globals()[name] = type(name, (Samples,), {"terms": staticmethod(terms)})  # where Numba's cache will look it up
    return globals()[name]


def _terms(data: Samples, z: float, y: float) -> tuple[float, float]:
    """The loss and its slope."""
    raise TypeError("only compiled code can call this")


@overload(_terms, jit_options=HELPER_OPTIONS, strict=False)
def _choose_terms(data: Any, z: Any, y: Any) -> Any:
    if terms := getattr(data.instance_class, "terms", None):
        return lambda data, z, y: terms(z, y, data.state[0])[:2]
    return lambda data, z, y: call_sample(data.address, z, y, data.state)


@helper
def offset(data: Samples, i: int) -> float:
    return data.offset[i] if data.offset.size else 0.0


@helper
def weighted(data: Samples, i: int, value: float) -> float:
    """A row without weight counts for nothing, even if its value has overflowed."""
    if data.weights.size == 0:
        return value
    return data.weights[i] * value if data.weights[i] else 0.0


@helper
def loss_and_error(data: Samples, i: int, z: float) -> tuple[float, float]:
    """Sample i's weighted loss at the score z, and the weighted slope of that loss."""
    weight = data.weights[i] if data.weights.size else 1.0
    if weight == 0.0:  # a user's loss never sees a dropped row
        return 0.0, 0.0
    loss, slope = _terms(data, z, data.y[i])
    return weight * loss, weight * slope


@helper
def allow_ctrl_c(data: Samples) -> None:
    if data.X.size > _LONG_PASS:
        check_signals()

"""Per-sample access to weights, offsets and losses, which keeps the rungs below `blocked` simple."""

import functools
from typing import Any, NamedTuple

from fastgd._base.types import Array
from fastgd._jit.calls import check_signals
from fastgd._jit.procedures import helper, helper_unless
from fastgd._losses.kernels.forms import call_sample

_LONG_PASS = 1 << 17  # elements of X above which the triple loops check for Ctrl-C after each pass


class Samples(NamedTuple):
    """Flat, because `prange` cannot take nested tuples. Empty weights stand for ones, and an empty offset for zeros."""

    X: Array
    y: Array
    weights: Array
    offset: Array
    least_squares: bool
    address: int  # `address` and `state` form a `LossHandle`, of the SAMPLE form unless the loss is inlined
    state: Array

    @property
    def varying(self) -> tuple[Array, ...]:
        return (self.X,)


@functools.cache
def with_inlined_loss(terms: Any) -> type[Samples]:
    """A `Samples` subtype that compiles the loss into each rung: a call per sample would slow it by a quarter."""
    name = f"Samples_{terms.__name__}"
    globals()[name] = type(name, (Samples,), {"terms": staticmethod(terms)})  # where Numba's cache will look it up
    return globals()[name]


@functools.cache
def _inlined(terms: Any) -> Any:
    return lambda data, z, y: terms(z, y, data.state[0])[:2]


@helper_unless(lambda data, *_: hasattr(data.instance_class, "terms") and _inlined(data.instance_class.terms))
def _terms(data: Samples, z: float, y: float) -> tuple[float, float]:
    """The loss and its slope."""
    return call_sample(data.address, z, y, data.state)


@helper
def offset(data: Samples, i: int) -> float:
    return data.offset[i] if data.offset.size else 0.0


@helper
def weighted(data: Samples, i: int, value: float) -> float:
    """A row of zero weight contributes 0, even if its value has overflowed."""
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

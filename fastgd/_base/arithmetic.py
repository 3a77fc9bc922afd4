"""Arithmetic that several layers share."""

from collections.abc import Iterator

import numpy as np

from fastgd._base.types import Array

EPSILON = 2.0**-52  # the spacing of float64 at 1


def inverse_or_zero(values: Array) -> Array:
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 0)


def clip(values: Array, low: Array, high: Array) -> Array:
    """`np.clip`, in a third of its time on short vectors."""
    return np.minimum(np.maximum(values, low), high)


def round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def floor_power_of_2(count: int) -> int:
    """At least 1. That many chunks divide evenly among the usual numbers of threads."""
    return 1 << (max(count, 1).bit_length() - 1)


def slices(count: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def even_slices(count: int, longest: int) -> Iterator[slice]:
    """As few as that length allows, and then as short as their number allows."""
    parts = -(-count // longest)
    return slices(count, -(-count // parts))

"""The compiled forms of a loss, all made from its one function `terms(z, y, parameter) -> (loss, slope, curvature)`.

Kernels call a form by address, so that they compile once for every loss.
"""

import math
from typing import Any, NamedTuple

import numba
from numba import types

from fastgd._base.types import Array
from fastgd._jit.calls import caller
from fastgd._jit.compile import Callee
from fastgd._jit.pointers import Pointer, read_strip, start_of, write
from fastgd._jit.procedures import helper, keep_small
from fastgd._jit.simd.memory import load, load_padded, prefetch, prefetch_address, store
from fastgd._jit.simd.vectors import LANES, STRIP, Vector, first_lanes, full_strip, total, where

# The logistic block may halve a product with each vector. With 256 vectors, that cannot underflow.
MAX_BLOCK_ROWS = 256 * LANES
STATE_SIZE = 4  # of a `LossHandle`
_STRIP_BYTES = 8 * STRIP
_PREFETCH_AHEAD = 512  # prefetch distance in y and the weights, in rows
# A user's loss gets its curvature from a central difference of the slope. The step is `_STEP` times min(|z| + |y|, 1),
# near the usual ε^(1/3) ≈ 6e-6. `_MIN_RELATIVE_STEP`, about 4500 ε, keeps it above the rounding of a large z or y.
_STEP, _MIN_RELATIVE_STEP = 1e-6, 1e-12


class Block(NamedTuple):
    """Rows `start` to `stop`. Empty weights stand for ones."""

    scores: Array  # (outputs, padded rows), counted from `start`
    y: Array
    weights: Array
    start: int
    stop: int
    upcoming: int  # an address halfway through the next block of X, from which the loss prefetches if X is narrow


class LossHandle(NamedTuple):
    """One form of a loss as plain data, which kernels can take and still be cached."""

    address: int
    state: Array  # the loss's parameter, and then (1, z, y) if a user's loss has raised


_column, _buffer = types.Array(types.float64, 1, "C", readonly=True), types.float64[::1]
_pointer = types.CPointer(types.float64)
_block = types.NamedTuple([types.float64[:, ::1], _column, _column, types.intp, types.intp, types.intp], Block)
# (block, state): turns the scores into weighted slopes, in place and padded with zeros, and returns the weighted loss.
BLOCK = types.float64(_block, _buffer)
# (z, y, state): the loss and the slope.
SAMPLE = types.UniTuple(types.float64, 2)(types.float64, types.float64, _buffer)
# (z, y, m, results, stride, state): writes the losses, slopes and curvatures to three rows of results, in whole strips.
# Under softmax, z and the slopes have a row for each class, and the curvatures one for each pair of classes.
POINTWISE = types.none(_pointer, _pointer, types.intp, _pointer, types.intp, _pointer)
# (that form's address, state, rows, stride, m): bounds each row's Fenchel-Young gap. `pointwise` lays out the rows.
GAPS = types.none(types.intp, _pointer, _pointer, types.intp, types.intp)
call_block, call_sample, call_pointwise, call_gaps = (caller(f.return_type) for f in (BLOCK, SAMPLE, POINTWISE, GAPS))


class Forms(NamedTuple):
    block: Callee
    sample: Callee
    pointwise: Callee


class RowForms(NamedTuple):
    """A loss as the compiled solver takes it."""

    pointwise: int  # the addresses of these forms
    gaps: int
    parameter: float
    low: float  # a term can vanish only if y is at most this, or at least the next. NaN if none can.
    high: float


@helper
def weights_from(weights: Array, i: int, stop: int) -> Vector:
    return load_padded(weights, i) if len(weights) else where(first_lanes(stop - i), 1.0, 0.0)


@helper
def strip_from(column: Array, i: int) -> Vector:
    """Of y or the weights."""
    prefetch(column, i + _PREFETCH_AHEAD, STRIP)
    return read_strip(start_of(column), i)


@helper
def fetch_ahead(block: Block, i: int) -> None:
    """For the strip that starts at this row of the block."""
    prefetch_address(block.upcoming + 8 * i, _STRIP_BYTES)


@helper
def _weighted(weight: Vector, values: Vector) -> Vector:
    return where(weight > 0.0, weight * values, 0.0)


def vector_forms(terms: Any) -> Forms:
    """The forms of a `helper` that takes numbers and vectors alike. Each drops the results that it does not use."""

    def block(block: Block, state: Array) -> float:
        keep_small()
        scores, y, weights, start, stop, _ = block
        parameter, whole, sums = state[0], stop - start & -STRIP, full_strip(0.0)
        for i in range(0, whole, STRIP):
            fetch_ahead(block, i)
            value, slope, _curvature = terms(read_strip(start_of(scores), i), strip_from(y, start + i), parameter)
            if len(weights):
                weight = strip_from(weights, start + i)
                value, slope = _weighted(weight, value), _weighted(weight, slope)
            sums += value
            write(start_of(scores), i, slope)
        losses = total(sums)
        for i in range(whole, stop - start, LANES):
            loss, slopes, _curvatures = terms(load(scores, (0, i)), load_padded(y, start + i), parameter)
            each = weights_from(weights, start + i, stop)
            losses += total(_weighted(each, loss))
            store(scores, (0, i), _weighted(each, slopes))
        return losses

    def sample(z: float, y: float, state: Array) -> tuple[float, float]:
        value, slope, _ = terms(z, y, state[0])
        return value, slope

    def pointwise(z: Pointer, y: Pointer, m: int, results: Pointer, stride: int, state: Pointer) -> None:
        parameter = state[0]
        for i in range(0, m, STRIP):
            value, slope, curvature = terms(read_strip(z, i), read_strip(y, i), parameter)
            write(results, i, value)
            write(results, stride + i, slope)
            write(results, 2 * stride + i, full_strip(0.0) + curvature)

    return Forms(Callee(block, BLOCK), Callee(sample, SAMPLE), Callee(pointwise, POINTWISE))


def scalar_forms(function: Any) -> Forms:
    """The forms of a user's jitted `(z, y) -> (loss, slope)`."""

    @numba.njit
    def guarded(z: float, y: float, state: Pointer) -> tuple[float, float]:
        # A callback swallows exceptions and returns zeros, which would read as convergence.
        try:
            value, slope = function(z, y)
            return float(value), float(slope)
        except Exception:
            state[1], state[2], state[3] = 1.0, z, y
            return math.nan, math.nan

    def block(block: Block, state: Array) -> float:
        scores, y, weights, start, stop, _ = block
        losses = 0.0
        for i in range(start, stop):
            weight = weights[i] if len(weights) else 1.0
            value, slope = guarded(scores[0, i - start], y[i], start_of(state)) if weight > 0.0 else (0.0, 0.0)
            losses += weight * value
            scores[0, i - start] = weight * slope
        for padding in range(stop - start, stop - start + (start - stop) % LANES):
            scores[0, padding] = 0.0
        return losses

    def sample(z: float, y: float, state: Array) -> tuple[float, float]:
        return guarded(z, y, start_of(state))

    def pointwise(z: Pointer, y: Pointer, m: int, results: Pointer, stride: int, state: Pointer) -> None:
        for i in range(m):
            results[i], results[stride + i] = guarded(z[i], y[i], state)
            size = abs(z[i]) + abs(y[i])
            step = _STEP * (size if 0.0 < size < 1.0 else 1.0) + _MIN_RELATIVE_STEP * size
            above, below = z[i] + step, z[i] - step
            curvature = (guarded(above, y[i], state)[1] - guarded(below, y[i], state)[1]) / (above - below)
            results[2 * stride + i] = curvature if 0.0 < curvature < math.inf else 0.0

    forms = (block, BLOCK), (sample, SAMPLE), (pointwise, POINTWISE)
    return Forms(*(Callee(*form, cache=False) for form in forms))


def _leave_as_slopes(block: Block, state: Array) -> float:
    return 0.0


# With this for its loss, a pass multiplies Xᵀ by the scores themselves.
IDENTITY = Callee(_leave_as_slopes, BLOCK)

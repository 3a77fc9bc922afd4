"""The losses. Each is written once, as `(z, y) -> (loss, slope)`, and serves numbers and vectors alike.

The per-sample rungs inline them through `sample_terms`. The blocked pass calls a `BLOCK` function by address, once a
block, so that it compiles once for every loss.
"""

import math
from typing import Any, NamedTuple

import numba
from numba import types

from fastgd._kernels.calls import caller
from fastgd._kernels.jit import Array, Callback, helper
from fastgd._kernels.simd import LANES, Vector, first_lanes, full, total, where
from fastgd._kernels.simd_math import exp, log, log1p
from fastgd._kernels.simd_memory import load, load_padded, prefetch, prefetch_address, store

SQUARED, LOGISTIC, POISSON, SOFTMAX, CUSTOM = range(5)

# `logistic_block` multiplies a factor of up to 2 into each lane for each vector, which must not overflow.
MAX_BLOCK_ROWS = 1000 * LANES
_PREFETCH_AHEAD = 512


class Block(NamedTuple):
    """Rows `start` to `stop`. Empty weights stand for ones."""

    scores: Array  # (outputs, padded rows), counted from `start`
    y: Array
    weights: Array
    start: int
    stop: int
    upcoming: int  # the address of the next block of X. If X is narrow, the loss takes long enough to fetch it.


_column, _fault = types.Array(types.float64, 1, "C", readonly=True), types.float64[::1]
_block = types.NamedTuple([types.float64[:, ::1], _column, _column, types.intp, types.intp, types.intp], Block)
# (block, fault): turns the scores into weighted slopes, in place and padded with zeros, and returns the weighted loss.
BLOCK = types.float64(_block, _fault)
# (z, y, fault): the loss and the slope.
SAMPLE = types.UniTuple(types.float64, 2)(types.float64, types.float64, _fault)
call_block, _call_sample = caller(BLOCK.return_type), caller(SAMPLE.return_type)


class LossHandle(NamedTuple):
    """A loss as plain data, which kernels can take and still be cached."""

    code: int
    address: int  # of a BLOCK function for the blocked pass, and of a user's SAMPLE function for the other rungs
    fault: Array  # set to (1, z, y) where a user's loss raised


@helper
def squared(z: Vector, y: Vector) -> tuple[Vector, Vector]:
    return 0.5 * (z - y) * (z - y), z - y


@helper
def _logistic_parts(z: Vector, y: Vector) -> tuple[Vector, Vector, Vector]:
    """(linear, tail, slope), where the loss is linear + log(1 + tail). Nothing cancels, however large z is."""
    tail = exp(-abs(z))
    unlikely = tail / (1.0 + tail)
    limit = where(z >= 0.0, 1.0 - y, -y)
    return limit * z, tail, limit + where(z >= 0.0, -unlikely, unlikely)


@helper
def logistic(z: Vector, y: Vector) -> tuple[Vector, Vector]:
    linear, tail, slope = _logistic_parts(z, y)
    return linear + log1p(tail), slope


@helper
def poisson(z: Vector, y: Vector) -> tuple[Vector, Vector]:
    slope = exp(z) - y
    return slope - y * (z - log(where(y > 0.0, y, 1.0))), slope  # grouped so that large counts cancel least


@helper
def sample_terms(code: int, address: int, fault: Array, z: float, y: float, weight: float) -> tuple[float, float]:
    """One sample's weighted loss and slope. The `LossHandle` comes in pieces, since `prange` cannot take it whole."""
    if weight == 0.0:  # a dropped row counts for nothing, even if its loss overflows
        return 0.0, 0.0
    if code == SQUARED:
        value, slope = squared(z, y)
    elif code == LOGISTIC:
        value, slope = logistic(z, y)
    elif code == POISSON:
        value, slope = poisson(z, y)
    else:
        value, slope = _call_sample(address, z, y, fault)
    return weight * value, weight * slope


@helper
def _weights_from(weights: Array, i: int, stop: int) -> Vector:
    if len(weights) == 0:
        return where(first_lanes(stop - i), 1.0, 0.0)
    prefetch(weights, i + _PREFETCH_AHEAD, LANES)
    return load_padded(weights, i)


@helper
def _over_block(terms: Any, block: Block) -> float:
    scores, y, weights, start, stop, upcoming = block
    losses = full(0.0)
    for i in range(start, stop, LANES):
        prefetch(y, i + _PREFETCH_AHEAD, LANES)
        prefetch_address(upcoming + 8 * (i - start))
        value, slope = terms(load(scores, (0, i - start)), load_padded(y, i))
        weight = _weights_from(weights, i, stop)
        losses += where(weight > 0.0, weight * value, 0.0)
        store(scores, (0, i - start), where(weight > 0.0, weight * slope, 0.0))
    return total(losses)


def _squared_block(block: Block, fault: Array) -> float:
    return _over_block(squared, block)


def _poisson_block(block: Block, fault: Array) -> float:
    return _over_block(poisson, block)


def _weighted_logistic_block(block: Block, fault: Array) -> float:
    return _over_block(logistic, block)


def _logistic_block(block: Block, fault: Array) -> float:
    """Without weights, Σ log(1 + tail) = log Π(1 + tail): one logarithm a block instead of one a sample."""
    scores, y, _, start, stop, upcoming = block
    linears, product_less_1 = full(0.0), full(0.0)
    for i in range(start, stop, LANES):
        prefetch(y, i + _PREFETCH_AHEAD, LANES)
        prefetch_address(upcoming + 8 * (i - start))
        linear, tail, slope = _logistic_parts(load(scores, (0, i - start)), load_padded(y, i))
        if stop - i < LANES:
            inside = first_lanes(stop - i)
            linear, tail, slope = where(inside, linear, 0.0), where(inside, tail, 0.0), where(inside, slope, 0.0)
        linears += linear
        product_less_1 = product_less_1 * (1.0 + tail) + tail
        store(scores, (0, i - start), slope)
    return total(linears + log1p(product_less_1))


def _softmax_block(block: Block, fault: Array) -> float:
    """The true class is kept apart from the others, so that a near-certain row keeps its tiny loss and slopes."""
    scores, y, weights, start, stop, _ = block
    losses = full(0.0)
    for i in range(start, stop, LANES):
        at, label, weight = i - start, load_padded(y, i), _weights_from(weights, i, stop)
        top, true_score = full(-math.inf), full(0.0)
        for k in range(len(scores)):
            z = load(scores, (k, at))
            top, true_score = where(z > top, z, top), where(label == k, z, true_score)
        others = full(0.0)
        for k in range(len(scores)):
            odds = where(label == k, 0.0, exp(load(scores, (k, at)) - top))
            store(scores, (k, at), odds)
            others += odds
        true_odds = exp(true_score - top)
        losses += where(weight > 0.0, weight * (top - true_score + log1p(true_odds - 1.0 + others)), 0.0)
        share = weight / (true_odds + others)
        for k in range(len(scores)):
            store(scores, (k, at), where(weight > 0.0, share * where(label == k, -others, load(scores, (k, at))), 0.0))
    return total(losses)


_weighted = {
    SQUARED: Callback(_squared_block, BLOCK),
    LOGISTIC: Callback(_weighted_logistic_block, BLOCK),
    POISSON: Callback(_poisson_block, BLOCK),
    SOFTMAX: Callback(_softmax_block, BLOCK),
}
_unweighted = _weighted | {LOGISTIC: Callback(_logistic_block, BLOCK)}


def builtin_block(code: int, weighted: bool) -> Callback:
    return (_weighted if weighted else _unweighted)[code]


def custom_callbacks(terms: Any) -> tuple[Callback, Callback]:
    """The BLOCK and SAMPLE forms of a user's jitted loss."""

    @numba.njit
    def guarded(z: float, y: float, fault: Array) -> tuple[float, float]:
        # A callback swallows exceptions and returns zeros, which would read as convergence.
        try:
            value, slope = terms(z, y)
            return float(value), float(slope)
        except Exception:
            fault[0], fault[1], fault[2] = 1.0, z, y
            return math.nan, math.nan

    def sample(z: float, y: float, fault: Array) -> tuple[float, float]:
        return guarded(z, y, fault)

    def block(block: Block, fault: Array) -> float:
        scores, y, weights, start, stop, _ = block
        losses = 0.0
        for i in range(start, stop):
            weight = weights[i] if len(weights) else 1.0
            value, slope = guarded(scores[0, i - start], y[i], fault) if weight > 0.0 else (0.0, 0.0)
            losses += weight * value
            scores[0, i - start] = weight * slope
        for padding in range(stop - start, stop - start + (start - stop) % LANES):
            scores[0, padding] = 0.0
        return losses

    return Callback(block, BLOCK, cache=False), Callback(sample, SAMPLE, cache=False)

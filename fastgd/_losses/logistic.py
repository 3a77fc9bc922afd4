"""Logistic regression, for two classes or for proportions."""

import numpy as np

from fastgd._base.types import Array
from fastgd._jit.compile import Callee
from fastgd._jit.pointers import read, read_strip, start_of, write
from fastgd._jit.procedures import helper, keep_small
from fastgd._jit.simd.math import exp_as_fraction, log1p, log1p_of_fraction
from fastgd._jit.simd.memory import load_padded, stack_array
from fastgd._jit.simd.vectors import LANES, STRIP, Vector, folded, full, total, where
from fastgd._losses.binomial import LEAST_SHARE, Binomial
from fastgd._losses.kernels.forms import BLOCK, MAX_BLOCK_ROWS, Block, fetch_ahead, strip_from, weights_from

_CERTAIN = 1000.0  # a score whose loss and slope are exactly 0


@helper
def _unlikely(z: Vector) -> Vector:
    """The probability of the less likely class."""
    numerator, denominator = exp_as_fraction(-abs(z))
    return numerator / (numerator + denominator)


@helper
def _parts(z: Vector, y: Vector, unlikely: Vector) -> tuple[Vector, Vector]:
    """(linear, slope). The loss is linear − log(1 − unlikely), so nothing cancels."""
    limit = where(z >= 0.0, 1.0, 0.0) - y
    return limit * z, limit - where(z >= 0.0, unlikely, -unlikely)


@helper
def logistic(z: Vector, y: Vector, parameter: float) -> tuple[Vector, Vector, Vector]:
    numerator, denominator = exp_as_fraction(-abs(z))
    unlikely = numerator / (numerator + denominator)
    linear, slope = _parts(z, y, unlikely)
    return linear + log1p_of_fraction(numerator, denominator), slope, unlikely * (1.0 - unlikely)


@helper
def _either(first: Vector, second: Vector) -> Vector:
    """1 − (1 − first)·(1 − second), with all its digits when they are small."""
    return first + second - first * second


def _unweighted_block(block: Block, state: Array) -> float:
    """With weights of 0 or 1, Σ log(1 − unlikely) = log Π(1 − unlikely): one logarithm a block, not one a sample."""
    keep_small()
    scores, start, count = start_of(block.scores), block.start, block.stop - block.start
    chances, whole = start_of(stack_array(1, MAX_BLOCK_ROWS)), count & -STRIP
    # Two loops: in one, the exp and the division form a dependency chain too long to overlap across iterations.
    for i in range(0, whole, STRIP):
        fetch_ahead(block, i)
        write(chances, i, _unlikely(read_strip(scores, i)))
    linears, product, complement = full(0.0), full(1.0), full(0.0)
    for i in range(0, whole, STRIP):
        linear, slope = _parts(read_strip(scores, i), strip_from(block.y, start + i), read_strip(chances, i))
        if len(block.weights):
            counts = strip_from(block.weights, start + i) > 0.0
            linear, slope = where(counts, linear, 0.0), where(counts, slope, 0.0)
            write(chances, i, where(counts, read_strip(chances, i), 0.0))
        write(scores, i, slope)
        a, b, c, d = (
            read(chances, i),
            read(chances, i + LANES),
            read(chances, i + 2 * LANES),
            read(chances, i + 3 * LANES),
        )
        unlikely = _either(_either(a, b), _either(c, d))
        linears, product, complement = (
            linears + folded(linear),
            product - product * unlikely,
            complement + product * unlikely,
        )
    for i in range(whole, count, LANES):
        is_counted = weights_from(block.weights, start + i, block.stop) > 0.0
        z, y = where(is_counted, read(scores, i), -_CERTAIN), where(is_counted, load_padded(block.y, start + i), 0.0)
        unlikely = _unlikely(z)
        last, slopes = _parts(z, y, unlikely)
        write(scores, i, slopes)
        linears, product, complement = linears + last, product - product * unlikely, complement + product * unlikely
    return total(linears + log1p(complement / product))


_UNWEIGHTED_BLOCK = Callee(_unweighted_block, BLOCK)


class Logistic(Binomial):
    name, terms = "logistic", logistic
    curvature_bound, is_canonical = 0.25, True

    def block(self, weighted: bool) -> Callee:
        return self.forms.block if weighted else _UNWEIGHTED_BLOCK

    def hypothesis(self, z: Array) -> Array:
        return 1.0 / (1.0 + np.exp(-z))  # where exp overflows, this is rightly 0

    def link(self, mean: Array) -> Array:
        return np.log(np.maximum(mean, LEAST_SHARE) / np.maximum(1 - mean, LEAST_SHARE))

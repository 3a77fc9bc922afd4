"""Logistic regression, for two classes or for proportions."""

import numpy as np

from fastgd._base.types import Array
from fastgd._jit.compile import CFunction, helper
from fastgd._jit.simd.math import exp, log1p, log1p_of_share
from fastgd._jit.simd.memory import load, stack_array, store
from fastgd._jit.simd.vectors import LANES, Vector, first_lanes, full, total, where
from fastgd._losses.family import Family
from fastgd._losses.kernels.forms import BLOCK, MAX_BLOCK_ROWS, Block, fetch_ahead, targets_from

_LEAST_SHARE = 1e-12  # floor on the mean and on 1 − mean, which keeps the starting logit finite
_RARE = 0.1  # a class with a smaller share than this turns on importance sampling


@helper
def _parts(z: Vector, y: Vector, tail: Vector) -> tuple[Vector, Vector, Vector]:
    """(linear, slope, curvature), from tail = exp(−|z|). The loss is linear + log(1 + tail), so nothing cancels."""
    unlikely = tail / (1.0 + tail)
    limit = where(z >= 0.0, 1.0 - y, -y)
    return limit * z, limit + where(z >= 0.0, -unlikely, unlikely), unlikely * (1.0 - unlikely)


@helper
def logistic(z: Vector, y: Vector, parameter: float) -> tuple[Vector, Vector, Vector]:
    tail = exp(-abs(z))
    linear, slope, curvature = _parts(z, y, tail)
    return linear + log1p_of_share(tail), slope, curvature


def _unweighted_block(block: Block, state: Array) -> float:
    """Without weights, Σ log(1 + tail) = log Π(1 + tail): one logarithm a block instead of one a sample."""
    scores, start, stop = block.scores, block.start, block.stop
    linears, product_less_1, tails = full(0.0), full(0.0), stack_array(1, MAX_BLOCK_ROWS)
    # Two loops: in one, the exp and the division form a dependency chain too long to overlap across iterations.
    for i in range(0, stop - start, LANES):
        fetch_ahead(block, start + i)
        store(tails, (0, i), exp(-abs(load(scores, (0, i)))))
    for i in range(start, stop, LANES):
        tail = load(tails, (0, i - start))
        linear, slope, _ = _parts(load(scores, (0, i - start)), targets_from(block, i), tail)
        if stop - i < LANES:
            inside = first_lanes(stop - i)
            linear, tail, slope = where(inside, linear, 0.0), where(inside, tail, 0.0), where(inside, slope, 0.0)
        linears += linear
        product_less_1 = product_less_1 * (1.0 + tail) + tail
        store(scores, (0, i - start), slope)
    return total(linears + log1p(product_less_1))


_UNWEIGHTED_BLOCK = CFunction(_unweighted_block, BLOCK)


class Logistic(Family):
    name, terms = "logistic", logistic
    curvature_bound, saturates = 0.25, True
    is_canonical = True
    target_range = (0.0, 1.0)
    target_advice = "recode two classes as 0 and 1, or use loss='softmax' for more"

    def block(self, weighted: bool) -> CFunction:
        return self.forms.block if weighted else _UNWEIGHTED_BLOCK

    def hypothesis(self, z: Array) -> Array:
        tail = np.exp(-abs(z))
        return np.where(z >= 0, 1.0, tail) / (1 + tail)

    def link(self, mean: Array) -> Array:
        return np.log(np.maximum(mean, _LEAST_SHARE) / np.maximum(1 - mean, _LEAST_SHARE))

    def classes(self, y: Array) -> Array:
        return (y > 0.5).astype(np.int16)

    def importance(self, y: Array, mean: Array) -> Array | None:
        share = mean[0]
        return abs(y - share) + 2 * share * (1 - share) if 0 < min(share, 1 - share) < _RARE else None

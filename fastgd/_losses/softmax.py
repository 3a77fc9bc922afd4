"""The multinomial loss, whose scores are coupled: a row's Hessian is diag(p) − p·pᵀ."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from fastgd._base.arithmetic import EPSILON
from fastgd._base.types import Array
from fastgd._jit.compile import Callee
from fastgd._jit.pointers import Pointer, read, read_strip, write
from fastgd._jit.procedures import keep_small
from fastgd._jit.simd.math import exp, log1p
from fastgd._jit.simd.memory import load, load_padded, store
from fastgd._jit.simd.vectors import LANES, STRIP, full, full_strip, total, where
from fastgd._losses.family import Family
from fastgd._losses.kernels.forms import BLOCK, GAPS, POINTWISE, Block, RowForms, weights_from

MAX_CLASSES = 10_000  # also the length of `target_sums`, so that all parts' sums have one shape
_IMPOSSIBLE_SCORE = -1e300  # a finite offset that gives a class a probability of exactly 0
# The least shift/p that `conjugate_gap` accepts. Its bound needs p + shift ≥ 0, or a ratio of at least −1. This leaves
# a margin: each shifted probability keeps at least a quarter of p.
_MIN_RELATIVE_SHIFT = -0.75


def _softmax_block(block: Block, state: Array) -> float:
    """The true class is summed separately, so that a p near 1 does not round the loss and slopes to 0."""
    scores, y, weights, start, stop, _ = block
    losses = full(0.0)
    for i in range(start, stop, LANES):
        at, label, weight = i - start, load_padded(y, i), weights_from(weights, i, stop)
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


def _softmax_rows(z: Pointer, y: Pointer, m: int, results: Pointer, stride: int, state: Pointer) -> None:
    """The loss's parameter is the number of classes. The slopes' rows hold the probabilities for a time."""
    keep_small()
    classes, slopes = int(state[0]), results + stride
    for i in range(0, m, STRIP):
        label, top, true_score, others = read_strip(y, i), full_strip(-math.inf), full_strip(0.0), full_strip(0.0)
        for k in range(classes):
            score = read_strip(z, k * stride + i)
            top, true_score = where(score > top, score, top), where(label == k, score, true_score)
        true_odds = full_strip(0.0)
        for k in range(classes):
            odds = exp(read_strip(z, k * stride + i) - top)
            write(slopes, k * stride + i, odds)
            true_odds, others = where(label == k, odds, true_odds), others + where(label == k, 0.0, odds)
        write(results, i, top - true_score + log1p(true_odds - 1.0 + others))
        share, pair = 1.0 / (true_odds + others), slopes + (classes * stride + i)
        for k in range(classes):
            p = share * read_strip(slopes, k * stride + i)
            for other in range(k + 1, classes):
                write(pair, 0, p * share * read_strip(slopes, other * stride + i))
                pair += stride
            write(slopes, k * stride + i, where(label == k, -share * others, p))


def _softmax_gaps(loss: int, state: Pointer, rows: Pointer, stride: int, m: int) -> None:
    """As `Softmax.conjugate_gap`."""
    keep_small()
    classes = int(state[0])
    y, shifts, slopes = rows + classes * stride, rows + (classes + 1) * stride, rows + (2 * classes + 2) * stride
    for i in range(0, m, LANES):
        gap = full(0.0)
        for k in range(classes):
            shift, slope = read(shifts, k * stride + i), read(slopes, k * stride + i)
            relative = shift / where(read(y, i) == k, 1.0 + slope - EPSILON * slope, slope)
            gap += where(shift == 0.0, 0.0, where(relative >= _MIN_RELATIVE_SHIFT, shift * relative, math.inf))
        write(slopes, classes * (classes + 1) // 2 * stride + i, gap)


_BLOCK = Callee(_softmax_block, BLOCK)
_ROWS, _GAPS = Callee(_softmax_rows, POINTWISE), Callee(_softmax_gaps, GAPS)


def _classes(y: Array, count: int) -> Array:
    """A row without weight may name a class that does not exist."""
    return y.clip(0, count - 1).astype(np.intp)


def _true_classes(z: Array, y: Array) -> tuple[Array, Array]:
    return _classes(y, len(z)), np.arange(len(y))


class Softmax(Family):
    name = "softmax"
    curvature_bound, is_coupled, saturates = 0.5, True, True
    is_canonical = True
    target_range = (0.0, math.inf)
    target_advice = "number the classes 0, 1, 2, …, or use fastgd.estimators.GLMClassifier, which takes any labels"

    def block(self, weighted: bool) -> Callee:
        return _BLOCK

    def row_forms(self, outputs: int) -> RowForms:
        return RowForms(
            _ROWS.address, _GAPS.address, outputs, math.inf, math.inf
        )  # every row has terms that can vanish

    def violations(self, y: Array) -> Iterator[tuple[Array, str]]:
        yield from super().violations(y)
        yield y >= MAX_CLASSES, f"softmax takes at most {MAX_CLASSES:,} classes; merge some, or fit a regression"
        yield y != y.astype(np.intp), f"softmax needs whole numbers; {self.target_advice}"

    def target_sums(self, y: Array, weights: Array | None) -> Array:
        return np.bincount(_classes(y, MAX_CLASSES), weights, minlength=MAX_CLASSES)

    def group_sums(self, y: Array, weights: Array | None, codes: Array, outputs: int) -> Array:
        sums = np.bincount(codes * np.intp(outputs) + _classes(y, outputs), weights, (int(codes.max()) + 1) * outputs)
        return sums.reshape(-1, outputs).T

    def checked_sums(self, sums: Array) -> Array:
        sums = sums[: np.flatnonzero(sums)[-1] + 1]
        if len(sums) < 2 or not sums.all():
            missing = 1 if sums.all() else int(np.argmin(sums))
            raise ValueError(f"softmax needs each class to have weight, but {missing} has none: {self.target_advice}")
        return sums

    def hypothesis(self, z: Array) -> Array:
        odds = z - z.max(axis=0)
        np.exp(odds, out=odds)
        return np.divide(odds, odds.sum(axis=0), out=odds)

    def link(self, mean: Array) -> Array:
        return np.log(mean) - np.log(mean).mean(axis=0)

    def importance(self, y: Array, mean: Array) -> Array | None:
        return (1 + 1 / (len(mean) * mean))[_classes(y, len(mean))] if mean.min() < 0.2 / len(mean) else None

    def classes(self, y: Array) -> Array:
        return y.astype(np.int16)

    def losses(self, z: Array, y: Array) -> Array:
        z = z - z.max(axis=0)
        return np.log(np.exp(z).sum(axis=0)) - z[_true_classes(z, y)]

    def slopes(self, z: Array, y: Array) -> Array:
        p, true = self.hypothesis(z), _true_classes(z, y)
        p[true] = 0.0
        p[true] = -p.sum(axis=0)
        return p

    def _damped(self, z: Array, y: Array, damping: float) -> Array:
        """The probabilities for the Hessian, with the true class's raised to about `damping`/(2 + 2·(max z − its z)).

        For a badly misclassified row, whose slope is near 1, that approximates the floor in `Family.curvature`.
        """
        p, true = self.hypothesis(z), _true_classes(z, y)
        lift = np.maximum(damping / (2 + 2 * (z.max(axis=0) - z[true])) - p[true], 0.0)
        p[true] += lift
        return np.divide(p, 1 + lift, out=p)

    def curvature(self, z: Array, y: Array, damping: float) -> Array:
        p = self._damped(z, y, damping)
        return p * (1 - p)

    def hessian_terms(self, z: Array, y: Array, damping: float) -> Iterator[tuple[Array, Array]]:
        """diag(p) − p·pᵀ is the sum, over pairs of classes, of pₖ·pₗ·(eₖ − eₗ)(eₖ − eₗ)ᵀ. Nothing in that cancels."""
        p, units = self._damped(z, y, damping), np.eye(len(z))
        for first, second in itertools.combinations(range(len(p)), 2):
            yield units[first] - units[second], p[first] * p[second]

    def hessian_product(self, z: Array, y: Array, damping: float, move: Array) -> Array:
        p = self._damped(z, y, damping)
        move = move - move[p.argmax(axis=0), np.arange(len(y))]  # so that a p near 1 cancels exactly
        return p * (move - np.einsum("ki,ki->i", p, move))

    def coupling(self, z: Array, y: Array, damping: float, weights: Array) -> tuple[Array, Array]:
        p = self._damped(z, y, damping)
        roots = p * np.sqrt(weights)
        pairs = roots @ roots.T
        np.fill_diagonal(pairs, 0.0)
        return p * (1 - p), np.diag(pairs.sum(axis=0)) - pairs

    def conjugate_gap(self, z: Array, y: Array, shift: Array) -> Array:
        """The gap is KL(p + shift ‖ p), which is at most the χ² divergence Σ shift²/p."""
        p, true = self.hypothesis(z), _true_classes(z, y)
        p[true] += EPSILON * (1 - p[true])  # allow for the rounding error of its slope, p − 1
        relative = np.divide(shift, p, out=np.zeros_like(shift), where=shift != 0)
        return np.where(relative >= _MIN_RELATIVE_SHIFT, shift * relative, np.inf).sum(axis=0)

    def errors(self, z: Array, y: Array) -> Array:
        return -self.slopes(z, y)

    def pearson_residuals(self, z: Array, y: Array) -> Array:
        errors = self.errors(z, y)
        return np.where(errors == 0, 0.0, errors / np.sqrt(self.hypothesis(z)))

    def saturated_likelihood(self, y: Array, precision: Array) -> float:
        return 0.0

    def margins(self, move: Array, y: Array) -> Array:
        return move[_true_classes(move, y)] - move

    def margins_transposed(self, values: Array, y: Array) -> Array:
        gradient = -values
        gradient[_true_classes(values, y)] += values.sum(axis=0)
        return gradient

    def remainders(self, z: Array, y: Array) -> Array:
        p = self.hypothesis(z)
        p /= np.maximum(1 - p, 0.0)
        p[_true_classes(z, y)] = np.inf
        return p

    def without(self, terms: Array, weights: Array, offset: Array | None) -> tuple[Array, Array | None]:
        return weights, np.where(terms, _IMPOSSIBLE_SCORE, 0.0 if offset is None else offset)

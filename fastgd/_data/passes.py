"""Passes over `Rows` with design matrix A = [1, X − centre], for `Dataset.reduce`; and the centred Gram matrix."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastgd._base.arithmetic import round_up, slices
from fastgd._base.errors import TOO_LARGE
from fastgd._base.types import Array
from fastgd._data.dataset import Dataset
from fastgd._data.in_memory import Rows
from fastgd._jit import threads
from fastgd._jit.opaque import sealed
from fastgd._jit.simd.vectors import LANES
from fastgd._jit.structs import words
from fastgd._losses import SQUARED
from fastgd._losses.kernels import forms
from fastgd._losses.kernels.forms import LossHandle
from fastgd._matrices.categorical import Coded
from fastgd._matrices.kernels import blocked_pass, matmul
from fastgd._matrices.kernels.plan import PassData, Plan, make_plan

MAX_FEATURES = 20_000  # the largest order of a dense Gram or covariance matrix, which then takes 3.2 GB
_BLOCK_ELEMENTS = 1 << 17  # values in a block from `dense_blocks`
# Minimum sizes for the `matmul` stages. Below any of them, a product is mostly padding or not worth compiling.
_MANY_OUTPUTS, _MANY_PRODUCTS, _MANY_ELEMENTS = 4, 64, 1 << 14


def thread_count(rows: Rows, passes: int = 1) -> int:
    """The thread count for work equivalent to this many passes."""
    return threads.count_for((rows.elements + 4 * rows.shape[0]) * passes, rows.n_threads)


def pass_data(rows: Rows, loss: LossHandle) -> PassData:
    return data_of(rows, loss, rows.y, rows.weights, rows.offset)


def data_of(rows: Rows, loss: LossHandle, y: Array | None, weights: Array | None, offset: Array | None) -> PassData:
    """With these in place of the rows' own. The offset has a row for each output, or one for all."""
    y, weights, offset = (None if each is None else np.ascontiguousarray(each, float) for each in (y, weights, offset))
    m, centre = rows.shape[0], rows.centre
    stride = 0 if offset is None or len(offset) == 1 else m
    return PassData(sealed(rows.matrix.operand), m, y, weights, offset, stride, centre, len(centre), *loss)


def block_loss(rows: Rows) -> LossHandle:
    return rows.family.handle(rows.family.block(rows.weights is not None))


def is_product(rows: Rows, outputs: int) -> bool:
    """Whether a pass for this many outputs is made of matrix products."""
    is_large = (
        outputs >= _MANY_OUTPUTS and outputs * rows.shape[1] >= _MANY_PRODUCTS and rows.elements >= _MANY_ELEMENTS
    )
    return is_large and bool(rows.matrix.stages.for_many[False])


def room_for(outputs: int) -> int:
    """A count of outputs to plan for, if it changes from pass to pass. Each plan has scratch memory of its own."""
    return outputs if outputs < _MANY_OUTPUTS else 16 if outputs <= 16 else max(outputs, matmul.OUTPUTS)


def blocked_plan(rows: Rows, outputs: int, gradient: bool = True, singly: bool = False) -> tuple[Plan, int]:
    """The plan for a blocked pass, and the threads to run it on. With `singly`, its stages take one output each."""
    stages = rows.matrix.stages
    plans, key = rows.counter.plans, (stages, outputs, gradient, singly, len(rows.centre), rows.is_rough)
    if key not in plans:
        count, at_once = thread_count(rows, outputs), not singly and is_product(rows, outputs)
        add_scores, add_gradient = (
            stages.for_many[rows.is_rough] if at_once else (stages.add_scores, stages.add_gradient)
        )
        addresses, panel = (
            (add_scores.address, add_gradient.address if gradient else 0),
            at_once * matmul.width(rows.is_rough),
        )
        stream = rows.matrix.stream(len(rows.centre) > 0) if gradient and outputs == 1 and not singly else 0
        plans[key] = make_plan(rows.matrix.footprint, outputs, threads.team_of(count), addresses, panel, stream), count
    return plans[key]


def run(rows: Rows, data: PassData, plan: Plan, count: int, theta: Array) -> tuple[float, Array]:
    """One blocked pass on `count` threads, which is counted."""
    gradient = np.empty(theta.shape)
    rows.counter.passes += 1
    with threads.running_on(count):
        return blocked_pass.evaluate(words(data), words(plan), np.array(theta, float, order="C"), gradient), gradient


def _given_slopes(rows: Rows, slopes: Array | None) -> PassData:
    return data_of(rows, SQUARED.handle(forms.IDENTITY), None, None, slopes)


def evaluate(rows: Rows, theta: Array) -> tuple[float, Array]:
    """Σ w·loss and its gradient."""
    loss, (plan, count) = block_loss(rows), blocked_plan(rows, len(theta))
    if plan.at_once and not theta[:, 1:].any():  # as at the start, where this saves half of the products
        plan = replace(plan, add_scores=0)
    total, gradient = run(rows, pass_data(rows, loss), plan, count, theta)
    rows.check_finite(gradient)
    rows.family.raise_fault(loss)
    return total, gradient


def scores(rows: Rows, *thetas: Array, moves: int = 0) -> Array:
    """z as (len(thetas), outputs, m), in one pass. The last `moves` thetas are steps, which get no offset."""
    m, stacked = rows.shape[0], np.concatenate(thetas)
    plan, count = blocked_plan(rows, len(stacked), gradient=False)
    plan = replace(plan, kept_scores=np.empty((len(stacked), round_up(m, LANES))))
    run(rows, _given_slopes(rows, None), plan, count, stacked)
    z = rows.check_finite(plan.kept_scores[:, :m]).reshape(len(thetas), -1, m)
    if rows.offset is not None:
        z[: len(thetas) - moves] += rows.offset
    return z


def live_scores(rows: Rows, *thetas: Array, moves: int = 0) -> list[Array]:
    """`scores`, with 0 for rows of zero weight. Intercept-only thetas and repeats of the first do not read X."""
    points, found = len(thetas) - moves, {}
    firsts = [0 if k < points and np.array_equal(theta, thetas[0]) else k for k, theta in enumerate(thetas)]
    if needed := [k for k in dict.fromkeys(firsts) if thetas[k][:, 1:].any()]:
        z = scores(rows, *(thetas[k] for k in needed), moves=sum(k >= points for k in needed))
        found = dict(zip(needed, z, strict=True))
    for k in set(firsts) - set(needed):
        found[k] = thetas[k][:, :1] + (np.zeros(rows.shape[0]) if k >= points or rows.offset is None else rows.offset)
    if rows.weights is not None and not rows.weights.all():
        for z in found.values():
            z[:, rows.weights == 0] = 0.0
    return [found[k] for k in firsts]


def transposed(rows: Rows, values: Array) -> Array:
    """values @ A, for values of (outputs, m)."""
    origin = np.zeros((len(values), rows.shape[1] + 1))
    plan, count = blocked_plan(rows, len(values))
    with threads.running_on(count):
        products = rows.matrix.by_columns(rows.centre, values[0], plan.team) if len(values) == 1 else None
    if products is not None:
        rows.counter.passes += 1
        return rows.check_finite(np.concatenate([values.sum(axis=1), products])[None])
    plan = replace(plan, add_scores=0, stream=0)
    return rows.check_finite(run(rows, _given_slopes(rows, values), plan, count, origin)[1])


def squares(rows: Rows) -> Array:
    """The weighted sum of the squares of each column of A."""
    plan, count = blocked_plan(rows, 1)
    plan = replace(plan, add_scores=0, stream=0, add_gradient=rows.matrix.stages.add_squares.address)
    work = _given_slopes(rows, rows.weights_or_ones()[None])
    return rows.check_finite(run(rows, work, plan, count, np.zeros((1, rows.shape[1] + 1)))[1][0])


def moments(rows: Rows) -> tuple[Array, Array]:
    """The weighted sums of A's columns, and of their squares."""
    return transposed(rows, rows.weights_or_ones()[None])[0], squares(rows)


def gram_product(rows: Rows, vector: Array) -> Array:
    """AᵀWA @ vector, as the gradient of the loss ½·z²."""
    return evaluate(replace(rows, family=SQUARED, y=np.zeros(rows.shape[0]), offset=None), vector[None])[1][0]


def _live_roots(rows: Rows) -> tuple[Array, Array]:
    live = rows.live_rows()
    rows.counter.passes += 2 * len(live) > rows.shape[0]
    return live, np.ones(len(live)) if rows.weights is None else np.sqrt(_subset(rows.weights, live))


def _subset(values: Array, live: Array) -> Array:
    return values if len(live) == len(values) else values[live]


def gram(rows: Rows, response: Array | None = None) -> Array:
    """[A, response]ᵀW[A, response]. Rows without weight are not read."""
    count, (live, roots) = thread_count(rows, 1 + rows.shape[1] // LANES), _live_roots(rows)
    response = np.zeros(len(live)) if response is None else _subset(response, live)
    with threads.running_on(count):
        multiply = rows.matrix.rough_gram if rows.is_rough else rows.matrix.gram
        return rows.check_finite(multiply(rows.centre, live, roots, response, threads.team_of(count), count))


def row_gram(rows: Rows, live: Array, scales: Array, centre: Array) -> Array:
    """B·Bᵀ, for B = (X[live] − centre)·scales."""
    rows.counter.passes += 1
    return rows.check_finite(rows.matrix.row_gram(centre, live, scales, thread_count(rows, 1 + len(live) // LANES)))


def split_gram(rows: Rows) -> tuple[Array, Array]:
    """AᵀWA without the levels of the largest factor, and their products with the other columns."""
    assert isinstance(rows.matrix, Coded)
    count, (live, roots) = thread_count(rows), _live_roots(rows)
    terms = rows.matrix.factor_of == 0, rows.centre, live, roots, np.zeros(len(live))
    with threads.running_on(count):
        gram, border = rows.matrix.split_gram(*terms, threads.team_of(count), count)
    return gram[:-1, :-1], border[:, :-1]


def dense_blocks(rows: Rows, picks: Array) -> Iterator[tuple[slice, Array]]:
    """A[picks], a piece of `picks` at a time."""
    width, centre = rows.shape[1] + 1, rows.unpadded_centre()
    step = max(256, _BLOCK_ELEMENTS // width)
    for part in slices(len(picks), step):
        block = np.ones((len(picks[part]), width), order="F")
        np.subtract(rows.matrix.dense_rows(picks[part]), centre, out=block[:, 1:])
        yield part, block


def gram_root(rows: Rows) -> Array:
    """The R of a QR factorisation of √W·A: what `gram` holds, without squaring the condition number."""
    live, roots = _live_roots(rows)
    root = np.zeros((rows.shape[1] + 1,) * 2, order="F")
    for part, block in dense_blocks(rows, live):
        root = stacked_root(root, block * roots[part, None])
    return rows.check_finite(root)


def stacked_root(root: Array, block: Array) -> Array:
    """The R of a triangular `root` stacked on `block`."""
    from scipy.linalg.lapack import dtpqrt

    return dtpqrt(0, min(len(root), max(8, math.isqrt(len(root)))), root, block)[0]


def centred_gram(data: Dataset, level: float, is_checked: bool = False) -> tuple[Array, float]:
    """AᵀWA for A = [1, X, y − offset − level], and Σ w·offset². `is_checked`: another call checks zero-weight rows."""
    gram, offset_squares = data.reduce(_gram, level, is_checked)
    if not np.isfinite(gram).all():
        raise ValueError(TOO_LARGE.replace("X", "y") if np.isfinite(gram[:-1, :-1]).all() else TOO_LARGE)
    return gram, offset_squares


@np.errstate(all="ignore")
def _gram(rows: Rows, level: float, is_checked: bool) -> tuple[Array, float]:
    if not (is_checked or rows.weights is None or rows.weights.all()):
        rows.refuse_non_finite()  # `gram` skips zero-weight rows, so it would miss a NaN in them
    if rows.offset is None:
        return gram(rows, rows.y - level), 0.0
    return gram(rows, rows.y - rows.offset[0] - level), float(rows.weighted(np.square(rows.offset[0])).sum())

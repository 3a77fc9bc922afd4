"""Newton's method for small problems, from the user's arrays to a proven optimum in one call.

The rows are copied once, centred and transposed, so that every sum over them is a product of whole vectors. The proof
is that of the general routes. Whatever this cannot prove it gives up on, quickly, and leaves to them.
"""

import math
from typing import NamedTuple

from fastgd._kernels import conjugate
from fastgd._kernels.jit import Array, Kernel, keep_small, linked
from fastgd._kernels.losses import LossHandle, call_table
from fastgd._kernels.simd import LANES, column_sums, full, row_sums, total, where, zero_tile
from fastgd._kernels.simd_memory import add_to, load, load_one, load_tile, spread, store

STATUSES = ("", "optimal", "separated")
UNPROVEN, OPTIMAL, SEPARATED = range(len(STATUSES))
MAX_ITERATIONS = 40
_MAX_HALVINGS = 30
_ARMIJO, _POLISHED, _STALE = 1e-4, 1e-26, 1e-9
_EPSILON, _RESOLUTION = 2.0**-52, 1e-13
# A singular Hessian is damped. Its steps then leave alone the directions that the data do not determine.
_LEAST_PIVOT, _DAMPING = 1e-10, 1e-6
_BLOCK_ROWS = 256

# `Scratch.samples` has a row for each of these, which are padded with rows of no weight.
Y, WEIGHT, OFFSET, SCORE, SLOPE, CURVATURE, SHIFT, LOSS = range(8)
SAMPLE_ROWS = LOSS + conjugate.WORK_ROWS
# `Scratch.vectors` has one for each of these.
THETA, TRIAL, GRADIENT, STEP, RIDGE, CENTRE, DIAGONAL, VECTORS = range(8)


class Table(NamedTuple):
    """Read-only arrays. Empty weights stand for ones, an empty offset for zeros, and an empty order for 0, 1, 2, …"""

    values: Array  # X, flat
    row_stride: int
    column_stride: int
    y: Array
    weights: Array
    offset: Array
    order: Array  # the rows, group by group

    @property
    def varying(self) -> tuple[Array, ...]:
        return (self.values,)


class Settings(NamedTuple):
    ridge: Array  # for each feature
    standardize: bool
    fit_intercept: bool
    is_warm: bool  # whether θ holds a start, or only an intercept that suits the mean of y
    is_quadratic: bool
    low: float  # the values of y whose loss vanishes as the score falls, and as it rises, or NaN
    high: float
    tol: float
    max_iter: int


class Scratch(NamedTuple):
    """Every side that runs along the parameters or the rows is padded to whole vectors."""

    columns: Array  # [1, X − centre]ᵀ
    samples: Array
    hessian: Array  # below the diagonal, and its factor on and above
    vectors: Array


@linked
def _gather(table: Table, settings: Settings, first: int, m: int, scratch: Scratch) -> float:
    """Returns the total weight."""
    keep_small()
    columns, samples, _, vectors = scratch
    n, total_weight, heaviest = len(settings.ridge), 0.0, 0
    for i in range(len(columns)):
        store(columns, (i, (m - 1) // LANES * LANES), full(0.0))
    for k in range(OFFSET + 1):
        store(samples, (k, (m - 1) // LANES * LANES), full(0.0))
    for i in range(m):
        row = table.order[first + i] if len(table.order) else first + i
        weight = table.weights[row] if len(table.weights) else 1.0
        samples[Y, i], samples[WEIGHT, i] = table.y[row], weight
        samples[OFFSET, i] = table.offset[row] if len(table.offset) and weight else 0.0
        columns[0, i], live = settings.fit_intercept, 1.0 if weight else 0.0  # a product keeps a NaN in view
        for j in range(n):
            columns[j + 1, i] = live * load_one(table.values, row * table.row_stride + j * table.column_stride)
        total_weight += weight
        heaviest = i if weight > samples[WEIGHT, heaviest] else heaviest

    for j in range(1, n + 1):
        # Measured from one of its own values, a constant column's mean is exact.
        anchor, sums, squares = columns[j, heaviest], full(0.0), full(0.0)
        for i in range(0, m, LANES):
            sums += load(samples, (WEIGHT, i)) * (load(columns, (j, i)) - anchor)
        mean = anchor + total(sums) / total_weight
        for i in range(0, m, LANES):
            centred = load(columns, (j, i)) - mean
            squares += load(samples, (WEIGHT, i)) * centred * centred
            if settings.fit_intercept:
                store(columns, (j, i), where(load(samples, (WEIGHT, i)) > 0.0, centred, 0.0))
        variance = total(squares) / total_weight
        vectors[CENTRE, j] = mean if settings.fit_intercept else 0.0
        vectors[RIDGE, j] = settings.ridge[j - 1] * (variance if settings.standardize and variance else 1.0)
        vectors[THETA, 0] += vectors[CENTRE, j] * vectors[THETA, j] + 0.0 * variance
        if settings.fit_intercept and variance == 0.0:
            vectors[THETA, j] = 0.0
    if settings.fit_intercept and not settings.is_warm:
        for i in range(m):
            vectors[THETA, 0] -= samples[WEIGHT, i] * samples[OFFSET, i] / total_weight
    return total_weight


@linked
def _combine(columns: Array, m: int, vector: Array, offset: Array, scores: Array) -> None:
    """scores = vector @ columns + offset, which may be empty."""
    keep_small()
    for i in range(0, m, LANES):
        store(scores, i, load(offset, i) if len(offset) else full(0.0))
    for j in range(0, len(columns), LANES):
        factors = spread(vector, j)
        for i in range(0, m, LANES):
            add_to(scores, i, column_sums(load_tile(columns, (j, i)) * factors))


@linked
def _add_products(columns: Array, values: Array, rows: tuple[int, int], sums: Array) -> None:
    """sums += columns @ values, between these two rows."""
    keep_small()
    for j in range(0, len(columns), LANES):
        products = zero_tile()
        for i in range(rows[0], rows[1], LANES):
            products += load_tile(columns, (j, i)) * load(values, i)
        add_to(sums, j, row_sums(products))


@linked
def _cost(loss: LossHandle, scratch: Scratch, m: int) -> float:
    """At the trial point, for which it leaves the scores, the loss's table and the weighted slopes."""
    keep_small()
    _, samples, _, vectors = scratch
    _combine(scratch.columns, m, vectors[TRIAL], samples[OFFSET], samples[SCORE])
    call_table(loss.address, samples[SCORE, :m], samples[Y, :m], samples[LOSS : LOSS + 3], loss.state)
    costs = full(0.0)
    for i in range(0, m, LANES):
        weight = load(samples, (WEIGHT, i))
        costs += where(weight > 0.0, weight * load(samples, (LOSS, i)), 0.0)
        store(samples, (SLOPE, i), where(weight > 0.0, weight * load(samples, (LOSS + 1, i)), 0.0))
    for j in range(0, vectors.shape[1], LANES):
        costs += 0.5 * load(vectors, (RIDGE, j)) * load(vectors, (TRIAL, j)) * load(vectors, (TRIAL, j))
    return total(costs)


@linked
def _measure(scratch: Scratch, m: int, p: int) -> float:
    """The Hessian at the last point costed. Returns what the offsets add to the rounding."""
    keep_small()
    columns, samples, hessian, vectors = scratch
    offsets = full(0.0)
    for i in range(0, m, LANES):
        weight = load(samples, (WEIGHT, i))
        store(samples, (CURVATURE, i), where(weight > 0.0, load(samples, (LOSS + 2, i)), 0.0))
        offsets += weight * load(samples, (CURVATURE, i)) * load(samples, (OFFSET, i)) * load(samples, (OFFSET, i))
    for j in range(p):
        for k in range(0, j + 1, LANES):
            store(hessian, (j, k), full(0.0))
    for start in range(0, m, _BLOCK_ROWS):
        stop = min(start + _BLOCK_ROWS, m)
        for j in range(p):
            for i in range(start, stop, LANES):
                store(
                    samples,
                    (SHIFT, i),
                    load(samples, (WEIGHT, i)) * load(samples, (CURVATURE, i)) * load(columns, (j, i)),
                )
            _add_products(columns[: (j // LANES + 1) * LANES], samples[SHIFT], (start, stop), hessian[j])
    for j in range(p):
        vectors[DIAGONAL, j] = hessian[j, j]
    return total(offsets)


@linked
def _factorise(scratch: Scratch, p: int, damping: float) -> bool:
    """Cholesky's method. A column without curvature gets an infinite pivot, and so never moves."""
    keep_small()
    _, _, hessian, vectors = scratch
    for j in range(p):
        diagonal = vectors[DIAGONAL, j] + vectors[RIDGE, j]
        pivot = diagonal + damping * diagonal
        for k in range(j):
            entry = hessian[j, k]
            for i in range(k):
                entry -= hessian[i, k] * hessian[i, j]
            hessian[k, j] = entry / hessian[k, k]
            pivot -= hessian[k, j] * hessian[k, j]
        if not pivot >= _LEAST_PIVOT * diagonal:
            return False
        hessian[j, j] = math.sqrt(pivot) if diagonal else math.inf
    return True


@linked
def _newton_step(scratch: Scratch, m: int, p: int) -> float:
    """From the last point costed. Returns the square of the Newton decrement."""
    keep_small()
    columns, samples, factor, vectors = scratch
    gradient, step, decrement = vectors[GRADIENT], vectors[STEP], 0.0
    for j in range(len(gradient)):
        gradient[j] = vectors[RIDGE, j] * vectors[THETA, j]
    _add_products(columns, samples[SLOPE], (0, m), gradient)
    for j in range(p):
        step[j] = -gradient[j]
        for i in range(j):
            step[j] -= factor[i, j] * step[i]
        step[j] /= factor[j, j]
        decrement += step[j] * step[j]
    for j in range(p - 1, -1, -1):
        for k in range(j + 1, p):
            step[j] -= factor[j, k] * step[k]
        step[j] /= factor[j, j]
    return decrement


@linked
def _duality_gap(loss: LossHandle, scratch: Scratch, m: int, p: int, damping: float, slope_length: float) -> float:
    """With the slopes shifted by the Hessian's terms for the step. Any damping leaves some of the gradient."""
    keep_small()
    _, samples, _, vectors = scratch
    gap, rounding = 0.0, _RESOLUTION * slope_length
    for j in range(p):
        rounding -= 4 * _EPSILON * abs(vectors[STEP, j]) * math.sqrt(vectors[DIAGONAL, j])
    for j in range(p):
        ridge, diagonal, step = vectors[RIDGE, j], vectors[DIAGONAL, j] + vectors[RIDGE, j], vectors[STEP, j]
        unmet = abs((ridge + damping * diagonal) * step if diagonal else vectors[GRADIENT, j])
        unmet -= rounding * math.sqrt(diagonal)
        gap += unmet * unmet / (2 * ridge) if unmet > 0.0 else 0.0
    _combine(scratch.columns, m, vectors[STEP], samples[OFFSET, :0], samples[SHIFT])
    for i in range(0, m, LANES):
        store(samples, (SHIFT, i), load(samples, (SHIFT, i)) * load(samples, (CURVATURE, i)))
    conjugate.write_gaps(loss, samples[SCORE, :m], samples[Y, :m], samples[SHIFT], samples[LOSS:])
    gaps = full(0.0)
    for i in range(0, m, LANES):
        gaps += load(samples, (WEIGHT, i)) * load(samples, (LOSS, i))
    return gap + total(gaps)


@linked
def _separates(settings: Settings, scratch: Scratch, m: int) -> bool:
    """Whether the unpenalised part of θ classifies every row correctly."""
    keep_small()
    _, samples, _, vectors = scratch
    for j in range(vectors.shape[1]):
        vectors[STEP, j] = 0.0 if vectors[RIDGE, j] else vectors[THETA, j]
    _combine(scratch.columns, m, vectors[STEP], samples[OFFSET, :0], samples[SHIFT])
    for i in range(m):
        limit = settings.high if samples[SHIFT, i] > 0.0 else settings.low if samples[SHIFT, i] < 0.0 else math.nan
        if samples[WEIGHT, i] and samples[Y, i] != limit:
            return False
    return True


@linked
def _has_vanished(settings: Settings, samples: Array, m: int, negligible: float) -> bool:
    """Whether a row's loss has all but gone, so that a singular Hessian could be hiding a separation."""
    keep_small()
    for i in range(m):
        at_a_limit = samples[Y, i] == settings.low or samples[Y, i] == settings.high
        if at_a_limit and samples[WEIGHT, i] and samples[WEIGHT, i] * samples[LOSS, i] <= negligible:
            return True
    return False


@linked
def _solve(
    loss: LossHandle, settings: Settings, scratch: Scratch, m: int, weight: float, costs: Array
) -> tuple[int, int]:
    """The status and the iterations taken."""
    keep_small()
    _, samples, _, vectors = scratch
    p, saturates = len(settings.ridge) + 1, settings.low == settings.low
    for j in range(vectors.shape[1]):
        vectors[TRIAL, j] = vectors[THETA, j]
    cost, last_decrement, damping, offset_squares = _cost(loss, scratch, m), math.inf, 0.0, 0.0
    for iteration in range(min(settings.max_iter, MAX_ITERATIONS) + 1):
        if not cost < math.inf:
            break
        costs[iteration] = cost / weight
        if saturates and cost * m <= math.log(2) * weight and _separates(settings, scratch, m):
            return SEPARATED, iteration
        if iteration == 0 or (last_decrement > _STALE * cost and not settings.is_quadratic):
            offset_squares, damping = _measure(scratch, m, p), 0.0
            while not _factorise(scratch, p, damping):
                if damping:
                    return UNPROVEN, 0
                damping = _DAMPING
        decrement = _newton_step(scratch, m, p)

        squares, is_singular = offset_squares + saturates * vectors[DIAGONAL, 0], damping > 0.0
        for j in range(p):
            squares += vectors[DIAGONAL, j] * vectors[THETA, j] * vectors[THETA, j]
            is_singular |= vectors[DIAGONAL, j] + vectors[RIDGE, j] == 0.0 and (j > 0 or settings.fit_intercept)
        rounding = (4 * _EPSILON) ** 2 * squares
        enough = max(settings.tol, 8 * _EPSILON) * cost + rounding
        if decrement <= enough and not _POLISHED * cost + rounding < decrement <= last_decrement / 100:
            if is_singular and _has_vanished(settings, samples, m, 1e-9 * cost + 4 * enough):
                break
            gap = _duality_gap(loss, scratch, m, p, damping, math.sqrt(2 * cost + rounding))
            return (OPTIMAL if gap <= enough or (cost <= enough and not saturates) else UNPROVEN), iteration

        # Armijo's condition, with room for the rounding of the cost.
        length, ceiling = 2.0, cost + 64 * _EPSILON * cost + 8 * math.sqrt(cost * rounding)
        for _ in range(_MAX_HALVINGS):
            length /= 2
            for j in range(p):
                vectors[TRIAL, j] = vectors[THETA, j] + length * vectors[STEP, j]
            cost = _cost(loss, scratch, m)
            if cost <= ceiling - _ARMIJO * length * decrement:
                break
            cost = math.inf
        for j in range(p):
            vectors[THETA, j] = vectors[TRIAL, j]
        last_decrement = decrement
    return UNPROVEN, 0


@Kernel
def solve_groups(
    table: Table,
    loss: LossHandle,
    settings: Settings,
    scratch: Scratch,
    spans: Array,
    theta: Array,
    costs: Array,
    ends: Array,
) -> None:
    """For each span of the ordered rows, turn its row of `theta` into the optimum, and write its history to `costs` and
    its status and iterations to `ends`. The padding of `scratch.columns` is zero."""
    keep_small()
    vectors, p = scratch.vectors, theta.shape[1]
    for group in range(len(theta)):
        for k in range(VECTORS):
            for j in range(vectors.shape[1]):
                vectors[k, j] = theta[group, j] if k == THETA and j < p else 0.0
        m = spans[group, 1] - spans[group, 0]
        weight = _gather(table, settings, spans[group, 0], m, scratch)
        ends[group, 0], ends[group, 1] = _solve(loss, settings, scratch, m, weight, costs[group])
        theta[group, 0] = vectors[THETA, 0]
        for j in range(1, p):
            theta[group, j] = vectors[THETA, j]
            theta[group, 0] -= vectors[CENTRE, j] * vectors[THETA, j]

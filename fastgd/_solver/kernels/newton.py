"""The compiled solver's iteration: Newton steps that keep their Hessian for as long as that is the quicker way.

It gives up early on what it cannot prove, and leaves that to the general solver.
"""

import math

from fastgd._base.arithmetic import EPSILON
from fastgd._jit.pointers import Pointer
from fastgd._jit.procedures import helper, procedure
from fastgd._jit.simd.vectors import STRIP
from fastgd._solver.kernels import proof, sweeps, tolerances
from fastgd._solver.kernels.linear_algebra import (
    add_combination,
    add_multiple,
    cholesky,
    copy,
    dot,
    solve_transposed,
    solve_upper,
)
from fastgd._solver.kernels.proximal import call_step
from fastgd._solver.kernels.state import MAX_PAIRS, OPTIMAL, SEPARATED, UNPROVEN, Work
from fastgd._solver.kernels.tolerances import ARMIJO, LEAST_EIGENVALUE, LEAST_SINGLE_PIVOT, RESOLUTION

_SHORTEST_STEP = 1e-9  # as a share of Newton's: after 30 halvings, the general solver's damping does better
# Levenberg damping for a singular Hessian, far above LEAST_EIGENVALUE. Steps then leave its null space alone.
_DAMPING = 1e-6
_ACCURATE = 1e-6  # a Hessian with less error gains many digits a step, so a step that does not has met rounding
_PROOF_PASSES = 2.0  # over the Hessian's rows
_FIRST_LOOSENESS = 1.25  # of a proven gap over the decrement. The rows' bound is 1.125 times that, if nothing is stale.
_SLOWEST_RATE = 0.5  # that a forecast assumes
_SAMPLE_ITERATIONS = 10  # only a start is wanted, and a separable sample would never end
# A gradient computed from a Gram matrix has errors of up to 8ε times the norm of the terms that cancel in it. While
# that is at most this multiple of the residuals' norm, they are within half of RESOLUTION, like those of a pass.
_MOST_CANCELLATION = RESOLUTION / 2 / (8 * EPSILON)


@procedure
def update_cost(work: Work) -> None:
    """Add the penalty to the losses, and the ridge's gradient to theirs. If either overflows, the cost is infinite."""
    cost, check = work.losses, 0.0
    for j in range(work.size):
        theta = work.theta[j]
        work.slope[j] = work.gradient[j] + work.ridge[j] * theta
        cost += 0.5 * work.ridge[j] * theta * theta + work.lasso[j] * abs(theta)
        check += work.slope[j]
    work.cost = cost if abs(cost + check) < math.inf else math.inf


@procedure
def _expand(work: Work) -> bool:
    """Evaluate least squares from its Hessian, instead of from the rows. False if that would lose too many digits."""
    cancellation, work.losses = math.sqrt(2 * work.anchor_losses), work.anchor_losses
    copy(work.gradient, work.anchor_gradient, work.size)
    for j in range(work.size):
        work.change[j] = move = work.theta[j] - work.anchor[j]
        cancellation += abs(move) * math.sqrt(work.diagonal[j])
    for j in range(0, work.size, STRIP):
        add_combination(work.gradient + j, work.change, work.hessian + j, work.stride, work.size)
    work.losses += (dot(work.change, work.gradient, work.size) + dot(work.change, work.anchor_gradient, work.size)) / 2
    update_cost(work)
    return work.losses >= 0.0 and cancellation <= _MOST_CANCELLATION * math.sqrt(2 * work.cost) < math.inf


@procedure
def evaluate(work: Work, measured_every: int) -> None:
    if measured_every or not (work.expands and _expand(work)):
        sweeps.evaluate(work, measured_every)
        update_cost(work)
        work.anchor_losses = work.losses
        copy(work.anchor, work.theta, work.size)
        copy(work.anchor_gradient, work.gradient, work.size)


@helper
def _pair(work: Work, k: int) -> tuple[Pointer, Pointer]:
    """A step and its change of gradient. After the first comes their product, and after the second a scratch number."""
    step = work.history + 2 * k * (work.size + 1)
    return step, step + (work.size + 1)


@helper
def _sampling_error(work: Work) -> float:
    """The share of the gap that a Hessian from s rows leaves, which is about p/s."""
    return (work.measured_every > 1) * work.size * work.measured_every / work.m


@procedure
def _factorise(work: Work, damping: float) -> float:
    """The damping goes by each feature's variance, so that where the data leave θ open, the centre does not decide."""
    raised, hessian, stride = work.change, work.hessian, work.stride
    copy(raised, work.ridge, work.size)
    for k in range(0, work.size * (damping > 0.0), work.p):
        total = hessian[k * stride + k] or math.inf
        for j in range(k + 1, k + work.p):
            sums = hessian[k * stride + j]
            raised[j] += damping * (raised[j] + hessian[j * stride + j] - sums / total * sums)
    return cholesky(work.factor, hessian, stride, work.size, raised)


@procedure
def _step(work: Work, pairs: int, rounding: float) -> float:
    """Write the step to the model's minimum, and that point to `change`. Returns the decrement, or NaN for no step.

    So many pairs correct the Hessian by BFGS, in the two-loop form (Nocedal and Wright, algorithm 7.4).
    """
    size, step = work.size, work.step
    if work.task.active_set:
        return call_step(work.task.active_set, work, tolerances.residual_norm(work.cost, rounding))
    if not work.is_factorised:
        if work.is_single and not _factorise(work, 0.0) >= LEAST_SINGLE_PIVOT:
            work.is_single, pairs = False, 0
            evaluate(work, work.measured_every)
        work.is_factorised, work.is_singular = True, not (work.is_single or _factorise(work, 0.0) >= LEAST_EIGENVALUE)
        if work.is_singular and not _factorise(work, _DAMPING) >= LEAST_EIGENVALUE:
            return math.nan
        for j in range(size):
            work.is_singular |= work.diagonal[j] + work.ridge[j] == 0.0 and (work.task.one != 0.0 or j % work.p != 0)
    for j in range(size):
        step[j] = -work.slope[j]
    for k in range(pairs - 1, -1, -1):
        moved, changed = _pair(work, k)
        changed[size] = dot(moved, step, size) / moved[size]
        add_multiple(step, -changed[size], changed, size)
    solve_transposed(work.factor, work.stride, step, size)
    solve_upper(work.factor, work.stride, step, size)
    for k in range(pairs):
        moved, changed = _pair(work, k)
        add_multiple(step, changed[size] - dot(changed, step, size) / moved[size], moved, size)
    for j in range(size):
        work.change[j] = work.theta[j] + step[j]
    return -dot(work.slope, step, size)


@procedure
def _search_line(work: Work, decrement: float, rounding: float, measures: bool) -> bool:
    """Move θ by Armijo's rule, with room for the rounding of the cost. A step that was too long gets a new Hessian."""
    size, length, ceiling = work.size, 1.0, work.cost + 64 * EPSILON * work.cost + 8 * math.sqrt(work.cost * rounding)
    moved, changed = _pair(work, min(work.pairs, MAX_PAIRS - 1))
    copy(changed, work.slope, size)
    copy(work.origin, work.theta, size)
    copy(work.theta, work.change, size)
    while length > _SHORTEST_STEP:
        for j in range(size):
            theta = work.theta[j] if length == 1.0 else work.origin[j] + length * work.step[j]
            work.theta[j] = min(max(theta, work.lower[j]), work.upper[j])
        evaluate(work, work.every * (measures or (length < 1.0 and not work.task.is_quadratic)))
        if work.cost <= ceiling - ARMIJO * length * decrement:
            for j in range(size):
                moved[j], changed[j] = work.theta[j] - work.origin[j], work.slope[j] - changed[j]
            moved[size], work.pairs = dot(moved, changed, size), min(work.pairs, MAX_PAIRS - 1)
            work.pairs += moved[size] > 0.0 and work.hessian_error > _ACCURATE and not work.is_new
            return True
        length /= 2
    return False


@procedure
def _update_rate(work: Work, share: float, gained: float) -> None:
    """From the decrement's share of the cost, and what the last step left of it, which is 0 if there was none."""
    share *= not work.task.is_quadratic  # whose Hessian is the same everywhere
    if work.is_new:
        work.hessian_error = work.rate = share + _sampling_error(work) * (work.every == 1)
    elif gained:
        work.rate = max(gained, share)
    else:  # the penalty has changed
        work.hessian_error, work.rate = work.hessian_error + share, max(work.rate, share)
    work.is_new = False


@procedure
def _repays_hessian(work: Work, share: float, target: float) -> bool:
    """Whether the next pass should measure one, for the fewest passes from this share of the cost to the target.

    Each step leaves `rate` of the gap. After a new Hessian, that rate is about the share at which it was measured.
    """
    p, size, rows = work.p, work.size, work.m / work.every
    # In nanoseconds a row, as profiled on one core with AVX2. Only their ratio matters, and that only for speed.
    gram, factor = work.terms * (p * p / (40 << work.is_single) + p / 3 + 1.5), size * size * (2 + size / 70) / rows
    passes = (gram + factor) / (work.outputs * (p / 4 + 4.5) + 1000 / rows)
    passes += _PROOF_PASSES * (1 - work.every / work.measured_every) * (not work.polishes)

    rate, slowest = math.log(min(max(work.rate, EPSILON), _SLOWEST_RATE)), math.log(_SLOWEST_RATE)
    distance, here = math.log(target / share), math.log(share)
    now = passes + (distance - rate) / min(here + rate, slowest)
    later = passes + 1 + max((distance - 2 * rate) / min(here + 2 * rate, slowest), 0.0)
    never = distance / rate - 1
    return never > 0.0 and (rate == slowest or now < min(later, never))


@procedure
def descend(work: Work, costs: Pointer, first: int) -> int:
    """From θ, which has been evaluated. On a sample it stops within the sample's own error, and proves nothing."""
    task, is_rough, last, work.pairs = work.task, work.every > 1, math.inf, 0
    saturates, looseness = task.low == task.low, _FIRST_LOOSENESS
    may_separate = saturates and work.outputs == 1 and not is_rough
    for iteration in range(first, (_SAMPLE_ITERATIONS if is_rough else task.max_iter) + 1):
        cost, rounding = work.cost, proof.score_rounding(work)
        work.iterations, costs[iteration] = iteration, cost / work.weight
        if not cost < math.inf:
            break
        is_cheap = may_separate and tolerances.may_separate_all(cost, work.weight, work.m)
        if is_cheap and proof.separates(work, work.theta, True):
            return SEPARATED
        enough, floor = tolerances.allowed_gap(task.tol, cost, rounding), RESOLUTION * RESOLUTION * cost + rounding
        work.allowed_gap = enough
        is_exact = task.is_quadratic and iteration > first  # so the last step should have been enough
        if is_exact and proof.duality_gap(work, enough, rounding, False) <= enough * (not work.polishes):
            return OPTIMAL

        decrement = _step(work, work.pairs, rounding)
        if not decrement < math.inf:
            break
        share = max(decrement, 0.0) / cost if cost > 0.0 else 0.0
        _update_rate(work, share, decrement / last)
        is_accurate, needs_hessian = work.hessian_error <= _ACCURATE, False
        is_polished = decrement <= floor or (is_accurate and last / 100 < decrement <= enough)
        target = floor if work.polishes or task.is_quadratic else max(floor, enough / (looseness * work.measured_every))
        if is_rough:
            target = _sampling_error(work) * cost / 4
            if decrement <= target:
                return OPTIMAL
        elif (is_polished or decrement <= target) and (work.has_landed or not task.active_set):
            decrement = _step(work, 0, rounding) if work.pairs else decrement
            gap = proof.duality_gap(work, enough, rounding, True)
            if gap <= enough or (cost <= enough and not saturates):
                return OPTIMAL
            if is_polished and is_accurate:
                return SEPARATED if may_separate and proof.separates(work, work.step, False) else UNPROVEN
            needs_hessian = is_polished or not gap < math.inf
            looseness = math.inf if needs_hessian else 2 * max(gap / (decrement * work.measured_every), looseness)
            _step(work, 0, rounding)  # the proof has used `change`

        measures = not task.is_quadratic and (needs_hessian or _repays_hessian(work, share, target / cost))
        if not _search_line(work, decrement, rounding, measures):
            break
        last = decrement
    return UNPROVEN

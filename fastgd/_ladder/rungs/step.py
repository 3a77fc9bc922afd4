"""The update, the stop rules and the history: one resumable step function that every variant shares.

A variant's whole loop is

    while running(run):
        losses = Σ w·loss at the trial point, with its gradient written beside it
        advance(run, losses)

The step is called by address, so it compiles once for every variant and layout. `Run` has few arrays because a call
passes all of it on the stack, which would otherwise take longer than a small problem's whole iteration.
"""

import math
from typing import NamedTuple

import numba
import numpy as np
from numba import types

from fastgd._base.types import Array
from fastgd._jit.calls import caller
from fastgd._jit.compile import Callee, Kernel
from fastgd._jit.procedures import helper, keep_small

STATUSES = ("running", "grad_tol", "cost_tol", "max_iter", "stalled", "diverged", "overflowed")
RUNNING, GRAD_TOL, COST_TOL, MAX_ITER, STALLED, DIVERGED, OVERFLOWED = range(len(STATUSES))
DIVERGENCE_FACTOR = 1e6  # diverged once the cost exceeds this × `cost_scale`: the documented definition
_MIN_RATE = 1e-300  # stalled below this rate: halving is about to underflow (the least normal float64 is 2e-308)
# The rise in cost that backtracking attributes to rounding. If the cost still slopes down at the trial point, convexity
# rules out a true rise, so the slack is loose and only guards against a non-convex loss or a wrong derivative.
_DOWNHILL_SLACK = 1e-9  # relative to `cost_scale`
_UPHILL_SLACK = 1e-14  # otherwise: about 45 ε, relative to the current cost

STATE = np.dtype(
    [
        ("step", np.intp),  # the address of `STEP`
        # Settings.
        ("max_iter", np.int64),
        ("grad_tol", np.float64),
        ("cost_tol", np.float64),
        ("momentum", np.float64),
        ("l2", np.float64),
        ("total_weight", np.float64),
        ("fit_intercept", np.int64),
        ("backtrack", np.int64),  # whether to halve the rate when a step would raise the cost
        # Progress.
        ("status", np.int64),
        ("iteration", np.int64),  # −1 until the start has been evaluated
        ("learning_rate", np.float64),
        ("cost", np.float64),
        ("cost_scale", np.float64),  # the larger of |J(0)| and |J(init)|
        ("has_momentum", np.int64),  # whether the velocity holds more than the latest gradient
        # This call from Python.
        ("evaluations_left", np.int64),
        ("recorded", np.int64),
    ]
)

VECTORS = range(7)  # indices into `Run.vectors`
THETA = 0  # the last accepted point
TRIAL = 1  # the point to evaluate next
GRADIENT = 2  # of Σ w·loss at the trial point
DIRECTION = 3  # ∇J at θ, mapped back from the scaled features
VELOCITY = 4  # the momentum buffer
MEAN, INVERSE_SCALE = 5, 6  # the feature scaling


class Run(NamedTuple):
    """Parameters are (outputs, n + 1) and in the caller's units. θ₀ stays 0 without an intercept."""

    state: Array  # one STATE
    vectors: Array  # (VECTORS, outputs, n + 1)
    history: Array  # for this call only: each row is a cost, then the flat θ if the path is kept


EMPTY_RUN = Run(np.zeros(0, STATE), np.zeros((0, 0, 0)), np.zeros((0, 0)))


@helper
def running(run: Run) -> bool:
    return run.state[0]["status"] == RUNNING and run.state[0]["evaluations_left"] > 0


@helper
def find_direction(run: Run, share: float, velocity: Array, momentum: float) -> float:
    """Turn `share` times the summed gradient into ∇J, and update velocity ← momentum·velocity + ∇J.

    Returns ∇J's largest component on the scaled features.
    """
    keep_small()
    state, vectors = run.state[0], run.vectors
    ridge, largest = state.l2 / state.total_weight, 0.0
    for k in range(vectors.shape[1]):
        intercept_slope = share * vectors[GRADIENT, k, 0] if state.fit_intercept else 0.0
        intercept_direction = intercept_slope
        largest = abs(intercept_slope) if abs(intercept_slope) > largest else largest
        for j in range(1, vectors.shape[2]):
            mean, inverse_scale = vectors[MEAN, k, j], vectors[INVERSE_SCALE, k, j]
            slope = share * vectors[GRADIENT, k, j] + ridge * vectors[TRIAL, k, j] - mean * intercept_slope
            slope *= inverse_scale
            largest = abs(slope) if abs(slope) > largest else largest
            vectors[DIRECTION, k, j] = direction = slope * inverse_scale
            velocity[k, j] = direction + (momentum * velocity[k, j] if momentum else 0.0)
            intercept_direction -= mean * direction
        vectors[DIRECTION, k, 0] = intercept_direction
        velocity[k, 0] = intercept_direction + (momentum * velocity[k, 0] if momentum else 0.0)
    return largest


def _step(run: Run, losses: float, move: bool) -> bool:
    """Accept or reject the trial point, apply the stop rules, and set the next trial: θ, plus a step if `move`."""
    keep_small()
    state, vectors, history = run.state[0], run.vectors, run.history
    _, outputs, width = vectors.shape
    state.evaluations_left -= 1
    penalty, directional_slope, nan_guard = 0.0, 0.0, 0.0
    for k in range(outputs):
        for j in range(width):
            trial, slope = vectors[TRIAL, k, j], vectors[GRADIENT, k, j]
            ridge_slope = state.l2 * trial if j > 0 else 0.0
            penalty += ridge_slope * trial / 2
            directional_slope += (slope + ridge_slope) * (trial - vectors[THETA, k, j])
            nan_guard += 0.0 * slope  # makes the cost NaN if the gradient is not finite
    cost = (losses + penalty) / state.total_weight + nan_guard
    started = state.iteration >= 0

    slack = _DOWNHILL_SLACK * state.cost_scale if directional_slope <= 0.0 else _UPHILL_SLACK * abs(state.cost)
    rejected = started and state.backtrack != 0 and not -math.inf < cost <= state.cost + slack
    if rejected:
        state.learning_rate /= 1 if state.has_momentum else 2
        state.has_momentum = False
        state.status = STALLED if state.learning_rate < _MIN_RATE else RUNNING
    elif not abs(cost) < math.inf:
        state.status = OVERFLOWED
        return False
    else:
        change, state.cost = abs(cost - state.cost), cost
        history[state.recorded, 0] = cost
        state.recorded += 1
        state.iteration += 1
        state.has_momentum = started and state.momentum > 0.0
        largest_slope = find_direction(run, 1 / state.total_weight, vectors[VELOCITY], state.momentum)
        if not started and abs(cost) > state.cost_scale:
            state.cost_scale = abs(cost)
        if cost > DIVERGENCE_FACTOR * state.cost_scale > 0.0:
            state.status = DIVERGED
        elif largest_slope < state.grad_tol:
            state.status = GRAD_TOL
        elif started and change < state.cost_tol:
            state.status = COST_TOL
        elif state.iteration >= state.max_iter:
            state.status = MAX_ITER

    rate = state.learning_rate
    for k in range(outputs):
        for j in range(width):
            if rejected:
                vectors[VELOCITY, k, j] = vectors[DIRECTION, k, j]
            else:
                vectors[THETA, k, j] = vectors[TRIAL, k, j]
                if history.shape[1] > 1:
                    history[state.recorded - 1, 1 + k * width + j] = vectors[THETA, k, j]
            theta = vectors[THETA, k, j]
            vectors[TRIAL, k, j] = theta - rate * vectors[VELOCITY, k, j] if move else theta
    return running(run)


STEP = Callee(_step, types.boolean(numba.typeof(EMPTY_RUN), types.float64, types.boolean))
_call_step = caller(types.boolean)


@helper
def advance(run: Run, losses: float) -> bool:
    """Take the step, and return `running`."""
    return _call_step(run.state[0].step, run, losses, True)


@helper
def review(run: Run, losses: float, m: int) -> float:
    """`advance`, for a rung that makes the update θ ← θ − α/m·sums itself. Returns α.

    Overwrites the gradient sums, which changes them only with a penalty, weights, scaling or momentum.
    """
    _call_step(run.state[0].step, run, losses, False)
    if run.state[0].status != RUNNING:
        return 0.0
    for j in range(run.vectors.shape[2]):
        run.vectors[GRADIENT, 0, j] = m * run.vectors[VELOCITY, 0, j]
    return run.state[0].learning_rate


@Kernel
def advance_from_python(run: Run, losses: float) -> None:
    advance(run, losses)

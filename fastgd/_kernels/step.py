"""The update, the stop rules and the history: one resumable step function that every variant shares.

A variant's whole loop is

    while running(run):
        losses = Σ w·loss at run.trial, with its gradient written to run.gradient
        advance(run, losses)
"""

import math
from typing import NamedTuple

import numpy as np

from fastgd._kernels.jit import Array, Kernel, helper, keep_small

STATUSES = ("running", "grad_tol", "cost_tol", "max_iter", "stalled", "diverged", "overflowed")
RUNNING, GRAD_TOL, COST_TOL, MAX_ITER, STALLED, DIVERGED, OVERFLOWED = range(len(STATUSES))
DIVERGENCE_FACTOR = 1e6

STATE = np.dtype(
    [
        # The rules.
        ("max_iter", np.int64),
        ("grad_tol", np.float64),
        ("cost_tol", np.float64),
        ("momentum", np.float64),
        ("l2", np.float64),
        ("total_weight", np.float64),
        ("fit_intercept", np.int64),
        ("backtrack", np.int64),  # whether to halve the rate when a step would raise the cost
        # Where the run stands.
        ("status", np.int64),
        ("iteration", np.int64),  # −1 until the start has been evaluated
        ("learning_rate", np.float64),
        ("cost", np.float64),
        ("cost_scale", np.float64),  # the larger of |J(0)| and |J(init)|
        ("coasting", np.int64),  # whether the velocity holds more than the latest gradient
        # This call from Python.
        ("evaluations_left", np.int64),
        ("recorded", np.int64),
    ]
)


class Run(NamedTuple):
    """Parameters are (outputs, n + 1) and in the caller's units. θ₀ stays 0 without an intercept."""

    state: Array  # one STATE
    theta: Array  # the last accepted point
    trial: Array  # the point to evaluate next
    gradient: Array  # of Σ w·loss at `trial`
    direction: Array  # ∇J at `theta`, carried back from the scaled features
    velocity: Array
    mean: Array  # (n + 1,), like `inverse_scale`: how each feature is scaled
    inverse_scale: Array
    costs: Array  # this call's share of the history
    path: Array  # and of the path, with a row for each cost or with none


@helper
def running(run: Run) -> bool:
    return run.state[0].status == RUNNING and run.state[0].evaluations_left > 0


@helper
def find_direction(run: Run, share: float) -> float:
    """Turn `share` times the summed gradient into ∇J. Returns its largest component on the scaled features."""
    keep_small()
    state = run.state[0]
    ridge, largest = state.l2 / state.total_weight, 0.0
    for k in range(len(run.trial)):
        intercept_slope = share * run.gradient[k, 0] if state.fit_intercept else 0.0
        run.direction[k, 0] = intercept_slope
        largest = abs(intercept_slope) if abs(intercept_slope) > largest else largest
        for j in range(1, run.trial.shape[1]):
            slope = share * run.gradient[k, j] + ridge * run.trial[k, j] - run.mean[j] * intercept_slope
            slope *= run.inverse_scale[j]
            largest = abs(slope) if abs(slope) > largest else largest
            run.direction[k, j] = slope * run.inverse_scale[j]
            run.direction[k, 0] -= run.mean[j] * run.direction[k, j]
    return largest


@helper
def update(run: Run, origin: Array, momentum: float) -> None:
    """The simultaneous update: every new value comes from the old ones, and goes to a second vector."""
    keep_small()
    rate = run.state[0].learning_rate
    for k in range(len(origin)):
        for j in range(origin.shape[1]):
            velocity = run.direction[k, j] + (momentum * run.velocity[k, j] if momentum else 0.0)
            run.velocity[k, j], run.trial[k, j] = velocity, origin[k, j] - rate * velocity


def _advance(run: Run, losses: float) -> None:
    """Accept or reject the trial point, apply the stop rules, and set the next trial point."""
    keep_small()
    state, trial, gradient = run.state[0], run.trial, run.gradient
    state.evaluations_left -= 1
    penalty, climb, poison = 0.0, 0.0, 0.0
    for k in range(len(trial)):
        for j in range(trial.shape[1]):
            pull = state.l2 * trial[k, j] if j > 0 else 0.0
            penalty += pull * trial[k, j] / 2
            climb += (gradient[k, j] + pull) * (trial[k, j] - run.theta[k, j])
            poison += 0.0 * gradient[k, j]
    cost = (losses + penalty) / state.total_weight + poison
    started = state.iteration >= 0

    # A convex cost that still falls at the trial point has not risen, whatever its rounding says.
    slack = 1e-9 * state.cost_scale if climb <= 0.0 else 1e-14 * abs(state.cost)
    if started and state.backtrack and not -math.inf < cost <= state.cost + slack:
        state.learning_rate /= 1 if state.coasting else 2
        state.coasting = False
        state.status = STALLED if state.learning_rate < 1e-300 else RUNNING
        update(run, run.theta, 0.0)
        return
    if not abs(cost) < math.inf:
        state.status = OVERFLOWED
        return

    change, state.cost = abs(cost - state.cost), cost
    state.iteration += 1
    run.costs[state.recorded] = cost
    for k in range(len(trial)):
        for j in range(trial.shape[1]):
            run.theta[k, j] = trial[k, j]
            if len(run.path):
                run.path[state.recorded, k, j] = trial[k, j]
    state.recorded += 1
    largest_slope = find_direction(run, 1 / state.total_weight)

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
    else:
        state.coasting = started and state.momentum > 0.0
        update(run, run.theta, state.momentum)


def running_from_python(run: Run) -> bool:
    return running(run._replace(state=run.state.view(np.recarray)))


# Inlined, because a call passes all of `Run` on the stack, which takes longer than a small problem's whole iteration.
advance = helper(_advance)
advance_from_python = Kernel(_advance)

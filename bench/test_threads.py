"""How a pass and a whole fit speed up with threads, beside the floor on the same threads."""

import functools

import numpy as np
import pytest
from problems import label, synthetic

import fastgd
from fastgd._jit import threads
from fastgd._ladder.profiling.timing import floor_reader

COUNTS = sorted({min(2**power, threads.available()) for power in range(9)})
PASSES = 10


@functools.lru_cache(maxsize=1)
def problem(m, n):
    made = synthetic(m, n, "logistic", hard=False)
    return made.X, made.y


def solve(task, X, y, count):
    if task == "fit":
        return fastgd.fit(X, y, loss="logistic", l2=1.0, n_threads=count).theta
    steps = dict(variant="blocked", learning_rate=0.5, max_iter=PASSES - 1, grad_tol=0)
    return fastgd.gradient_descent(X, y, loss="logistic", n_threads=count, **steps).theta


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("task", ["floor", "blocked", "fit"])
def test_threads(race, rows, task, count):
    X, y = problem(rows(2_000_000), 100)
    group = f"threads: {task}"
    facts = dict(threads=count, shape=label(*X.shape), evaluations=PASSES if task == "blocked" else 1)
    if task == "floor":
        same_sum = functools.partial(np.testing.assert_allclose, X.sum() + y.sum())
        race(group, str(count), floor_reader(X, y, n_threads=count), same_sum, seconds=2, **facts)
    else:
        same_bits = functools.partial(np.testing.assert_array_equal, solve(task, X, y, COUNTS[-1]))
        race(group, str(count), lambda: solve(task, X, y, count), same_bits, **facts)

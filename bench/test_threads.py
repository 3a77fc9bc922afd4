"""How a pass and a whole fit speed up with threads, beside the floor, and what other processes do to that."""

import functools
import subprocess
import sys
import timeit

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


CROWDED = {
    "20 fits of 50k×20": (50_000, 20, lambda *data, **k: [fastgd.fit(*data, l2=1.0, **k) for _ in range(20)][-1]),
    "a three-fold path on 5k×60": (5000, 60, lambda *data, **k: fastgd.fit_path(*data, penalties=30, cv=3, **k)[-1]),
    "1,000 steps on 20k×10": (20_000, 10, functools.partial(fastgd.gradient_descent, max_iter=1000, grad_tol=0)),
}


@pytest.mark.parametrize("name", CROWDED, ids=["fits", "path", "descent"])
def test_crowded(race, rows, full, name):
    """Beside two busy processes for each thread. The times are means, since the best run is one that was left alone."""
    m, n, solve = CROWDED[name]
    X, y = problem(rows(m), n)
    calls = [functools.partial(solve, X, y, loss="logistic", n_threads=count) for count in (None, 1)]
    np.testing.assert_array_equal(*(call().theta for call in calls))

    def work():
        spin = "import time\nend = time.time() + 120\nwhile time.time() < end: pass"
        crowd = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(2 * threads.available())]
        try:
            return np.mean(
                [[timeit.timeit(call, number=1) for call in calls] for _ in range(10 if full else 1)], axis=0
            )
        finally:
            for process in crowd:
                process.kill()
                process.wait()

    race(f"crowded: {name}", "all", work, lambda means: dict(means=list(means)), once=True)

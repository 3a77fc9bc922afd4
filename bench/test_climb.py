"""The steps of `climb.py`, between the two rungs that they join. Each makes the same number of passes."""

import functools
import itertools

import climb
import numpy as np
import pytest
from problems import label
from test_iteration import with_numpy

import fastgd
from fastgd._ladder.profiling.contenders import Named
from fastgd._ladder.profiling.timing import floor_reader

RATE, PASSES = 0.1, 10
SHAPES = [(2_000_000, 8), (500_000, 50)]


@functools.lru_cache(maxsize=1)
def problem(m, n):
    X, y = fastgd.datasets.make_problem(m, n, loss="logistic")
    evaluate, path = with_numpy(X, y, "logistic"), [np.zeros(n + 1)]
    for _ in range(PASSES):
        path.append(path[-1] - RATE * evaluate(path[-1])[1])
    return X, y, path, evaluate(path[-1])[0]


@pytest.mark.parametrize("contender", ["interchanged", *climb.STEPS, "blocked", "floor"])
@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: label(*shape))
def test_climb(race, rows, shape, contender):
    X, y, path, cost = problem(rows(shape[0]), shape[1])
    if contender == "floor":
        work, expected = functools.partial(floor_reader(X, y), PASSES), X.sum() + y.sum()
    elif contender in climb.STEPS:
        work, expected = lambda: climb.STEPS[contender](X, y, path[0].copy(), RATE, PASSES), path[-1]
        assert climb.ROWS[contender](X, y, path[-1], path[0].copy()) / len(y) == pytest.approx(cost, rel=1e-10)
    else:  # a rung evaluates where it ends, too
        steps = dict(variant=contender, loss="logistic", learning_rate=RATE, max_iter=PASSES - 1, grad_tol=0)
        work, expected = lambda: fastgd.gradient_descent(X, y, **steps).theta, path[-2]
    check = functools.partial(np.testing.assert_allclose, desired=expected, atol=1e-10)
    race(f"climb: {label(*X.shape)}", contender, work, check)


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: label(*shape))
def test_climb_in_turns(in_turns, rows, shape):
    X, y, *_ = problem(rows(shape[0]), shape[1])
    variants = [*itertools.starmap(Named, climb.STEPS.items()), "blocked"]
    in_turns(f"climb in turns: {label(*X.shape)}", X, y, 6, variants=variants, loss="logistic", learning_rate=RATE)

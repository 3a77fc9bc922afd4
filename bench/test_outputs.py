"""Many classes or many targets: whole fits, and one softmax pass beside the machine's limits."""

import time

import numpy as np
import pytest
import rivals
from contest import SETTLE_SECONDS, Case, contenders
from problems import digits, embeddings, label, many_targets
from scipy.special import softmax

import fastgd
from fastgd._ladder.profiling import timing

FIELD = [rivals.NEWTON_CG, rivals.LBFGS, rivals.INTELEX_LBFGS]
SQUARE = 1500  # large enough for `dgemm` to reach its full rate


@contenders(
    [
        Case("embeddings 30k×384, 100 classes", lambda rows: embeddings(rows(30_000), rows(384), rows(100)), FIELD),
        Case("MNIST 5k×784, 10 classes", lambda rows: digits(rows(5000)), FIELD),
    ]
)
def test_softmax(compete):
    compete("outputs", weigh=True)


@contenders([Case("ridge 100k×100, 100 targets", lambda rows: many_targets(rows(100_000), 100, 100), [rivals.RIDGE])])
def test_targets(compete):
    compete("outputs", weigh=True)


@pytest.mark.parametrize(("m", "n", "classes"), [(30_000, 384, 100), (60_000, 784, 10)])
def test_pass(race, rows, m, n, classes):
    problem, rng = embeddings(rows(m), n, classes), np.random.default_rng(0)
    X, y, theta = problem.X, problem.y, rng.standard_normal((classes, n + 1))
    square, read, limits = rng.standard_normal((SQUARE, SQUARE)), timing.floor_reader(X, y), []

    def measure_limit():
        arithmetic = timing.with_seconds(np.matmul, square, square)[1] * 4 * X.size * classes / (2 * SQUARE**3)
        time.sleep(SETTLE_SECONDS)
        limits.append([arithmetic, min(timing.with_seconds(read)[1] for _ in range(3))])

    def check(answer):
        slopes = softmax(X @ theta[:, 1:].T + theta[:, 0], axis=1) - np.eye(classes)[y.astype(int)]
        gradient = np.c_[slopes.sum(axis=0), slopes.T @ X + problem.l2 * theta[:, 1:]] / len(y)
        assert answer[0] == pytest.approx(problem.cost(theta[:, 0], theta[:, 1:]), rel=1e-9)
        np.testing.assert_allclose(answer[1], gradient, atol=1e-9)

    def work():
        return fastgd.cost_and_gradient(theta, X, y, loss="softmax", l2=problem.l2)

    group = f"softmax pass: {label(len(y), n)}, {classes} classes"
    race(group, "fastgd", work, check, between=measure_limit, limits=limits)

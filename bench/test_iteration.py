"""One iteration of `blocked`, beside the memory floor and the rivals' cost and gradient."""

import functools
import itertools

import numpy as np
import pytest
from problems import label

import fastgd
from fastgd._jit import threads
from fastgd._ladder.profiling.timing import floor_reader, with_seconds

SHAPES = [(16_000_000, 1), (8_000_000, 4), (2_000_000, 20), (500_000, 100), (50_000, 1000)]
# fastgd is timed on one call of `gradient_descent` that makes this many evaluations, and a rival on one evaluation.
EVALUATIONS = 10
BUDGET = 0.6


@functools.lru_cache(maxsize=1)
def cell(m, n, loss, order, dtype="float64"):
    X, y = fastgd.datasets.make_problem(m, n, loss=loss, order=order, dtype=dtype)
    theta = np.linspace(0.5, -0.5, n + 1) / np.sqrt(n)
    return X, y, theta, with_numpy(X.astype(float, copy=False), y, loss)(theta)


def with_numpy(X, y, loss):
    def evaluate(theta):
        z = X @ theta[1:] if X.shape[1] > 1 else X[:, 0] * theta[1]
        z += theta[0]
        if loss == "squared":
            z -= y
            cost, slopes = z @ z / 2, z
        else:
            # In place, with one exp: the sigmoid of |z| gives both the loss and the slope.
            slopes = abs(z)
            cost = (slopes.sum() + z.sum()) / 2 - y @ z
            np.exp(np.negative(slopes, out=slopes), out=slopes)
            slopes += 1
            np.reciprocal(slopes, out=slopes)
            slopes -= 0.5
            np.copysign(slopes, z, out=z)
            slopes += 0.5
            cost -= np.log(slopes, out=slopes).sum()
            z += 0.5
            slopes = np.subtract(z, y, out=z)
        return cost / len(y), np.r_[slopes.sum(), slopes @ X] / len(y)

    return evaluate


def with_jax(X, y, loss):
    jax = pytest.importorskip("jax", reason="JAX is not installed")
    jax.config.update("jax_enable_x64", True)
    # JAX has no column-major arrays, so it gets the same bytes as the transpose.
    by_rows = X.flags.c_contiguous
    stored, y = jax.device_put(X if by_rows else X.T), jax.device_put(y)

    @jax.jit
    def evaluate(theta, stored, y):
        z = theta[0] + (stored @ theta[1:] if by_rows else theta[1:] @ stored)
        slopes = z - y if loss == "squared" else jax.nn.sigmoid(z) - y
        losses = slopes**2 / 2 if loss == "squared" else jax.nn.softplus(z) - y * z
        gradient = slopes @ stored if by_rows else stored @ slopes
        return losses.mean(), jax.numpy.concatenate([slopes.sum()[None], gradient]) / len(y)

    return lambda theta: jax.block_until_ready(evaluate(theta, stored, y))


def with_sklearn(X, y, loss):
    from sklearn._loss import HalfBinomialLoss, HalfSquaredError
    from sklearn.linear_model._linear_loss import LinearModelLoss

    model = LinearModelLoss(HalfSquaredError() if loss == "squared" else HalfBinomialLoss(), fit_intercept=True)

    def evaluate(theta):
        cost, gradient = model.loss_gradient(np.roll(theta, -1), X, y, n_threads=threads.available())
        return cost, np.roll(gradient, 1)

    return evaluate


RIVALS = {"NumPy": with_numpy, "JAX": with_jax, "scikit-learn": with_sklearn}


def descent(X, y, theta, loss, expected, **options):
    """The work, and its check. A start other than zero costs one more evaluation, as does the start itself."""
    steps = dict(variant="blocked", loss=loss, init=theta, learning_rate=0.1, max_iter=EVALUATIONS - 2, grad_tol=0)

    def check(result):
        assert result.n_passes == EVALUATIONS
        assert result.cost_history[0] == pytest.approx(expected[0], rel=1e-9)
        np.testing.assert_allclose((theta - result.path[1]) / 0.1, expected[1], atol=1e-9)

    return lambda: fastgd.gradient_descent(X, y, record_path=True, **steps, **options), check


@pytest.mark.parametrize(
    ("shape", "loss", "order", "contender"),
    list(itertools.product(SHAPES, ["squared", "logistic"], "CF", ["fastgd", *RIVALS])),
    ids=lambda value: "x".join(map(str, value)) if isinstance(value, tuple) else value,
)
def test_iteration(race, rows, full, shape, loss, order, contender):
    if not full and (loss, order) not in (("logistic", "C"), ("squared", "F")):
        pytest.skip("this cell runs only with --full")
    m, n = rows(shape[0]), shape[1]
    X, y, theta, expected = cell(m, n, loss, order)
    group = f"iteration: {label(m, n)} {loss} {order}"

    if contender == "fastgd":
        # Single reads between its rounds: any quiet moment that a pass enjoys is open to the floor too.
        read, floors = floor_reader(X, y), []
        assert read() == pytest.approx(X.sum() + y.sum())

        def read_floor():
            floors.extend(with_seconds(read)[1] for _ in range(EVALUATIONS // 2))

        facts = dict(evaluations=EVALUATIONS, floors=floors)
        race(group, contender, *descent(X, y, theta, loss, expected), seconds=BUDGET, between=read_floor, **facts)
        return

    def check(answer):
        np.testing.assert_allclose(np.r_[answer], np.r_[expected], atol=1e-9)

    race(group, contender, functools.partial(RIVALS[contender](X, y, loss), theta), check, seconds=BUDGET)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_dtype(race, rows, loss, order, dtype):
    X, y, theta, expected = cell(rows(500_000), 100, loss, order, dtype)
    race(f"dtype: {loss} {order}", dtype, *descent(X, y, theta, loss, expected), seconds=BUDGET)

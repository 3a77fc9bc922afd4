"""The most memory that a call allocates. Kernels allocate nothing, so `tracemalloc` sees all of it."""

import functools

import pytest
from contest import peak_bytes
from objective import Problem

import fastgd

STEPS = dict(max_iter=5, grad_tol=0)
CALLS = {
    "blocked": ("logistic", functools.partial(fastgd.gradient_descent, variant="blocked", **STEPS)),
    "gram": ("squared", functools.partial(fastgd.gradient_descent, variant="gram", **STEPS)),
    "fit, squared": ("squared", fastgd.fit),
    "fit, logistic": ("logistic", fastgd.fit),
}


@pytest.mark.parametrize("contender", CALLS)
def test_memory(race, rows, contender):
    loss, call = CALLS[contender]
    X, y = fastgd.datasets.make_problem(rows(500_000), 100, loss=loss)

    def weigh(result):
        assert result.cost == pytest.approx(Problem(X, y, loss, l2=0.0).cost(result.intercept, result.coef))
        peak = peak_bytes(lambda: call(X, y, loss=loss))
        assert peak < X.nbytes / 2
        return dict(peak_bytes=peak, x_bytes=X.nbytes)

    race("memory", contender, lambda: call(X, y, loss=loss), weigh, seconds=0.2)


@pytest.mark.parametrize("m", [200_000, 2_000_000])
def test_path_memory(race, rows, m):
    X, y = fastgd.datasets.make_problem(rows(m), 50, loss="logistic")

    def work():
        return fastgd.fit_path(X, y, loss="logistic", penalties=20, l1_ratio=0, cv=5)

    def weigh(path):
        best = path.best
        assert best.cost == pytest.approx(Problem(X, y, "logistic", l2=best.l2).cost(best.intercept, best.coef))
        return dict(peak_bytes=peak_bytes(work), x_bytes=X.nbytes)

    race("path memory", f"{rows(m):,} rows", work, weigh, seconds=0.2)

"""The most memory that a call allocates. Kernels allocate nothing, so `tracemalloc` sees all of it."""

import functools
import tracemalloc

import pytest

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

    def weigh(_):
        tracemalloc.start()
        call(X, y, loss=loss)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < X.nbytes / 2
        return dict(peak_bytes=peak, x_bytes=X.nbytes)

    race("memory", contender, lambda: call(X, y, loss=loss), weigh, seconds=0.2)

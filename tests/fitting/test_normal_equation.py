"""`normal_equation`, against exact arithmetic and the reference."""

from fractions import Fraction

import numpy as np
import pytest
from reference import Model

from fastgd import normal_equation


def exact_least_squares(A, y):
    """Gauss-Jordan elimination in rational arithmetic."""
    rows = np.vectorize(Fraction, otypes=[object])(np.c_[A, y])
    system = rows[:, :-1].T @ rows
    for pivot in range(len(system)):
        system[pivot] /= system[pivot, pivot]
        system -= np.outer(system[:, pivot] * (np.arange(len(system)) != pivot), system[pivot])
    return system[:, -1].astype(float)


@pytest.mark.numerics
@pytest.mark.parametrize("degree", [1, 4, 7, 10])
def test_the_normal_equation_is_as_accurate_as_qr(degree):
    x = np.linspace(1, 4, 60)
    A, y = x[:, None] ** np.arange(degree + 1), np.sin(3 * x) + np.random.default_rng(0).normal(0, 1e-3, 60)
    exact, norms = exact_least_squares(A, y), np.linalg.norm(A, axis=0)
    # QR is backward stable column by column, so Wedin's bound holds with unit columns. Solving AᵀA would lose κ².
    singular, size = np.linalg.svd(A / norms, compute_uv=False), np.linalg.norm(norms * exact)
    kappa, misfit = singular[0] / singular[-1], np.linalg.norm(y - A @ exact) / (singular[0] * size)
    error = np.linalg.norm(norms * (normal_equation(A[:, 1:], y).theta - exact)) / size
    assert error < np.finfo(float).eps * kappa * (2 + (kappa + 1) * misfit)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_normal_equation_with_weights_and_a_penalty(fit_intercept):
    model = Model.random(90, 4, extras=True, offset=None, fit_intercept=fit_intercept)
    run = normal_equation(model.X, model.y, l2=model.l2, sample_weight=model.weights, fit_intercept=fit_intercept)
    assert (run.status, run.n_iter, len(run.cost_history), run.variant) == ("optimal", 0, 1, None)
    assert abs(model.gradient(run.theta)).max() < 1e-14

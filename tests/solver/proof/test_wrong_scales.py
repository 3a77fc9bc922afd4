"""Neither a wrong Hessian nor a far outlier can make a proof too easy."""

import math
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from optima import by_route, least_cost
from penalised import Penalised
from reference import LOSSES, Model
from tables import table

import fastgd
from fastgd import Huber, fit
from fastgd._data import passes
from fastgd._solver.routes.choose import choose
from fastgd._solver.routes.newton import Elimination, Newton
from fastgd._solver.routes.sampled import Sampled

pytestmark = [pytest.mark.numerics, pytest.mark.filterwarnings("ignore::fastgd.ConvergenceWarning")]


def one_column(matrix):
    scale = np.where(np.arange(len(matrix)) == 2, 1e15, 1)
    return matrix * scale * scale[:, None]


CORRUPTIONS = {
    "1e14": lambda matrix: matrix * 1e14,
    "1e40": lambda matrix: matrix * 1e40,
    "1e-14": lambda matrix: matrix * 1e-14,
    "one column": one_column,
    "diagonal": lambda matrix: np.diag(matrix.diagonal()),
    "rank one": lambda matrix: np.outer(*[np.sqrt(matrix.diagonal())] * 2),
    "float32": lambda matrix: matrix.astype(np.float32).astype(float),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("penalty", [dict(l2=0.0), dict(l2=5.0), dict(l2=0.0, l1=8.0)], ids=["none", "ridge", "lasso"])
@pytest.mark.parametrize("route", [Newton, lambda: Sampled(0.5, True, Newton(), choose)], ids=["Newton", "sampled"])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_corrupt_hessian_never_proves_a_false_optimum(monkeypatch, loss, route, penalty, corruption):
    gram, model = passes.gram, Penalised.random(200, 4, loss, extras=True, **penalty)
    monkeypatch.setattr(passes, "gram", lambda *arguments: CORRUPTIONS[corruption](gram(*arguments)))
    run = by_route(model, route(), max_iter=12)[0]
    assert run.converged or corruption != "float32"
    assert not run.converged or model.cost(run.theta) == pytest.approx(least_cost(model), rel=2e-10)


@pytest.mark.parametrize("factor", [1, 1e14, 1e40])
def test_nor_do_corrupt_blocks(monkeypatch, factor):
    split_gram, (frame, model) = passes.split_gram, table(300, [0, 20], "logistic", l2=1.0)
    monkeypatch.setattr(passes, "split_gram", lambda rows: tuple(factor * block for block in split_gram(rows)))
    run = by_route(model, Elimination(None), frame, max_iter=12)[0]
    assert run.converged or factor > 1
    assert not run.converged or model.cost(run.theta) == pytest.approx(least_cost(Penalised(**vars(model))), rel=2e-10)


def log_cosh(z, y):
    return abs(z - y) + math.log1p(math.exp(-2 * abs(z - y))), math.tanh(z - y)


@pytest.mark.parametrize("fill", [1e13, 1e20, -1e35])
@pytest.mark.parametrize("options", [{}, dict(l1=2.0), dict(l2=2.0), dict(bounds=(-0.2, 0.2))], ids=str)
@pytest.mark.parametrize(
    ("m", "n", "form"), [(100, 3, np.array), (100, 3, scipy.sparse.csr_array), (70_000, 3, np.array)]
)
def test_a_fill_value_pulls_huber_no_harder_than_any_outlier(m, n, form, options, fill):
    model = Model.random(m, n, Huber())
    near, far = (replace(model, y=np.r_[each, each, model.y[2:]]) for each in (math.copysign(100, fill), fill))
    expected, run = (each.solve(fit, form(model.X), **options) for each in (near, far))
    assert run.converged
    assert_allclose(run.theta, expected.theta, atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("l1", [0, 2])
def test_a_fill_value_under_a_loss_of_ones_own_or_in_an_offset(l1):
    model, loss = Model.random(100, 3, "logistic", l1=l1), fastgd.Loss(log_cosh)
    near, far = (fit(model.X, np.r_[each, model.y[1:]], loss=loss, l1=l1) for each in (100, 1e35))
    assert not far.converged or abs(far.theta - near.theta).max() < 1e-4
    sizes = 100, *np.geomspace(1e33, 1e60, 20)  # how far the search is damped when it gets there depends on rounding
    near, *others = (model.solve(fit, offset=np.r_[(1 - 2 * model.y[0]) * each, np.zeros(99)]) for each in sizes)
    assert all(abs(far.theta - near.theta).max() < 1e-4 for far in others if far.converged)

"""The route chosen suits the problem, and each route reaches the optimum."""

import pytest
from optima import assert_least, by_route, least_cost
from penalised import Penalised
from reference import LOSSES

from fastgd._solver.routes.choose import choose
from fastgd._solver.routes.least_squares import Gram
from fastgd._solver.routes.matrix_free import MatrixFree
from fastgd._solver.routes.newton import Newton
from fastgd._solver.routes.row_space import RowSpace
from fastgd._solver.routes.sampled import Sampled
from fastgd._solver.routes.working_set import WorkingSet


@pytest.mark.parametrize(
    ("kind", "shape", "loss", "l1"),
    [
        (Gram, (300, 5), "squared", 0),
        (Gram, (300, 5), "squared", 30),
        (Newton, (300, 5), "poisson", 0),
        (Newton, (300, 5), "softmax", 10),
        (Sampled, (70_000, 2), "logistic", 0),
        (RowSpace, (20, 400), "logistic", 0),
        (WorkingSet, (50, 400), "squared", 20),
    ],
)
def test_the_route_suits_the_shape(kind, shape, loss, l1):
    model = Penalised.random(*shape, loss, extras=True, l1=l1)
    run, route = by_route(model)
    assert type(route) is kind
    assert_least(run, least_cost(model))


ROUTES = {
    "Newton": Newton,
    "a copied sample": lambda: Sampled(0.3, True, Newton(), choose),
    "a sample in place": lambda: Sampled(0.3, False, Newton(), choose),
    "matrix-free": MatrixFree,
    "matrix-free, then Newton": lambda: MatrixFree(Newton(), 2),
}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("penalty", [dict(l2=0.0), dict(l2=5.0), dict(l2=0.0, l1=15.0)], ids=["none", "ridge", "lasso"])
def test_each_route_reaches_the_optimum(loss, route, penalty):
    model = Penalised.random(400, 6, loss, extras=True, **penalty)
    assert_least(by_route(model, ROUTES[route]())[0], least_cost(model))

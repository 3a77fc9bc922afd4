"""Each penalty's Fenchel-Young gap, against its definition."""

import itertools

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from fastgd._penalties import ElasticNet, Ridge

pytestmark = pytest.mark.usefixtures("quiet_arithmetic")


def searched_gap(theta, dual, ridge, lasso, lower, upper):
    """The definition, for one coefficient, with the maximum found by search."""

    def tilted(u):
        return ridge / 2 * u**2 + lasso * abs(u) - dual * u

    low, high = max(lower, -100), min(upper, 100)
    inside = minimize_scalar(tilted, bounds=(low, high), options=dict(xatol=1e-10)).x
    best = min((np.clip(0, low, high), low, high, inside), key=tilted)
    return np.inf if abs(best) == 100 else tilted(theta) - tilted(best)


@pytest.mark.parametrize("limits", [(-np.inf, np.inf), (0, np.inf), (-1, 0.5), (0.2, 2), (-np.inf, -0.3)], ids=str)
@pytest.mark.parametrize(("ridge", "lasso"), [(0, 0), (0.7, 0), (0, 1.3), (0.7, 1.3)])
def test_a_penaltys_conjugate_gap_is_exact(ridge, lasso, limits):
    penalties = [ElasticNet(*np.array([[ridge], [lasso], *zip(limits)], float))]
    if not lasso and np.isinf(limits).all():
        penalties.append(Ridge(np.array([float(ridge)])))
    for penalty, theta, dual in itertools.product(penalties, np.clip([-2, 0, 0.4], *limits), [-3, -0.6, 0, 1, 2.5]):
        gap = penalty.conjugate_gap(np.array([theta], float), np.array([dual], float))
        assert gap == pytest.approx(searched_gap(theta, dual, ridge, lasso, *limits), abs=1e-9)


def test_a_penalty_forgives_rounding_and_no_more():
    lasso = ElasticNet(np.zeros(2), np.ones(2), np.full(2, -np.inf), np.full(2, np.inf))
    gaps = [lasso.gap(np.array([2.0, 0.0]), np.array([1, -1 - by]), np.full(2, 1e-12)) for by in (5e-13, 2e-12)]
    assert gaps == [0, np.inf]

"""The gaps of many models at once bound their true gaps, from any sample."""

from dataclasses import replace

import numpy as np
import pytest
from gaps import Case
from penalised import Penalised

from fastgd._data import passes, sampling
from fastgd._penalties import Penalty
from fastgd._solver.proof.stacked_gap import Points, bound_gaps

pytestmark = [pytest.mark.numerics, pytest.mark.usefixtures("quiet_arithmetic")]

PENALTIES = {"ridge": dict(l2=5.0), "lasso": dict(l2=0.0, l1=25.0), "bounds": dict(l2=0.0, bounds=(-0.1, 0.2))}


def gap_ratios(model, share):
    """At points near and far, on and off the optimum's face, which all take their curvatures from one of them."""
    case = Case(model)
    points = [case.displaced(size, seed, seed % 2) for size in (1e-4, 1e-2, 0.3) for seed in range(4)]
    stack = Points(*(np.array([getattr(point, name) for point in points]) for name in ("theta", "cost", "gradient")))
    data, penalty = case.objective.data, Penalty.stack([case.objective.penalty] * len(points)).take((slice(None), 0))
    objective = replace(case.objective, data=data if share == 1 else sampling.gather(data, share), penalty=penalty)
    gaps = bound_gaps(objective, 1.0, stack, np.zeros(len(points), int))[0]
    return np.array([gap / true for gap, true in zip(gaps, map(case.true_gap, points), strict=True) if true > 1e-9])


@pytest.mark.parametrize("share", [1, 0.25])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", ["logistic", "poisson", "gamma"])
def test_each_is_a_bound_and_the_near_ones_are_tight(loss, penalty, share):
    ratios = gap_ratios(Penalised.random(2000, 5, loss, extras=True, **PENALTIES[penalty]), share)
    assert (ratios > 1 - 1e-4).all()
    assert ratios[1] < 3 / share


@pytest.mark.parametrize("factor", [1e-6, 30, 1e14])
@pytest.mark.parametrize("penalty", PENALTIES)
def test_a_corrupt_hessian_cannot_lower_them(monkeypatch, penalty, factor):
    gram = passes.gram
    monkeypatch.setattr(passes, "gram", lambda *arguments: factor * gram(*arguments))
    assert (gap_ratios(Penalised.random(2000, 5, "logistic", **PENALTIES[penalty]), 1) > 1 - 1e-4).all()

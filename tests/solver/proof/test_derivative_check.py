"""A loss whose slope is not its derivative is never called optimal."""

import pytest
from reference import Model

import fastgd
from fastgd import fit


@pytest.mark.slow
def test_a_wrong_slope_stalls():
    with pytest.warns(fastgd.ConvergenceWarning, match="derivative"):
        assert fit([1, 2, 4], [3, 1, 2], loss=fastgd.Loss(lambda z, y: ((z - y) ** 2, z + y))).status == "stalled"


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [lambda z, y: ((z - y) ** 2, z - y), lambda z, y: ((z - y) ** 2 / 2, z - y + 0.01)],
    ids=["half the slope", "a shifted slope"],
)
def test_a_slope_that_is_not_the_derivative_is_never_optimal(function):
    with pytest.warns(fastgd.ConvergenceWarning, match="derivative"):
        assert Model.random(100, 2).solve(fit, loss=fastgd.Loss(function)).status == "stalled"

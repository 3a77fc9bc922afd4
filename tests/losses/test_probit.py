"""The probit loss, against SciPy's tails of the normal distribution. It is also among `MORE_LOSSES`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

import fastgd
from fastgd._losses import family_of

PROBIT = family_of("probit")


@given(st.floats(-37, 37) | st.floats(-1e150, -37))
def test_the_loss_and_its_slope_keep_their_digits_in_both_tails(z):
    hazard = np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))
    digits = 4e-15 * (1 + max(z, 0) ** 2)  # as many as the rounding of z² leaves
    for sign, y in ((1, 1.0), (-1, 0.0)):
        loss, slope, curvature = PROBIT.tabulate(np.array([sign * z]), np.array([y]))[:, 0]
        assert_allclose([loss, slope], [-special.log_ndtr(z), -sign * hazard], rtol=digits)
        assert curvature == pytest.approx(hazard * (hazard + z) if z > -1e3 else 1 - z**-2, rel=1e-8)


def test_a_certain_row_costs_nothing():
    assert not PROBIT.tabulate(np.array([40.0, 1e200, -1e200]), np.array([1.0, 1, 0])).any()


def test_pearsons_residual_of_a_row_far_on_the_wrong_side():
    expected = np.exp((special.log_ndtr(12) - special.log_ndtr(-12)) / 2)
    assert_allclose(PROBIT.pearson_residuals(np.array([[12.0, -12]]), np.array([0.0, 1])), [[-expected, expected]])


def test_separable_classes_are_found():
    with pytest.warns(fastgd.ConvergenceWarning, match="separable"):
        assert fastgd.fit([1.0, 2, 3, 3, 4], [0, 0, 0, 1, 1], loss="probit").status == "separated"

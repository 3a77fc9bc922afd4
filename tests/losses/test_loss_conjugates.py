"""Each loss's bound on its Fenchel-Young gap, against the exact gap."""

import numpy as np
import pytest
from reference import LOSSES
from scipy.special import expit, kl_div, rel_entr, softmax

from fastgd._losses import family_of

pytestmark = pytest.mark.usefixtures("quiet_arithmetic")


def rows_and_their_gaps(loss, size):
    """Scores, targets, shifts, and the exact Fenchel-Young gaps: the divergences of the shifted predictions."""
    rng = np.random.default_rng(7)
    z = rng.normal(0, 3, (4 if loss == "softmax" else 1, 203))
    move = size * rng.uniform(0.3, 1, z.shape) * rng.choice([-1, 1], z.shape)
    hypothesis = {"squared": np.positive, "logistic": expit, "poisson": np.exp}.get(loss, lambda z: softmax(z, axis=0))
    here, there = hypothesis(z), hypothesis(z + move)
    if loss == "squared":
        gaps = move**2 / 2
    elif loss == "logistic":
        gaps = rel_entr(there, here) + rel_entr(expit(-z - move), expit(-z))
    else:
        gaps = kl_div(there, here)
    return z, rng.integers(0, 2 if loss == "logistic" else 4, 203).astype(float), there - here, gaps.sum(axis=0)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("size", "slack"), [(1e-2, 2.5), (0.3, 5)])
def test_a_losss_conjugate_gap_holds_and_is_tight(loss, size, slack):
    z, y, shift, gaps = rows_and_their_gaps(loss, size)
    gap_ratio = family_of(loss).conjugate_gap(z, y, shift) / gaps
    assert 1 - 1e-9 <= gap_ratio.min() <= gap_ratio.max() < slack


@pytest.mark.parametrize("loss", LOSSES)
def test_a_losss_conjugate_gap_holds_for_large_shifts_and_is_zero_for_none(loss):
    z, y, shift, gaps = rows_and_their_gaps(loss, 4.0)
    assert (family_of(loss).conjugate_gap(z, y, shift) >= gaps * (1 - 1e-9)).all()
    assert not family_of(loss).conjugate_gap(z, y, 0 * shift).any()


@pytest.mark.parametrize(
    ("loss", "shift"), [("logistic", [0.6]), ("logistic", [-0.6]), ("poisson", [-1.1]), ("softmax", [0.6, -0.6])]
)
def test_a_slope_that_the_loss_never_has_gives_an_infinite_gap(loss, shift):
    shift = np.array(shift)[:, None]
    assert family_of(loss).conjugate_gap(0 * shift, np.ones(1), shift) == [np.inf]

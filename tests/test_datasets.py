"""The bundled data set and the made problems."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import LOSSES

import fastgd
from fastgd.datasets import RAND_HEALTH_FEATURES, load_rand_health, make_problem


def test_the_rand_data_is_whole():
    X, y = load_rand_health()
    assert X.shape == (20_190, len(RAND_HEALTH_FEATURES))
    assert y.mean() == pytest.approx(2.8604, abs=1e-4)
    assert set(X[:, -3:].sum(axis=1)) == {0, 1}  # at most one rating of health


@pytest.mark.parametrize("loss", LOSSES)
def test_a_made_problem_has_a_signal_and_depends_only_on_its_seed(loss):
    X, y = make_problem(3000, 4, loss=loss)
    narrow, same_y = make_problem(3000, 4, loss=loss, dtype="float32", order="F")
    assert (narrow.dtype, narrow.flags.f_contiguous) == (np.float32, True)
    assert_allclose(np.c_[narrow, same_y], np.c_[X, y], rtol=1e-6)
    assert not np.array_equal(make_problem(3000, 4, loss=loss, seed=1)[1], y)
    run = fastgd.fit(X, y, loss=loss)
    assert run.cost < 0.95 * run.cost_history[0]

"""Passes over the data are made only where they are needed."""

import numpy as np
from numpy.testing import assert_allclose
from reference import Model

from fastgd._data import load, passes


def test_scores_that_repeat_or_have_no_coefficients_take_no_pass():
    model = Model.random(50, 3, "logistic", extras=True)
    rows, theta, level = load(model.X, model.y, "logistic", offset=model.offset), np.ones((1, 4)), np.eye(1, 4)
    z, moved = model.scores(theta[0]), model.design @ theta[0]
    assert_allclose(passes.live_scores(rows, theta, theta, theta, moves=1), [[z], [z], [moved]])
    assert_allclose(passes.live_scores(rows, level, level, moves=1), [[1 + model.offset], [np.ones(50)]])
    assert rows.counter.passes == 1

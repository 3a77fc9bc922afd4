"""The working-set route, for wide problems under L1."""

import numpy as np
import pytest
import scipy.sparse
from optima import assert_least, by_route, least_cost
from penalised import Penalised
from reference import LOSSES


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_the_working_set_grows_until_it_has_every_column_that_matters(loss, form):
    model = Penalised.random(150, 270, loss, l1=2.0)
    run, route = by_route(model, X=form(model.X))
    assert 40 < np.count_nonzero(np.atleast_2d(run.coef).any(axis=0)) <= len(route.columns) < 270
    assert_least(run, least_cost(model))

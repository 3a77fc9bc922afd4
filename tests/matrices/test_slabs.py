"""A pass that is cut into slabs of rows."""

import numpy as np
import pytest
from kernel_checks import check_pass

from fastgd._matrices import dense
from fastgd._matrices.kernels import plan as problem


@pytest.mark.parametrize("variant", ["interchanged", "blocked"])
def test_a_pass_in_several_slabs(monkeypatch, variant):
    monkeypatch.setattr(problem, "SLAB_ELEMENTS", 70_001)
    check_pass((40_003, 3), "C", "logistic", True, variant)


@pytest.mark.parametrize("slabs", [1.01, 1.5, 2.1, 7.3])
def test_the_last_slab_has_work_for_every_thread(monkeypatch, slabs):
    m, n = 1_000_000, 4
    monkeypatch.setattr(problem, "SLAB_ELEMENTS", int(m * 2 * n / slabs))
    plan = problem.make_plan(dense.Dense(np.empty((m, n))).footprint, outputs=1, team=2)
    assert plan.slab_rows < m
    assert (m - 1) % plan.slab_rows > 0.99 * plan.slab_rows

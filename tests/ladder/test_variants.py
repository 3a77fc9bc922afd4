"""Each variant reads X in any layout, precision and alignment."""

import numpy as np
import pytest
from kernel_checks import check_pass
from memory_layout import unaligned
from numpy.testing import assert_allclose

import fastgd


@pytest.mark.slow
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("variant", fastgd.VARIANTS)
def test_alignment_changes_nothing(order, dtype, variant):
    X, y = fastgd.datasets.make_problem(3001, 19)
    X = np.asarray(X, dtype, order)
    shifted = unaligned(X)
    assert not shifted.flags.aligned
    one, other = (fastgd.gradient_descent(A, y, variant=variant, max_iter=3, grad_tol=0) for A in (X, shifted))
    assert_allclose(other.theta, one.theta, rtol=1e-5 if (variant, dtype) == ("vectorized", "f4") else 1e-13)


@pytest.mark.parametrize("variant", fastgd.VARIANTS)
def test_every_variant_reads_float32_in_place(variant):
    check_pass((67, 5), "F, float32", "squared", True, variant)

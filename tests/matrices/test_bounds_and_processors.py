"""The kernels, compiled with bounds checks and for a processor without wide vectors."""

import pytest

import fastgd

pytestmark = pytest.mark.slow

EVERYTHING = """
import fastgd, numpy as np, kernel_checks as t
from reference import LOSSES, Model
for form in {forms}:
    for shape in t.SMALL[::3] + t.LARGE[:-1]:
        for loss in LOSSES:
            t.check_pass(shape, form, loss, shape[0] % 2)
        t.check_gram(shape, form)
        model = Model.random(*shape, "logistic", extras=True)
        X = t.FORMS[form](model.X)
        run = model.solve(fastgd.gradient_descent, X, batch_size=2, max_iter=1, grad_tol=0, learning_rate=1e-5)
        assert np.allclose(run.predict(X, offset=model.offset), 1 / (1 + np.exp(-model.scores(run.theta))))
    for shape in t.MANY:
        t.check_matrix_product(shape, form)
        t.check_models(shape, form)
for shape in t.LARGE[:-1]:
    t.check_streams(shape, "C", "logistic", shape[1] > 3)
t.check_narrow_rows(1031, "C")
for frame in t.FRAMES:
    t.check_levels(*frame)
for variant in {variants}:
    t.check_pass((17, 3), "C", "squared", True, variant)
print("done")
"""


def test_kernels_stay_in_bounds(python):
    assert (
        python(EVERYTHING.format(forms=["C", "F, float32", "sparse"], variants=fastgd.VARIANTS), NUMBA_BOUNDSCHECK=1)
        == "done"
    )


def test_the_bounds_check_can_fail(python):
    code = """
    import numba, numpy as np
    from fastgd._jit.simd.vectors import LANES, total
    from fastgd._jit.simd.memory import load
    try:
        numba.njit(lambda values: total(load(values, 1)))(np.zeros(LANES))
    except IndexError:
        print("caught")
    """
    assert python(code, NUMBA_BOUNDSCHECK=1) == "caught"


def test_a_processor_without_wide_vectors(python):
    assert python(EVERYTHING.format(forms=["C", "F"], variants=[]), NUMBA_CPU_NAME="generic") == "done"

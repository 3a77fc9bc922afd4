"""The blocked pass and the Gram matrix, on every remainder of every tile, block and chunk."""

import itertools
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
from memory_layout import unaligned
from numpy.testing import assert_allclose
from reference import LOSSES, Model
from scipy.special import expit
from tables import table

import fastgd
from fastgd._data import load, passes
from fastgd._losses import family_of
from fastgd._matrices import dense
from fastgd._matrices.kernels import plan as problem

SMALL = list(itertools.product([3, 4, 7, 8, 9, 15, 16, 17, 25, 67], [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17]))
LARGE = [(40_003, 1), (16_389, 3), (9001, 13), (1031, 130), (259, 1001), (11, 4099)]
# (rows, features, outputs), each just large enough for a matrix product, around the edges of its tiles and panels.
MANY = [(1024, 16, 4), (967, 17, 5), (531, 31, 6), (499, 33, 7), (173, 95, 9), (171, 97, 13), (13, 1301, 12)]
# A count of levels for each factor, and 0 for each number.
FRAMES = [(7, [2]), (131, [3, 0, 5]), (517, [0] * 7 + [4]), (20_003, [0, 9, 2, 0, 17])]
FORMS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "C, float32": lambda X: np.ascontiguousarray(X, np.float32),
    "F, float32": lambda X: np.asfortranarray(X, np.float32),
    "sparse": scipy.sparse.csr_array,
}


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


def check_pass(shape, form, loss, extras, variant="blocked"):
    model = Model.random(*shape, loss, extras=extras)
    model.X = model.X.astype(np.float32).astype(float)
    theta = np.random.default_rng(1).normal(size=model.zeros().shape) / shape[1] ** 0.5
    cost, gradient = fastgd.cost_and_gradient(theta, FORMS[form](model.X), model.y, variant=variant, **model.options)
    tolerance = 1e-5 if variant == "vectorized" and "32" in form else 1e-12
    assert cost == pytest.approx(model.cost(theta), rel=tolerance)
    assert_allclose(gradient, model.gradient(theta), rtol=tolerance, atol=tolerance)


def check_gram(shape, form):
    model = Model.random(*shape, extras=True)
    X, weights = model.X.astype(np.float32).astype(float), model.weights * (np.arange(shape[0]) % 3 != 1)
    rows = load(FORMS[form](X), model.y, "squared", weights).centred_on(X[0])
    A = np.c_[np.ones(len(X)), X - X[0], model.y]
    expected = A.T * weights @ A
    for threshold in (0, dense._FEW_PRODUCTS):  # so that small shapes meet the kernel too
        with mock.patch.object(dense, "_FEW_PRODUCTS", threshold):
            assert_allclose(passes.gram(rows, model.y), expected, atol=1e-12 * expected.max())
    assert_allclose(passes.moments(rows), [expected[0, :-1], expected.diagonal()[:-1]], atol=1e-12 * expected.max())


def check_matrix_product(shape, form):
    (m, n, outputs), rng = shape, np.random.default_rng(2)
    X = rng.normal(size=(m, n)).astype(np.float32).astype(float)
    model = Model(X, np.arange(m) % outputs, "softmax", sample_weight=rng.uniform(0.2, 3, m))
    theta, values = rng.normal(size=(outputs, n + 1)) / n**0.5, rng.normal(size=(outputs, m))
    cost, gradient = fastgd.cost_and_gradient(theta, FORMS[form](X), model.y, **model.options)
    assert cost == pytest.approx(model.cost(theta), rel=1e-12)
    assert_allclose(gradient, model.gradient(theta), atol=1e-12)

    rows, A = load(FORMS[form](X), model.y, "softmax").centred_on(X[0]), np.c_[np.ones(m), X - X[0]]
    assert_allclose(passes.scores(rows, theta)[0], theta @ A.T, atol=1e-12)
    assert_allclose(passes.transposed(rows, values), values @ A, atol=1e-13 * m)


def check_levels(m, levels):
    frame, model = table(m, levels, "logistic", extras=True)
    theta, weights = np.random.default_rng(1).normal(size=model.zeros().shape), model.weights * (np.arange(m) % 5 != 1)
    cost, gradient = fastgd.cost_and_gradient(theta, frame, model.y, **model.options)
    assert_allclose(np.r_[cost, gradient], np.r_[model.cost(theta), model.gradient(theta)], atol=1e-12)
    rows, A = load(frame, model.y, "squared"), np.c_[np.ones(m), model.X, model.y]
    expected = A.T * weights @ A
    assert_allclose(passes.gram(replace(rows, weights=weights), model.y), expected, atol=1e-12 * expected.max())


@pytest.mark.parametrize(("m", "levels"), FRAMES)
def test_numbers_and_levels(m, levels):
    check_levels(m, levels)


@pytest.mark.parametrize("m", [1, 7, 135, 136, 137, 1000])
def test_a_loss_row_by_row(m):
    z, y = np.linspace(-30, 30, m), 1.0 * (np.arange(m) % 2)
    losses, slopes = Model(None, y, "logistic").terms(z)
    curvatures, family = expit(z) * expit(-z), family_of("logistic")
    assert_allclose(family.tabulate(z, y), [losses, slopes, curvatures], rtol=1e-12)
    damped = np.maximum(curvatures, 0.1 * slopes**2 / (2 * losses))
    assert_allclose(family.curvature(z[None], y, 0.1), [damped], rtol=1e-7)


def test_scores_that_repeat_or_have_no_coefficients_take_no_pass():
    model = Model.random(50, 3, "logistic", extras=True)
    rows, theta, level = load(model.X, model.y, "logistic", offset=model.offset), np.ones((1, 4)), np.eye(1, 4)
    z, moved = model.scores(theta[0]), model.design @ theta[0]
    assert_allclose(passes.live_scores(rows, theta, theta, theta, moves=1), [[z], [z], [moved]])
    assert_allclose(passes.live_scores(rows, level, level, moves=1), [[1 + model.offset], [np.ones(50)]])
    assert rows.counter.passes == 1


@pytest.mark.parametrize("form", FORMS)
def test_many_outputs_at_once(form):
    for shape in [*MANY, (20_011, 19, 4)]:
        check_matrix_product(shape, form)


def test_those_shapes_are_large_enough_for_the_matrix_product():
    for m, n, outputs in MANY:
        assert outputs >= passes._MANY_OUTPUTS
        assert n >= passes._MANY_FEATURES
        assert m * n >= passes._MANY_ELEMENTS


@pytest.mark.parametrize("extras", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("form", FORMS)
def test_blocked_pass(form, loss, extras):
    for shape in SMALL + LARGE:
        check_pass(shape, form, loss, extras)


@pytest.mark.parametrize("form", FORMS)
def test_gram_matrix_and_moments(form):
    for shape in SMALL + LARGE[:-1]:
        check_gram(shape, form)


@pytest.mark.parametrize("variant", fastgd.VARIANTS)
def test_every_variant_reads_float32_in_place(variant):
    check_pass((67, 5), "F, float32", "squared", True, variant)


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


EVERYTHING = """
import sys
sys.path.append("matrices")
import fastgd, numpy as np, test_kernels as t
for form in {forms}:
    for shape in t.SMALL[::3] + t.LARGE[:-1]:
        for loss in t.LOSSES:
            t.check_pass(shape, form, loss, shape[0] % 2)
        t.check_gram(shape, form)
        model = t.Model.random(*shape, "logistic", extras=True)
        X = t.FORMS[form](model.X)
        run = model.solve(fastgd.gradient_descent, X, batch_size=2, max_iter=1, grad_tol=0, learning_rate=1e-5)
        assert np.allclose(run.predict(X, offset=model.offset), 1 / (1 + np.exp(-model.scores(run.theta))))
    for shape in t.MANY:
        t.check_matrix_product(shape, form)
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

"""Shapes and checks for the matrices' kernels, run both in the tests' process and in new ones."""

import itertools
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from reference import Model
from tables import table

import fastgd
from fastgd._data import load, models, passes
from fastgd._matrices import dense
from fastgd._matrices.kernels import narrow_rows, streams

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


def check_pass(shape, form, loss, extras, variant="blocked"):
    model = Model.random(*shape, loss, extras=extras)
    model.X = model.X.astype(np.float32).astype(float)
    theta = np.random.default_rng(1).normal(size=model.zeros().shape) / shape[1] ** 0.5
    cost, gradient = fastgd.cost_and_gradient(theta, FORMS[form](model.X), model.y, variant=variant, **model.options)
    tolerance = 1e-5 if variant == "vectorized" and "32" in form else 1e-12
    assert cost == pytest.approx(model.cost(theta), rel=tolerance)
    assert_allclose(gradient, model.gradient(theta), rtol=tolerance, atol=tolerance)


def check_streams(shape, form, loss, extras):
    model = replace(Model.random(*shape, loss, extras=extras), l2=0.0)
    model.X = model.X.astype(np.float32).astype(float)
    theta = np.random.default_rng(1).normal(size=shape[1] + 1) / shape[1] ** 0.5
    rows = load(FORMS[form](model.X), model.y, loss, model.sample_weight, model.offset)
    weight = rows.targets.total_weight
    with mock.patch.multiple(streams, _FEWEST_CHUNKS=0, _CORE_GAINS=True):
        for centre in (0 * model.X[0], model.X[0]):
            view = rows.centred_on(centre)
            losses, [gradient] = passes.evaluate(view, np.r_[theta[0] + centre @ theta[1:], theta[1:]][None])
            assert passes.blocked_plan(view, 1)[0].stream
            gradient[1:] += gradient[0] * centre
            assert_allclose(
                np.r_[losses, gradient] / weight, np.r_[model.cost(theta), model.gradient(theta)], atol=1e-12
            )


def check_narrow_rows(m, form):
    with mock.patch.object(narrow_rows, "_FEWEST_ROWS", 0):
        for n in narrow_rows.WIDTHS:
            assert narrow_rows.suits(np.empty((m, n)))
            check_pass((m, n), form, "logistic", n % 2)
            check_gram((m, n), form)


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


def check_models(shape, form):
    """Each output is a model of its own, on the rows of one of two folds."""
    (m, n, count), rng = shape, np.random.default_rng(3)
    model = Model.random(m, n, "logistic")
    model.X = model.X.astype(np.float32).astype(float)
    rows, thetas = load(FORMS[form](model.X), model.y, "logistic"), rng.normal(size=(count, n + 1)) / n**0.5
    for most in (1, 3):
        members = models.Models(np.zeros(count, int), np.arange(count) % 2, rng.integers(most + 1, size=(2, m)))
        own = [replace(model, sample_weight=members.counts[fold]) for fold in members.folds]
        expected = [
            np.r_[each.cost(theta), each.gradient(theta)] * each.weights.sum()
            for each, theta in zip(own, thetas, strict=True)
        ]
        for view, error in (rows, 1e-13), (rows.rough(), 1e-6):
            assert_allclose(np.column_stack(models.evaluate(view, members, thetas)), expected, atol=error * m)


def check_levels(m, levels):
    frame, model = table(m, levels, "logistic", extras=True)
    theta, weights = np.random.default_rng(1).normal(size=model.zeros().shape), model.weights * (np.arange(m) % 5 != 1)
    cost, gradient = fastgd.cost_and_gradient(theta, frame, model.y, **model.options)
    assert_allclose(np.r_[cost, gradient], np.r_[model.cost(theta), model.gradient(theta)], atol=1e-12)
    rows, A = load(frame, model.y, "squared"), np.c_[np.ones(m), model.X, model.y]
    expected = A.T * weights @ A
    assert_allclose(passes.gram(replace(rows, weights=weights), model.y), expected, atol=1e-12 * expected.max())

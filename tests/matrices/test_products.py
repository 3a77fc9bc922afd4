"""The blocked pass and the Gram matrix, on every remainder of every tile, block and chunk."""

import pytest
from kernel_checks import (
    FORMS,
    FRAMES,
    LARGE,
    MANY,
    SMALL,
    check_gram,
    check_levels,
    check_matrix_product,
    check_models,
    check_narrow_rows,
    check_pass,
    check_streams,
)
from reference import LOSSES

from fastgd._data import passes


@pytest.mark.parametrize(("m", "levels"), FRAMES)
def test_numbers_and_levels(m, levels):
    check_levels(m, levels)


@pytest.mark.parametrize("form", FORMS)
def test_many_outputs_at_once(form):
    for shape in [*MANY, (20_011, 19, 4)]:
        check_matrix_product(shape, form)
        check_models(shape, form)


def test_those_shapes_are_large_enough_for_the_matrix_product():
    for m, n, outputs in MANY:
        assert outputs >= passes._MANY_OUTPUTS
        assert outputs * n >= passes._MANY_PRODUCTS
        assert m * n >= passes._MANY_ELEMENTS


@pytest.mark.slow
@pytest.mark.parametrize("extras", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("form", FORMS)
def test_blocked_pass(form, loss, extras):
    for shape in SMALL + LARGE:
        check_pass(shape, form, loss, extras)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_gram_matrix_and_moments(form):
    for shape in SMALL + LARGE[:-1]:
        check_gram(shape, form)


@pytest.mark.parametrize(("loss", "extras"), [("squared", True), ("logistic", False), ("poisson", False)])
@pytest.mark.parametrize("form", ["C", "C, float32"])
def test_a_pass_in_streams(form, loss, extras):
    for shape in [*LARGE[:-1], (4 * 256 * 16 + 4, 4), (70, 5)]:
        check_streams(shape, form, loss, extras)


@pytest.mark.parametrize("form", ["C", "C, float32"])
def test_narrow_rows_as_columns(form):
    for m in (3, 8, 9, 67, 16_389):
        check_narrow_rows(m, form)

"""The short way through the compiler means what Python, and Numba's own pipeline, mean."""

import gc
import math

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastgd._jit.compile import afresh, compiling
from fastgd._jit.inference import OPTIONS
from fastgd._jit.opaque import HandleType, opened, sealed
from fastgd._jit.pointers import start_of
from fastgd._jit.procedures import helper, linked, procedure
from fastgd._jit.simd.memory import as_array

FIRST = 3
small = st.integers(-40, 40)
compiled = {}


def run(function, *arguments, **options):
    key = function, tuple(map(numba.typeof, arguments))
    if key not in compiled:
        compiled[key] = afresh(function, OPTIONS | options, key[1])
    return compiled[key](*arguments)


def ranges(start, stop, step):
    total, i = 0, -99
    for i in range(start, stop, step):
        if i % 5 == 1:
            continue
        for j in range(i, stop):
            stop -= 1  # which does not shorten a loop that has begun
            total = (3 * total + j) % 1_000_003
        if total % 17 == 16:
            break
    else:
        total = -total
    for place, k in enumerate(range(start, FIRST)):
        total += place * k
    return total, i


@given(small, small, small.filter(bool))
def test_ranges(start, stop, step):
    assert run(ranges, start, stop, step) == ranges(start, stop, step)


@helper
def ordered(a, b):
    return (a, b) if a < b else (b, a)


@linked
def halved(x):
    return x // 2


@procedure
def blend(a: float, b: int) -> float:
    return a or b


def expressions(a, b, x):
    j = FIRST
    while j < a and not (j > 30 or j == b):
        j += 1
    low, high = ordered(a, b)
    a, b = b, a
    mixed = j if low <= x < high else x / 2
    return j, a - 2 * b, halved(low), halved(x), mixed, blend(x, high), low % 7, max(x, low), (a > 0) + (b and a)


@given(small, small, small.map(lambda k: k / 4))
def test_expressions(a, b, x):
    assert run(expressions, a, b, x) == expressions(a, b, x)


@helper
def rounded(x):
    return x + 1.5 * 2.0**52 - 1.5 * 2.0**52


def test_a_helper_keeps_its_order_of_sums_in_a_caller_that_does_not():
    assert numba.njit(fastmath=True)(lambda x: rounded(x))(2.25) == 2.0


def test_division_by_zero_and_nan_follow_numpy():
    assert run(lambda x: (1.0 / x, x / x != x / x), 0.0) == (math.inf, True)


def test_a_variable_of_two_types_is_refused():
    def twice(x):
        y = x
        if x:
            y = x, x
        return y

    with pytest.raises(numba.TypingError):
        run(twice, 1.0)


@linked
def item(x, i):
    return x[i]


def test_an_error_in_a_callee_propagates():
    with pytest.raises(IndexError):
        run(lambda x: item(as_array(start_of(x), 2), 2), np.zeros(3), boundscheck=True)


@pytest.mark.parametrize("order", "CF")
def test_a_sealed_tuple_opens_as_it_was(order):
    value = np.arange(12, dtype="f4").reshape(3, 4).copy(order), 7, np.arange(5, dtype="u2")
    kind = HandleType(numba.typeof(value))
    as_handle = numba.extending.intrinsic(
        lambda _, words: (kind(words), lambda context, builder, signature, values: values[0])
    )

    def read(words):
        X, count, codes = opened(as_handle(start_of(words)))
        return X[2, 1], X.T[3, 0], X[1][2], X.size, X.shape, X.strides, count, codes[-1]

    assert run(read, sealed(value)) == (9, 3, 6, 12, (3, 4), value[0].strides, 7, 4)


@pytest.mark.parametrize("is_enabled", [True, False])
def test_compiling_leaves_the_garbage_collector_as_it_was(is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        with pytest.raises(KeyboardInterrupt), compiling():
            raise KeyboardInterrupt
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()

"""`exp`, `log` and `log1p` for numbers, vectors and strips: libm for a number, branch-free polynomials for a vector.

The vector forms are within 2 units in the last place, except that `exp` gives 0 below about 3e-308: subnormal results
would slow every instruction that met them.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastgd._jit.procedures import helper, helper_unless
from fastgd._jit.simd.vectors import SimdType, Vector, splat, where

_FRACTION_BITS = 52  # in a float64's significand
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD  # the bit pattern of √½

# ln 2 in two parts. The first ends in zeros, so its product with any exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds to an integer k, and leaves the biased exponent of 2^(k−1) in the lowest bits.
_ROUNDER = 1.5 * 2.0**_FRACTION_BITS + 1022

# Chebyshev fits, lowest power first. exp(r) for |r| ≤ ln(2)/2.
_EXP = (
    1.0,
    1.0,
    0.5000000000000001,
    0.16666666666666669,
    0.04166666666662413,
    0.008333333333330062,
    0.0013888888917213717,
    0.00019841269863053618,
    2.4801521295954376e-05,
    2.7557268459997064e-06,
    2.7620088445409746e-07,
    2.510038549551032e-08,
)
_TWICE_EXP = tuple(2 * coefficient for coefficient in _EXP)  # scaled by 2^(k−1), so that k can reach 1024
# (atanh(s)/s − 1)/s², in powers of s², for |s| ≤ 3 − 2√2.
_ATANH_TAIL = (
    0.3333333333333335,
    0.19999999999949722,
    0.14285714313001635,
    0.11111105565129939,
    0.09091444727837474,
    0.07665855309105386,
    0.07308292712444311,
)
# The same for |s| ≤ 1/3.
_LONG_ATANH_TAIL = (
    0.3333333333333333,
    0.20000000000007292,
    0.14285714283554377,
    0.11111111358714118,
    0.09090894718057028,
    0.07692785032743227,
    0.06657072100498868,
    0.06000536445976563,
    0.04400369032671935,
    0.08082023252236226,
)


def _integers(like: Any, width: int = 64) -> Any:
    return ir.VectorType(ir.IntType(width), like.type.count)


def _in_every_lane(like: Any, bits: int) -> Any:
    return ir.Constant(_integers(like), [bits] * like.type.count)


@intrinsic
def polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    """Lowest power first, for a number or a vector."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def step(high: Any, x: Any, low: Any) -> Any:
            return builder.fadd(builder.fmul(high, x, flags=("contract",)), low, flags=("contract",))

        x, square = values[0], builder.fmul(values[0], values[0])
        first, second, *rest = (
            splat(builder, value, x.type.count) if isinstance(x.type, ir.VectorType) else value
            for value in cgutils.unpack_tuple(builder, values[1])
        )
        # Two Horner chains in x² halve the latency. The leading terms come last, so that they are rounded least.
        even, odd = (functools.reduce(lambda high, low: step(high, square, low), rest[at::2][::-1]) for at in (0, 1))
        return step(step(step(odd, x, even), x, second), x, first)

    return x(x, coefficients), emit


@intrinsic
def _low_bits_as_exponent(typing: Any, x: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], _integers(values[0]))
        return builder.bitcast(builder.shl(bits, _in_every_lane(bits, _FRACTION_BITS)), values[0].type)

    return x(x), emit


@intrinsic
def _split(typing: Any, x: Any) -> Any:
    """(f, k) with x = f·2^k and √½ ≤ f < √2, for a positive normal x."""
    pair = types.UniTuple(x, 2)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        bits, shift = builder.bitcast(values[0], _integers(values[0])), _in_every_lane(values[0], _FRACTION_BITS)
        k = builder.ashr(builder.sub(bits, _in_every_lane(bits, _SQRT_HALF_BITS)), shift)
        fraction = builder.bitcast(builder.sub(bits, builder.shl(k, shift)), x.ir_type)
        narrow_k = builder.trunc(k, _integers(k, 32))  # AVX2 converts only 32-bit integers
        return context.make_tuple(builder, pair, [fraction, builder.sitofp(narrow_k, x.ir_type)])

    return pair(x), emit


def _for_numbers_use(scalar_form: Callable[..., Any]) -> Callable[[Any], Any]:
    return helper_unless(lambda x, *_: None if isinstance(x, SimdType) else scalar_form)


@_for_numbers_use(lambda x: math.exp(x))
def exp(x: Vector) -> Vector:
    x = where(x < -708.4, -708.4, x)  # written so that NaN passes through
    x = where(x > 710.0, 710.0, x)
    rounded = x * (1 / math.log(2)) + _ROUNDER
    k = rounded - _ROUNDER
    remainder = x - k * _LN2_HIGH - k * _LN2_LOW
    return polynomial(remainder, _TWICE_EXP) * _low_bits_as_exponent(rounded)


@_for_numbers_use(lambda x: (math.exp(x), 1.0))
def exp_as_fraction(x: Vector) -> tuple[Vector, Vector]:
    """A numerator and a denominator near 1, for x ≤ 0. A formula that divides anyway then needs fewer operations."""
    x = where(x < -709.0, -709.0, x)
    rounded = x * (1 / math.log(2)) + (_ROUNDER + 1)
    k = rounded - (_ROUNDER + 1)
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    # The (6, 6) Padé approximant, whose error is below 2e-19 for |r| ≤ ln(2)/2.
    square = r * r
    even = 1.0 + square * (5 / 44 + square * (1 / 792 + square * (1 / 665280)))
    odd = 0.5 + square * (1 / 66 + square * (1 / 15840))
    return (even + r * odd) * _low_bits_as_exponent(rounded), even - r * odd


@helper
def _log_from_parts(d: Vector, k: Vector) -> Vector:
    """log((1 + d)·2^k), for √½ ≤ 1 + d ≤ √2."""
    # With s = d/(2 + d), log(1 + d) = 2·atanh(s) = d − s·(d − 2·s²·tail), in which the exact d leads.
    s = d / (2.0 + d)
    return k * _LN2_HIGH + (d - (s * (d - 2.0 * s * s * polynomial(s * s, _ATANH_TAIL)) - k * _LN2_LOW))


@_for_numbers_use(lambda x: math.log(x))
def log(x: Vector) -> Vector:
    subnormal = x < 2.0**-1022
    fraction, k = _split(where(subnormal, x * 2.0**54, x))
    result = _log_from_parts(fraction - 1.0, where(subnormal, k - 54.0, k))
    return where(x > 0.0, where(x < math.inf, result, x), where(x == 0.0, -math.inf, math.nan))


@_for_numbers_use(lambda x: math.log1p(x))
def log1p(x: Vector) -> Vector:
    rounded = 1.0 + x
    lost = x - (rounded - 1.0)
    return log(rounded) + where(abs(lost) > 0.0, lost / rounded, 0.0)


@_for_numbers_use(lambda numerator, denominator: math.log1p(numerator / denominator))
def log1p_of_fraction(numerator: Vector, denominator: Vector) -> Vector:
    """For a fraction from 0 to 1. As 2·atanh(s), it needs no reduction of the range."""
    s = numerator / (numerator + 2.0 * denominator)
    return (s + s) + (s + s) * (s * s) * polynomial(s * s, _LONG_ATANH_TAIL)

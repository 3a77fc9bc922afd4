"""From `interchanged` to `blocked`, one idea at a time, for logistic regression on a C-ordered X.

This file needs only NumPy and Numba. Each step is a loop of the kind that `fastgd.compare` takes:

    fastgd compare --loss logistic --variants interchanged,blocked --loop bench/climb.py:in_blocks
    fastgd show bench/climb.py:in_blocks --asm
"""

import math

import numpy as np
from llvmlite import ir
from numba import njit, prange, types
from numba.core import cgutils
from numba.extending import intrinsic

CHUNKS = 16  # of the rows, each with sums of its own, so that threads never write to the same place
BLOCK = 64  # rows, which stay in cache from the first stage to the last
# "reassoc" lets a sum be split among the SIMD lanes, and without Python's error model a division needs no branch.
OPTIONS = dict(fastmath={"contract", "reassoc"}, error_model="numpy")
stage = njit(forceinline=True, **OPTIONS)


def descent(add_rows):
    """The loop over iterations and chunks that every step shares. `add_rows` returns the loss of some rows, and adds
    their gradient to `sums`."""

    @njit(parallel=True, **OPTIONS)
    def descend(X, y, theta, learning_rate, iterations):
        m, n = X.shape
        for _ in range(iterations):
            sums, cost = np.empty((CHUNKS, n + 1)), 0.0
            for chunk in prange(CHUNKS):
                first, last, own = m * chunk // CHUNKS, m * (chunk + 1) // CHUNKS, np.zeros(n + 1)
                cost += add_rows(X[first:last], y[first:last], theta, own)
                sums[chunk] = own
            if not math.isfinite(cost):
                raise ArithmeticError("the descent has diverged")
            for chunk in range(CHUNKS):
                for j in range(n + 1):
                    theta[j] -= learning_rate / m * sums[chunk, j]
        return theta

    return descend


# 0. One sample at a time, as `interchanged` goes.


@njit(**OPTIONS)
def by_sample(X, y, theta, sums):
    losses = 0.0
    for i in range(len(X)):
        z = theta[0]
        for j in range(X.shape[1]):
            z += theta[j + 1] * X[i, j]
        tail = math.exp(-abs(z))
        losses += max(z, 0.0) - y[i] * z + math.log1p(tail)
        error = (1.0 if z > 0.0 else tail) / (1.0 + tail) - y[i]
        sums[0] += error
        for j in range(X.shape[1]):
            sums[j + 1] += error * X[i, j]
    return losses


# 1. Blocks. Alone they gain little or nothing, but each later idea needs a stage that sees many rows at once.


def by_block(write_scores, turn_into_errors, add_gradient):
    @njit(**OPTIONS)
    def add_rows(X, y, theta, sums):
        losses, scores = 0.0, np.empty(BLOCK)
        for start in range(0, len(X), BLOCK):
            rows, targets = X[start : start + BLOCK], y[start : start + BLOCK]
            write_scores(rows, theta, scores)
            losses += turn_into_errors(scores, targets)
            add_gradient(rows, scores, sums)
        return losses

    return add_rows


@stage
def scores(X, theta, z):
    for i in range(len(X)):
        total = theta[0]
        for j in range(X.shape[1]):
            total += theta[j + 1] * X[i, j]
        z[i] = total


@stage
def errors(z, y):
    losses = 0.0
    for i in range(len(y)):
        tail = math.exp(-abs(z[i]))
        losses += max(z[i], 0.0) - y[i] * z[i] + math.log1p(tail)
        z[i] = (1.0 if z[i] > 0.0 else tail) / (1.0 + tail) - y[i]
    return losses


@stage
def gradient(X, errors, sums):
    for i in range(len(X)):
        error = errors[i]
        sums[0] += error
        for j in range(X.shape[1]):
            sums[j + 1] += error * X[i, j]


# 2. One logarithm a block: Σ log(1 + tail) = log Π (1 + tail), and each factor is at most 2.


def errors_with_one_log(exp):
    @stage
    def errors(z, y):
        linear, product = 0.0, 1.0
        for i in range(len(y)):
            score = z[i]
            tail = exp(-abs(score))
            linear += (score if score > 0.0 else 0.0) - y[i] * score
            product *= 1.0 + tail
            z[i] = (1.0 if score > 0.0 else tail) / (1.0 + tail) - y[i]
        return linear + math.log(product)

    return errors


# 3. SIMD across rows. A call of libm's exp takes one number, but a polynomial can take a vector of them.

TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))


@njit(forceinline=True, fastmath={"contract"})
def polynomial_exp(x):
    """eˣ = 2ᵏ·eʳ, where |r| ≤ ln(2)/2, for x ≤ 0."""
    x = x if x > -700.0 else -700.0
    k = np.floor(x * (1 / math.log(2)) + 0.5)
    r, series = x - k * math.log(2), 0.0
    for coefficient in TAYLOR:
        series = series * r + coefficient
    return series * np.int64((np.int64(k) + 1023) << 52).view(np.float64)  # 2ᵏ, from the bits of its exponent


# 4. Register tiles. Four rows share each load of θ, and each load and store of the sums.


def in_tiles(look_ahead):
    @stage
    def tiled_scores(X, theta, z):
        whole = len(X) - len(X) % 4
        for i in range(0, whole, 4):
            look_ahead(X, BLOCK + i // 2)
            a = b = c = d = theta[0]
            for j in range(X.shape[1]):
                t = theta[j + 1]
                a, b, c, d = a + t * X[i, j], b + t * X[i + 1, j], c + t * X[i + 2, j], d + t * X[i + 3, j]
            z[i], z[i + 1], z[i + 2], z[i + 3] = a, b, c, d
        scores(X[whole:], theta, z[whole:])

    @stage
    def tiled_gradient(X, errors, sums):
        whole = len(X) - len(X) % 4
        for i in range(0, whole, 4):
            look_ahead(X, BLOCK + (BLOCK + i) // 2)
            a, b, c, d = errors[i], errors[i + 1], errors[i + 2], errors[i + 3]
            sums[0] += a + b + c + d
            for j in range(X.shape[1]):
                sums[j + 1] += a * X[i, j] + b * X[i + 1, j] + c * X[i + 2, j] + d * X[i + 3, j]
        gradient(X[whole:], errors[whole:], sums)

    return by_block(tiled_scores, errors_with_one_log(polynomial_exp), tiled_gradient)


@stage
def no_look_ahead(X, row):
    pass


# 5. Prefetch. Only the first stage reads memory. If it and the last each ask for half the next block, both overlap it.


@intrinsic
def prefetch(typing, address):
    """A hint, which Numba has no function for. It is harmless past the end of an array."""

    def emit(context, builder, signature, arguments):
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [builder.inttoptr(arguments[0], cgutils.voidptr_t), *map(cgutils.int32_t, (0, 2, 1))])

    return types.none(types.intp), emit


@stage
def prefetch_two_rows(X, row):
    start = np.intp(X.ctypes.data) + row * X.strides[0]
    for line in range(start, start + 2 * X.strides[0], 64):
        prefetch(line)


ROWS = {
    "one sample at a time": by_sample,
    "blocks of rows": by_block(scores, errors, gradient),
    "one logarithm a block": by_block(scores, errors_with_one_log(math.exp), gradient),
    "SIMD across rows": by_block(scores, errors_with_one_log(polynomial_exp), gradient),
    "register tiles": in_tiles(no_look_ahead),
    "prefetch": in_tiles(prefetch_two_rows),
}
STEPS = {idea: descent(add_rows) for idea, add_rows in ROWS.items()}
one_at_a_time, in_blocks, one_log, simd, tiled, prefetching = STEPS.values()

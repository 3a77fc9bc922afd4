"""Small dense linear algebra on pointers. At these sizes a call of BLAS would cost as much as its work.

A matrix is stored by rows, `stride` apart.
"""

import math

from fastgd._jit.pointers import Pointer, read, read_strip, write
from fastgd._jit.procedures import procedure
from fastgd._jit.simd.vectors import LANES, STRIP, full, total
from fastgd._solver.kernels.tolerances import LEAST_EIGENVALUE


@procedure
def fill(target: Pointer, value: float, length: int) -> None:
    whole = length & -LANES
    for i in range(0, whole, LANES):
        write(target, i, full(value))
    for i in range(whole, length):
        target[i] = value


@procedure
def copy(target: Pointer, x: Pointer, length: int) -> None:
    """They may overlap, if the target comes first."""
    whole = length & -LANES
    for i in range(0, whole, LANES):
        write(target, i, read(x, i))
    for i in range(whole, length):
        target[i] = x[i]


# These two take the odd numbers first. A triangular solve shortens its vectors from the front, so whole vectors then
# stay in the same places, and a load can be served from the store just before it.
@procedure
def add_multiple(target: Pointer, factor: float, x: Pointer, length: int) -> None:
    odd = length & LANES - 1
    for i in range(odd):
        target[i] += factor * x[i]
    for i in range(odd, length, LANES):
        write(target, i, read(target, i) + factor * read(x, i))


@procedure
def dot(x: Pointer, y: Pointer, length: int) -> float:
    odd, sums = length & LANES - 1, full(0.0)
    for i in range(length - LANES, odd - 1, -LANES):
        sums += read(x, i) * read(y, i)
    result = total(sums)
    for i in range(odd - 1, -1, -1):
        result += x[i] * y[i]
    return result


@procedure
def add_combination(target: Pointer, amounts: Pointer, rows: Pointer, stride: int, count: int) -> None:
    """target += amounts @ rows, over a strip's length."""
    sums = read_strip(target, 0)
    for k in range(count):
        sums += amounts[k] * read_strip(rows, k * stride)
    write(target, 0, sums)


@procedure
def solve_transposed(factor: Pointer, stride: int, x: Pointer, size: int) -> None:
    """With an upper triangular factor, in place."""
    for k in range(size):
        x[k] = entry = x[k] / factor[k * stride + k]
        add_multiple(x + (k + 1), -entry, factor + (k * stride + k + 1), size - k - 1)


@procedure
def solve_upper(factor: Pointer, stride: int, x: Pointer, size: int) -> None:
    for k in range(size - 1, -1, -1):
        x[k] = (x[k] - dot(x + (k + 1), factor + (k * stride + k + 1), size - k - 1)) / factor[k * stride + k]


@procedure
def cholesky(factor: Pointer, matrix: Pointer, stride: int, size: int, ridge: Pointer) -> float:
    """The upper factor of matrix + diag(ridge).

    Returns the least pivot, as a share of its diagonal entry, and stops at one below LEAST_EIGENVALUE. Both matrices
    are padded to whole strips. A column of zeros gets an infinite pivot, so that a solve leaves it out.
    """
    least = 1.0
    for j in range(size):
        row, given, first = factor + j * stride, matrix + j * stride, j & -STRIP
        column, diagonal = factor + size * stride, given[j] + ridge[j]  # the row after the last is scratch
        for k in range(j):
            column[k] = -factor[k * stride + j]
        for start in range(first, size, STRIP):
            copy(row + start, given + start, STRIP)
            add_combination(row + start, column, factor + start, stride, j)
        pivot = row[j] + ridge[j]
        if not LEAST_EIGENVALUE * diagonal <= pivot < math.inf:
            return 0.0
        least = min(least, pivot / diagonal) if diagonal else least
        root = math.sqrt(pivot) if diagonal else math.inf
        for k in range(first, j, 1):
            row[k] = 0.0
        for k in range(j & -LANES, size, LANES):
            write(row, k, read(row, k) * (1.0 / root))
        row[j] = root
    return least

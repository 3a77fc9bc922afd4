"""Solving with an upper triangular factor, in place, on as much of it as the vector is long."""

from fastgd._kernels.jit import Array, linked, reduction


@reduction
def dot(x: Array, y: Array) -> float:
    result = 0.0
    for i in range(len(x)):
        result += x[i] * y[i]
    return result


@linked
def add_multiple(target: Array, factor: float, x: Array) -> None:
    for i in range(len(target)):
        target[i] += factor * x[i]


@linked
def solve_transposed(factor: Array, x: Array) -> None:
    for k in range(len(x)):
        x[k] /= factor[k, k]
        add_multiple(x[k + 1 :], -x[k], factor[k, k + 1 :])


@linked
def solve_upper(factor: Array, x: Array) -> None:
    for k in range(len(x) - 1, -1, -1):
        x[k] = (x[k] - dot(x[k + 1 :], factor[k, k + 1 :])) / factor[k, k]

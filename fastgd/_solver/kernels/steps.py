"""Proximal Newton steps for many models. Those of one group share a Hessian, and in turn its factor."""

import math

from fastgd._base.types import Array
from fastgd._jit.calls import for_each
from fastgd._jit.compile import Kernel
from fastgd._jit.pointers import Pointer, start_of
from fastgd._jit.procedures import keep_small, procedure
from fastgd._jit.structs import Indices
from fastgd._solver.kernels import active_set
from fastgd._solver.kernels.active_set import PROGRAM_SIZE, STATE_ROWS
from fastgd._solver.kernels.linear_algebra import copy

# A model's vectors. SLOPE is the gradient of the losses and the ridge, and IMAGE the step times their Hessian.
RIDGE, LASSO, LOWER, UPPER, THETA, SLOPE, STEP, POINT, IMAGE = range(VECTORS := 9)
# And its numbers, of which the first is given.
RESIDUAL_NORM, DECREMENT, HAS_LANDED, HAS_TIES = range(NUMBERS := 4)


def group_size(p: int) -> int:
    """Its memory holds the ridge that its factor is for, that factor, and the rest of the active set's state."""
    return p + p * p + PROGRAM_SIZE + STATE_ROWS * p


@procedure
def _step_group(
    group: int, p: int, hessians: Pointer, memory: Pointer, size: int, orders: Indices, edges: Indices,
    vectors: Pointer, numbers: Pointer,
) -> None:  # fmt: skip
    ridge = memory + group * size
    qp = active_set.program_at(ridge + (p + p * p))
    qp.size, qp.matrix, qp.matrix_stride, qp.factor, qp.stride = p, hessians + group * p * p, p, ridge + p, p
    qp.rank, qp.order = orders + group * (p + 1), orders + (group * (p + 1) + 1)
    active_set.lay_out(qp, ridge + (p + p * p + PROGRAM_SIZE))
    for model in range(edges[group], edges[group + 1]):
        own, found, is_factorised = vectors + model * VECTORS * p, numbers + model * NUMBERS, True
        qp.ridge, qp.lasso, qp.lower, qp.upper = own + RIDGE * p, own + LASSO * p, own + LOWER * p, own + UPPER * p
        qp.theta, qp.gradient, qp.step = own + THETA * p, own + SLOPE * p, own + STEP * p
        for j in range(p):
            is_factorised &= ridge[j] == qp.ridge[j]
        copy(ridge, qp.ridge, p)
        found[DECREMENT], found[HAS_LANDED], found[HAS_TIES] = active_set.step(qp, is_factorised, found[RESIDUAL_NORM])
        copy(own + POINT * p, qp.point, p)
        for j in range(p):
            own[IMAGE * p + j] = qp.residual[j] - qp.gradient[j]
        if math.isnan(found[DECREMENT]):
            ridge[0] = math.nan


@Kernel
def step(
    team: int, hessians: Array, memory: Array, orders: Array, edges: Array, vectors: Array, numbers: Array
) -> None:
    """Group g has the models from `edges[g]` to the next edge. A ridge of NaN in its memory stands for no factor."""
    keep_small()
    groups = hessians.shape[1], start_of(hessians), start_of(memory), memory.shape[1], start_of(orders), start_of(edges)
    for_each(team, len(hessians), _step_group, (*groups, start_of(vectors), start_of(numbers)))

"""The compiled solver's step under L1 or bounds. It is called by address, so a smooth fit never compiles it."""

import math

from numba import types

from fastgd._jit.calls import caller
from fastgd._jit.compile import CFunction, keep_small
from fastgd._jit.structs import numba_type
from fastgd._solver.kernels import active_set
from fastgd._solver.kernels.linear_algebra import copy
from fastgd._solver.kernels.state import Work
from fastgd._solver.kernels.tolerances import RESOLUTION

_MOST_CHANGES_EACH = 20  # for each coefficient. A few are usual.
# A KKT condition that is met this narrowly, relative to λ or to the gradient's scale, may hold with equality.
_TIED = 1e-7


def _step(work: Work, residual_norm: float) -> float:
    """Write the step, and return how far the cost would fall if its smooth part were linear. NaN if it fails."""
    keep_small()
    qp, size, memory = active_set.program_at(work.program), work.size, work.active_set
    qp.size, qp.matrix, qp.factor = size, work.hessian, work.factor
    qp.matrix_stride = qp.stride = work.stride
    qp.ridge, qp.lasso, qp.lower, qp.upper = work.ridge, work.lasso, work.lower, work.upper
    qp.theta, qp.gradient, qp.step, qp.rank, qp.order = work.theta, work.slope, work.step, work.rank, work.active
    qp.norms, qp.role, qp.side, qp.point = memory, memory + size, memory + 2 * size, memory + 3 * size
    qp.residual, qp.work = memory + 4 * size, memory + 5 * size
    if not work.is_factorised:
        qp.rank[0], work.is_factorised = 0, True
        for j in range(size):
            qp.norms[j] = math.sqrt(work.hessian[j * work.stride + j] + work.ridge[j])
            if active_set.is_free(qp, j):
                active_set.append(qp, j, 1.0)
    if (
        active_set.minimise(qp, True, RESOLUTION / 2 * residual_norm, _MOST_CHANGES_EACH * (size + 10))
        != active_set.SOLVED
    ):
        return math.nan

    decrement, work.is_singular, work.has_landed = 0.0, False, True
    for j in range(size):
        # Where no sign changes, |θ + step| − |θ| is formed without the rounding of θ.
        sign = math.copysign(1.0, qp.theta[j])
        decrement -= qp.gradient[j] * qp.step[j] + qp.lasso[j] * (sign * qp.step[j] - 2 * min(sign * qp.point[j], 0.0))
        work.has_landed &= (qp.role[j] == active_set.ACTIVE) | (qp.step[j] == 0.0)
        # The active columns are independent, so the model is flat only if another could join them for nothing.
        if qp.role[j] != active_set.ACTIVE and qp.ridge[j] == 0.0 and (qp.norms[j] > 0.0 or qp.lasso[j] == 0.0):
            up, down = active_set.violations(qp, j)
            work.is_singular |= max(up, down) >= -_TIED * (qp.lasso[j] or qp.norms[j] * residual_norm)
    copy(work.change, qp.point, size)
    return decrement


STEP = CFunction(_step, types.float64(numba_type(Work), types.float64))
call_step = caller(types.float64)

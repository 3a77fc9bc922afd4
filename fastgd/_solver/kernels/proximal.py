"""The compiled solver's step under L1 or bounds. It is called by address, so a smooth fit never compiles it."""

from numba import types

from fastgd._jit.calls import caller
from fastgd._jit.compile import Callee
from fastgd._jit.procedures import keep_small
from fastgd._jit.structs import numba_type
from fastgd._solver.kernels import active_set
from fastgd._solver.kernels.linear_algebra import copy
from fastgd._solver.kernels.state import Work


def _step(work: Work, residual_norm: float) -> float:
    """Write the step, and return how far the cost would fall if its smooth part were linear. NaN if it fails."""
    keep_small()
    qp, size = active_set.program_at(work.program), work.size
    qp.size, qp.matrix, qp.factor = size, work.hessian, work.factor
    qp.matrix_stride = qp.stride = work.stride
    qp.ridge, qp.lasso, qp.lower, qp.upper = work.ridge, work.lasso, work.lower, work.upper
    qp.theta, qp.gradient, qp.step, qp.rank, qp.order = work.theta, work.slope, work.step, work.rank, work.active
    active_set.lay_out(qp, work.active_set)
    decrement, work.has_landed, work.is_singular = active_set.step(qp, work.is_factorised != 0, residual_norm)
    work.is_factorised = True
    copy(work.change, qp.point, size)
    return decrement


STEP = Callee(_step, types.float64(numba_type(Work), types.float64))
call_step = caller(types.float64)

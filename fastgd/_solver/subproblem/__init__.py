"""The minimum of a quadratic model of the losses, plus the penalty."""

from fastgd._penalties import ElasticNet, Penalty
from fastgd._solver.subproblem.active_set import ActiveSet
from fastgd._solver.subproblem.base import Quadratic, Solver
from fastgd._solver.subproblem.cholesky import Cholesky


def direct_solver(hessian: Quadratic, penalty: Penalty, earlier: Solver | None) -> Solver:
    """For a Hessian held as a matrix. `earlier` served the same Hessian, under a multiple of this penalty."""
    if not isinstance(penalty, ElasticNet):
        return Cholesky(hessian, penalty.ridge)
    solver = earlier if isinstance(earlier, ActiveSet) else ActiveSet(hessian)
    return solver.set_penalty(penalty.ridge, penalty.lasso, penalty.lower, penalty.upper)

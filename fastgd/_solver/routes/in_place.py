"""The choice among the routes that work on X as it is."""

from fastgd._solver import cost_model as prices
from fastgd._solver.objective import Objective
from fastgd._solver.routes.base import Route
from fastgd._solver.routes.least_squares import Gram
from fastgd._solver.routes.matrix_free import MatrixFree
from fastgd._solver.routes.newton import Elimination, Newton
from fastgd._solver.routes.sampled import Sampled, sample_for


def in_place(objective: Objective) -> Route:
    data = objective.data
    if objective.penalty.is_smooth and (price := prices.of_elimination(data)) < prices.of_hessian(data) / 2:
        # Between two large factors even the complement is dear, and their blocks alone are often enough.
        passes = prices.in_passes(price, data)
        return Elimination() if passes <= prices.FIRST_HESSIAN / 2 else MatrixFree(Elimination(), passes)
    if not prices.fits(objective.size, data):
        return MatrixFree()
    exact, price = Gram() if data.family.is_quadratic else Newton(), prices.of_hessian(data)
    # A Hessian that never changes is worth a few passes: one step with it ends the search.
    if prices.is_small(data) or (data.family.is_quadratic and prices.in_passes(price, data) <= prices.WHOLE_GRAM):
        return exact
    share, is_copied = sample_for(data)
    if prices.in_passes(prices.of_hessian(data, share), data) > prices.FIRST_HESSIAN:
        return MatrixFree(exact if prices.is_affordable(price, data) else None, prices.in_passes(price, data))
    dense = Sampled(share, is_copied) if share < 1 else exact
    # A Hessian takes a Gram matrix for each pair of classes, and the Kronecker product one. A ridge makes it a proof.
    is_ridge = objective.penalty.is_smooth and not objective.by_output(objective.unpenalised)[:, 1:].any()
    if is_ridge and prices.affords_kronecker(data) and not is_copied:
        return MatrixFree(dense, prices.HESSIANS_A_FIT * prices.in_passes(price, data))
    return dense

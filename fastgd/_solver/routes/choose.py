"""The routes to the optimum, one to a file, and the choice among them."""

from fastgd._data import Rows
from fastgd._solver import cost_model as prices
from fastgd._solver.objective import Objective
from fastgd._solver.routes.base import Route
from fastgd._solver.routes.in_place import in_place
from fastgd._solver.routes.matrix_free import MatrixFree
from fastgd._solver.routes.row_space import RowSpace
from fastgd._solver.routes.working_set import WorkingSet


def choose(objective: Objective) -> Route:
    """A wide problem is made into a narrower one, and any other is solved `in_place`."""
    data = objective.data
    m, n = data.shape
    if not objective.penalty.is_smooth:
        return WorkingSet() if n > prices.SCREENED else in_place(objective)
    price = prices.of_row_space(data)
    if isinstance(data, Rows) and n > m and prices.fits(m, data) and price < prices.of_hessian(data) / 2:
        if price <= prices.QUICK or prices.in_passes(price, data) <= prices.FIRST_HESSIAN:
            return RowSpace()
        return MatrixFree(RowSpace(), prices.in_passes(price, data))
    return in_place(objective)

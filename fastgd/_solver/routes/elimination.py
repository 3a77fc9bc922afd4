"""A factor with many levels: Newton's method, with those levels eliminated from each step."""

from fastgd._solver import cost_model as prices
from fastgd._solver.hessians.schur import BlockHessian
from fastgd._solver.routes.base import Route
from fastgd._solver.routes.newton import Newton
from fastgd._solver.search.loop import Search


class Elimination(Route):
    """Columns too nearly collinear for the Schur complement to resolve hand over to the whole Hessian, if it fits."""

    def __init__(self) -> None:
        self.blocks, self.whole = Newton(kind=BlockHessian, price=prices.of_elimination), Newton()

    def run(self, search: Search) -> str:
        status = self.blocks.run(search)
        if status != "stalled" or not prices.fits(search.objective.size, search.objective.data):
            return status
        search.take_heart()
        return self.whole.run(search)

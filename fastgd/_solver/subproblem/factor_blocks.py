"""A preconditioner for crossed factors: block Jacobi, with a block for each factor."""

import numpy as np

from fastgd._base.types import Array
from fastgd._penalties import Penalty
from fastgd._solver.subproblem.base import inverse_or_zero
from fastgd._solver.subproblem.preconditioners import Diagonal


class FactorBlocks(Diagonal):
    """Once centred, a factor's block is diag(d) − d·dᵀ/Σw, which Sherman and Morrison's formula inverts.

    A diagonal cannot see that raising every level only repeats the intercept, so it all but stops along that direction.
    The penalty is smooth, and there is an intercept.
    """

    def __init__(self, classes: Array, sums: Array, squares: Array, penalty: Penalty, factor_of: Array) -> None:
        super().__init__(classes, sums, squares, penalty, fit_intercept=True)
        sums = np.outer(classes.diagonal(), sums)
        ridge, inverse = penalty.ridge.reshape(sums.shape), self.inverse.reshape(sums.shape)
        self.blocks = []
        for factor in range(factor_of.max() + 1):
            entries = np.flatnonzero(factor_of == factor) + 1
            d, total = sums[:, entries], sums[:, 0]
            inverse[:, entries] = inverse_or_zero(d + ridge[:, entries])
            shares = d * inverse[:, entries]
            # Σw − d·shares, without cancellation: the rows that have no level, and what the ridge holds back.
            slack = total - d.sum(axis=1) + (shares * ridge[:, entries]).sum(axis=1)
            self.blocks.append((entries, shares, inverse_or_zero(slack * (slack > 1e-10 * total))))

    def _centred_solve(self, vector: Array) -> Array:
        table = vector.reshape(-1, len(self.means))
        centred = table - self.means * table[:, :1]
        step = centred * self.inverse.reshape(table.shape)
        for entries, shares, gain in self.blocks:
            step[:, entries] += shares * (gain * (shares * centred[:, entries]).sum(axis=1))[:, None]
        return step.ravel()

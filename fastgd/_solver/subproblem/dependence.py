"""Columns less what absorbed effects explain of them, and which columns have nothing left of their own."""

from typing import NamedTuple

import numpy as np

from fastgd._base.arithmetic import EPSILON, inverse_or_zero
from fastgd._base.types import Array
from fastgd._data import Rows, passes
from fastgd._matrices.dense import Dense
from fastgd._matrices.panel import gram_of
from fastgd._solver.kernels.tolerances import LEVEL

_CLEAR_EIGENVALUE = 1e-8  # of the Gram matrix on unit-norm columns, which has errors of about RESOLUTION
_INVOLVED = 1e-6  # a smaller share in a dependence is rounding


class Dependence(NamedTuple):
    is_redundant: Array  # the effects and earlier columns explain these, to rounding
    is_undetermined: Array  # those, and the columns that help to explain them
    rounding: Array  # of each column's norm


def rounding_of(norms: Array, centre: Array, total_weight: float) -> Array:
    """What a projection may leave of a column that the effects explain: its own error, and that of the values."""
    return LEVEL * norms + 4 * EPSILON * abs(centre) * np.sqrt(total_weight)


def find_dependence(rows: Rows, residuals: Array, rounding: Array, is_free: Array) -> Dependence:
    """Only free columns can explain one another: a penalty or a bound would tell the others apart."""
    gram = gram_of(residuals, rows.weights)
    norms = np.sqrt(gram.diagonal())
    is_redundant = norms <= rounding
    is_undetermined, chosen = is_redundant.copy(), np.flatnonzero(is_free & ~is_redundant)
    scale = inverse_or_zero(norms[chosen])
    least = np.linalg.eigvalsh(gram[np.ix_(chosen, chosen)] * scale * scale[:, None]).min(initial=1.0)
    if least > max(_CLEAR_EIGENVALUE, np.square(rounding[chosen] @ scale)):
        return Dependence(is_redundant, is_undetermined, rounding)
    root, basis = passes.gram_root(rows.with_matrix(Dense(residuals.T)))[:, 1:] * inverse_or_zero(norms), list[int]()
    for j in chosen.tolist():
        multiples = np.linalg.lstsq(root[:, basis], root[:, j])[0]
        allowed = rounding[j] / norms[j] + abs(multiples) @ (rounding[basis] / norms[basis])
        if np.linalg.norm(root[:, j] - root[:, basis] @ multiples) > allowed:
            basis.append(j)
        else:
            is_redundant[j] = is_undetermined[j] = True
            is_undetermined[basis] |= abs(multiples) > max(_INVOLVED, allowed)
    return Dependence(is_redundant, is_undetermined, rounding)

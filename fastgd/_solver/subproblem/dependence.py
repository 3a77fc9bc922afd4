"""Columns less what absorbed effects explain of them, and which columns have nothing left of their own."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastgd._base.arithmetic import EPSILON, inverse_or_zero
from fastgd._base.types import Array
from fastgd._data import Rows, passes
from fastgd._matrices.dense import Dense
from fastgd._matrices.panel import gram_of
from fastgd._penalties import Penalty
from fastgd._solver.kernels.tolerances import LEVEL

_CLEAR_EIGENVALUE = 1e-8  # of the Gram matrix on unit-norm columns, which has errors of about RESOLUTION
_INVOLVED = 1e-6  # a smaller share in a dependence is rounding


class Dependence(NamedTuple):
    is_redundant: Array  # the effects and earlier columns explain these, to rounding
    is_undetermined: Array  # those, and the columns that help to explain them
    gram: Array  # of the columns, once the redundant ones are 0


def rounding_of(norms: Array, centre: Array, total_weight: float) -> Array:
    """What a projection may leave of a column that the effects explain: its own error, and that of the values."""
    return LEVEL * norms + 4 * EPSILON * abs(centre) * np.sqrt(total_weight)


def clear_redundant(rows: Rows, residuals: Array, rounding: Array, penalty: Penalty) -> Dependence:
    """Set each such column to 0, or a step would chase its rounding.

    Only free columns can explain one another, since a penalty or a bound would tell the others apart.
    """
    gram, is_free = (
        gram_of(residuals, rows.weights),
        np.logical_and(*penalty.take(slice(1, len(residuals) + 1)).recession()),
    )
    norms = np.sqrt(gram.diagonal())
    is_redundant = norms <= rounding
    is_undetermined, chosen = is_redundant.copy(), np.flatnonzero(is_free & ~is_redundant)
    scale = inverse_or_zero(norms[chosen])
    least = np.linalg.eigvalsh(gram[np.ix_(chosen, chosen)] * scale * scale[:, None]).min(initial=1.0)
    if least <= max(_CLEAR_EIGENVALUE, np.square(rounding[chosen] @ scale)):
        root = passes.gram_root(rows.with_matrix(Dense(residuals.T)))[:, 1:] * inverse_or_zero(norms)
        for j, involved in _dependences(root, rounding * inverse_or_zero(norms), chosen):
            is_redundant[j] = is_undetermined[j] = is_undetermined[involved] = True
    residuals[is_redundant] = gram[is_redundant] = gram[:, is_redundant] = 0.0
    return Dependence(is_redundant, is_undetermined, gram)


def _dependences(root: Array, rounding: Array, chosen: Array) -> Iterator[tuple[int, Array]]:
    """Each chosen unit-norm column that earlier ones explain, with those."""
    basis = chosen[:0]
    for j in chosen.tolist():
        multiples = np.linalg.lstsq(root[:, basis], root[:, j])[0]
        allowed = rounding[j] + abs(multiples) @ rounding[basis]
        if np.linalg.norm(root[:, j] - root[:, basis] @ multiples) > allowed:
            basis = np.append(basis, j)
        else:
            yield j, basis[abs(multiples) > max(_INVOLVED, allowed)]

"""Fisher's information at θ, which is factorised as the solver factorises a Hessian."""

from dataclasses import replace

import numpy as np

from fastgd._data import Rows, passes
from fastgd._optimum.factor import Factor
from fastgd._optimum.hessian import DenseHessian
from fastgd._optimum.objective import Objective
from fastgd._types import Array

# A smaller part of a flat direction than this, on columns of unit length, is its rounding.
_NEGLIGIBLE = 1e-6
# Past this, a Gram matrix of the rows' gradients has lost digits that the sandwich needs.
MAX_CONDITION = 1e8


class Information:
    """H, on the objective's centred features.

    Attributes:
        whitening: a W for which WᵀW inverts H wherever H has any curvature.
        undetermined: the entries of the uncentred θ that can move without moving any score.
    """

    def __init__(self, objective: Objective, theta: Array) -> None:
        rows, family = objective.data, objective.data.family
        if family.has_variance and not family.is_canonical:
            rows = rows.map(_at_expected_targets, objective.table(theta))
        factor = Factor(DenseHessian.measure(objective, theta, 0.0, rows), np.zeros(objective.size))
        flat = factor.flat_directions()
        self.whitening, self.undetermined = factor.whitening(), _moved_by(flat, factor.lengths, objective)
        self.is_well_conditioned = np.square(self.whitening * factor.lengths).sum(axis=0).max() < MAX_CONDITION
        # The Hessian has been given a curvature along what all classes share, which no data determine.
        shared = objective.gauge & objective.table(factor.lengths).any(axis=0)
        self.rank = objective.size - len(flat) - int(shared.sum())


@np.errstate(all="ignore")
def _at_expected_targets(rows: Rows, table: Array) -> Rows:
    """A deviance's curvature is linear in y, so its expectation is its value at y = μ."""
    return replace(rows, y=rows.family.hypothesis(passes.live_scores(rows, table)[0][0]))


def _moved_by(flat: Array, lengths: Array, objective: Objective) -> Array:
    flat = np.where((abs(flat) * lengths > _NEGLIGIBLE) | (lengths == 0), flat, 0.0)
    tables = flat.reshape(len(flat), objective.data.outputs, objective.data.shape[1] + 1)
    moved = tables != 0
    shares = tables * np.r_[1.0, -objective.centre]  # of the uncentred intercept, in which they may cancel
    moved[..., 0] = abs(shares.sum(axis=-1)) > _NEGLIGIBLE * abs(shares).sum(axis=-1)
    return moved.any(axis=0).ravel()

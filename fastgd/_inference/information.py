"""Fisher's information at θ, which is factorised as the solver factorises a Hessian."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastgd._base.arithmetic import EPSILON
from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, passes
from fastgd._solver.hessians.dense import DenseHessian
from fastgd._solver.objective import Objective
from fastgd._solver.subproblem.cholesky import Cholesky

# On unit-norm columns, a smaller part of a null vector is rounding. That is ε times a condition number of up to 10¹⁰.
NEGLIGIBLE = 1e-6
# Past this, which is about 1/√ε, a Gram matrix of the rows' gradients leaves the sandwich under eight digits.
MAX_CONDITION = 1e8


def fewest_curved_rows(rank: Any, rows: Any) -> Any:
    """For a Hessian to estimate the information under a loss with linear tails.

    A fit passes through `rank` rows whatever the data, so only the others count. Ten give it to about a third.
    """
    return np.minimum(rank + np.maximum(rank, 10), rows / 2)


class Information:
    """H, on the objective's centred features.

    Attributes:
        whitening: a W for which WᵀW inverts H wherever H has any curvature.
        norms: the roots of its diagonal.
        null_space: an orthonormal basis, on unit-norm columns. It leaves out the columns of norm 0.
        undetermined: the entries of the uncentred θ that can move without moving any score.
    """

    def __init__(self, hessian: DenseHessian) -> None:
        objective, factor = hessian.objective, Cholesky(hessian, np.zeros(len(hessian.theta)))
        null_space = factor.null_space()
        self.whitening, self.norms = factor.whitening(), factor.norms
        self.null_space = (null_space * self.norms)[np.count_nonzero(self.norms == 0) :]
        condition = np.square(self.whitening * factor.norms).sum(axis=0).max()
        self.is_well_conditioned = condition < MAX_CONDITION
        self.undetermined = inestimable(self.null_space, factor.scale, np.sqrt(condition), objective)
        # The Hessian has been given a curvature along what all classes share, which no data determine.
        shared = objective.gauge & objective.by_output(factor.norms).any(axis=0)
        self.rank = objective.size - len(null_space) - int(shared.sum())

    @classmethod
    def at(cls, objective: Objective, theta: Array) -> "Information":
        return cls(DenseHessian.measure(objective, theta, 0.0, expected(objective.data, objective.by_output(theta))))


def expected(data: Dataset, params: Array) -> Dataset:
    """The data whose Hessian at these parameters is the information."""
    return data.map(_at_expected_targets, params) if data.family.has_variance and not data.family.is_canonical else data


@np.errstate(all="ignore")
def _at_expected_targets(rows: Rows, params: Array) -> Rows:
    """A deviance's curvature is linear in y, so its expectation is its value at y = μ."""
    return replace(rows, y=rows.family.hypothesis(passes.live_scores(rows, params)[0][0]))


def inestimable(null_basis: Array, scale: Array, condition: float, objective: Objective) -> Array:
    """The entries of the uncentred θ that are not orthogonal to the null space, given on unit-norm columns.

    Rounding picks the basis, so only its projector is used. Each row of that stays within one set of collinear columns.
    """
    overlap = np.linalg.norm(null_basis, axis=0)
    moves = overlap > NEGLIGIBLE
    # The caller's intercept is θ₀ − centre·θ, whose terms may cancel.
    uncentring, is_empty = np.r_[1.0, -objective.centre], objective.by_output(scale == 0)
    intercept = objective.by_output(scale) * uncentring
    used = intercept.any(axis=0)  # which no level is, so that many of those cost nothing
    terms = null_basis.reshape(-1, *intercept.shape)[..., used] * intercept[:, used]
    terms = np.tensordot(null_basis[:, moves] / overlap[moves], terms, (0, 0))
    error = NEGLIGIBLE * (abs(terms).sum(axis=-1) + intercept[:, 0])
    error += 64 * EPSILON * condition * np.linalg.norm(intercept, axis=1)  # of the null space itself (Wedin, 1972)
    found = objective.by_output(moves) | is_empty
    found[:, 0] = (abs(terms.sum(axis=-1)) > error).any(axis=0) | is_empty[:, uncentring != 0].any(axis=1)
    return found.ravel()

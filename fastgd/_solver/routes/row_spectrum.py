"""Wide least squares under a ridge, for every λ and every fold from one eigendecomposition of X·Xᵀ.

Scale the rows by the roots of their weights, and the features so that the ridge is even. With G = (X·Xᵀ + λ)⁻¹ and
α = G·y, the optimum is Xᵀα and its residuals are λα. Had the rows T been left out, theirs would be G[T, T]⁻¹·α[T]. An
intercept takes the constant vector out of G.
"""

from collections.abc import Sequence

import numpy as np
import scipy.linalg

from fastgd._base.arithmetic import EPSILON, slices
from fastgd._base.errors import TOO_LARGE
from fastgd._base.types import Array
from fastgd._data import Rows, passes
from fastgd._penalties import Penalty
from fastgd._solver.kernels.tolerances import allowed_gap
from fastgd._solver.objective import Objective
from fastgd._solver.routes.base import Optima

_HELD_OUT_ACCURACY = 1e-7  # of a fold's residuals: a hundred times what `tol` leaves a fit on its rows
_BLOCK_VALUES = 1 << 20  # of a fold's eigenvectors, weighted for some λ at a time


def row_kernel(rows: Rows, live: Array, scale: Array) -> tuple[Array, Array]:
    """X·Xᵀ, for the caller to centre, and how far the view's centre is from the origin that it was taken about.

    X is copied to move it to that centre only if otherwise digits would cancel.
    """
    centre, first = rows.unpadded_centre(), rows.matrix.dense_rows(live[[0, -1]])
    is_shifted = np.square(centre * scale).sum() > np.square((first - centre) * scale).sum()
    shift = np.zeros_like(centre) if is_shifted else centre
    kernel = passes.row_gram(rows, live, scale, centre - shift)
    if not np.isfinite(kernel).all():
        raise ValueError(TOO_LARGE)
    return kernel, shift


class RowSpectrum:
    def __init__(self, objective: Objective, rows: Rows, penalties: Sequence[Penalty]) -> None:
        """The penalties are multiples of one ridge, which is on every feature."""
        self.rows, self.live, self.fit_intercept = rows, rows.live_rows(), objective.fit_intercept
        self.strengths, ridge = np.array([penalty.ridge[1] for penalty in penalties]), penalties[0].ridge
        self.ridge, self.roots = ridge[1:] / ridge[1], np.sqrt(rows.weights_or_ones()[self.live])
        kernel = row_kernel(rows, self.live, self.ridge**-0.5)[0] * self.roots * self.roots[:, None]
        self.rounding = 8 * EPSILON * np.trace(kernel)  # of an eigenvalue
        values, vectors = scipy.linalg.eigh(self._centred(self._centred(kernel).T), driver="evd", overwrite_a=True)
        self.values, self.vectors = np.maximum(values, 0.0), self._centred(vectors.T).T
        self.targets = (rows.y - (0.0 if rows.offset is None else rows.offset[0]))[self.live] * self.roots
        self.projections = self._centred(self.targets) @ self.vectors

    def _centred(self, values: Array) -> Array:
        """Along the last axis."""
        return values - self._level(values)[..., None] * self.roots

    def _level(self, values: Array) -> Array:
        return values @ self.roots / (self.roots @ self.roots) * self.fit_intercept

    def optima(self, tol: float) -> Optima:
        """Xᵀα leaves the penalty no gap. The rows' is half the squared distance from λα to the residuals on X."""
        rows, strengths = self.rows, self.strengths[:, None]
        duals = self._centred(self.projections / (self.values + strengths) @ self.vectors.T)
        amounts = np.zeros((len(duals), rows.shape[0]))
        amounts[:, self.live] = duals * self.roots
        theta = passes.transposed(rows, amounts) / np.r_[np.inf, self.ridge]
        residuals = self.targets - passes.scores(rows, theta, moves=1)[0][:, self.live] * self.roots
        theta[:, 0], residuals = self._level(residuals), self._centred(residuals)

        losses, squares = np.vecdot(residuals, residuals) / 2, np.square(theta[:, 1:]) @ self.ridge / 2
        costs, gaps = losses + self.strengths * squares, np.square(residuals - strengths * duals).sum(axis=1) / 2
        before = np.r_[
            np.square(self._centred(self.targets)).sum() / 2, losses[:-1] + self.strengths[1:] * squares[:-1]
        ]
        return Optima(theta, np.c_[before, costs], np.where(gaps <= allowed_gap(tol, costs, 0.0), gaps, np.inf))

    def held_out_losses(self, is_left_out: Array, multiple: float) -> Array:
        """Their mean at each optimum of the other rows, under this multiple of the ridge. NaN where it is inexact."""
        picks, strengths = np.flatnonzero(is_left_out[self.live]), self.strengths * multiple
        vectors, losses = self.vectors[picks], np.full(len(strengths), np.nan)
        least = self.values[:2].max() if self.fit_intercept else self.values[0]  # the constant's own is no part of G
        count = np.count_nonzero(self.rounding <= _HELD_OUT_ACCURACY * (strengths + least))
        for part in slices(int(count), _BLOCK_VALUES // vectors.size + 1):
            weighted = vectors / (self.values + strengths[part, None, None])
            blocks = (weighted.reshape(-1, len(self.values)) @ vectors.T).reshape(-1, len(picks), len(picks))
            residuals = np.linalg.solve(blocks, (weighted @ self.projections)[..., None])
            losses[part] = np.square(residuals).sum(axis=(1, 2)) / 2 / np.square(self.roots[picks]).sum()
        return losses

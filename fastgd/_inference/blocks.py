"""The covariance beside a categorical column of many levels, in time that goes with its entries.

The levels' own block of H is diagonal, so H⁻¹ = Λ + UᵀU: a diagonal, and a part whose rank is the other columns'.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastgd._base.arithmetic import inverse_or_zero, slices
from fastgd._base.types import Array
from fastgd._data import Rows, passes
from fastgd._inference import gradients
from fastgd._inference.information import MAX_CONDITION, expected, inestimable
from fastgd._inference.request import CovarianceRequest
from fastgd._solver import cost_model
from fastgd._solver.hessians.dense import weighted_by_curvature
from fastgd._solver.hessians.schur import LEAST_PIVOT, BlockHessian
from fastgd._solver.kernels.tolerances import LEVEL
from fastgd._solver.objective import Objective

Stage = Callable[[str, Sequence[Any]], Iterable[Any]]  # takes the name and the steps of some work, and yields those

_FEWEST_LEVELS = 200  # with fewer, the whole matrix is factorised in some milliseconds
_BAND_ENTRIES = 1 << 20  # that are found at a time, between which Ctrl-C is heard


@dataclass
class BlockInformation:
    """The last four fields are as in `Information`."""

    objective: Objective
    theta: Array
    diagonal: Array  # Λ
    factor: Array  # U
    rank: int
    norms: Array
    null_space: Array
    undetermined: Array

    @classmethod
    def of(cls, objective: Objective, theta: Array) -> Self | None:
        """None if there is no such column, or the others are too nearly collinear for its complement to resolve."""
        data = objective.data
        if (
            cost_model.of_elimination(data) > cost_model.of_hessian(data)
            or np.sum(data.factor_of == 0) < _FEWEST_LEVELS
        ):
            return None
        hessian = BlockHessian.measure(replace(objective, data=expected(data, theta[None])), theta, 0.0)
        norms, inverse = np.sqrt(hessian.diagonal), inverse_or_zero(hessian.levels)
        scale, means = inverse_or_zero(norms[~hessian.is_level]), hessian.border * inverse[:, None]
        values, vectors = np.linalg.eigh(
            (hessian.corner - hessian.border.T @ means) * scale * scale[:, None] + np.diag(scale == 0)
        )
        directions = np.array([hessian.joined(-means @ each, each) for each in vectors.T * scale])
        is_null = values < 1 / MAX_CONDITION
        null_basis = np.linalg.qr((directions[is_null] * norms).T)[0].T
        if is_null.any():
            probe = np.random.default_rng(0).uniform(1, 2, len(null_basis)) @ null_basis * inverse_or_zero(norms)
            if (
                values[is_null].max() > LEAST_PIVOT
                or hessian.rows.reduce(_curvature_along, theta[None], probe[None]) > LEVEL**2
            ):
                return None
        factor, diagonal = directions[~is_null] / np.sqrt(values[~is_null, None]), hessian.joined(inverse, 0 * scale)
        undetermined = inestimable(
            null_basis, inverse_or_zero(norms), values[~is_null].min(initial=1) ** -0.5, objective
        )
        rank = int(np.count_nonzero(norms)) - len(null_basis)
        return cls(objective, theta, diagonal, factor, rank, norms, null_basis, undetermined)

    def covariance(
        self, request: CovarianceRequest, rank: int, pearson: float, places: Array, stage: Stage
    ) -> tuple[Array, float, Callable[[Array], Array]]:
        """As `covariance.from_information`.

        For the meat M and the uncentred factor Ũ, the sandwich is ΛMΛ + ŨᵀV + VᵀŨ, with V = UMΛ + (UMUᵀ)·Ũ/2.
        """
        factor, diagonal, (terms, clusters) = self.factor, self.diagonal, self._meat(request)
        multiple, freedom = request.correction(self.objective.data, pearson, rank, clusters)
        images = np.sum([left @ (right @ factor.T) for left, right in terms], axis=0).T if terms else None

        def blocks_of(own: Array, places: Array) -> Callable[[Any, int], Array]:
            """With `own` as Ũ: a way to some rows at these places, as far as some column."""
            partner = own / 2 if images is None else images * diagonal + images @ factor.T @ own / 2
            first, second = np.vstack([own, partner])[:, places], np.vstack([partner, own])[:, places]
            levels, products = diagonal[places], [(left[places], right[:, places]) for left, right in terms]

            def block(rows: Array, stop: int) -> Array:
                part = first[:, rows].T @ second[:, :stop]
                for left, right in products:
                    part += (left[rows] @ right)[:, :stop].toarray() * levels[rows, None] * levels[:stop]
                part[np.arange(len(rows)), rows] += levels[rows] * (not request.is_robust)
                return part * multiple

            return block

        is_unknown, size = (places < 0) | self.undetermined[places], len(places)
        block = blocks_of(np.array([self.objective.uncentred(row)[0] for row in factor]), np.maximum(places, 0))
        matrix = np.empty((size, size))
        for band in stage("errors", list(slices(size, _BAND_ENTRIES // (size + len(factor) * 64) + 1))):
            part, corner = block(np.arange(size)[band], band.stop), np.s_[:, band.start :]
            part[corner] = (part[corner] + part[corner].T) / 2
            part[is_unknown[band, None] | is_unknown[: band.stop] | np.isnan(part)] = np.nan
            matrix[band, : band.stop], matrix[: band.stop, band] = part, part.T
        return matrix, freedom, lambda entries: blocks_of(factor, np.arange(len(diagonal)))(entries, len(diagonal))

    def _meat(self, request: CovarianceRequest) -> tuple[list[tuple[Any, Any]], list[int]]:
        """As a sum of products of two sparse matrices, and each clustering's number of clusters."""
        import scipy.sparse

        data, params = self.objective.data, self.theta[None]
        if request.clusters is None:
            squares = [data.reduce(gradients.sparse_by_row, params, request.counts_copies)] if request.is_robust else []
            return [(scipy.sparse.eye_array(len(self.theta), format="csr"), each) for each in squares], []
        found = [data.reduce(gradients.sparse_by_cluster, params, each) for each in request.clusters]
        terms = [((sign * sums.T).tocsr(), sums) for sign, (sums, _) in zip(request.signs, found, strict=True)]
        return terms, [int(np.count_nonzero(sizes)) for _, sizes in found]


def _curvature_along(rows: Rows, params: Array, move: Array) -> float:
    """From the rows themselves, which resolve the square of what a Gram matrix does."""
    curved = weighted_by_curvature(rows, params, 0.0)
    return float(curved.weighted(np.square(passes.scores(rows, move, moves=1)[0, 0])).sum())

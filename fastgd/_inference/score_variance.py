"""The variance of a new row's score, for which the covariance alone is not enough.

Far from the origin, the intercept's terms cancel in it. And it has NaN for collinear columns, although the data may
determine a score that uses them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from fastgd._base.arithmetic import inverse_or_zero, slices
from fastgd._base.columns import Order
from fastgd._base.types import Array
from fastgd._inference.information import NEGLIGIBLE
from fastgd._matrices.base import Matrix

_BLOCK_VALUES = 1 << 18


class Supplement(NamedTuple):
    """What the covariance lacks. The last axis of each array goes by θ's entries, with the features centred."""

    centre: Array
    scale: Array  # to unit-norm columns. It is infinite for one that the data never moves, and 0 for a reference level.
    rows: Array  # of a generalised covariance: the intercept's, and then those of the undetermined coefficients
    null_space: Array  # orthonormal, on the unit-norm columns

    @classmethod
    def of(
        cls, centre: Array, norms: Array, undetermined: Array, null_space: Array, rows_at: Callable[[Array], Array]
    ) -> Self:
        """From an objective's θ, which has an intercept even if that is held at 0."""
        entries = np.flatnonzero((undetermined | (np.arange(len(norms)) == 0)) & (norms > 0))
        return cls(np.r_[0.0, centre], 1 / norms, rows_at(entries), null_space)

    @classmethod
    def of_regular(cls, covariance: Array, centre: Array, intercept_row: Array | None, is_reference: Array) -> Self:
        """Where each NaN is a reference level's, or is taken to leave open any score that uses its column."""
        scale = np.where(is_reference, 0.0, np.where(np.isnan(covariance.diagonal()), np.inf, 1.0))
        nothing = np.empty((0, len(scale)))
        return cls(centre, scale, nothing if intercept_row is None else intercept_row[None], nothing)

    def at(self, places: Array, is_reference: Array) -> Self:
        """At these entries. A place of −1 is for a coefficient that was left out of the fit."""
        centre, scale, rows, null_space = (np.where(places < 0, 0.0, each[..., places]) for each in self)
        return type(self)(centre, np.where(is_reference, 0.0, np.where(places < 0, np.inf, scale)), rows, null_space)

    def entries(self, covariance: Array, fit_intercept: bool) -> Array:
        """Those that have `rows`."""
        is_listed = np.isnan(covariance.diagonal())
        is_listed[0] |= fit_intercept
        return np.flatnonzero(is_listed & (self.scale > 0) & (self.scale < np.inf))


class ScoreVariance:
    def __init__(self, covariance: Array, supplement: Supplement, fit_intercept: bool) -> None:
        """Its own arrays always have an intercept."""
        matrix, is_fixed = covariance.copy(), np.isin(supplement.scale, (0, np.inf))
        if len(entries := supplement.entries(covariance, fit_intercept)) == len(supplement.rows):
            matrix[entries], matrix[:, entries] = supplement.rows, supplement.rows.T
        matrix[is_fixed] = matrix[:, is_fixed] = 0.0
        before = (int(not fit_intercept), 0)
        self.matrix, self.null_space = np.pad(matrix, before), np.pad(supplement.null_space, ((0, 0), before))
        self.centre, scale = np.pad(supplement.centre, before), np.pad(supplement.scale, before)
        self.is_empty, self.scale = scale == np.inf, np.where(scale == np.inf, 0.0, scale)

    def estimable(self, features: Array) -> tuple[Array, Array]:
        """A basis of the combinations of these features' coefficients that the data determines, and its covariance."""
        entries = features + 1
        scale = self.scale[entries]
        _, values, directions = np.linalg.svd(np.vstack([self.null_space[:, entries], np.diag(1.0 * (scale == 0))]))
        basis = directions[values < NEGLIGIBLE] * inverse_or_zero(scale)
        return basis, basis @ self.matrix[np.ix_(entries, entries)] @ basis.T

    def __call__(self, X: Matrix, order: Order) -> Array:
        """For each row, or NaN if its score is not determined."""
        m, entries = X.shape[0], np.r_[0, np.arange(1, len(self.centre))[order]]
        variances, centre = np.empty(m), np.resize(self.centre[entries[1:]], X.shape[1])
        matrix = self.matrix if (np.diff(entries) == 1).all() else self.matrix[np.ix_(entries, entries)]
        scale, null_space = self.scale[entries], self.null_space[:, entries]
        width = X.elements // m + 1
        for part in slices(m, _BLOCK_VALUES // (width * (width if X.is_sparse else 1) + len(null_space)) + 16):
            A = X.design_rows(centre, part)[:, : len(entries)]
            forms = _sparse_forms(A, matrix) if X.is_sparse else np.vecdot(A @ matrix, A)
            is_open = abs(A) @ self.is_empty[entries] > 0
            if len(null_space):
                in_null_space = np.square(A @ (null_space * scale).T).sum(axis=1)
                is_open |= in_null_space > NEGLIGIBLE**2 * ((A * A) @ np.square(scale))
            variances[part] = np.where(is_open, np.nan, np.maximum(forms, 0.0))
        return variances


def _sparse_forms(A: Any, matrix: Array) -> Array:
    """a·matrix·a for each row of a CSR array, from the pairs of its stored values."""
    lengths = np.diff(A.indptr)
    owners = np.repeat(np.arange(len(lengths)), lengths)
    partners = lengths[owners]
    first = np.repeat(np.arange(A.nnz), partners)
    second = np.arange(len(first)) - np.repeat(partners.cumsum() - partners - A.indptr[owners], partners)
    terms = A.data[first] * matrix[A.indices[first], A.indices[second]] * A.data[second]
    return np.bincount(owners[first], terms, len(lengths))

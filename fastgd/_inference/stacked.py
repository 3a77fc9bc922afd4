"""The covariances of many small groups at once, by NumPy's stacked linear algebra.

`estimate` spends a millisecond on a group however small it is. This serves the ordinary ones, and leaves it the rest.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Rows
from fastgd._data.column_options import is_level
from fastgd._inference import statistics
from fastgd._inference.information import MAX_CONDITION, fewest_curved_rows
from fastgd._inference.request import CovarianceRequest
from fastgd._inference.statistics import Misfit
from fastgd._losses import Family

_BATCH_ELEMENTS = 1 << 17  # of X, which then stay in cache


class Stack(NamedTuple):
    """With an entry for each group."""

    matrices: Array
    degrees_of_freedom: Array
    statistics: Array
    centres: Array  # each group's centre and the row of its centred intercept, for its `Supplement`


def estimate_regular(
    rows: Rows, request: CovarianceRequest, order: Array, spans: Array, theta: Array, null: Array | None, chosen: Array
) -> Iterator[tuple[Array, Stack]]:
    """Some of the chosen groups at a time.

    Group k has the rows `order[slice(*spans[k])]`, the public θ `theta[k]` of one output, and if there is an intercept,
    `null[k]` as that of its null model.
    """
    sizes = np.diff(spans)[:, 0]
    chosen = chosen[sizes[chosen] * theta.shape[1] <= _BATCH_ELEMENTS]
    octaves, weights = np.log2(sizes[chosen]).astype(np.intp), rows.weights_or_ones()
    for octave in np.unique(octaves):  # so that padding to one length at most doubles the work
        alike = chosen[octaves == octave]
        step = _BATCH_ELEMENTS // (sizes[alike].max() * theta.shape[1])
        for batch in np.split(alike, range(step, len(alike), step)):
            places = spans[batch, :1] + np.arange(sizes[batch].max())
            picks, is_inside = order.take(places, mode="clip"), places < spans[batch, 1:]
            models = theta[batch], None if null is None else null[batch]
            is_regular, found = _batch(rows, request, picks, weights[picks] * is_inside, *models)
            yield batch[is_regular], Stack(*(each[is_regular] for each in found))


@np.errstate(all="ignore")
def _batch(
    rows: Rows, request: CovarianceRequest, picks: Array, weights: Array, theta: Array, null: Array | None
) -> tuple[Array, Stack]:
    """`picks` and `weights` are (groups, rows)."""
    family, size, live, has_intercept = rows.family, theta.shape[1], weights > 0, null is not None
    A = np.ones((*picks.shape, size))
    features = A[..., has_intercept:]
    features[:] = rows.matrix.dense_rows(picks.ravel()).reshape(*picks.shape, -1)[..., : features.shape[-1]]
    A[~live] = 0.0
    is_empty = np.einsum("grj->gj", A != 0) == 0  # as a reference or an absent level is: it takes no part
    y, offset = rows.y[picks[live]], 0.0 if rows.offset is None else rows.offset[0, picks[live]]
    z = (A @ theta[..., None])[..., 0][live] + offset
    slopes, curvature = np.zeros((2, *picks.shape))
    losses, slopes[live], curvature[live] = family.tabulate(z, y)
    if family.has_variance and not family.is_canonical:
        curvature[live] = family.information(z)

    is_centred = np.r_[False, ~is_level(rows)][:size] & has_intercept
    centre = A[np.arange(len(A)), weights.argmax(axis=1), None] * is_centred
    A -= centre
    information = _grams(A, weights * curvature)
    information += is_empty[..., None] * np.eye(size)
    scale = 1 / np.sqrt(information.diagonal(0, 1, 2))[..., None]
    values, vectors = np.linalg.eigh(np.nan_to_num(information * scale * scale.mT, posinf=0.0, neginf=0.0))
    whitening = (scale * vectors / np.sqrt(values[:, None])).mT
    factor = whitening.copy()
    factor[..., :1] -= whitening @ centre.mT

    count, rank = weights.sum(axis=1) if request.counts_copies else live.sum(axis=1), size - is_empty.sum(axis=1)
    residual = np.where(count > rank, count - rank, np.nan)
    freedom = residual if family.has_dispersion else np.full(len(A), np.inf)
    pearson = np.where(slopes == 0, 0.0, weights * np.square(slopes) / curvature).sum(axis=1)
    if request.clusters is not None:
        codes = np.where(live, request.clusters[0, picks], -1)
        sums, clusters = _cluster_sums(A * (weights * slopes)[..., None], codes)
        freedom, spread = np.where(clusters > 1, clusters - 1.0, np.nan), sums @ whitening.mT
        meat, multiple = spread.mT @ spread, clusters / freedom * (count - 1) / residual
    elif request.is_robust:
        meat = _grams(A, np.square(slopes) * (weights if request.counts_copies else np.square(weights)))
        meat, multiple = whitening @ meat @ whitening.mT, count / residual
    else:
        meat, multiple = np.eye(size), pearson / residual if family.has_dispersion else np.ones(len(A))
    meat = meat * multiple[:, None, None]
    matrices = factor.mT @ meat @ factor
    is_regular = (values[:, 0] > 1 / MAX_CONDITION) & (matrices.diagonal(0, 1, 2) >= 0).all(axis=1)
    matrices = np.where(is_empty[..., None] | is_empty[:, None], np.nan, (matrices + matrices.mT) / 2)
    if family.has_linear_tails:
        curved = np.square(curvature.sum(axis=1)) / np.square(curvature).sum(axis=1)
        is_regular &= curved >= fewest_curved_rows(rank, live.sum(axis=1))

    fit = _Fit(family, live.nonzero()[0], y, weights[live], request.counts_copies)
    centres = np.concatenate([centre, whitening[..., :1].mT @ meat @ whitening], axis=1)
    return is_regular, Stack(matrices, freedom, fit.statistics(losses, offset, null, count, rank, pearson), centres)


class _Fit(NamedTuple):
    """A batch's rows that have weight, end to end."""

    family: Family
    groups: Array
    y: Array
    weights: Array
    counts_copies: bool

    def statistics(
        self, losses: Array, offset: Any, null: Array | None, count: Array, rank: Array, pearson: Array
    ) -> Array:
        family, groups, y, weights, counts_copies = self
        level, total = np.zeros(len(count)) if null is None else null, np.bincount(groups, weights)
        least, null_losses = family.least_losses(y), family.losses((level[groups] + offset)[None], y)
        deviance, null_deviance = (
            np.maximum(2 * np.bincount(groups, weights * (each - least)), 0.0) for each in (losses, null_losses)
        )
        mean = np.bincount(groups, weights * y) / total
        null_deviance *= ~statistics.is_perfect(family, null_deviance, level, mean, total, null is not None)

        def saturated(scale: Any) -> Array:
            scales = scale[groups] if np.ndim(scale) else scale
            return np.bincount(groups, statistics.saturated_terms(family, y, weights, counts_copies, scales))

        return statistics.table(family, count, rank, Misfit(deviance, pearson), null_deviance, saturated)


def _cluster_sums(gradients: Array, codes: Array) -> tuple[Array, Array]:
    """Each cluster's sum in one of its group's rows, with 0 in the rest, and how many each group has. −1 is no row."""
    order = codes.argsort(axis=1, kind="stable")
    codes, gradients = np.take_along_axis(codes, order, 1), np.take_along_axis(gradients, order[..., None], 1)
    is_first, sums = np.diff(codes, prepend=-2) != 0, np.zeros_like(gradients)
    sums[is_first] = np.add.reduceat(gradients.reshape(codes.size, -1), np.flatnonzero(is_first))
    return sums, np.count_nonzero(is_first & (codes >= 0), axis=1)


def _grams(A: Array, weights: Array) -> Array:
    return (A * weights[..., None]).mT @ A

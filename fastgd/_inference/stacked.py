"""The covariances of many small groups at once, by NumPy's stacked linear algebra.

`estimate` spends a millisecond on a group however small it is. This serves the ordinary ones, and leaves it the rest.
"""

from collections.abc import Iterator

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Rows
from fastgd._inference.information import MAX_CONDITION, fewest_curved_rows
from fastgd._inference.request import CovarianceRequest

_BATCH_ELEMENTS = 1 << 17  # of X, which then stay in cache


def estimate_regular(
    rows: Rows, request: CovarianceRequest, order: Array, spans: Array, theta: Array, chosen: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """Some of the chosen groups at a time, with their covariances and degrees of freedom.

    Group k has the rows `order[slice(*spans[k])]` and the public θ `theta[k]`.
    """
    if theta.ndim > 2 or len(request.clusterings) > 1:
        return
    sizes = np.diff(spans)[:, 0]
    chosen = chosen[sizes[chosen] * theta.shape[1] <= _BATCH_ELEMENTS]
    octaves, weights = np.log2(sizes[chosen]).astype(np.intp), rows.weights_or_ones()
    for octave in np.unique(octaves):  # so that padding to one length at most doubles the work
        alike = chosen[octaves == octave]
        step = _BATCH_ELEMENTS // (sizes[alike].max() * theta.shape[1])
        for batch in np.split(alike, range(step, len(alike), step)):
            places = spans[batch, :1] + np.arange(sizes[batch].max())
            picks, is_inside = order.take(places, mode="clip"), places < spans[batch, 1:]
            is_regular, matrices, freedom = _batch(rows, request, picks, weights[picks] * is_inside, theta[batch])
            yield batch[is_regular], matrices[is_regular], freedom[is_regular]


@np.errstate(all="ignore")
def _batch(
    rows: Rows, request: CovarianceRequest, picks: Array, weights: Array, theta: Array
) -> tuple[Array, Array, Array]:
    """`picks` and `weights` are (groups, rows)."""
    family, size, live = rows.family, theta.shape[1], weights > 0
    has_intercept = size > rows.shape[1]
    A = np.ones((*picks.shape, size))
    A[..., has_intercept:] = rows.matrix.dense_rows(picks.ravel()).reshape(*picks.shape, -1)
    A[~live] = 0.0
    z = (A @ theta[..., None])[..., 0][live] + (0.0 if rows.offset is None else rows.offset[0, picks[live]])
    slopes, curvature = terms = np.zeros((2, *picks.shape))
    terms[:, live] = family.tabulate(z, rows.y[picks[live]])[1:]
    if family.has_variance and not family.is_canonical:
        curvature[live] = family.tabulate(z, family.hypothesis(z))[2]

    centre = A[np.arange(len(A)), weights.argmax(axis=1), None] * (np.arange(size) > 0) * has_intercept
    A -= centre
    information = _grams(A, weights * curvature)
    scale = 1 / np.sqrt(information.diagonal(0, 1, 2))[..., None]
    values, vectors = np.linalg.eigh(np.nan_to_num(information * scale * scale.mT, posinf=0.0, neginf=0.0))
    whitening = (scale * vectors / np.sqrt(values[:, None])).mT
    factor = whitening.copy()
    factor[..., :1] -= whitening @ centre.mT

    count = weights.sum(axis=1) if request.counts_copies else live.sum(axis=1)
    residual = np.where(count > size, count - size, np.nan)
    freedom = residual if family.has_dispersion else np.full(len(A), np.inf)
    if request.clusters is not None:
        sums, clusters = _cluster_sums(
            A * (weights * slopes)[..., None], np.where(live, request.clusters[0, picks], -1)
        )
        freedom, spread = np.where(clusters > 1, clusters - 1.0, np.nan), sums @ whitening.mT @ factor
        matrices, multiple = spread.mT @ spread, clusters / freedom * (count - 1) / residual
    elif request.is_robust:
        meat = _grams(A, np.square(slopes) * (weights if request.counts_copies else np.square(weights)))
        matrices, multiple = factor.mT @ (whitening @ meat @ whitening.mT) @ factor, count / residual
    else:
        pearson = np.where(slopes == 0, 0.0, weights * np.square(slopes) / curvature).sum(axis=1)
        matrices, multiple = factor.mT @ factor, pearson / residual if family.has_dispersion else np.ones(len(A))
    matrices = (matrices + matrices.mT) / 2 * multiple[:, None, None]
    is_regular = (values[:, 0] > 1 / MAX_CONDITION) & (matrices.diagonal(0, 1, 2) >= 0).all(axis=1)
    if family.has_linear_tails:
        curved = np.square(curvature.sum(axis=1)) / np.square(curvature).sum(axis=1)
        is_regular &= curved >= fewest_curved_rows(size, live.sum(axis=1))
    return is_regular, matrices, freedom


def _cluster_sums(gradients: Array, codes: Array) -> tuple[Array, Array]:
    """Each cluster's sum in one of its group's rows, with 0 in the rest, and how many each group has. −1 is no row."""
    order = codes.argsort(axis=1, kind="stable")
    codes, gradients = np.take_along_axis(codes, order, 1), np.take_along_axis(gradients, order[..., None], 1)
    is_first, sums = np.diff(codes, prepend=-2) != 0, np.zeros_like(gradients)
    sums[is_first] = np.add.reduceat(gradients.reshape(codes.size, -1), np.flatnonzero(is_first))
    return sums, np.count_nonzero(is_first & (codes >= 0), axis=1)


def _grams(A: Array, weights: Array) -> Array:
    return (A * weights[..., None]).mT @ A

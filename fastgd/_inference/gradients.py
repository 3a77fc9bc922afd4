"""Sums over the rows of the squares of their gradients, s = slope·[1, x], which statisticians call scores."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, passes

_CLUSTER_SUMS = 1 << 22  # held at a time


@np.errstate(all="ignore")
def pearson(rows: Rows, params: Array) -> float:
    """Σ w·(y − μ)²/variance(μ). That is the squared slope over the expected curvature, whatever the link."""
    family, z = rows.family, passes.live_scores(rows, params)[0][0]
    slopes, information = family.tabulate(z, rows.y)[1], family.tabulate(z, family.hypothesis(z))[2]
    return float(rows.weighted(np.where(slopes == 0, 0.0, np.square(slopes) / information)).sum())


@np.errstate(all="ignore")
def by_row(rows: Rows, params: Array, counts_copies: bool) -> Array:
    """Σ s·sᵀ, by one Gram matrix for each pair of outputs."""
    slopes = _weighted_slopes(rows, passes.live_scores(rows, params)[0], counts_copies)
    blocks = np.zeros(params.shape * 2)
    for first, second in itertools.combinations_with_replacement(range(len(params)), 2):
        for sign in (1, -1):  # since a Gram matrix takes no negative weight. It reads no row whose weight is 0.
            weights = np.maximum(sign * slopes[first] * slopes[second], 0.0)
            if weights.any():
                blocks[first, :, second] += sign * passes.gram(replace(rows, weights=weights))[:-1, :-1]
        blocks[second, :, first] = blocks[first, :, second]
    return blocks.reshape(params.size, -1)


@np.errstate(all="ignore")
def by_whitened_row(rows: Rows, params: Array, counts_copies: bool, whitening: Array) -> Array:
    """Σ (W·s)(W·s)ᵀ, which does not square the features' condition number."""
    total = np.zeros((len(whitening),) * 2)
    for _, gradients in _gradients(rows, rows.live_rows(), params, counts_copies):
        whitened = gradients @ whitening.T
        total += whitened.T @ whitened
    return total


def by_whitened_cluster(data: Dataset, params: Array, clusters: Array, whitening: Array) -> tuple[Array, int]:
    """The same for each cluster's sum of s, and the number of clusters that have any weight."""
    total, count, end = np.zeros((len(whitening),) * 2), 0, clusters.max() + 1
    step = _CLUSTER_SUMS // params.size + 1
    for first in range(0, end, step):
        sums, sizes = data.reduce(_cluster_sums, params, clusters, range(first, min(first + step, end)))
        whitened = sums @ whitening.T
        total += whitened.T @ whitened
        count += int(np.count_nonzero(sizes))
    return total, count


@np.errstate(all="ignore")
def _cluster_sums(rows: Rows, params: Array, clusters: Array, wanted: range) -> tuple[Array, Array]:
    codes = clusters[rows.first_row : rows.first_row + rows.shape[0]] - wanted.start
    picks = np.flatnonzero((codes >= 0) & (codes < len(wanted)) & (rows.weights_or_ones() > 0))
    picks, sums = picks[np.argsort(codes[picks], kind="stable")], np.zeros((len(wanted), params.size))
    # All the copies of a row lie in its cluster, so both kinds of weight just multiply its gradient.
    for some, gradients in _gradients(rows, picks, params, counts_copies=False):
        present, starts = np.unique(codes[some], return_index=True)
        sums[present] += np.add.reduceat(gradients, starts)
    return sums, np.bincount(codes[picks], minlength=len(wanted))


def _gradients(rows: Rows, picks: Array, params: Array, counts_copies: bool) -> Iterator[tuple[Array, Array]]:
    """A few of these rows at a time, with the flat gradient of each."""
    slopes = _weighted_slopes(rows, passes.live_scores(rows, params)[0], counts_copies)
    for part, block in passes.dense_blocks(rows, picks):
        yield picks[part], (slopes[:, None, picks[part]] * block.T).reshape(params.size, -1).T


def _weighted_slopes(rows: Rows, z: Array, counts_copies: bool) -> Array:
    """So that w copies of a row add w·s·sᵀ, and one row of precision w adds w²·s·sᵀ."""
    if counts_copies:
        rows = replace(rows, weights=np.sqrt(rows.weights_or_ones()))
    return rows.weighted(rows.family.slopes(z, rows.y))

"""Sums over the rows of the squares of their gradients, s = slope·[1, x], which statisticians call scores."""

import functools
import itertools
import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fastgd._base.arithmetic import slices
from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, passes
from fastgd._matrices.categorical import Coded

_CLUSTER_SUMS = 1 << 22  # held at a time
_SPARSE_PRODUCTS = 1 << 24  # in a call of SciPy, which Ctrl-C cannot interrupt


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
    slopes = _weighted_slopes(rows, passes.live_scores(rows, params)[0], counts_copies)
    for _, gradients in _gradients(rows, rows.live_rows(), slopes):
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
    codes, count = clusters[rows.first_row : rows.first_row + rows.shape[0]], len(wanted)
    # All the copies of a row lie in its cluster, so both kinds of weight just multiply its gradient.
    slopes = _weighted_slopes(rows, passes.live_scores(rows, params)[0], counts_copies=False)
    is_whole = len(params) == 1 and wanted.start == 0 and codes.max() < count
    columns = rows.matrix.sums_by_label(rows.unpadded_centre(), slopes[0], codes, count) if is_whole else None
    if columns is not None:
        return np.vstack([np.bincount(codes, slopes[0], count), columns]).T, np.bincount(codes, rows.weights, count)
    codes, sums = codes - wanted.start, np.zeros((params.size, count))
    picks = np.flatnonzero((codes >= 0) & (codes < count) & (rows.weights_or_ones() > 0))
    for some, gradients in _gradients(rows, picks, slopes):
        places = codes[some] + count * np.arange(params.size)[:, None]
        np.add.at(sums.ravel(), places.ravel(), gradients.T.ravel())
    return sums.T, np.bincount(codes[picks], minlength=count)


@np.errstate(all="ignore")
def sparse_by_row(rows: Rows, params: Array, counts_copies: bool) -> Any:
    """`by_row` as a sparse matrix, for one output and an X with factors."""
    return functools.reduce(
        operator.add, ((s.T @ s).tocsr() for _, s in _sparse_gradients(rows, params, counts_copies))
    )


@np.errstate(all="ignore")
def sparse_by_cluster(rows: Rows, params: Array, clusters: Array) -> tuple[Any, Array]:
    """Likewise each cluster's sum of s, and its rows that have weight."""
    import scipy.sparse

    codes, count = clusters[rows.first_row : rows.first_row + rows.shape[0]], clusters.max() + 1

    def sums(part: slice, gradients: Any) -> Any:
        m = gradients.shape[0]
        return scipy.sparse.csc_array((np.ones(m), codes[part], np.arange(m + 1)), (count, m)).tocsr() @ gradients

    total = functools.reduce(
        operator.add, itertools.starmap(sums, _sparse_gradients(rows, params, counts_copies=False))
    )
    return total, np.bincount(codes[rows.live_rows()], minlength=count)


def _sparse_gradients(rows: Rows, params: Array, counts_copies: bool) -> Iterator[tuple[slice, Any]]:
    assert isinstance(rows.matrix, Coded)
    [slopes] = _weighted_slopes(rows, passes.live_scores(rows, params)[0], counts_copies)
    for part in slices(rows.shape[0], _SPARSE_PRODUCTS // (rows.elements // rows.shape[0] + 1) ** 2 + 1):
        gradients = rows.matrix.design_rows(rows.unpadded_centre(), part)
        scales = slopes[part].repeat(np.diff(gradients.indptr))
        gradients.data = np.where(scales == 0, 0.0, gradients.data * scales)
        yield part, gradients


def _gradients(rows: Rows, picks: Array, slopes: Array) -> Iterator[tuple[Array, Array]]:
    """A few of these rows at a time, with the flat gradient of each."""
    for part, block in passes.dense_blocks(rows, picks):
        yield picks[part], (slopes[:, None, picks[part]] * block.T).reshape(-1, len(block)).T


def _weighted_slopes(rows: Rows, z: Array, counts_copies: bool) -> Array:
    """So that w copies of a row add w·s·sᵀ, and one row of precision w adds w²·s·sᵀ."""
    if counts_copies:
        rows = replace(rows, weights=np.sqrt(rows.weights_or_ones()))
    return rows.weighted(rows.family.slopes(z, rows.y))

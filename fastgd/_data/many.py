"""Data whose y has many columns: a view of each, and the passes that serve several at once."""

from dataclasses import replace

import numpy as np

from fastgd._data import passes
from fastgd._data.dataset import Dataset, Targets
from fastgd._data.rows import Rows
from fastgd._types import Array


def target(data: Dataset, k: int, is_copied: bool = False) -> Dataset:
    """The same X with column k of y. A copy of that column is worth making only for more than a few passes."""
    view = data.map(_target, k, is_copied)
    view.n_targets, view.targets = 1, Targets(data.targets.total_weight, data.targets.mean[k : k + 1])
    return view


def _target(rows: Rows, k: int, is_copied: bool) -> Rows:
    y, offset = np.asarray(rows.y[k], np.float64, "C" if is_copied else "K"), _offset_of(rows, slice(k, k + 1))
    return replace(rows, y=y, offset=offset if offset is None else np.ascontiguousarray(offset), target_names=None)


def _offset_of(rows: Rows, chosen: Array | slice) -> Array | None:
    return None if rows.offset is None else rows.offset[chosen if len(rows.offset) > 1 else slice(None)]


def offset_moments(rows: Rows) -> Array:
    """Σ w·offset and Σ w·offset², for each target."""
    moments, weights = np.zeros((2, rows.n_targets)), rows.each_weight()
    if rows.offset is not None:
        moments[:] = np.einsum("ki,i", rows.offset, weights), np.einsum("ki,ki,i->k", rows.offset, rows.offset, weights)
    return moments


def cross_products(rows: Rows, levels: Array) -> tuple[Array, Array]:
    """rᵀWA and rᵀWr for each target's residuals, r = y − offset − level."""
    products, squares = np.zeros((len(levels), rows.shape[1] + 1)), np.zeros(len(levels))
    for slab in rows.slabs(len(levels)):
        targets = slab.y if slab.offset is None else slab.y - slab.offset
        residuals = np.subtract(targets, levels[:, None], dtype=np.float64, order="C")
        weighted = slab.weighted(residuals)
        products += passes.transposed(slab, weighted)
        squares += np.vecdot(weighted, residuals)
    return rows.screened(products), squares


def evaluate(rows: Rows, chosen: Array, thetas: Array) -> tuple[Array, Array]:
    """Σ w·loss and its gradient for each of the chosen targets, at its own row of `thetas`."""
    totals, gradients = np.zeros(len(chosen)), np.zeros(thetas.shape)
    for slab in rows.slabs(len(chosen)):
        [z], y = passes.live_scores(replace(slab, offset=_offset_of(slab, chosen)), thetas), slab.y[chosen]
        losses, slopes = (
            slab.weighted(terms.reshape(z.shape)) for terms in rows.family.tabulate(z.ravel(), y.ravel())[:2]
        )
        totals += losses.sum(axis=1)
        gradients += passes.transposed(slab, slopes)
    return totals, rows.screened(gradients)

"""Many models of one output each, on the same X, as the outputs of one pass. They differ in θ, y or their rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastgd._base.arithmetic import even_slices
from fastgd._base.types import Array
from fastgd._data import passes
from fastgd._data.in_memory import Rows
from fastgd._data.targets import offset_of
from fastgd._matrices.kernels import matmul


class Models(NamedTuple):
    targets: Array  # each one's column of y
    folds: Array  # and its row of `counts`
    counts: Array | None = None  # (folds, m): how often each row counts, if not always once

    @classmethod
    def alike(cls, count: int) -> "Models":
        return cls(np.zeros(count, np.intp), np.zeros(count, np.intp))

    def take(self, chosen: Array | slice) -> "Models":
        return Models(self.targets[chosen], self.folds[chosen], self.counts)


def evaluate(rows: Rows, models: Models, thetas: Array, with_gradients: bool = True) -> tuple[Array, Array]:
    """Σ w·loss for each model, at its own row of `thetas`, and its gradient if that is wanted."""
    losses, gradients, weights = np.zeros(len(thetas)), np.zeros(thetas.shape), None
    is_masked = rows.weights is None  # so that each weight is 0 or 1
    if models.counts is not None:
        counts = models.counts[:, rows.first_row : rows.first_row + rows.shape[0]]
        weights, is_masked = np.asarray(rows.weighted(counts), float), is_masked and counts.max() <= 1
    loss = rows.family.handle(rows.family.block(weighted=not is_masked))
    for part in even_slices(len(thetas), matmul.OUTPUTS):
        own = models.take(part)
        targets, which = np.unique(own.targets, return_inverse=True)
        for slab in rows.slabs(len(targets)):  # since the columns of y are copied
            y = slab.y if slab.y.ndim == 1 else slab.y[targets]
            offset = None if slab.offset is None else offset_of(slab, own.targets)
            data = passes.data_of(slab, loss, y, slab.weights if weights is None else weights, offset)
            data.models = np.column_stack([which, own.folds]).astype(np.intp, copy=False)
            plan, count = passes.blocked_plan(slab, passes.room_for(len(which)))
            plan = replace(plan, stream=0, add_gradient=plan.add_gradient * with_gradients)
            gradients[part] += passes.run(slab, data, plan, count, thetas[part])[1]
            losses[part] += plan.sums[0, : len(which), -1]
    return losses, rows.check_finite(gradients)

"""Intervals for a model's predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastgd._base.columns import Order
from fastgd._base.types import Array
from fastgd._checks import kinds
from fastgd._data import Rows
from fastgd._inference.score_variance import ScoreVariance
from fastgd._results.predict import Predictor, by_row


@dataclass
class Intervals:
    """The fields have an entry for each target."""

    variances: Sequence[ScoreVariance]
    noise: Array  # the variance of y itself, or 0 for the interval of its mean
    quantiles: Array

    def of(self, predictor: Predictor, X: Any, offset: Any, unseen: str) -> tuple[Any, Any]:
        if kinds.is_lazy(X):
            lower, upper = (predictor.over_rows(partial(self._ends, end), X, offset, unseen) for end in (0, 1))
        else:
            lower, upper = predictor.over_rows(partial(self._ends, slice(None)), X, offset, unseen)
        return lower, upper

    def _ends(self, end: int | slice, rows: Rows, order: Order, z: Array) -> Array:
        variances = np.array([variance(rows.matrix, order) for variance in self.variances])
        reach = self.quantiles[:, None] * np.sqrt(variances + self.noise[:, None])
        first, second = (by_row(rows.family.hypothesis(z + sign * reach)) for sign in (-1, 1))
        ends = np.array([np.minimum(first, second), np.maximum(first, second)])  # a user's hypothesis may fall
        return np.where(by_row(np.isnan(reach)), np.nan, ends)[end]

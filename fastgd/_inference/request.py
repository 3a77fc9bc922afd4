"""Which covariance is wanted. All of it is checked before the fit, which may be long."""

from typing import Any, NamedTuple, Self

import numpy as np

from fastgd._base.types import Array
from fastgd._checks import grouping, options
from fastgd._data import Dataset, Rows
from fastgd._data.passes import MAX_FEATURES
from fastgd._solver.problem import Specification


class CovarianceRequest(NamedTuple):
    is_robust: bool
    counts_copies: bool  # whether a weight stands for that many rows, or for one row's precision
    clusters: Array | None  # each row's cluster, numbered from 0

    @classmethod
    def of(cls, data: Dataset, spec: Specification, covariance: Any, clusters: Any, weight_type: Any) -> Self | None:
        if covariance is None:
            if clusters is not None or weight_type is not None:
                name = "weight_type" if clusters is None else "clusters"
                raise ValueError(f"{name} affects only the standard errors: pass covariance='robust', or leave it out")
            return None
        is_robust = options.choice("covariance", covariance, ("model", "robust")) == "robust"
        if spec.is_penalised or spec.bounds:
            raise ValueError("covariance does not hold under a penalty or bounds: leave out l1, l2 and bounds")
        if not (is_robust or data.family.has_variance):
            raise ValueError(
                f"covariance='model' needs a model of y's variance, and the {data.family.name} loss has none: "
                "use covariance='robust'"
            )
        if not is_robust and clusters is not None:
            raise ValueError("clusters needs covariance='robust', since 'model' takes the rows to be independent")
        if (size := data.shape[1] * (data.outputs if data.family.is_coupled else 1)) > MAX_FEATURES:
            raise ValueError(f"covariance takes at most {MAX_FEATURES:,} coefficients, not {size:,}: drop some columns")

        if weight_type is not None:
            options.choice("weight_type", weight_type, ("frequency", "precision"))
        elif data.reduce(_has_weights):
            raise ValueError(
                "covariance with sample_weight needs weight_type: 'frequency' if a weight counts copies of its row, "
                "or 'precision' if it divides the row's variance"
            )
        if clusters is not None:
            clusters = grouping.factorise("clusters", clusters, data.shape[0])[1]
        return cls(is_robust, weight_type == "frequency", clusters)

    def for_rows(self, picks: Array) -> Self:
        if self.clusters is None:
            return self
        return self._replace(clusters=np.unique(self.clusters[picks], return_inverse=True)[1])

    @property
    def kind(self) -> str:
        return "clustered" if self.clusters is not None else "robust" if self.is_robust else "model"


def _has_weights(rows: Rows) -> bool:
    return rows.weights is not None

"""Which covariance is wanted. All of it is checked before the fit, which may be long."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fastgd._base.types import Array
from fastgd._checks import grouping, kinds, options
from fastgd._checks.labels import as_labels
from fastgd._data import Dataset, Rows
from fastgd._data.passes import MAX_FEATURES
from fastgd._solver.problem import Specification


class CovarianceRequest(NamedTuple):
    is_robust: bool
    counts_copies: bool  # whether a weight stands for that many rows, or for one row's precision
    clusters: Array | None  # (1, m): each row's cluster, numbered from 0. Or (3, m): two ways, and their combinations.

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
            clusters = _read_clusters(clusters, data.shape[0])
        return cls(is_robust, weight_type == "frequency", clusters)

    def for_rows(self, picks: Array) -> Self:
        if self.clusters is None:
            return self
        return self._replace(
            clusters=np.array([np.unique(each[picks], return_inverse=True)[1] for each in self.clusters])
        )

    @property
    def clusterings(self) -> Array:
        """The user's own."""
        return np.empty((0, 0), np.intp) if self.clusters is None else self.clusters[:2]

    @property
    def signs(self) -> tuple[int, ...]:
        """With which the sums by each row of `clusters` go into the sandwich."""
        return (1,) if len(self.clusterings) == 1 else (1, 1, -1)

    def correction(self, data: Dataset, pearson: float, rank: int, clusters: Sequence[int]) -> tuple[float, float]:
        """What multiplies H⁻¹ or the sandwich, and the tests' degrees of freedom. `clusters` are their numbers."""
        rows = data.targets.total_weight if self.counts_copies else float(data.targets.rows)
        residual = rows - rank if rows > rank else math.nan  # no residual degrees of freedom
        if clusters:
            spare = min(clusters) - 1.0 or math.nan
            return min(clusters) / spare * (rows - 1) / residual, spare
        if not data.family.has_dispersion:
            return rows / residual if self.is_robust else 1.0, math.inf
        return (rows if self.is_robust else pearson) / residual, residual

    @property
    def kind(self) -> str:
        return "clustered" if self.clusters is not None else "robust" if self.is_robust else "model"


def _read_clusters(value: Any, m: int) -> Array:
    if isinstance(value, str | dict):
        raise ValueError(f"clusters takes the labels themselves, as in X['firm'], not a {type(value).__name__}")
    shape = getattr(value, "shape", None) or (np.shape(as_labels(value)) if isinstance(value, list | tuple) else ())
    if len(shape) != 2 or shape[1] < 2 or kinds.is_lazy(value):
        return grouping.factorise("clusters", value, m)[1][None]
    if shape[1] > 2:
        raise ValueError(f"clusters must have one or two columns, with a row for each sample, but its shape is {shape}")
    (_, first), (labels, second) = (grouping.factorise("clusters", each, m) for each in _columns_of(value))
    return np.array([first, second, grouping.factorise("clusters", first * len(labels) + second, m)[1]])


def _columns_of(table: Any) -> Iterable[Any]:
    """Each keeps its own type."""
    if isinstance(table, list | tuple):
        return map(list, zip(*table, strict=True))
    if kinds.is_instance(table, "pandas", "DataFrame"):
        return (column for _, column in table.items())
    if kinds.is_instance(table, "polars", "DataFrame"):
        return table.iter_columns()
    return table.columns if kinds.is_instance(table, "pyarrow", "Table", "RecordBatch") else table.T


def _has_weights(rows: Rows) -> bool:
    return rows.weights is not None

"""A fitted model's predictions."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastgd._base.columns import Categories, Coding, Names, spans
from fastgd._base.types import Array
from fastgd._checks import arrays, grouping, kinds, options
from fastgd._data import Rows, paired, passes
from fastgd._data.in_memory import as_matrix
from fastgd._losses import AnyLoss, Family, family_of

_FEW_PRODUCTS = 4096  # multiplications up to which NumPy is used instead of a compiled pass


@dataclass
class Predictor:
    coef: Array  # (n,), or (outputs, n)
    intercept: Any
    loss: AnyLoss = "squared"  # whose hypothesis is the score itself
    names: Names = None
    n_threads: int | None = None
    categories: Categories = field(default_factory=dict)

    def __call__(self, X: Any, offset: Any = None, unseen: str = "raise") -> Any:
        coding = Coding(self.categories, options.choice("unseen", unseen, ("raise", "zero")) == "raise", self.names)
        self._check_classes(offset)
        if self.categories and (kinds.is_plain(X) or kinds.is_sparse(X) or kinds.is_dask(X)):
            raise TypeError(f"the model has categorical columns, so X must be a data frame with {self.names!s:.300}")
        if offset is not None and not kinds.is_dask_frame(X):
            X, offset = paired(X=X, offset=offset)
        if (z := self._few_scores(X)) is not None:
            return _predictions(family_of(self.loss), z, offset)
        if kinds.is_dask_frame(X):
            return self._predict_partitions(coding, X, offset)
        if not kinds.is_dask(X):
            return self._predict_rows(coding, X, offset, 0)
        from fastgd._data.dask.chunked import map_rows

        self._check_width(arrays.matrix_shape(X.shape)[1])
        predict = functools.partial(replace(self, n_threads=1)._predict_rows, coding)
        return map_rows(predict, X, offset, len(np.atleast_2d(self.coef)), family_of(self.loss).is_coupled)

    def _predict_partitions(self, coding: Coding, X: Any, offset: Any) -> Any:
        """Returns a Dask series or frame: an array would lose its alignment with the rows in a shuffle."""
        from fastgd._data.dask import pairing, partitioned

        if not (kinds.is_dask_frame(offset) or np.ndim(offset) == 0):
            raise TypeError(
                "with a Dask frame, offset must be a number or come from the same table: assign it a column"
            )
        if kinds.is_dask_frame(offset):
            pairing.refuse_unpaired(dict(X=X, offset=offset))
        predict = functools.partial(replace(self, n_threads=1)._predict_rows, coding)
        return partitioned.map_rows(predict, np.empty((0, *self.coef.shape[:-1])), X, offset, 0)

    def _predict_rows(self, coding: Coding, X: Any, offset: Any, first_row: int) -> Array:
        rows = Rows(*as_matrix(X, None, coding, first_row), family_of(self.loss), self.n_threads, first_row=first_row)
        coef = np.atleast_2d(self.coef)[:, self._column_order(rows)]
        z = passes.scores(rows, np.column_stack([np.atleast_1d(self.intercept), coef]))[0]
        return _predictions(rows.family, z, offset, first_row)

    def by_group(self, X: Any, offset: Any, theta: Array, fitted: Array, groups: Any) -> Array:
        """Predict each row with its group's θ. `theta` has one entry for each label in `fitted`."""
        self._check_classes(offset)
        rows = Rows(*as_matrix(X, coding=Coding({}, names=self.names)), family_of(self.loss))
        rows.refuse_non_finite()
        m, theta = rows.shape[0], theta.reshape(len(theta), -1, theta.shape[-1])
        labels, codes = grouping.factorise("groups", groups, m)
        if fitted.dtype.kind != "M":  # NumPy's times may be zoned ones, held in UTC
            labels = grouping.with_zone(labels, groups)
        try:
            owners = np.array([grouping.place_of(fitted, label) for label in grouping.as_keys(labels)])[codes]
        except KeyError as error:
            raise ValueError(f"no model was fitted for the group {error}") from None
        theta = theta[..., np.r_[0, np.arange(1, theta.shape[-1])[self._column_order(rows)]]]
        z = np.empty((theta.shape[1], m))
        for part, block in passes.dense_blocks(rows, np.arange(m)):
            z[:, part] = np.einsum("ij,ikj->ki", block, theta[owners[part]])
        return _predictions(rows.family, z, offset)

    def _few_scores(self, X: Any) -> Array | None:
        """Scores for a small NumPy array, where setting up a pass would dominate. None means use a pass."""
        coef = self.coef
        if type(X) is not np.ndarray or X.dtype.char not in "df" or X.shape[1:] != coef.shape[-1:]:
            return None
        if not 0 < len(X) * coef.size <= _FEW_PRODUCTS:
            return None
        z = (np.einsum("ij,kj->ik", X, coef.reshape(-1, X.shape[1])) + self.intercept).T
        return z if np.isfinite(z).all() else None

    def _column_order(self, rows: Rows) -> list[int] | slice:
        """Which coefficient belongs to each column of X. Permuting the coefficients avoids a copy of X."""
        if rows.names is None or self.names is None:
            self._check_width(rows.shape[1])
            return slice(None)
        if rows.names == self.names:
            return slice(None)
        fitted = spans(self.names, self.categories)
        return [j for name in rows.names for j in fitted[name]]

    def _check_classes(self, offset: Any) -> None:
        if offset is not None and self.loss == "softmax":
            arrays.check_offset_order(offset, list(range(len(self.coef))))

    def _check_width(self, n: int) -> None:
        fitted = self.coef.shape[-1]
        if n != fitted:
            hint = f": for a single sample, pass shape (1, {fitted})" if n == 1 else ""
            raise ValueError(f"X has {n} features, but the model was fitted with {fitted}{hint}")


@np.errstate(over="ignore")
def _predictions(family: Family, z: Array, offset: Any, first_row: int = 0) -> Array:
    if offset is not None:
        z += arrays.as_offset(offset, z.shape[1], len(z), family.is_coupled, first_row)
    predictions = family.hypothesis(z)
    return predictions[0] if len(z) == 1 else np.ascontiguousarray(predictions.T)

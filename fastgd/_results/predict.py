"""A fitted model's predictions. They use no compiled code, so a process that only serves never waits for any."""

import functools
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastgd._base.arithmetic import even_slices, slices
from fastgd._base.columns import Absorbed, Categories, Coding, Effects, Names, spans
from fastgd._base.types import Array
from fastgd._checks import arrays, grouping, kinds, options
from fastgd._data import Rows, paired, passes
from fastgd._data.in_memory import as_matrix
from fastgd._jit.blas import blas_threads
from fastgd._losses import AnyLoss, Family, family_of

_BLOCK_VALUES = 1 << 17  # of X and of the scores, which then stay in cache. Blocks do not depend on the threads.
_FEW_VALUES = 4096
_THREADED_BLOCKS = 6  # with fewer, starting threads costs more than they save


@dataclass
class Predictor:
    coef: Array  # (n,), or (outputs, n)
    intercept: Any
    loss: AnyLoss = "squared"  # whose hypothesis is the score itself
    names: Names = None
    n_threads: int | None = None
    categories: Categories = field(default_factory=dict)
    absorbed: Absorbed | None = None
    effects: Effects | None = None

    def __call__(self, X: Any, offset: Any = None, unseen: str = "raise") -> Any:
        refuses_unseen = options.choice("unseen", unseen, ("raise", "zero")) == "raise"
        self._check_classes(offset)
        if (self.categories or self.absorbed) and (kinds.is_plain(X) or kinds.is_sparse(X) or kinds.is_dask(X)):
            names = (*(self.names or ()), *dict.fromkeys(name for each in self.absorbed or () for name in each))
            raise TypeError(f"the model has categorical columns, so X must be a data frame with {names!s:.300}")
        if offset is not None and not kinds.is_dask_frame(X):
            X, offset = paired(X=X, offset=offset)
        if (predictions := self._predict_few(X, offset)) is not None:
            return predictions
        coding = Coding(self.categories, refuses_unseen, self.names)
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

    @np.errstate(over="ignore")
    def _predict_rows(self, coding: Coding, X: Any, offset: Any, first_row: int) -> Array:
        if self.absorbed and self.effects:
            from fastgd._data import absorbed  # deferred: imports Narwhals

            X, effects = absorbed.look_up(X, self.absorbed, self.effects, coding.refuses_unseen, first_row)
            offset = (
                effects if offset is None else effects + arrays.as_offset(offset, len(effects), 1, False, first_row)[0]
            )
        rows = Rows(*as_matrix(X, None, coding, first_row), family_of(self.loss), self.n_threads, first_row=first_row)
        z = _scores(rows, np.atleast_2d(np.asarray(self.coef, float))[:, self._column_order(rows)], self.intercept)
        return _predictions(rows.family, rows.check_finite(z), offset, first_row)

    @np.errstate(over="ignore")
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

    @np.errstate(all="ignore")
    def _predict_few(self, X: Any, offset: Any) -> Array | None:
        """For a small array or one sparse row, where checks would take most of the time. None if it needs them."""
        coef = self.coef if self.coef.ndim == 2 else self.coef[None]
        if type(X) is np.ndarray:
            if X.dtype.char not in "df" or X.shape[1:] != coef.shape[1:] or not 0 < X.size <= _FEW_VALUES:
                return None
            z = np.asarray(X, float) @ coef.T
        elif (entries := _entries_of_row(X, coef.shape[1])) is not None:
            z = (coef[:, entries[0]] @ entries[1])[None]
        else:
            return None
        z += self.intercept
        return _predictions(family_of(self.loss), z.T, offset) if math.isfinite(np.add.reduce(z, None)) else None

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


def _entries_of_row(X: Any, n: int) -> tuple[Array, Array] | None:
    """The columns and the values, if X is one well-formed CSR row of floats."""
    if not (kinds.is_sparse(X) and X.format == "csr" and X.shape == (1, n)):
        return None
    columns, values = X.indices, X.data
    if values.dtype.char not in "df" or columns.dtype.kind != "i" or X.indptr.tolist() != [0, len(values)]:
        return None
    is_sound = columns.shape == values.shape and np.maximum.reduce(columns.astype(np.uintp), initial=0) < n
    return (columns, values) if is_sound else None


def _scores(rows: Rows, coef: Array, intercept: Any) -> Array:
    m, z = rows.shape[0], np.empty((len(coef), rows.shape[0]))
    blocks = list(slices(m, max(_BLOCK_VALUES * m // (rows.elements + z.size), 4 * len(coef), 16)))

    @np.errstate(all="ignore")  # which the pool's threads do not inherit
    def score(some: list[slice]) -> None:
        for block in some:
            np.add(rows.matrix.product(coef, block), np.reshape(intercept, (-1, 1)), out=z[:, block])

    if len(blocks) < _THREADED_BLOCKS:
        score(blocks)
        return z
    count = passes.thread_count(rows)
    own, *others = (blocks[share] for share in even_slices(len(blocks), -(-len(blocks) // count)))
    with blas_threads(1), ThreadPoolExecutor(count) as pool:
        pending = pool.map(score, others)
        score(own)
        list(pending)
    return z


def _predictions(family: Family, z: Array, offset: Any, first_row: int = 0) -> Array:
    if offset is not None:
        z += arrays.as_offset(offset, z.shape[1], len(z), family.is_coupled, first_row)
    predictions = family.hypothesis(z)
    return predictions[0] if len(z) == 1 else np.ascontiguousarray(predictions.T)

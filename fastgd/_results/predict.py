"""A fitted model's predictions. They use no compiled code, so a process that only serves never waits for any."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastgd._base.arithmetic import even_slices, slices
from fastgd._base.columns import Absorbed, Categories, Coding, Effects, Names, Order, spans
from fastgd._base.types import Array
from fastgd._checks import arrays, grouping, kinds, options
from fastgd._data import Rows, has_no_columns, paired, passes, stand_in
from fastgd._data.formula import Formula
from fastgd._data.in_memory import as_matrix
from fastgd._jit.blas import blas_threads
from fastgd._losses import AnyLoss, Family, family_of

_BLOCK_VALUES = 1 << 17  # of X and of the scores, which then stay in cache. Blocks do not depend on the threads.
_FEW_VALUES = 4096
_THREADED_BLOCKS = 6  # with fewer, starting threads costs more than they save
_UNSEEN = ("raise", "zero")

# Takes some rows, their `Order` and their scores. Returns an answer for each row.
Finish = Callable[[Rows, Order, Array], Array]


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
    formula: Formula | None = None

    def __call__(self, X: Any, offset: Any = None, unseen: str = "raise") -> Any:
        if not (self.categories or self.absorbed or self.formula or kinds.is_lazy(offset)):
            options.choice("unseen", unseen, _UNSEEN)
            self.check_classes(offset)
            if (predictions := self._predict_few(X, offset)) is not None:
                return predictions
        return self.over_rows(_hypothesis, X, offset, unseen)

    def over_rows(self, finish: Finish, X: Any, offset: Any, unseen: str) -> Any:
        """What `finish` makes of the scores. It is lazy if X is."""
        coding = Coding(self.categories, options.choice("unseen", unseen, _UNSEEN) == "raise", self.names)
        self.check_classes(offset)
        X = self._checked(X)
        if offset is not None and not kinds.is_dask_frame(X):
            X, offset = paired(X=X, offset=offset)
        if not kinds.is_lazy(X):
            return self._finish_rows(finish, coding, X, offset, 0)
        of_part = functools.partial(replace(self, n_threads=1)._finish_rows, finish, coding)
        if kinds.is_dask_frame(X):
            return self._over_partitions(of_part, X, offset)
        from fastgd._data.dask.chunked import map_rows

        self._check_width(arrays.matrix_shape(X.shape)[1])
        return map_rows(of_part, X, offset, len(np.atleast_2d(self.coef)), family_of(self.loss).is_coupled)

    def _checked(self, X: Any) -> Any:
        """X itself, or a null model's stand-in for it."""
        if kinds.is_plain(X) or kinds.is_sparse(X) or kinds.is_dask(X):
            absorbed = dict.fromkeys(name for each in self.absorbed or () for name in each)
            names = (*(self.formula.columns if self.formula else self.names or ()), *absorbed)
            if self.formula or self.categories or absorbed:
                reason = "a formula" if self.formula else "categorical columns"
                raise TypeError(f"the model has {reason}, so X must be a data frame with {names!s:.300}")
        if self.formula or self.coef.size:
            return X
        if not has_no_columns(X):
            raise ValueError("this is a null model, so X must have no columns: pass X[:, :0], or frame[[]]")
        return stand_in(X)

    def _over_partitions(self, of_part: Callable[..., Array], X: Any, offset: Any) -> Any:
        """Returns a Dask series or frame: an array would lose its alignment with the rows in a shuffle."""
        from fastgd._data.dask import pairing, partitioned

        if not (kinds.is_dask_frame(offset) or np.ndim(offset) == 0):
            raise TypeError(
                "with a Dask frame, offset must be a number or come from the same table: assign it a column"
            )
        if kinds.is_dask_frame(offset):
            pairing.refuse_unpaired(dict(X=X, offset=offset))
        return partitioned.map_rows(of_part, np.empty((0, *self.coef.shape[:-1])), X, offset, 0)

    @np.errstate(over="ignore")
    def _finish_rows(self, finish: Finish, coding: Coding, X: Any, offset: Any, first_row: int) -> Array:
        X = self.formula.encode(X, coding.refuses_unseen, first_row) if self.formula else X
        if self.absorbed and self.effects:
            from fastgd._data import absorbed  # deferred: imports Narwhals

            X, effects = absorbed.look_up(X, self.absorbed, self.effects, coding.refuses_unseen, first_row)
            if offset is not None:
                effects += arrays.as_offset(offset, len(effects), 1, False, first_row)[0]
            offset = effects
        X = stand_in(X) if self.formula and has_no_columns(X) else X
        rows = Rows(*as_matrix(X, None, coding, first_row), family_of(self.loss), self.n_threads, first_row=first_row)
        coef, order = np.atleast_2d(np.asarray(self.coef, float)), self._column_order(rows)
        z = rows.check_finite(_scores(rows, coef[:, order] if coef.size else np.zeros((len(coef), 1)), self.intercept))
        return finish(rows, order, _with_offset(rows.family, z, offset, first_row))

    @np.errstate(over="ignore")
    def by_group(self, X: Any, offset: Any, theta: Array, fitted: Array, groups: Any, has_level: Array | None) -> Array:
        """Predict each row with its group's θ. `theta` and `has_level` have one entry for each label in `fitted`."""
        self.check_classes(offset)
        rows = Rows(
            *as_matrix(self._checked(X), coding=Coding(self.categories, names=self.names)), family_of(self.loss)
        )
        rows.refuse_non_finite()
        m, theta = rows.shape[0], theta.reshape(len(theta), -1, theta.shape[-1])
        labels, codes = grouping.factorise("groups", groups, m)
        if fitted.dtype.kind != "M":  # NumPy's times may be zoned ones, held in UTC
            labels = grouping.with_zone(labels, groups)
        try:
            owners = np.array([grouping.place_of(fitted, label) for label in grouping.as_keys(labels)])[codes]
        except KeyError as error:
            raise ValueError(f"no model was fitted for the group {error}") from None
        order = np.arange(theta.shape[-1] - 1)[self._column_order(rows)]
        theta, z, levels = theta[..., np.r_[0, order + 1]], np.empty((theta.shape[1], m)), np.zeros(m)
        for part, block in passes.dense_blocks(rows, np.arange(m)):
            z[:, part] = np.einsum("ij,ikj->ki", block[:, : theta.shape[-1]], theta[owners[part]])
            if has_level is not None:
                levels[part] = np.vecdot(block[:, 1:], has_level[owners[part, None], order])
        if (is_unseen := levels < len(self.categories)).any():
            raise ValueError(
                f"X has a level at row {is_unseen.argmax()} that its group's fit never saw: recode it, or give it a "
                "coefficient of 0 with results[group].predict(X, unseen='zero')"
            )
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

    def _column_order(self, rows: Rows) -> Order:
        """Which coefficient belongs to each column of X. Permuting the coefficients avoids a copy of X."""
        if rows.names is None or self.names is None:
            self._check_width(rows.shape[1])
            return slice(None)
        if rows.names == self.names:
            return slice(None)
        fitted = spans(self.names, self.categories)
        return [j for name in rows.names for j in fitted[name]]

    def check_classes(self, offset: Any) -> None:
        if offset is not None and self.loss == "softmax":
            arrays.check_offset_order(offset, list(range(len(self.coef))))

    def _check_width(self, n: int) -> None:
        fitted = self.coef.shape[-1]
        if n != max(fitted, 1):  # a null model has a stand-in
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


def _with_offset(family: Family, z: Array, offset: Any, first_row: int = 0) -> Array:
    if offset is not None:
        z += arrays.as_offset(offset, z.shape[1], len(z), family.is_coupled, first_row)
    return z


def _predictions(family: Family, z: Array, offset: Any) -> Array:
    return by_row(family.hypothesis(_with_offset(family, z, offset)))


def _hypothesis(rows: Rows, order: Order, z: Array) -> Array:
    return by_row(rows.family.hypothesis(z))


def by_row(values: Array) -> Array:
    """As users see them, from (outputs, rows)."""
    return values[0] if len(values) == 1 else np.ascontiguousarray(values.T)

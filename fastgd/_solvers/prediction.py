"""A fitted model's predictions."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgd._data import Rows, arrays, passes
from fastgd._data.arrays import Names
from fastgd._data.rows import as_matrix
from fastgd._kernels.jit import Array
from fastgd._losses import Loss, family_of


@dataclass(frozen=True)
class Predictor:
    coef: Array  # (n,), or (outputs, n)
    intercept: Any
    loss: str | Loss = "squared"  # whose hypothesis is the score itself
    names: Names = None
    n_threads: int | None = None

    def __call__(self, X: Any, offset: Any = None) -> Any:
        if not arrays.is_dask(X):
            return self._predict_rows(X, offset, 0)
        from fastgd._data.chunked import map_rows

        self._check_width(arrays.matrix_shape(X.shape)[1])
        return map_rows(replace(self, n_threads=1)._predict_rows, X, offset, len(np.atleast_2d(self.coef)))

    def _predict_rows(self, X: Any, offset: Any, first_row: int) -> Array:
        rows = Rows(*as_matrix(X), family_of(self.loss), self.n_threads, first_row=first_row)
        coef = np.atleast_2d(self.coef)[:, self._column_order(rows)]
        if offset is not None:
            rows.offset = arrays.as_offset(offset, rows.shape[0], len(coef), first_row)
        scores = passes.scores(rows, np.column_stack([np.atleast_1d(self.intercept), coef]))[0]
        with np.errstate(over="ignore"):
            predictions = rows.family.hypothesis(scores)
        return predictions[0] if len(coef) == 1 else np.ascontiguousarray(predictions.T)

    def _column_order(self, rows: Rows) -> list[int] | slice:
        """Which coefficient belongs to each column of X. Moving the coefficients spares a copy of X."""
        if rows.names is None or self.names is None:
            self._check_width(rows.shape[1])
            return slice(None)
        fitted: dict[Hashable, int] = {name: j for j, name in enumerate(self.names)}
        given = set(rows.names)
        missing, extra = (
            [name for name in fitted if name not in given],
            [name for name in rows.names if name not in fitted],
        )
        if missing or extra:
            faults = [f"{kind} {names}" for kind, names in (("lacks", missing), ("has the extra", extra)) if names]
            raise ValueError(f"X must have exactly the fitted columns, but it {' and '.join(faults)}")
        return [fitted[name] for name in rows.names]

    def _check_width(self, n: int) -> None:
        fitted = self.coef.shape[-1]
        if n != fitted:
            hint = f": for a single sample, pass shape (1, {fitted})" if n == 1 else ""
            raise ValueError(f"X has {n} features, but the model was fitted with {fitted}{hint}")

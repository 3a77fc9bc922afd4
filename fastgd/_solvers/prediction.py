"""`Result.predict`."""

from typing import Any

import numpy as np

from fastgd._data import Rows, arrays
from fastgd._kernels.jit import Array
from fastgd._losses import family_of
from fastgd._result import Result


def predict(result: Result, X: Any, offset: Any) -> Any:
    if offset is None and result.had_offset:
        raise ValueError("this model was fitted with an offset, so predict needs one: pass offset=0 for rates")
    if arrays.is_dask(X):
        from fastgd._data.chunked import map_rows

        _check_width(result, X.shape[1] if X.ndim > 1 else 1)
        return map_rows(_predict_rows, result, X, offset, len(np.atleast_2d(result.theta)))
    return _predict_rows(result, X, offset, 0, None)


def _predict_rows(result: Result, X: Any, offset: Any, first_row: int, n_threads: int | None) -> Array:
    rows = Rows(X, family_of(result.loss), n_threads)
    rows.first_row = first_row
    coef = np.atleast_2d(result.coef)[:, _column_order(result, rows)]
    if offset is not None:
        rows.offset = arrays.as_offset(offset, rows.shape[0], len(coef), first_row)
    scores = rows.scores(np.column_stack([np.atleast_1d(result.intercept), coef]))[0]
    with np.errstate(over="ignore"):
        predictions = rows.family.hypothesis(scores)
    return predictions[0] if result.theta.ndim == 1 else np.ascontiguousarray(predictions.T)


def _column_order(result: Result, rows: Rows) -> list[int] | slice:
    """Which coefficient belongs to each column of X. Moving the coefficients spares a copy of X."""
    if rows.names is None or result.feature_names is None:
        _check_width(result, rows.shape[1])
        return slice(None)
    fitted, given = {name: j for j, name in enumerate(result.feature_names)}, set(rows.names)
    missing, extra = [name for name in fitted if name not in given], [name for name in rows.names if name not in fitted]
    if missing or extra:
        faults = [f"{kind} {names}" for kind, names in (("lacks", missing), ("has the extra", extra)) if names]
        raise ValueError(f"X must have exactly the fitted columns, but it {' and '.join(faults)}")
    return [fitted[name] for name in rows.names]


def _check_width(result: Result, n: int) -> None:
    fitted = result.coef.shape[-1]
    if n != fitted:
        hint = f": for a single sample, pass shape (1, {fitted})" if n == 1 else ""
        raise ValueError(f"X has {n} features, but the model was fitted with {fitted}{hint}")

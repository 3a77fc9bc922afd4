"""Input validation: user data is checked once, here, and becomes a `Dataset`."""

from typing import Any

import numpy as np

from fastgd._base.columns import Categories
from fastgd._checks import arrays, kinds, options
from fastgd._checks.labels import names_along
from fastgd._data.dataset import Dataset
from fastgd._data.in_memory import Rows, as_matrix
from fastgd._data.targets import totals
from fastgd._losses import family_of


def paired(**values: Any) -> tuple[Any, ...]:
    """The values, with their rows in one fixed order. Only a Dask shuffle makes that an issue."""
    if not any(map(kinds.is_lazy, values.values())):
        return tuple(values.values())
    from fastgd._data.dask import pairing

    return pairing.paired(values)


def computed(value: Any) -> Any:
    """In memory. Dask can lose a task if it fuses an array that was made from a frame's partitions."""
    return value.compute(optimize_graph=False) if kinds.is_lazy(value) else value


def categories_of(X: Any, sample_weight: Any = None) -> Categories:
    """The levels that a fit would find. The arguments must be `paired`."""
    if kinds.is_dask_frame(X):
        from fastgd._data.dask.chunked import categories_of

        return categories_of(X, sample_weight)
    return {} if kinds.is_plain(X) or kinds.is_dask(X) else as_matrix(X, sample_weight)[0].categories


def has_no_columns(X: Any) -> bool:
    return getattr(X._meta if kinds.is_dask_frame(X) else X, "shape", ())[1:] == (0,)


def stand_in(X: Any) -> Any:
    """A column of zeros, for an X that has none. It is lazy if X is."""
    if kinds.is_dask_frame(X):
        return X.assign(zero=0.0)
    return X.sum(axis=1, dtype=float) if kinds.is_dask(X) else np.zeros(X.shape[0])


def load(
    X: Any,
    y: Any,
    loss: Any,
    sample_weight: Any = None,
    offset: Any = None,
    n_threads: Any = None,
    *,
    many: bool = False,
    allows_null: bool = False,
) -> Dataset:
    """Check everything but the values in X, which is scanned only if a pass gives a non-finite result.

    With `many`, y may have several columns. With `allows_null`, X may have none.
    """
    family = family_of(loss)
    n_threads = None if n_threads is None else options.integer("n_threads", n_threads, least=1)
    data: Dataset
    if has_lazy := any(map(kinds.is_lazy, (X, y, sample_weight, offset))):
        X, y, sample_weight, offset = paired(X=X, y=y, sample_weight=sample_weight, offset=offset)
    is_null = allows_null and has_no_columns(X)
    X = stand_in(X) if is_null else X
    if has_lazy and kinds.is_lazy(X):
        from fastgd._data.dask.chunked import Chunked

        data = Chunked(X, y, sample_weight, offset, family, n_threads)
    else:
        if has_lazy:
            y, sample_weight, offset = (computed(v) if kinds.is_dask(v) else v for v in (y, sample_weight, offset))
        data = Rows.of(X, y, sample_weight, offset, family, n_threads)
    if data.n_targets > 1 and (family.is_coupled or not many):
        if family.is_coupled:
            remedy = "softmax takes each row's class as an integer, and loss='logistic' fits a model to each column"
        else:
            remedy = "pass one at a time, or use fit, normal_equation or GLMRegressor, which fit a model to each"
        raise ValueError(f"y must have one value for each sample here, but has {data.n_targets} columns: {remedy}")
    if is_null:
        data.has_features, data.names = False, None
    data.targets = totals(data)
    data.bind_offset(len(data.targets.mean))
    if offset is not None and len(data.targets.mean) > 1:
        arrays.check_offset_order(offset, list(range(data.outputs)) if family.is_coupled else names_along(y))
    return data

"""Type tests for user input that do not import the type's library."""

import numbers
import sys
from typing import Any

import numpy as np


def is_instance(value: Any, module: str, *names: str) -> bool:
    """`isinstance` without importing: if a module is not loaded, no instance of its classes exists."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name, ()) for name in names))


def is_dask(value: Any) -> bool:
    return type(value) is not np.ndarray and is_instance(value, "dask.array", "Array")


def is_sparse(value: Any) -> bool:
    return type(value) is not np.ndarray and is_instance(value, "scipy.sparse", "sparray", "spmatrix")


def is_dask_frame(value: Any) -> bool:
    return type(value) is not np.ndarray and is_instance(value, "dask.dataframe", "DataFrame", "Series")


def is_lazy(value: Any) -> bool:
    return value is not None and type(value) is not np.ndarray and (is_dask(value) or is_dask_frame(value))


def is_plain(value: Any) -> bool:
    """Whether it is certainly not a data frame, which can be decided without importing Narwhals."""
    return isinstance(value, (np.ndarray, list, tuple, numbers.Number))

"""The names of a fit's statistics, which are stored as one array."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from fastgd._base.types import Array

_COUNTS = "rows", "rank", "residual_df"
KEYS = *_COUNTS, "deviance", "null_deviance", "r_squared", "dispersion", "log_likelihood", "aic", "bic"


def as_mapping(values: Array) -> Mapping[str, Any]:
    """From an array whose last axis goes by `KEYS`. Counts are integers, unless weights have made them fractions."""
    columns = dict(zip(KEYS, np.moveaxis(values, -1, 0), strict=True))
    columns |= {key: columns[key].astype(np.int64) for key in _COUNTS if _is_whole(columns[key])}
    for column in columns.values():
        column.setflags(write=False)
    return MappingProxyType({key: column if column.ndim else column.item() for key, column in columns.items()})


def _is_whole(values: Array) -> bool:
    return bool(np.all((values % 1 == 0) & (abs(values) < 2**53)))

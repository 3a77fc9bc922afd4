"""The Gram matrix of a least-squares problem, which `gram`, `fit` and `normal_equation` all start from."""

import numpy as np

from fastgd._base.errors import TOO_LARGE
from fastgd._base.types import Array
from fastgd._data import passes
from fastgd._data.dataset import Dataset
from fastgd._data.in_memory import Rows

MAX_FEATURES = 20_000


def centred_gram(data: Dataset, level: float, is_part: bool = False) -> tuple[Array, float]:
    """AᵀWA for A = [1, X, y − offset − level], and Σ w·offset². The rows that a part leaves out are in other parts."""
    gram, offset_squares = data.reduce(_gram, level, is_part)
    if not np.isfinite(gram).all():
        raise ValueError(TOO_LARGE.replace("X", "y") if np.isfinite(gram[:-1, :-1]).all() else TOO_LARGE)
    return gram, offset_squares


@np.errstate(all="ignore")
def _gram(rows: Rows, level: float, is_part: bool) -> tuple[Array, float]:
    if not (is_part or rows.weights is None or rows.weights.all()):
        rows.refuse_non_finite()  # rows without weight are not read, so would poison nothing
    if rows.offset is None:
        return passes.gram(rows, rows.y - level), 0.0
    return passes.gram(rows, rows.y - rows.offset[0] - level), float(rows.weighted(np.square(rows.offset[0])).sum())

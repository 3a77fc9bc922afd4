"""Sparse matrices that are a table in disguise: a few numbers, and runs of columns that are one-hot."""

import numpy as np

from fastgd._base.types import Array
from fastgd._matrices.base import NUMERIC, Matrix
from fastgd._matrices.categorical import Coded, code_type
from fastgd._matrices.kernels import one_hot

# Outside these, the search would cost more than it could save, if only in compiling.
_LONGEST_ROW, _FEWEST_ELEMENTS = 48, 1 << 16


def recoded(matrix: Matrix) -> Matrix:
    """Compressed sparse rows as numbers and codes, if that is no larger; and otherwise as they are."""
    (m, n), X = matrix.shape, matrix.operand
    if not _FEWEST_ELEMENTS <= matrix.elements <= _LONGEST_ROW * m:
        return matrix
    neighbours, is_number = np.full(n, -1), np.zeros(n, bool)
    one_hot.survey(X, neighbours, is_number)
    room = X.values.nbytes + X.columns.nbytes
    if is_number.all() or 8 * m * np.count_nonzero(is_number) > room:
        return matrix
    is_number |= matrix.typical_row(np.arange(min(m, 16))) != 0  # a constant column needs its centre
    places = np.flatnonzero(is_number)
    factor_of = _factors(neighbours, is_number, min((room - 8 * m * len(places)) // (4 * m), _LONGEST_ROW))
    if factor_of is None:
        return matrix
    numbers, codes = np.zeros((len(places), m)), np.full((factor_of.max() + 1, m), n, code_type(n))
    one_hot.encode(X, is_number, np.where(is_number, is_number.cumsum() - 1, factor_of), numbers, codes)
    return Coded(numbers, codes, factor_of) if np.isfinite(numbers).all() else matrix


def _factors(neighbours: Array, is_number: Array, most: int) -> Array | None:
    """Each run is as long as it can be before two of its columns share a row. None if that takes too many."""
    runs: list[range] = []
    start, n = 0, len(neighbours)
    while not is_number[start:].all():
        if len(runs) >= most:
            return None
        start += int(is_number[start:].argmin())
        stop = start + int(np.append((neighbours[start:] >= start) | is_number[start:], True).argmax())
        runs.append(range(start, stop))
        start = stop
    factor_of = np.full(n, NUMERIC)
    for factor, run in enumerate(sorted(runs, key=len, reverse=True)):
        factor_of[run.start : run.stop] = factor
    return factor_of if runs else None

"""The levels that each group of rows has, of the whole data's categorical columns."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from fastgd._base.types import Array
from fastgd._data.column_options import References
from fastgd._data.in_memory import Rows
from fastgd._matrices.categorical import Coded


class GroupLevels(NamedTuple):
    has_level: Array  # (groups, coefficients), in a row with weight
    rows: Rows  # in which a row at its own group's reference has no level

    @classmethod
    def of(cls, rows: Rows, groups: Array, count: int, references: References) -> Self:
        """A group's reference is the first level that it has, in each factor that has one in the whole data."""
        matrix, live, n = rows.matrix, rows.live_rows(), rows.shape[1]
        assert isinstance(matrix, Coded)
        has_level, is_reference = np.zeros((2, count, n + 1), bool)
        has_level[groups[live], matrix.codes[:, live]] = True
        for entries in references.factors:
            is_reference[np.arange(count), entries[has_level[:, entries - 1].argmax(axis=1)] - 1] = True
        codes = np.where(is_reference[groups, matrix.codes], n, matrix.codes)
        recoded = Coded(matrix.numbers, codes, matrix.factor_of)
        recoded.categories = matrix.categories
        return cls(has_level[:, :n], replace(rows, matrix=recoded))

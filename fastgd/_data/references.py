"""Which coefficients are levels, and which of those are held at 0."""

from typing import NamedTuple

import numpy as np

from fastgd._base.columns import spans
from fastgd._base.types import Array
from fastgd._data.dataset import Dataset


def is_level(data: Dataset) -> Array:
    """Which coefficients belong to categorical columns."""
    mask = np.zeros(data.shape[1], bool)
    for span in _factors(data):
        mask[span.start : span.stop] = True
    return mask


def _factors(data: Dataset) -> list[range]:
    return [span for name, span in spans(data.names, data.categories).items() if name in data.categories]


class References(NamedTuple):
    """Without a penalty, a factor's levels add up to the intercept, so its first is held at 0."""

    factors: tuple[range, ...] = ()  # the coefficients of each that has a reference
    constant: range = range(0)  # and what they add up to, where that is not the intercept

    @classmethod
    def of(cls, data: Dataset, fit_intercept: bool, penalties: Array | float) -> "References":
        """`penalties` is 0 for a coefficient that is spared."""
        if not data.categories:
            return cls()
        penalties = np.broadcast_to(penalties, data.shape[1])
        spared = [span for span in _factors(data) if not penalties[span[0]]]
        return cls(tuple(spared)) if fit_intercept or not spared else cls(tuple(spared[1:]), spared[0])

    @property
    def columns(self) -> Array:
        return np.array([span[0] for span in self.factors], np.intp)

    def rebased(self, theta: Array) -> Array:
        """The θ that gives the same scores with every reference at 0."""
        theta = theta.copy()
        coef = theta[:, 1:]
        constant = coef[:, self.constant.start : self.constant.stop] if self.constant else theta[:, :1]
        for span in self.factors:
            constant += coef[:, span[:1]]
            coef[:, span] -= coef[:, span[:1]]
        return theta

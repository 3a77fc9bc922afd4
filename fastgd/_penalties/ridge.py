"""The L2 penalty, or with strengths of 0 none at all."""

import numpy as np

from fastgd._base.types import Array
from fastgd._penalties.base import Penalty


class Ridge(Penalty):
    is_smooth = True

    def value(self, theta: Array) -> Array:
        return np.vecdot(self.ridge * theta, theta) / 2

    def derivatives(self, theta: Array) -> tuple[Array, Array]:
        slope = self.ridge * theta
        return slope, slope

    def change(self, theta: Array, step: Array) -> Array:
        return self.ridge * theta * step

    def conjugate_gap(self, theta: Array, dual: Array) -> Array:
        excess = dual - self.ridge * theta
        return np.vecdot(np.divide(excess, self.ridge, out=np.zeros(excess.shape), where=excess != 0), excess) / 2

    def recession(self) -> tuple[Array, Array]:
        return self.ridge == 0, self.ridge == 0

"""The base class of losses for two classes or for proportions, whose mean is a probability."""

import numpy as np

from fastgd._base.types import Array
from fastgd._losses.family import Family
from fastgd._losses.stirling import log_factorial_excess

LEAST_SHARE = 1e-12  # floor on the mean and on 1 − mean, which keeps the starting score finite
_RARE = 0.1  # a class with a smaller share than this turns on importance sampling


class Binomial(Family):
    saturates = True
    target_range = (0.0, 1.0)
    target_advice = "recode two classes as 0 and 1, or use loss='softmax' for more"

    def classes(self, y: Array) -> Array:
        return (y > 0.5).astype(np.int16)

    def importance(self, y: Array, mean: Array) -> Array | None:
        share = mean[0]
        return abs(y - share) + 2 * share * (1 - share) if 0 < min(share, 1 - share) < _RARE else None

    def least_losses(self, y: Array) -> Array | float:
        if not (is_share := (y > 0) & (y < 1)).any():
            return 0.0
        entropy, shares = np.zeros(len(y)), y[is_share]
        entropy[is_share] = -shares * np.log(shares) - (1 - shares) * np.log1p(-shares)
        return entropy

    def saturated_likelihood(self, y: Array, precision: Array) -> Array | float:
        """The precision is the number of trials."""
        if not (is_share := (y > 0) & (y < 1)).any():
            return 0.0
        logs, trials, wins = np.zeros(len(y)), np.broadcast_to(precision, y.shape)[is_share], (precision * y)[is_share]
        logs[is_share] = log_factorial_excess(trials) - log_factorial_excess(wins) - log_factorial_excess(trials - wins)
        return logs

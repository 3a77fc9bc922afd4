"""The negative binomial's dispersion by maximum likelihood.

Newton steps in its logarithm alternate with fits. The two are orthogonal in expectation, so a few rounds are enough.
"""

import math
from dataclasses import replace

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, passes
from fastgd._fitting.model import Model
from fastgd._fitting.run import Outcome, StopRules
from fastgd._inference.request import CovarianceRequest
from fastgd._inference.statistics import with_one_more_parameter
from fastgd._losses import NegativeBinomial, family_of
from fastgd._losses.negative_binomial import dispersion_slopes
from fastgd._results.progress import Monitor
from fastgd._solver.problem import Specification

START = NegativeBinomial(1.0)
_LEAST_EXCESS = 1e-8  # the least dispersion adds this share to Poisson's variance, at the mean of y
_LARGEST = 1e8
_LONGEST_STEP, _SHORTEST_STEP, _NUDGE = 3.0, 1e-7, 1e-4  # in the logarithm. The last gives the curvature.
_MOST_ROUNDS = 100  # enough to cross the whole range, and then to bisect it
_LOOSEST = 1e-10  # the `tol` of those fits
_NONE = "y is not over-dispersed, so the likelihood is greatest at a dispersion of 0: use loss='poisson'"
_UNSETTLED = "the dispersion has not converged: raise max_iter, or pass NegativeBinomial a number"


def is_wanted(loss: object) -> bool:
    return isinstance(loss, NegativeBinomial) and loss.dispersion == "estimate"


def solve(
    model: Model, spec: Specification, rules: StopRules, l1: float, l2: float, init: Array | None,
    request: CovarianceRequest | None,
) -> tuple[Dataset, Outcome]:  # fmt: skip
    """The data under the loss that is found, and the very fit that `fit` would give with that loss."""
    if model.data.n_targets > 1:
        raise ValueError("NegativeBinomial('estimate') takes one target, since each has its own dispersion")
    silent = rules._replace(tol=min(rules.tol, _LOOSEST), monitor=Monitor(None, False))
    place, count, caveat = _search(model, spec, silent, l1, l2)
    outcome = (model := _at(model, place)).solve(spec, rules, l1, l2, init, request)
    covariance = outcome.covariance
    covariance = covariance and covariance._replace(statistics=with_one_more_parameter(covariance.statistics))
    status = "stalled" if caveat == _UNSETTLED and outcome.status == "optimal" else outcome.status
    outcome = outcome._replace(status=status, n_passes=outcome.n_passes + count, covariance=covariance, caveat=caveat)
    return model.data, outcome


def _at(model: Model, place: float) -> Model:
    return replace(model, data=model.data.with_family(family_of(NegativeBinomial(math.exp(place)))))


def _search(model: Model, spec: Specification, rules: StopRules, l1: float, l2: float) -> tuple[float, int, str | None]:
    """The logarithm of the dispersion, the passes that it took, and what to warn of."""
    data, start, count = model.data, None, 0
    least, place, below, above = math.log(_LEAST_EXCESS / max(data.targets.mean[0], 1.0)), 0.0, -math.inf, math.inf
    for _ in range(_MOST_ROUNDS):
        outcome, fitted, params = _at(model, place).solve_for_scores(spec, rules, l1, l2, start)
        start, count = data.private_theta("init", outcome.theta, spec.fit_intercept), count + outcome.n_passes + 1
        slope, nudged = fitted.reduce(_slopes, params, place)
        if not math.isfinite(slope + nudged):
            break
        below, above = (place, above) if slope > 0 else (below, place)
        target = place + _newton_step(slope, nudged)
        target = max(target if below <= target <= above else (below + above) / 2, least)
        if abs(target - place) <= _SHORTEST_STEP:
            is_settled = outcome.status in ("optimal", "separated")
            return place, count, (_NONE if place == least else None) if is_settled else _UNSETTLED
        place = min(target, math.log(_LARGEST))
    return place, count, _UNSETTLED


def _newton_step(slope: float, nudged: float) -> float:
    """Where the likelihood is not concave, the longest step uphill."""
    curvature = (slope - nudged) / _NUDGE
    return slope / curvature if abs(slope) < _LONGEST_STEP * curvature else math.copysign(_LONGEST_STEP, slope)


@np.errstate(all="ignore")
def _slopes(rows: Rows, params: Array, place: float) -> tuple[float, ...]:
    """Of the log-likelihood, at this logarithm of the dispersion and a little above it."""
    mean = np.exp(passes.live_scores(rows, params)[0][0])
    each = (dispersion_slopes(mean, rows.y, math.exp(at)) for at in (place, place + _NUDGE))
    return tuple(float(rows.weighted(slopes).sum()) for slopes in each)

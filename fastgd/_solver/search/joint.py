"""Many searches that share each pass over X. Each starts near its optimum, and keeps one Hessian throughout.

Its steps are then a fixed-point iteration, which Anderson's mixing accelerates (Walker and Ni, 2011). A search that
does not converge quickly is dropped, for a `Search` to take over.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, models
from fastgd._data.models import Models
from fastgd._penalties import Penalty
from fastgd._solver.hessians.dense import DenseHessian
from fastgd._solver.kernels import tolerances
from fastgd._solver.objective import Objective
from fastgd._solver.proof.stacked_gap import Points
from fastgd._solver.subproblem.stacked import StackedSolver, Steps

MOST_ITERATIONS = 30
_GRACE, _SLOWEST_RATE = 4, 0.25  # after so many iterations, each must leave no more than this of the decrement
_FIRST_RATE = 0.01  # the forecast, until there is a rate to go by
_NEAR = 1e-3  # the decrement, as a share of the cost, at which one more step is near enough to measure a Hessian
_MEMORY = 3  # earlier steps, each of which can correct the Hessian along one direction
_COST_RESOLUTION = 1e-7  # a smaller rise may be float32's rounding


class Guide(NamedTuple):
    """Where some models start, and the Hessians that steer them."""

    thetas: Array
    groups: Array  # each one's Hessian, in rising order
    hessians: Array


class Ensemble(NamedTuple):
    """Models on the same X. They differ in their penalties, and either in their folds or in their targets."""

    objective: Objective  # for what they share
    members: Models
    scales: Array  # of each one's losses
    penalty: Penalty  # a stack
    rows_of: Callable[[int], Dataset]  # the data of one of the `kinds`

    @classmethod
    def of(cls, objective: Objective, stack: Penalty) -> "Ensemble":
        count = len(stack.ridge)
        return cls(objective, Models.alike(count), np.ones(count), stack, lambda _: objective.data)

    @property
    def kinds(self) -> Array:
        return self.members.targets + self.members.folds

    def take(self, chosen: Array) -> "Ensemble":
        return self._replace(
            members=self.members.take(chosen), scales=self.scales[chosen], penalty=self.penalty.take(chosen)
        )

    def evaluate(self, thetas: Array, is_rough: bool) -> tuple[Array, Array]:
        """Each one's cost, and the gradient of its losses."""
        data = self.objective.data.map(Rows.rough) if is_rough else self.objective.data
        losses, gradients = data.reduce(models.evaluate, self.members, thetas)
        return self.scales * losses + self.penalty.value(thetas), gradients * self.scales[:, None] * self.objective.free

    def hessian(self, model: int, theta: Array) -> Array:
        rows = self.rows_of(int(self.kinds[model]))
        return self.scales[model] * DenseHessian.estimate(replace(self.objective, data=rows), theta, rows, 1.0).matrix


class JointSearch:
    def __init__(self, ensemble: Ensemble, guide: Guide, is_warm: bool = False) -> None:
        """`is_warm` says that the starts may be the optima already."""
        (starts, self.groups, hessians), (count, p), data = guide, guide.thetas.shape, ensemble.objective.data
        self.ensemble, self.penalty = ensemble, ensemble.penalty
        self.solver, self.squares = StackedSolver(hessians, data.n_threads), hessians.diagonal(0, 1, 2)[self.groups]
        self.points = Points.unknown(starts)
        self.trials, self.histories = starts.copy(), [list[float]() for _ in starts]
        self.decrements = np.full(count, np.inf)
        self.is_warm = is_warm
        self.rates = np.full(count, _FIRST_RATE)
        self._earlier = np.zeros((3, count, _MEMORY, p))  # steps, the points that they lead to, and their images

    def leap(self, estimates: Points) -> None:
        """Take a first step without a pass, from estimates of the starts' costs and gradients."""
        thetas, costs, gradients = estimates
        found = self.solver.solve(self.groups, self.penalty, thetas, gradients, np.sqrt(2 * costs))
        is_sound = np.isfinite(found.decrements)
        self.trials[is_sound], self.decrements[is_sound] = found.points[is_sound], found.decrements[is_sound]

    def approach(self) -> Array:
        """Each θ after a few rough steps, with no claim about its gap."""
        active = np.arange(len(self.trials))
        for _ in range(_GRACE):
            self._step(active[self._try(active, active >= 0)])
            if not len(active := active[self.decrements[active] > _NEAR * self.points.costs[active]]):
                break
        return np.where((self.decrements <= _NEAR * self.points.costs)[:, None], self.trials, self.points.thetas)

    def descend(self, share: float) -> Array:
        """Returns those whose decrement comes within this share of the cost, at a point evaluated in float64."""
        active, arrived = np.arange(len(self.trials)), np.zeros(len(self.trials), bool)
        ceilings = self.decrements
        for done in range(MOST_ITERATIONS):
            thetas, costs, _ = self.points.take(active)
            noise = 10 * tolerances.SINGLE_ROUNDING * self.rounding(active, thetas)
            forecast = self.decrements[active] * self.rates[active]
            is_rough = np.where(costs < np.inf, forecast > np.maximum(share * costs, noise), not self.is_warm)
            falls = self._try(active, is_rough)
            moved, is_exact = active[falls], ~is_rough[falls]
            have_landed = self._step(moved)
            arrived[moved] = is_exact & have_landed & (self.decrements[moved] <= share * self.points.costs[moved])

            ceilings = self.decrements.copy() if done < _GRACE else _SLOWEST_RATE * ceilings
            goes_on = (self.decrements <= np.maximum(ceilings, share * self.points.costs)) & (
                self.points.costs < np.inf
            )
            if not len(active := active[(goes_on & ~arrived)[active]]):
                break
        return np.flatnonzero(arrived)

    def rounding(self, chosen: Array, thetas: Array) -> Array:
        squares = self.squares[chosen]
        return tolerances.score_rounding(np.vecdot(thetas * squares, thetas) + squares[:, 0])

    def _try(self, active: Array, is_rough: Array) -> Array:
        """Move each to its trial point if that is lower, and otherwise halve its step. Returns which have moved."""
        trials, costs, gradients = tried = Points.unknown(self.trials[active])
        for manner in (True, False):
            if (chosen := is_rough == manner).any():
                costs[chosen], gradients[chosen] = self.ensemble.take(active[chosen]).evaluate(trials[chosen], manner)
        falls = np.isfinite(costs + gradients.sum(axis=1)) & (
            costs <= self.points.costs[active] * (1 + _COST_RESOLUTION)
        )
        self.points.put(active[falls], tried.take(falls))
        for model, cost in zip(active[falls].tolist(), costs[falls].tolist(), strict=True):
            self.histories[model].append(cost)
        refused = active[~falls]
        self.trials[refused], self._earlier[0, refused] = (trials[~falls] + self.points.thetas[refused]) / 2, 0.0
        return falls

    def _step(self, moved: Array) -> Array:
        (thetas, costs, gradients), penalty = self.points.take(moved), self.penalty.take(moved)
        found = self.solver.solve(self.groups[moved], penalty, thetas, gradients, np.sqrt(2 * costs))
        is_known = np.isfinite(self.decrements[moved])
        self.rates[moved] = np.where(is_known, np.fmin(found.decrements / self.decrements[moved], 1.0), _FIRST_RATE)
        self.decrements[moved], earlier = found.decrements, self._earlier[:, moved]
        self.trials[moved] = _mixed(penalty, found, *earlier)
        self._earlier[:, moved] = np.concatenate([np.array(found[:3])[:, :, None], earlier[:, :, :-1]], axis=2)
        return found.have_landed


def _mixed(penalty: Penalty, found: Steps, steps: Array, points: Array, images: Array) -> Array:
    """The combination of the latest points for which the same combination of steps is least, in the Hessian's norm.

    The iteration is smooth only while the same coefficients are free, so other points are left out.
    """
    faces = penalty.faces(found.points)
    is_used = steps.any(axis=2) & (penalty.faces(points.swapaxes(0, 1)) == faces).all(axis=2).T
    changes = (found.steps[:, None] - steps) * is_used[:, :, None]
    gram = changes @ ((found.images[:, None] - images) * is_used[:, :, None]).swapaxes(1, 2)
    diagonal = gram.diagonal(0, 1, 2)
    gram = gram + np.eye(_MEMORY) * np.where(diagonal > 0, 1e-6 * diagonal, 1.0)[:, None]
    amounts = np.linalg.solve(np.nan_to_num(gram), changes @ found.images[:, :, None])
    mixed = found.points - (amounts * (found.points[:, None] - points)).sum(axis=1)
    is_sound = np.isfinite(mixed).all(axis=1) & (penalty.faces(mixed) == faces).all(axis=1)
    return np.where(is_sound[:, None], mixed, found.points)

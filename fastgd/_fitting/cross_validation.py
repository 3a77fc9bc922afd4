"""The path again on each fold's training rows, and its loss on the rows held out.

Least squares takes one pass in all: each fold's Gram matrix is a sum of those of the other folds' test rows. Under
other losses a fold follows the steps of the whole data's path, and corrects them. Neither changes a fold's optimum.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Rows, folds, passes
from fastgd._data.folds import Fold
from fastgd._fitting.continuation import sweep
from fastgd._fitting.run import PathSolver, StopRules
from fastgd._solver.problem import Problem
from fastgd._solver.routes.base import Job, Route
from fastgd._solver.routes.choose import choose
from fastgd._solver.routes.least_squares import FoldGrams

_SCORES_AT_A_TIME = 1 << 21  # 16 MB


class CrossValidation:
    def __init__(self, problem: Problem, route: Route, splits: list[Fold], l1_ratio: float, rules: StopRules) -> None:
        """`route` is that of the whole data's path."""
        self.problem, self.splits, self.l1_ratio, self.rules = problem, splits, l1_ratio, rules
        self.grams: FoldGrams | None = None
        if splits and folds.are_a_partition(splits):
            self.grams = route.share_folds(problem.objective(problem.penalty(0.0, 0.0)), [fold.test for fold in splits])

    def held_out_costs(self, strengths: Array, guide: list[Array], ticks: Iterator[None], advice: list[str]) -> Array:
        """`guide` is the whole data's path. What a fold should warn of is added to `advice`."""
        whole, costs = self.problem, np.empty((len(self.splits), len(strengths)))
        for k, fold in enumerate(self.splits):
            data = folds.training(whole.data, k, fold)
            problem = Problem(data, whole.spec)
            route: Any = choose(Job.of(problem, "path", self.l1_ratio, 1 - self.l1_ratio))
            if self.grams:
                problem.centre = whole.centre
                self.grams.equip(route, k, problem.objective(problem.penalty(0.0, 0.0)))
            share = data.targets.total_weight / whole.data.targets.total_weight
            solver, thetas = PathSolver(problem, self.rules, route, polish=False), []
            for outcome in sweep(solver, share * strengths, self.l1_ratio, guide):
                thetas.append(whole.centred(outcome.theta))
                advice += [f"in fold {k}, {outcome.advice}"] if outcome.advice else []
                next(ticks)
            costs[k] = self._mean_losses(k, fold, np.array(thetas))
        return costs

    def _mean_losses(self, k: int, fold: Fold, stack: Array) -> Array:
        if self.grams and (means := self.grams.mean_losses(k, stack[:, 0])) is not None:
            return means
        losses, weight = folds.counted(self.problem.view, fold.test).reduce(_losses, stack)
        if weight == 0:
            raise ValueError(f"the test rows of fold {k} have no weight")
        return np.where(np.isnan(losses), np.inf, losses) / weight


@np.errstate(all="ignore")
def _losses(rows: Rows, stack: Array) -> tuple[Array, float]:
    """Σ w·loss for each θ, and Σ w."""
    live, losses = rows.live_rows(), np.zeros(len(stack))
    step = _SCORES_AT_A_TIME // max(stack.shape[0] * stack.shape[1], rows.elements // rows.shape[0]) + 1
    for start in range(0, len(live), step):
        part = rows.take(live[start : start + step])
        losses += [part.family.losses(z, part.y) @ part.weights for z in passes.scores(part, *stack)]
    return losses, float(rows.weights_or_ones().sum())

"""The path again on each fold's training rows, and its loss on the rows held out.

Least squares takes one pass in all: each fold's Gram matrix is a sum of those of the other folds' test rows. Under
other losses a fold follows the steps of the whole data's path, and corrects them. Neither changes a fold's optimum.
"""

import functools
from collections.abc import Iterator

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Rows, folds, passes
from fastgd._data.dataset import add_parts
from fastgd._data.folds import Fold
from fastgd._data.passes import centred_gram
from fastgd._fitting.continuation import sweep
from fastgd._fitting.run import PathSolver, StopRules
from fastgd._solver import cost_model
from fastgd._solver.problem import Problem
from fastgd._solver.routes.base import Route
from fastgd._solver.routes.least_squares import Expansion, Gram

_SCORES_AT_A_TIME = 1 << 21


class CrossValidation:
    def __init__(self, problem: Problem, splits: list[Fold], l1_ratio: float, rules: StopRules) -> None:
        self.problem, self.splits, self.l1_ratio, self.rules = problem, splits, l1_ratio, rules
        view = problem.view
        self.has_gram = view.family.is_quadratic and cost_model.affords_gram(view)
        self.objective = problem.objective(problem.penalty(0.0, 0.0))
        self.grams: list[tuple[Array, float]] = []
        if self.has_gram and splits and folds.are_a_partition(splits):
            self.level = self.objective.baseline()[0]
            view.counter.passes += 1
            is_checked = view.reduce(_is_all_live, combine=min)
            self.grams = [centred_gram(folds.counted(view, fold.test), self.level, is_checked) for fold in splits]

    def route_for_all(self) -> Route | None:
        """None leaves the choice to `fit`'s rules, which count on a single penalty."""
        return self._gram_route(self.problem, self.grams) if self.has_gram else None

    def _gram_route(self, problem: Problem, grams: list[tuple[Array, float]]) -> Gram:
        if not grams:
            return Gram()
        objective = problem.objective(self.objective.penalty)
        return Gram(Expansion(objective, self.level, *functools.reduce(add_parts, grams)))

    def held_out_costs(self, strengths: Array, guide: list[Array], ticks: Iterator[None], advice: list[str]) -> Array:
        """`guide` is the whole data's path. What a fold should warn of is added to `advice`."""
        whole, costs = self.problem, np.empty((len(self.splits), len(strengths)))
        for k, fold in enumerate(self.splits):
            data = folds.training(whole.data, k, fold)
            problem = Problem(data, whole.spec, whole.centre if self.grams else None)
            route = self._gram_route(problem, self.grams[:k] + self.grams[k + 1 :]) if self.has_gram else None
            share = data.targets.total_weight / whole.data.targets.total_weight
            solver, thetas = PathSolver(problem, self.rules, route, polish=False), []
            for outcome in sweep(solver, share * strengths, self.l1_ratio, guide):
                thetas.append(whole.centred(outcome.theta))
                advice += [f"in fold {k}, {outcome.advice}"] if outcome.advice else []
                next(ticks)
            costs[k] = self._mean_losses(k, fold, np.array(thetas))
        return costs

    def _mean_losses(self, k: int, fold: Fold, stack: Array) -> Array:
        if self.grams and (weight := self.grams[k][0][0, 0]) > 0:
            expansion = Expansion(self.objective, self.level, *self.grams[k])
            losses = expansion.at(stack[:, 0])[0]
            if expansion.resolves(stack[:, 0], 1e3 * losses).all():
                return losses / weight
        losses, weight = folds.counted(self.problem.view, fold.test).reduce(_losses, stack)
        if weight == 0:
            raise ValueError(f"the test rows of fold {k} have no weight")
        return np.where(np.isnan(losses), np.inf, losses) / weight


def _is_all_live(rows: Rows) -> bool:
    return bool(rows.weights_or_ones().all())


@np.errstate(all="ignore")
def _losses(rows: Rows, stack: Array) -> tuple[Array, float]:
    """Σ w·loss for each θ, and Σ w."""
    live, losses = rows.live_rows(), np.zeros(len(stack))
    step = _SCORES_AT_A_TIME // max(stack.shape[0] * stack.shape[1], rows.elements // rows.shape[0]) + 1
    for start in range(0, len(live), step):
        part = rows.take(live[start : start + step])
        losses += [part.family.losses(z, part.y) @ part.weights for z in passes.scores(part, *stack)]
    return losses, float(rows.weights_or_ones().sum())

"""The path again on each fold's training rows, and its loss on the rows held out.

A fold's θ is what `fit` would find on those rows alone. The compiled solver reads no others, a joint solve proves each
θ on them, and a wide ridge has a closed form. For the rest: where the rows determine θ, any start leads there, so the
fold may use the whole data's path as a guide, and under least squares share its Gram matrices. Each θ that may not be
the only optimum is found again from a cold start.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import lapack

from fastgd._base.arithmetic import inverse_or_zero, slices
from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, folds, models, passes
from fastgd._data.folds import Fold
from fastgd._data.models import Models
from fastgd._fitting.continuation import sweep
from fastgd._fitting.run import Outcome, PathSolver, StopRules, solve
from fastgd._results.progress import Monitor, Tally
from fastgd._results.result import Result
from fastgd._solver import cost_model
from fastgd._solver.hessians.dense import weighted_by_curvature
from fastgd._solver.hessians.implicit import ImplicitHessian
from fastgd._solver.kernels import state
from fastgd._solver.kernels.state import OPEN, OPTIMAL, UNPROVEN
from fastgd._solver.problem import Problem
from fastgd._solver.routes.base import Batch, Job, Route, Solutions, Training, new_jobs
from fastgd._solver.routes.choose import choose
from fastgd._solver.routes.least_squares import FoldGrams
from fastgd._solver.search.loop import Search

_VALUES_AT_A_TIME = 1 << 20  # of the test rows or their scores: 8 MB
_LISTED_ROWS = 1 << 21  # of the folds that are solved together
_JOINT_FOLDS = 8  # at a time, since each has a weight for every row
_UNSEEN = 1e-8  # a Gram matrix's eigenvalue that counts as 0, on the whole data's scale: 100 times LEAST_EIGENVALUE
_TIED = 1e-9  # a KKT condition that is met this narrowly, relative to λ, is met with equality


class CrossValidation:
    def __init__(self, problem: Problem, route: Route, splits: list[Fold], l1_ratio: float, rules: StopRules) -> None:
        """`route` is that of the whole data's path."""
        self.problem, self.splits, self.l1_ratio, self.route = problem, splits, l1_ratio, route
        self.rules = rules._replace(monitor=Monitor(None, False))
        self.grams: FoldGrams | None = None
        if not route.most_rows and folds.are_a_partition(splits):
            self.grams = route.share_folds(problem.objective(problem.penalty(0.0, 0.0)), [fold.test for fold in splits])
        self._whole_grams: dict[int, Array] = {}

    def held_out_costs(
        self, route: Route, strengths: Array, guide: Sequence[Result], tally: Tally, advice: list[str]
    ) -> Array:
        """`guide` is the whole data's path. What a fold should warn of is added to `advice`."""
        status, costs = np.full(shape := (len(self.splits), len(strengths)), UNPROVEN), np.empty(shape)
        for k, stack, own in self._solve_jointly(strengths[strengths > 0]):
            status[k, : len(own)], proven = own, np.flatnonzero(own == OPTIMAL)
            costs[k, proven] = self._mean_losses(k, self.splits[k], stack[proven, None]) if len(proven) else 0.0
            tally.add(len(proven))
        for ks, found in self._solve_compiled(
            route, np.flatnonzero((status == UNPROVEN).all(axis=1)), strengths[strengths > 0]
        ):
            status[ks, found.penalties] = own = found.whole(state.STATUS)
            costs[ks, found.penalties] = found.records[..., state.HELD_OUT]
            tally.add(int(np.count_nonzero(own == OPTIMAL)))
        for k in range(len(self.splits)):
            if (losses := self._in_closed_form(k)) is not None:
                costs[k, : len(losses)], status[k, np.flatnonzero(np.isfinite(losses))] = losses, OPTIMAL
                tally.add(int(np.count_nonzero(status[k] == OPTIMAL)))
        for k in np.flatnonzero((status != OPTIMAL).any(axis=1)).tolist():
            left, thetas = np.flatnonzero(status[k] != OPTIMAL), []
            is_cold = bool(np.all((status[k, left] == OPEN) | (strengths[left] == 0)))
            for outcome in self._path(k, strengths[left], [guide[i].theta for i in left.tolist()], is_cold):
                thetas.append(self.problem.centred(outcome.theta))
                advice += [f"in fold {k}, {outcome.advice}"] if outcome.advice else []
                tally.add(1)
            costs[k, left] = self._mean_losses(k, self.splits[k], np.array(thetas))
        return costs

    def _in_closed_form(self, k: int) -> Array | None:
        """If the whole data's route has one. The fold must weigh its penalty as they do, and test all that it omits."""
        data, (train, test) = self.problem.data, self.splits[k]
        is_shared = self.route.spectrum and not self.problem.spec.standardize
        if not (is_shared and test.max() == 1 and np.array_equal(train, test == 0)):
            return None
        share = folds.training(data, k, self.splits[k]).targets.total_weight / data.targets.total_weight
        return self.route.spectrum.held_out_losses(test > 0, share) if share < 1 else None

    def _solve_jointly(self, strengths: Array) -> Iterator[tuple[int, Array, Array]]:
        """Folds that the whole data's route solves, with their θ on its view and the status of each."""
        whole, objective = self.problem, None
        for part in slices(len(self.splits) * self.route.solves_folds, _JOINT_FOLDS):
            trainings, objective = {}, objective or whole.objective(whole.penalty(self.l1_ratio, 1 - self.l1_ratio))
            for k, fold in enumerate(self.splits[part], part.start):
                data = folds.training(whole.data, k, fold)
                problem = Problem(data, whole.spec, folds.absent_levels(data))
                share = data.targets.total_weight / whole.data.targets.total_weight
                if np.array_equal(problem.columns, whole.columns):  # type: ignore[arg-type]
                    trainings[k] = Training(
                        fold.train, data.targets, share, problem.penalties(strengths, self.l1_ratio)
                    )
            if trainings:
                thetas, are_proven, have_ties = self.route.solve_folds(
                    objective, list(trainings.values()), self.rules.tol
                )
                yield from zip(
                    trainings, thetas, np.where(are_proven, np.where(have_ties, OPEN, OPTIMAL), UNPROVEN), strict=True
                )

    def _solve_compiled(self, route: Route, wanted: Array, strengths: Array) -> Iterator[tuple[Array, Solutions]]:
        """Each wanted fold is a job, on its own rows alone. With the solutions come the folds that they are for."""
        data: Any = self.problem.reduced
        rules = self.rules
        if not (route.most_rows and len(strengths)):
            return
        penalties, every = strengths[:, None] * (self.l1_ratio, 1 - self.l1_ratio), np.arange(data.shape[0])
        for part in slices(len(wanted), _LISTED_ROWS // data.shape[0] + 1):
            spans, targets = [], []
            for k in wanted[part].tolist():
                targets.append(folds.training(data, k, self.splits[k]).targets)
                spans += [np.repeat(every, counts) for counts in self.splits[k]]
                _refuse_weightless(k, data.weights is None or data.weights[spans[-1]].any())
            lengths = np.array(list(map(len, spans)))
            firsts = lengths.cumsum() - lengths
            jobs = new_jobs(firsts[::2], lengths[::2], len(targets))
            jobs[:, state.TEST_FIRST], jobs[:, state.TEST_ROWS] = firsts[1::2], lengths[1::2]
            jobs[:, state.MULTIPLE] = [each.total_weight / data.targets.total_weight for each in targets]
            starts = data.family.link(np.transpose([each.mean for each in targets])).T
            batch = Batch(data, self.problem.spec, penalties, rules.tol, rules.max_iter, jobs, starts, polishes=False)
            batch = batch._replace(order=np.concatenate(spans), marks_open=True)
            yield from ((wanted[part][found.jobs], found) for found in route.solve_batch(batch))

    def _path(self, k: int, strengths: Array, guide: list[Array], is_cold: bool) -> Iterator[Outcome]:
        whole, ratio, fold = self.problem, self.l1_ratio, self.splits[k]
        data = folds.training(whole.data, k, fold)
        strengths = strengths * data.targets.total_weight / whole.data.targets.total_weight
        problem = Problem(data, whole.spec, absent := folds.absent_levels(data))
        route: Any = choose(Job.of(problem, "path", ratio, 1 - ratio))
        is_determined = not is_cold and self._determines(k, np.arange(whole.view.shape[1]), absent)
        if self.grams and is_determined and np.array_equal(problem.columns, whole.columns):  # type: ignore[arg-type]
            problem.centre = whole.centre
            self.grams.equip(route, k, problem.objective(problem.penalty(0.0, 0.0)))
        solver = _FoldSolver(problem, self.rules, route, polish=False)
        unpenalised = np.flatnonzero(np.broadcast_to(whole.kept(whole.spec.weights), whole.view.shape[1]) == 0)
        solver.may_tie = ratio == 1 and not is_determined
        # Once one of two equal columns has met a bound other than 0, both may be in use, and no tie shows.
        hides_ties = solver.may_tie and not np.isin(problem.limits, (0, -np.inf, np.inf)).all()
        is_warm = is_determined or (not (is_cold or hides_ties) and self._determines(k, unpenalised, absent))
        warm, rows = sweep(solver, strengths[strengths > 0], ratio, guide if is_determined else ()), None
        for strength in strengths.tolist():
            if not (is_warm and strength) or (outcome := next(warm)).status in ("open", "separated"):
                rows = rows or whole.data.resampled(fold.train) or data
                rows.targets, spec = data.targets, whole.spec._replace(is_penalised=strength > 0)
                outcome = solve(Problem(rows, spec, absent), self.rules, strength * ratio, strength * (1 - ratio))
            yield outcome

    def _determines(self, k: int, columns: Array, absent: Array) -> bool:
        """Whether a move of these coefficients that changes no score in fold k's training rows changes none at all.

        False if that would be expensive to know.
        """
        whole, view = self.problem, self.problem.view
        if len(columns) == 0:
            return True
        if not cost_model.affords_gram_of(view, len(columns)):
            return False
        if len(columns) == view.shape[1] and self.grams:
            seen, every = (self.grams.total(without)[0][:-1, :-1] for without in (k, None))
        else:
            view = view if len(columns) == view.shape[1] else view.with_columns(columns)
            if len(columns) not in self._whole_grams:
                self._whole_grams[len(columns)] = _gram(view)
            seen, every = _gram(folds.counted(view, self.splits[k].train)), self._whole_grams[len(columns)]
        is_absent = np.isin(columns if whole.columns is None else whole.columns[columns], absent)
        scale = inverse_or_zero(np.sqrt(every.diagonal())) * np.r_[whole.spec.fit_intercept, ~is_absent]
        # Two steps of inverse iteration project a random move onto the null space of the training rows.
        factor, failed = lapack.dpotrf(seen * scale * scale[:, None] + _UNSEEN * np.eye(len(scale)))
        move = np.random.default_rng(0).normal(size=len(scale))
        move = _UNSEEN**2 * lapack.dpotrs(factor, lapack.dpotrs(factor, move)[0])[0] * scale
        return not failed and move @ every @ move < _UNSEEN

    def _mean_losses(self, k: int, fold: Fold, stack: Array) -> Array:
        if self.grams and (means := self.grams.mean_losses(k, stack[:, 0])) is not None:
            return means
        losses, weight = folds.counted(self.problem.view, fold.test).reduce(_losses, stack)
        _refuse_weightless(k, weight > 0)
        return np.where(np.isnan(losses), np.inf, losses) / weight


def _refuse_weightless(k: int, has_weight: Any) -> None:
    if not has_weight:
        raise ValueError(f"the test rows of fold {k} have no weight")


class _FoldSolver(PathSolver):
    marks_open = True
    may_tie = False  # whether a pure lasso may have to choose among columns that the training rows cannot tell apart

    def finish(self) -> Outcome:
        outcome = super().finish()
        assert self.search is not None
        is_open = outcome.status == "optimal" and (
            _may_be_flat(self.search) or (self.may_tie and _has_ties(self.search))
        )
        return outcome._replace(status="open") if is_open else outcome


def _has_ties(search: Search) -> bool:
    """An active set keeps its columns independent, so the optimum is unique if no other could join them for nothing."""
    point, penalty = search.point, search.objective.penalty
    if isinstance(search.certificate.hessian, ImplicitHessian):  # which has no active set
        return True
    (left, right), violation = penalty.derivatives(point.theta), penalty.kkt_violation(point.theta, -point.gradient)
    slack = 10 * abs(violation[left == right]).max(initial=_TIED)
    return bool((violation[left < right] > -slack).any())


def _may_be_flat(search: Search) -> bool:
    """On a loss's linear tails, the cost can be flat along a direction that does change the scores."""
    objective, theta = search.objective, search.point.theta
    if not objective.data.family.has_linear_tails:
        return False
    moving = np.count_nonzero((objective.penalty.ridge == 0) & (theta != 0))
    return objective.has_unpenalised_features or objective.data.reduce(_count_curved, theta[None]) <= 2 * moving


def _count_curved(rows: Rows, params: Array) -> int:
    return len(weighted_by_curvature(rows, params, 0.0).live_rows())


def _gram(data: Dataset) -> Array:
    return data.reduce(passes.gram)[:-1, :-1]


@np.errstate(all="ignore")
def _losses(rows: Rows, stack: Array) -> tuple[Array, float]:
    """Σ w·loss for each θ, and Σ w."""
    live, losses, (count, outputs, _) = rows.live_rows(), np.zeros(len(stack)), stack.shape
    is_joint, plans = outputs == 1 and rows.family.is_trusted and passes.is_product(rows, count), dict[Any, Any]()
    for part in slices(
        len(live), _VALUES_AT_A_TIME // max(1 if is_joint else count * outputs, rows.elements // rows.shape[0]) + 1
    ):
        test = rows.take(live[part])
        test.counter.plans = plans  # the first is the longest, so its plans serve them all
        if is_joint:
            test = replace(test, weights=None) if (test.weights_or_ones() == 1).all() else test
            losses += models.evaluate(test, Models.alike(count), stack[:, 0], with_gradients=False)[0]
        else:
            losses += [test.family.losses(z, test.y) @ test.weights for z in passes.scores(test, *stack)]
    return losses, float(rows.weights_or_ones().sum())

"""Runs the routes on a problem, for one penalty or for one after another, and reports what they found."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np

from fastgd._base.types import Array
from fastgd._checks import options
from fastgd._data import Dataset
from fastgd._inference.covariance import Covariance, estimate
from fastgd._inference.request import CovarianceRequest
from fastgd._jit.blas import blas_threads
from fastgd._penalties import Penalty
from fastgd._results.progress import Monitor
from fastgd._results.result import Result, result_of
from fastgd._solver import cost_model
from fastgd._solver.kernels.state import COSTS, HELD_OUT, OPTIMAL, STATUSES, THETA, UNPROVEN
from fastgd._solver.objective import Objective
from fastgd._solver.problem import Problem, name_columns
from fastgd._solver.proof.derivative_check import slopes_are_derivatives
from fastgd._solver.routes.base import Batch, Job, Optima, Route, Solutions
from fastgd._solver.routes.choose import choose
from fastgd._solver.search import joint
from fastgd._solver.search.loop import Search

_MOST_UNREPORTED_ITERATIONS = 1000  # as `fit`'s own default
_ADVICE = {
    "max_iter": "fit has not proved the optimum after {n_iter} iterations: raise max_iter, loosen tol, or add l2",
    "stalled": "fit stalled short of a proven optimum: add l2, drop nearly collinear columns, or loosen tol. "
    "A loss of your own must be convex, and its slope must be its derivative",
    "separated": "the data are separable, wholly or in part, by {columns}, so the cost falls for ever as θ grows: "
    "add a penalty such as l2=1, and check that y has more than one value",
}


class StopRules(NamedTuple):
    """When to stop, and where to report progress."""

    tol: float
    max_iter: int
    monitor: Monitor

    @classmethod
    def of(cls, tol: Any, max_iter: Any, callback: Any, progress: Any) -> Self:
        monitor = Monitor(callback, progress)
        return cls(options.real("tol", tol), options.integer("max_iter", max_iter, least=0), monitor)

    def together(self, models: int) -> int:
        """How many of these may be solved jointly, which takes iterations of its own and reports none."""
        return models if self.max_iter >= joint.MOST_ITERATIONS and not self.monitor.follows_each_step else 1

    @property
    def allows_direct_step(self) -> bool:
        """Whether a single step to the optimum may be taken without a search that reports it."""
        return self.max_iter > 0 and not self.monitor.follows_each_step


class Outcome(NamedTuple):
    theta: Array  # as users see it
    costs: Array  # J at the start and after each iteration
    status: Any
    n_passes: int
    separating_columns: str | None = None  # if the data are separable, the columns that make it so
    covariance: Covariance | None = None
    subject: str = ""  # of many targets, those that have the status
    call: Any = None  # the compiled one that proved it, if there was one
    absorption: Mapping[str, Any] = MappingProxyType({})  # a `Result`'s fields for absorbed factors
    caveat: str | None = None  # of an estimated dispersion

    @property
    def advice(self) -> str | None:
        """What to warn of."""
        advice = _ADVICE.get(self.status)
        if self.caveat and self.status != "separated":
            return self.caveat
        if not advice and self.covariance:
            return self.covariance.caveat
        return advice and self.subject + advice.format(n_iter=len(self.costs) - 1, columns=self.separating_columns)

    def with_covariance(self, problem: Problem, request: CovarianceRequest, rules: StopRules) -> Self:
        before = (counter := problem.reduced.counter).passes
        covariance = estimate(problem, request, self.theta, self.status, rules.tol, rules.monitor.stage)
        return self._replace(covariance=covariance, n_passes=self.n_passes + counter.passes - before)

    def result(
        self, data: Dataset, fit_intercept: bool, l1: float, l2: float, seconds: float, variant: str | None = "blocked"
    ) -> Result:
        theta, costs, status, n_passes, _, covariance, *_ = self
        return result_of(
            data, costs, theta=theta, status=status, n_passes=n_passes, seconds=seconds, variant=variant,
            fit_intercept=fit_intercept, l1=l1, l2=l2, **covariance.fields if covariance else {}, **self.absorption,
        )  # fmt: skip


def solve(
    problem: Problem, rules: StopRules, l1: float, l2: float, init: Array | None = None, compiled: bool = True
) -> Outcome:
    """One fit of one target."""
    route = choose(Job.of(problem, "fit", l1, l2, compiled and not rules.monitor.follows_each_step))
    if route.most_rows:
        batch = Batch.of(problem.reduced, problem.spec, l1, l2, rules.tol, rules.max_iter, init)
        [found] = route.solve_batch(batch)
        if outcome := compiled_outcome(batch, found, 0):
            batch.rows.counter.passes += outcome.n_passes
            return outcome
    with blas_threads(1), np.errstate(all="ignore"):
        outcome = PathSolver(problem, rules, route).solve(problem.penalty(l1, l2), init)
        if outcome.status == "optimal" and problem.centring_limits(outcome.theta, rules.tol * outcome.costs[-1]):
            return _refined(problem, rules, l1, l2, outcome)
    return outcome


def _refined(problem: Problem, rules: StopRules, l1: float, l2: float, outcome: Outcome) -> Outcome:
    """The last digits again, on the features as the caller has them. It counts as part of the last iteration."""
    bare = Problem(problem.data, problem.spec, problem.absent)
    bare.centre = np.zeros_like(problem.centre)
    solver = PathSolver(bare, rules._replace(monitor=Monitor(None, False)), choose(Job.of(bare, "in place", l1, l2)))
    better = solver.solve(bare.penalty(l1, l2), np.atleast_2d(outcome.theta))
    if better.status != "optimal":
        return outcome
    return better._replace(costs=np.r_[outcome.costs[:-1], better.costs[-1]])


def compiled_outcome(batch: Batch, found: Solutions, k: int) -> Outcome | None:
    """Of its k-th job, for a single penalty."""
    rows, spec, record, (outputs, p) = batch.rows, batch.spec, found.records[k, 0], found.call.shape
    status, iterations, passes = map(int, record[:HELD_OUT].tolist())
    if status == UNPROVEN:
        return None
    params, costs = record[THETA : THETA + outputs * p].reshape(outputs, p), record[COSTS : COSTS + iterations + 1]
    theta = rows.public_theta(params, spec.fit_intercept)
    if status == OPTIMAL:
        return Outcome(theta, costs, "optimal", passes, call=found.call)
    sizes = abs(found.gradient[k, 0, 0, 1:]) * np.ptp(rows.matrix.operand, axis=0)
    return Outcome(theta, costs, STATUSES[status], passes, name_columns(rows, sizes))


def proven_outcomes(problem: Problem, objective: Objective, optima: Optima) -> dict[int, Outcome]:
    """By their index, and with no passes counted."""
    weight = problem.data.targets.total_weight
    return {
        k: Outcome(problem.public(objective, optima.theta[k]), _falling(optima.histories[k] / weight), "optimal", 0)
        for k in np.flatnonzero(optima.gaps < np.inf).tolist()
    }


def _falling(costs: Array) -> Array:
    """Those before the last may come from float32, whose rounding must not show as a rise."""
    return np.maximum.accumulate(costs[::-1])[::-1]


class PathSolver:
    """Each penalty after the first starts from the last one's optimum, with all that its route has prepared."""

    marks_open = False  # whether an optimum that may not be the only one gets the status "open"

    def __init__(self, problem: Problem, rules: StopRules, route: Route, polish: bool | None = None) -> None:
        self.problem, self.rules, self.route = problem, rules, route
        self.polish = cost_model.is_small(problem.view) if polish is None else polish
        self.search: Search | None = None
        self._costs: list[float] = []
        self._passes = 0

    def solve(self, penalty: Penalty, init: Array | None = None, guess: Array | None = None) -> Outcome:
        """`init` is a user's θ to start from, and `guess` one of the objective's that is worth a try."""
        problem, objective = self.problem, self.problem.objective(penalty)
        history = _History(problem, objective, self.rules)
        self._costs = history.costs
        if self.search is None:
            self.search = Search(objective, self.rules.tol, history, polish=self.polish)
            self.search.allows_rough = self.rules.monitor.callback is None
        else:
            self.search.repenalise(penalty, history)
        if init is not None:
            self.search.start_from(problem.private(self.search.objective, init))
        self.search.guess = guess
        return self.finish()

    def finish(self) -> Outcome:
        assert self.search is not None
        problem, search, objective = self.problem, self.search, self.search.objective
        status, point = self.route.run(search), search.point

        needs_check = status == "optimal" and not objective.data.family.is_trusted
        if needs_check and not slopes_are_derivatives(objective, point.theta):
            status = "stalled"
        direction = search.certificate.direction if status == "separated" else None
        separating_columns = None if direction is None else problem.separating_columns(direction)
        self._costs[-1] = point.cost / problem.data.targets.total_weight
        return Outcome(
            problem.public(objective, point.theta),
            _falling(np.array(self._costs)) if search.allows_rough else np.array(self._costs),
            status,
            self.new_passes(),
            separating_columns,
        )

    def solve_all(self, penalty_at: Callable[[float], Penalty], strengths: list[float]) -> dict[int, Outcome]:
        """Those that the route can prove without a search, by their index."""
        problem, rules = self.problem, self.rules
        if not (strengths and rules.allows_direct_step):
            return {}
        objective = problem.objective(penalty_at(strengths[0]))
        if (optima := self.route.solve_penalties(objective, map(penalty_at, strengths), rules.tol)) is None:
            return {}
        outcomes = proven_outcomes(problem, objective, optima)
        return {k: outcome._replace(n_passes=self.new_passes()) for k, outcome in outcomes.items()}

    def new_passes(self) -> int:
        """Since it was last asked."""
        before, self._passes = self._passes, self.problem.view.counter.passes
        return self._passes - before

    def solve_to_rounding(self, penalty: Penalty) -> Search:
        """Solve to rounding, without reporting any step."""
        self.search = Search.limited(self.problem.objective(penalty), 0.0, _MOST_UNREPORTED_ITERATIONS)
        self.route.run(self.search)
        self.search.tol = self.rules.tol
        return self.search


class _History:
    """The observer of one search. There is no reference cycle, so X is freed as soon as the fit ends."""

    def __init__(self, problem: Problem, objective: Objective, rules: StopRules) -> None:
        self.problem, self.objective, self.rules = problem, objective, rules
        self.costs: list[float] = []

    def __call__(self, cost: float, theta: Callable[[], Array]) -> str | None:
        iteration, monitor = len(self.costs), self.rules.monitor
        self.costs.append(cost := cost / self.problem.data.targets.total_weight)
        monitor.show(iteration, cost)
        is_watched = iteration and monitor.callback
        if is_watched and monitor.asks_to_stop(iteration, self.problem.public(self.objective, theta()), cost):
            return "callback"
        return "max_iter" if iteration >= self.rules.max_iter else None

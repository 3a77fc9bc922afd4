"""One penalty after another, each warm-started by extrapolating the last few optima in log λ."""

import collections
import math
from collections.abc import Iterator, Sequence

from fastgd._base.types import Array
from fastgd._fitting import screened_path
from fastgd._fitting.run import Outcome, PathSolver, solve
from fastgd._penalties import Penalty
from fastgd._solver.problem import Problem

_KNOTS = 3  # a parabola


def sweep(solver: PathSolver, strengths: Array, l1_ratio: float, guide: Sequence[Array] = ()) -> Iterator[Outcome]:
    """A `guide` is a similar path of public θ. Only the difference from it is extrapolated."""
    problem, knots = solver.problem, collections.deque[tuple[float, Array]](maxlen=_KNOTS)

    def penalty_at(strength: float) -> Penalty:
        return problem.penalty(strength * l1_ratio, strength * (1 - l1_ratio))

    first, last = 0, None
    for last in screened_path.solve_first(solver, strengths[strengths > 0], l1_ratio):
        first += 1
        yield last
    init = last and problem.data.private_theta("init", last.theta, problem.spec.fit_intercept)
    solved = solver.solve_all(penalty_at, strengths[strengths > 0].tolist())
    for k, strength in enumerate(strengths[first:].tolist(), first):
        if outcome := solved.get(k):
            yield outcome
            continue
        penalty = penalty_at(strength)
        if strength == 0:  # another kind of problem, with routes of its own
            yield solve(Problem(problem.data, problem.spec._replace(is_penalised=False)), solver.rules, 0.0, 0.0)
        elif problem.view.family.is_quadratic:  # whose Newton step is exact
            yield solver.solve(penalty, init if k == first else None)
        else:
            lead, place = problem.centred(guide[k]).ravel() if guide else 0.0, math.log(strength)
            # Without a guide, a Newton step is as good as a straight line.
            is_known = len(knots) >= (1 if guide else _KNOTS)
            guess = penalty.feasible(lead + _extrapolated(knots, place)) if is_known else None
            yield solver.solve(penalty, init if k == first else None, guess)
            if solver.search and not (knots and knots[-1][0] == place):
                knots.append((place, solver.search.point.theta - lead))


def _extrapolated(knots: Sequence[tuple[float, Array]], place: float) -> Array:
    """Lagrange's polynomial through the knots. A coefficient at 0 stays there."""
    places, values = zip(*knots, strict=True)
    weights = [math.prod((place - other) / (own - other) for other in places if other != own) for own in places]
    return (values[-1] != 0) * sum(weight * value for weight, value in zip(weights, values, strict=True))

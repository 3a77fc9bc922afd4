"""The sampled route for several targets at once: one pass over X takes a step for them all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, sampling
from fastgd._data.targets import evaluate_targets, one_target
from fastgd._solver import cost_model
from fastgd._solver.objective import Objective, Point
from fastgd._solver.routes.base import Sharing
from fastgd._solver.routes.newton import is_worth_keeping
from fastgd._solver.routes.sampled import Sampled
from fastgd._solver.search.loop import WOLFE_LBFGS, Search


class LockStep(Sampled):
    """Each target is finished, and proven, by a route of its own."""

    FEWEST = 4  # targets that repay a joint pass

    def share_targets(self, data: Dataset, first: Objective) -> Sharing:
        return _JointPasses(data, self.share)


@dataclass
class _Member:
    k: int
    search: Search
    route: Sampled
    decrements: list[float] = field(default_factory=list)

    def next_trial(self, passes: float) -> Array | None:
        """The end of an L-BFGS step, or None once it is time for a proof, or for a Hessian that costs these passes."""
        search, hessian = self.search, self.route.sampled
        if hessian is None or search.request:
            return None
        objective, point = search.objective, search.point
        step = search.memory.step(objective, hessian.solver(objective.penalty), point, hessian.residual_norm(point))
        self.decrements.append(objective.decrement(point, step))
        target = hessian.allowed_gap(point, search.tol) * self.route.share
        goes_on = self.decrements[-1] > target and is_worth_keeping(passes, self.decrements, target)
        return objective.penalty.feasible(point.theta + step) if goes_on else None

    def accepts(self, trial: Point) -> bool:
        """Only a whole step that meets the strong Wolfe conditions. Any other is left to the route's line search."""
        search = self.search
        slope = search.objective.slope_on_arrival(trial, trial.theta - search.point.theta)
        if not (trial.cost < search.point.cost and abs(slope) <= WOLFE_LBFGS * self.decrements[-1]):
            return False
        search.memory.update(search.objective, search.point, trial)
        search.accept(trial)
        return True


class _JointPasses(Sharing):
    shares_passes = True
    batch_size = 16  # enough for a matrix product to run at speed. Each holds a Hessian, and perhaps a sample.

    def __init__(self, data: Dataset, share: float) -> None:
        self.data, self.share = data, share
        self._common_sample: Rows | None = None

    def advance(self, batch: Sequence[tuple[int, Search, Sampled]]) -> None:
        members = [_Member(*each) for each in batch]
        self._start(members)
        passes = cost_model.in_passes(cost_model.of_hessian(self.data), self.data)
        while True:
            trials = [(member, theta) for member in members if (theta := member.next_trial(passes)) is not None]
            if len(trials) < LockStep.FEWEST:
                return
            members = [member for member, trial in self._evaluate(trials) if member.accepts(trial)]

    def _start(self, members: Sequence[_Member]) -> None:
        """From each sample's optimum. If that is no better than the baseline, the route starts the search instead."""
        samples, trials, costs_to_beat = {member.k: self._sample(member) for member in members}, [], {}
        for member in (member for member in members if not member.search.has_started):
            if found := member.route.sample_optimum(member.search.objective, samples[member.k]):
                theta, costs_to_beat[member.k] = found
                trials.append((member, theta))
        for member, point in self._evaluate(trials) if trials else ():
            if point.cost < costs_to_beat[member.k]:
                member.search.accept(point)
        for member in members:
            if member.search.has_started:
                member.route.measure(member.search, samples[member.k])

    def _sample(self, member: _Member) -> Dataset:
        """The common one, unless the rows that matter depend on y, as a rare class's do."""
        data = member.search.objective.data
        if data.family.importance(data.targets.mean, data.targets.mean) is not None:
            return sampling.gather(data, self.share)
        self._common_sample = self._common_sample or sampling.gather(self.data, self.share)
        return one_target(self._common_sample, member.k, is_copied=True)

    def _evaluate(self, trials: list[tuple[_Member, Array]]) -> Iterator[tuple[_Member, Point]]:
        chosen, thetas = np.array([member.k for member, _ in trials]), np.array([theta for _, theta in trials])
        for (member, theta), *sums in zip(trials, *self.data.reduce(evaluate_targets, chosen, thetas), strict=True):
            yield member, member.search.objective.point(theta, *sums)

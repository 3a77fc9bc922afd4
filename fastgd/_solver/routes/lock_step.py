"""The work that the searches for many targets can share. Each is then finished, and proven, by its own route."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastgd._base.errors import TOO_LARGE
from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, many, sampling
from fastgd._data.targets import name_target
from fastgd._solver import cost_model
from fastgd._solver.hessians.dense import DenseHessian, RoundingScales
from fastgd._solver.objective import Objective, Point
from fastgd._solver.proof.duality_gap import allowance
from fastgd._solver.routes.base import Optima
from fastgd._solver.routes.least_squares import Expansion, Gram
from fastgd._solver.routes.newton import is_worth_keeping
from fastgd._solver.routes.sampled import Sampled, sample_optimum
from fastgd._solver.search.loop import Search

# With fewer targets or shorter rows, a joint pass saves less than it costs to take the losses out of the kernel.
_FEWEST_TARGETS, _SHORTEST_ROW = 4, 48
_WOLFE = 0.9


class SharedGram:
    """Least squares for every target, on one Gram matrix and one factorisation of it."""

    def __init__(self, data: Dataset, first: Objective) -> None:
        """`first` is the objective of the first target."""
        moments: Any = data.reduce(many.offset_moments) if data.has_offset else np.zeros((2, data.n_targets))
        offset_sums, self._offset_squares = moments
        levels = (data.targets.mean - offset_sums / data.targets.total_weight) * first.fit_intercept
        products, squares = data.reduce(many.cross_products, levels)
        if not np.isfinite(squares).all():
            raise ValueError(TOO_LARGE.replace("X", name_target(data, int(np.isfinite(squares).argmin()))))
        self._penalty, self._terms = first.penalty, (levels, products, squares)
        self._expansion = Expansion.of(first)

    def optima(self, tol: float) -> Optima:
        """One step for each, without a search."""
        self._expansion = stack = self._expansion.of_another(*self._terms)
        penalty, starts = self._penalty, self._penalty.feasible(stack.origin)
        (losses, gradients), solver = stack.at(starts), stack.hessian.solver(penalty)
        thetas = penalty.feasible(starts + list(map(solver.step, starts, gradients, np.sqrt(2 * losses))))
        values = np.array([list(map(penalty.value, each)) for each in (starts, thetas)])
        return stack.optima(penalty, starts, thetas, values, tol)

    def route(self, k: int) -> Gram:
        """It must be run before the next is asked for. Each is made from the last, to inherit its bound."""
        self._expansion = self._expansion.of_another(*(each[k] for each in self._terms))
        self._expansion.hessian.sizes = RoundingScales(offset_squares=self._offset_squares[k])
        return Gram(self._expansion)


@dataclass
class Member:
    """One target of a `LockStep`."""

    k: int
    search: Search
    route: Sampled
    decrements: list[float] = field(default_factory=list)

    def next_step(self, price: float) -> Array | None:
        """An L-BFGS step, or None once it is time for a proof or for a Hessian of this price."""
        search, hessian = self.search, self.route.hessian
        if hessian is None or search.request:
            return None
        objective, point = search.objective, search.point
        step = search.memory.step(objective, hessian.solver(objective.penalty), point, hessian.residual_norm(point))
        self.decrements.append(objective.decrement(point, step))
        target = allowance(hessian, point, search.tol) * self.route.share
        return step if self.decrements[-1] > target and is_worth_keeping(price, self.decrements, target) else None

    def accepts(self, trial: Point) -> bool:
        """Only a whole step that meets the strong Wolfe conditions. Any other is left to the route's line search."""
        search = self.search
        slope = search.objective.slope_on_arrival(trial, trial.theta - search.point.theta)
        if not (trial.cost < search.point.cost and abs(slope) <= _WOLFE * self.decrements[-1]):
            return False
        search.memory.update(search.objective, search.point, trial)
        search.accept(trial)
        return True


class LockStep:
    """The `Sampled` route for several targets at once, with one pass over X for a step of them all."""

    def __init__(self, data: Dataset, share: float) -> None:
        self.data, self.share = data, share
        self._common_sample: Rows | None = None

    @staticmethod
    def pays(data: Dataset) -> bool:
        is_dear_to_read = not isinstance(data, Rows) or data.elements >= _SHORTEST_ROW * data.shape[0]
        return data.n_targets >= _FEWEST_TARGETS and is_dear_to_read

    def advance(self, members: Sequence[Member]) -> None:
        """Start these searches, and take each as far as plain steps will."""
        self._start(members)
        price = cost_model.in_passes(cost_model.of_hessian(self.data), self.data)
        while True:
            moves = [
                (member, member.search.objective.penalty.feasible(member.search.point.theta + step))
                for member in members
                if (step := member.next_step(price)) is not None
            ]
            if len(moves) < _FEWEST_TARGETS:
                return
            members = [member for member, trial in self._evaluate(moves) if member.accepts(trial)]

    def _start(self, members: Sequence[Member]) -> None:
        """From each sample's optimum. A search that its sample has misled is left for its route to start."""
        samples, moves, costs_to_beat = {member.k: self._sample(member) for member in members}, [], {}
        for member in members:
            objective = member.search.objective
            if not member.search.has_started and (
                found := sample_optimum(objective, samples[member.k], objective.baseline())
            ):
                theta, costs_to_beat[member.k] = found
                moves.append((member, theta))
        for member, point in self._evaluate(moves) if moves else ():
            if point.cost < costs_to_beat[member.k]:
                member.search.accept(point)
        for member in members:
            search, rows = member.search, samples[member.k]
            if search.has_started:
                member.route.hessian = DenseHessian.measure(
                    search.objective, search.point.theta, rows=rows, share=self.share
                )

    def _sample(self, member: Member) -> Dataset:
        """The common one, unless the rows that matter depend on y, as a rare class's do."""
        data = member.search.objective.data
        if data.family.importance(data.targets.mean, data.targets.mean) is not None:
            return sampling.gather(data, self.share)
        self._common_sample = self._common_sample or sampling.gather(self.data, self.share)
        return many.target(self._common_sample, member.k, is_copied=True)

    def _evaluate(self, moves: list[tuple[Member, Array]]) -> Iterator[tuple[Member, Point]]:
        chosen, thetas = np.array([member.k for member, _ in moves]), np.array([theta for _, theta in moves])
        for (member, theta), *sums in zip(moves, *self.data.reduce(many.evaluate, chosen, thetas), strict=True):
            yield member, member.search.objective.point(theta, *sums)

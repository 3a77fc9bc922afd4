"""What a route is, and what the choice of one depends on."""

import abc
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Dataset
from fastgd._penalties import Penalty
from fastgd._solver.objective import Objective
from fastgd._solver.problem import Problem, Specification
from fastgd._solver.search.loop import Search

Purpose = Literal[
    "fit",
    "path",  # many penalties
    "exact",  # `normal_equation`
    "in place",  # a wide problem that must not be reduced, or is the result of that
    "sample",  # a rough optimum of a sample
    "working set",
]


class Job(NamedTuple):
    """All that the choice of a route depends on. Of the data, that is only the shape, the layout and the loss."""

    data: Dataset
    purpose: Purpose
    is_smooth: bool  # without L1 or bounds
    is_ridge: bool  # smooth, with L2 on every feature
    allows_compiled: bool = False  # which reports no step until it has finished
    least_rows: int | None = None  # of any group, if the rows are in groups
    new_columns: int = 0  # that a working set has gained
    has_hessian: bool = False  # whether it has one of its other columns
    has_room: bool = True  # for a Hessian of them all, judged by the size of the whole X

    @classmethod
    def of(cls, problem: Problem, purpose: Purpose, l1: float, l2: float, allows_compiled: bool = False) -> Self:
        is_smooth, weights = problem.is_smooth(l1), problem.kept(problem.spec.weights)
        is_ridge = is_smooth and l2 > 0 and bool(weights if isinstance(weights, float) else np.all(weights))
        return cls(problem.reduced, purpose, is_smooth, is_ridge, allows_compiled)

    @classmethod
    def within(cls, objective: Objective, purpose: Purpose, **details: Any) -> Self:
        """For a problem that a route has posed."""
        is_smooth = objective.penalty.is_smooth
        return cls(objective.data, purpose, is_smooth, is_smooth and not objective.has_unpenalised_features, **details)


class Optima(NamedTuple):
    """A row for each of some penalties or targets."""

    theta: Array
    starting_costs: Array
    costs: Array
    gaps: Array  # infinite where θ is not proven optimal


class Solutions(NamedTuple):
    """From the compiled solver, with a row for each group."""

    theta: Array  # with θ₀, on the uncentred features
    status: Array  # an index into `kernels.newton.STATUSES`
    iterations: Array
    costs: Array  # J at the start and after each iteration, and then padding


class Sharing:
    """What the searches for many targets have in common. By default, nothing."""

    shares_passes = False  # whether a pass over X serves many targets
    batch_size = 1  # how many searches advance together

    def optima(self, tol: float) -> Optima | None:
        """One step to each target's optimum, without a search."""
        return None

    def equip(self, route: Any, k: int, objective: Objective) -> None:
        """Give target k's route what has been prepared for them all."""

    def advance(self, batch: Sequence[tuple[int, Search, Any]]) -> None:
        """Take these targets' searches as far as they can go together, before their routes finish them."""


class Route(abc.ABC):
    """A way to finish a search. It keeps what it has prepared, so a second run, under another penalty, is cheaper.

    Only `run` is required. The other methods are shortcuts, which by default solve and share nothing.
    """

    hessian: Any = None  # a dense one of all the rows, if the route keeps one
    has_cheap_proof = True

    @abc.abstractmethod
    def run(self, search: Search) -> str:
        """Start the search if it has no point yet, take it as far as it will go, and return the status."""

    def solve_small(
        self, rows: Any, spec: Specification, l2: float, tol: float, max_iter: int, start: Array | None
    ) -> Solutions | None:
        """A proven answer from one compiled call."""
        return None

    def solve_groups(self, groups: Any, spec: Specification, l2: float, tol: float, max_iter: int) -> None:
        """The same for each of the `compiled.Groups` that is small enough."""
        return

    def solve_penalties(self, objective: Objective, penalties: Iterable[Penalty], tol: float) -> Optima | None:
        """One step to each optimum, without a search."""
        return None

    def share_targets(self, data: Dataset, first: Objective) -> Sharing:
        """`data` has all the targets, and `first` is the objective of the first."""
        return Sharing()

    def share_folds(self, objective: Objective, tests: Sequence[Array]) -> Any:
        """The `FoldGrams` of folds whose test rows partition the data."""
        return None


Chooser = Callable[[Job], Route]

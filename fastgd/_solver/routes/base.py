"""What a route is, and what the choice of one depends on."""

import abc
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Dataset
from fastgd._data.dataset import Targets
from fastgd._penalties import Penalty
from fastgd._solver.kernels import state
from fastgd._solver.objective import Objective
from fastgd._solver.problem import Problem, Specification
from fastgd._solver.search.loop import Search

Purpose = Literal[
    "fit",
    "path",  # many penalties
    "exact",  # `normal_equation`
    "in place",  # a wide problem that must not be reduced, or is the result of that
    "sample",  # a rough optimum of a sample
    "anchors",  # the same for a few penalties, each with its Hessian
    "working set",
    "screened",  # a few penalties of a wide path, on the columns that they are likely to need
]


class Job(NamedTuple):
    """All that the choice of a route depends on. Of the data, that is only the shape, the layout and the loss."""

    data: Dataset
    purpose: Purpose
    is_smooth: bool  # without L1 or bounds
    has_ridge: bool  # on every feature
    allows_compiled: bool = False  # which reports no step until it has finished
    least_rows: int | None = None  # of any group, if the rows are in groups
    models: int = 1  # penalties, folds or targets that may be solved together, reporting no step until they finish
    new_columns: int = 0  # that a working set has gained
    has_hessian: bool = False  # whether it has one of its other columns
    has_room: bool = True  # for a Hessian of them all, judged by the size of the whole X
    is_on_path: bool = False  # so that a Hessian would serve the next penalties too

    @classmethod
    def of(cls, problem: Problem, purpose: Purpose, l1: float, l2: float, allows_compiled: bool = False) -> Self:
        is_smooth, weights = problem.is_smooth(l1), problem.kept(problem.spec.weights)
        has_ridge = l2 > 0 and bool(weights if isinstance(weights, float) else np.all(weights))
        return cls(problem.reduced, purpose, is_smooth, has_ridge, allows_compiled)

    @classmethod
    def within(cls, objective: Objective, purpose: Purpose, **details: Any) -> Self:
        """For a problem that a route has posed."""
        has_ridge = bool(objective.by_output(objective.penalty.ridge)[:, 1:].all())
        return cls(objective.data, purpose, objective.penalty.is_smooth, has_ridge, **details)


class Optima(NamedTuple):
    """A row for each of some penalties or targets."""

    theta: Array
    histories: Any  # the cost at the start, and after each iteration
    gaps: Array  # infinite where θ is not proven optimal


class Training(NamedTuple):
    """A fold's training rows, on a path."""

    counts: Array  # of each row
    targets: Targets
    share: float  # of the whole weight
    penalties: Penalty  # a stack, before they are scaled by that share


class Batch(NamedTuple):
    """Jobs for the compiled solver. Each is solved for each penalty in turn, until one fails."""

    rows: Any
    spec: Specification
    penalties: Array  # a row of l1 and l2 for each
    tol: float
    max_iter: int
    jobs: Array  # a row for each, as `kernels.state` lays it out
    starts: Array  # a flat θ for each, with θ₀. A cold one is only the intercepts that would suit it without offsets.
    polishes: bool = True  # whether to solve small ones to rounding
    order: Array | None = None  # of the rows, which the jobs' spans refer to
    marks_open: bool = False  # whether an optimum that may not be the only one gets the status OPEN

    @classmethod
    def of(
        cls, rows: Any, spec: Specification, l1: float, l2: float, tol: float, max_iter: int, start: Array | None
    ) -> Self:
        """All the rows, for each target."""
        count, start = rows.n_targets, rows.family.link(rows.targets.mean) if start is None else start
        jobs = np.array([(0, rows.shape[0], 0, 0, k, 1) for k in range(count)], float)
        return cls(rows, spec, np.array([(l1, l2)]), tol, max_iter, jobs, start.reshape(count, -1))


def new_jobs(first: Array | int, rows: Array | int, count: int) -> Array:
    jobs = np.zeros((count, state.JOB_SIZE))
    jobs[:, state.FIRST], jobs[:, state.ROWS], jobs[:, state.MULTIPLE] = first, rows, 1.0
    return jobs


class Solutions(NamedTuple):
    """Of some of a batch's jobs and penalties, which are the first two axes of each array."""

    jobs: Array | slice
    penalties: slice
    records: Array
    call: Any  # the `compiled.Call` that made them

    def whole(self, field: int) -> Array:
        """The STATUS, ITERATIONS or PASSES."""
        return self.records[..., field].astype(np.intp)

    @property
    def costs(self) -> Array:
        """J at the start and after each iteration, and then padding."""
        return self.records[..., state.COSTS : state.THETA]

    @property
    def theta(self) -> Array:
        """With a row for each output, and θ₀, on the uncentred features."""
        return self._vectors()[:, :, 0]

    @property
    def gradient(self) -> Array:
        return self._vectors()[:, :, 1]

    def _vectors(self) -> Array:
        return self.records[..., state.THETA :].reshape(len(self.records), -1, 2, *self.call.shape)


class Sharing:
    """What the searches for many targets have in common. By default, nothing."""

    shares_passes = False  # whether a pass over X serves many targets

    def optima(self, tol: float, starts: Array | None) -> Optima | None:
        """Each target's optimum, without a search."""
        return None

    def equip(self, route: Any, k: int, objective: Objective) -> None:
        """Give target k's route what has been prepared for them all."""


class Route(abc.ABC):
    """A way to finish a search. It keeps what it has prepared, so a second run, under another penalty, is cheaper.

    Only `run` is required. The other methods are shortcuts, which by default solve and share nothing.
    """

    hessian: Any = None  # a dense one of all the rows, if the route keeps one
    spectrum: Any = None  # a `RowSpectrum`, if `solve_penalties` has made one
    has_cheap_proof = True
    solves_folds = False  # whether it is ready to, having solved their penalties on all the rows
    screens_paths = False  # whether a path should begin as "screened" jobs
    most_rows = 0  # of a job that `solve_batch` takes

    @abc.abstractmethod
    def run(self, search: Search) -> str:
        """Start the search if it has no point yet, take it as far as it will go, and return the status."""

    def solve_batch(self, batch: Batch) -> Iterable[Solutions]:
        """From compiled calls, each of which is short enough to show progress after it."""
        return ()

    def solve_penalties(self, objective: Objective, penalties: Iterable[Penalty], tol: float) -> Optima | None:
        """Each optimum, without a search."""
        return None

    def solve_folds(self, objective: Objective, trainings: Sequence[Training], tol: float) -> tuple[Array, ...]:
        """If it `solves_folds`. For each fold and penalty: θ, whether it is proven, and whether it may have ties."""
        raise NotImplementedError

    def share_targets(self, data: Dataset, first: Objective) -> Sharing:
        """`data` has all the targets, and `first` is the objective of the first."""
        return Sharing()

    def share_folds(self, objective: Objective, tests: Sequence[Array]) -> Any:
        """The `FoldGrams` of folds whose test rows partition the data."""
        return None


Chooser = Callable[[Job], Route]

"""Rows in this process's memory, and the passes that can be made over them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastgd._data import arrays
from fastgd._data.arrays import Names, read_only
from fastgd._data.dataset import Dataset, Ledger, add_parts
from fastgd._data.dense import Dense
from fastgd._kernels import threads
from fastgd._kernels.jit import Array
from fastgd._kernels.ladder import blocked
from fastgd._kernels.layouts import stages_for
from fastgd._kernels.losses import LossHandle
from fastgd._kernels.problem import Plan, Problem, aligned_zeros, make_plan, round_up
from fastgd._kernels.simd import LANES
from fastgd._losses import SQUARED, Family

if TYPE_CHECKING:
    from fastgd._data.sparse import Sparse

_ABSENT = read_only(np.empty(0))
_PILOT_ROWS = 63
_QR_ELEMENTS = 1 << 17


def as_matrix(X: Any) -> tuple[Dense | Sparse, Names]:
    if arrays.is_sparse(X):
        from fastgd._data.sparse import Sparse

        return Sparse(X), None
    array, names = arrays.as_numbers("X", X)
    return Dense(array), names


class Rows(Dataset):
    """A whole data set, a sample of one, or one chunk of a Dask array."""

    def __init__(self, X: Any, family: Family, n_threads: int | None = None) -> None:
        self.matrix, self.names = as_matrix(X)
        self.shape, self.elements, self.is_sparse = self.matrix.shape, self.matrix.elements, self.matrix.is_sparse
        self.family, self.n_threads, self.ledger = family, n_threads, Ledger()
        self.first_row = 0
        self.y: Array = _ABSENT
        self.weights: Array | None = None
        self.offset: Array | None = None  # (outputs, m)
        self.centre: Array | None = None  # set by `centred_on`
        self._padded_centre = _ABSENT
        self.inflation: Array | float = 1.0  # in a sample, each row's weight over its weight in the whole data
        self._given_offset: Any = None
        self._plans: dict[tuple[int, bool], tuple[Plan, int]] = {}

    @classmethod
    def of(cls, X: Any, y: Any, weights: Any, offset: Any, family: Family, n_threads: int | None) -> Self:
        rows = cls(X, family, n_threads)
        rows.y = arrays.as_column("y", y, rows.shape[0])
        rows.weights = None if weights is None else arrays.as_column("sample_weight", weights, rows.shape[0])
        rows._given_offset, rows.has_offset = offset, offset is not None
        return rows

    def bind_offset(self, outputs: int) -> None:
        if self._given_offset is not None:
            self.offset = arrays.as_offset(self._given_offset, self.shape[0], outputs, self.first_row)

    def reduce(self, function: Callable[..., Any], *arguments: Any, combine: Callable[..., Any] = add_parts) -> Any:
        return function(self, *arguments)

    def map(self, function: Callable[..., Any], *arguments: Any) -> Self:
        return function(self, *arguments)

    def replace(self, **changes: Any) -> Self:
        """A view of the same X with other targets, weights, offsets or loss."""
        view = object.__new__(type(self))
        view.__dict__.update(self.__dict__)
        for name, value in changes.items():
            setattr(view, name, read_only(value) if isinstance(value, np.ndarray) else value)
        return view

    def centred_on(self, centre: Array) -> Self:
        """The view whose features are X − centre."""
        [padded] = aligned_zeros((round_up(len(centre), LANES),))
        padded[: len(centre)] = centre
        return (
            self.replace(centre=centre, _padded_centre=padded)
            if centre.any()
            else self.replace(centre=None, _padded_centre=_ABSENT)
        )

    def with_columns(self, columns: Array) -> Self:
        matrix = as_matrix(self.matrix.take_columns(columns))[0]
        ledger = Ledger(known_finite=True)  # a pass over these columns is no pass over X
        view = self.replace(matrix=matrix, shape=matrix.shape, elements=matrix.elements, ledger=ledger, _plans={})
        return view if self.centre is None else view.centred_on(self.centre[columns])

    def weighted(self, values: Any) -> Any:
        return values if self.weights is None else np.where(self.weights > 0, self.weights * values, 0.0)

    def live_rows(self) -> Array:
        return np.arange(self.shape[0]) if self.weights is None else np.flatnonzero(self.weights)

    def typical_row(self) -> Array:
        """NaN throughout if no row has weight."""
        live = None if self.weights is None else self.live_rows()
        count = self.shape[0] if live is None else len(live)
        if count == 0:
            return np.full(self.shape[1], np.nan)
        picks = np.arange(min(count, _PILOT_ROWS)) * count // min(count, _PILOT_ROWS)
        return self.screened(self.matrix.typical_row(picks if live is None else live[picks]).astype(np.float64))

    def screened(self, result: Array) -> Array:
        """Pass on something computed from X, unless it is not finite and a bad value in X is why."""
        if not np.isfinite(result).all():
            self.refuse_non_finite()
        return result

    def refuse_non_finite(self) -> None:
        if not self.ledger.known_finite:
            self.ledger.passes += 1
            self.matrix.refuse_non_finite(self.names, self.first_row)
            self.ledger.known_finite = True

    def thread_count(self, passes: int = 1) -> int:
        """How many threads suit work worth this many passes."""
        return threads.count_for((self.elements + 4 * self.shape[0]) * passes, self.n_threads)

    def problem(self, loss: LossHandle) -> Problem:
        weights = _ABSENT if self.weights is None else self.weights
        offset = _ABSENT[None] if self.offset is None else self.offset
        return Problem(self.matrix.operand, self.y, weights, offset, self._padded_centre, loss)

    def blocked_problem(self) -> Problem:
        return self.problem(self.family.block_handle(self.weights is not None))

    def blocked_plan(self, outputs: int, gradient: bool = True) -> tuple[Plan, int]:
        """The plan for a blocked pass, and the threads to run it on."""
        if (outputs, gradient) not in self._plans:
            stages, count = stages_for(self.matrix.operand), self.thread_count(outputs)
            addresses = stages.add_scores.address, stages.add_gradient.address if gradient else 0
            plan = make_plan(self.matrix.operand, self.shape, outputs, threads.team_of(count), addresses)
            self._plans[outputs, gradient] = plan, count
        return self._plans[outputs, gradient]

    def _pass(self, problem: Problem, plan: Plan, count: int, theta: Array) -> tuple[float, Array]:
        gradient = np.empty(theta.shape)
        self.ledger.passes += 1
        with threads.running_on(count):
            losses = blocked.evaluate(problem, plan, np.array(theta, order="C"), gradient)
        return losses, gradient

    def evaluate(self, theta: Array) -> tuple[float, Array]:
        """Σ w·loss and its gradient."""
        problem = self.blocked_problem()
        losses, gradient = self._pass(problem, *self.blocked_plan(len(theta)), theta)
        self.screened(gradient)
        self.family.raise_fault(problem.loss)
        return losses, gradient

    def scores(self, *thetas: Array, moves: int = 0) -> Array:
        """z as (len(thetas), outputs, m), in one pass. The last `moves` of them are steps, so get no offset."""
        m, stacked = self.shape[0], np.concatenate(thetas)
        plan, count = self.blocked_plan(len(stacked), gradient=False)
        plan = plan._replace(kept_scores=np.empty((len(stacked), round_up(m, LANES))))
        # The pass takes the number of rows from y, and reads neither y nor the loss.
        problem = self.replace(y=np.empty(m), offset=None).problem(SQUARED.sample_handle())
        self._pass(problem, plan, count, stacked)
        scores = self.screened(plan.kept_scores[:, :m]).reshape(len(thetas), -1, m)
        if self.offset is not None:
            scores[: len(thetas) - moves] += self.offset
        return scores

    def live_scores(self, *thetas: Array, moves: int = 0) -> Array:
        """`scores`, with a harmless 0 for each row that has no weight."""
        scores = self.scores(*thetas, moves=moves)
        if self.weights is not None and not self.weights.all():
            scores[..., self.weights == 0] = 0.0
        return scores

    def without_targets(self) -> Self:
        """The view whose loss is ½·z², so that its gradient at θ is [1, X]ᵀW[1, X]·θ."""
        return self.replace(family=SQUARED, y=np.zeros(self.shape[0]), offset=None)

    def moments(self) -> tuple[Array, Array]:
        """The weighted sums of [1, X] and of its squares, column by column."""
        plain, unit_score = self.without_targets(), np.eye(1, self.shape[1] + 1)
        plan, count = self.blocked_plan(1)
        squaring = plan._replace(add_gradient=stages_for(self.matrix.operand).add_squares.address)
        return plain.evaluate(unit_score)[1][0], self._pass(plain.blocked_problem(), squaring, count, unit_score)[1][0]

    def _scaled_rows(self, response: Array | None) -> tuple[Array, Array, Array]:
        rows = self.live_rows()
        roots = np.ones(len(rows)) if self.weights is None else np.sqrt(self.weights[rows])
        self.ledger.passes += 2 * len(rows) > self.shape[0]
        return rows, roots, np.zeros(len(rows)) if response is None else response[rows]

    def gram(self, response: Array | None = None) -> Array:
        """AᵀWA, where A = [1, X, response]. Rows without weight are not read."""
        count = self.thread_count(1 + self.shape[1] // LANES)
        centre, team = self._padded_centre, threads.team_of(count)
        with threads.running_on(count):
            return self.screened(self.matrix.gram(centre, *self._scaled_rows(response), team, count))

    def triangle(self, response: Array | None = None) -> Array:
        """The R of a QR factorisation of √W·A: what `gram` holds, without squaring the condition number."""
        rows, roots, response = self._scaled_rows(response)
        width = self.shape[1] + 2
        result, step = np.zeros((width, width), order="F"), max(256, _QR_ELEMENTS // width)
        for part in (slice(start, start + step) for start in range(0, len(rows), step)):
            block = np.empty((len(rows[part]), width), order="F")
            block[:, 0], block[:, 1:-1], block[:, -1] = 1.0, self.matrix.dense_rows(rows[part]), response[part]
            if self.centre is not None:
                block[:, 1:-1] -= self.centre
            result = stack_triangle(result, block * roots[part, None])
        return self.screened(result)


def stack_triangle(triangle: Array, block: Array) -> Array:
    """The R of `triangle` stacked on `block`."""
    from scipy.linalg.lapack import dtpqrt

    return dtpqrt(0, min(len(triangle), max(8, math.isqrt(len(triangle)))), triangle, block)[0]

"""Weighted least squares on the indicators of absorbed factors, for many columns at once.

The largest factor is eliminated exactly. The others are found by conjugate gradients on their Schur complement, which
is never formed. Its own diagonal preconditions that well while the levels are well mixed. Where they are joined only
through long chains, each factor's block is a graph Laplacian, and an approximate Cholesky factor of it takes over.
"""

import math
from typing import NamedTuple

import numpy as np

from fastgd._base.arithmetic import inverse_or_zero, slices
from fastgd._base.types import Array
from fastgd._jit.simd.vectors import LANES
from fastgd._matrices.panel import Sweeps
from fastgd._solver.kernels import laplacian
from fastgd._solver.kernels.tolerances import RESOLUTION

TO_ROUNDING = RESOLUTION / 4  # of a column's norm, which leaves a proof room for the rounding of its own sums
_TRIAL_STEPS = 6  # by which a preconditioner's rate is judged
_FACTORING_STEPS = 40  # what approximate factors cost, with the steps that they leave
_VISITS_AN_ENTRY, _FEW_ENTRIES = 24, 1 << 14  # a factor's entry takes about as long to find as 24 rows of a sweep
_MOST_STEPS, _MOST_IDLE_STEPS = 2000, 100


class Projection(NamedTuple):
    effects: Array  # (columns, levels), with the groups first
    residuals: Array  # (columns, m)


class _BlockFactor(NamedTuple):
    """Of one factor's block: the Laplacian of the graph whose edges are the rows, with the groups eliminated."""

    span: slice
    order: Array
    factor: laplacian.Factor

    @classmethod
    def of(cls, sweeps: Sweeps, codes: Array, span: slice, room: int) -> "_BlockFactor | None":
        """None if it would have more entries than this."""
        starts, diagonal = sweeps.levels.starts, sweeps.diagonal[span]
        groups, size, following = len(starts) - 1, len(diagonal), np.arange(1, len(codes) + 1)
        shuffled = np.random.default_rng(0).permutation(size)
        order = shuffled[np.argsort(diagonal[shuffled], kind="stable")]  # the lightest first, which fills least
        following[starts[1:] - 1] = -1
        heads, ends = np.r_[starts[:-1], np.full(size, -1)], (np.argsort(order) + groups)[codes - span.start]
        graph = laplacian.Graph(heads, following, ends, np.array(sweeps.weights))
        factor = laplacian.Factor(np.zeros(size + 1, np.intp), np.empty(room, np.intp), np.empty(room), np.empty(size))
        scratch = np.full(groups + size, -1), np.empty(size + 1, np.intp), np.empty(size + 1)
        return cls(span, order, factor) if laplacian.eliminate(graph, factor, *scratch) else None

    def solve(self, vectors: Array, results: Array) -> None:
        part = vectors[self.span].take(self.order, axis=0)
        laplacian.solve(self.factor, part)
        results[self.span][self.order] = part


class Projector:
    """It serves one set of weights. `earlier` served others, and lends its factors until they prove slow."""

    def __init__(self, sweeps: Sweeps, earlier: "Projector | None" = None) -> None:
        self.sweeps, self.groups = sweeps, sweeps.levels.sizes[0]
        self._blocks: list[_BlockFactor] = earlier._blocks if earlier else []
        self._steps, self._next_factoring = 0, 0.0
        self._inverse_diagonal = inverse_or_zero(sweeps.diagonal)[:, None].repeat(LANES, axis=1)
        self._inverse_totals = inverse_or_zero(sweeps.totals[self.groups :]) * (sweeps.diagonal > 0)

    def project(
        self, values: Array, limits: Array, start: Array | None = None, sums: Array | None = None, gain: float = 0.0,
        out: Array | None = None,
    ) -> Projection:  # fmt: skip
        """Fit each row of `values`, from these effects. `sums` is one more problem: a right-hand side by level.

        Each is solved until what it lacks, on unit-norm indicators, is within its limit, or has fallen by this `gain`.
        The residuals may go `out` to the values themselves.
        """
        count = len(values) + (sums is not None)
        effects, residuals = np.empty((count, len(self.sweeps.totals))), np.empty(values.shape) if out is None else out
        for batch in slices(count, LANES):
            width, others = batch.stop - batch.start, np.zeros((self.sweeps.size, LANES))
            if start is not None:
                others[:, :width] = start[batch, self.groups :].T
            problems = values[batch], sums if batch.stop == count else None
            if self.sweeps.size:
                lacking = self.sweeps.fit_groups(others, *problems, None)[1]
                others += self._solve(lacking, np.r_[limits[batch], np.full(LANES - width, np.inf)], gain)
            means = self.sweeps.fit_groups(others, *problems, residuals[batch])[0]
            effects[batch, : self.groups], effects[batch, self.groups :] = means.T[:width], others.T[:width]
        return Projection(effects, residuals)

    def solve(self, sums: Array, start: Array | None, limit: float, gain: float) -> Array:
        """Only that one problem."""
        if np.square(sums) @ inverse_or_zero(self.sweeps.totals) <= limit * limit:
            return np.zeros(len(sums))
        nothing = np.empty((0, len(self.sweeps.weights)))
        return self.project(nothing, np.array([limit]), None if start is None else start[None], sums, gain).effects[0]

    def _preconditioned(self, vectors: Array) -> Array:
        results = vectors * self._inverse_diagonal
        for block in self._blocks:
            block.solve(vectors, results)
        return results

    def _sizes(self, lacking: Array) -> Array:
        return np.sqrt(self._inverse_totals @ np.square(lacking))

    @np.errstate(all="ignore")
    def _solve(self, lacking: Array, limits: Array, gain: float) -> Array:
        """Conjugate gradients in each lane. The complement is singular, so each keeps the best point that it meets."""
        least = marked = self._sizes(lacking)
        limits, (point, best, direction) = np.maximum(limits, gain * least), np.zeros((3, *lacking.shape))
        earlier, idle = np.full(LANES, np.inf), 0
        for step in range(1, _MOST_STEPS):
            if not (is_open := least > limits).any() or idle > _MOST_IDLE_STEPS:
                break
            smoothed = self._preconditioned(lacking)
            energy = np.einsum("ij,ij->j", lacking, smoothed) * is_open
            direction = smoothed + energy * inverse_or_zero(earlier) * direction
            product, earlier = self.sweeps.multiply(direction), energy
            length = energy * inverse_or_zero(np.einsum("ij,ij->j", direction, product))
            point, lacking = point + length * direction, lacking - length * product
            has_gained = (sizes := self._sizes(lacking)) < least
            np.copyto(best, point, where=has_gained)
            least, idle = np.fmin(least, sizes), 0 if has_gained.any() else idle + 1
            self._steps += 1
            if step % _TRIAL_STEPS == 0:
                if self._steps >= self._next_factoring and _is_slow(marked, least, limits):
                    self._factorise()
                    earlier = np.full(LANES, np.inf)  # start again
                marked = least
        return best

    def _factorise(self) -> None:
        """A well-mixed factor would fill in, and needs only its diagonal. So each gets room for about as much work as
        the steps have taken, and more once they have taken more."""
        levels, room = self.sweeps.levels, self._steps * len(self.sweeps.weights) // _VISITS_AN_ENTRY + _FEW_ENTRIES
        found = [_BlockFactor.of(self.sweeps, *each, room) for each in zip(levels.codes, levels.spans, strict=True)]
        self._blocks = [block for block in found if block]
        self._next_factoring = math.inf if all(found) else 4 * self._steps


def _is_slow(before: Array, after: Array, limits: Array) -> bool:
    """Whether, at the rate of the last trial, some lane has further to go than factors would cost."""
    remaining, gained = np.log(after / limits), np.log(before / after)
    return bool((_TRIAL_STEPS * remaining > _FACTORING_STEPS * gained)[after > limits].any())

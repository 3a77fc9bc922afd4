"""In-memory data. The computations on it are in `passes`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from fastgd._base.arithmetic import slices
from fastgd._base.columns import Coding, Names
from fastgd._base.types import Array, read_only
from fastgd._checks import arrays, kinds
from fastgd._data.dataset import Dataset, PassCounter, Targets, add_parts
from fastgd._jit import threads
from fastgd._jit.simd.vectors import LANES
from fastgd._losses import Family
from fastgd._matrices.base import Matrix
from fastgd._matrices.dense import Dense

ABSENT = read_only(np.empty(0))
_PILOT_ROWS = 63  # rows sampled to choose a centre
_COPIED_VALUES = 1 << 19  # at a time, which then stay in cache
_SLAB_SCORES = 1 << 18  # scores held at a time, when there are several outputs


@dataclass(frozen=True)
class Prepared:
    """An X that is a checked matrix already, as a formula makes it."""

    matrix: Matrix
    names: Names
    source: Any  # the frame that it came from, which has any absorbed columns


def as_matrix(X: Any, weights: Any = None, coding: Coding | None = None, first_row: int = 0) -> tuple[Matrix, Names]:
    if type(X) is np.ndarray:
        return Dense(arrays.as_numbers("X", X)[0]), None
    if type(X) is Prepared:
        return X.matrix, X.names
    if kinds.is_sparse(X):
        from fastgd._matrices.sparse import Sparse  # deferred: imports SciPy

        return Sparse.of(X), None
    if not kinds.is_plain(X):
        from fastgd._checks import frames  # deferred: both import Narwhals
        from fastgd._data import features

        if (frame := frames.wrapped("X", X)) is not None:
            return features.from_frame(frame, weights, coding, first_row)
    return Dense(arrays.as_numbers("X", X)[0]), None


def _pick(values: Array, picks: Array) -> Array:
    """Along the last axis. `take` is the quicker, but would first copy the whole of a strided array."""
    return values.take(picks, axis=-1) if values.flags.c_contiguous else values[..., picks]


@dataclass(eq=False)
class Rows(Dataset):
    """A whole data set, a sample of one, or one chunk of a Dask array. `dataclasses.replace` makes a view."""

    matrix: Matrix
    names: Names
    family: Family
    n_threads: int | None = None
    y: Array = field(default_factory=lambda: ABSENT)  # (m,), or (targets, m)
    weights: Array | None = None
    offset: Any = None  # (outputs, m), once it is bound
    centre: Array = field(default_factory=lambda: ABSENT)  # padded, and empty for none
    sampling_weight: Array | None = None  # in a sample, each row's weight over its weight in the whole data
    is_rough: bool = False  # whether matrix products may be formed in float32
    first_row: int = 0
    whole: Rows | None = None  # the parent, if this is a subset of its columns
    counter: PassCounter = field(default_factory=PassCounter)
    targets: Targets = Targets(0.0, 0, ABSENT)  # noqa: RUF009 (it is immutable)
    target_names: Names = None
    has_features: bool = True

    def __post_init__(self) -> None:
        matrix, self.n_targets = self.matrix, len(self.y) if self.y.ndim > 1 else 1
        self.shape, self.elements, self.unit_costs = matrix.shape, matrix.elements, matrix.unit_costs
        self.is_sparse, self.has_offset = matrix.is_sparse, self.offset is not None
        self.categories, self.factor_of = matrix.categories, matrix.factor_of
        self.has_rough_gram = matrix.has_rough_gram

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any,
        weights: Any,
        offset: Any,
        family: Family,
        n_threads: int | None,
        coding: Coding | None = None,
        first_row: int = 0,
    ) -> Self:
        matrix, names = as_matrix(X, weights, coding, first_row)
        y, target_names = arrays.as_targets(y, matrix.shape[0])
        weights = None if weights is None else arrays.as_weights(weights, matrix.shape[0])
        return cls(matrix, names, family, n_threads, y, weights, offset, first_row=first_row, target_names=target_names)

    def bind_offset(self, outputs: int) -> None:
        if self.offset is not None:
            m, is_coupled = self.shape[0], self.family.is_coupled
            self.offset = arrays.as_offset(self.offset, m, outputs, is_coupled, self.first_row, self.weights)

    def reduce(self, function: Callable[..., Any], *arguments: Any, combine: Callable[..., Any] = add_parts) -> Any:
        return function(self, *arguments)

    def map(self, function: Callable[..., Any], *arguments: Any) -> Self:
        return function(self, *arguments)

    def centred_on(self, centre: Array) -> Self:
        """The view whose features are X − centre."""
        return replace(self, centre=Dense.padded(centre) if centre.any() else ABSENT)

    def rough(self) -> Self:
        return replace(self, is_rough=True)

    def unpadded_centre(self) -> Array:
        return self.centre[: self.shape[1]] if len(self.centre) else np.zeros(self.shape[1])

    def with_matrix(self, matrix: Matrix, **changes: Any) -> Self:
        """A view on a derived matrix. Its passes are not counted, and only X itself reports non-finite values."""
        return replace(self, matrix=matrix, counter=PassCounter(known_finite=True), **changes)

    def with_columns(self, columns: Array) -> Self:
        matrix = self.matrix.take_columns(
            columns, self.unpadded_centre()[columns], threads.count_for(self.elements, self.n_threads)
        )
        return self.with_matrix(matrix, centre=ABSENT, whole=self)

    def with_more_columns(self, columns: Array) -> Self:
        assert self.whole is not None
        whole, workers = self.whole, threads.count_for(self.whole.elements, self.n_threads)
        return self.with_matrix(self.matrix.widened(whole.matrix, columns, whole.unpadded_centre()[columns], workers))

    def without_features(self) -> Self:
        return self.with_matrix(Dense(np.zeros((self.shape[0], 1))), centre=ABSENT, whole=None, has_features=False)

    def with_family(self, family: Family) -> Self:
        return replace(self, family=family, counter=PassCounter(known_finite=self.counter.known_finite))

    def without_levels(self, columns: Array) -> Self:
        """The view in which these columns, which are levels, are 0 in every row."""
        matrix: Any = self.matrix
        zeroed = matrix.without_levels(columns)
        zeroed.categories = matrix.categories
        return replace(self, matrix=zeroed)

    def compact(self) -> Self:
        matrix = self.matrix.compact(self.weights)
        return self if matrix is self.matrix else self.with_matrix(matrix)

    def occupied_columns(self) -> Array | None:
        return self.matrix.occupied_columns()

    def take(self, picks: Array, matrix: Matrix | None = None) -> Self:
        """A copy of these rows, with `matrix` as their features if it is given."""
        taken = {name: _pick(column, picks) for name, column in self.by_row().items()}
        return self.with_matrix(matrix or self.matrix.take(picks), **taken)

    def resampled(self, counts: Array) -> Self:
        return self.picked(np.repeat(np.arange(len(counts)), counts))

    def picked(self, picks: Array) -> Self:
        """As `take`, and it keeps the categories."""
        matrix = self.matrix.take(picks)
        matrix.categories = self.categories
        return self.take(picks, matrix)

    def row_slice(self, part: slice) -> Self:
        columns = {name: column[..., part] for name, column in self.by_row().items()}
        return self.with_matrix(self.matrix.row_slice(part.start, part.stop), **columns)

    def slabs(self, outputs: int) -> Iterator[Self]:
        """All the rows, in slabs if there are several outputs, to bound the memory for scores."""
        m = self.shape[0]
        count = -(-m // (_SLAB_SCORES // outputs + LANES))
        if outputs == 1 or count == 1:
            yield self
            return
        self.counter.passes += 1
        plans = self.counter.plans.setdefault(("slabs", count), {})
        for slab in map(self.row_slice, slices(m, -(-m // count))):
            slab.counter.plans = plans  # the first is the longest, so its plans serve them all
            yield slab

    def live_slabs(self, outputs: int) -> Iterator[Self]:
        """The same, except that a sample which was left in place is copied, a piece at a time."""
        if self.sampling_weight is None or not 0 < len(live := self.live_rows()) < self.shape[0]:
            yield from self.slabs(outputs)
            return
        plans = self.counter.plans.setdefault(("live", len(live)), {})
        for part in slices(
            len(live), min(_COPIED_VALUES * self.shape[0] // (self.elements + 1), _SLAB_SCORES // outputs) + 1
        ):
            piece = self.take(live[part])
            piece.counter.plans = plans
            yield piece

    def by_row(self) -> dict[str, Array]:
        """The per-row arrays other than X, with rows along the last axis."""
        columns = {name: getattr(self, name) for name in ("y", "weights", "offset", "sampling_weight")}
        return {name: column for name, column in columns.items() if column is not None}

    def weighted(self, values: Any) -> Any:
        """The values times the weights. A row without weight gives 0, whatever its value."""
        return values if self.weights is None else np.where(self.weights > 0, self.weights * values, 0.0)

    def weights_or_ones(self) -> Array:
        return np.ones(self.shape[0]) if self.weights is None else self.weights

    def live_rows(self) -> Array:
        return np.arange(self.shape[0]) if self.weights is None else np.flatnonzero(self.weights != 0)

    def typical_row(self) -> Array:
        """From rows evenly spaced by weight. NaN throughout if no row has any."""
        count = min(self.shape[0], _PILOT_ROWS)
        marks = (np.arange(count) + 0.5) / count
        if self.weights is None:
            picks = (marks * self.shape[0]).astype(np.intp)
        elif (running := self.weights.cumsum())[-1] > 0:
            picks = running.searchsorted(marks * running[-1], "right")
        else:
            return np.full(self.shape[1], np.nan)
        return self.check_finite(self.matrix.typical_row(picks, self.weights).astype(np.float64))

    def check_finite(self, result: Array) -> Array:
        """Return a result computed from X. If it is not finite, first raise for any non-finite value in X."""
        if not np.isfinite(result).all():
            self.refuse_non_finite()
        return result

    def refuse_non_finite(self) -> None:
        if not self.counter.known_finite:
            self.counter.passes += 1
            self.matrix.refuse_non_finite(self.names, self.first_row)
            self.counter.known_finite = True

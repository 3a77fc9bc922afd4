"""What `fit_groups` returns."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastgd._base.errors import require_offset
from fastgd._base.types import Floats
from fastgd._checks import grouping
from fastgd._results.predict import Predictor
from fastgd._results.result import Result, Stored, standard_errors


@dataclass(frozen=True, eq=False, repr=False)
class GroupResults(Stored, Mapping[Hashable, Result]):
    """A read-only mapping from each group's label to its `Result`, in sorted order. Each is built when asked for.

    Attributes:
        groups: the labels.
        theta, cost, status, std_error: those of every group, stacked.
    """

    __module__ = "fastgd"
    __eq__, __hash__ = object.__eq__, object.__hash__
    _FORMAT = 1  # the pickle format's version

    groups: NDArray[Any]
    theta: Floats
    status: NDArray[np.str_]
    _costs: Floats  # the cost histories, concatenated
    _ends: NDArray[np.intp]  # the end index of each history
    _passes: NDArray[np.intp]
    _rows: NDArray[np.intp]
    _shared: dict[str, Any]  # the fields common to every `Result`
    _covariance: Floats | None = None
    _degrees_of_freedom: Floats | None = None
    _covariance_kind: str | None = None
    format_version: int = _FORMAT

    @property
    def cost(self) -> Floats:
        return self._costs[self._ends - 1]

    @property
    def std_error(self) -> Floats | None:
        return standard_errors(self._covariance, self.theta)

    def __len__(self) -> int:
        return len(self.groups)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(grouping.as_keys(self.groups))

    def __getitem__(self, label: Hashable) -> Result:
        k = grouping.place_of(self.groups, label)
        history = self._costs[self._ends[k - 1] if k else 0 : self._ends[k]]
        run: dict[str, Any] = dict(cost=float(history[-1]), cost_history=history, n_iter=len(history) - 1)
        run.update(n_passes=int(self._passes[k]), _rows=int(self._rows[k]))
        if self._covariance is not None and self._degrees_of_freedom is not None:
            run["covariance"], run["_degrees_of_freedom"] = self._covariance[k], self._degrees_of_freedom[k, ...]
            run["_covariance_kind"] = self._covariance_kind
        return Result(theta=self.theta[k], status=self.status[k].item(), **self._shared | run)

    def predict(self, X: Any, groups: Any, *, offset: Any = None) -> Floats:
        """The hypothesis for each row of X, from the model of its group. `offset` is as for `Result.predict`."""
        first = self[self.groups[0]]
        require_offset(offset, first.had_offset)
        theta = self.theta if first.fit_intercept else np.insert(self.theta, 0, 0.0, axis=-1)
        predictor = Predictor(first.coef, first.intercept, first.loss, first.feature_names)
        return predictor.by_group(X, offset, theta, self.groups, groups)

    def __repr__(self) -> str:
        counts = zip(*np.unique(self.status, return_counts=True), strict=True)
        return f"GroupResults of {len(self):,} groups: {', '.join(f'{count:,} {status}' for status, count in counts)}"

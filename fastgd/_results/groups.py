"""What `fit_groups` returns."""

import itertools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastgd._base.columns import coef_names, reference_mask, spans
from fastgd._base.errors import require_offset
from fastgd._base.types import Floats
from fastgd._checks import grouping
from fastgd._results.predict import Predictor
from fastgd._results.result import Result, Stored, standard_errors
from fastgd._results.summary import coefficient_rows


@dataclass(frozen=True, eq=False, repr=False)
class GroupResults(Stored, Mapping[Hashable, Result]):
    """A read-only mapping from each group's label to its `Result`, in sorted order. Each is built when asked for.

    Attributes:
        groups: the labels.
        theta, cost, status, std_error: those of every group, stacked. A level that a group lacks has a coefficient of 0
            here, and is left out of that group's own `Result`.
    """

    __module__ = "fastgd"
    __eq__, __hash__ = object.__eq__, object.__hash__
    _FORMAT = 2  # the pickle format's version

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
    _statistics: Floats | None = None
    _centres: Floats | None = None  # as in a `stacked.Stack`, for the groups that are not among the next
    _supplements: dict[int, Any] | None = None
    _has_level: NDArray[np.bool_] | None = None  # (groups, coefficients), if there are categorical columns
    format_version: int = _FORMAT

    @property
    def cost(self) -> Floats:
        return self._costs[self._ends - 1]

    @property
    def std_error(self) -> Floats | None:
        return standard_errors(self._covariance, self.theta)

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A dict for each coefficient of each group, ready for a data frame: `summary`'s, with `group` and `status`."""
        shared, theta = self._shared, self.theta.reshape(len(self), -1, self.theta.shape[-1])
        names = coef_names(shared["feature_names"], shared["categories"], theta.shape[-1] - shared["fit_intercept"])
        first = dict(group=np.fromiter(self, object, len(self)), status=self.status)
        names = ("intercept",) * shared["fit_intercept"] + names
        rows = coefficient_rows(names, theta, self.std_error, self._degrees_of_freedom, 0.95, **first)
        return list(itertools.compress(rows, np.broadcast_to(self._is_own(slice(None))[:, None], theta.shape).flat))

    def _is_own(self, k: int | slice) -> NDArray[np.bool_]:
        """Which entries in a row of θ belong to these groups' own models."""
        is_own, shared = np.ones((*self.status[k].shape, self.theta.shape[-1]), bool), self._shared
        if self._has_level is not None:
            for name, span in spans(shared["feature_names"], shared["categories"]).items():
                if name in shared["categories"]:
                    is_own[..., np.add(span, shared["fit_intercept"])] = self._has_level[k, span]
        return is_own

    def __len__(self) -> int:
        return len(self.groups)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(grouping.as_keys(self.groups))

    def __getitem__(self, label: Hashable) -> Result:
        k = grouping.place_of(self.groups, label)
        history = self._costs[self._ends[k - 1] if k else 0 : self._ends[k]]
        run: dict[str, Any] = dict(cost=float(history[-1]), cost_history=history, n_iter=len(history) - 1)
        run.update(n_passes=int(self._passes[k]), _rows=int(self._rows[k]))
        is_own, categories = self._is_own(k), self._shared["categories"]
        run["theta"] = self.theta[k] if is_own.all() else self.theta[k][..., is_own]
        if self._has_level is not None:
            columns, has_level = spans(self._shared["feature_names"], categories), self._has_level[k]
            run["categories"] = {
                name: tuple(itertools.compress(levels, has_level[columns[name]])) for name, levels in categories.items()
            }
        run = self._shared | run
        return Result(status=self.status[k].item(), **run | self._errors(k, is_own, run))

    def _errors(self, k: int, is_own: NDArray[np.bool_], run: dict[str, Any]) -> dict[str, Any]:
        """The fields of a `Result` that come with a covariance. `run` has its others."""
        if self._covariance is None or self._degrees_of_freedom is None:
            return {}
        flat = np.resize(is_own, self.theta[k].size)
        covariance, freedom = self._covariance[k][np.ix_(flat, flat)], self._degrees_of_freedom[k, ...]
        fields = dict(covariance=covariance, _covariance_kind=self._covariance_kind, _degrees_of_freedom=freedom)
        if self._statistics is None or self._supplements is None or self._centres is None:
            return fields
        if k in self._supplements:
            supplements = [[part[..., is_own] for part in parts] for parts in self._supplements[k]]
        else:
            from fastgd._inference.score_variance import Supplement  # deferred: imports the solver

            centre, row = self._centres[k][:, is_own]
            is_reference = reference_mask(run["feature_names"], run["categories"], run["theta"], covariance.diagonal())
            regular = Supplement.of_regular(covariance, centre, row if run["fit_intercept"] else None, is_reference)
            supplements = [list(regular)]
        return fields | dict(_statistics=self._statistics[k], _supplements=tuple(map(tuple, supplements)))

    def predict(self, X: Any, groups: Any, *, offset: Any = None) -> Floats:
        """The hypothesis for each row of X, from the model of its group. `offset` is as for `Result.predict`."""
        shared = self._shared
        require_offset(offset, shared["had_offset"])
        theta = self.theta if shared["fit_intercept"] else np.insert(self.theta, 0, 0.0, axis=-1)
        names, categories = shared["feature_names"], shared["categories"]
        predictor = Predictor(theta[0, ..., 1:], 0.0, shared["loss"], names, categories=categories)
        return predictor.by_group(X, offset, theta, self.groups, groups, self._has_level)

    def __repr__(self) -> str:
        counts = zip(*np.unique(self.status, return_counts=True), strict=True)
        return f"GroupResults of {len(self):,} groups: {', '.join(f'{count:,} {status}' for status, count in counts)}"

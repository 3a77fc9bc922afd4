"""From a user's data and options to an `Objective`, and from its θ back to the user's."""

import copy
import math
from typing import Any, NamedTuple, Self

import numpy as np

from fastgd._base.columns import coef_names
from fastgd._base.forks import cached_property
from fastgd._base.types import Array
from fastgd._checks import options
from fastgd._data import Dataset, Rows, column_options, passes
from fastgd._data.column_options import NO_LEVELS, References, is_level
from fastgd._data.targets import one_target
from fastgd._matrices.kernels.moments import variance
from fastgd._penalties import ElasticNet, Penalty, Ridge
from fastgd._solver.kernels.tolerances import score_rounding
from fastgd._solver.objective import Objective

_NAMED_COLUMNS = 5  # in a warning
_NEGLIGIBLE = 1e-6  # a column with a smaller share of a separating direction is not named


class Specification(NamedTuple):
    """All that defines the cost but the data and the strengths of the penalties. Arrays go by feature."""

    fit_intercept: bool
    weights: Array | float = 1.0
    standardize: bool = False
    bounds: tuple[Array | float, Array | float] | None = None
    is_penalised: bool = True  # otherwise every categorical column needs a reference

    @classmethod
    def of(cls, data: Dataset, fit_intercept: Any, weights: Any, standardize: Any, bounds: Any, l1_or_l2: Any) -> Self:
        return cls(
            options.flag("fit_intercept", fit_intercept),
            column_options.penalty_weights(weights, data),
            options.flag("standardize", standardize),
            column_options.bounds(bounds, data),
            bool(l1_or_l2),
        )

    def references(self, data: Dataset, absent: Array = NO_LEVELS) -> References:
        return References.of(data, self.fit_intercept, self.weights * self.is_penalised, absent)

    def of_columns(self, columns: Array) -> Self:
        def taken(values: Any) -> Any:
            return values[columns] if np.ndim(values) else values

        bounds = self.bounds and (taken(self.bounds[0]), taken(self.bounds[1]))
        return self._replace(weights=taken(self.weights), bounds=bounds)


class Problem:
    """Prepared once for any number of penalties. What takes a pass over X waits until it is needed.

    Attributes:
        reduced: the data without reference levels and empty sparse columns, whose coefficients are 0.
        columns: the features that it keeps, or None for all.
        view: the same, centred, so that a timestamp loses no digits to its mean. The intercept takes up the shift.
    """

    def __init__(self, data: Dataset, spec: Specification, absent: Array = NO_LEVELS) -> None:
        """`absent` are the levels that no row with weight has, if the data is a fold."""
        self.data, self.spec, self.absent = data, spec, absent
        lower, upper = spec.bounds or (-math.inf, math.inf)
        allows_zero = spec.bounds is None or (np.all(lower <= 0) and np.all(upper >= 0))
        self.columns = data.occupied_columns() if allows_zero else None
        self.references = spec.references(data, absent)
        if self.references.factors or len(absent):
            column_options.refuse_bounded_references(lower, upper, data, self.references.columns)
            occupied = np.arange(data.shape[1]) if self.columns is None else self.columns
            self.columns = np.setdiff1d(occupied, np.r_[self.references.columns, absent], assume_unique=True)
            if len(self.columns) == 0:  # the solvers need a column, if only an empty one
                data, self.columns = data.map(Rows.without_levels, occupied), occupied
        if self.columns is not None:
            data.reduce(Rows.refuse_non_finite, combine=lambda *_: None)
            data = data.with_columns(self.columns)
        self.reduced = data.compact()

    @cached_property
    def centre(self) -> Array:
        return self.reduced.typical_row() if self.spec.fit_intercept else np.zeros(self.reduced.shape[1])

    @cached_property
    def view(self) -> Dataset:
        return self.reduced.map(Rows.centred_on, self.centre)

    def of_target(self, k: int, is_copied: bool = False) -> Self:
        """The same for one column of y."""
        problem = copy.copy(self)
        problem.reduced = one_target(self.reduced, k, is_copied)
        vars(problem).pop("view", None)
        return problem

    def kept(self, values: Array | float) -> Array | float:
        """Of a value for each feature, those of `columns`."""
        return values if self.columns is None or np.ndim(values) == 0 else np.take(values, self.columns)

    def _by_entry(self, values: Array | float, for_intercept: float) -> Array:
        params = self.reduced.zero_theta()
        params[:, 0], params[:, 1:] = for_intercept, self.kept(values)
        return params.ravel()

    def variances(self) -> Array:
        """The weighted variance of each entry's feature."""
        view = self.view if self.spec.fit_intercept else self.view.map(Rows.centred_on, self.view.typical_row())
        return np.tile(variance(view.targets.total_weight, *view.reduce(passes.moments)), view.outputs)

    @cached_property
    def penalty_weights(self) -> tuple[Array, Array]:
        """What multiplies `l1` and `l2` for each entry of θ."""
        weights = self._by_entry(self.spec.weights, 0.0)
        if not self.spec.standardize:
            return weights, weights
        variances = self.variances()
        variances[(variances == 0) | (self._by_entry(is_level(self.data), 0.0) > 0)] = 1.0
        return weights * np.sqrt(variances), weights * variances

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        lower, upper = self.spec.bounds or (-math.inf, math.inf)
        return self._by_entry(lower, -math.inf), self._by_entry(upper, math.inf)

    def is_smooth(self, l1: float) -> bool:
        return self.spec.bounds is None and not (l1 and np.count_nonzero(self.kept(self.spec.weights)))

    def penalty(self, l1: float, l2: float) -> Penalty:
        lasso, ridge = self.penalty_weights
        return Ridge(l2 * ridge) if self.is_smooth(l1) else ElasticNet(l2 * ridge, l1 * lasso, *self.limits)

    def penalties(self, strengths: Array, l1_ratio: float) -> Penalty:
        """A stack, with a row for each strength."""
        (lasso, ridge), column = self.penalty_weights, strengths[:, None]
        if self.is_smooth(l1_ratio):
            return Ridge(column * (1 - l1_ratio) * ridge)
        limits = (np.broadcast_to(limit, (len(column), len(limit))) for limit in self.limits)
        return ElasticNet(column * (1 - l1_ratio) * ridge, column * l1_ratio * lasso, *limits)

    def objective(self, penalty: Penalty) -> Objective:
        return Objective(self.view, self.centre, self.spec.fit_intercept, penalty)

    def public(self, objective: Objective, theta: Array) -> Array:
        """θ as users see it."""
        return self.laid_out(objective.uncentred(theta))

    def laid_out(self, params: Array) -> Array:
        """In the shape of a public θ, with 0 for each feature that was left out."""
        return self.data.public_theta(self._widened(params), self.spec.fit_intercept)

    def places(self) -> Array:
        """Where each entry of the flat public θ lies in the objective's, or −1 for one that was left out of the fit."""
        entries = self.reduced.zero_theta()
        return self.laid_out(np.arange(1.0, entries.size + 1).reshape(entries.shape)).ravel().astype(np.intp) - 1

    def is_reference(self) -> Array:
        """For each entry of the public θ of one output."""
        return np.isin(
            np.arange(-self.spec.fit_intercept, self.data.shape[1] * self.data.has_features), self.references.columns
        )

    def centred(self, theta: Array) -> Array:
        """The parameters that give the same scores on the view as a public θ does on the data."""
        params = np.atleast_2d(theta if self.spec.fit_intercept else np.insert(theta, 0, 0.0, axis=-1))
        params = params if self.data.has_features else np.pad(params, ((0, 0), (0, 1)))
        params = params.copy() if self.columns is None else params[:, np.r_[0, self.columns + 1]]
        params[:, 0] += params[:, 1:] @ self.centre
        return params

    def centring_limits(self, theta: Array, gap: float) -> bool:
        """Whether the centred scores round by more than this gap in J, and by far more than the caller's would.

        That happens when the median row is an outlier whose curvature has vanished.
        """
        data = self.reduced
        if not (data.family.saturates and self.spec.fit_intercept):
            return False
        centred, own = abs(self.centred(theta)[:, 0]).max(), abs(theta[..., 0]).max()
        return centred > 4 * (own + 1) and score_rounding(centred**2 * data.targets.mean.sum()) > gap

    def private(self, objective: Objective, params: Array) -> Array:
        """The nearest θ of the objective to a user's."""
        if self.columns is not None:
            params = self.references.rebased(params)[:, np.r_[0, self.columns + 1]]
        theta = objective.centred(params)
        if objective.has_unpenalised_features:  # nothing else would clear a constant column
            objective.by_output(theta)[:, self.view.reduce(passes.squares) == 0] = 0.0
        return objective.penalty.feasible(theta)

    def _widened(self, params: Array) -> Array:
        if self.columns is None:
            return params
        whole = self.data.zero_theta()
        whole[:, 0], whole[:, self.columns + 1] = params[:, 0], params[:, 1:]
        return whole

    def separating_columns(self, direction: Array) -> str:
        """The columns that contribute most to a separating direction, in words."""
        spreads = np.sqrt(self.view.reduce(passes.squares) / self.view.targets.total_weight)
        moves = self._widened(direction.reshape(self.view.outputs, -1))
        moves = moves - np.median(moves, axis=0) if len(moves) > 1 else moves  # only differences count
        scales = np.where(is_level(self.data), 1.0, self._widened(np.tile(spreads, (len(moves), 1)))[0, 1:])
        rounding = _NEGLIGIBLE * max(abs(moves[:, 1:] * scales).max(), abs(moves[:, 0]).max())
        moves = np.array([self.references.simplest(move, rounding) for move in moves])
        sizes = abs(moves[:, 1:] * scales).max(axis=0)
        return name_columns(self.data, sizes * (sizes > rounding))

    def constant_columns(self, is_empty: Array) -> str | None:
        """In words, the columns that only repeat the intercept, among the entries of θ that no row moves."""
        is_constant = is_empty[: len(self.centre) + 1] * np.r_[0.0, self.centre] != 0
        is_constant &= is_constant.any() and self.view.reduce(passes.squares) == 0
        return name_columns(self.data, self._widened(is_constant[None] * 1.0)[0, 1:]) if is_constant.any() else None


def name_columns(data: Dataset, sizes: Array) -> str:
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > _NEGLIGIBLE * sizes.max())]
    labels = coef_names(data.names, data.categories, len(sizes)) if data.categories else data.names
    names = [repr(labels[j]) if labels else str(j) for j in order[:_NAMED_COLUMNS]]
    others = f" and {len(order) - len(names)} more" * (len(order) > len(names))
    return f"column{'s' * (len(order) > 1)} {', '.join(names)}{others}" if names else "the intercept"

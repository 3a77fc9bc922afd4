"""`Result`, the `Stored` base of the picklable results, the callback's `State`, and `DivergenceError`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np

from fastgd._base import columns
from fastgd._base.errors import require_offset
from fastgd._base.statistics import as_mapping
from fastgd._base.types import Floats
from fastgd._checks import options
from fastgd._data import Dataset
from fastgd._data.formula import Formula, named_column
from fastgd._losses import AnyLoss
from fastgd._results import json
from fastgd._results.predict import Predictor
from fastgd._results.summary import Summary, summarise
from fastgd._results.wald import WaldTest


class Stored:
    """Base for a frozen dataclass with a `format_version`. Its arrays are read-only, and a newer pickle is refused."""

    _FORMAT: ClassVar[int]

    def __post_init__(self) -> None:
        for value in self.__dict__.values():
            if type(value) is np.ndarray:
                value.setflags(write=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state["format_version"]) > self._FORMAT:
            name = type(self).__name__
            raise ValueError(f"this {name} has format {version}, from a newer fastgd: upgrade to open it")
        self.__dict__.update(state, format_version=self._FORMAT)
        self.__post_init__()


# The pickle and JSON format. Raise it when a field is added. Older files open with None in that field.
FORMAT_VERSION = 5

Status = Literal["grad_tol", "cost_tol", "optimal", "max_iter", "callback", "stalled", "separated", "diverged"]


@dataclass(frozen=True)
class State:
    """A run after one of its iterations, counted from 1. `theta` is a copy."""

    iteration: int
    theta: Floats
    cost: float


Callback = Callable[[State], Any]


def standard_errors(covariance: Floats | None, theta: Floats) -> Floats | None:
    return None if covariance is None else np.sqrt(covariance.diagonal(0, -2, -1)).reshape(theta.shape)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Stored):
    """A fitted model, with the record of the run that found it. It is immutable, and holds no reference to X.

    Attributes:
        theta: `[θ₀, θ₁, …, θₙ]`, without θ₀ if there is no intercept. There is one such row for each class of
            softmax, or for each of many targets.
        cost: J at `theta`, summed over the targets.
        cost_history: J at the start and after each iteration.
        path: θ at the start and after each update, if `record_path` was set.
        n_iter, n_passes, seconds: the iterations done, the times that all of X was read, and the wall time.
        status: why the run stopped.
        loss, l1, l2, fit_intercept, had_offset: the problem.
        variant, learning_rate, feature_scaling: what really ran, or None where that does not apply.
        feature_names: the columns of X, if it was a data frame.
        categories: the levels of each categorical column, in the order of their coefficients.
        covariance: of the flat `theta`, if `fit` was asked for one. It has NaN for what the data does not determine.
        effects, dropped: with `absorb`, each factor's effect for each level, and the number of rows left out.
    """

    __module__ = "fastgd"
    _FORMAT = FORMAT_VERSION

    theta: Floats
    cost: float
    cost_history: Floats
    path: Floats | None = None
    n_iter: int
    n_passes: int
    seconds: float
    status: Status
    loss: AnyLoss
    l1: float
    l2: float
    fit_intercept: bool
    had_offset: bool
    variant: str | None = None
    learning_rate: float | None = None
    feature_scaling: bool | None = None
    feature_names: tuple[Hashable, ...] | None = None
    categories: dict[Hashable, tuple[Hashable, ...]] = field(default_factory=dict)
    covariance: Floats | None = None
    effects: columns.Effects | None = None
    dropped: int | None = None
    _absorbed: columns.Absorbed | None = None
    _formula: Formula | None = None
    # For the summary, tests and intervals.
    _covariance_kind: str | None = None
    _degrees_of_freedom: Floats | None = None
    _rows: int | None = None
    _statistics: Floats | None = None
    _supplements: tuple[tuple[Floats, ...], ...] | None = None  # the fields of a `Supplement` for each target
    # For the legends of plots.
    _momentum: float | None = None
    _batch_size: int | None = None  # 0 for all the rows
    format_version: int = FORMAT_VERSION

    def __setstate__(self, state: dict[str, Any]) -> None:
        added = {name: None for name, default in _DEFAULTS.items() if default is None}
        super().__setstate__(added | {"categories": {}} | state)

    @property
    def converged(self) -> bool:
        return self.status in ("grad_tol", "cost_tol", "optimal")

    @property
    def intercept(self) -> Any:
        """θ₀, or 0 without one: a float, or an array with one for each class or target."""
        values = self.theta[..., 0] if self.fit_intercept else np.zeros(self.theta.shape[:-1])
        return values if values.ndim else float(values)

    @property
    def coef(self) -> Floats:
        return self.theta[..., 1:] if self.fit_intercept else self.theta

    @property
    def coef_names(self) -> tuple[str, ...]:
        """A name for each coefficient: "age", "size[small]", or for an array "x1", "x2"…"""
        return columns.coef_names(self.feature_names, self.categories, self.coef.shape[-1])

    @property
    def std_error(self) -> Floats | None:
        """The standard errors, in `theta`'s shape, if there is a covariance."""
        return standard_errors(self.covariance, self.theta)

    @property
    def statistics(self) -> Mapping[str, Any] | None:
        """If there is a covariance: rows, rank, residual_df, deviance, null_deviance, r_squared, dispersion,
        log_likelihood, aic and bic. With many targets each is an array. What the loss does not define is NaN."""
        return None if self._statistics is None else as_mapping(self._statistics)

    def predict(self, X: Any, *, offset: Any = None, unseen: Literal["raise", "zero"] = "raise") -> Any:
        """The hypothesis h(z) for each row of X: a value, a probability, a mean count or a row of class probabilities.

        Named columns are matched by name, and levels by label. A level that the fit never saw is an error, unless
        `unseen="zero"` gives it a coefficient or an effect of 0. `offset` is required if the fit had one; 0 gives
        rates. The answer for Dask input is lazy.
        """
        return self._predictor(offset)(X, self._column(X, offset), unseen)

    def predict_interval(
        self, X: Any, *, level: float = 0.95, kind: Literal["mean", "observation"] = "mean", offset: Any = None,
        unseen: Literal["raise", "zero"] = "raise",
    ) -> tuple[Any, Any]:  # fmt: skip
        """(lower, upper) for the "mean" of each row of X, or under least squares for a new "observation" of weight 1.

        They are NaN for a row whose mean the data does not determine. The other arguments are those of `predict`.
        """
        from fastgd._results import report  # deferred, here and below: a process that only predicts needs no solver

        intervals = report.intervals(self, options.real("level", level, positive=True, below=1), kind)
        return intervals.of(self._predictor(offset), X, self._column(X, offset), unseen)

    def residuals(
        self, X: Any, y: Any, *, kind: Literal["deviance", "pearson", "response"] = "deviance",
        sample_weight: Any = None, offset: Any = None,
    ) -> Floats:  # fmt: skip
        """One for each row. The squares of the first kind sum to the deviance, and those of the second to Pearson's χ².

        The last is y − h(z), without the weights. Under softmax, it and Pearson's have a column for each class.
        """
        from fastgd._results.residuals import residuals

        y, weights, own_offset = (self._column(X, each) for each in (y, sample_weight, offset))
        return residuals(self._predictor(offset), X, y, kind, weights, own_offset, bool(self.dropped))

    def wald_test(self, *names: Hashable) -> WaldTest:
        """(statistic, df, p_value) for the hypothesis that these coefficients are all 0.

        It is χ², or F where `summary` has t. A name is a coefficient's, "intercept", a categorical column's for all its
        levels, or a formula's term.
        """
        from fastgd._results import report

        return report.wald_test(self, names)

    def _predictor(self, offset: Any) -> Predictor:
        require_offset(offset, self.had_offset)
        columns = self.feature_names, None, self.categories, self._absorbed, self.effects, self._formula
        return Predictor(self.coef, self.intercept, self.loss, *columns)

    def _column(self, X: Any, value: Any) -> Any:
        """After a formula, a name stands for that column of X."""
        return named_column(X, value) if self._formula else value

    def summary(self, level: float = 0.95) -> Summary:
        """A table of the estimates, with their errors, tests and intervals at this level if there is a covariance.

        It prints in a terminal and in a notebook, and its `rows` are dicts, ready for a data frame.
        """
        return summarise(self, level)

    def to_json(self) -> str:
        """Every field, as strict JSON. A model with a formula, or with a `Loss` of your own, can only be pickled."""
        return json.write({each.name: getattr(self, each.name) for each in fields(self)})

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """The `Result` that `to_json` wrote, bit for bit. It runs no code from the text."""
        return cls(**json.read(text, FORMAT_VERSION, get_args(Status)))

    def __repr__(self) -> str:
        theta = np.array2string(self.theta, precision=6, threshold=12, separator=", ", max_line_width=200)
        return f"Result(status={self.status!r}, cost={self.cost:.8g}, n_iter={self.n_iter}, theta={theta})"


_DEFAULTS = {each.name: each.default for each in fields(Result)}


def result_of(data: Dataset, costs: Floats, **run: Any) -> Result:
    """With the fields that follow from the data and from the history of the cost."""
    result = object.__new__(Result)  # a frozen `__init__` would take a tenth as long as a small fit
    state = _DEFAULTS | run
    state["cost"], state["cost_history"], state["n_iter"] = float(costs[-1]), costs, len(costs) - 1
    state["loss"], state["had_offset"], state["_rows"] = data.family.public, data.has_offset, data.targets.rows
    state["feature_names"], state["categories"] = data.names, dict(data.categories)
    for value in (costs, *run.values()):
        if type(value) is np.ndarray:
            value.setflags(write=False)
    object.__setattr__(result, "__dict__", state)
    return result


def result_like(typical: Result, theta: Any, costs: Any, n_passes: int, l1: float, l2: float, seconds: float) -> Result:
    """Another run on the same kind of data, made in a microsecond. The arrays must be read-only."""
    result, state = object.__new__(Result), typical.__dict__.copy()
    state["theta"], state["cost_history"], state["cost"], state["n_iter"] = (
        theta,
        costs,
        float(costs[-1]),
        len(costs) - 1,
    )
    state["n_passes"], state["l1"], state["l2"], state["seconds"] = n_passes, l1, l2, seconds
    state["categories"] = state["categories"].copy()
    object.__setattr__(result, "__dict__", state)
    return result


class DivergenceError(ArithmeticError):
    """The cost blew up. `result` holds the run, as far as it stayed finite."""

    __module__ = "fastgd"

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.args[0], self.result), self.__dict__

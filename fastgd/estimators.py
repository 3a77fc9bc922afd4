"""scikit-learn estimators over `fastgd.fit`. They need the `sklearn` extra."""

from typing import Any, Self

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

import fastgd
from fastgd._base.errors import require_offset
from fastgd._base.types import Array
from fastgd._checks import kinds, options
from fastgd._checks.labels import as_labels
from fastgd._data import categories_of
from fastgd._data.class_labels import encode_classes
from fastgd._losses import AnyLoss
from fastgd._results.predict import Predictor

__all__ = ["GLMClassifier", "GLMClassifierCV", "GLMRegressor", "GLMRegressorCV"]

_SHARED = ("fit_intercept", "tol", "max_iter", "n_threads", "penalty_weights", "standardize", "bounds")
# The score of a class with no weight. It gives a probability of exactly 0, but scikit-learn's metrics reject −∞.
_ABSENT_SCORE = -1e30


class _GLM(BaseEstimator):
    l2: float
    l1: float
    fit_intercept: bool
    tol: float
    max_iter: int
    warm_start: bool
    n_threads: int | None
    # Class-level defaults, for pickles that lack these attributes.
    penalty_weights: Any = None
    standardize: bool = False
    bounds: tuple[Any, Any] = (None, None)
    unseen: str = "raise"
    coef_: Array
    result_: fastgd.Result

    @property
    def penalty(self) -> str | None:
        """Which penalty shapes the coefficients. At "l1", SelectFromModel keeps the features that the fit kept."""
        return "l1" if self.l1 else "l2" if self.l2 else None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    def _features(self, X: Any, *, reset: bool) -> Any:
        """Apply scikit-learn's rules on names and shapes. The values are left to fastgd, unscanned and uncopied."""
        if not reset:
            check_is_fitted(self)
        is_sparse = kinds.is_sparse(X) and X.size
        skip_check = kinds.is_dask(X) or hasattr(X, "columns") or np.ma.isMaskedArray(X) or is_sparse
        if skip_check and getattr(X, "ndim", 2) != 2:
            raise ValueError(f"X must be (samples, features), but its shape is {X.shape}. Reshape your data.")
        if kinds.is_dask_frame(X):  # whose columns scikit-learn does not know how to find
            validate_data(self, X._meta, reset=reset, skip_check_array=True)
            return X
        relaxed = dict(accept_sparse=True, ensure_all_finite=False)
        checked = validate_data(self, X, reset=reset, skip_check_array=bool(skip_check), **relaxed)
        # `checked` would read the text "1" as 1.
        return X if isinstance(X, np.ndarray) and X.dtype == object else checked

    def _target(self, y: Any) -> Any:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if kinds.is_dask(y) or kinds.is_dask_frame(y) or np.ma.is_masked(y):
            return y
        return column_or_1d(as_labels(y), warn=True)

    def _start(self, X: Any, sample_weight: Any, rows: int, outputs: int) -> Array | None:
        """The warm-start `init`, if any, for a fit with `outputs` scores and a `coef_` of `rows` rows."""
        if not (options.flag("warm_start", self.warm_start) and hasattr(self, "result_")):
            return None
        levels = categories_of(X, sample_weight)
        if list(levels.items()) != list(self.result_.categories.items()):  # levels often differ between folds
            return None
        width = self.n_features_in_ + sum(len(each) - 1 for each in levels.values())
        if np.atleast_2d(self.coef_).shape != (rows, width):
            raise ValueError("warm_start needs the same features and classes as the last fit: turn it off for this one")
        earlier = np.column_stack([np.atleast_1d(self.result_.intercept), np.atleast_2d(self.result_.coef)])
        if len(earlier) != outputs:  # another number of classes has weight
            return None
        return earlier[:, 0 if self.fit_intercept else 1 :].ravel()

    def _solve(
        self, X: Any, y: Any, loss: Any, sample_weight: Any, init: Array | None, offset: Any = None
    ) -> fastgd.Result:
        shared = {name: getattr(self, name) for name in ("l2", "l1", *_SHARED)}
        self.result_ = fastgd.fit(X, y, loss=loss, sample_weight=sample_weight, offset=offset, init=init, **shared)
        return self.result_

    def _predict(self, X: Any, loss: Any = "squared", offset: Any = None) -> Any:
        X, categories = self._features(X, reset=False), self.result_.categories
        names = self.result_.feature_names if categories else None  # otherwise scikit-learn's rules are the only ones
        return Predictor(self.coef_, self.intercept_, loss, names, self.n_threads, categories)(X, offset, self.unseen)


class GLMRegressor(RegressorMixin, _GLM):
    """Regression under any loss but softmax, with or without penalties. The parameters are those of `fastgd.fit`.

    With `warm_start`, each fit starts from the last. Fitting sets `coef_`, `intercept_`, `n_iter_` and `result_`.
    A y of several columns gets a model for each, and `coef_` a row for each.
    """

    def __init__(
        self,
        *,
        loss: AnyLoss = "squared",
        l2: float = 0.0,
        l1: float = 0.0,
        fit_intercept: bool = True,
        tol: float = 1e-10,
        max_iter: int = 1000,
        warm_start: bool = False,
        penalty_weights: Any = None,
        standardize: bool = False,
        bounds: tuple[Any, Any] = (None, None),
        n_threads: int | None = None,
        unseen: str = "raise",
    ) -> None:
        self.loss, self.l2, self.l1, self.fit_intercept = loss, l2, l1, fit_intercept
        self.penalty_weights, self.standardize, self.bounds = penalty_weights, standardize, bounds
        self.tol, self.max_iter, self.warm_start, self.n_threads = tol, max_iter, warm_start, n_threads
        self.unseen = unseen

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = not isinstance(self, _CrossValidated)
        is_parametric = isinstance(self.loss, fastgd.Tweedie | fastgd.NegativeBinomial)
        tags.target_tags.positive_only = is_parametric or self.loss in ("poisson", "gamma")
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """`offset` is a known part of each score, such as the logarithm of an exposure."""
        if self.loss == "softmax":
            raise ValueError("loss='softmax' is for classes: use GLMClassifier")
        shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
        targets = shape[1] if len(shape) == 2 else 1
        y = y if targets > 1 else self._target(y)
        X = self._features(X, reset=True)
        result = self._solve(X, y, self.loss, sample_weight, self._start(X, sample_weight, targets, targets), offset)
        self.coef_, self.intercept_, self.n_iter_ = result.coef.copy(), result.intercept, result.n_iter
        return self

    def predict(self, X: Any, offset: Any = None) -> Any:
        """`offset` is required if the fit had one; 0 gives rates."""
        check_is_fitted(self)
        require_offset(offset, self.result_.had_offset)
        return self._predict(X, self.result_.loss, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """R², under every loss."""
        return float(r2_score(y, self.predict(X, offset), sample_weight=sample_weight))


class GLMClassifier(ClassifierMixin, _GLM):
    """Logistic regression, which is multinomial for more than two classes. The parameters are those of `fastgd.fit`.

    `l2` is LogisticRegression's 1/C. `class_weight` is None, "balanced" or a dict by label, and multiplies the sample
    weights. With `warm_start`, each fit starts from the last. Fitting sets `classes_`, `coef_`, `intercept_`, `n_iter_`
    and `result_`. A class whose rows all weigh 0 keeps its place in `classes_`, with a probability of 0, and `result_`
    is the fit of the others.
    """

    def __init__(
        self,
        *,
        l2: float = 1.0,
        l1: float = 0.0,
        fit_intercept: bool = True,
        tol: float = 1e-10,
        max_iter: int = 1000,
        warm_start: bool = False,
        penalty_weights: Any = None,
        standardize: bool = False,
        bounds: tuple[Any, Any] = (None, None),
        n_threads: int | None = None,
        class_weight: Any = None,
        unseen: str = "raise",
    ) -> None:
        self.l2, self.l1, self.fit_intercept, self.class_weight = l2, l1, fit_intercept, class_weight
        self.penalty_weights, self.standardize, self.bounds = penalty_weights, standardize, bounds
        self.tol, self.max_iter, self.warm_start, self.n_threads = tol, max_iter, warm_start, n_threads
        self.unseen = unseen

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        y = self._target(y)
        X = self._features(X, reset=True)
        if kinds.is_dask_frame(y):
            from fastgd._data.dask import partitioned

            # A cluster keeps persisted data only while these names refer to it.
            X, labels, sample_weight = partitioned.in_fixed_order(X, y, sample_weight)
            y = partitioned.as_labels(labels)
        classes, weighted, targets, weights = encode_classes(y, sample_weight, self.class_weight)
        outputs = _outputs(weighted.sum())
        init = self._start(X, weights, _outputs(len(classes)), outputs)
        result = self._solve(X, targets, "logistic" if outputs == 1 else "softmax", weights, init)
        self.classes_, self.n_iter_ = classes, np.array([result.n_iter])
        self.intercept_, self.coef_ = _for_every_class(result, weighted)
        return self

    def decision_function(self, X: Any) -> Any:
        """The scores: with two classes, the log-odds of the second, and otherwise a column for each class."""
        return self._predict(X)

    def predict(self, X: Any) -> Any:
        return _by_rows(_best_class, self.decision_function(X), self.classes_)

    def predict_log_proba(self, X: Any) -> Any:
        """Finite even where a probability is too small to represent."""
        return _by_rows(_log_probabilities, self.decision_function(X))

    def predict_proba(self, X: Any) -> Any:
        return np.exp(self.predict_log_proba(X))


class _CrossValidated(_GLM):
    """Chooses the penalty by `fastgd.fit_path`, and keeps the fit of all the rows at the best one."""

    penalties: Any
    l1_ratio: float
    cv: Any
    random_state: Any
    warm_start = False

    @property
    def penalty(self) -> str:
        return "l1" if self.l1_ratio else "l2"

    def _solve(
        self, X: Any, y: Any, loss: Any, sample_weight: Any, init: Array | None, offset: Any = None
    ) -> fastgd.Result:
        if self.cv is None:
            raise ValueError("cv must be a number of folds, a splitter, or an iterable of (train, test) row indices")
        cv = self.cv.split(X, np.asarray(y)) if hasattr(self.cv, "get_n_splits") else self.cv
        shared = {name: getattr(self, name) for name in ("penalties", "l1_ratio", "random_state", *_SHARED)}
        self.path_ = fastgd.fit_path(X, y, loss=loss, sample_weight=sample_weight, offset=offset, cv=cv, **shared)
        self.result_ = self.path_.best
        self.penalty_ = float(self.path_.penalties[self.path_.index(self.result_)])
        return self.result_


class GLMRegressorCV(_CrossValidated, GLMRegressor):
    """`GLMRegressor`, with its penalty chosen by cross-validation. The parameters are those of `fastgd.fit_path`.

    `cv` may also be a scikit-learn splitter. Fitting also sets `penalty_`, the best λ, and `path_`.
    """

    def __init__(
        self,
        *,
        loss: Any = "squared",
        penalties: Any = 100,
        l1_ratio: float = 0.0,
        cv: Any = 5,
        random_state: Any = 0,
        fit_intercept: bool = True,
        tol: float = 1e-10,
        max_iter: int = 1000,
        penalty_weights: Any = None,
        standardize: bool = False,
        bounds: tuple[Any, Any] = (None, None),
        n_threads: int | None = None,
        unseen: str = "raise",
    ) -> None:
        self.penalties, self.l1_ratio, self.cv, self.random_state = penalties, l1_ratio, cv, random_state
        self.loss, self.unseen = loss, unseen
        self.penalty_weights, self.standardize, self.bounds = penalty_weights, standardize, bounds
        self.fit_intercept, self.tol, self.max_iter, self.n_threads = fit_intercept, tol, max_iter, n_threads


class GLMClassifierCV(_CrossValidated, GLMClassifier):
    """`GLMClassifier`, with its penalty chosen by cross-validation of the log-loss, as in `GLMRegressorCV`."""

    def __init__(
        self,
        *,
        penalties: Any = 100,
        l1_ratio: float = 0.0,
        cv: Any = 5,
        random_state: Any = 0,
        fit_intercept: bool = True,
        tol: float = 1e-10,
        max_iter: int = 1000,
        penalty_weights: Any = None,
        standardize: bool = False,
        bounds: tuple[Any, Any] = (None, None),
        n_threads: int | None = None,
        class_weight: Any = None,
        unseen: str = "raise",
    ) -> None:
        self.penalties, self.l1_ratio, self.cv, self.random_state = penalties, l1_ratio, cv, random_state
        self.penalty_weights, self.standardize, self.bounds = penalty_weights, standardize, bounds
        self.fit_intercept, self.tol, self.max_iter, self.n_threads = fit_intercept, tol, max_iter, n_threads
        self.class_weight, self.unseen = class_weight, unseen


def _outputs(classes: int) -> int:
    return classes if classes > 2 else 1


def _for_every_class(result: fastgd.Result, weighted: Array) -> tuple[Array, Array]:
    """`intercept_` and `coef_`, from a fit of the classes that have weight."""
    fitted = np.column_stack([np.atleast_1d(result.intercept), np.atleast_2d(result.coef)])
    theta = np.zeros((len(weighted), fitted.shape[1]))
    theta[~weighted, 0] = _ABSENT_SCORE
    if weighted.sum() > 1:  # log-odds become two scores that sum to zero, as softmax's do
        theta[weighted] = fitted if len(fitted) > 1 else [[-0.5], [0.5]] * fitted
    if len(theta) == 2:
        theta = theta[1:] - theta[:1]
    return theta[:, 0].copy(), theta[:, 1:].copy()


def _best_class(z: Any, classes: Any) -> Any:
    return classes[(z > 0).astype(np.intp) if z.ndim == 1 else z.argmax(axis=1)]


def _log_probabilities(z: Any) -> Any:
    if z.ndim == 1:
        return log_expit(np.column_stack([-z, z]))
    return log_softmax(z, axis=1) if len(z) else z


def _by_rows(function: Any, z: Any, *arguments: Any) -> Any:
    """`function(z, *arguments)`, lazily if z is lazy."""
    if kinds.is_dask_frame(z):
        from fastgd._data.dask import partitioned

        sample = function(np.zeros((1, *z._meta.shape[1:])), *arguments)
        return partitioned.map_rows(lambda piece: function(piece.to_numpy(), *arguments), sample, z)
    if not kinds.is_dask(z):
        return function(z, *arguments)
    sample = function(np.zeros((1, *z.shape[1:])), *arguments)
    axes = dict(drop_axis=1) if z.ndim > sample.ndim else dict(new_axis=1) if z.ndim < sample.ndim else {}
    chunks = (z.chunks[0], *sample.shape[1:])
    return z.map_blocks(lambda block: function(block, *arguments), chunks=chunks, meta=sample[:0], **axes)

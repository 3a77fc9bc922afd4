"""scikit-learn estimators over `fastgd.fit`. They need the `sklearn` extra."""

from typing import Any, Self

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

import fastgd
from fastgd._data import arrays, options
from fastgd._data.labels import encode_classes
from fastgd._solvers.prediction import Predictor

__all__ = ["GLMClassifier", "GLMRegressor"]


class _GLM(BaseEstimator):
    l2: float
    l1: float
    fit_intercept: bool
    tol: float
    max_iter: int
    warm_start: bool
    n_threads: int | None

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
        as_it_is = (
            arrays.is_dask(X) or hasattr(X, "columns") or np.ma.isMaskedArray(X) or (arrays.is_sparse(X) and X.size)
        )
        if as_it_is and len(getattr(X, "shape", "xy")) != 2:
            raise ValueError(f"X must be (samples, features), but its shape is {X.shape}. Reshape your data.")
        relaxed = dict(accept_sparse=True, ensure_all_finite=False)
        checked = validate_data(self, X, reset=reset, skip_check_array=bool(as_it_is), **relaxed)
        return X if isinstance(X, np.ndarray) and X.dtype == object else checked  # which reads the text "1" as 1

    def _target(self, y: Any) -> Any:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        arrays.refuse_dask_frame("y", y)
        if arrays.is_dask(y) or np.ma.is_masked(y):
            return y
        return column_or_1d(y, warn=True)

    def _solve(self, X: Any, y: Any, loss: Any, sample_weight: Any, outputs: int = 1) -> fastgd.Result:
        init = None
        if options.flag("warm_start", self.warm_start) and hasattr(self, "result_"):
            earlier = np.column_stack([np.atleast_1d(self.result_.intercept), np.atleast_2d(self.result_.coef)])
            if earlier.shape != (outputs, self.n_features_in_ + 1):
                raise ValueError(
                    "warm_start needs the same features and classes as the last fit: turn it off for this one"
                )
            init = earlier[:, 0 if self.fit_intercept else 1 :].ravel()
        shared = {name: getattr(self, name) for name in ("l2", "l1", "fit_intercept", "tol", "max_iter", "n_threads")}
        self.result_: fastgd.Result = fastgd.fit(X, y, loss=loss, sample_weight=sample_weight, init=init, **shared)
        return self.result_


class GLMRegressor(RegressorMixin, _GLM):
    """Least squares, ridge, lasso, elastic net or Poisson regression. The parameters are those of `fastgd.fit`.

    With `warm_start`, each fit starts from the last. Fitting sets `coef_`, `intercept_`, `n_iter_` and `result_`.
    """

    def __init__(
        self,
        *,
        loss: str | fastgd.Loss = "squared",
        l2: float = 0.0,
        l1: float = 0.0,
        fit_intercept: bool = True,
        tol: float = 1e-10,
        max_iter: int = 1000,
        warm_start: bool = False,
        n_threads: int | None = None,
    ) -> None:
        self.loss, self.l2, self.l1, self.fit_intercept = loss, l2, l1, fit_intercept
        self.tol, self.max_iter, self.warm_start, self.n_threads = tol, max_iter, warm_start, n_threads

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if self.loss == "softmax":
            raise ValueError("loss='softmax' is for classes: use GLMClassifier")
        y = self._target(y)
        result = self._solve(self._features(X, reset=True), y, self.loss, sample_weight)
        self.coef_, self.intercept_, self.n_iter_ = result.coef.copy(), result.intercept, result.n_iter
        return self

    def predict(self, X: Any) -> Any:
        X = self._features(X, reset=False)
        return Predictor(self.coef_, self.intercept_, self.result_.loss, n_threads=self.n_threads)(X)


class GLMClassifier(ClassifierMixin, _GLM):
    """Logistic regression, which is multinomial for more than two classes. The parameters are those of `fastgd.fit`.

    `l2` is LogisticRegression's 1/C. `class_weight` is None, "balanced" or a dict by label, and multiplies the sample
    weights. With `warm_start`, each fit starts from the last. Fitting sets `classes_`, `coef_`, `intercept_`, `n_iter_`
    and `result_`. A class whose rows all have zero weight is left out of `classes_`.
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
        n_threads: int | None = None,
        class_weight: Any = None,
    ) -> None:
        self.l2, self.l1, self.fit_intercept, self.class_weight = l2, l1, fit_intercept, class_weight
        self.tol, self.max_iter, self.warm_start, self.n_threads = tol, max_iter, warm_start, n_threads

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        y = self._target(y)
        X = self._features(X, reset=True)
        classes, labels, weights = encode_classes(y, sample_weight, self.class_weight)
        binary = len(classes) == 2
        result = self._solve(X, labels, "logistic" if binary else "softmax", weights, 1 if binary else len(classes))
        self.classes_, self.n_iter_ = classes, np.array([result.n_iter])
        self.coef_, self.intercept_ = np.array(result.coef, ndmin=2), np.array(result.intercept, ndmin=1)
        return self

    def decision_function(self, X: Any) -> Any:
        """The scores: with two classes, the log-odds of the second, and otherwise a column for each class."""
        X = self._features(X, reset=False)
        return Predictor(self.coef_, self.intercept_, n_threads=self.n_threads)(X)

    def predict(self, X: Any) -> Any:
        return _by_rows(_best_class, self.decision_function(X), self.classes_)

    def predict_log_proba(self, X: Any) -> Any:
        """Finite even where a probability is too small to represent."""
        return _by_rows(_log_probabilities, self.decision_function(X))

    def predict_proba(self, X: Any) -> Any:
        return np.exp(self.predict_log_proba(X))


def _best_class(z: Any, classes: Any) -> Any:
    return classes[(z > 0).astype(np.intp) if z.ndim == 1 else z.argmax(axis=1)]


def _log_probabilities(z: Any) -> Any:
    if z.ndim == 1:
        return log_expit(np.column_stack([-z, z]))
    return log_softmax(z, axis=1) if len(z) else z


def _by_rows(function: Any, z: Any, *arguments: Any) -> Any:
    """`function(z, *arguments)`, lazily if z is a Dask array."""
    if not arrays.is_dask(z):
        return function(z, *arguments)
    sample = function(np.zeros((1, *z.shape[1:])), *arguments)
    axes = dict(drop_axis=1) if z.ndim > sample.ndim else dict(new_axis=1) if z.ndim < sample.ndim else {}
    chunks = (z.chunks[0], *sample.shape[1:])
    return z.map_blocks(lambda block: function(block, *arguments), chunks=chunks, meta=sample[:0], **axes)

"""scikit-learn estimators over `fastgd.fit`. They need the `sklearn` extra."""

from typing import Any, Self

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

import fastgd
from fastgd._base.errors import require_offset
from fastgd._base.types import Array
from fastgd._checks import kinds
from fastgd._data import computed, paired
from fastgd._data.class_labels import encode_classes
from fastgd._estimator_base import GLM, CrossValidated
from fastgd._losses import AnyLoss

__all__ = ["GLMClassifier", "GLMClassifierCV", "GLMRegressor", "GLMRegressorCV"]

# The score of a class with no weight. It gives a probability of exactly 0, but scikit-learn's metrics reject −∞.
_ABSENT_SCORE = -1e30


class GLMRegressor(RegressorMixin, GLM):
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
        tags.target_tags.multi_output = not isinstance(self, CrossValidated)
        is_parametric = isinstance(self.loss, fastgd.Tweedie | fastgd.NegativeBinomial)
        tags.target_tags.positive_only = is_parametric or self.loss in ("poisson", "gamma")
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """`offset` is a known part of each score, such as the logarithm of an exposure."""
        return self._fit(X, y, sample_weight, offset, None)

    def _fit(self, X: Any, y: Any, weights: Any, offset: Any, groups: Any) -> Self:
        is_cv = isinstance(self, CrossValidated)
        if self.loss == "softmax":
            raise ValueError(f"loss='softmax' is for classes: use {'GLMClassifierCV' if is_cv else 'GLMClassifier'}")
        shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
        targets = shape[1] if len(shape) == 2 else 1
        if targets > 1 and is_cv:
            remedy = "pass one at a time, or wrap it in scikit-learn's MultiOutputRegressor"
            raise ValueError(f"{type(self).__name__} takes one target, but y has {targets} columns: {remedy}")
        with self._atomic():
            y = y if targets > 1 else self._target(y)
            X = self._features(X, reset=True)
            X, y, weights, offset, groups = self._paired(groups, X=X, y=y, sample_weight=weights, offset=offset)
            init = self._start(X, weights, targets, targets)
            result = self._solve(X, y, init, groups, loss=self.loss, sample_weight=weights, offset=offset)
            self.coef_, self.intercept_, self.n_iter_ = result.coef.copy(), result.intercept, result.n_iter
        return self

    def predict(self, X: Any, offset: Any = None) -> Any:
        """`offset` is required if the fit had one; 0 gives rates."""
        check_is_fitted(self)
        require_offset(offset, self.result_.had_offset)
        return self._predict(X, self.result_.loss, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """R², under every loss."""
        X, y, weights, offset = paired(X=X, y=y, sample_weight=sample_weight, offset=offset)
        return float(r2_score(computed(y), computed(self.predict(X, offset)), sample_weight=computed(weights)))


class GLMClassifier(ClassifierMixin, GLM):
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
        return self._fit(X, y, sample_weight, None)

    def _fit(self, X: Any, y: Any, weights: Any, groups: Any) -> Self:
        with self._atomic():
            y = self._target(y)
            X = self._features(X, reset=True)
            # A cluster keeps persisted data only while these names refer to it.
            X, labels, sample_weight, groups = self._paired(groups, X=X, y=y, sample_weight=weights)
            y = labels
            if kinds.is_dask_frame(labels):
                from fastgd._data.dask import partitioned

                y = partitioned.as_labels(labels)
            classes, weighted, targets, weights = encode_classes(y, sample_weight, self.class_weight)
            outputs = _outputs(weighted.sum())
            init = self._start(X, weights, _outputs(len(classes)), outputs)
            loss = "logistic" if outputs == 1 else "softmax"
            result = self._solve(X, targets, init, groups, loss=loss, sample_weight=weights)
            self.classes_, self.n_iter_ = classes, np.array([result.n_iter])
            self.intercept_, self.coef_ = _for_every_class(result, weighted)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        X, y, weights = paired(X=X, y=y, sample_weight=sample_weight)
        return float(accuracy_score(computed(y), computed(self.predict(X)), sample_weight=computed(weights)))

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


class GLMRegressorCV(CrossValidated, GLMRegressor):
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, *, groups: Any = None) -> Self:
        """`groups` is a label for each row, for a splitter such as GroupKFold."""
        return self._fit(X, y, sample_weight, offset, groups)


class GLMClassifierCV(CrossValidated, GLMClassifier):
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """`groups` is a label for each row, for a splitter such as GroupKFold."""
        return self._fit(X, y, sample_weight, groups)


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

"""What the scikit-learn estimators share: validation, warm starts, and the calls of `fit` and `fit_path`."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

import fastgd
from fastgd._base.columns import spans
from fastgd._base.types import Array
from fastgd._checks import kinds, options
from fastgd._checks.labels import as_labels
from fastgd._data import categories_of, computed, paired
from fastgd._results.predict import Predictor

_SHARED = ("fit_intercept", "tol", "max_iter", "n_threads", "penalty_weights", "standardize", "bounds")


class GLM(BaseEstimator):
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
    result_: fastgd.Result

    @property
    def coef_(self) -> Array:
        """A coefficient for each numeric column, and for each level of a categorical one."""
        if "coef_" not in vars(self):
            raise AttributeError(f"{type(self).__name__} has no attribute 'coef_' until it is fitted")
        coef = vars(self)["coef_"]
        # scikit-learn's selectors need one value for each column, and prefer `coef_` to any other attribute. So they
        # alone get a factor's largest coefficient in place of its levels.
        if sys._getframe(1).f_code.co_name == "_get_feature_importances" and self.result_.categories:
            starts = [span.start for span in spans(self.result_.feature_names, self.result_.categories).values()]
            return np.maximum.reduceat(np.abs(coef), starts, axis=-1)
        return coef

    @coef_.setter
    def coef_(self, value: Array) -> None:
        self.__dict__["coef_"] = value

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

    @contextlib.contextmanager
    def _atomic(self) -> Iterator[None]:
        """Restore the attributes if the block fails."""
        before = vars(self).copy()
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _paired(self, groups: Any, **rows: Any) -> tuple[Any, ...]:
        """The values and `groups` in one order, which folds that are given by position must also have."""
        cv = getattr(self, "cv", None)
        positions = getattr(cv, "test_fold", None) if hasattr(cv, "get_n_splits") else cv  # as in PredefinedSplit
        return paired(**rows, groups=groups, cv=positions)[:-1]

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
        if kinds.is_lazy(y) or np.ma.is_masked(y):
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

    def _solve(self, X: Any, y: Any, init: Array | None, groups: Any, **problem: Any) -> fastgd.Result:
        shared = {name: getattr(self, name) for name in ("l2", "l1", *_SHARED)}
        self.result_ = fastgd.fit(X, y, init=init, **problem, **shared)
        return self.result_

    def _predict(self, X: Any, loss: Any = "squared", offset: Any = None) -> Any:
        X, categories = self._features(X, reset=False), self.result_.categories
        names = self.result_.feature_names if categories else None  # otherwise scikit-learn's rules are the only ones
        return Predictor(self.coef_, self.intercept_, loss, names, self.n_threads, categories)(X, offset, self.unseen)


class CrossValidated(GLM):
    """Chooses the penalty by `fastgd.fit_path`, and keeps the fit of all the rows at the best one."""

    penalties: Any
    l1_ratio: float
    cv: Any
    random_state: Any
    warm_start = False

    @property
    def penalty(self) -> str:
        return "l1" if self.l1_ratio else "l2"

    def get_metadata_routing(self) -> Any:
        """`groups` is requested by default exactly when the splitter requests it."""
        routing = super().get_metadata_routing()
        if routing.fit.requests.get("groups", False) is None:
            routing.fit.add_request(param="groups", alias=_requests_groups(self.cv))
        return routing

    def _folds(self, X: Any, y: Any, groups: Any) -> Any:
        if self.cv is None:
            raise ValueError("cv must be a number of folds, a splitter, or an iterable of (train, test) row indices")
        is_splitter = hasattr(self.cv, "get_n_splits")
        # A user's own splitter may use the groups without requesting them.
        is_custom = is_splitter and not type(self.cv).__module__.startswith("sklearn.")
        if groups is not None and not (is_custom or _requests_groups(self.cv)):
            raise ValueError(f"cv={self.cv!r:.60} would ignore groups: pass a splitter such as cv=GroupKFold()")
        if not is_splitter:
            return self.cv
        X = X.copy().compute_chunk_sizes() if kinds.is_dask(X) and np.isnan(X.shape[0]) else X
        return self.cv.split(X, np.asarray(computed(y)), **({} if groups is None else {"groups": computed(groups)}))

    def _solve(self, X: Any, y: Any, init: Array | None, groups: Any, **problem: Any) -> fastgd.Result:
        shared = {name: getattr(self, name) for name in ("penalties", "l1_ratio", "random_state", *_SHARED)}
        self.path_ = fastgd.fit_path(X, y, cv=self._folds(X, y, groups), **problem, **shared)
        self.result_ = self.path_.best
        self.penalty_ = float(self.path_.penalties[self.path_.index(self.result_)])
        return self.result_


def _requests_groups(cv: Any) -> bool:
    return bool(get_routing_for_object(cv).consumes("split", ["groups"]))

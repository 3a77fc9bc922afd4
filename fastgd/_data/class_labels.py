"""From a classifier's labels and class weights to the integer targets and sample weights that `fit` takes."""

import functools
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from fastgd._base.types import Array
from fastgd._checks import arrays, grouping, kinds, numeric, options


class Encoding(NamedTuple):
    classes: Array  # every label in y, sorted
    weighted: Array  # which of them have any weight
    targets: Any  # each row's index among the classes with weight
    weights: Any


def encode_classes(y: Any, sample_weight: Any, class_weight: Any) -> Encoding:
    """The targets and weights are lazy if y is."""
    if kinds.is_dask(y):
        from fastgd._data.dask.chunked import for_each_chunk

        y, sample_weight, tallies = for_each_chunk(_tally, y, sample_weight)
        labels, totals = _tally(np.concatenate([t[0] for t in tallies]), np.concatenate([t[1] for t in tallies]))
    else:
        sample_weight = None if sample_weight is None else arrays.as_weights(sample_weight, len(y))
        labels, totals = _tally(y, sample_weight)
    check_classification_targets(labels[:20] if labels.dtype.kind != "f" else labels[np.argsort(labels % 1 == 0)[:20]])

    factors = _class_factors(class_weight, labels, totals)
    weighted = totals * factors > 0
    if not weighted.any():
        raise ValueError("every sample has a weight of zero: some sample_weight and class_weight must be positive")
    if len(labels) == 1:
        raise ValueError(f"y has only one class, {labels.tolist()[0]!r}: a classifier needs two")
    # If only one class has weight, a target of 0.5 gives θ = 0, and the fit still validates the input.
    codes = np.where(weighted, np.cumsum(weighted) - 1.0 if weighted.sum() > 1 else 0.5, 0.0)

    def by_label(values: Array) -> Any:
        look_up = functools.partial(_look_up, labels, values)
        return y.map_blocks(look_up, meta=values[:0]) if kinds.is_dask(y) else look_up(y)

    if class_weight is not None:
        sample_weight = by_label(factors) * (1.0 if sample_weight is None else sample_weight)
    return Encoding(labels, weighted, by_label(codes), sample_weight)


def _look_up(labels: Array, values: Array, y: Array) -> Array:
    return values[labels.searchsorted(y)]


def _tally(y: Array, weights: Array | None, first_row: int = 0) -> tuple[Array, Array]:
    """The distinct labels, and the weight of each."""
    if y.dtype.kind == "f":
        numeric.refuse_non_finite("y", np.ma.filled(y, np.nan), None, first_row)
    try:
        labels, indices = grouping.factorise("y", y, len(y), first_row)
    except TypeError as error:
        raise ValueError("y mixes text and numbers: recode its labels as one or the other") from error
    if labels.dtype == object and all(isinstance(label, numbers.Real | np.bool_) for label in labels):
        plain = np.array(labels.tolist())  # from a nullable type or a mixed list
        labels = plain if plain.tolist() == labels.tolist() else labels
    # Count an invalid weight as 1, so that `fit` can report its row.
    usable = None if weights is None else np.where((weights >= 0) & (weights < np.inf), weights, 1.0)
    return labels, np.bincount(indices, usable, len(labels))


def _class_factors(class_weight: Any, labels: Array, totals: Array) -> Array:
    if class_weight is None:
        return np.ones(len(labels))
    if isinstance(class_weight, str) and class_weight == "balanced":
        return np.divide(totals.sum(), totals * np.count_nonzero(totals), out=np.zeros(len(labels)), where=totals > 0)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict by label, not {class_weight!r}")
    present = labels.tolist()
    unknown = [key for key in class_weight if key not in present]
    # A cross-validation fold may lack a class, so unknown keys are an error only if some label has no key.
    if unknown and any(label not in class_weight for label in present):
        raise ValueError(f"class_weight has {unknown}, but the labels in y are {present}")
    return np.array([options.real(f"class_weight[{label!r}]", class_weight.get(label, 1.0)) for label in present])

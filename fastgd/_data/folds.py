"""Cross-validation folds. Each is a reweighted view of the data, not a copy."""

import numbers
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastgd._base.types import Array
from fastgd._checks import options
from fastgd._data import passes
from fastgd._data.column_options import NO_LEVELS, is_level
from fastgd._data.dataset import Dataset
from fastgd._data.in_memory import Rows
from fastgd._data.targets import totals
from fastgd._losses.softmax import Softmax


class Fold(NamedTuple):
    """The multiplicity of each row."""

    train: Array
    test: Array


def read(cv: Any, data: Dataset, random_state: Any) -> list[Fold]:
    if isinstance(cv, numbers.Number):
        return _shuffled(options.integer("cv", cv, least=2), data, options.generator(random_state))
    if not isinstance(cv, Iterable) or isinstance(cv, str):
        advice = "pass cv.split(X, y)" if hasattr(cv, "split") and not isinstance(cv, str) else f"not {cv!r:.60}"
        raise TypeError(f"cv must be a number of folds, or an iterable of (train, test) row indices: {advice}")
    folds = [_given(k, split, data.shape[0]) for k, split in enumerate(cv)]
    if not folds:
        raise ValueError("cv has no folds: if it is a generator, it may have been used up")
    return folds


def _shuffled(count: int, data: Dataset, generator: np.random.Generator) -> list[Fold]:
    """Stratified by class. The only row of a class is never held out, since that fold could not be fitted."""
    strata, is_live = map(np.concatenate, zip(*data.reduce(_strata), strict=True))
    live = generator.permutation(np.flatnonzero(is_live))
    live = live[np.bincount(strata[live])[strata[live]] > 1]
    if count > len(live):
        available = f"{len(live)} rows with weight to hold out, of n_samples={len(strata)}"
        raise ValueError(f"cv is {count}, but there are only {available}")
    fold_of = np.full(data.shape[0], -1)
    fold_of[live[np.argsort(strata[live], kind="stable")]] = np.arange(len(live)) % count
    return [Fold(fold_of != k, fold_of == k) for k in range(count)]


def _strata(rows: Rows) -> list[tuple[Array, Array]]:
    return [(rows.family.classes(rows.y), rows.weights_or_ones() > 0)]


def _given(k: int, split: Any, m: int) -> Fold:
    if not isinstance(split, tuple | list) or len(split) != 2:
        raise TypeError(f"fold {k} of cv must be a pair (train, test) of row indices, not {split!r:.60}")
    counts = []
    for name, rows in zip(Fold._fields, map(np.asarray, split), strict=True):
        if rows.dtype == bool and rows.shape == (m,):
            rows = np.flatnonzero(rows)
        if rows.size == 0:
            raise ValueError(f"fold {k} of cv has no {name} rows")
        if rows.dtype.kind not in "iu" or rows.ndim != 1:
            raise TypeError(f"fold {k} of cv must give its {name} rows as a flat array of integers, or a mask of {m}")
        if len(rows) == m > 2 and np.isin(rows, (0, 1)).all():
            raise ValueError(
                f"fold {k} of cv gives its {name} rows as 0s and 1s: if that is a mask, pass it as booleans"
            )
        if (outside := rows[(rows < 0) | (rows >= m)]).size:
            raise ValueError(f"fold {k} of cv has the {name} row {outside[0]}, but the rows are 0 to {m - 1}")
        each = np.bincount(rows.astype(np.intp), minlength=m)
        counts.append(each.astype(np.min_scalar_type(each.max())))
    return Fold(*counts)


def counted(data: Dataset, counts: Array) -> Dataset:
    """The view in which row i counts `counts[i]` times. Its `targets` remain those of the full data."""
    return data.map(_counted, counts)


def training(data: Dataset, k: int, fold: Fold) -> Dataset:
    view = counted(data, fold.train)
    try:
        view.targets = totals(view)
    except ValueError as error:
        cause = str(error).replace(Softmax.target_advice, "stratify the folds")
        raise ValueError(f"in the training rows of fold {k}, {cause}") from None
    if view.outputs != data.outputs:
        raise ValueError(f"the training rows of fold {k} lack class {view.outputs}: stratify the folds")
    return view


def absent_levels(view: Dataset) -> Array:
    return np.flatnonzero(is_level(view) & (view.reduce(passes.squares)[1:] == 0)) if view.categories else NO_LEVELS


def _counted(rows: Rows, counts: Array) -> Rows:
    return replace(rows, weights=rows.weights_or_ones() * counts[rows.first_row : rows.first_row + rows.shape[0]])


def are_a_partition(folds: list[Fold]) -> bool:
    """Whether every row is held out once, and trains in all the other folds."""
    times_held_out = np.sum([fold.test for fold in folds], axis=0)
    return bool((times_held_out == 1).all()) and all(np.array_equal(fold.train, fold.test == 0) for fold in folds)

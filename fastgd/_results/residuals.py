"""A model's residuals on some rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastgd._base.columns import spans
from fastgd._base.types import Array
from fastgd._checks import options
from fastgd._data import Rows, computed, paired
from fastgd._data.targets import check_and_sum
from fastgd._losses import Family, family_of
from fastgd._results.predict import Predictor, by_row


@np.errstate(all="ignore")
def residuals(predictor: Predictor, X: Any, y: Any, kind: Any, weights: Any, offset: Any, has_dropped: bool) -> Array:
    family = family_of(predictor.loss)
    _check_kind(family, kind)
    X, y, weights, offset = paired(X=X, y=y, sample_weight=weights, offset=offset)
    y, weights, offset = map(computed, (y, weights, offset))
    # A row that the fit left out may have a level that it never saw.
    is_lenient = has_dropped or (weights is not None and not np.all(np.asarray(weights) != 0))
    z = _scores(predictor, X, "zero" if is_lenient else "raise")
    rows = Rows.of(np.zeros(z.shape[1]), y, weights, offset, family, 1)
    _check_targets(rows, len(z))
    predictor.check_classes(offset)
    rows.bind_offset(len(z))
    z = z if rows.offset is None else z + rows.offset
    if is_lenient:
        z[:, _has_unseen_level(predictor, X)] = np.nan

    each = [(z, rows.y)] if rows.n_targets == 1 else zip(z[:, None], rows.y.astype(float), strict=True)
    values = np.concatenate([_unweighted(family, kind, *target) for target in each])
    return by_row(
        values if kind == "response" else replace(rows, weights=np.sqrt(rows.weights_or_ones())).weighted(values)
    )


def _check_kind(family: Family, kind: Any) -> None:
    kinds = {"deviance": family.is_trusted, "pearson": family.has_variance, "response": True}
    if not kinds[options.choice("kind", kind, kinds)]:
        others = " or ".join(repr(name) for name, is_defined in kinds.items() if is_defined)
        raise ValueError(f"the {family.name} loss defines no {kind} residuals: pass kind={others}")


def _check_targets(rows: Rows, outputs: int) -> None:
    check_and_sum(rows)
    if rows.n_targets != (wanted := 1 if rows.family.is_coupled else outputs):
        raise ValueError(f"y has {rows.n_targets} columns, but the model was fitted to {wanted}")
    if rows.family.is_coupled and (largest := rows.y[rows.live_rows()].max(initial=0)) >= outputs:
        raise ValueError(f"y has the class {largest:g}, but the model was fitted to only {outputs} classes")


def _scores(predictor: Predictor, X: Any, unseen: str) -> Array:
    """(outputs, rows), in memory."""
    return np.atleast_2d(np.array(computed(replace(predictor, loss="squared")(X, None, unseen))).T)


def _has_unseen_level(predictor: Predictor, X: Any) -> Array:
    """With 1 for every level and 0 for all else, a row's score counts the levels that it has."""
    coef, effects = np.zeros(predictor.coef.shape[-1]), predictor.effects or {}
    for name, span in spans(predictor.names, predictor.categories).items():
        coef[span.start : span.stop] = name in predictor.categories
    ones = {name: dict.fromkeys(levels, 1.0) for name, levels in effects.items()}
    counts = _scores(replace(predictor, coef=coef, intercept=0.0, effects=ones), X, "zero")[0]
    is_unseen = counts < len(predictor.categories) + len(effects)
    return is_unseen | predictor.formula.has_unseen_level(computed(X)) if predictor.formula else is_unseen


def _unweighted(family: Family, kind: str, z: Array, y: Array) -> Array:
    if kind == "response":
        return np.where(np.isnan(z), np.nan, family.errors(z, y))
    if kind == "pearson":
        return family.pearson_residuals(z, y)
    sizes = np.sqrt(np.maximum(2 * (family.losses(z, y) - family.least_losses(y)), 0.0))[None]
    return sizes if family.is_coupled else np.copysign(sizes, -family.slopes(z, y))

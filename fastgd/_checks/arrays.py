"""Conversion of user data to read-only float arrays, copying only what cannot be read in place."""

from typing import Any

import numpy as np

from fastgd._base.columns import Names
from fastgd._base.types import Array, read_only
from fastgd._checks.kinds import is_plain, is_sparse
from fastgd._checks.labels import are_positions, names_along
from fastgd._checks.numeric import as_array, refuse_non_finite


def as_numbers(name: str, value: Any) -> tuple[Array, Names]:
    """An array of a real dtype, and its column names if it was a data frame."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value, None
    if not is_plain(value):
        from fastgd._checks import frames  # deferred: imports Narwhals

        if is_sparse(value):
            raise TypeError(f"{name} cannot be sparse: pass {name}.toarray()")
        if (frame := frames.wrapped(name, value)) is not None:
            return frames.read(name, frame)
    return as_array(name, value), None


def matrix_shape(shape: tuple[Any, ...]) -> tuple[int, int]:
    if len(shape) not in (1, 2):
        raise ValueError(f"X must be (samples, features), or (samples,) for one feature, but its shape is {shape}")
    if 0 in shape:
        exception = ". For the null model, use fit with an intercept" * (shape[0] > 0)
        raise ValueError(
            f"X is empty: its shape is {shape}, and it needs at least one sample and one feature{exception}"
        )
    return shape[0], shape[1] if len(shape) == 2 else 1


def check_column_shape(name: str, shape: tuple[Any, ...], m: int) -> None:
    if len(shape) == 0 or shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must have one value for each sample, as ({m},) or ({m}, 1), but its shape is {shape}")
    if shape[0] != m:
        raise ValueError(f"X has {m} rows but {name} has {shape[0]}: they pair by position, so must be equally long")


def as_column(name: str, value: Any, m: int) -> Array:
    array = as_numbers(name, value)[0]
    check_column_shape(name, array.shape, m)
    return _flat(array, m)


def _flat(array: Array, m: int) -> Array:
    column = np.ascontiguousarray(array.reshape(m), np.float64)
    return read_only(column if column.flags.aligned else column.copy())


def count_targets(shape: tuple[Any, ...], m: int) -> int:
    has_columns = len(shape) == 2 and shape[1] > 1
    check_column_shape("y", shape[:1] if has_columns else shape, m)
    return shape[1] if has_columns else 1


def as_targets(value: Any, m: int) -> tuple[Array, Names]:
    """(m,), or for many targets a (targets, m) view, of any dtype and order, with their names."""
    array, names = as_numbers("y", value)
    is_one = array.shape == (m,) or count_targets(array.shape, m) == 1
    return (_flat(array, m), None) if is_one else (read_only(array.T), names)


def as_weights(value: Any, m: int) -> Array:
    """From a number, or from a value for each row."""
    array = as_numbers("sample_weight", value)[0]
    return as_column("sample_weight", array if array.ndim else np.full(m, array), m)


def offset_columns(shape: tuple[Any, ...], m: int, outputs: int, is_coupled: bool) -> int:
    """How many columns an offset of this shape stands for. Targets may share one, but classes may not."""
    if not is_coupled and (outputs == 1 or shape[1:] in ((), (1,))):
        if shape:
            check_column_shape("offset", shape, m)
        return 1
    if shape not in ((), (m, outputs)):
        each = "class" if is_coupled else f"target, or ({m},) for all alike"
        raise ValueError(f"offset must be ({m}, {outputs}), with a column for each {each}, but its shape is {shape}")
    return outputs


def check_offset_order(offset: Any, outputs: list[Any] | None) -> None:
    """Refuse columns that are named for other targets or classes than those in their places.

    Matching them by name would set a trap, since a `Result` does not keep y's names, and `predict` goes by position.
    """
    if not outputs or not (given := names_along(offset)) or len(given) != len(outputs) or len(offset.shape) != 2:
        return
    known = set(outputs)
    is_misplaced = any(name != output and name in known for name, output in zip(given, outputs, strict=True))
    if is_misplaced and (set(given) == known or not (are_positions(given) or are_positions(outputs))):
        raise ValueError(
            f"offset has the columns {given!s:.200}, which pair by position: order them as {outputs!s:.200}"
        )


def as_offset(
    value: Any, m: int, outputs: int, is_coupled: bool, first_row: int = 0, weights: Array | None = None
) -> Array:
    """(outputs, m), or (1, m) if they share it, from a number or from a value for each score."""
    array = as_numbers("offset", value)[0]
    outputs = offset_columns(array.shape, m, outputs, is_coupled)
    if array.ndim and weights is not None and not weights.all():  # a zero-weight row may have the offset log(0)
        array = np.where((weights == 0) & ~np.isnan(array.T), 0.0, array.T).T
    refuse_non_finite("offset", np.atleast_1d(array), first_row=first_row)
    offsets = array.reshape(m, outputs) if array.ndim else np.broadcast_to(array, (m, outputs))
    return read_only(np.require(offsets.T, np.float64, ["C", "A"]))

"""A `Result`'s fields as strict JSON. Reading builds only the types that are named in this file.

Floats are written with the shortest digits that restore them, and as "nan", "inf" or "-inf" where JSON has no number.
"""

import contextlib
import dataclasses
import datetime
import decimal
import json
import math
import zoneinfo
from collections.abc import Callable, Collection, Hashable
from typing import Any

import numpy as np

from fastgd._base.columns import Effects, absorbed_name, spans
from fastgd._base.statistics import KEYS
from fastgd._checks.labels import as_key
from fastgd._losses import BUILT_IN, PARAMETRIC, Loss

_KIND = "fastgd.Result"
_FIRST_VERSION = 2  # the earliest format that was written as JSON
# The first format to have each later field.
_ADDED_IN = {
    "_momentum": 3,
    "_batch_size": 3,
    "effects": 4,
    "dropped": 4,
    "_absorbed": 4,
    "_statistics": 5,
    "_supplements": 5,
}
_NON_FINITE = ("nan", "inf", "-inf")


def write(fields: dict[str, Any]) -> str:
    if isinstance(fields["loss"], Loss):
        raise TypeError("to_json cannot save a fastgd.Loss, whose functions are code: use pickle")
    if fields["_formula"]:
        raise TypeError("to_json cannot save a model with a formula, which is code: use pickle")
    written = {name.lstrip("_"): _FIELDS[name].write(value) for name, value in fields.items() if name != "_formula"}
    return json.dumps({"format": _KIND, "format_version": written.pop("format_version")} | written, allow_nan=False)


def read(text: Any, newest: int, statuses: Collection[str]) -> dict[str, Any]:
    """Parse the fields, checking their types and that their shapes agree."""
    if not isinstance(text, str | bytes | bytearray):
        raise TypeError(f"from_json takes the JSON itself, not a {type(text).__name__}: read the file first")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"this is not valid JSON, and may have been damaged or cut short: {error}") from error
    if not isinstance(document, dict) or document.get("format") != _KIND:
        raise ValueError("this JSON is not a fastgd Result: pass what Result.to_json returned")
    if type(version := document.get("format_version")) is not int or version < _FIRST_VERSION:
        raise _damaged("format_version", f"is {version!r:.40}")
    if version > newest:
        raise ValueError(f"this Result has format {version}, from a newer fastgd: upgrade to open it")

    fields: dict[str, Any] = {}
    for name, field in _FIELDS.items():
        if version < _ADDED_IN.get(name, 0):
            fields[name] = None
            continue
        if (key := name.lstrip("_")) not in document:
            raise _damaged(key, "is missing")
        try:
            fields[name] = field.read(document[key])
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RuntimeError, OSError) as error:
            raise _damaged(key, f"cannot be read ({error!r:.100})") from error
    if fields["status"] not in statuses:
        raise _damaged("status", "is not one that a run ends with")
    _check_shapes(fields)
    _check_values(fields)
    return fields | {"format_version": newest}


def _damaged(key: str, fault: str) -> ValueError:
    return ValueError(f"this Result's JSON is damaged: {key!r} {fault}")


def _check_shapes(fields: dict[str, Any]) -> None:
    theta, names, categories = fields["theta"], fields["feature_names"], fields["categories"]
    is_coupled = fields["loss"] == "softmax"
    if theta.ndim not in (2, 1 + is_coupled) or not theta.size:
        raise _damaged("theta", "is not a model's parameters")
    widths = map(len, spans(names, categories).values())
    models = () if is_coupled else theta.shape[:-1]
    covariance, freedom = fields["covariance"], fields["_degrees_of_freedom"]
    supplements = fields["_supplements"] or ()
    agreements = {
        "feature_names": names is None or sum(widths) == theta.shape[-1] - fields["fit_intercept"],
        "categories": set(categories) <= set(names or ()),
        "cost_history": fields["cost_history"].shape == (fields["n_iter"] + 1,),
        "path": fields["path"] is None or fields["path"].shape[1:] == theta.shape,
        "covariance": covariance is None or covariance.shape == models + (theta.size // math.prod(models),) * 2,
        "degrees_of_freedom": covariance is None or (freedom is not None and freedom.shape == models),
        "statistics": fields["_statistics"] is None or fields["_statistics"].shape == (*models, len(KEYS)),
        "supplements": len(supplements) in (0, math.prod(models))
        and all(centre.shape == theta.shape[-1:] for centre, *_ in supplements),
        "absorbed": list(fields["effects"] or ()) == list(map(absorbed_name, fields["_absorbed"] or ())),
    }
    for key, agrees in agreements.items():
        if not agrees:
            raise _damaged(key, "does not agree with the other fields")


def _check_values(fields: dict[str, Any]) -> None:
    amounts = ("l1", "l2", "seconds", "learning_rate", "n_iter", "n_passes", "_rows", "_momentum", "_batch_size")
    is_possible = {name: 0 <= (fields[name] or 0) < math.inf for name in (*amounts, "dropped")}
    is_possible["effects"] = all(np.isfinite([*each.values()]).all() for each in (fields["effects"] or {}).values())
    for name in ("theta", "path", "cost", "cost_history"):  # even a run that diverged is finite throughout
        is_possible[name] = fields[name] is None or bool(np.isfinite(fields[name]).all())
    for name, possible in is_possible.items():
        if not possible:
            raise _damaged(name.lstrip("_"), "has a value that no run gives")


# Numbers.


def _write_floats(values: Any) -> Any:
    array = np.asarray(values, np.float64)
    cells, is_special = array.astype(object), ~np.isfinite(array)
    cells[is_special] = list(map(str, array[is_special].tolist()))
    return cells.tolist()


def _read_floats(value: Any) -> Any:
    cells = np.array(value, object)
    for cell in cells.flat:
        if type(cell) not in (float, int) and cell not in _NON_FINITE:
            raise TypeError(f"{cell!r} is not a number")
    return cells.astype(np.float64)


def _read_supplement(parts: Any) -> tuple[Any, ...]:
    centre, scale, rows, null_space = map(_read_floats, parts)
    return centre, scale.reshape(centre.shape), *(each.reshape(len(each), len(centre)) for each in (rows, null_space))


# The names of columns and levels. A type that JSON lacks is written as {tag: value}.


def _pandas() -> Any:
    import pandas  # deferred: only its own types need it

    return pandas


def _read_time(time: Any, nanoseconds: int = 0, zone: str | None = None) -> Any:
    """As pandas' Timestamp or Timedelta. A number stays as it is."""
    if isinstance(time, datetime.date | datetime.timedelta):
        time = (_pandas().Timestamp if isinstance(time, datetime.date) else _pandas().Timedelta)(time)
    time = time + _pandas().Timedelta(nanoseconds, "ns") if nanoseconds else time
    return time.tz_convert(zoneinfo.ZoneInfo(zone)) if zone else time


def _read_interval(left: Any, right: Any, closed: str, zone: str | None = None) -> Hashable:
    return _pandas().Interval(_read_time(left, 0, zone), _read_time(right, 0, zone), closed)


_TAGS: dict[str, Callable[[Any], Hashable]] = {
    "float": lambda text: as_key(float(text)),
    "decimal": decimal.Decimal,
    "bytes": bytes.fromhex,
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "timedelta": lambda parts: datetime.timedelta(*parts),
    "time": datetime.time.fromisoformat,
    "nanoseconds": lambda parts: _read_time(*map(_read_label, parts)),
    "period": lambda parts: _pandas().Period(ordinal=parts[0], freq=parts[1]),
    "interval": lambda parts: _read_interval(*map(_read_label, parts)),
}


def _tagged(label: Any) -> Any:
    match label.item() if isinstance(label, np.number | np.bool_) else label:
        case float() as number if not math.isfinite(number):
            return {"float": str(number)}
        case (None | str() | int() | float()) as plain:
            return plain
        case tuple():
            return list(map(_tagged, label))
        case decimal.Decimal():
            return {"decimal": str(label)}
        case bytes():
            return {"bytes": label.hex()}
        case datetime.date():
            tagged = {"datetime" if isinstance(label, datetime.datetime) else "date": label.isoformat()}
            return {"nanoseconds": [tagged, extra]} if (extra := getattr(label, "nanosecond", 0)) else tagged
        case datetime.timedelta():  # pandas' prints in its own way, so it keeps its type
            span = {"timedelta": [label.days, label.seconds, label.microseconds]}
            return {"nanoseconds": [span, label.nanoseconds]} if hasattr(label, "nanoseconds") else span
        case datetime.time():
            return {"time": label.isoformat()}
        case object(ordinal=ordinal, freqstr=frequency):
            return {"period": [ordinal, frequency]}
        case object(left=left, right=right, closed=closed):
            # Its ends must share a zone, which across a clock change no fixed offset can stand for.
            zone = getattr(left, "tzinfo", None)
            name = getattr(zone, "key", None) or getattr(zone, "zone", None)
            return {"interval": _tagged((left, right, closed, name) if name else (left, right, closed))}
    return None


def _write_label(label: Hashable) -> Any:
    with contextlib.suppress(ValueError):
        if as_key(_read_label(tagged := _tagged(label))) in {as_key(label)}:
            return tagged
    raise TypeError(f"to_json cannot save the name or level {label!r}: make it text or a number, or use pickle")


def _read_label(value: Any) -> Any:
    if isinstance(value, dict):
        [(tag, content)] = value.items()
        return _TAGS[tag](content)
    return tuple(map(_read_label, value)) if isinstance(value, list) else value


def _write_labels(labels: Any) -> list[Any]:
    return list(map(_write_label, labels))


def _read_labels(value: Any) -> tuple[Hashable, ...]:
    labels = tuple(map(_read_label, _exactly(list).read(value)))
    if len(set(labels)) < len(labels):
        raise ValueError("a label is repeated")
    return labels


def _write_effects(effects: Effects) -> list[Any]:
    return [
        [_write_label(name), _write_labels(each), _write_floats([*each.values()])] for name, each in effects.items()
    ]


def _read_effects(value: Any) -> Effects:
    return {
        _read_label(name): dict(zip(_read_labels(levels), map(float, _read_floats(effects)), strict=True))
        for name, levels, effects in value
    }


# The loss.


def _write_loss(loss: Any) -> Any:
    return loss if isinstance(loss, str) else {type(loss).__name__: dataclasses.asdict(loss)}


def _read_loss(value: Any) -> Any:
    if isinstance(value, str):
        return BUILT_IN[value].public
    [(name, parameters)] = value.items()
    return {kind.__name__: kind for kind in PARAMETRIC}[name](**parameters)


# The fields.


@dataclasses.dataclass(frozen=True)
class _Field:
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def _exactly(kind: type) -> _Field:
    def read(value: Any) -> Any:
        if type(value) is not kind:
            raise TypeError(f"{value!r} is not a {kind.__name__}")
        return value

    return _Field(kind, read)


def _optional(field: _Field) -> _Field:
    return _Field(
        lambda value: None if value is None else field.write(value),
        lambda value: None if value is None else field.read(value),
    )


_ARRAY, _FLOAT = (
    _Field(_write_floats, _read_floats),
    _Field(_write_floats, lambda value: float(_read_floats(value).tolist())),
)
_FIELDS = {
    **dict.fromkeys(("theta", "cost_history"), _ARRAY),
    **dict.fromkeys(("path", "covariance", "_degrees_of_freedom", "_statistics"), _optional(_ARRAY)),
    **dict.fromkeys(("cost", "seconds", "l1", "l2"), _FLOAT),
    **dict.fromkeys(("n_iter", "n_passes", "format_version"), _exactly(int)),
    **dict.fromkeys(("fit_intercept", "had_offset"), _exactly(bool)),
    **dict.fromkeys(("variant", "_covariance_kind"), _optional(_exactly(str))),
    "status": _exactly(str),
    "loss": _Field(_write_loss, _read_loss),
    **dict.fromkeys(("learning_rate", "_momentum"), _optional(_FLOAT)),
    "feature_scaling": _optional(_exactly(bool)),
    "feature_names": _optional(_Field(_write_labels, _read_labels)),
    # As pairs, since a key in JSON can only be text.
    "categories": _Field(
        lambda categories: [[_write_label(name), _write_labels(levels)] for name, levels in categories.items()],
        lambda pairs: {_read_label(name): _read_labels(levels) for name, levels in pairs},
    ),
    "_supplements": _optional(
        _Field(
            lambda each: [list(map(_write_floats, parts)) for parts in each],
            lambda each: tuple(map(_read_supplement, each)),
        )
    ),
    "effects": _optional(_Field(_write_effects, _read_effects)),
    "_absorbed": _optional(
        _Field(lambda factors: list(map(_write_labels, factors)), lambda factors: tuple(map(_read_labels, factors)))
    ),
    **dict.fromkeys(("_rows", "_batch_size", "dropped"), _optional(_exactly(int))),
}

"""Checks on scalar options."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np


def real(name: str, value: Any, *, positive: bool = False, below: float = math.inf) -> float:
    """A finite number that is not negative."""
    if (type(value) is float or _is_number(value)) and (0 < value < below or (value == 0 and not positive)):
        return float(value)
    limits = f"{'above 0' if positive else 'of at least 0'} and {f'below {below:g}' if below < math.inf else 'finite'}"
    raise (ValueError if _is_number(value) else TypeError)(f"{name} must be a number {limits}, not {value!r}")


def integer(name: str, value: Any, *, least: int) -> int:
    """A whole number, which may be written as a float like 1e6. Capped at 2⁶², to fit an int64."""
    if (type(value) is int or _is_number(value)) and least <= value < math.inf and value % 1 == 0:
        return min(int(value), 2**62)
    kind = ValueError if _is_number(value) else TypeError
    raise kind(f"{name} must be a whole number of at least {least}, not {value!r}")


def _is_number(value: Any) -> bool:
    return isinstance(value, (float, int, numbers.Real)) and not isinstance(value, bool)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def is_auto(name: str, value: Any, alternative: str) -> bool:
    if isinstance(value, str) and value != "auto":
        raise ValueError(f"{name} must be 'auto' or {alternative}, not {value!r}")
    return isinstance(value, str)


def flag_or_auto(name: str, value: Any) -> bool | None:
    return None if is_auto(name, value, "True or False") else flag(name, value)


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def generator(random_state: Any) -> np.random.Generator:
    try:
        if isinstance(random_state, np.random.RandomState):
            return np.random.default_rng(random_state.randint(2**31, size=4))
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        message = f"random_state must be None, a seed of at least 0 or a Generator, not {random_state!r}"
        raise ValueError(message) from error

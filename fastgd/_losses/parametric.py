"""The base class of losses with a parameter. Kernels take it as data, so one compilation serves all values."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from fastgd._losses.family import Family


@dataclass(frozen=True)
class Parametric(Family):
    loss: Any  # the public value, whose one field is the parameter

    @property
    def public(self) -> Any:
        return self.loss

    @property
    def parameter(self) -> float:
        [value] = vars(self.loss).values()
        return value


def check_parameter(loss: Any, is_allowed: Callable[[float], bool], rule: str) -> None:
    """Validate the parameter and store it as a float, so that equal losses print and serialise alike."""
    name = fields(loss)[0].name
    value = getattr(loss, name)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and is_allowed(value)):
        kind = ValueError if is_number else TypeError
        raise kind(f"{type(loss).__name__}'s {name} must be a number {rule}, not {value!r}")
    object.__setattr__(loss, name, float(value))

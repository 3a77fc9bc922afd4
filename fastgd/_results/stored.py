"""What the results that users keep have in common."""

from typing import Any, ClassVar

import numpy as np


class Stored:
    """For a frozen dataclass with a `format_version`. Its arrays are read-only, and a newer pickle is refused."""

    _FORMAT: ClassVar[int]

    def __post_init__(self) -> None:
        for value in self.__dict__.values():
            if type(value) is np.ndarray:
                value.setflags(write=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state["format_version"]) > self._FORMAT:
            raise ValueError(
                f"this {type(self).__name__} has format {version}, from a newer fastgd: upgrade to open it"
            )
        self.__dict__.update(state, format_version=self._FORMAT)
        self.__post_init__()

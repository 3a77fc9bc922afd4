"""fastgd's own warning, and the messages that several layers share."""

import os
import sys
import warnings
from pathlib import Path

TOO_LARGE = "X is too large: the squares of its values overflow, so rescale its columns"
OVERFLOW_AT_START = "the cost or its gradient is not finite at the start: check `init` and `offset`, or rescale X and y"


class ConvergenceWarning(UserWarning):
    """A run ended short of the optimum, or there is no finite optimum."""

    __module__ = "fastgd"


def warn_unconverged(message: str) -> None:
    """Warn at the line of the user's program that called fastgd."""
    package, frame, level = f"{Path(__file__).parents[1]}{os.sep}", sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ConvergenceWarning, stacklevel=level)


def require_offset(offset: object, had_offset: bool) -> None:
    if offset is None and had_offset:
        raise ValueError("this model was fitted with an offset, so predict needs one: pass offset=0 for rates")

"""Gradient descent for linear models, compiled with Numba.

`fit` finds the optimum by the fastest route, `fit_path` does so for many penalties, and `fit_groups` for many groups.
`fit_formula` is `fit` for a formula and a data frame.
`gradient_descent` takes the textbook's steps, in any of the `VARIANTS`, and `compare` times those against one another.
Each loads on first use, as do `fastgd.datasets`, `fastgd.plot` and `fastgd.estimators`.
"""

import importlib
import sys
from types import ModuleType as _Module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from fastgd._base.version import __version__ as __version__

if _TYPE_CHECKING:
    from fastgd._base.errors import ConvergenceWarning
    from fastgd._fitting.fit import fit, normal_equation
    from fastgd._fitting.formula import fit_formula
    from fastgd._fitting.groups import fit_groups
    from fastgd._fitting.path import fit_path
    from fastgd._ladder.descent import cost_and_gradient, gradient_descent
    from fastgd._ladder.profiling.compare import Comparison, compare
    from fastgd._ladder.variants import VARIANTS
    from fastgd._losses import Huber, Loss, NegativeBinomial, Tweedie
    from fastgd._results.groups import GroupResults
    from fastgd._results.path import PenaltyPath
    from fastgd._results.result import DivergenceError, Result

__all__ = [
    "VARIANTS",
    "Comparison",
    "ConvergenceWarning",
    "DivergenceError",
    "GroupResults",
    "Huber",
    "Loss",
    "NegativeBinomial",
    "PenaltyPath",
    "Result",
    "Tweedie",
    "compare",
    "cost_and_gradient",
    "fit",
    "fit_formula",
    "fit_groups",
    "fit_path",
    "gradient_descent",
    "normal_equation",
]

_SUBMODULES = ("datasets", "estimators", "plot")
# Pickles name their classes here, so that private modules can move. That is why some private names are among these.
_HOMES = {
    "_base.errors": ("ConvergenceWarning",),
    "_data.formula": ("_Formula",),
    "_fitting.fit": ("fit", "normal_equation"),
    "_fitting.formula": ("fit_formula",),
    "_fitting.groups": ("fit_groups",),
    "_fitting.path": ("fit_path",),
    "_ladder.descent": ("cost_and_gradient", "gradient_descent"),
    "_ladder.profiling.compare": ("Comparison", "compare", "_Workload"),
    "_ladder.variants": ("VARIANTS",),
    "_losses": ("Huber", "Loss", "NegativeBinomial", "Tweedie"),
    "_results.groups": ("GroupResults",),
    "_results.path": ("PenaltyPath",),
    "_results.result": ("DivergenceError", "Result"),
    "_results.summary": ("_Summary",),
    "_results.wald": ("_WaldTest",),
}


def __getattr__(name: str) -> _Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"fastgd.{name}")
    for home, names in _HOMES.items():
        if name in names:
            value = getattr(importlib.import_module(f"fastgd.{home}"), name.lstrip("_"))
            return globals().setdefault(name, value)
    raise AttributeError(f"module 'fastgd' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


class _Moved(_Module):
    """A module that the pickles of release 0.2 name. Its classes are now in `home`."""

    def __init__(self, name: str, home: str) -> None:
        super().__init__(f"fastgd.{name}")
        self.home, sys.modules[self.__name__] = f"fastgd.{home}", self

    def __getattr__(self, name: str) -> object:
        if name[:1].isupper():
            return getattr(importlib.import_module(self.home), name)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


_Moved("_result", "_results.result")
_Moved("_summary", "_results.summary")
_Moved("_profiling", "_ladder.profiling")
_Moved("_profiling.comparison", "_ladder.profiling.compare")

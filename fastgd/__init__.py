"""Gradient descent for linear models, compiled with Numba.

`fit` finds the optimum by the fastest route, `fit_path` does so for many penalties, and `fit_groups` for many groups.
`gradient_descent` takes the textbook's steps, in any of the `VARIANTS`, and `compare` times those against one another.
`fastgd.datasets`, `fastgd.plot` and `fastgd.estimators` load on request.
"""

import importlib
from types import ModuleType

from fastgd._errors import ConvergenceWarning, DivergenceError
from fastgd._groups import GroupResults
from fastgd._losses import Huber, Loss, NegativeBinomial, Tweedie
from fastgd._path import PenaltyPath
from fastgd._profiling.comparison import Comparison, compare
from fastgd._result import Result
from fastgd._solvers.descent import cost_and_gradient, gradient_descent
from fastgd._solvers.fitting import fit, normal_equation
from fastgd._solvers.groups import fit_groups
from fastgd._solvers.paths import fit_path
from fastgd._solvers.variants import VARIANTS
from fastgd._version import __version__ as __version__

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
    "fit_groups",
    "fit_path",
    "gradient_descent",
    "normal_equation",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("datasets", "estimators", "plot"):
        return importlib.import_module(f"fastgd.{name}")
    raise AttributeError(f"module 'fastgd' has no attribute {name!r}")

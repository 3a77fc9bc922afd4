"""Gradient descent for linear models, compiled with Numba.

`fit` finds the optimum by the fastest route, `fit_path` does so for many penalties, and `fit_groups` for many groups.
`gradient_descent` takes the textbook's steps, in any of the `VARIANTS`, and `compare` times those against one another.
`fastgd.datasets`, `fastgd.plot` and `fastgd.estimators` load on request.
"""

import importlib
from types import ModuleType

from fastgd._base.errors import ConvergenceWarning
from fastgd._base.version import __version__ as __version__
from fastgd._fitting.fit import fit, normal_equation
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
    "fit_groups",
    "fit_path",
    "gradient_descent",
    "normal_equation",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("datasets", "estimators", "plot"):
        return importlib.import_module(f"fastgd.{name}")
    raise AttributeError(f"module 'fastgd' has no attribute {name!r}")

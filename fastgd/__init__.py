"""Gradient descent for linear models, compiled with Numba.

`fit` finds the optimum by the fastest route, `fit_path` does so for many penalties, and `fit_groups` for many groups.
`gradient_descent` takes the textbook's steps, in any of the `VARIANTS`, and `compare` times those against one another.
`fastgd.datasets`, `fastgd.plot` and `fastgd.estimators` load on request.
"""

import importlib
import sys
from types import ModuleType

from fastgd import _ladder, _results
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

# Pickles name their classes here, so that private modules can move. Those of release 0.2 name the modules on the left.
_Summary, _Workload = _results.summary.Summary, _ladder.profiling.compare.Workload
sys.modules["fastgd._summary"], sys.modules["fastgd._result"] = _results.summary, _results.result
sys.modules["fastgd._profiling"], sys.modules["fastgd._profiling.comparison"] = (
    _ladder.profiling,
    _ladder.profiling.compare,
)


def __getattr__(name: str) -> ModuleType:
    if name in ("datasets", "estimators", "plot"):
        return importlib.import_module(f"fastgd.{name}")
    raise AttributeError(f"module 'fastgd' has no attribute {name!r}")

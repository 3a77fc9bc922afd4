"""A plain `fit` that is like an earlier one in all but its values, as in a bootstrap or a rolling window.

On a small table, checking the options and choosing a route take far longer than solving. They depend only on the
options and on the arrays' shapes, so they are remembered. Whatever is amiss with the values goes the usual way.
"""

import time
from collections.abc import Hashable
from typing import Any

import numpy as np

from fastgd._losses import BUILT_IN
from fastgd._results.result import Result, result_like
from fastgd._solver.kernels.state import COSTS, HELD_OUT, OPTIMAL, THETA

_MAX_KINDS = 256
_MAX_VALUES = 1 << 20  # of X. With more, the preparation does not show.

# For each kind, its compiled `Call` and a result to copy. Neither holds anything of the user's.
_known: dict[Hashable, tuple[Any, Result]] = {}


def kind_of(X: Any, y: Any, loss: Any, l1: float, fit_intercept: Any, tol: Any, max_iter: Any) -> Hashable:
    """None, unless the compiled solver can read these arrays as they are."""
    if not (type(X) is type(y) is np.ndarray and type(loss) is str and type(fit_intercept) is bool):
        return None
    if type(tol) is not float or type(max_iter) is not int or X.size > _MAX_VALUES:
        return None
    layout = X.shape, X.strides, X.dtype, y.shape, y.strides, y.dtype, y.flags.aligned
    return layout, loss, l1 > 0, fit_intercept, tol, max_iter


def remember(kind: Hashable, X: Any, y: Any, data: Any, call: Any, result: Result) -> None:
    """If the call read these very arrays, for a loss of one score."""
    if result.theta.ndim == 1 and np.may_share_memory(X, data.matrix.operand) and np.may_share_memory(y, data.y):
        if len(_known) >= _MAX_KINDS:
            _known.clear()
        _known[kind] = call, result_like(result, None, [0.0], 0, 0.0, 0.0, 0.0)


@np.errstate(all="ignore")
def repeat(kind: Hashable, X: Any, y: Any, l1: float, l2: float) -> Result | None:
    """The same result as the usual way would give, if the kind is known and the optimum is proven."""
    if (known := _known.get(kind)) is None:
        return None
    began, (call, typical) = time.perf_counter(), known
    family, y = BUILT_IN[typical.loss], y.ravel()  # type: ignore[index]
    if any(bad.any() for bad, _ in family.violations(y)):
        return None
    record = call.run(X, y, np.array([(l1, l2)]), family.link(family.target_sums(y, None) / len(y)))[0, 0]
    status, n_iter, n_passes = map(int, record[:HELD_OUT].tolist())
    if status != OPTIMAL:
        return None
    record.setflags(write=False)
    theta = record[THETA + (not typical.fit_intercept) : THETA + call.shape[1]]
    return result_like(
        typical, theta, record[COSTS : COSTS + n_iter + 1], n_passes, l1, l2, time.perf_counter() - began
    )

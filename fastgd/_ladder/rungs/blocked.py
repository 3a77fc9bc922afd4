"""Rung 5: the single pass, at the speed of memory.

`interchanged` reads X once, but one sample at a time, so its exp and log are scalar and it waits on every dot product.
`blocked_pass` takes a block of samples through each stage together, in SIMD lanes. `fit` makes the same pass, so it is
called by address and compiled once.
"""

from fastgd._base.types import Array
from fastgd._jit.calls import call_kernel
from fastgd._jit.compile import Kernel
from fastgd._ladder.rungs.step import Run, advance, running


@Kernel
def descend(data: Array, theta: Array, gradient: Array, run: Run, plan: Array, blocked_pass: int) -> None:
    while running(run):  # iterations
        advance(run, call_kernel(blocked_pass, data, plan, theta, gradient))

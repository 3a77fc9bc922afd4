"""The stages that touch X, for each way that it can lie in memory.

    add_scores(X, centre, coef, start, stop, scores)      scores += (X[start:stop] − centre) @ coef
    add_gradient(X, centre, slopes, start, stop, sums)    sums += slopes @ (X[start:stop] − centre)
    pack(X, centre, rows, roots, start, stop, panels)     panels[j // LANES, i·LANES + j % LANES] = A[i, j],
                                                          for A = roots·(X[rows] − centre), from start to stop

`centre`, `coef`, `slopes`, `scores` and `sums` are padded with zeros to a multiple of `LANES`. An empty centre is zero.
The stages are called by address: Numba optimises a linked callee afresh inside each of its callers, which would double
the time to compile.
"""

from collections.abc import Hashable
from typing import Any

import numba
from numba import types

from fastgd._kernels import column_major, csr, row_major
from fastgd._kernels.calls import caller
from fastgd._kernels.jit import Callback, helper, kind_of
from fastgd._kernels.simd import Vector

call_stage = caller(types.none)


@helper
def _itself(x: Vector) -> Vector:
    return x


@helper
def _square(x: Vector) -> Vector:
    return x * x


class Stages:
    """The stages for one layout and dtype, each compiled when its address is first asked for."""

    def __init__(self, X: Any, layout: Any) -> None:
        matrix = numba.typeof(X).copy(layout="F") if layout is column_major else numba.typeof(X)
        buffer = types.float64[::1]
        signature = types.none(matrix, buffer.copy(readonly=True), buffer, types.intp, types.intp, buffer)
        self.add_scores = Callback(layout.add_scores, signature)
        self.add_gradient = Callback(layout.gradient_stage(_itself), signature)
        self.add_squares = Callback(layout.gradient_stage(_square), signature)
        if layout is not csr:
            arguments = (
                matrix,
                signature.args[1],
                types.intp[::1],
                buffer,
                types.intp,
                types.intp,
                types.float64[:, ::1],
            )
            self.pack = Callback(layout.pack, types.none(*arguments))


_stages: dict[Hashable, Stages] = {}


def stages_for(X: Any) -> Stages:
    # A single column is in both orders, and fills the lanes only when read as a column.
    layout = csr if isinstance(X, csr.Csr) else column_major if X.flags.f_contiguous else row_major
    kind = kind_of(X), layout
    return _stages.get(kind) or _stages.setdefault(kind, Stages(X, layout))

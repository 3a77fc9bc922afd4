"""The stages of a pass that read X. Each memory layout has its own.

    add_scores(X, centre, coef, start, stop, scores)      scores += (X[start:stop] − centre) @ coef
    add_gradient(X, centre, slopes, start, stop, sums)    sums += slopes @ (X[start:stop] − centre)
    pack(X, centre, rows, roots, start, stop, panels)     panels[j // LANES, i·LANES + j % LANES] = A[i, j],
                                                          for A = roots·(X[rows] − centre), from start to stop

`centre`, `coef`, `slopes`, `scores` and `sums` are padded with zeros to a multiple of `LANES`. An empty centre is zero.
The stages are called by address, with an `opaque` handle for X, so that they alone are compiled for each type of X.
"""

from collections.abc import Hashable
from typing import Any

import numba
from numba import types

from fastgd._base.forks import cached_property
from fastgd._jit.calls import caller
from fastgd._jit.compile import Callee, kind_of
from fastgd._jit.opaque import HandleType
from fastgd._jit.procedures import helper
from fastgd._jit.simd.vectors import Vector

call_stage = caller(types.none)

_buffer = types.float64[::1]
_centre = _buffer.copy(readonly=True)


@helper
def _product(x: Vector, slope: Vector) -> Vector:
    return x * slope


@helper
def _weighted_square(x: Vector, weight: Vector) -> Vector:
    return x * weight * x  # in this order, a weight of 0 gives 0 even if x² would overflow


class Stages:
    """The stages of one layout for one type of X, each compiled when its address is first asked for."""

    def __init__(self, layout: Any, matrix: Any) -> None:
        self._layout, self._matrix = layout, HandleType(matrix)
        signature = types.none(self._matrix, _centre, _buffer, types.intp, types.intp, _buffer)
        self.add_scores = Callee(layout.add_scores, signature)
        self.add_gradient = Callee(layout.gradient_stage(_product), signature)
        self.add_squares = Callee(layout.gradient_stage(_weighted_square), signature)

    def _for_many(self, is_single: bool) -> tuple[Callee, ...]:
        if not hasattr(self._layout, "MATRIX_STAGES"):
            return ()
        matrix, stages = (
            types.float64[:, ::1],
            self._layout.MATRIX_STAGES(is_single, self._matrix.contents.dtype.bitwidth // 8),
        )
        signature = types.none(self._matrix, _centre, matrix, types.intp, types.intp, matrix)
        return tuple(Callee(stage, signature) for stage in stages)

    @cached_property
    def for_many(self) -> dict[bool, tuple[Callee, ...]]:
        """`add_scores` and `add_gradient` for all the outputs at once, in float32 or not, if the layout has them."""
        return {is_single: self._for_many(is_single) for is_single in (False, True)}

    @cached_property
    def pack(self) -> Callee:
        arguments = self._matrix, _centre, types.intp[::1], _buffer, types.intp, types.intp, types.float64[:, ::1]
        return Callee(self._layout.pack, types.none(*arguments))


_stages: dict[Hashable, Stages] = {}


def stages_for(layout: Any, X: Any, /, **retyped: Any) -> Stages:
    kind = layout, kind_of(X)
    if kind not in _stages:
        _stages[kind] = Stages(layout, numba.typeof(X).copy(**retyped) if retyped else numba.typeof(X))
    return _stages[kind]

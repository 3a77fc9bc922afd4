"""Per-row results from a loss's POINTWISE form, computed a piece at a time in a stack buffer.

The arguments are a `LossHandle`, the results, whose rows are padded, and then the per-row inputs.
"""

import math

from fastgd._base.types import Array
from fastgd._jit.compile import Kernel, helper, keep_small
from fastgd._jit.pointers import start_of
from fastgd._jit.simd.memory import load, load_padded, stack_array, store
from fastgd._jit.simd.vectors import LANES, where
from fastgd._losses.kernels import conjugate
from fastgd._losses.kernels.conjugate import CURVATURE, GAP, LOSS, ROWS, SCORE, SHIFT, SLOPE, Y
from fastgd._losses.kernels.forms import call_pointwise

_PIECE = 136  # samples per piece; not a power of two, to avoid cache-set conflicts between the buffer's rows
# The damping parabola's minimum, 2·loss/|slope| from z, is kept at least this fraction of |z| away. That bounds the
# damped curvature where the loss rounds to 0 but its slope does not.
_MIN_RELATIVE_DISTANCE = 1e-9


@helper
def _copy_in(piece: Array, row: int, values: Array, start: int, count: int) -> None:
    for i in range(0, count, LANES):
        store(piece, (row, i), load_padded(values, start + i))


@helper
def _copy_out(piece: Array, row: int, results: Array, start: int, count: int) -> None:
    for i in range(0, count, LANES):
        store(results, start + i, load(piece, (row, i)))


@helper
def _evaluate_piece(loss: int, state: Array, piece: Array, z: Array, y: Array, start: int) -> int:
    """Returns the number of rows in the piece."""
    count, first = min(_PIECE, len(z) - start), start_of(piece)
    _copy_in(piece, SCORE, z, start, count)
    _copy_in(piece, Y, y, start, count)
    scores, targets, results = first + SCORE * _PIECE, first + Y * _PIECE, first + LOSS * _PIECE
    call_pointwise(loss, scores, targets, count, results, _PIECE, start_of(state))
    return count


@Kernel
def tabulate(loss: int, state: Array, results: Array, z: Array, y: Array) -> None:
    keep_small()
    piece = stack_array(ROWS, _PIECE)
    for start in range(0, len(z), _PIECE):
        count = _evaluate_piece(loss, state, piece, z, y, start)
        for k in range(len(results)):
            _copy_out(piece, LOSS + k, results[k], start, count)


@Kernel
def damped_curvatures(loss: int, state: Array, results: Array, z: Array, y: Array, damping: float) -> None:
    """See `Family.curvature`."""
    keep_small()
    piece = stack_array(ROWS, _PIECE)
    for start in range(0, len(z), _PIECE):
        for i in range(0, _evaluate_piece(loss, state, piece, z, y, start), LANES):
            steepness, curvature = abs(load(piece, (SLOPE, i))), load(piece, (CURVATURE, i))
            fall = 2.0 * abs(load(piece, (LOSS, i))) + _MIN_RELATIVE_DISTANCE * abs(load(piece, (SCORE, i))) * steepness
            least = damping * steepness * (steepness / where(fall > 0.0, fall, math.inf))
            larger = where(least > curvature, least, curvature)
            store(results, (0, start + i), where(curvature >= 0.0, larger, least))  # a NaN in either gives the other


@Kernel
def bound_gaps(loss: int, state: Array, results: Array, z: Array, y: Array, shift: Array) -> None:
    keep_small()
    piece = stack_array(ROWS, _PIECE)
    for start in range(0, len(z), _PIECE):
        count = _evaluate_piece(loss, state, piece, z, y, start)
        _copy_in(piece, SHIFT, shift, start, count)
        conjugate.write_gaps(loss, start_of(state), start_of(piece), _PIECE, count)
        _copy_out(piece, GAP, results[0], start, count)

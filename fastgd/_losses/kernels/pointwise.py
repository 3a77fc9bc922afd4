"""Per-row results from a loss's POINTWISE form, computed a piece at a time in a stack buffer.

The arguments are a `LossHandle`, the results, whose rows are padded, and then the per-row inputs.
"""

import math

from fastgd._base.types import Array
from fastgd._jit.compile import Callee, Kernel
from fastgd._jit.pointers import Pointer, read, start_of, write
from fastgd._jit.procedures import helper, keep_small
from fastgd._jit.simd.memory import load, load_padded, stack_array, store
from fastgd._jit.simd.vectors import LANES, full, total, where
from fastgd._losses.kernels.forms import GAPS, call_gaps, call_pointwise

# Padded rows of the workspace. The inputs come first: z, y, the shift, and the loss, slope and curvature at z.
SCORE, Y, SHIFT, LOSS, SLOPE, CURVATURE, GAP, PROBE, PROBED = range(9)
ROWS = PROBED + 3  # the loss, slope and curvature at the probe start at `PROBED`
# Probe distances, as multiples of the Newton estimate shift/curvature, nearest first. Any values give a valid bound:
# near ones make it tighter, and far ones keep it finite where the curvature decays.
_PROBE_MULTIPLES = (1.125, 2.0, 8.0)
# The slope's assumed relative rounding error, about 9 machine epsilons. It scales |slope| + curvature·(1 + |z|), whose
# second term is the effect of rounding z.
_SLOPE_ROUNDING = 2e-15


def _write_gaps(loss: int, state: Pointer, rows: Pointer, stride: int, m: int) -> None:
    """Bound each row's Fenchel-Young gap by shift·t, where t is a distance over which its slope changes by the shift.

    That needs only convexity: the curvature just suggests where to look. The bound is infinite if no t is found.
    """
    keep_small()
    z, shifts, curvatures = rows + SCORE * stride, rows + SHIFT * stride, rows + CURVATURE * stride
    gaps, probes = rows + GAP * stride, rows + PROBE * stride
    for multiple in _PROBE_MULTIPLES:
        for i in range(0, m, LANES):
            distance = multiple * read(shifts, i) / read(curvatures, i)
            write(probes, i, read(z, i) + where(abs(distance) < math.inf, distance, 0.0))
        call_pointwise(loss, probes, rows + Y * stride, m, rows + PROBED * stride, stride, state)
        missing = full(0.0)
        for i in range(0, m, LANES):
            score, shift, slope = read(z, i), read(shifts, i), read(rows, SLOPE * stride + i)
            found = read(rows, (PROBED + 1) * stride + i) - slope
            # The part of the shift that is below the slope's rounding error need not be reached.
            wanted = abs(shift) - _SLOPE_ROUNDING * (abs(slope) + read(curvatures, i) * (1.0 + abs(score)))
            gap = where(where(shift < 0.0, -found, found) >= wanted, shift * (read(probes, i) - score), math.inf)
            gap = where(shift == 0.0, 0.0, where(wanted <= 0.0, 0.0, gap))
            earlier = read(gaps, i) if multiple > _PROBE_MULTIPLES[0] else gap
            gap = where(earlier < gap, earlier, gap)
            write(gaps, i, gap)
            missing += gap
        if total(missing) < math.inf:
            return


CONVEX_GAPS = Callee(_write_gaps, GAPS)

_PIECE = 160  # samples: whole strips, but not a power of two, to avoid cache-set conflicts between the buffer's rows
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
def bound_gaps(loss: int, state: Array, results: Array, z: Array, y: Array, shift: Array, gaps: int) -> None:
    keep_small()
    piece = stack_array(ROWS, _PIECE)
    for start in range(0, len(z), _PIECE):
        count = _evaluate_piece(loss, state, piece, z, y, start)
        _copy_in(piece, SHIFT, shift, start, count)
        call_gaps(gaps, loss, start_of(state), start_of(piece), _PIECE, count)
        _copy_out(piece, GAP, results[0], start, count)

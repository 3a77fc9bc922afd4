"""What the compiled solver is asked, what it keeps while it works, and where that lies in memory."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from fastgd._base.arithmetic import round_up
from fastgd._base.types import Array
from fastgd._jit.procedures import helper
from fastgd._jit.simd.vectors import LANES, STRIP
from fastgd._jit.structs import Indices, Pointer, Scratch, ScratchIndices, record, viewer
from fastgd._losses.kernels import pointwise
from fastgd._matrices.kernels.strips import FIRST_STRIP, Source
from fastgd._solver.kernels.active_set import PROGRAM_SIZE, STATE_ROWS

STATUSES = ("", "optimal", "separated", "open")  # the last is an optimum that may not be the only one
UNPROVEN, OPTIMAL, SEPARATED, OPEN = range(len(STATUSES))
MAX_ITERATIONS = 50  # a vanishing term falls by e at each step, so this reaches below ε
MAX_PAIRS = 12  # of steps and changes of gradient, that correct a Hessian

# A job: its spans of the ordered rows, to fit and to hold out; which column of y; and its multiple of each penalty.
# A multiple of 0 asks the solver to find, and fill in, the least at which the first penalty leaves only the null model.
FIRST, ROWS, TEST_FIRST, TEST_ROWS, TARGET, MULTIPLE = range(JOB_SIZE := 6)
# A job's record for one penalty: what became of it, its history, θ, and the losses' gradient or a separating direction.
STATUS, ITERATIONS, PASSES, HELD_OUT, ALLOWED_GAP, COSTS = range(6)
THETA = COSTS + MAX_ITERATIONS + 1
# What a pass sums besides the gradient, and then what it takes the least of. All but CURVED_ROWS are weighted.
LOSSES, WEIGHT, MEASURED_WEIGHT, LINEAR_LOSSES, SQUARED_SLOPES, SQUARED_OFFSETS, CURVED_ROWS, GAPS = range(SUMS := 8)
LEAST_SLOPE, FRESHNESS = SUMS, SUMS + 1

_PIECE_VALUES, _LONGEST_PIECE = 1 << 11, 128  # half of a first-level cache, and rows enough to hide a call of the loss
_BUFFER_VALUES = 1 << 15  # of the weighted columns, which a Hessian reads many times: half of a second-level cache
_MAX_CHUNKS = 32


@record
class Task(Source):
    """What all the jobs of a call share."""

    jobs: int
    penalties: int
    order: Indices  # of the rows, or null for their own
    target_stride: int  # from one target's y to the next
    offset_stride: int
    column_options: Pointer  # the penalty weights, the lower bounds and the upper, or null for none
    loss: int  # this and the next four are its `RowForms`
    gaps: int
    parameter: float
    low: float
    high: float
    is_quadratic: int
    has_linear_tails: int
    active_set: int  # the address of the step under L1 or bounds, or 0 if there are none
    standardize: int
    is_warm: int  # whether a job's start is a whole θ, or only intercepts that suit the mean of y
    polished_products: int  # a job with a Hessian of no more products than these is solved to rounding
    marks_open: int
    tol: float
    max_iter: int
    team: int  # for the chunks of a job's rows. It is −1 if the threads have a job each, and so cannot hear Ctrl-C.


@record
class Work:
    """One job at a time. θ has the p coefficients of each output in turn, for the centred features."""

    task: Task
    p: int
    outputs: int
    terms: int  # of a row's Hessian: its curvature, or one for each pair of classes
    size: int  # of θ
    stride: int  # of the Hessian and its factor
    piece_rows: int
    piece_size: int
    is_resident: int  # whether pieces are kept, or packed afresh for each pass
    depth: int  # the rows in a chunk's buffer
    spacing: int  # and the distance between its columns
    gram_stride: int
    gram_size: int
    chunk_size: int
    most_chunks: int
    small_size: int  # all that comes before the rows and the chunks
    whole_size: int

    first: int
    m: int
    weight: float
    chunks: int
    packed_every: int  # the pieces that are resident are the multiples of this, unless it is 0
    every: int  # a pass reads the pieces that are multiples of this
    measured_every: int  # and the Hessian came from the multiples of this, unless it is 0
    measures: int  # whether this pass is to take it
    refines: int  # whether this pass of a proof is only to multiply the step by the Hessian
    rows_read: int
    next_signal_check: float

    losses: float
    cost: float
    allowed_gap: float
    amplification: float  # of the Hessian's rows, to stand for them all
    is_new: int  # whether the Hessian was measured at θ
    is_single: int  # whether Hessians are summed in float32
    is_factorised: int
    is_singular: int
    has_landed: int  # whether θ is exactly at each zero and bound that the step holds it to
    hessian_error: float  # about the share of the gap that a step leaves because the Hessian is not θ's own
    rate: float  # and the share that the next step is expected to leave
    pairs: int
    iterations: int
    polishes: int
    expands: int  # whether least squares may be evaluated from its Hessian
    has_unpenalised_features: int
    anchor_losses: float

    own_task: Scratch
    program: Scratch
    state: Scratch  # the loss's
    sums: Scratch
    pilot: ScratchIndices
    rank: ScratchIndices
    active: ScratchIndices
    centre: Scratch
    ridge_weights: Scratch  # these and the rest to `factor` are like θ
    lasso_weights: Scratch
    ridge: Scratch
    lasso: Scratch
    lower: Scratch
    upper: Scratch
    theta: Scratch
    start: Scratch
    origin: Scratch  # of the line search
    gradient: Scratch  # of the losses
    slope: Scratch  # of the losses and the ridge
    step: Scratch
    change: Scratch
    diagonal: Scratch  # of the Hessian of the rows measured
    anchor: Scratch  # where a quadratic was last evaluated on the rows
    anchor_gradient: Scratch
    active_set: Scratch
    history: Scratch
    hessian: Scratch
    factor: Scratch
    curvatures: Scratch  # weighted, that the Hessian was made from
    pieces: Scratch

    # The first chunk's. Each of the others' is `chunk_size` further on.
    lanes: Scratch  # a vector of partial sums for each entry of θ, and then for each of `sums`
    scores: Scratch  # these and the rest to `gaps` are rows as `pointwise` lays them out, for each output or term
    y: Scratch
    shifts: Scratch
    row_losses: Scratch
    slopes: Scratch
    row_curvatures: Scratch
    gaps: Scratch
    moves: Scratch
    piece: Scratch
    buffer: Scratch
    grams: Scratch


task_at, work_at = viewer(Task), viewer(Work)
TASK_SIZE, WORK_SIZE = len(dataclasses.fields(Task)), len(dataclasses.fields(Work))
LINE = 8  # words in a cache line
SHARED_SIZE = LINE + round_up(TASK_SIZE, LINE)  # of the memory that comes before the slots'


@helper
def count_chunks(m: int, p: int) -> int:
    """From the shape alone, so sums do not depend on the threads. Each chunk has a Hessian to clear and add."""
    most, chunks = min(m * (p + 16) >> 14, max(min(m // (2 * p), 4), m // (24 * p)), _MAX_CHUNKS), 1
    while 2 * chunks <= most:
        chunks *= 2
    return chunks


class Layout(NamedTuple):
    template: Array  # of a `Work`, which starts its memory
    size: int  # of that memory, in whole cache lines


@functools.lru_cache(maxsize=64)
def lay_out(longest: int, p: int, outputs: int, is_resident: bool, is_long: bool) -> Layout:
    """For jobs of up to this many rows. A large X that is stored by columns reads faster in pieces that are long."""
    terms, size, chunks = max(1, math.comb(outputs, 2)), outputs * p, count_chunks(longest, p)
    rows = _LONGEST_PIECE if is_long else max(STRIP, min(_PIECE_VALUES // p, _LONGEST_PIECE) // STRIP * STRIP)
    pieces, piece_size = -(-longest // rows), (FIRST_STRIP + p) * rows
    # The terms of a Hessian take turns with the buffer, so it can then hold only one piece.
    depth = rows * (1 if terms > 1 else max(1, min(max(_BUFFER_VALUES // p, 128), 256) // rows))
    stride, gram_stride, spacing = (
        round_up(size, STRIP) + 8,
        round_up(p + 1 + LANES, 8),
        depth + 8,
    )  # to vary the cache sets
    fields = dict.fromkeys((field.name for field in dataclasses.fields(Work)), 0)
    fields.update(p=p, outputs=outputs, terms=terms, size=size, stride=stride, piece_rows=rows, piece_size=piece_size)
    fields.update(is_resident=is_resident, depth=depth, spacing=spacing, most_chunks=chunks)
    fields.update(gram_stride=gram_stride, gram_size=(p + 3) * gram_stride)
    end = round_up(len(fields), 8)

    def place(**lengths: int) -> int:
        nonlocal end
        for name, length in lengths.items():
            fields[name], end = end, end + round_up(length, 8)
        return end

    names = list(fields)
    place(own_task=TASK_SIZE, program=PROGRAM_SIZE, state=4, sums=SUMS + 2)
    place(pilot=STRIP, rank=1, **dict.fromkeys(names[names.index("active") : names.index("active_set")], stride))
    place(active_set=STATE_ROWS * size, history=2 * MAX_PAIRS * (size + 1), hessian=size * stride)
    fields["small_size"] = place(factor=(size + 1) * stride)
    first_chunk = place(curvatures=pieces * terms * rows, pieces=pieces * piece_size * is_resident)
    place(lanes=(size + SUMS + 2) * LANES, scores=outputs * rows, y=rows, shifts=outputs * rows, row_losses=rows)
    place(slopes=outputs * rows, row_curvatures=terms * rows, gaps=(pointwise.ROWS - pointwise.GAP) * rows)
    place(moves=outputs * rows, piece=piece_size, buffer=(p + LANES + 3) * spacing, grams=terms * fields["gram_size"])
    fields["chunk_size"] = end - first_chunk
    fields["whole_size"] = first_chunk + chunks * fields["chunk_size"]
    return Layout(np.array(list(fields.values())).view(float), fields["whole_size"])

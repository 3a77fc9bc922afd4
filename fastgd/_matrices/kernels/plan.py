"""The kernels' arguments: the data, and the blocking plan of a pass."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from fastgd._base.arithmetic import floor_power_of_2, round_up
from fastgd._base.types import Array
from fastgd._jit.simd.memory import CACHE_LINE, TILE
from fastgd._jit.simd.vectors import LANES
from fastgd._jit.structs import Indices, Pointer, address_of, record, viewer
from fastgd._losses.kernels.forms import MAX_BLOCK_ROWS
from fastgd._matrices.kernels import matmul, streams

# Chunks that are always allowed scratch memory, and the maximum, which is enough to balance 64 cores.
_FEW_CHUNKS, MAX_CHUNKS = 4, 128
_CHUNK_ELEMENTS = 1 << 14  # minimum work in a chunk
# Values per block: sized for the L1 cache if possible, and otherwise for 256 KiB of L2.
_BLOCK_ELEMENTS, LARGEST_BLOCK_ELEMENTS = 1 << 11, 1 << 15
_FEWEST_BLOCK_ROWS = 32  # however many the outputs, which each cost a call of a stage
_SCRATCH_VALUES = 1 << 20  # scratch budget of all chunks, or 1/32 of X if that is more
SLAB_ELEMENTS = 1 << 27  # work between checks for Ctrl-C: well under a second, even from a disk
_ROW_OVERHEAD = 4  # the time for one row's loss, in elements read


@record
class PassData:
    """Null weights stand for ones, and a null offset for zeros."""

    X: Indices  # whatever the layout's stages take, sealed. It begins with the address of the first row.
    m: int
    y: Pointer
    weights: Pointer
    offset: Pointer
    offset_stride: int  # from one output's to the next
    centre: Pointer  # the stages subtract it from each row of X as they read it
    centre_length: int  # with its padding, or 0 for none
    loss: int  # this and the next are a `LossHandle`
    state: Pointer
    # If the outputs are separate models, y and the weights have rows of m, and this has each output's row of the two.
    models: Indices = None


class Footprint(NamedTuple):
    shape: tuple[int, int]
    row_elements: int  # stored, on average
    least_block_rows: int
    row_bytes: int


@record
class Plan:
    """A pass takes slabs of rows in turn. Threads divide a slab's chunks, and process each chunk in blocks."""

    team: int
    add_scores: int  # the addresses of the blocked stages for this X
    add_gradient: int
    stream: int  # and of the one in `streams`, or 0 if that is not to be used
    at_once: int  # whether the stages take all the outputs together
    row_bytes: int
    slab_rows: int
    chunk_rows: int
    block_rows: int
    run_rows: int
    chunks: int
    room: int  # for outputs
    width: int  # n, padded
    coef: Pointer  # (room, width)
    scores: Pointer  # (chunks, room, block rows)
    sums: Pointer  # (chunks, room, width + LANES): a chunk's gradient, and in the last two places θ₀'s and the loss
    runs: Pointer  # (chunks, STREAMS, run rows): the scores of `streams`
    kept_scores: Pointer = None  # (outputs, padded m), if the pass is to stop at the scores


data_at, plan_at = viewer(PassData), viewer(Plan)


def aligned_zeros(*shapes: tuple[int, ...]) -> list[Array]:
    """Scratch arrays that each start on a cache line, so that no vector straddles two."""
    sizes = [round_up(8 * math.prod(shape), CACHE_LINE) for shape in shapes]
    memory = np.zeros(sum(sizes) + CACHE_LINE, np.uint8)
    starts = itertools.accumulate(sizes, initial=-address_of(memory) % CACHE_LINE)
    return [np.ndarray(shape, np.float64, memory.data, start) for shape, start in zip(shapes, starts, strict=False)]


def make_plan(
    footprint: Footprint,
    outputs: int,
    team: int,
    stages: tuple[int, int] = (0, 0),
    panel: int = 0,
    stream: int = 0,
) -> Plan:
    """`panel` is the width of the `matmul` stages, if they are those."""
    (m, n), row_elements, least_block_rows, row_bytes = footprint
    # A block is read twice, so it must stay in cache.
    block_rows = max(_BLOCK_ELEMENTS // (row_elements + 2), least_block_rows)
    if outputs > 1:
        block_rows = max(block_rows, min(128, LARGEST_BLOCK_ELEMENTS // row_elements))
    block_rows = max(1, min(block_rows, m, max(MAX_BLOCK_ROWS // outputs, _FEWEST_BLOCK_ROWS)))
    block_rows = block_rows // TILE * TILE if 2 * TILE <= block_rows < m else round_up(block_rows, LANES)
    step, block_rows = (panel, matmul.BLOCK_ROWS) if panel else (LANES, block_rows)
    row_work = (row_elements + _ROW_OVERHEAD) * outputs
    slabs = -(-m * row_work // SLAB_ELEMENTS)  # of one size: a short last slab would leave threads with empty chunks
    slab_rows = round_up(-(-m // slabs), LANES)
    # Each chunk has its own copy of the gradient, which must stay small relative to the data that it sums. A sparse
    # value costs several times as much as a contiguous one in the copy.
    copy = (32 if row_elements >= n else 8) * n * min(outputs, 4)
    affordable = min(slab_rows * row_work // _CHUNK_ELEMENTS, slab_rows * row_elements // copy)
    budget = max(_SCRATCH_VALUES, m * row_elements // 32)
    affordable = min(affordable, max(_FEW_CHUNKS, budget // (outputs * (n + block_rows + 2 * step))))
    affordable = min(affordable, streams.most_chunks(slab_rows, n)) if stream else affordable
    if panel:  # a chunk's scratch memory is large, and starts out of cache
        affordable = min(affordable, max(slab_rows // (8 * block_rows), min(slab_rows // (2 * block_rows), 8)))
    chunks = min(MAX_CHUNKS, floor_power_of_2(affordable))
    chunk_rows = round_up(-(-slab_rows // chunks), step)
    width, run_rows = round_up(n, step), streams.length_for(n) if stream else 0
    shapes = (outputs, width), (chunks, outputs, block_rows), (chunks, outputs, width + LANES)
    scratch = aligned_zeros(*shapes, (chunks, streams.STREAMS, run_rows))
    blocking = slab_rows, chunk_rows, block_rows, run_rows, chunks, outputs, width
    return Plan(team, *stages, stream, panel > 0, row_bytes, *blocking, *scratch)

"""The compiled solver's passes over a job's rows. Threads take chunks of pieces, and each piece is used from cache."""

import math

from fastgd._jit.calls import check_signals, clock, for_each
from fastgd._jit.pointers import Pointer, narrowed, read, read_strip, write
from fastgd._jit.procedures import helper, procedure
from fastgd._jit.simd.products import double_products, single_products
from fastgd._jit.simd.vectors import LANES, STRIP, Vector, full, least, row_sums, total, where
from fastgd._losses.kernels.forms import call_pointwise
from fastgd._matrices.kernels.strips import FIRST_STRIP, OFFSETS, WEIGHTS, Y, call_pack
from fastgd._solver.kernels import state
from fastgd._solver.kernels.linear_algebra import add_combination, add_multiple, copy, dot, fill
from fastgd._solver.kernels.state import SUMS, Work

_THREADED_VALUES = 1 << 15  # a shorter pass would spend more on starting the threads than they save
_SECONDS_BETWEEN_SIGNAL_CHECKS = 0.1
_LEAST_SINGLE_CURVATURE = 1e-20  # a row with less is left out of a float32 Hessian, where subnormals would slow it


@helper
def pieces_of(work: Work, chunk: int, chunks: int, every: int) -> range:
    count = ((work.m - 1) // work.piece_rows) // every + 1
    return range(count * chunk // chunks * every, count * (chunk + 1) // chunks * every, every)


@helper
def rows_in(work: Work, index: int) -> int:
    """With the padding of the last strip."""
    return min(work.piece_rows, work.m - index * work.piece_rows + STRIP - 1 & -STRIP)


@procedure
def _pack(work: Work, index: int, piece: Pointer, columns: Pointer, spacing: int) -> None:
    task, length = work.task, work.piece_rows
    first, count = work.first + index * length, min(length, work.m - index * length)
    call_pack(task.pack, task.X, task, task.order, first, count, work.centre, piece, length, columns, spacing)


@procedure
def fetch(work: Work, index: int, own: int) -> Pointer:
    """A piece. `own` is where this chunk's scratch memory lies, relative to the first's."""
    piece = work.pieces + index * work.piece_size if work.is_resident else work.piece + own
    if not (work.packed_every and index % work.packed_every == 0):
        _pack(work, index, piece, piece + FIRST_STRIP * work.piece_rows, STRIP)
    return piece


@procedure
def add_scores(work: Work, scores: Pointer, theta: Pointer, piece: Pointer, count: int) -> None:
    p, length = work.p, work.piece_rows
    for k in range(0, work.outputs - 1, 2):  # two at a time, which share each load
        for i in range(0, count, STRIP):
            strip, target, own = piece + (FIRST_STRIP * length + i * p), scores + (k * length + i), theta + k * p
            first, second = read_strip(target, 0), read_strip(target, length)
            for j in range(p):
                first, second = (
                    first + own[j] * read_strip(strip, j * STRIP),
                    second + own[p + j] * read_strip(strip, j * STRIP),
                )
            write(target, 0, first)
            write(target, length, second)
    for k in range(work.outputs & -2, work.outputs):
        for i in range(0, count, STRIP):
            add_combination(scores + (k * length + i), theta + k * p, piece + (FIRST_STRIP * length + i * p), STRIP, p)


@procedure
def add_gradient(work: Work, lanes: Pointer, slopes: Pointer, piece: Pointer, count: int) -> None:
    p, length = work.p, work.piece_rows
    for k in range(work.outputs):
        for i in range(0, count, STRIP):
            values, sums, column = (
                slopes + (k * length + i),
                lanes + k * p * LANES,
                piece + (FIRST_STRIP * length + i * p),
            )
            a, b, c, d = read(values, 0), read(values, LANES), read(values, 2 * LANES), read(values, 3 * LANES)
            for _ in range(p):
                first = read(sums, 0) + a * read(column, 0) + b * read(column, LANES)
                write(sums, 0, first + c * read(column, 2 * LANES) + d * read(column, 3 * LANES))
                sums, column = sums + LANES, column + STRIP


@procedure
def tabulate(work: Work, own: int, piece: Pointer, count: int) -> None:
    """The scores at θ, and their losses, slopes and curvatures."""
    length, scores = work.piece_rows, work.scores + own
    for k in range(work.outputs):
        copy(scores + k * length, piece + OFFSETS * length, count)
    add_scores(work, scores, work.theta, piece, count)
    call_pointwise(work.task.loss, scores, piece + Y * length, count, work.row_losses + own, length, work.state)


@procedure
def _add_gram(work: Work, gram: Pointer, columns: Pointer, width: int, length: int) -> None:
    """The upper triangle, for so many columns of the buffer, and so many of its words."""
    spacing, stride = work.spacing, work.gram_stride
    for k in range(0, width, 3):
        for j in range(k, width, LANES):
            if work.is_single:
                a, b, c = single_products(columns + k * spacing, columns + j * spacing, spacing, length)
            else:
                a, b, c = double_products(columns + k * spacing, columns + j * spacing, spacing, length)
            corner = gram + (k * stride + j)
            write(corner, 0, read(corner, 0) + row_sums(a))
            write(corner, stride, read(corner, stride) + row_sums(b))
            write(corner, 2 * stride, read(corner, 2 * stride) + row_sums(c))


@procedure
def _weigh(work: Work, buffer: Pointer, curvatures: Pointer, kept: Pointer, piece: Pointer, count: int) -> int:
    """Keep each row's weighted curvature, and copy the row to the buffer times its root. Returns the words used."""
    p, length, spacing = work.p, work.piece_rows, work.spacing
    for i in range(0, count, STRIP):
        weight = read_strip(piece, WEIGHTS * length + i)
        curvature = where(weight > 0.0, weight * read_strip(curvatures, i), 0.0)
        curvature = where(curvature < _LEAST_SINGLE_CURVATURE * work.is_single, 0.0, curvature)
        write(kept, i, curvature)
        roots, strip = math.sqrt(curvature), piece + (FIRST_STRIP * length + i * p)
        if work.is_single:
            for j in range(p):
                write(narrowed(buffer, True), 2 * j * spacing + i, roots * read_strip(strip, j * STRIP))
        else:
            for j in range(p):
                write(buffer, j * spacing + i, roots * read_strip(strip, j * STRIP))
    return count >> work.is_single


@helper
def _add_to_sum(sums: Pointer, k: int, vector: Vector) -> None:
    write(sums, k * LANES, read(sums, k * LANES) + vector)


@procedure
def _add_totals(work: Work, own: int, piece: Pointer, count: int, is_measured: bool) -> None:
    """Weigh the slopes in place, and add to all that a pass sums but the gradient."""
    length, low, high, sums = work.piece_rows, work.task.low, work.task.high, work.lanes + (own + work.size * LANES)
    losses = weights = linear = offsets = curved = squares = full(0.0)
    row_losses, curvatures = work.row_losses + own, work.row_curvatures + own
    smallest = read(sums, state.LEAST_SLOPE * LANES)
    for i in range(0, count, LANES):
        weight, offset = read(piece, WEIGHTS * length + i), read(piece, OFFSETS * length + i)
        loss = where(weight > 0.0, weight * read(row_losses, i), 0.0)
        curvature = where(weight > 0.0, weight * read(curvatures, i), 0.0)
        losses, weights, offsets = losses + loss, weights + weight, offsets + curvature * offset * offset
        linear, curved = linear + where(curvature > 0.0, 0.0, loss), curved + where(curvature > 0.0, 1.0, 0.0)
    for k in range(work.outputs):
        slopes = work.slopes + (own + k * length)
        for i in range(0, count, LANES):
            weight, y = read(piece, WEIGHTS * length + i), read(piece, Y * length + i)
            slope = where(weight > 0.0, read(slopes, i), 0.0)
            write(slopes, i, weight * slope)
            squares += weight * slope * slope
            size = where(weight > 0.0, abs(weight * slope), math.inf)
            size = where(y <= low, size, where(y >= high, size, math.inf))
            smallest = where(size < smallest, size, smallest)
    write(sums, state.LEAST_SLOPE * LANES, smallest)
    _add_to_sum(sums, state.LOSSES, losses)
    _add_to_sum(sums, state.WEIGHT, weights)
    _add_to_sum(sums, state.MEASURED_WEIGHT, weights * (1.0 * is_measured))
    _add_to_sum(sums, state.LINEAR_LOSSES, linear)
    _add_to_sum(sums, state.SQUARED_SLOPES, squares)
    _add_to_sum(sums, state.SQUARED_OFFSETS, offsets)
    _add_to_sum(sums, state.CURVED_ROWS, curved)


@procedure
def _clear(work: Work, own: int) -> None:
    fill(work.lanes + own, 0.0, (work.size + SUMS) * LANES)
    write(work.lanes + own, (work.size + state.LEAST_SLOPE) * LANES, full(math.inf))
    write(work.lanes + own, (work.size + state.FRESHNESS) * LANES, full(1.0))
    fill(work.grams + own, 0.0, work.measures * work.terms * work.gram_size)


@procedure
def _square_chunk(chunk: int, work: Work) -> None:
    """Least squares, where θ has only an intercept. The Gram matrix of [1, X, residuals] is then the whole pass."""
    own, p, length, spacing, filled = chunk * work.chunk_size, work.p, work.piece_rows, work.spacing, 0
    lanes, gram, buffer, piece = work.lanes + own, work.grams + own, work.buffer + own, work.piece + own
    offsets, intercept = full(0.0), work.theta[0]
    _clear(work, own)
    for index in pieces_of(work, chunk, work.chunks, 1):
        count, columns, kept = rows_in(work, index), buffer + filled, work.curvatures + index * length
        _pack(work, index, piece, columns, spacing)
        for i in range(0, count, LANES):
            weight, offset = read(piece, WEIGHTS * length + i), read(piece, OFFSETS * length + i)
            write(columns, p * spacing + i, where(weight > 0.0, offset + intercept - read(piece, Y * length + i), 0.0))
            write(kept, i, weight)
            offsets += weight * offset * offset
        is_padded = work.m < (index + 1) * length  # without weights, only the padding has any but 1
        for i in range(0 if work.task.weights else count - STRIP * is_padded, count, STRIP):
            roots = math.sqrt(read_strip(kept, i))
            for j in range(p + 1):
                write(columns, j * spacing + i, roots * read_strip(columns, j * spacing + i))
        filled += count
        if filled + length > work.depth:
            _add_gram(work, gram, buffer, p + 1, filled)
            filled = 0
    _add_gram(work, gram, buffer, (p + 1) * (filled > 0), filled)
    for j in range(p):
        lanes[j * LANES] = gram[j * work.gram_stride + p]
    lanes[(p + state.LOSSES) * LANES] = gram[p * work.gram_stride + p] / 2
    write(lanes, (p + state.SQUARED_OFFSETS) * LANES, offsets)


@procedure
def _evaluate_chunk(chunk: int, work: Work) -> None:
    own, length, filled, freshness = chunk * work.chunk_size, work.piece_rows, 0, full(1.0)
    lanes, grams, buffer = work.lanes + own, work.grams + own, work.buffer + own
    _clear(work, own)
    for index in pieces_of(work, chunk, work.chunks, work.every):
        piece, count = fetch(work, index, own), rows_in(work, index)
        is_measured = work.measured_every > 0 and index % work.measured_every == 0
        tabulate(work, own, piece, count)
        _add_totals(work, own, piece, count, is_measured)
        add_gradient(work, lanes, work.slopes + own, piece, count)
        for term in range(work.terms * is_measured):
            curvatures = work.row_curvatures + (own + term * length)
            kept = work.curvatures + (index * work.terms + term) * length
            if work.measures:
                filled += _weigh(work, buffer + filled, curvatures, kept, piece, count)
                if work.terms > 1 or filled + (length >> work.is_single) > work.depth:
                    _add_gram(work, grams + term * work.gram_size, buffer, work.p, filled)
                    filled = 0
            else:
                for i in range(0, count, LANES):  # a row that had no curvature gives no number, and is passed over
                    ratio = read(piece, WEIGHTS * length + i) * read(curvatures, i) / read(kept, i)
                    freshness = where(ratio < freshness, ratio, freshness)
    _add_gram(work, grams, buffer, work.p * (filled > 0), filled)
    write(lanes, (work.size + state.FRESHNESS) * LANES, freshness)


@helper
def team_for(work: Work, every: int) -> int:
    return max(work.task.team, 0) if work.m * (work.p + 16) >= _THREADED_VALUES * every else 0


@procedure
def add_up(work: Work, every: int, gradient: Pointer, multiple: float) -> None:
    """Finish a pass: add the chunks' lanes to the first's, and write that multiple of the gradient.

    A multiple of 0 stands for the one that scales the rows read up to all of them.
    """
    for chunk in range(1, work.chunks):
        add_multiple(work.lanes, 1.0, work.lanes + chunk * work.chunk_size, (work.size + SUMS) * LANES)
    if not multiple:
        multiple = 1.0 if every == 1 else work.weight / total(read(work.lanes, (work.size + state.WEIGHT) * LANES))
    for j in range(work.size):
        gradient[j] = multiple * total(read(work.lanes, j * LANES))
    if work.packed_every != 1:
        work.rows_read += work.m // every
        work.packed_every = every * work.is_resident
    if work.task.team >= 0 and work.m * work.p >= _THREADED_VALUES and clock() > work.next_signal_check:
        if work.next_signal_check:
            check_signals()
        work.next_signal_check = clock() + _SECONDS_BETWEEN_SIGNAL_CHECKS


@procedure
def _assemble_hessian(work: Work) -> None:
    """A term for classes k and l is the Gram matrix times (eₖ − eₗ)(eₖ − eₗ)ᵀ. A single score's is for e₀ alone."""
    p, size, stride, hessian, gram = work.p, work.size, work.stride, work.hessian, work.grams
    for chunk in range(1, work.chunks):
        add_multiple(gram, 1.0, gram + chunk * work.chunk_size, work.terms * work.gram_size)
    work.amplification = 1.0 if work.measured_every == 1 else work.weight / work.sums[state.MEASURED_WEIGHT]
    fill(hessian, 0.0, size * stride)
    for k in range(0, size, p):
        for other in range(k + p, max(size, 2 * p), p):
            for i in range(p):
                for j in range(i):
                    gram[i * work.gram_stride + j] = gram[j * work.gram_stride + i]
                row = gram + i * work.gram_stride
                add_multiple(hessian + ((k + i) * stride + k), work.amplification, row, p)
                if other < size:
                    add_multiple(hessian + ((other + i) * stride + other), work.amplification, row, p)
                    add_multiple(hessian + ((k + i) * stride + other), -work.amplification, row, p)
                    add_multiple(hessian + ((other + i) * stride + k), -work.amplification, row, p)
            gram += work.gram_size
    for j in range(size):
        work.diagonal[j] = hessian[j * stride + j] / work.amplification
    # Raising a coefficient alike for every class changes no loss. Curvature that way keeps the steps from doing so.
    for j in range((work.outputs > 1) * (1 if work.task.active_set else p)):
        for k in range(j, size, p):
            for other in range(j, size, p):
                hessian[k * stride + other] += work.amplification * work.diagonal[j] / work.outputs
    work.is_new, work.is_factorised, work.pairs = True, False, 0


@procedure
def evaluate(work: Work, measured_every: int) -> None:
    """The losses at θ and their gradient. Unless `measured_every` is 0, a new Hessian too."""
    work.measures, work.measured_every = measured_every > 0, measured_every or work.measured_every
    if work.task.is_quadratic and work.measures and dot(work.theta + 1, work.theta + 1, work.p - 1) == 0.0:
        for_each(team_for(work, 1), work.chunks, _square_chunk, (work,))
        add_up(work, 1, work.gradient, 1.0)
        work.packed_every = 0
    else:
        for_each(team_for(work, work.every), work.chunks, _evaluate_chunk, (work,))
        add_up(work, work.every, work.gradient, 0.0)
    for k in range(SUMS + 2):
        lanes = work.lanes + (work.size + k) * LANES
        work.sums[k] = total(read(lanes, 0)) if k < SUMS else math.inf
        for chunk in range(work.chunks * (k >= SUMS)):
            work.sums[k] = min(work.sums[k], least(read(lanes, chunk * work.chunk_size)))
    work.losses = work.sums[state.LOSSES] * (1.0 if work.every == 1 else work.weight / work.sums[state.WEIGHT])
    if work.measures:
        _assemble_hessian(work)

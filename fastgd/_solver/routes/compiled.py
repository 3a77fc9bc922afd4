"""Dense problems of about a cache's size or less, one or many, solved in compiled calls.

The kernel centres the rows for itself. The general routes' preparation alone would often take longer than it does.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from fastgd._base.arithmetic import round_up, slices
from fastgd._base.types import Array
from fastgd._jit import threads
from fastgd._jit.structs import address_of, words
from fastgd._matrices.kernels.strips import PACK
from fastgd._solver.kernels import jobs as kernel
from fastgd._solver.kernels import proximal, state
from fastgd._solver.kernels.state import THETA
from fastgd._solver.routes.base import Batch, Chooser, Job, Purpose, Route, Solutions
from fastgd._solver.search.loop import Search

RESIDENT_VALUES = 1 << 21  # 16 MB: up to these, a job's rows are copied once, and otherwise afresh for each pass
_POLISHED_PRODUCTS = 1 << 21  # a problem is small, and solved to rounding, if m·(p + 8)² is at most this
# A call takes about a tenth of a second at most, so that progress shows and Ctrl-C is heard. Its records take 2 MB.
_CALL_VALUES, _CALL_RECORDS = 1 << 26, 1 << 18
_MOST_SCRATCH = 1 << 25  # 256 MB, of all the slots together
_SPARE = state.SHARED_SIZE + state.LINE  # with room to align the memory
_SPANS = slice(state.ROWS, state.TEST_ROWS + 1, state.TEST_ROWS - state.ROWS)


class Compiled(Route):
    """What it cannot prove goes to the route that would have been chosen otherwise."""

    def __init__(self, most_rows: int, choose: Chooser, purpose: Purpose) -> None:
        self.most_rows, self.choose, self.purpose = most_rows, choose, purpose
        self.fallback: Route | None = None

    def run(self, search: Search) -> str:
        self.fallback = self.fallback or self.choose(Job.within(search.objective, self.purpose))
        return self.fallback.run(search)

    def solve_batch(self, batch: Batch) -> Iterable[Solutions]:
        is_brief = len(batch.penalties) == 1 or batch.rows.family.is_quadratic or self.purpose == "screened"
        if len(batch.jobs) == 1 and is_brief:
            return (_solve(batch, slice(None), slice(0, len(batch.penalties))),)
        return self._solve_in_parts(batch)

    def _solve_in_parts(self, batch: Batch) -> Iterator[Solutions]:
        size, count = batch.rows.outputs * (batch.rows.shape[1] + 1), len(batch.penalties)
        values = (batch.jobs[:, state.ROWS] + 4 * size) * (size + 16) * (1 + size / 64)  # in a pass and a Hessian
        # Least squares reads its rows once for all the penalties.
        step = count if batch.rows.family.is_quadratic else int(_CALL_VALUES // values.max()) + 1
        shares = min(step, count) * np.maximum(values / _CALL_VALUES, (THETA + 2 * size) / _CALL_RECORDS)
        calls = np.minimum(shares, 1 / threads.available()).cumsum() // (1 + 1e-9)
        for jobs in np.split(np.arange(len(values)), np.flatnonzero(np.diff(calls)) + 1):
            starts = batch.starts[jobs]
            for penalties in slices(count, step):
                part = batch._replace(jobs=batch.jobs[jobs], starts=starts, penalties=batch.penalties[penalties])
                found = _solve(part, jobs, penalties)
                batch.jobs[jobs, state.MULTIPLE] = part.jobs[:, state.MULTIPLE]
                yield found
                goes_on = np.isin(found.whole(state.STATUS)[:, -1], (state.OPTIMAL, state.OPEN))
                if penalties.stop == count or not goes_on.any():
                    break
                jobs, starts = jobs[goes_on], found.theta[goes_on, -1].reshape(-1, size)


def _solve(batch: Batch, which_jobs: Array | slice, which_penalties: slice) -> Solutions:
    rows, y, offset, starts = batch.rows, batch.rows.y, batch.rows.offset, batch.starts
    if rows.n_targets > 1:  # only these targets are copied
        targets = batch.jobs[:, state.TARGET].astype(np.intp)
        y, batch.jobs[:, state.TARGET] = y[targets], np.arange(len(targets))
        offset = offset if offset is None or len(offset) == 1 else offset[targets]
    call = Call(batch, offset)
    if rows.outputs > 1:  # under softmax these columns are made to sum to 0 over the classes
        gauge = np.r_[True, call.is_smooth | (np.broadcast_to(batch.spec.weights, rows.shape[1]) == 0)]
        starts = _balanced(starts.reshape(len(starts), rows.outputs, -1), gauge)
    records = call.run(rows.matrix.operand, np.ascontiguousarray(y, float), batch.penalties, starts)
    found = Solutions(which_jobs, which_penalties, records, call)
    if rows.outputs > 1:
        found.theta[:] = _balanced(found.theta, gauge)
    return found


@np.errstate(all="ignore")
def _balanced(theta: Array, gauge: Array) -> Array:
    return theta - theta.mean(axis=-2, keepdims=True) * gauge[: theta.shape[-1]]


class Call:
    """The kernel's arguments, apart from X, y, the penalties and the starts. Of those it depends only on the shapes."""

    def __init__(self, batch: Batch, offset: Array | None) -> None:
        rows, spec, self.jobs = batch.rows, batch.spec, batch.jobs
        X, family, outputs, (m, n) = rows.matrix.operand, rows.family, rows.outputs, rows.shape
        longest, count = int(batch.jobs[:, _SPANS].max()), len(batch.penalties)
        self.shape, self.n_threads = (outputs, n + 1), rows.n_threads
        self.records = len(batch.jobs), count, THETA + 2 * outputs * (n + 1)

        is_cached = longest * (n + 1) <= RESIDENT_VALUES
        is_resident = is_cached and not family.is_quadratic
        is_long = X.size > RESIDENT_VALUES and batch.order is None and not X.flags.c_contiguous
        self.layout = state.lay_out(round_up(longest, 128), n + 1, outputs, is_resident, is_long)
        # Threads take whole jobs while each job's copy is small, and otherwise share out its rows.
        self.most_slots = min(len(batch.jobs), _MOST_SCRATCH // self.layout.size + 1) if is_cached else 1
        self.values = longest * (n + 17) * outputs * (self.most_slots * count if self.most_slots > 1 else 1)

        options = None
        if spec.bounds or np.ndim(spec.weights) or spec.weights != 1:
            options = np.empty((3, n))
            options[0], (options[1], options[2]) = spec.weights, spec.bounds or (-math.inf, math.inf)
        self.is_smooth = spec.bounds is None and not (batch.penalties[0, 0] and (options is None or options[0].any()))
        loss, gaps, parameter, low, high = family.row_forms(outputs)
        self.task = state.Task(
            pack=PACK[X.itemsize].address, X=None, y=None, weights=rows.weights, offsets=offset, order=batch.order,
            row_stride=X.strides[0] // X.itemsize, column_stride=X.strides[1] // X.itemsize, n=n,
            one=spec.fit_intercept, target_stride=m, offset_stride=0 if offset is None or len(offset) == 1 else m,
            jobs=len(batch.jobs), penalties=count, column_options=options, standardize=spec.standardize,
            loss=loss, gaps=gaps, parameter=parameter, low=low, high=high,
            is_quadratic=family.is_quadratic, has_linear_tails=family.has_linear_tails,
            active_set=0 if self.is_smooth else proximal.STEP.address, is_warm=batch.starts.shape[1] > outputs,
            polished_products=_POLISHED_PRODUCTS * batch.polishes, marks_open=batch.marks_open,
            tol=batch.tol, max_iter=min(batch.max_iter, state.MAX_ITERATIONS), team=0,
        )  # fmt: skip
        self.words = words(self.task)

    def run(self, X: Array, y: Array, penalties: Array, starts: Array) -> Array:
        """Returns the records."""
        workers = threads.count_for(self.values, self.n_threads)
        slots, records = min(workers, self.most_slots), np.zeros(self.records)
        memory, addresses = np.empty(slots * self.layout.size + _SPARE), (address_of(X), address_of(y))
        arrays = self.words, self.layout.template, self.jobs, penalties, starts.flatten(), records, memory
        with threads.running_on(workers):
            kernel.solve(threads.team_of(workers), slots, *addresses, *arrays)
        return records

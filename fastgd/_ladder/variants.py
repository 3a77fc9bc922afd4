"""Dispatch over the variants: which can serve a request, and how each is set up."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastgd._base.types import Array, read_only
from fastgd._checks import options
from fastgd._data import Dataset, Rows, passes
from fastgd._data.in_memory import ABSENT
from fastgd._data.passes import MAX_FEATURES, centred_gram
from fastgd._jit import threads
from fastgd._jit.compile import Twins
from fastgd._jit.structs import words
from fastgd._ladder.learning_rate import Design
from fastgd._ladder.rungs import blocked, gram, interchanged, naive, refactored, step, vectorized
from fastgd._ladder.rungs.samples import Samples, with_inlined_loss
from fastgd._ladder.rungs.step import Run
from fastgd._losses.kernels.forms import LossHandle
from fastgd._matrices.kernels import blocked_pass
from fastgd._matrices.kernels.plan import make_plan

VARIANTS = ("naive", "refactored", "vectorized", "interchanged", "blocked", "gram")

BY_SAMPLE = VARIANTS[:4]  # these are compiled for each loss, dtype and order

_TWINS = {
    "naive": Twins(naive.descend),
    "refactored": Twins(refactored.descend),
    "interchanged": Twins(interchanged.descend),
}


@dataclass
class Engine:
    """A variant, ready to run on some data."""

    kernel: Callable[..., None]  # (data, trial point, its gradient, run, *rest): steps until the run or its slice ends
    data: Any
    passes: int  # over X, for each evaluation, unless the data counts them itself
    rest: tuple[Any, ...] = ()
    threading: Callable[[], AbstractContextManager[Any]] = nullcontext
    output: int | slice = 0  # most kernels take one, and so get flat vectors
    loss: LossHandle | None = None
    design: Design | None = None  # if the variant knows it without reading X

    def arguments(self, theta: Array, gradient: Array, run: Run) -> tuple[Any, ...]:
        return self.data, theta[self.output], gradient[self.output], run, *self.rest

    def descend(self, theta: Array, gradient: Array, run: Run) -> None:
        with self.threading():
            self.kernel(*self.arguments(theta, gradient, run))


def why_unsupported(variant: str, data: Dataset, batched: bool = False) -> str | None:
    """Why this variant cannot serve the request, if it cannot."""
    needs_blocked = {
        "Dask input": not isinstance(data, Rows),
        "categorical columns": bool(data.categories),
        "sparse input": data.is_sparse,
        "the softmax loss": data.family.is_coupled,
        "mini-batches": batched,
        "any loss but 'squared'": variant == "gram" and not data.family.is_quadratic,
        f"more than {MAX_FEATURES:,} features": variant == "gram" and data.shape[1] > MAX_FEATURES,
    }
    reason = next((reason for reason, applies in needs_blocked.items() if applies and variant != "blocked"), None)
    return reason and f"variant={variant!r} cannot take {reason}: use variant='blocked'"


def choose(variant: Any, data: Dataset, iterations: int = 0, batched: bool = False) -> str:
    """Validate `variant`, or resolve "auto" for a run of about `iterations` steps."""
    if options.choice("variant", variant, ("auto", *VARIANTS)) != "auto":
        if reason := why_unsupported(variant, data, batched):
            raise ValueError(reason)
        return str(variant)
    m, n = data.shape
    # Forming the Gram matrix takes about as long as 2 + n/25 passes, and a few hundred passes' worth of overhead.
    worthwhile = m >= 8 * n and iterations > 2 + n / 25 and iterations * (m * n + 1000) > 3e5
    return "gram" if worthwhile and not why_unsupported("gram", data, batched) else "blocked"


def prepare(variant: str, data: Dataset) -> Engine:
    if not isinstance(data, Rows):
        return Engine(_descend_from_python, data, passes=0, output=slice(None))
    return _PREPARE[variant](data)


def compile_rung(variant: str, rows: Rows) -> None:
    """One of `BY_SAMPLE`, for such rows on any number of threads."""
    arguments = prepare(variant, rows).arguments(rows.zero_theta(), rows.zero_theta(), step.EMPTY_RUN)
    twins = _TWINS.get(variant)
    for kernel in (twins.serial, twins.parallel) if twins else (vectorized.descend,):
        kernel.compiled(*arguments)


def _descend_from_python(data: Dataset, theta: Array, gradient: Array, run: Run) -> None:
    while step.running(run):
        losses, gradient[:] = data.reduce(passes.evaluate, theta.copy())
        step.advance_from_python(run, losses)


def _samples(rows: Rows) -> tuple[Samples, LossHandle]:
    """For the rungs that read X by indexing or through BLAS, both of which need it aligned."""
    family, terms = rows.family, getattr(type(rows.family), "terms", None)
    loss = LossHandle(0, np.array([family.parameter])) if terms else family.sample_handle()
    given = rows.y, rows.weights, None if rows.offset is None else rows.offset[0]
    y, weights, offset = (ABSENT if each is None else read_only(np.ascontiguousarray(each)) for each in given)
    kind, X = with_inlined_loss(terms) if terms else Samples, np.require(rows.matrix.operand, requirements="A")
    return kind(read_only(X), y, weights, offset, family.is_quadratic, *loss), loss


def _with_prange(rung: str, rows: Rows, reads: int, *rest: Array) -> Engine:
    (samples, loss), twins, workers = _samples(rows), _TWINS[rung], passes.thread_count(rows)
    kernel = twins.on_threads if workers > 1 else twins.serial
    return Engine(kernel, samples, reads, rest, partial(threads.running_on, workers), loss=loss)


def _triple_loop(rung: str, rows: Rows) -> Engine:
    return _with_prange(rung, rows, rows.shape[1] + 2)


def _vectorized(rows: Rows) -> Engine:
    (samples, loss), limit = _samples(rows), partial(threads.blas_threads, passes.thread_count(rows))
    work = tuple(np.empty(length, samples.X.dtype) for length in rows.shape)
    return Engine(vectorized.descend, samples, 2, work, limit, loss=loss)


def _interchanged(rows: Rows) -> Engine:
    """In the slabs and chunks that `blocked` would take. Unsigned edges need no test for a negative index."""
    plan, m = make_plan(rows.matrix.footprint, 1, threads.NO_TEAM), rows.shape[0]
    steps = np.minimum(np.arange(plan.chunks + 1) * plan.chunk_rows, plan.slab_rows)
    edges = np.minimum(np.arange(0, m, plan.slab_rows)[:, None] + steps, m).astype(np.uintp)
    return _with_prange("interchanged", rows, 1, edges, plan.sums[:, 0])


def _blocked(rows: Rows) -> Engine:
    loss, (plan, count), theta = passes.block_loss(rows), passes.blocked_plan(rows, rows.outputs), rows.zero_theta()
    data = words(passes.pass_data(rows, loss))
    rest = words(plan), blocked_pass.evaluate.address(data, data, theta, theta)
    return Engine(blocked.descend, data, 1, rest, partial(threads.running_on, count), slice(None), loss)


def _gram(rows: Rows) -> Engine:
    level = float(rows.targets.mean[0]) - (0.0 if rows.offset is None else float(np.median(rows.offset)))
    centre = np.concatenate([[0.0], rows.typical_row(), [level]])
    matrix = centred_gram(rows.centred_on(centre[1:-1]), level)[0]
    design = Design.from_gram(centre[1:-1], matrix[:-1, :-1])
    return Engine(gram.descend, matrix, 0, (centre, np.empty(len(matrix))), design=design)


_PREPARE: dict[str, Callable[[Rows], Engine]] = {
    "naive": partial(_triple_loop, "naive"),
    "refactored": partial(_triple_loop, "refactored"),
    "vectorized": _vectorized,
    "interchanged": _interchanged,
    "blocked": _blocked,
    "gram": _gram,
}

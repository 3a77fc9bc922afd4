"""Dispatch over the variants: which can serve a request, and how each is set up."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastgd._base.types import Array, read_only
from fastgd._checks import options
from fastgd._data import Dataset, Rows, passes
from fastgd._data.passes import MAX_FEATURES, centred_gram
from fastgd._jit import threads
from fastgd._ladder.learning_rate import Design
from fastgd._ladder.rungs import blocked, gram, interchanged, naive, refactored, step, vectorized
from fastgd._ladder.rungs.samples import Samples, with_inlined_loss
from fastgd._ladder.rungs.step import Run
from fastgd._losses.kernels.forms import LossHandle
from fastgd._matrices.kernels import blocked_pass
from fastgd._matrices.kernels.plan import make_plan

VARIANTS = ("naive", "refactored", "vectorized", "interchanged", "blocked", "gram")

# (trial point, its gradient, run): steps until the run stops or has used its evaluations.
Descend = Callable[[Array, Array, Run], None]


@dataclass
class Engine:
    """A variant, ready to run on some data."""

    descend: Descend
    passes: int  # over X, for each evaluation, unless the data counts them itself
    loss: LossHandle | None = None
    design: Design | None = None  # if the variant knows it without reading X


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
        return Engine(partial(_descend_from_python, data), passes=0)
    return _PREPARE[variant](data)


def _descend_from_python(data: Dataset, theta: Array, gradient: Array, run: Run) -> None:
    while step.running(run):
        losses, gradient[:] = data.reduce(passes.evaluate, theta.copy())
        step.advance_from_python(run, losses)


def _bind(kernel: Any, data: Any, *rest: Any, threading: Any = nullcontext, output: int | slice = 0) -> Descend:
    """Every rung is `kernel(data, theta, gradient, run, ...)`. Most handle one `output`, so get 1-D vectors."""

    def descend(theta: Array, gradient: Array, run: Run) -> None:
        with threading():
            kernel(data, theta[output], gradient[output], run, *rest)

    return descend


def _samples(rows: Rows) -> tuple[Samples, LossHandle]:
    """For the rungs that read X by indexing or through BLAS, both of which need it aligned."""
    family, terms = rows.family, getattr(type(rows.family), "terms", None)
    loss = LossHandle(0, np.array([family.parameter])) if terms else family.sample_handle()
    X, y, weights, offset, *_ = passes.pass_data(rows, loss)
    kind, X = with_inlined_loss(terms) if terms else Samples, read_only(np.require(X, requirements="A"))
    return kind(X, y, weights, offset[0], family.is_quadratic, *loss), loss


def _triple_loop(rung: Any, rows: Rows) -> Engine:
    (samples, loss), count = _samples(rows), passes.thread_count(rows)
    descend = _bind(rung.descend[count > 1], samples, threading=partial(threads.running_on, count))
    return Engine(descend, rows.shape[1] + 2, loss)


def _vectorized(rows: Rows) -> Engine:
    (samples, loss), count = _samples(rows), passes.thread_count(rows)
    work = [np.empty(length, samples.X.dtype) for length in rows.shape]
    return Engine(_bind(vectorized.descend, samples, *work, threading=partial(threads.blas_threads, count)), 2, loss)


def _chunked(rung: Any, data: Any, count: int, *rest: Any) -> Descend:
    return _bind(rung.descend, data, *rest, threading=partial(threads.running_on, count), output=slice(None))


def _interchanged(rows: Rows) -> Engine:
    (samples, loss), count = _samples(rows), passes.thread_count(rows)
    plan = make_plan(rows.matrix.footprint, 1, threads.team_of(count))
    return Engine(_chunked(interchanged, samples, count, plan), 1, loss)


def _blocked(rows: Rows) -> Engine:
    data = passes.blocked_data(rows)
    plan, count = passes.blocked_plan(rows, rows.outputs)
    theta = rows.zero_theta()
    address = blocked_pass.evaluate.address(data, plan, theta, theta)
    return Engine(_chunked(blocked, data, count, plan, address), 1, data.loss)


def _gram(rows: Rows) -> Engine:
    level = float(rows.targets.mean[0]) - (0.0 if rows.offset is None else float(np.median(rows.offset)))
    centre = np.concatenate([[0.0], rows.typical_row(), [level]])
    matrix = centred_gram(rows.centred_on(centre[1:-1]), level)[0]
    work: Array = np.empty(len(matrix))
    design = Design.from_gram(centre[1:-1], matrix[:-1, :-1])
    return Engine(_bind(gram.descend, matrix, centre, work), 0, design=design)


_PREPARE: dict[str, Callable[[Rows], Engine]] = {
    "naive": partial(_triple_loop, naive),
    "refactored": partial(_triple_loop, refactored),
    "vectorized": _vectorized,
    "interchanged": _interchanged,
    "blocked": _blocked,
    "gram": _gram,
}

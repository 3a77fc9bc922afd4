"""The one dispatch over the ladder: which variant can serve a request, and how each is set to work."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgd._data import Dataset, Rows, options, passes
from fastgd._data.arrays import read_only
from fastgd._data.gram import MAX_FEATURES, centred_gram
from fastgd._kernels import step, threads
from fastgd._kernels.jit import Array
from fastgd._kernels.ladder import blocked, gram, interchanged, naive, refactored, vectorized
from fastgd._kernels.losses import LossHandle
from fastgd._kernels.problem import Problem, make_plan
from fastgd._kernels.step import Run
from fastgd._solvers.scaling import Design

VARIANTS = ("naive", "refactored", "vectorized", "interchanged", "blocked", "gram")


@dataclass
class Engine:
    """A variant, ready to run on some data."""

    descend: Callable[[Run], None]  # steps until the run stops or has used its evaluations
    passes: int  # over X, for each evaluation, unless the data counts them itself
    loss: LossHandle | None = None
    design: Design | None = None  # if the variant knows it without reading X


def objection(variant: str, data: Dataset, batched: bool = False) -> str | None:
    """Why this variant cannot serve the request, if it cannot."""
    needs_blocked = {
        "Dask arrays": not isinstance(data, Rows),
        "sparse input": data.is_sparse,
        "the softmax loss": data.family.is_coupled,
        "mini-batches": batched,
        "any loss but 'squared'": variant == "gram" and not data.family.is_quadratic,
        f"more than {MAX_FEATURES:,} features": variant == "gram" and data.shape[1] > MAX_FEATURES,
    }
    reason = next((reason for reason, applies in needs_blocked.items() if applies and variant != "blocked"), None)
    return reason and f"variant={variant!r} cannot take {reason}: use variant='blocked'"


def choose(variant: Any, data: Dataset, iterations: int = 0, batched: bool = False) -> str:
    """Check the choice of variant, or for "auto" make it, for a run of about this many iterations."""
    if options.choice("variant", variant, ("auto", *VARIANTS)) != "auto":
        if reason := objection(variant, data, batched):
            raise ValueError(reason)
        return str(variant)
    m, n = data.shape
    # Forming the Gram matrix takes about as long as 2 + n/25 passes, and a few hundred passes' worth of overhead.
    worthwhile = m >= 8 * n and iterations > 2 + n / 25 and iterations * (m * n + 1000) > 3e5
    return "gram" if worthwhile and not objection("gram", data, batched) else "blocked"


def prepare(variant: str, data: Dataset) -> Engine:
    if not isinstance(data, Rows):
        return Engine(functools.partial(_descend_from_python, data), passes=0)
    return _PREPARE[variant](data)


def _descend_from_python(data: Dataset, run: Run) -> None:
    while step.running_from_python(run):
        losses, run.gradient[:] = data.reduce(passes.evaluate, run.trial.copy())
        step.advance_from_python(run, losses)


def _on_threads(
    count: int, kernel: Any, problem: Any, *rest: Any, limit: Any = threads.running_on
) -> Callable[[Run], None]:
    def descend(run: Run) -> None:
        with limit(count):
            kernel(problem, run, *rest)

    return descend


def _plain_problem(rows: Rows) -> Problem:
    """For the rungs that read X by indexing or through BLAS, both of which need it aligned."""
    problem = passes.problem(rows, rows.family.sample_handle())
    return problem._replace(X=read_only(np.require(problem.X, requirements="A")))


def _triple_loop(rung: Any, rows: Rows) -> Engine:
    problem, count = _plain_problem(rows), passes.thread_count(rows)
    return Engine(_on_threads(count, rung.descend[count > 1], problem), rows.shape[1] + 2, problem.loss)


def _vectorized(rows: Rows) -> Engine:
    problem = _plain_problem(rows)
    work = [np.empty(length, problem.X.dtype) for length in rows.shape]
    descend = _on_threads(passes.thread_count(rows), vectorized.descend, problem, *work, limit=threads.blas_threads)
    return Engine(descend, 2, problem.loss)


def _interchanged(rows: Rows) -> Engine:
    problem, count = _plain_problem(rows), passes.thread_count(rows)
    plan = make_plan(rows.matrix.footprint, 1, threads.team_of(count))
    return Engine(_on_threads(count, interchanged.descend, problem, plan), 1, problem.loss)


def _blocked(rows: Rows) -> Engine:
    problem, (plan, count) = passes.blocked_problem(rows), passes.blocked_plan(rows, rows.outputs)
    return Engine(_on_threads(count, blocked.descend, problem, plan), 1, problem.loss)


def _gram(rows: Rows) -> Engine:
    level = float(rows.targets.mean[0]) - (0.0 if rows.offset is None else float(np.median(rows.offset)))
    centre = np.concatenate([[0.0], rows.typical_row(), [level]])
    matrix = centred_gram(rows.centred_on(centre[1:-1]), level)[0]
    work: Array = np.empty(len(matrix))
    design = Design.from_gram(centre[1:-1], matrix[:-1, :-1])
    return Engine(lambda run: gram.descend(matrix, centre, run, work), 0, design=design)


_PREPARE: dict[str, Callable[[Rows], Engine]] = {
    "naive": functools.partial(_triple_loop, naive),
    "refactored": functools.partial(_triple_loop, refactored),
    "vectorized": _vectorized,
    "interchanged": _interchanged,
    "blocked": _blocked,
    "gram": _gram,
}

"""Compiles every built-in kernel for every kind of argument that a call can give it.

A kernel that Python calls is reached through its usual caller, on a tiny problem, so that the types are a real call's.
"""

import itertools
import multiprocessing
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

import fastgd
from fastgd._data import Rows, absorbed, load, passes
from fastgd._data.features import Labelled
from fastgd._jit import team, threads
from fastgd._ladder import variants
from fastgd._ladder.profiling import machine, timing
from fastgd._ladder.rungs import step
from fastgd._losses import BUILT_IN, Huber, NegativeBinomial, Tweedie, family_of
from fastgd._losses.kernels import forms
from fastgd._matrices.base import NUMERIC
from fastgd._matrices.categorical import Coded
from fastgd._matrices.dense import Dense
from fastgd._matrices.kernels import column_major, crossproduct, csr, csr_columns, narrow_rows, streams, strips
from fastgd._matrices.kernels.stages import stages_for
from fastgd._matrices.panel import Sweeps
from fastgd._matrices.sparse import Sparse
from fastgd._penalties import Ridge
from fastgd._results.progress import progress_bar_class
from fastgd._solver.subproblem.effects import Projector
from fastgd._solver.subproblem.stacked import StackedSolver

Task = Callable[[], Any]

_LOSSES = [*BUILT_IN, Tweedie(1.5), NegativeBinomial(1.0), Huber(1.0)]
_FLOATS, _DENSE = ("f8", "f4"), list(itertools.product(("f8", "f4"), "CF"))
_ROWS = 64


def _table(dtype: str = "f8", order: Any = "C", n: int = 3) -> Any:
    return np.asarray(np.random.default_rng(0).normal(size=(_ROWS, n)), dtype, order)


def _rows(X: Any, loss: Any = "squared") -> Rows:
    rows = load(X, np.ones(_ROWS), loss)
    assert isinstance(rows, Rows)
    return rows


def _addresses(*callees: Any) -> list[int]:
    return [callee.address for callee in callees]


def _small_solver() -> None:
    _addresses(*strips.PACK.values())
    fastgd.fit(_table(), np.arange(_ROWS), l1=1.0)


def _general_solver() -> None:
    X, y = _table(), np.arange(_ROWS) % 2
    fastgd.fit(X, y, loss="logistic", l1=1.0, callback=lambda _: None)
    family, z = family_of("logistic"), X.T[:1]
    family.tabulate(z[0], y), family.conjugate_gap(z, y, z), _addresses(forms.IDENTITY), team.address()
    zeros = np.zeros((1, 2))
    StackedSolver(np.eye(2)[None], 1).solve(np.zeros(1, np.intp), Ridge(zeros), zeros, zeros, np.ones(1))


def _loss(loss: Any) -> None:
    family = family_of(loss)
    _addresses(family.block(weighted=True), family.block(weighted=False))
    family.row_forms(2)


def _stages(stages: Any) -> Any:
    _addresses(stages.add_scores, stages.add_gradient, stages.add_squares, *itertools.chain(*stages.for_many.values()))
    return stages


def _dense(dtype: str, order: str) -> None:
    _addresses(_stages(Dense(_table(dtype, order)).stages).pack)


def _dense_extras(dtype: str) -> None:
    for n, is_centred in itertools.product((1, 2, 64), (False, True)):
        _addresses(streams.stage_for(_table(dtype, n=n), is_centred))
    for n in narrow_rows.WIDTHS:
        _stages(stages_for(narrow_rows.layout_for(n), Dense(_table(dtype, n=n)).operand))
    matrix, ones = Dense(_table(dtype, "F")), np.ones(_ROWS)
    X, stages, centre = matrix.operand, matrix.stages, Dense.padded(np.zeros(3))
    column_major.add_by_columns(threads.NO_TEAM, stages.add_gradient.address, X, centre, ones, np.zeros(len(centre)))
    for is_single in (False, True):
        operands = crossproduct.Operands.of(X, centre, np.arange(_ROWS), ones, ones)
        crossproduct.gram(operands, stages.pack.address, threads.NO_TEAM, 1, is_single)
    timing.floor_reader(X, ones, 1)(), timing.multiplier(1)(1)


def _sparse(dtype: str, index: str) -> None:
    X = scipy.sparse.csr_array(_table(dtype))
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    matrix, is_number = Sparse(X), np.ones(3, bool)
    _stages(matrix.stages), csr_columns.take(matrix.operand, 3, np.arange(2), 1)
    csr.scan_columns(matrix.operand, np.full(3, -1), is_number)
    for codes in (np.zeros((1, _ROWS), "u2"), np.zeros((1, _ROWS), "u4")):
        csr.encode(matrix.operand, is_number, np.arange(3), np.zeros((3, _ROWS)), codes)


def _categorical(levels: int) -> None:
    """The codes' type depends on the number of levels."""
    rows = _rows(_table())
    rows.matrix = Coded(_table().T[:1], np.ones((1, _ROWS), int), np.r_[NUMERIC, np.zeros(levels, int)])
    _stages(rows.matrix.stages), passes.split_gram(rows)


def _absorbed() -> None:
    """The levels form a chain, which needs the approximate factors."""
    rows, places = _rows(_table(), "poisson"), np.arange(_ROWS)
    factors = [Labelled(list(range(_ROWS)), (places + shift) // 4, False) for shift in (0, 2)]
    selection = absorbed.select(replace(rows, y=1.0 * (places > 0)), factors, counts_copies=False)
    absorbed.gathered([places], selection.order, float, 1)
    sweeps = Sweeps(selection.levels, np.ones(len(selection.order)), 1)
    Projector(sweeps).project(np.sin(places[None, selection.order] / 9), np.zeros(1))


def _steps() -> None:
    X, y, settings = _table(), np.ones(_ROWS), dict[str, Any](max_iter=1, grad_tol=0)
    fastgd.gradient_descent(X, y, variant="gram", **settings)
    fastgd.gradient_descent(X, y, variant="blocked", batch_size=8, **settings)
    fastgd.gradient_descent(X, y, variant="blocked", **settings)
    step.advance_from_python.compiled(step.EMPTY_RUN, 0.0)


def _rung(variant: str, loss: Any, dtype: str, order: str) -> None:
    variants.compile_rung(variant, _rows(_table(dtype, order), loss))


def _machine_code() -> None:
    list(machine.hot_loops())


def tasks() -> Iterator[Task]:
    """Those that `fit` needs come first. Each compiles whatever it needs and does not find."""
    yield from (_small_solver, _general_solver, _absorbed, _steps, _machine_code)
    yield from (partial(_loss, loss) for loss in _LOSSES)
    yield from (partial(_dense, *kind) for kind in _DENSE)
    yield from (partial(_dense_extras, dtype) for dtype in _FLOATS)
    yield from (partial(_sparse, *kind) for kind in itertools.product(_FLOATS, ("i4", "i8")))
    yield from (partial(_categorical, levels) for levels in (2, 1 << 16))
    for variant, loss, kind in itertools.product(variants.BY_SAMPLE, _LOSSES, _DENSE):
        if not family_of(loss).is_coupled:
            yield partial(_rung, variant, loss, *kind)


def compile_all() -> None:
    """In processes, because Numba compiles on one thread at a time."""
    context, ignore_ctrl_c = multiprocessing.get_context("spawn"), (signal.SIGINT, signal.SIG_IGN)
    with ProcessPoolExecutor(threads.available(), context, signal.signal, ignore_ctrl_c) as pool:
        pending = [pool.submit(task) for task in tasks()]
        try:
            for done in progress_bar_class()(
                as_completed(pending), "compiling", len(pending), unit="task", disable=None
            ):
                done.result()
        finally:
            pool.shutdown(cancel_futures=True)

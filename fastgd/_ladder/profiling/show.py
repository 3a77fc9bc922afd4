"""A kernel as text: its source, the machine code of its innermost loops, and Numba's report on its threads."""

import collections
import contextlib
import inspect
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numba
from numba.extending import is_jitted

from fastgd._data import Rows, load
from fastgd._jit.compile import afresh, assembly
from fastgd._ladder import variants
from fastgd._ladder.profiling import machine_code
from fastgd._ladder.profiling.contenders import Function
from fastgd._ladder.rungs import blocked, gram, interchanged, naive, refactored, step, vectorized
from fastgd._matrices.kernels import blocked_pass
from fastgd.datasets import make_problem

_RUNGS = {
    rung.__name__.rpartition(".")[2]: rung for rung in (naive, refactored, vectorized, interchanged, blocked, gram)
}
_PROBLEM = "least squares on float64 in C order"
_WITHOUT_PRANGE = {
    "vectorized": "BLAS spreads its two products over threads of its own, and the loop between them runs on one",
    "blocked": "`for_each` hands its chunks of rows to the threads, from a parallel loop that all kernels share",
    "gram": "its steps run on one thread, and forming XᵀX uses those of `blocked`",
}


class Subject(NamedTuple):
    """What can be shown of a kernel. Each takes a compilation, and so waits until it is asked for."""

    source: Callable[[], str]
    machine_code: Callable[[], str]
    parallel_report: Callable[[], str]


def of_variant(name: str) -> Subject:
    rung, rows = _RUNGS[name], load(*make_problem(16, 2), "squared")
    assert isinstance(rows, Rows)

    def compiled() -> Any:
        engine, theta = variants.prepare(name, rows), rows.zero_theta()
        return _compiled(rung.descend, tuple(map(numba.typeof, engine.arguments(theta, theta, step.EMPTY_RUN))))

    def source() -> str:
        shared = [blocked_pass.evaluate.function, blocked_pass.sum_chunk] * (rung is blocked)
        own = f"# {_place(rung)}\n{inspect.getsource(rung)}"
        return "\n\n".join([own, *(f"# {_place(each)}\n{inspect.getsource(each)}" for each in shared)])

    def code() -> str:
        if rung is vectorized:
            return "vectorized has no machine code of its own to show: BLAS does the arithmetic on X."
        if rung is not blocked:
            return _describe_loops(f"{name}, for {_PROBLEM}", assembly(compiled()))
        stages = dict(scores=rows.matrix.stages.add_scores, gradient=rows.matrix.stages.add_gradient).items()
        return "\n\n".join(_describe_loops(f"the {k} stage, for {_PROBLEM}", stage.assembly()) for k, stage in stages)

    def report() -> str:
        if name in _WITHOUT_PRANGE:
            return f"{name} has no prange loop for Numba to report on: {_WITHOUT_PRANGE[name]}."
        return _parallel_report(compiled())

    return Subject(source, code, report)


def of_loop(name: str, function: Function) -> Subject:
    def compiled() -> Any:
        if not is_jitted(function):
            raise ValueError(f"{name} is not compiled, so it has no machine code or threads: decorate it with @njit")
        X, y = make_problem(16, 2)
        declared: Any = getattr(function, "signatures", None)
        try:
            return _compiled(function, declared[0] if declared else tuple(map(numba.typeof, (X, y, y, 0.1, 1))))
        except (numba.NumbaError, TypeError) as error:
            raise ValueError(f"Numba cannot compile {name}(X, y, theta, learning_rate, iterations): {error}") from error

    def source() -> str:
        plain = inspect.unwrap(function)
        if not inspect.isfunction(plain):
            raise ValueError(f"{name} is a {type(plain).__name__}, which has no source: name the function itself")
        text = inspect.getsource(plain)
        options = (f"{key}={value!r}" for key, value in _own_options(function).items())
        is_hidden = is_jitted(function) and not text.startswith("@")
        note = f", compiled by njit({', '.join(options)})" * is_hidden
        return f"# {_place(plain)}{note}\n{text}"

    def report() -> str:
        if is_jitted(function) and not _own_options(function).get("parallel"):
            return f"{name} has no parallel loop: without @njit(parallel=True), prange is plain range."
        return _parallel_report(compiled())

    return Subject(source, lambda: _describe_loops(f"{name}, for float64 in C order", assembly(compiled())), report)


def _own_options(function: Any) -> dict[str, Any]:
    options = getattr(function, "targetoptions", {})
    return {key: value for key, value in options.items() if key != "nopython" and value is not None}


def _compiled(kernel: Any, argument_types: tuple[Any, ...]) -> Any:
    function, options = (
        (kernel.py_func, kernel.targetoptions) if is_jitted(kernel) else (kernel.function, kernel.options)
    )
    return afresh(function, options, argument_types)


def _place(code: Any) -> str:
    path, package = Path(inspect.getfile(code)), Path(__file__).parents[2]
    place = path.relative_to(package.parent) if path.is_relative_to(package) else path
    return f"{place}:{code.__code__.co_firstlineno}" if inspect.isfunction(code) else str(place)


def _describe_loops(title: str, listing: str) -> str:
    if not (loops := machine_code.innermost_loops(listing)):
        return f"# {title}: no loop of its own does floating-point arithmetic"
    count = "the innermost loop" if len(loops) == 1 else f"the {len(loops)} innermost loops"
    return "\n\n".join([f"# {count} of {title}", *map(_annotated, loops)])


def _annotated(lines: list[str]) -> str:
    counts = [each and each.numbers for each in map(machine_code.arithmetic, lines)]
    text = [
        line if line.endswith(":") else f"    {line:<52}{f'# takes {count}' if count else ''}".rstrip()
        for line, count in zip(lines, counts, strict=True)
    ]
    tally = sorted(collections.Counter(filter(None, counts)).items(), reverse=True)
    parts = (f"{times} on {f'{count} numbers' if count > 1 else '1 number'} at a time" for count, times in tally)
    return "\n".join([*text, f"# arithmetic instructions: {', '.join(parts)}"])


def _parallel_report(dispatcher: Any) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as report:
        dispatcher.parallel_diagnostics(level=1)
    return report.getvalue().strip()

"""What can be timed: a rung of the ladder, or a function of the user's own."""

import contextlib
import functools
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numba
import numpy as np

from fastgd._base.types import Array
from fastgd._checks import options
from fastgd._data import Dataset
from fastgd._jit import threads
from fastgd._ladder import variants as ladder
from fastgd._ladder.descent import gradient_descent
from fastgd._ladder.driver import STEPPING_LOG, Stepping
from fastgd._ladder.profiling.timing import MAX_ITERATIONS, RunTimes, with_seconds
from fastgd._results.result import Result

Function = Callable[..., Any]
USAGE = "(X, y, theta, learning_rate, iterations)"


class Named(NamedTuple):
    """A user's function, and what they call it. `njit(f)` has the `__name__` of f, whatever it is assigned to."""

    name: str
    function: Function

    @classmethod
    def of(cls, function: Function) -> "Named":
        return cls(getattr(getattr(function, "func", function), "__name__", type(function).__name__), function)


def resolve_variants(variants: Any, data: Dataset, batched: bool) -> list[tuple[str, Function | None]]:
    """Each contender's name, with its function if it is a user's. By default, every rung that applies."""
    if variants is None:
        return [(name, None) for name in ladder.VARIANTS if not ladder.why_unsupported(name, data, batched)]
    items = [variants] if isinstance(variants, str) or callable(variants) else list(variants)
    if not items:
        raise ValueError(f"variants is empty: name some of {', '.join(ladder.VARIANTS)}, or pass a function{USAGE}")
    taken = [item for item in items if isinstance(item, str)]
    entries: list[tuple[str, Function | None]] = []
    for item in items:
        if callable(item) or isinstance(item, Named):
            base, function = item if isinstance(item, Named) else Named.of(item)
            taken.append(base)
            entries.append((base if taken.count(base) == 1 else f"{base} ({taken.count(base)})", function))
        else:
            name = options.choice("each of variants that is not a function", item, ladder.VARIANTS)
            entries.append((ladder.choose(name, data, batched=batched), None))
    return entries


class Rung:
    """A variant of `gradient_descent`, with its tolerances off."""

    def __init__(self, name: str, X: Any, y: Any, settings: dict[str, Any]) -> None:
        self.name = name
        self.passes: int | None = None
        settings = {"progress": False} | settings | {"grad_tol": 0.0, "cost_tol": 0.0}
        self.run: Callable[..., Result] = functools.partial(gradient_descent, X, y, variant=name, **settings)

    def descend(self, iterations: int) -> Array:
        return self.run(max_iter=iterations).theta

    def time_run(self, iterations: int) -> RunTimes:
        """A rung also evaluates where it ends, and at 0 if it starts elsewhere. A loop need not, so neither counts."""
        log: list[Stepping] = []
        token = STEPPING_LOG.set(log)
        try:
            seconds = with_seconds(lambda: self.run(max_iter=iterations, on_divergence="return"))[1]
        finally:
            STEPPING_LOG.reset(token)
        stepping = log[-1]
        self.passes = round(stepping.passes / stepping.evaluations)
        setup, each = seconds - sum(entry.seconds for entry in log), stepping.seconds / stepping.evaluations
        return RunTimes(setup + each * max(stepping.evaluations - 1, 1), setup, each)


class Loop:
    """A user's `function(X, y, theta, learning_rate, iterations)`, which returns the final θ."""

    passes: int | None = None

    def __init__(
        self, name: str, function: Function, X: Array, y: Array, start: Array, rate: float, n_threads: int | None
    ) -> None:
        self.name, self.function, self.start, self.rate, self.n_threads = name, function, start, rate, n_threads
        # Copies, since a function compiled for a signature of its own would refuse read-only views.
        self._originals, self._data = (X, y), (X.copy(order="K"), y.copy())

    def descend(self, iterations: int, n_threads: int | None = None) -> Array:
        answer = self._call(iterations, n_threads)[0]
        for name, original, copy in zip("Xy", self._originals, self._data, strict=True):
            if not np.array_equal(original, copy):
                raise ValueError(f"{self.name} writes to {name}, so its runs would differ: make it work on a copy")
        try:
            theta = np.array(answer, np.float64)
        except (TypeError, ValueError):
            theta = np.empty(0)
        if theta.shape != self.start.shape:
            found = f"shape {answer.shape}" if isinstance(answer, np.ndarray) else type(answer).__name__
            raise ValueError(
                f"{self.name} must return the final theta, with θ₀ first and shape {self.start.shape}, not {found}"
            )
        return theta

    def time_run(self, iterations: int) -> RunTimes:
        """Setup time is that of a run of zero iterations, if the function allows one."""
        seconds = self._call(iterations)[1]
        try:
            setup = self._call(0)[1]
        except ValueError:
            return RunTimes(seconds, None, seconds / iterations)
        longer = seconds
        while longer < 2 * setup and iterations < MAX_ITERATIONS:  # or the difference would be mostly noise
            iterations *= 8
            longer = self._call(iterations)[1]
        return RunTimes(seconds, min(setup, seconds), max(longer - setup, longer / 2) / iterations)

    def _call(self, iterations: int, n_threads: int | None = None) -> tuple[Any, float]:
        try:
            with _thread_limit(n_threads or self.n_threads), np.errstate(all="ignore"):  # a buggy loop may overflow
                return with_seconds(self.function, *self._data, self.start.copy(), self.rate, iterations)
        except Exception as error:
            file = getattr(getattr(self.function, "__code__", None), "co_filename", None)
            raise ValueError(f"{self.name}{USAGE} raised {describe(error, file)}") from error


def describe(error: Exception, file: str | None) -> str:
    """The error, and the last line of the user's file that it passed through."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f"{type(error).__name__}{f' at line {lines[-1]}' if lines else ''}: {error}"


@contextlib.contextmanager
def _thread_limit(n_threads: int | None) -> Iterator[None]:
    """Limit a user's `prange` loops and BLAS calls to the threads that the rungs get."""
    if n_threads is None:
        yield
        return
    count, before = min(n_threads, threads.available()), numba.get_num_threads()
    numba.set_num_threads(count)
    try:
        with threads.blas_threads(count):
            yield
    finally:
        numba.set_num_threads(before)

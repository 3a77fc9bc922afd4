"""Limits BLAS threads for the duration of a call, then restores them.

threadpoolctl finds the libraries. Its own limiter costs as much as a small fit, and restores wrongly when two overlap.
"""

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any

import threadpoolctl

from fastgd._base.forks import hold_across_forks, on_fork

_Control = tuple[Callable[[], int], Callable[[int], Any]]  # gets and sets a library's thread count
_lock = threading.RLock()
hold_across_forks(_lock)


class blas_threads:
    """Inside this, BLAS uses at most `count` threads. Idle ones spin, and would take the cores from the next pass."""

    def __init__(self, count: int) -> None:
        self.count, self.thread = count, threading.get_ident()

    def __enter__(self) -> None:
        try:
            with _lock:
                for limiter in _limiters():
                    limiter.join(self)
        except KeyboardInterrupt:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        with _lock:
            for limiter in _limiters():
                limiter.leave(self)


class _Limiter:
    """Libraries with a process-wide thread count. It is the minimum over the active calls, until the last exits."""

    def __init__(self, controls: list[_Control]) -> None:
        self.controls = controls
        self.calls: dict[blas_threads, int] = {}

    def join(self, call: blas_threads) -> None:
        if not self.calls:  # a count of 1 may be someone else's limit, which is not ours to restore
            self.found = [(set_count, count) for get_count, set_count in self.controls if (count := get_count()) > 1]
        self.calls[call] = call.count
        self._apply()

    def leave(self, call: blas_threads) -> None:
        if self.calls.pop(call, None):
            self._apply()

    def end_orphaned_calls(self) -> None:
        """In a forked child, the calls of the parent's other threads would never end."""
        for call in [call for call in self.calls if call.thread != threading.get_ident()]:
            self.leave(call)

    def _apply(self) -> None:
        for set_count, count in self.found:
            set_count(min(count, *self.calls.values()) if self.calls else count)


class _PerThreadLimiter(_Limiter, threading.local):
    """MKL and builds on OpenMP have a count for each thread, which only that thread can restore."""


@functools.cache
def _limiters() -> list[_Limiter]:
    import scipy.linalg  # noqa: F401 (loads SciPy's own BLAS, so that it is found)

    controls: dict[type[_Limiter], list[_Control]] = {}
    for library in threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers:
        per_thread = library.internal_api == "mkl" or library.info().get("threading_layer") == "openmp"
        control = library.get_num_threads, library.set_num_threads
        if library.internal_api == "openblas" and not per_thread:
            control = _openblas_control(library)
        controls.setdefault(_PerThreadLimiter if per_thread else _Limiter, []).append(control)
    limiters = [kind(members) for kind, members in controls.items()]
    for limiter in limiters:
        on_fork(after_in_child=limiter.end_orphaned_calls)
    return limiters


def _openblas_control(library: Any) -> _Control:
    """The C functions themselves. threadpoolctl's setter obeys only the first thread to use it, even to restore."""
    functions = ctypes.PyDLL(library.filepath)  # keeps the GIL, which could take milliseconds to reacquire
    getter = next(name for name in library.check_symbols if hasattr(functions, name))
    return functions[getter], functions[getter.replace("_get_", "_set_")]

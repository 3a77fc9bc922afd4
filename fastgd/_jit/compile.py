"""Compile policy: the forms that compiled code takes, and the notice that compiling has begun."""

import contextlib
import gc
import sys
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from fastgd._base.forks import cached_property, hold_across_forks
from fastgd._jit import cache
from fastgd._jit.inference import OPTIONS
from fastgd._jit.pipeline import pipeline_for

# LLVM's own lock is also taken outside a compile, to free what one left behind.
hold_across_forks(llvmlite.binding.ffi.lib._lock._lock)
hold_across_forks(global_compiler_lock)


class CompileNotice(event.Listener):
    """Says why the program has paused: by default once, and only on a terminal."""

    def __init__(self) -> None:
        self._message: str | None = "fastgd: compiling for this machine; later runs reuse the result"
        self._anywhere = False

    def expect(self, message: str) -> None:
        """Say this, terminal or not, if anything is compiled from now on."""
        self._message, self._anywhere = message, True

    def on_start(self, _: event.Event) -> None:
        if self._message and sys.stderr is not None and (self._anywhere or sys.stderr.isatty()):
            print(self._message, file=sys.stderr)
        self._message = None

    def on_end(self, _: event.Event) -> None:
        pass


NOTICE = CompileNotice()


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Wraps each use of the compiler, to show the notice and to block forks until it ends."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError(
            "fastgd cannot run with NUMBA_DISABLE_JIT set, because its kernels are made of vector instructions that "
            "exist only in compiled code: unset it for the programs or tests that call fastgd"
        )
    with global_compiler_lock, event.install_listener("numba:run_pass", NOTICE):
        was_collecting = gc.isenabled()
        gc.disable()  # the compiler makes millions of objects, and collecting them as it goes takes a tenth of its time
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()


class Kernel:
    """A function that Python calls, compiled and cached on first use for each kind of argument.

    Each kind has a cache file of its own. In a shared one, processes that start cold together can pair one kind's index
    entry with another's machine code.
    """

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self.function = function
        self.options = OPTIONS | {"nogil": True, "no_cfunc_wrapper": True} | options
        self._compiled: dict[Hashable, Any] = {}

    def __call__(self, *args: Any) -> Any:
        return self._dispatcher(args)(*args)

    def address(self, *args: Any) -> int:
        """For `call_kernel`, with arguments of exactly these types."""
        return _address(self._dispatcher(args))

    def compiled(self, *args: Any) -> Any:
        [result] = self._dispatcher(args).overloads.values()
        return result

    def _dispatcher(self, args: tuple[Any, ...]) -> Any:
        kind = kind_of(args)
        if kind not in self._compiled:
            with compiling():
                if kind not in self._compiled:  # another thread may have compiled it while this one waited
                    self._compiled[kind] = _cached(self.function, self.options, tuple(map(numba.typeof, args)), kind)
        return self._compiled[kind]

    def assembly(self, *args: Any) -> str:
        return _remembered_assembly(self.function, self.options, tuple(map(numba.typeof, args)))


class FixedKernel(Kernel):
    """One whose arguments always have the same types, so that a call need not look at them."""

    _only: Any = None

    def __call__(self, *args: Any) -> Any:
        if self._only is None:
            self._only = self._dispatcher(args)
            self._only.disable_compile()
        return self._only(*args)


class Twins:
    """Runs a function that carries `@njit(parallel=True)`: as it is on threads, and otherwise as its serial twin.

    Both are cached as a `Kernel` is. The twin spares small work the thread pool, which a forked child cannot use.
    """

    def __init__(self, dispatcher: Any) -> None:
        self.dispatcher = dispatcher
        self._known: set[Hashable] = set()

    def _kernel(self, parallel: bool) -> Kernel:
        with compiling():  # which refuses by name if `njit` has left a plain function
            options = {"_nrt": True} | self.dispatcher.targetoptions | {"parallel": parallel}
        del options["nopython"]
        return Kernel(self.dispatcher.py_func, **options)

    @cached_property
    def parallel(self) -> Kernel:
        return self._kernel(True)

    @cached_property
    def serial(self) -> Kernel:
        return self._kernel(False)

    def on_threads(self, *args: Any) -> None:
        if (kind := kind_of(args)) not in self._known:
            with compiling():  # so that the function's own `signatures` and `inspect_asm` describe what runs
                if (compiled := self.parallel.compiled(*args)).signature.args not in self.dispatcher.overloads:
                    self.dispatcher.add_overload(compiled)
            self._known.add(kind)
        self.dispatcher(*args)


class Callee:
    """A function that compiled code calls by address, so that one cached caller serves every callee."""

    def __init__(self, function: Callable[..., Any], signature: Any, *, cache: bool = True, **options: Any) -> None:
        self.function, self.signature, self.cache = function, signature, cache
        self.options = OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True} | options

    @cached_property
    def address(self) -> int:
        with compiling():
            return _address(self._compiled)

    @cached_property
    def _compiled(self) -> Any:
        if self.cache:
            return _cached(self.function, self.options, self.signature, str(self.signature))
        return afresh(self.function, self.options, self.signature)

    def assembly(self) -> str:
        return _remembered_assembly(self.function, self.options, self.signature)


def _address(dispatcher: Any) -> int:
    [compiled] = dispatcher.overloads.values()
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def _cached(function: Callable[..., Any], options: dict[str, Any], signature: Any, key: Hashable) -> Any:
    """A dispatcher with this one signature, for which the key stands."""
    dispatcher = _dispatcher(cache.keyed(function, key, _canonical(options)), options)
    cache.enable(dispatcher)
    dispatcher.compile(signature)
    return dispatcher


def _dispatcher(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return numba.jit(**options, pipeline_class=pipeline_for(options))(function)


def afresh(function: Callable[..., Any], options: dict[str, Any], signature: Any) -> Any:
    """A dispatcher that has just compiled the function, because Numba cannot show code that came from the cache."""
    with compiling():
        dispatcher = _dispatcher(function, options)
        dispatcher.compile(signature)
    return dispatcher


def assembly(dispatcher: Any) -> str:
    return dispatcher.inspect_asm(dispatcher.signatures[0])


def _remembered_assembly(function: Callable[..., Any], options: dict[str, Any], signature: Any) -> str:
    name = cache.keyed(function, str(signature), _canonical(options)).__qualname__
    return cache.remembered(f"{name}_assembly", lambda: assembly(afresh(function, options, signature)))


def _canonical(options: dict[str, Any]) -> list[Any]:
    """The options as part of a cache key. A set's own order differs from one process to the next."""
    return [(name, sorted(value) if isinstance(value, set) else value) for name, value in options.items()]


_PLAIN = {np.float64: float, np.intp: int, np.bool_: bool}  # which Numba gives the same types


def kind_of(value: Any) -> Any:
    """What Numba's type for `value` depends on, found much faster than by `numba.typeof`."""
    if (kind := type(value)) is tuple:
        return tuple([kind_of(item) for item in value])
    if isinstance(value, np.ndarray):
        flags = value.flags
        return value.dtype.char, value.ndim, flags.c_contiguous, flags.writeable
    # A named tuple's type is fixed, apart from the fields that it lists as `varying`.
    return (kind, kind_of(value.varying)) if hasattr(value, "varying") else _PLAIN.get(kind, kind)

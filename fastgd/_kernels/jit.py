"""Compile policy: the flags, the disk cache, and the notice that compiling has begun."""

import contextlib
import functools
import hashlib
import sys
import types
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

import llvmlite.binding
import numba
import numpy as np
from numba.core import event
from numba.core.ccallback import CFunc
from numba.extending import intrinsic, register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])
Array = np.ndarray[Any, Any]

# Kernels write into their caller's arrays, so they need no reference counts (`_nrt`), which threads would fight over.
# Fast-math is a named subset because the full set deletes NaN checks.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
HELPER_OPTIONS = OPTIONS | {"forceinline": True, "no_cfunc_wrapper": True}
REORDER_SUMS = {"contract", "reassoc"}

CPU_FEATURES = frozenset(
    (numba.config.CPU_FEATURES or "" if numba.config.CPU_NAME else llvmlite.binding.get_host_cpu_features().flatten())
    .replace(" ", "")
    .split(",")
)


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


def helper(function: Function) -> Function:
    """Let compiled code call `function`, inlined. From Python it stays the plain function."""
    return register_jitable(**HELPER_OPTIONS)(function)


def reduction(function: Function) -> Function:
    """A `helper` whose sums the compiler may reorder, and so vectorise."""
    return register_jitable(**HELPER_OPTIONS | {"fastmath": REORDER_SUMS})(function)


def linked(function: Function) -> Function:
    """Let compiled code call `function`, which is too large to be worth inlining."""
    return register_jitable(**HELPER_OPTIONS | {"forceinline": False})(function)


def inlined(function: Function) -> Function:
    """Paste `function` into its callers before typing, so that its `prange` loops follow the caller's options."""
    return numba.njit(inline="always")(function)


@intrinsic
def keep_small(typing: Any) -> Any:
    """Ask the compiler not to unroll or vectorise the calling function. For bookkeeping, whose loops are short, that
    would cost seconds to compile and make it slower."""
    return numba.types.none(), lambda context, builder, *_: builder.function.attributes.add("optsize")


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
        kind = kind_of(args)
        if kind not in self._compiled:
            self._compiled[kind] = self._compile(args, kind, cache=True)
        return self._compiled[kind](*args)

    def assembly(self, *args: Any) -> str:
        """The machine code for these arguments, compiled afresh because Numba cannot show cached code."""
        return _assembly(self._compile(args, kind_of(args), cache=False))

    def _compile(self, args: tuple[Any, ...], kind: Hashable, cache: bool) -> Any:
        dispatcher = numba.njit(**self.options)(_renamed(self.function, kind, self.options.get("parallel")))
        return _build(dispatcher, cache, tuple(map(numba.typeof, args)))


def parallel_and_serial(function: Callable[..., Any]) -> dict[bool, Kernel]:
    """Twins of a function with `prange` sums, by whether threads may run: in a forked child they may not."""
    return {
        parallel: Kernel(function, parallel=parallel, fastmath=REORDER_SUMS, _nrt=True) for parallel in (True, False)
    }


class Callback:
    """A function that compiled code calls by address, so that one cached caller serves every callee."""

    def __init__(self, function: Callable[..., Any], signature: Any, *, cache: bool = True, **options: Any) -> None:
        self.function, self.signature, self.cache, self.options = function, signature, cache, OPTIONS | options

    @functools.cached_property
    def address(self) -> int:
        signature = self.signature.args, self.signature.return_type
        self._compiled = CFunc(_renamed(self.function, str(self.signature)), signature, {}, dict(self.options))
        return int(_build(self._compiled, self.cache).address)

    def assembly(self) -> str:
        return _assembly(_build(numba.njit(**self.options)(self.function), False, self.signature.args))


def _assembly(dispatcher: Any) -> str:
    return "".join(dispatcher.inspect_asm().values())


def cache_folder() -> Path | None:
    """Where compiled kernels are kept, if anywhere is writable."""
    with contextlib.suppress(RuntimeError):
        return Path(numba.njit(cache=True)(cache_folder).stats.cache_path)
    return None


def _build(target: Any, cache: bool, *signature: Any) -> Any:
    if cache:
        with contextlib.suppress(RuntimeError):  # no folder is writable, so each process compiles
            target.enable_caching()
    with event.install_listener("numba:run_pass", NOTICE):
        target.compile(*signature)
    return target


def kind_of(value: Any) -> Any:
    """What Numba's type for `value` depends on, found much faster than by `numba.typeof`."""
    if isinstance(value, np.ndarray):
        return value.dtype.char, value.ndim, value.flags.c_contiguous, value.flags.writeable
    value = getattr(value, "varying", value)  # a named tuple's type is fixed, but for the part that it names so
    return tuple(map(kind_of, value)) if type(value) is tuple else type(value)


def _renamed(function: Callable[..., Any], *variety: Any) -> Callable[..., Any]:
    """A copy whose name, and so whose cache key, covers what Numba's key leaves out: callees and options."""
    enclosed = [getattr(cell.cell_contents, "__name__", None) for cell in function.__closure__ or ()]
    key = repr(
        (llvmlite.binding.get_host_cpu_name(), sorted(CPU_FEATURES), numba.config.BOUNDSCHECK, enclosed, variety)
    )
    copy = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    copy.__qualname__ = f"{function.__name__}_{SOURCE_DIGEST}_{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    return copy


def _digest_sources() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


# Read at import, so that it describes the code in memory even if the package is upgraded under a running program.
SOURCE_DIGEST = _digest_sources()

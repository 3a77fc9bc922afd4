"""The disk cache: where compiled code is kept, under what name, and for how long. A failure only costs a recompile."""

import contextlib
import functools
import hashlib
import inspect
import pickle
import tempfile
import types
import zlib
from collections.abc import Callable, Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
from numba.core import caching, codegen, config, registry, serialize
from numba.misc.appdirs import AppDirs

# The names of the only folders that may hold compiled code. An edit in any of them makes the whole cache stale.
COMPILED_FOLDERS = ("_jit", "_losses", "rungs", "kernels")


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _sources(entry: Any, is_compiled: bool = False) -> Iterator[str]:
    """A digest of each module in a `COMPILED_FOLDERS` under `entry`, which may be in a zip file."""
    if entry.name.endswith((".py", ".pyc")):
        if is_compiled:
            yield hashlib.sha256(entry.read_bytes()).hexdigest()
    elif entry.name != "__pycache__" and entry.is_dir():
        for child in sorted(entry.iterdir(), key=str):
            yield from _sources(child, is_compiled or entry.name in COMPILED_FOLDERS)


# Read at import, so that they describe the code in memory even if the package is upgraded under a running program.
_SOURCES = list(_sources(resources.files("fastgd")))
EDITION = _digest((_SOURCES, numba.__version__, llvmlite.__version__))
# The triple, processor and features that Numba compiles for. Its settings can make them other than the host's.
TARGET: tuple[str, str, str] = registry.cpu_target.target_context.codegen().magic_tuple()
_HOST = llvmlite.binding.get_host_cpu_name(), codegen.get_host_cpu_features()


def keyed(function: Callable[..., Any], *key_parts: Any) -> Callable[..., Any]:
    """A copy whose name covers all that its machine code depends on. Numba names both files and symbols after it."""
    settings = config.BOUNDSCHECK, config.OPT, config.LOOP_VECTORIZE, config.SLP_VECTORIZE, config.DEBUGINFO_DEFAULT
    key = _digest((TARGET, _HOST, settings, _identity(function), key_parts))
    copy = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    copy.__qualname__ = f"{function.__name__}_{EDITION}_{key}"
    return copy


def _identity(value: Any) -> Any:
    """A key that distinguishes closures from the same factory, and is the same in every process."""
    function = inspect.unwrap(value)
    if not inspect.isfunction(function):
        return value
    enclosed = [_identity(cell.cell_contents) for cell in function.__closure__ or ()]
    return function.__module__, function.__qualname__, enclosed


@functools.cache
def folder() -> Path | None:
    """The first of Numba's usual places that is writable, cleared of this installation's stale entries."""
    if not _SOURCES:  # as in a frozen program, where nothing would show that the code has changed
        return None
    installation = _Locator.get_suitable_cache_subpath(__file__)
    chosen = [Path(config.CACHE_DIR, installation)] if config.CACHE_DIR else []
    user = Path(AppDirs("numba", appauthor=False).user_cache_dir, installation)
    for place in [*chosen, Path(__file__).with_name("__pycache__"), user]:
        with contextlib.suppress(OSError):
            place.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=place).close()
            _prune(place)
            return place
    return None


def _prune(place: Path) -> None:
    for path in place.glob("*.nb[ci]*"):
        if EDITION not in path.name:
            with contextlib.suppress(OSError):  # it may be another user's, or have just gone
                path.unlink()


class _Locator(caching._CacheLocator):
    """Numba's own locators need the source to be a file, or ignore NUMBA_CACHE_DIR."""

    @classmethod
    def from_function(cls, function: Any, file: str) -> Any:
        return cls() if folder() else None

    def get_cache_path(self) -> str:
        return str(folder())

    def get_source_stamp(self) -> str:
        return EDITION

    def get_disambiguator(self) -> str:
        return "fastgd"


class _Format(caching.CompileResultCacheImpl):
    """Compressed, for the checksum: damaged machine code would load without complaint, and then crash."""

    _locator_classes = (_Locator,)

    def reduce(self, compiled: Any) -> bytes:
        return zlib.compress(serialize.dumps(super().reduce(compiled)))

    def rebuild(self, context: Any, payload: bytes) -> Any:
        return super().rebuild(context, pickle.loads(zlib.decompress(payload)))


class _Cache(caching.FunctionCache):
    _impl_class = _Format

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """The file's name covers the rest. Numba would add a pickle of the closure, which differs in each process."""
        return signature

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged pickle can raise anything
            self.disable()  # saving reads the index too, so disable it until the index is reset
            with contextlib.suppress(OSError):
                self.flush()
                self.enable()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, compiled)


def enable(target: Any) -> None:
    """Let a dispatcher of a `keyed` function use the cache."""
    with contextlib.suppress(RuntimeError):  # there is no folder, so each process compiles
        target._cache = _Cache(target.__wrapped__)

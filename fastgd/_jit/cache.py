"""The disk cache: under what name compiled code is kept, and in what form. A failure only costs a recompile."""

import contextlib
import hashlib
import inspect
import pickle
import sys
import types
import zlib
from collections.abc import Callable, Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, config, serialize

from fastgd._jit import target
from fastgd._jit.folders import Folders, protect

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
EDITION = _digest((_SOURCES, numba.__version__, llvmlite.__version__, sys.implementation.cache_tag))
FOLDERS = Folders(EDITION if _SOURCES else None)  # in a frozen program, nothing would show that the code has changed


def keyed(function: Callable[..., Any], *key_parts: Any) -> Callable[..., Any]:
    """A copy whose name covers all that its machine code depends on. Numba names both files and symbols after it."""
    settings = config.BOUNDSCHECK, config.OPT, config.LOOP_VECTORIZE, config.SLP_VECTORIZE, config.DEBUGINFO_DEFAULT
    key = _digest((target.TRIPLE, target.NAME, sorted(target.FEATURES), settings, _identity(function), key_parts))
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


class _Locator(caching._CacheLocator):
    """Numba's own locators need the source to be a file, and the folder to be writable and named after it."""

    def __init__(self, function: Any) -> None:
        self.found = FOLDERS.holding(f"*.{function.__qualname__}-*.nb[ci]")

    @classmethod
    def from_function(cls, function: Any, file: str) -> Any:
        locator = cls(function)
        return locator if locator.found or FOLDERS.writable else None

    def get_cache_path(self) -> str:
        return str(self.found or FOLDERS.writable)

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
        with contextlib.suppress(Exception):  # a damaged pickle can raise anything
            return super().load_overload(signature, context) if self._impl.locator.found else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):
            self.flush()  # saving reads the index, and one that is there is damaged or distrusted
            super().save_overload(signature, compiled)
            protect(Path(self.cache_path).glob(f"{self._impl.filename_base}*.nb[ci]"))


def enable(dispatcher: Any) -> None:
    """Let a dispatcher of a `keyed` function use the cache."""
    with contextlib.suppress(RuntimeError):  # there is no folder, so each process compiles
        dispatcher._cache = _Cache(dispatcher.__wrapped__)


def remembered(name: str, compute: Callable[[], str]) -> str:
    """Some text that takes a compile to find. The name must be that of a `keyed` function."""
    file = f"{name}.txt.z"
    if folder := FOLDERS.holding(file):
        with contextlib.suppress(OSError, zlib.error):
            return zlib.decompress((folder / file).read_bytes()).decode()
    text = compute()
    if FOLDERS.writable:
        with contextlib.suppress(OSError):
            (FOLDERS.writable / file).write_bytes(zlib.compress(text.encode()))
            protect([FOLDERS.writable / file])
    return text

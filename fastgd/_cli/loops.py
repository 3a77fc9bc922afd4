"""`FILE.py:FUNCTION`: a user's own descent, from their file."""

import contextlib
import importlib.util
import sys
from argparse import ArgumentTypeError
from pathlib import Path
from types import ModuleType

from fastgd._ladder.profiling.contenders import Named, describe


def load_loop(text: str) -> Named:
    file, _, name = text.rpartition(":")
    if not (file.endswith(".py") and name.isidentifier()):
        raise ArgumentTypeError(f"{text!r} is not FILE.py:FUNCTION, such as mine.py:descend")
    if not Path(file).is_file():
        raise ArgumentTypeError(f"there is no file {file}")
    module = _import(Path(file).resolve())
    if not callable(function := getattr(module, name, None)):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise ArgumentTypeError(f"{file} has no function {name}; it defines {', '.join(own) or 'none'}")
    return Named(name, function)


def _import(path: Path) -> ModuleType:
    """Import each file once, under its own name if that is free, so that a `cache=True` loop finds its module."""
    name = path.stem
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    sys.path.append(str(path.parent))  # it may import its neighbours
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # what it prints must not spoil the JSON
            spec.loader.exec_module(module)
    except Exception as error:
        del sys.modules[name]
        raise ArgumentTypeError(f"importing {path.name} raised {describe(error, str(path))}") from error
    return module

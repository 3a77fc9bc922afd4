"""The command line."""

import argparse
import io
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import fastgd
from fastgd._cli import commands
from fastgd._cli.loops import load_loop
from fastgd._ladder.profiling.contenders import USAGE
from fastgd._ladder.profiling.sweeps import SWEEPS
from fastgd._losses import BUILT_IN

_INTERRUPTED = 130  # the shell's exit status for Ctrl-C: 128 + SIGINT


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\n")


def _positive(kind: type) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            value = float(text)
            if value > 0 and kind(value) == value:
                return kind(value)
        except (ValueError, OverflowError):
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive {'whole ' * (kind is int)}number")

    return parse


def _shape(text: str) -> tuple[int, int]:
    samples, times, features = text.lower().replace("×", "x").partition("x")
    if not times:
        raise argparse.ArgumentTypeError(f"{text!r} is not SAMPLESxFEATURES, such as 200000x50")
    return _positive(int)(samples), _positive(int)(features)


def _names(choices: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.split(",")
        if unknown := [name for name in names if name not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(choices)}")
        return names

    return parse


def _kernel(text: str) -> Any:
    if text not in fastgd.VARIANTS and ":" not in text and not text.endswith(".py"):
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(fastgd.VARIANTS)}, or FILE.py:FUNCTION")
    return text if text in fastgd.VARIANTS else load_loop(text)


def _parser() -> _Parser:
    description = "Gradient descent at memory speed. With no command, fit some real data."
    parser = _Parser(prog="fastgd", description=description)
    parser.add_argument("--version", action="version", version=f"fastgd {fastgd.__version__}")
    parser.set_defaults(run=commands.demo)
    subparsers = parser.add_subparsers(title="commands")

    def command(name: str, run: Callable[..., None], summary: str) -> Callable[..., Any]:
        subparser = subparsers.add_parser(name, help=summary, description=run.__doc__)
        subparser.set_defaults(run=run)
        subparser.add_argument("--json", action="store_true", help="print JSON in place of a table")
        if name != "info":
            subparser.add_argument("--loss", choices=BUILT_IN, default="squared", help="(default: %(default)s)")
            every = f"some of {', '.join(fastgd.VARIANTS)}, with commas between (default: all that apply)"
            subparser.add_argument("--variants", type=_names(fastgd.VARIANTS), action="extend", help=every)
            own = f"also check and time your own FUNCTION{USAGE}, which returns theta; may be repeated"
            metavar = "FILE.py:FUNCTION"
            subparser.add_argument("--loop", type=load_loop, action="append", default=[], metavar=metavar, help=own)
        return subparser.add_argument

    flag = command("compare", commands.compare, "time every variant on one problem")
    flag("--shape", type=_shape, default="200000x50", metavar="MxN", help="samples by features (default: %(default)s)")
    flag("--dtype", choices=("float64", "float32"), default="float64", help="of X (default: %(default)s)")
    flag("--order", choices=("C", "F"), default="C", help="X by rows or by columns (default: %(default)s)")
    flag("--threads", type=_positive(int), help="the most to use (default: all)")
    flag("--iterations", type=_positive(int), default=10, help="in each run (default: %(default)s)")
    flag("--plot", type=Path, metavar="FILE", help="also save the bars and the roofline, as PNG, PDF or SVG")

    flag = command("profile", commands.profile, "see how each variant's time grows")
    flag("--sweeps", type=_names(SWEEPS), default=SWEEPS, help=f"some of {','.join(SWEEPS)} (default: all)")
    flag("--budget", type=_positive(float), default=60.0, metavar="SECONDS", help="apart from compiling (default: 60)")
    flag("--output", type=Path, default="fastgd-profile", metavar="FOLDER", help="for the files (default: %(default)s)")

    show = subparsers.add_parser("show", help="print a kernel or its machine code", description=commands.show.__doc__)
    show.set_defaults(run=commands.show)
    show.add_argument("kernel", type=_kernel, help=f"one of {', '.join(fastgd.VARIANTS)}, or FILE.py:FUNCTION")
    show.add_argument("--asm", action="store_true", help="print the machine code of its innermost loops")
    show.add_argument("--parallel", action="store_true", help="print Numba's report of the loops that it threaded")

    summary, details = "compile everything ahead of its first call", commands.compile_ahead.__doc__
    subparsers.add_parser("compile", help=summary, description=details).set_defaults(run=commands.compile_ahead)

    command("info", commands.info, "show versions, threads, the cache and SIMD widths")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the tables have a few characters beyond ASCII
    parser = _parser()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"fastgd: warning: {message}", file=sys.stderr)
            chosen = parser.parse_args(arguments)
            chosen.run(chosen)
    except (ValueError, MemoryError, OSError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0

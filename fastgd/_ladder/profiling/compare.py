"""`compare`: the same descent in each variant, checked for agreement and then timed."""

import functools
import html
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fastgd._base.errors import ConvergenceWarning
from fastgd._base.text import format_table
from fastgd._checks import options
from fastgd._data import Rows, load, passes
from fastgd._ladder.profiling import check_loop
from fastgd._ladder.profiling.contenders import Loop, Rung, resolve_variants
from fastgd._ladder.profiling.timing import Contender, Timings, floor_reader, time_rounds, with_compile_seconds


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def format_seconds(seconds: float) -> str:
    scale, unit = next((pair for pair in ((1, "s"), (1e3, "ms"), (1e6, "µs")) if seconds * pair[0] >= 1), (1e9, "ns"))
    return f"{format_number(seconds * scale)} {unit}"


def format_speedup(ratio: float) -> str:
    return "disagrees" if math.isnan(ratio) else f"{format_number(ratio)}×"


class Column(NamedTuple):
    title: str
    show: Callable[[Any], str]
    meaning: str

    def cell(self, value: Any) -> str:
        return "-" if value is None else self.show(value)


# Keyed as in `Comparison.rows`. The command line, the benchmarks and the manual all use these titles.
COLUMNS = {
    "compile_seconds": Column(
        "compile",
        lambda seconds: format_seconds(seconds) if seconds else "-",
        "compiling, or loading from the cache; no other time includes it",
    ),
    "setup_seconds": Column("setup", format_seconds, "all of a run but its iterations"),
    "seconds_per_iter": Column("iteration", format_seconds, "one iteration, in the best round"),
    "spread": Column("spread", "{:.0%}".format, "how far the best round lies below the median one"),
    "passes_per_iter": Column("passes", str, "times that an iteration reads X"),
    "gigabytes_per_second": Column("GB/s", format_number, "how fast those passes read"),
    "floor_share": Column(
        "over the floor", lambda share: f"{1 / share:.2f}", "an iteration's time over that of reading X and y once"
    ),
    "seconds": Column("run", format_seconds, "the setup and all the iterations"),
    "speedup": Column("speed-up", format_speedup, "the first row's run over this one"),
    "max_deviation": Column(
        "deviation",
        "{:.0e}".format,
        "the largest difference in θ from the first row, or from blocked if that is a loop",
    ),
}
BUSY = "The machine was too busy to tell: these times include waiting for other work. Try again when it is quiet."


_TIME_LIMIT_SECONDS = 1.0  # no optional timing round starts after this
_DELAYED_READ_FACTOR = 1.5  # a pass may beat the plain read slightly; by this factor, other work delayed the read


class Workload(NamedTuple):
    """What a roofline needs beyond the rows."""

    shape: tuple[int, int]
    outputs: int
    read_bytes: int  # in X and y
    peak_flops: float


Workload.__module__, Workload.__qualname__ = "fastgd", "_Workload"


@dataclass(frozen=True, repr=False)
class Comparison:
    """The outcome of `compare`. It prints as a table, and `pandas.DataFrame(comparison.rows)` makes a frame of it.

    Attributes:
        rows: a dict for each variant, with its `variant`; `compile_seconds` (or loading from the cache);
            `setup_seconds`; `seconds_per_iter`, from the best round; the `spread`, which is how far that lies below the
            median round, as a share; `seconds` for the whole warm run; `speedup` of that over the first row's;
            `passes_per_iter` over X; the `gigabytes_per_second` of those passes; `floor_share`, which is
            `floor_seconds / seconds_per_iter` and at most 1; `max_deviation` of θ from the first row's, or from
            `blocked` if that row is a function; and whether it `agrees`. A variant that does not agree has a `speedup`
            of NaN, and a figure that does not apply is None.
        description: the problem, in words.
        floor_seconds: the quickest read of X and y that was seen, if X is a dense array in memory.
        busy: whether other work on the machine disturbed the times too much to trust them.
    """

    __module__ = "fastgd"

    rows: list[dict[str, Any]]
    description: str
    floor_seconds: float | None
    busy: bool = False
    _workload: Workload | None = None

    def _cells(self) -> list[list[str]]:
        body = [[row["variant"], *(column.cell(row.get(key)) for key, column in COLUMNS.items())] for row in self.rows]
        return [["variant", *(column.title for column in COLUMNS.values())], *body]

    def _caption(self) -> list[str]:
        floor = self.floor_seconds and f" One read of X and y, the floor, takes {format_seconds(self.floor_seconds)}."
        return [f"{self.description}.{floor or ''}", *[BUSY] * self.busy]

    def __repr__(self) -> str:
        legend = [f"  {column.title}: {column.meaning}" for column in COLUMNS.values()]
        return "\n".join([*self._caption(), format_table(self._cells()), "", *legend])

    def _repr_html_(self) -> str:
        head, *body = self._cells()
        rows = "</tr><tr>".join(
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
            for tag, row in [("th", head), *(("td", row) for row in body)]
        )
        caption = "<br>".join(map(html.escape, self._caption()))
        legend = "<br>".join(f"<b>{column.title}</b>: {html.escape(column.meaning)}" for column in COLUMNS.values())
        return f"<table><caption>{caption}</caption><tr>{rows}</tr></table><small>{legend}</small>"


def compare(
    X: Any,
    y: Any,
    *,
    variants: Iterable[str | Callable[..., Any]] | None = None,
    max_iter: int = 20,
    **gradient_descent_options: Any,
) -> Comparison:
    """Time the same descent, with its tolerances off, in each variant that applies or in those named.

    An item of `variants` may be your own `function(X, y, theta, learning_rate, iterations)`, plain or jitted, that
    returns the final theta. X has no column of ones, and theta has θ₀ first. Every row then takes plain, unscaled steps
    at one fixed rate. Your function is checked against `blocked`, and a warning names its slip if that is a usual one.

    The other options are those of `gradient_descent`. The triple loops do m·n² work an iteration: on wide data, leave
    them out of `variants`.
    """
    return compare_announcing(lambda _: None, X, y, variants, max_iter, gradient_descent_options)


def compare_announcing(
    announce: Callable[[str], None], X: Any, y: Any, variants: Any, max_iter: Any, given: dict[str, Any]
) -> Comparison:
    if "variant" in given:
        raise TypeError("compare runs several variants: name them with variants=[...], not variant=")
    iterations = options.integer("max_iter", max_iter, least=1)
    data = load(X, y, given.get("loss", "squared"), *map(given.get, ("sample_weight", "offset", "n_threads")))
    entries = resolve_variants(variants, data, given.get("batch_size") is not None)
    # Every run must draw the same start and the same batches.
    seed = given.get("random_state")
    settings = given | {"random_state": seed if isinstance(seed, int) else int(options.generator(seed).integers(2**62))}
    dense = check_loop.dense_arrays(data)
    X, y = dense or (X, y)  # converted once, outside the timed runs

    checker, compiling = None, 0.0
    if any(function for _, function in entries):
        check_loop.refuse_unless_plain(data, settings)
        announce("blocked")
        checker, compiling = with_compile_seconds(lambda: check_loop.LoopChecker(X, y, settings, iterations))
        settings, iterations = checker.settings, checker.iterations
    contenders: list[Contender] = [
        checker.wrap(name, function) if checker and function else Rung(name, X, y, settings)
        for name, function in entries
    ]
    rows = _check(announce, contenders, iterations, checker, X.itemsize if dense else 8)
    for row in rows:
        row["compile_seconds"] += compiling * (row["variant"] == "blocked")

    announce("the floor")
    threads = passes.thread_count(data, data.outputs) if isinstance(data, Rows) else 1
    read = floor_reader(X, y, data.n_threads) if dense else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the checking runs have already warned
        timed = time_rounds(contenders, max(iterations, 1), threads, _TIME_LIMIT_SECONDS, read)
    for row, contender, run, spread in zip(rows, contenders, timed.runs, timed.spreads, strict=True):
        speedup = timed.runs[0].seconds / run.seconds if row["agrees"] else math.nan
        row.update(run._asdict(), spread=spread, passes_per_iter=contender.passes, speedup=speedup)

    workload = Workload(data.shape, data.outputs, X.nbytes + y.nbytes, timed.peak_flops) if dense else None
    description = f"{iterations} iterations on {data.shape[0]:,} × {data.shape[1]:,}, {data.family.name} loss"
    return Comparison(rows, description, *_add_bandwidth(rows, timed, workload), workload)


def _check(
    announce: Callable[[str], None],
    contenders: Sequence[Contender],
    iterations: int,
    checker: check_loop.LoopChecker | None,
    itemsize: int,
) -> list[dict[str, Any]]:
    """Run each contender once, which compiles it, and warn of any that disagrees with the reference."""
    rows = []
    standard = ("blocked", checker.path[-1]) if checker and isinstance(contenders[0], Loop) else None
    for contender in contenders:
        announce(contender.name)
        theta, compile_seconds = with_compile_seconds(functools.partial(contender.descend, iterations))
        name, reference = standard = standard or (contender.name, theta)
        deviation, problem = check_loop.deviation(theta, reference), None
        if checker and isinstance(contender, Loop):
            problem = checker.find_mismatch(contender, theta)
        elif not check_loop.agree(theta, reference, itemsize):
            problem = f"{contender.name} ends {deviation:.1e} away from {name}: rescale X"
        if problem:
            warnings.warn(problem, stacklevel=4)
        row = dict(variant=contender.name, compile_seconds=compile_seconds, max_deviation=deviation, agrees=not problem)
        rows.append(row)
    return rows


def _add_bandwidth(rows: list[dict[str, Any]], timed: Timings, workload: Workload | None) -> tuple[float | None, bool]:
    """Add each row's bandwidth and `floor_share`. Returns the floor, and whether the machine was busy."""
    for row in rows:
        row.update(gigabytes_per_second=None, floor_share=None)
    if workload is None or timed.floor_seconds is None:
        return None, timed.busy
    # A rung's pass is a read too, so the floor is no higher than the quickest of those.
    reads = [row["seconds_per_iter"] / row["passes_per_iter"] for row in rows if row["passes_per_iter"]]
    floor = min([timed.floor_seconds, *reads])
    for row in rows:
        each, count = row["seconds_per_iter"], row["passes_per_iter"]
        if count:
            row["gigabytes_per_second"] = count * workload.read_bytes / each / 1e9
        if count != 0 and each >= floor:  # a loop that beats the floor, as `gram` does, is not reading X
            row["floor_share"] = floor / each
    return floor, timed.busy or timed.floor_seconds > _DELAYED_READ_FACTOR * floor

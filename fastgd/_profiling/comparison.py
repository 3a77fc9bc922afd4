"""`compare`: the same descent in each variant, checked for agreement and then timed."""

import functools
import html
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from fastgd._data import Dataset, Rows, load, options
from fastgd._errors import ConvergenceWarning
from fastgd._profiling.timing import best_seconds, floor_reader, seconds_per_iteration, with_compile_seconds
from fastgd._result import Result
from fastgd._solvers import variants as ladder
from fastgd._solvers.descent import gradient_descent

# How far, relative to the largest parameter, rounding may part two variants. `vectorized` multiplies in X's dtype.
_AGREEMENT = {8: 1e-6, 4: 1e-3}


def format_seconds(seconds: float) -> str:
    scale, unit = next((pair for pair in ((1, "s"), (1e3, "ms"), (1e6, "µs")) if seconds * pair[0] >= 1), (1e9, "ns"))
    return f"{format_number(seconds * scale)} {unit}"


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def format_table(table: Sequence[Sequence[str]]) -> str:
    """Text in columns: the first flush left, and the rest flush right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in table
    )


_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "variant": ("variant", str),
    "compile_seconds": ("compile", "{:.1f} s".format),
    "setup_seconds": ("setup", format_seconds),
    "seconds_per_iter": ("iteration", format_seconds),
    "passes_per_iter": ("passes", "{:.3g}".format),
    "gigabytes_per_second": ("GB/s", format_number),
    "floor_share": ("of floor", "{:.0%}".format),
    "speedup": ("speed-up", lambda ratio: "disagrees" if math.isnan(ratio) else f"{format_number(ratio)}×"),
    "max_deviation": ("deviation", "{:.0e}".format),
}


@dataclass(frozen=True, repr=False)
class Comparison:
    """The outcome of `compare`. It prints as a table, and `pandas.DataFrame(comparison.rows)` makes a frame of it.

    Attributes:
        rows: a dict for each variant, with its `variant`; `compile_seconds` (or loading from the cache);
            `setup_seconds`; `seconds_per_iter`; `seconds` for the whole warm run; `speedup` of that over the first
            row's; `passes_per_iter` over X; the `gigabytes_per_second` of those passes; `floor_share`, which is
            `floor_seconds / seconds_per_iter`; `max_deviation` of θ from the first row's; and whether it `agrees`.
            A variant that does not agree has a `speedup` of NaN, and a figure that does not apply is None.
        description: the problem, in words.
        floor_seconds: the time to read X and y once, if X is a dense array in memory.
    """

    __module__ = "fastgd"

    rows: list[dict[str, Any]]
    description: str
    floor_seconds: float | None

    def _cells(self) -> list[list[str]]:
        body = [
            ["-" if row[key] is None else show(row[key]) for key, (_, show) in _COLUMNS.items()] for row in self.rows
        ]
        return [[title for title, _ in _COLUMNS.values()], *body]

    def _caption(self) -> str:
        floor = (
            f" One read of X and y, the floor, takes {format_seconds(self.floor_seconds)}."
            if self.floor_seconds
            else ""
        )
        return f"{self.description}.{floor}"

    def __repr__(self) -> str:
        return f"{self._caption()}\n{format_table(self._cells())}"

    def _repr_html_(self) -> str:
        head, *body = self._cells()
        rows = [
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
            for tag, row in [("th", head), *(("td", row) for row in body)]
        ]
        return f"<table><caption>{html.escape(self._caption())}</caption><tr>{'</tr><tr>'.join(rows)}</tr></table>"


def compare(
    X: Any, y: Any, *, variants: Iterable[str] | None = None, max_iter: int = 20, **gradient_descent_options: Any
) -> Comparison:
    """Time the same descent, with its tolerances off, in each variant that applies or in those named.

    The other options are those of `gradient_descent`. The triple loops do m·n² work an iteration: on wide data, leave
    them out of `variants`.
    """
    return compare_announcing(lambda _: None, X, y, variants, max_iter, gradient_descent_options)


def compare_announcing(
    announce: Callable[[str], None], X: Any, y: Any, variants: Any, max_iter: Any, given: dict[str, Any]
) -> Comparison:
    if "variant" in given:
        raise TypeError("compare runs several variants: name them with variants=[...], not variant=")
    max_iter = options.integer("max_iter", max_iter, least=1)
    data = load(
        X,
        y,
        *(
            given.get(name, "squared" if name == "loss" else None)
            for name in ("loss", "sample_weight", "offset", "n_threads")
        ),
    )
    names = applicable_variants(variants, data, given.get("batch_size") is not None)
    # Every run must draw the same start and the same batches.
    seed = given.get("random_state")
    seed = seed if isinstance(seed, int) else int(options.generator(seed).integers(2**62))
    settings: dict[str, Any] = {"progress": False} | given | {"grad_tol": 0.0, "cost_tol": 0.0, "random_state": seed}

    floor_seconds = read_bytes = None
    tolerance = _AGREEMENT[8]
    if isinstance(data, Rows) and not data.is_sparse:
        data.refuse_non_finite()  # while the columns have their names
        X, y = data.matrix.operand, data.y  # converted once, off the clock
        floor_seconds, read_bytes = best_seconds(floor_reader(X, y, n_threads=data.n_threads)), X.nbytes + y.nbytes
        tolerance = _AGREEMENT[X.itemsize]

    rows: list[dict[str, Any]] = []
    first = None
    for name in names:
        announce(name)
        run = functools.partial(gradient_descent, X, y, variant=name, **settings)
        result, compile_seconds = with_compile_seconds(functools.partial(run, max_iter=max_iter))
        first = first or result
        deviation = float(abs(result.theta - first.theta).max())
        row: dict[str, Any] = {
            "variant": name,
            "compile_seconds": compile_seconds,
            **_time(run, result),
            "max_deviation": deviation,
        }
        row["agrees"] = bool(deviation <= tolerance * abs(first.theta).max() + 1e-12)
        rows.append(row)

    for row in rows:
        reads = bool(floor_seconds and read_bytes and row["passes_per_iter"])
        row["speedup"] = rows[0]["seconds"] / row["seconds"] if row["agrees"] else math.nan
        row["gigabytes_per_second"] = (
            row["passes_per_iter"] * read_bytes / row["seconds_per_iter"] / 1e9 if reads else None
        )
        row["floor_share"] = floor_seconds / row["seconds_per_iter"] if reads else None
        if not row["agrees"]:
            warnings.warn(
                f"{row['variant']} ends {row['max_deviation']:.1e} away from {names[0]}: rescale X", stacklevel=3
            )
    m, n = data.shape
    return Comparison(rows, f"{max_iter} iterations on {m:,} × {n:,}, {data.family.name} loss", floor_seconds)


def applicable_variants(variants: Any, data: Dataset, batched: bool) -> list[str]:
    if variants is None:
        return [name for name in ladder.VARIANTS if not ladder.objection(name, data, batched)]
    names = [variants] if isinstance(variants, str) else list(variants)
    if not names:
        raise ValueError(f"variants is empty: name some of {', '.join(ladder.VARIANTS)}")
    return [
        ladder.choose(options.choice("each of variants", name, ladder.VARIANTS), data, batched=batched)
        for name in names
    ]


def _time(run: Callable[..., Result], result: Result) -> dict[str, float]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the first run has given them
        whole = best_seconds(lambda: run(max_iter=result.n_iter), at_least=2)
        each, passes = seconds_per_iteration(run, result.n_iter, whole)
    # A descent evaluates its start too.
    setup = max(whole - (result.n_iter + 1) * each, 0.0)
    return {"seconds": whole, "setup_seconds": setup, "seconds_per_iter": each, "passes_per_iter": passes}

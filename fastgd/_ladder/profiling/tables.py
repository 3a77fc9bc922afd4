"""Numbers as text, and the columns of a comparison."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple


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

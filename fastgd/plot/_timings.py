"""Charts of how long the variants take."""

import itertools
from typing import Any

from fastgd._ladder.profiling.compare import Comparison, format_seconds, format_speedup
from fastgd._ladder.profiling.sweeps import curve, held_fixed
from fastgd.plot._style import GREY, axes, colour_of, legend, literal


def title(description: str, busy: bool) -> str:
    return description + "\nThe machine was too busy to tell" * busy


def comparison(c: Comparison, *, ax: Any = None) -> Any:
    """Each variant's time for the whole run, on a logarithmic scale, with its speed-up."""
    if not isinstance(c, Comparison):
        raise TypeError(f"comparison draws what fastgd.compare returns, not a {type(c).__name__}")
    ax = axes(ax)
    names, times = ([row[key] for row in c.rows] for key in ("variant", "seconds"))
    bars = ax.barh(
        range(len(names)), times, tick_label=list(map(literal, names)), color=list(map(colour_of, names)), height=0.65
    )
    labels = [f"{format_seconds(row['seconds'])}   {format_speedup(row['speedup'])}" for row in c.rows]
    ax.bar_label(bars, labels, padding=5)
    spread = max(times) / min(times)
    ax.set(xscale="log", xlim=(min(times) / 3, max(times) * 4 * spread**0.3), ylim=(len(names) - 0.4, -0.6))
    ax.set(xlabel="run, in seconds (logarithmic)", ylabel="variant", title=title(c.description, c.busy))
    ax.tick_params(axis="x", which="minor", labelbottom=False)  # on a short range, those would overlap
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def sweep_figure(report: dict[str, Any]) -> Any:
    """A panel for each sweep of `fastgd profile`."""
    from matplotlib.figure import Figure

    sweeps = list(dict.fromkeys(point["sweep"] for point in report["points"]))
    figure = Figure(figsize=(max(6.5, 3.0 * len(sweeps)), 4.2), layout="constrained")
    panels = figure.subplots(1, len(sweeps), sharey=True, squeeze=False)[0]
    for ax, sweep in zip(panels, sweeps, strict=True):
        for variant, marker in zip(report["exponents"], itertools.cycle("o^sDv*PXh"), strict=False):
            measured = curve(report["points"], sweep, variant)
            values, seconds = [x for x, _ in measured], [y for _, y in measured]
            ax.plot(values, seconds, marker=marker, color=colour_of(variant), label=literal(variant))
        if sweep in ("samples", "features"):
            ax.set_xscale("log")
            ax.tick_params(axis="x", which="minor", labelbottom=False)
        else:
            ax.margins(x=0.2)
            if sweep == "threads":
                ax.set_xticks(sorted({point["threads"] for point in report["points"] if point["sweep"] == sweep}))
        ax.set_xlabel(sweep)
        fixed = held_fixed(report["points"], sweep)
        ax.set_title(f"{', '.join(fixed[:2])},\n{', '.join(fixed[2:])}", fontsize="small", color=GREY)
        ax.grid(color=GREY, alpha=0.2)
    if any(point["seconds_per_iter"] for point in report["points"]):
        panels[0].set_yscale("log")
    panels[0].set_ylabel(title(f"iteration, in seconds, {report['loss']} loss", report["busy"]))
    columns = max(4, 2 * len(sweeps))
    legend(figure, panels[0].lines, loc="outside upper center", ncols=columns, frameon=False, columnspacing=1)
    return figure

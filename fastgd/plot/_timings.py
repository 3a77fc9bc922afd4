"""Charts of how long the variants take."""

import math
from typing import Any

from fastgd._profiling.comparison import Comparison, format_number, format_seconds
from fastgd._profiling.sweeps import curve
from fastgd.plot._style import GREY, VARIANT_COLOURS, axes


def comparison(c: Comparison, *, ax: Any = None) -> Any:
    """Each variant's time for the whole run, on a logarithmic scale, with its speed-up."""
    if not isinstance(c, Comparison):
        raise TypeError(f"comparison draws what fastgd.compare returns, not a {type(c).__name__}")
    ax = axes(ax)
    names, times = ([row[key] for row in c.rows] for key in ("variant", "seconds"))
    bars = ax.barh(names, times, color=[VARIANT_COLOURS[name] for name in names], height=0.65)
    ratios = ["disagrees" if math.isnan(row["speedup"]) else f"{format_number(row['speedup'])}×" for row in c.rows]
    ax.bar_label(
        bars, [f"{format_seconds(time)}   {ratio}" for time, ratio in zip(times, ratios, strict=True)], padding=5
    )
    spread = max(times) / min(times)
    ax.set(xscale="log", xlim=(min(times) / 3, max(times) * 2.5 * spread**0.3), ylim=(len(names) - 0.4, -0.6))
    ax.set(xlabel="seconds for the whole run (logarithmic)", ylabel="variant", title=c.description)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def sweep_figure(report: dict[str, Any]) -> Any:
    """A panel for each sweep of `fastgd profile`."""
    from matplotlib.figure import Figure

    sweeps = list(dict.fromkeys(point["sweep"] for point in report["points"]))
    figure = Figure(figsize=(max(6.5, 3.0 * len(sweeps)), 4.2), layout="constrained")
    panels = figure.subplots(1, len(sweeps), sharey=True, squeeze=False)[0]
    for ax, sweep in zip(panels, sweeps, strict=True):
        for variant, marker in zip(report["exponents"], "o^sDv*", strict=False):
            measured = curve(report["points"], sweep, variant)
            ax.plot(
                [x for x, _ in measured],
                [y for _, y in measured],
                marker=marker,
                color=VARIANT_COLOURS[variant],
                label=variant,
            )
        if sweep in ("samples", "features"):
            ax.set_xscale("log")
        else:
            ax.margins(x=0.2)
            if sweep == "threads":
                ax.set_xticks(sorted({point["threads"] for point in report["points"] if point["sweep"] == sweep}))
        ax.set_xlabel(sweep)
        ax.grid(color=GREY, alpha=0.2)
    if any(point["seconds_per_iter"] for point in report["points"]):
        panels[0].set_yscale("log")
    panels[0].set_ylabel(f"seconds for an iteration, {report['loss']} loss")
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False, columnspacing=1
    )
    return figure

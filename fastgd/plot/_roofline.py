"""The roofline (Williams, Waterman and Patterson, 2009): each rung beneath the limits of memory and of arithmetic."""

import itertools
from typing import Any

import numpy as np

from fastgd._ladder.profiling.compare import Comparison, Workload, format_number
from fastgd.plot._style import GREY, axes, colour_of, legend, literal
from fastgd.plot._timings import title


def roofline(comparison: Comparison, *, ax: Any = None) -> Any:
    """Each rung's rate of useful arithmetic, against how much of that it does for each byte that it reads.

    Useful are the 4·m·n operations of Xθ and Xᵀr, however often a rung repeats them. So a rung moves right by making
    fewer passes, and up to the sloping roof by keeping memory busy. `gram` is placed by its run, whose work is XᵀX. The
    passes of a user's loop are unknown, so it gets a hollow mark at one pass, the least that reads all of X.
    """
    if not isinstance(comparison, Comparison):
        raise TypeError(f"roofline draws what fastgd.compare returns, not a {type(comparison).__name__}")
    workload, floor = comparison._workload, comparison.floor_seconds
    if workload is None or floor is None:
        raise ValueError("roofline needs the floor, which compare measures on a dense X in memory: use plot.comparison")
    ax, bandwidth, peak = axes(ax), workload.read_bytes / floor / 1e9, workload.peak_flops / 1e9
    ridge = peak / bandwidth
    intensities, marks = [ridge], []
    for row, marker in zip(comparison.rows, itertools.cycle("o^sDv*PX<>"), strict=False):
        intensity, rate = _place(row, workload)
        name = "gram, forming XᵀX" if row["passes_per_iter"] == 0 else row["variant"]
        label, colour = name + " (disagrees)" * (not row["agrees"]), colour_of(row["variant"])
        is_loop = row["passes_per_iter"] is None
        roof = min(peak, bandwidth * intensity)
        ax.vlines(intensity, rate, roof, color=colour, linewidth=0.8, alpha=0.6)
        label += f": {rate / roof:.0%} of {'the roof of one pass' if is_loop else 'its roof'}"
        style = dict(color=colour, markersize=8, alpha=0.85, fillstyle="none" if is_loop else "full", zorder=3)
        marks += ax.plot(intensity, rate, marker, label=literal(label), **style)
        intensities.append(intensity)

    x = np.array([min(intensities) / 8, ridge, max(intensities) * 6])
    ax.plot(x, np.minimum(peak, bandwidth * x), color=GREY, linewidth=2)
    ax.set(xscale="log", yscale="log", xlim=x[[0, -1]], title=title(comparison.description, comparison.busy))
    ax.set(xlabel="useful operations for each byte read", ylabel="useful GFLOP/s")
    ax.set_ylim(top=max(ax.get_ylim()[1], 2.5 * peak))
    middle, words = ridge / 3, dict(textcoords="offset points", ha="right", color=GREY)
    ax.annotate(f"memory: {format_number(bandwidth)} GB/s", (middle, bandwidth * middle), (-4, 6), **words)
    ax.annotate(f"arithmetic: {format_number(peak)} GFLOP/s", (x[-1], peak), (-4, 5), **words)
    ax.spines[["top", "right"]].set_visible(False)
    legend(ax, marks, loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2, fontsize="small", frameon=False)
    return ax


def _place(row: dict[str, Any], workload: Workload) -> tuple[float, float]:
    """A row's arithmetic intensity (flops per byte) and its GFLOP/s."""
    (m, n), passes = workload.shape, row["passes_per_iter"]
    operations, seconds = 4 * m * n * workload.outputs, row["seconds_per_iter"]
    if passes == 0:  # half of a symmetric product in one pass, and the final cost in another
        operations, seconds, passes = m * (n + 2) ** 2 + operations, row["seconds"], 2
    return operations / ((passes or 1) * workload.read_bytes), operations / seconds / 1e9

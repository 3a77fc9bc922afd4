"""The coefficients along a path of penalties."""

from typing import Any

import numpy as np

from fastgd._results.path import PenaltyPath
from fastgd.plot._style import COLOURS, GREY, axes, legend, literal

_NAMED, _MAX_LINES = len(COLOURS) - 1, 300  # coefficients in the legend, and drawn in all


def path(path: PenaltyPath, *, ax: Any = None) -> Any:
    """Each coefficient as the penalty weakens, from left to right, with the largest named.

    A cross-validated path also shows its held-out loss, with one standard error, and its best and simplest penalties.
    """
    if not isinstance(path, PenaltyPath):
        raise TypeError(f"path draws what fastgd.fit_path returns, not a {type(path).__name__}")
    ax, penalties, first = axes(ax), path.penalties, path[0]
    coef = np.stack([result.coef.ravel() for result in path])
    names = list(first.coef_names)
    if first.coef.ndim > 1:
        names = [f"{name}, class {k}" for k in range(len(first.coef)) for name in names]
    sizes, marker = abs(coef).max(axis=0), "." if len(path) < 10 else None
    order = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), _MAX_LINES)]
    named = []
    for j, colour in zip(order[:_NAMED], COLOURS, strict=False):
        named += ax.plot(penalties, coef[:, j], color=colour, marker=marker, label=literal(names[j]), zorder=3)
    ax.plot(penalties, coef[:, order[_NAMED:]], color=GREY, linewidth=0.6, alpha=0.5)
    ax.axhline(0, color=GREY, linewidth=0.6)
    if penalties[-1] > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=penalties[penalties > 0].min(initial=1.0))
    ax.xaxis.set_inverted(True)
    ax.set(xlabel="penalty λ", ylabel="coefficient")
    if path.cv_cost is not None:
        _draw_held_out(ax, path, path.cv_cost)
        named += ax.lines[-2:]
    if named:
        legend(ax, named, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False, fontsize="small")
    return ax


def _draw_held_out(ax: Any, path: PenaltyPath, costs: Any) -> None:
    means, right = costs.mean(axis=0), ax.twinx()
    errors = costs.std(axis=0, ddof=len(costs) > 1) / np.sqrt(len(costs))
    right.plot(path.penalties, means, color="black", linestyle="-.")
    right.fill_between(path.penalties, means - errors, means + errors, color="black", alpha=0.08, linewidth=0)
    right.set_ylabel("held-out loss (dash-dotted)")
    for name, dashes in (("best", "--"), ("simplest", ":")):
        penalty = path.penalties[path.index(getattr(path, name))]
        ax.axvline(penalty, color="black", linestyle=dashes, linewidth=1, label=name)

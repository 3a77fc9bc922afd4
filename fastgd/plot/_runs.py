"""Learning curves, and the data with its fitted line."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgd._base.types import Array
from fastgd._checks import numeric
from fastgd._data import Rows
from fastgd._losses import SQUARED
from fastgd._results.predict import Predictor
from fastgd._results.result import Result
from fastgd.plot._polynomial import polynomial_curve
from fastgd.plot._style import COLOURS, GREY, Style, axes, styled

_MAX_POINTS = 5000  # rows of X in a scatter plot
_GRID = 200  # points along a curve, or along each axis of a contour plot


def cost(*results: Result, ax: Any = None, labels: Sequence[str] | None = None) -> Any:
    """The cost at each iteration. The axes fit the runs that did not diverge; one that did goes off the top."""
    if not results:
        raise ValueError("cost needs at least one result")
    runs, ax = list(styled(results, labels)), axes(ax)
    for result, style in runs:
        ax.plot(result.cost_history, marker="." if result.n_iter < 30 else None, **style)
    stable = [result.cost_history for result in results if result.status != "diverged"]
    shown = np.concatenate(stable or [result.cost_history for result in results])
    low, high = shown.min(), max(shown.max(), *(result.cost_history[0] for result in results))
    logarithmic = low > 0 and high > 20 * low
    if logarithmic:
        ax.set_yscale("log")
    if 0 < len(stable) < len(results) and high > low:
        ax.set_ylim((low / 1.5, high * 4) if logarithmic else (low - (high - low) / 20, high + (high - low) / 2))
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.set(xlabel="iteration", ylabel="cost J(θ)")
    ax.legend()
    return ax


def line(X: Any, y: Any, *results: Result, ax: Any = None, labels: Sequence[str] | None = None) -> Any:
    """The data, with each result's fitted curve for one feature or its decision boundary for two.

    Columns that are all powers of one of them, standardised or not, count as that one feature.
    """
    refuse_encoded(results)
    runs = list(styled(results, labels))
    features, y, names = read_points(X, y)
    n = features.shape[1]
    curve = polynomial_curve(features, _GRID)
    if curve is None and n > 2:
        raise ValueError(
            f"line draws one or two features, or powers of one, not {n}: fit a model to fewer columns, or use plot.cost"
        )
    ax = axes(ax)
    if curve is not None:
        base, grid = curve
        scatter(ax, features[:, [base]], y, names[base:])
        for result, style in runs:
            points = grid[:, _columns_of(result, names)]
            ax.plot(grid[:, base], Predictor(result.coef, result.intercept, result.loss)(points), **style)
        ax.set_ylim(padded(y.min(), y.max(), 0.1))
    else:
        _draw_plane(ax, features, y, names, runs)
    if ax.get_legend_handles_labels()[0]:
        ax.legend()
    return ax


def refuse_encoded(results: Sequence[Result]) -> None:
    if any(result._formula or result.effects for result in results):
        raise ValueError(
            "this plot needs θ to go with X's own columns, so no formula or absorb: draw what predict gives"
        )


def read_points(X: Any, y: Any) -> tuple[Array, Array, list[Any]]:
    """Up to a few thousand of the rows, evenly spaced, and the names of the features."""
    rows = Rows.of(X, y, None, None, SQUARED, None)
    rows.refuse_non_finite()
    numeric.refuse_non_finite("y", rows.y)
    m, n = rows.shape
    picks = np.arange(0, m, m // _MAX_POINTS + 1)
    return rows.matrix.dense_rows(picks), rows.y[picks], list(rows.names or (["x₁", "x₂"] if n == 2 else ["x"] * n))


def _columns_of(result: Result, names: list[Any]) -> list[int]:
    """Where in X the result's features are: by name if they have names, and else in order."""
    fitted = result.feature_names
    return [names.index(name) for name in fitted] if fitted and set(fitted) <= set(names) else list(range(len(names)))


def scatter(ax: Any, features: Array, y: Array, names: list[Any]) -> None:
    ax.scatter(features[:, 0], y, s=14, color=GREY, alpha=0.6, linewidths=0)
    ax.set(xlabel=names[0], ylabel="y")


def padded(low: float, high: float, share: float) -> tuple[float, float]:
    margin = share * (high - low) or 1.0
    return low - margin, high + margin


def _draw_plane(ax: Any, features: Array, y: Array, names: list[Any], runs: list[tuple[Result, Style]]) -> None:
    classes = np.unique(y)
    if len(classes) <= len(COLOURS):
        for value, colour, marker in zip(classes, COLOURS[::-1][1:] + COLOURS[-1:], "o^sDv*P", strict=False):
            ax.scatter(*features[y == value].T, s=16, color=colour, marker=marker, linewidths=0, label=f"y = {value:g}")
    else:
        ax.figure.colorbar(ax.scatter(*features.T, c=y, s=16, cmap="cividis", linewidths=0), ax=ax, label="y")
    ax.set(xlabel=names[0], ylabel=names[1])

    grid = np.meshgrid(*(np.linspace(*padded(column.min(), column.max(), 0.05), _GRID) for column in features.T))
    for result, style in runs:
        points = np.column_stack([grid[j].ravel() for j in _columns_of(result, names)])
        pen = dict(colors=style["color"], linestyles=style["linestyle"])
        if result.loss in ("logistic", "probit", "softmax"):
            z = Predictor(result.coef, result.intercept)(points)
            # A class's decision boundary is where its margin over the best other class is zero.
            margins = [z] if z.ndim == 1 else [z[:, k] - np.delete(z, k, axis=1).max(axis=1) for k in range(z.shape[1])]
            for margin in margins:
                ax.contour(*grid, margin.reshape(_GRID, _GRID), levels=[0.0], **pen)
        else:  # a regression has no boundary, so it shows its level lines
            heights = Predictor(result.coef, result.intercept, result.loss)(points)
            ax.clabel(ax.contour(*grid, heights.reshape(_GRID, _GRID), levels=5, **pen))
        ax.plot([], [], **style)

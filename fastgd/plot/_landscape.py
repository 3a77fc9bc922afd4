"""The cost as a landscape over two parameters, and the paths that descend it."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgd._base.errors import ConvergenceWarning
from fastgd._base.types import Array
from fastgd._checks import options
from fastgd._data import load, passes
from fastgd._fitting.fit import fit
from fastgd._results.predict import Predictor
from fastgd._results.result import Result
from fastgd.plot._runs import padded, read_points, refuse_encoded, scatter
from fastgd.plot._style import COLOURS, GREY, axes, plt, styled

_GRID = 70  # points along each axis
_LEVELS = 16  # contour bands
_SIDES = np.array([1.15, 1.0])  # of the window
_MOST_ELONGATION = 20  # of a bowl that is drawn with one scale on both axes
_STEPS_OF_A_DIVERGED_RUN = 4  # only its first steps are drawn


class _Landscape:
    """J over the last two parameters. With two features and an intercept, θ₀ is held at its optimum."""

    def __init__(self, X: Any, y: Any, results: Sequence[Result], sample_weight: Any, offset: Any) -> None:
        if not results:
            raise ValueError("pass at least one result, from gradient_descent(..., record_path=True)")
        refuse_encoded(results)
        self.best = best = min(results, key=lambda result: result.cost)
        if best.theta.ndim > 1 or best.theta.size < 2 or best.coef.size > 2:
            raise ValueError(
                f"a landscape needs one feature and an intercept, or two features, but θ has shape {best.theta.shape}: "
                "fit a model to fewer columns, or use plot.cost"
            )
        if len({(run.loss, run.l1, run.l2, run.fit_intercept, run.theta.shape) for run in results}) > 1:
            raise ValueError(
                "the results must share their features, loss, penalties and fit_intercept: plot them apart"
            )
        if best.had_offset and offset is None:
            raise ValueError("the runs had an offset: pass the same one as offset=")
        self.data = load(X, y, best.loss, sample_weight, offset)
        if self.data.shape[1] != best.coef.size:
            raise ValueError(f"X has {self.data.shape[1]} features, but the results were fitted with {best.coef.size}")
        self.names = ["θ₀ (intercept)", "θ₁", "θ₂"][best.coef.size - 1 :][:2]

        self.paths = [_path(result)[:, -2:] for result in results]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # separable data have no optimum to mark
            problem: dict[str, Any] = dict(
                loss=best.loss, l1=best.l1, l2=best.l2, sample_weight=sample_weight, offset=offset
            )
            least = fit(X, y, fit_intercept=best.fit_intercept, progress=False, **problem)
        self.anchor, self.has_optimum = least if least.converged else best, least.converged
        # The bowl is narrower along a feature with larger values. Past some ratio, one scale would show only a line.
        sizes = np.sqrt(self.data.reduce(passes.squares)[-2:] / self.data.targets.total_weight)
        self.has_one_scale = not sizes.all() or sizes.max() <= _MOST_ELONGATION * sizes.min()
        middle, radii = self._window(np.ones(2) if self.has_one_scale else sizes)
        self.grid = np.meshgrid(*np.linspace(middle - radii, middle + radii, _GRID).T)
        points = np.stack(self.grid, axis=-1).reshape(-1, 2)
        self.heights = np.ma.masked_invalid(self.costs(points).reshape(_GRID, _GRID))

    def _window(self, units: Array) -> tuple[Array, Array]:
        """Its centre and half its sides, which are in a fixed ratio in these units. It goes some way past the end."""
        end = (self.anchor.theta if self.anchor.status != "diverged" else self.paths[0][0])[-2:]
        seen = np.vstack([*self.paths, end])
        if all(len(path) == 1 for path in self.paths):  # show the ground that a descent from 0 would cover
            seen = np.vstack([seen, np.zeros(2)])
        low, high = seen.min(axis=0), seen.max(axis=0)
        low, high = np.minimum(low, (3 * end - high) / 2), np.maximum(high, (3 * end - low) / 2)
        radius = 1.15 * ((high - low) / 2 * units / _SIDES).max()
        return (low + high) / 2, (radius if radius > 1e-9 * math.sqrt(abs(self.anchor.cost)) else 1.0) * _SIDES / units

    def costs(self, points: Array) -> Array:
        thetas = np.tile(np.r_[self.anchor.intercept, self.anchor.coef], (len(points), 1))
        thetas[:, -2:] = points
        losses = np.array([self.data.reduce(passes.evaluate, theta[None])[0] for theta in thetas])
        penalties = self.best.l2 / 2 * np.square(thetas[:, 1:]) + self.best.l1 * abs(thetas[:, 1:])
        return (losses + penalties.sum(axis=1)) / self.data.targets.total_weight

    def draw_contours(self, ax: Any) -> None:
        # Quadratic spacing, so that a quadratic cost has evenly spaced contours.
        low, high = self.heights.min(), self.heights.max()
        levels = low + ((high - low) or 1.0) * np.linspace(0, 1, _LEVELS + 1) ** 2
        greys = plt.get_cmap("Greys")(np.linspace(0, 0.45, _LEVELS))
        filled = ax.contourf(*self.grid, self.heights, levels=levels, colors=greys)
        ax.contour(*self.grid, self.heights, levels=levels[1:], colors="#888888", linewidths=0.4)
        ax.figure.colorbar(filled, ax=ax, label="cost J(θ)", format="%.3g")
        ax.set(xlabel=self.names[0], ylabel=self.names[1], xlim=self.grid[0][0, [0, -1]], ylim=self.grid[1][[0, -1], 0])
        if self.has_one_scale:  # so that a plain step crosses its contour at a right angle
            ax.set_aspect("equal")
        else:
            ax.set_title("the axes have different scales", loc="right", fontsize="small", color=GREY)
        if self.has_optimum:
            ax.scatter(*self.anchor.theta[-2:], s=130, marker="+", color="black", label="optimum", zorder=3)


def _path(result: Result) -> Array:
    if result.path is not None:
        return result.path[: _STEPS_OF_A_DIVERGED_RUN + 1] if result.status == "diverged" else result.path
    if result.learning_rate is None:  # `fit` and `normal_equation` have only their answer to show
        return result.theta[None]
    raise ValueError("this result has no path: run gradient_descent again with record_path=True")


def contour(
    X: Any,
    y: Any,
    *results: Result,
    ax: Any = None,
    labels: Sequence[str] | None = None,
    sample_weight: Any = None,
    offset: Any = None,
) -> Any:
    """The cost's contours, its optimum and each run's path. Pass the `sample_weight` and `offset` of the runs."""
    runs = list(styled(results, labels))
    landscape, ax = _Landscape(X, y, results, sample_weight, offset), axes(ax)
    landscape.draw_contours(ax)
    for path, (_, style) in zip(landscape.paths, runs, strict=True):
        marker, size = ("o", 3) if len(path) > 1 else ("*", 12)
        ax.plot(*path.T, marker=marker, markersize=size, linewidth=1.2, **style)
    ax.legend()
    return ax


def surface(
    X: Any,
    y: Any,
    *results: Result,
    ax: Any = None,
    labels: Sequence[str] | None = None,
    sample_weight: Any = None,
    offset: Any = None,
) -> Any:
    """The cost as a surface in three dimensions, with each run's path on it. An `ax` must have `projection="3d"`."""
    runs = list(styled(results, labels))
    if ax is not None and ax.name != "3d":
        raise ValueError("surface needs 3D axes: make them with figure.add_subplot(projection='3d')")
    landscape, ax = _Landscape(X, y, results, sample_weight, offset), axes(ax, projection="3d")
    ax.computed_zorder = False  # the paths lie in the surface, and would flicker in and out of it
    ax.plot_surface(*landscape.grid, landscape.heights, cmap="cividis", alpha=0.35, linewidth=0)
    for path, (_, style) in zip(landscape.paths, runs, strict=True):
        ax.plot(*path.T, landscape.costs(path), marker="o", markersize=2.5, linewidth=1.2, **style)
    ax.set(xlabel=landscape.names[0], ylabel=landscape.names[1], zlabel="cost J(θ)")
    ax.view_init(elev=38, azim=-55)
    ax.set_box_aspect(None, zoom=0.9)
    ax.legend()
    return ax


def animate(X: Any, y: Any, result: Result, *, frames: int = 60, sample_weight: Any = None, offset: Any = None) -> Any:
    """A Matplotlib animation of the line moving over the data, beside θ walking down the contours."""
    from matplotlib.animation import FuncAnimation

    frames, (_, style) = options.integer("frames", frames, least=1), next(styled([result], None))
    if result.path is None or result.theta.shape != (2,) or not result.fit_intercept:
        raise ValueError("animate needs a run on one feature, with an intercept and record_path=True")
    landscape = _Landscape(X, y, [result], sample_weight, offset)
    (features, y, names), path = read_points(X, y), landscape.paths[0]
    figure, (left, right) = plt.subplots(1, 2, figsize=(9.6, 3.8), layout="constrained")
    scatter(left, features, y, names)
    landscape.draw_contours(right)
    x = np.linspace(features.min(), features.max(), 100)
    start = Predictor(path[0, 1:], path[0, 0], result.loss)(x)
    left.set_ylim(padded(min(y.min(), start.min()), max(y.max(), start.max()), 0.08))
    (fitted,) = left.plot(x, start, color=style["color"])
    (trail,) = right.plot([], [], "o-", markersize=3, color=style["color"])
    (here,) = right.plot([], [], "o", color=COLOURS[1])
    # Most of the movement comes early, so the frames start one update apart and then spread out.
    count = min(frames, len(path))
    updates = np.arange(count) + np.round((len(path) - count) * np.linspace(1, 0, count)[::-1] ** 3).astype(int)

    def draw(update: int) -> tuple[Any, ...]:
        fitted.set_ydata(Predictor(path[update, 1:], path[update, 0], result.loss)(x))
        trail.set_data(*path[: update + 1].T)
        here.set_data(*path[update : update + 1].T)
        left.set_title(f"update {update}")
        return fitted, trail, here

    return FuncAnimation(figure, draw, frames=updates.tolist(), interval=120)

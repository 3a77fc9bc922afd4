"""How each variant's time for an iteration grows as one thing about the problem changes."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from fastgd._kernels import threads
from fastgd._profiling.timing import best_seconds, seconds_per_iteration, with_compile_seconds
from fastgd._solvers.descent import gradient_descent
from fastgd.datasets import make_problem

SWEEPS = ("samples", "features", "threads", "order", "dtype")
_ITERATIONS = 2
# A point takes about this many evaluations, and may use this multiple of an even share of the budget.
_EVALUATIONS_A_POINT, _GREED = 14, 4
_FITTED_POINTS = 3


@dataclass(frozen=True)
class Setting:
    samples: int = 100_000
    features: int = 20
    threads: int | None = None
    order: Any = "C"
    dtype: str = "float64"

    def work(self, variant: str) -> int:
        """Roughly, the multiplications in an iteration."""
        return self.samples * (self.features + 8) * (self.features + 2 if variant in ("naive", "refactored") else 1)


def _settings(sweep: str) -> list[Setting]:
    most = threads.available()
    values: dict[str, Sequence[Any]] = {
        "samples": [4000 * 4**power for power in range(5)],
        "features": [8 * 2**power for power in range(7)],
        "threads": sorted({min(2**power, most) for power in range(most.bit_length() + 1)}),
        "order": "CF",
        "dtype": ["float64", "float32"],
    }
    base = Setting(samples=8000 if sweep == "features" else 100_000, threads=most)
    return [replace(base, **{sweep: value}) for value in values[sweep]]


def count_points(sweeps: Sequence[str], variants: Sequence[str]) -> int:
    return sum(len(_settings(sweep)) for sweep in sweeps) * len(variants)


def profile(
    sweeps: Sequence[str], variants: Sequence[str], loss: str, budget: float, tick: Callable[[str], None]
) -> dict[str, Any]:
    """Time every point that the budget, which excludes compiling, allows. The others get a time of None."""
    points, left = [], count_points(sweeps, variants)
    pace = dict.fromkeys(variants, 5e-10)  # seconds for a unit of work, as last seen
    for sweep in sweeps:
        for setting in _settings(sweep):
            data = functools.cache(functools.partial(_problem, setting, loss))
            for variant in variants:
                each = None
                if pace[variant] * setting.work(variant) * _EVALUATIONS_A_POINT < budget * min(1.0, _GREED / left):
                    began = time.perf_counter()
                    each, compiling = with_compile_seconds(functools.partial(_time, *data(), variant, loss, setting))
                    budget -= time.perf_counter() - began - compiling
                    pace[variant] = each / setting.work(variant)
                points.append({"sweep": sweep, "variant": variant, **asdict(setting), "seconds_per_iter": each})
                left -= 1
                tick(sweep)
    sizes = [sweep for sweep in sweeps if sweep in ("samples", "features")]
    exponents = {variant: {sweep: growth_exponent(points, sweep, variant) for sweep in sizes} for variant in variants}
    return {"loss": loss, "points": points, "exponents": exponents}


def _problem(setting: Setting, loss: str) -> tuple[Any, Any]:
    return make_problem(setting.samples, setting.features, loss=loss, dtype=setting.dtype, order=setting.order)


def _time(X: Any, y: Any, variant: str, loss: str, setting: Setting) -> float:
    steps: dict[str, Any] = dict(learning_rate=1e-3, grad_tol=0, progress=False, n_threads=setting.threads)
    run = functools.partial(gradient_descent, X, y, variant=variant, loss=loss, **steps)
    run(max_iter=0)
    return seconds_per_iteration(run, _ITERATIONS, best_seconds(lambda: run(max_iter=_ITERATIONS), 0.05, 2))[0]


def curve(points: Sequence[dict[str, Any]], sweep: str, variant: str) -> list[tuple[Any, float]]:
    """(the swept value, the time) for each point that was measured."""
    chosen = (point for point in points if (point["sweep"], point["variant"]) == (sweep, variant))
    return [(point[sweep], point["seconds_per_iter"]) for point in chosen if point["seconds_per_iter"]]


def growth_exponent(points: Sequence[dict[str, Any]], sweep: str, variant: str) -> float | None:
    """The k in time ∝ sizeᵏ, from the largest sizes measured, where fixed costs matter least."""
    largest = curve(points, sweep, variant)[-_FITTED_POINTS:]
    return (
        float(np.polyfit(np.log(largest)[:, 0], np.log(largest)[:, 1], 1)[0])
        if len(largest) == _FITTED_POINTS
        else None
    )

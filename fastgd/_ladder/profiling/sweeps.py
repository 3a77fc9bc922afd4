"""How each variant's time for an iteration grows as one thing about the problem changes."""

import contextlib
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numba.core import event

from fastgd._jit import threads
from fastgd._ladder.profiling.check_loop import LoopChecker
from fastgd._ladder.profiling.contenders import Function, Rung
from fastgd._ladder.profiling.timing import Contender, Timings, time_rounds
from fastgd._ladder.variants import VARIANTS
from fastgd.datasets import make_problem

SWEEPS = ("samples", "features", "threads", "order", "dtype")
_ITERATIONS, _RATE = 2, 1e-3  # steps and learning rate of each timed run
_FITTED_POINTS = 3  # sizes used to fit a growth exponent
# Cost model for one point: runs (with a margin), fixed waits, and data generation per element of X.
_RUNS_PER_POINT, _SECONDS_PER_POINT, _SECONDS_PER_ELEMENT = 6, 0.1, 4e-8
_DEFAULT_UNIT_COST = 1e-9  # seconds for a unit of work, until a rung has been timed
_MOSTLY_OVERHEAD_SECONDS = 5e-4  # a shorter run is too brief to estimate a loop's speed

# From counting an iteration's operations: m·n² in the triple loops, n² in `gram`, and m·n in the others.
_EXPONENTS = {
    "samples": dict.fromkeys(VARIANTS, 1) | {"gram": 0},
    "features": dict.fromkeys(VARIANTS, 1) | {"naive": 2, "refactored": 2, "gram": 2},
}

Entries = Sequence[tuple[str, Function | None]]


@dataclass(frozen=True)
class Setting:
    samples: int = 100_000
    features: int = 20
    threads: int | None = None
    order: Any = "C"
    dtype: str = "float64"

    def work(self, triple_loop: bool) -> int:
        """Roughly, the multiplications in a run."""
        return (_ITERATIONS + 1) * self.samples * (self.features + 8) * (self.features + 2 if triple_loop else 1)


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


def count_settings(sweeps: Sequence[str]) -> int:
    return sum(len(_settings(sweep)) for sweep in sweeps)


def profile(
    sweeps: Sequence[str], entries: Entries, loss: str, budget: float, tick: Callable[[str], None]
) -> dict[str, Any]:
    """Time every point that the budget, which excludes compiling, allows. The others get a time of None.

    Each sweep has an equal share of what is left, so the first cannot starve the last. The small sweeps go first, and
    leave their unused time to the size sweeps, which can use any amount.
    """
    points: dict[str, list[dict[str, Any]]] = {sweep: [] for sweep in sweeps}
    busy_flags: list[bool] = []
    with _clock_without_compiling() as clock:
        unit_costs = {
            name: _calibrate(name, function, loss) if function else _DEFAULT_UNIT_COST for name, function in entries
        }
        for done, sweep in enumerate(sorted(points, key=lambda sweep: sweep in ("samples", "features"))):
            deadline = clock() + (budget - clock()) / (len(points) - done)
            unit_cost, settings = dict(unit_costs), _settings(sweep)
            for setting, left in zip(settings, range(len(settings), 0, -1), strict=True):
                # Sizes rise steeply, so an even share would go unused. The other sweeps' settings cost alike.
                allowance = (deadline - clock()) / (min(left, 2) if sweep in ("samples", "features") else left)
                work = {name: setting.work(bool(f) or name in ("naive", "refactored")) for name, f in entries}
                chosen = _affordable({name: unit_cost[name] * work[name] for name in work}, setting, allowance)
                figures = {name: dict.fromkeys(("seconds_per_iter", "spread")) for name in work}
                if chosen:
                    timed = _time([(name, dict(entries)[name]) for name in chosen], setting, loss)
                    busy_flags.append(timed.busy)
                    for name, run, spread in zip(chosen, timed.runs, timed.spreads, strict=True):
                        figures[name] = dict(seconds_per_iter=run.seconds_per_iter, spread=spread)
                        unit_cost[name] = run.seconds / work[name]
                points[sweep] += [dict(sweep=sweep, variant=name, **asdict(setting), **figures[name]) for name in work]
                tick(sweep)
    flat = [point for sweep in points.values() for point in sweep]
    sizes = [sweep for sweep in sweeps if sweep in ("samples", "features")]
    exponents = {name: {sweep: growth_exponent(flat, sweep, name) for sweep in sizes} for name, _ in entries}
    expected = {name: {sweep: _EXPONENTS[sweep][name] for sweep in sizes} for name, function in entries if not function}
    busy = 4 * sum(busy_flags) > len(busy_flags)
    return {"loss": loss, "points": flat, "exponents": exponents, "expected_exponents": expected, "busy": busy}


@contextlib.contextmanager
def _clock_without_compiling() -> Iterator[Callable[[], float]]:
    began, compiling = time.perf_counter(), event.TimingListener()
    with event.install_listener("numba:compiler_lock", compiling):
        yield lambda: time.perf_counter() - began - (compiling.duration if compiling.done else 0.0)


def _affordable(run_seconds: dict[str, float], setting: Setting, allowance: float) -> list[str]:
    """As many contenders as fit the allowance, the quickest first."""
    names = sorted(run_seconds, key=run_seconds.__getitem__)
    costs = np.cumsum([_SECONDS_PER_POINT + _RUNS_PER_POINT * run_seconds[name] for name in names])
    return names[: np.count_nonzero(costs + _SECONDS_PER_ELEMENT * setting.samples * setting.features < allowance)]


def _problem(setting: Setting, loss: str) -> tuple[Any, Any, dict[str, Any]]:
    X, y = make_problem(setting.samples, setting.features, loss=loss, dtype=setting.dtype, order=setting.order)
    return X, y, dict(loss=loss, learning_rate=_RATE, n_threads=setting.threads)


def _calibrate(name: str, function: Function, loss: str) -> float:
    """Check a user's loop, and return its seconds per unit of work. Starts small enough for plain Python."""
    for setting in (Setting(samples=400, features=4), Setting(samples=4000)):
        X, y, steps = _problem(setting, loss)
        checker = LoopChecker(X, y, steps | {"learning_rate": 0.1}, _ITERATIONS)
        loop = checker.wrap(name, function)
        problem = checker.find_mismatch(loop, loop.descend(_ITERATIONS))
        seconds = loop.time_run(_ITERATIONS).seconds
        if seconds > _MOSTLY_OVERHEAD_SECONDS:
            break
    if problem:
        warnings.warn(problem, stacklevel=2)
    return seconds / setting.work(triple_loop=True)


def _time(entries: Entries, setting: Setting, loss: str) -> Timings:
    X, y, steps = _problem(setting, loss)
    checker = LoopChecker(X, y, steps, 0) if any(function for _, function in entries) else None
    contenders: list[Contender] = [
        checker.wrap(name, function) if checker and function else Rung(name, X, y, steps) for name, function in entries
    ]
    for contender in contenders:
        contender.descend(1)  # compiles
    return time_rounds(contenders, _ITERATIONS, threads.count_for(X.size, setting.threads), 0.0, None)


def held_fixed(points: Sequence[dict[str, Any]], sweep: str) -> list[str]:
    """In words, what the sweep does not change."""
    point = next(point for point in points if point["sweep"] == sweep)
    words = dict(samples="{:,} samples", features="{} features", threads="{} thread" + "s" * (point["threads"] > 1))
    words.update(order="{} order", dtype="{}")
    return [text.format(point[name]) for name, text in words.items() if name != sweep]


def curve(points: Sequence[dict[str, Any]], sweep: str, variant: str) -> list[tuple[Any, float]]:
    """(the swept value, the time) for each point that was measured."""
    chosen = (point for point in points if (point["sweep"], point["variant"]) == (sweep, variant))
    return [(point[sweep], point["seconds_per_iter"]) for point in chosen if point["seconds_per_iter"]]


def growth_exponent(points: Sequence[dict[str, Any]], sweep: str, variant: str) -> float | None:
    """The k in time ∝ sizeᵏ, from the largest sizes measured, where fixed costs matter least."""
    largest = curve(points, sweep, variant)[-_FITTED_POINTS:]
    if len(largest) < _FITTED_POINTS:
        return None
    log_sizes, log_times = np.log(largest).T
    return float(np.polyfit(log_sizes, log_times, 1)[0])

"""Checks a user's loop against `blocked`, and diagnoses common mistakes when they disagree."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from fastgd._base.types import Array
from fastgd._checks import options
from fastgd._data import Dataset, Rows
from fastgd._ladder.descent import cost_and_gradient
from fastgd._ladder.profiling.contenders import Function, Loop, Rung
from fastgd._ladder.profiling.races import find_race

_AGREEMENT = {8: 1e-6, 4: 1e-3}  # tolerance on θ, relative to its largest entry, by X's itemsize
# A wrong loop may still converge to the optimum, so it is also checked after these steps, at 1/10 of the tolerance.
_FIRST_STEPS, _FIRST_STRICTNESS = (1, 2), 10
_OBJECTIVE = ("loss", "l2", "sample_weight", "offset", "n_threads")

_RACE_REMEDY = "split the samples into chunks, give each chunk an array of sums, and add those up after the prange"

Step = Callable[[Array], Array]


def deviation(theta: Array, reference: Array) -> float:
    return float(np.nan_to_num(abs(theta - reference), nan=np.inf, posinf=np.inf).max())


def agree(theta: Array, reference: Array, itemsize: int, strictness: float = 1) -> bool:
    return deviation(theta, reference) <= _AGREEMENT[itemsize] / strictness * float(abs(reference).max()) + 1e-12


def dense_arrays(data: Dataset) -> tuple[Array, Array] | None:
    """X and y as the rungs read them, if X is one array in memory."""
    if not (isinstance(data, Rows) and isinstance(data.matrix.operand, np.ndarray)):
        return None
    data.refuse_non_finite()  # while the columns have their names
    return data.matrix.operand, data.y


def refuse_unless_plain(data: Dataset, settings: dict[str, Any]) -> None:
    if dense_arrays(data) is None:
        raise ValueError("a function in variants needs X dense, numeric and in memory: pass a NumPy array")
    unsupported = {
        "momentum": options.real("momentum", settings.get("momentum", 0)),
        "batch_size": settings.get("batch_size") is not None,
        "callback": settings.get("callback") is not None,
        "feature_scaling=True": options.flag_or_auto("feature_scaling", settings.get("feature_scaling", False)),
        "fit_intercept=False": not options.flag("fit_intercept", settings.get("fit_intercept", True)),
    }
    if given := [name for name, present in unsupported.items() if present]:
        raise ValueError(
            f"a function in variants takes plain, unscaled steps with a θ₀: leave out {given[0]}, or the function"
        )


class LoopChecker:
    """The plain descent that every row must take when a user's loop is among them."""

    def __init__(self, X: Array, y: Array, settings: dict[str, Any], iterations: int) -> None:
        self.X, self.y, self.settings = X, y, settings | {"feature_scaling": False}
        if options.is_auto("learning_rate", settings.get("learning_rate", "auto"), "a positive number"):
            # The last rate of an automatic run has had all the halvings that it needs.
            self.settings["learning_rate"] = self._run(iterations).learning_rate
        run = self._run(iterations)
        self.rate, self.path, self.iterations = run.learning_rate, run.path, run.n_iter

    def _run(self, iterations: int) -> Any:
        return Rung("blocked", self.X, self.y, self.settings).run(max_iter=iterations, record_path=True)

    def wrap(self, name: str, function: Function) -> Loop:
        return Loop(name, function, self.X, self.y, self.path[0], self.rate, self.settings.get("n_threads"))

    def find_mismatch(self, loop: Loop, final: Array) -> str | None:
        """What is wrong with a loop that ended at `final`, if anything."""
        if place := find_race(loop.function):
            return f"{loop.name} has a data race {place}; {_RACE_REMEDY}"
        for steps in sorted({min(steps, self.iterations) for steps in (*_FIRST_STEPS, self.iterations)}):
            theta = final if steps == self.iterations else loop.descend(steps)
            strictness = _FIRST_STRICTNESS if steps in _FIRST_STEPS else 1
            if not agree(theta, self.path[steps], self.X.itemsize, strictness):
                distance = deviation(theta, self.path[steps])
                found = f"is {distance:.1e} away from blocked" if distance < np.inf else "is not finite"
                is_race = agree(loop.descend(steps, n_threads=1), self.path[steps], self.X.itemsize, strictness)
                cause = f"it has a data race, as it is right on one thread; {_RACE_REMEDY}" if is_race else None
                cause = cause or self._diagnose(theta, steps)
                return f"{loop.name} {found} after {steps} step{'s' * (steps > 1)}: {cause}"
        return None

    def _diagnose(self, theta: Array, steps: int) -> str:
        """Replay the descent with each common mistake, and name the one that reproduces `theta`."""
        ends = [(mistake, self._replay(step, steps)) for mistake, step in self._mistakes()]
        nearest, end = min(ends, key=lambda pair: deviation(theta, pair[1]))
        if np.isfinite(end).all() and agree(theta, end, self.X.itemsize, _FIRST_STRICTNESS):
            return nearest
        unseen = [name for name in ("sample_weight", "offset") if self.settings.get(name) is not None]
        unseen += [name for name, usual in (("l2", 0), ("loss", "squared")) if self.settings.get(name, usual) != usual]
        reminder = f"; the function is not passed {' or '.join(unseen)}, so must apply the same itself"
        return f"none of the usual slips gives its answer{reminder * bool(unseen)}"

    def _mistakes(self) -> Iterator[tuple[str, Step]]:
        objective: dict[str, Any] = {name: self.settings[name] for name in _OBJECTIVE if name in self.settings}
        places = np.arange(self.path.shape[-1])

        def step(theta: Array, moving: Any = True, scale: float = 1.0) -> Array:
            if not np.isfinite(theta).all():
                return theta
            return theta - scale * self.rate * moving * cost_and_gradient(theta, self.X, self.y, **objective)[1]

        def without_zeroing(share: Any) -> Step:
            """This share of each step stays in the sums, and so is taken again."""
            last = np.zeros(self.path[0].shape)

            def stale_step(theta: Array) -> Array:
                last[:] = step(theta) - theta + share * last
                return theta + last

            return stale_step

        # What is left over has been divided in place by m, or multiplied by α too, or neither.
        for share in (1.0, 1 / len(self.y), self.rate / len(self.y)):
            for stale in (True, places > 0, places == 0):
                unzeroed = "its gradient is not zeroed between steps; start every sum from 0 in each iteration"
                yield unzeroed, without_zeroing(share * stale)

        doubled = partial(step, scale=2)
        in_turn = "take every derivative at the same θ, and only then move the parameters"
        others: dict[str, Step] = {
            f"its update is not simultaneous, as each parameter moves before the next one's derivative; {in_turn}": (
                lambda theta: reduce(step, (places == j for j in places), theta)
            ),
            f"its update is not simultaneous, as θ₀ moves before the other derivatives are taken; {in_turn}": (
                lambda theta: step(step(theta, places == 0), places > 0)
            ),
            f"its update is not simultaneous, as the others move before θ₀'s derivative is taken; {in_turn}": (
                lambda theta: step(step(theta, places > 0), places == 0)
            ),
            "it is missing the 1/m; divide each sum by the number of samples": partial(step, scale=len(self.y)),
            "its θ₀ never moves; the intercept's derivative is the mean error, with no feature to multiply by": (
                partial(step, moving=places > 0)
            ),
            "its sign is flipped; the error is h(x) − y, and the step is subtracted": partial(step, scale=-1),
            "its steps are twice too long; the cost is half the mean squared error, so the 2 cancels": doubled,
        }
        yield from others.items()

    @np.errstate(all="ignore")
    def _replay(self, step: Step, steps: int) -> Array:
        theta = self.path[0]
        for _ in range(steps):
            theta = step(theta)
        return theta

"""Drives a compiled descent from Python, in slices short enough for Ctrl-C, the callback and the progress bar."""

import time
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, passes
from fastgd._jit.structs import words
from fastgd._ladder.learning_rate import Scaling
from fastgd._ladder.rungs import minibatch, step
from fastgd._ladder.rungs.step import GRADIENT, INVERSE_SCALE, MEAN, THETA, TRIAL, VECTORS, Run
from fastgd._ladder.variants import Engine
from fastgd._results.progress import Monitor

_SLICE_SECONDS = 0.1  # target time for one call into compiled code
_FIRST_SLICE_ELEMENTS = 1 << 24  # elements of X read in the first slice, before the speed is known
_MAX_SLICE = 1 << 16  # evaluations in a slice
_MAX_PATH_SLICE_VALUES = 1 << 22  # values of θ recorded in a slice


class Stepping(NamedTuple):
    """What a run spent on evaluating the cost and its gradient, apart from its setup."""

    seconds: float
    passes: int
    evaluations: int


# Each run appends to the list that `compare` puts here. Timing two runs and subtracting would be mostly noise.
STEPPING_LOG: ContextVar[list[Stepping] | None] = ContextVar("stepping_log", default=None)


class Descent:
    """A run in progress. `state` is its `step.STATE`, whose settings the caller passes as `rules`."""

    def __init__(self, data: Dataset, engine: Engine, start: Array, scaling: Scaling, **rules: Any) -> None:
        self.data, self.engine = data, engine
        states = np.zeros(1, step.STATE)
        self.state = states[0]
        rules.update(step=step.STEP.address, total_weight=data.targets.total_weight, iteration=-1)
        for name, value in rules.items():
            self.state[name] = value
        vectors = np.zeros((len(VECTORS), *start.shape))
        vectors[THETA], vectors[TRIAL], vectors[MEAN], vectors[INVERSE_SCALE] = start, start, *scaling
        self.run = Run(states, vectors, np.zeros((0, 0)))
        self.theta, self.trial, self.gradient = vectors[THETA], vectors[TRIAL], vectors[GRADIENT]
        self.costs: list[Array] = []
        self.path: list[Array] = []
        self.evaluations = 0

    @property
    def status(self) -> str:
        return step.STATUSES[self.state["status"]]

    def advance(self, evaluations: int, record_path: bool = False) -> None:
        """Evaluate up to this many trial points."""
        history = np.empty((evaluations, 1 + record_path * self.theta.size))
        self.state["evaluations_left"], self.state["recorded"] = evaluations, 0
        self.engine.descend(self.trial, self.gradient, self.run._replace(history=history))
        used = evaluations - int(self.state["evaluations_left"])
        self.evaluations += used
        self.data.counter.passes += self.engine.passes * used
        recorded = history[: self.state["recorded"]]
        self.costs.append(recorded[:, 0])
        self.path.append(recorded[:, 1:].reshape(-1, *self.theta.shape))

        if self.status == "overflowed" and self.state["iteration"] < 0:
            self.data.reduce(_refuse_non_finite)
        if self.engine.loss is not None:
            self.data.family.raise_fault(self.engine.loss)

    def finish(self, monitor: Monitor, record_path: bool, epochs: "Epochs | None") -> str:
        """Run to the end, and return the status."""
        began, passes = time.perf_counter(), self.data.counter.passes
        status = self._run_in_slices(monitor, record_path, epochs)
        self._log(began, passes)
        return status

    def evaluate(self) -> None:
        """Only at the start."""
        began, passes = time.perf_counter(), self.data.counter.passes
        self.advance(1)
        self._log(began, passes)

    def _log(self, began: float, passes: int) -> None:
        if (log := STEPPING_LOG.get()) is not None:
            log.append(Stepping(time.perf_counter() - began, self.data.counter.passes - passes, self.evaluations))

    def _run_in_slices(self, monitor: Monitor, record_path: bool, epochs: "Epochs | None") -> str:
        most = min(_MAX_SLICE, int(self.state["max_iter"]) + 1)
        if record_path:
            most = min(most, _MAX_PATH_SLICE_VALUES // self.theta.size + 1)
        if monitor.callback or epochs or not isinstance(self.data, Rows):
            most = 1
        size = _FIRST_SLICE_ELEMENTS // ((self.data.elements + 16 * self.data.shape[0]) * max(self.engine.passes, 1))
        while self.status == "running":
            size, before, began = max(1, min(size, most)), self.state["iteration"], time.perf_counter()
            if epochs and before >= 0:
                epochs.run_epoch(self, record_path)
            else:
                self.advance(size, record_path)
            size = int(size * min(16.0, _SLICE_SECONDS / (time.perf_counter() - began + 1e-6)))

            iteration, cost = int(self.state["iteration"]), float(self.state["cost"])
            monitor.show(max(iteration, 0), cost, int(self.state["max_iter"]))
            if monitor.callback and iteration > max(before, 0):
                theta = self.data.public_theta(self.theta, bool(self.state["fit_intercept"]))
                if monitor.asks_to_stop(iteration, theta, cost) and self.status in ("running", "max_iter"):
                    return "callback"
        return self.status


def _refuse_non_finite(rows: Rows) -> int:
    rows.refuse_non_finite()
    return 0


class Epochs:
    """Mini-batches: the trial point comes from an epoch of small steps, in place of the one full step."""

    def __init__(self, rows: Rows, batch_size: int, even: bool, generator: np.random.Generator) -> None:
        self.rows, self.batch_size, self.even, self.generator = rows, batch_size, even, generator
        self.loss, (plan, _) = passes.block_loss(rows), passes.blocked_plan(rows, rows.outputs, singly=True)
        self.words = words(passes.pass_data(rows, self.loss)), words(plan)
        self.work = np.zeros((3, plan.block_rows))
        self.velocity = rows.zero_theta()

    def run_epoch(self, descent: Descent, record_path: bool) -> None:
        m, iteration = self.rows.shape[0], descent.state["iteration"]
        path = np.empty((-(-m // self.batch_size) if record_path else 0, *descent.theta.shape))
        descent.trial[:] = descent.theta
        order = self.generator.permutation(m)
        minibatch.epoch(*self.words, descent.run, order, self.batch_size, self.velocity, self.even, self.work, path)
        self.rows.counter.passes += 1
        self.rows.family.raise_fault(self.loss)
        descent.state["has_momentum"] = False  # so that a rejected epoch always halves the rate
        descent.advance(1)
        if descent.state["iteration"] > iteration:
            descent.path.append(path)
        else:
            self.velocity[:] = 0

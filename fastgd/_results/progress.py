"""Progress reporting: the user's callback and the progress bar."""

import functools
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeVar

from fastgd._base.forks import hold_across_forks
from fastgd._base.types import Array
from fastgd._checks import options
from fastgd._results.result import Callback, State

Step = TypeVar("Step")

_BAR_DELAY_SECONDS = 2.0  # delay before progress="auto" shows the bar


@functools.cache
def progress_bar_class() -> Any:
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # no background thread in the user's program

    # The default lock belongs to multiprocessing, and making it would fix the program's start method.
    Bar.set_lock(lock := threading.RLock())
    hold_across_forks(lock)
    return Bar


def is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Monitor:
    """Times a run from its creation. Use it as a context manager, which closes the bar."""

    def __init__(self, callback: Callback | None, progress: Any) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of one argument, or None, not {callback!r}")
        self.callback, self._progress = callback, options.flag_or_auto("progress", progress)
        self._began = time.perf_counter()
        self._bar: Any = None
        self._name = "fastgd"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    @property
    def follows_each_step(self) -> bool:
        return self.callback is not None or self._progress is True

    def show(self, iteration: int, cost: float | None, total: int | None = None) -> None:
        if self._bar is None:
            overdue = self._progress is None and self.seconds > _BAR_DELAY_SECONDS and is_interactive()
            if not (self._progress or overdue):
                return
            self._bar = progress_bar_class()(
                desc=self._name, total=total, initial=iteration, leave=bool(self._progress)
            )
        if cost is not None:
            self._bar.set_postfix_str(f"cost={cost:.6g}", refresh=False)
        self._bar.update(iteration - self._bar.n)

    def stage(self, name: str, steps: Sequence[Step]) -> Iterator[Step]:
        """The steps of some further work, which get a bar of their own."""
        self.__exit__()
        self._bar, self._name = None, f"fastgd: {name}"
        for done, step in enumerate(steps, 1):
            yield step
            self.show(done, None, len(steps))

    def asks_to_stop(self, iteration: int, theta: Array, cost: float) -> bool:
        return self.callback is not None and bool(self.callback(State(iteration, theta, cost)))


class Tally:
    """Counts finished fits onto a monitor's bar."""

    def __init__(self, monitor: Monitor, total: int) -> None:
        self.monitor, self.total, self.done = monitor, total, 0

    def add(self, count: int) -> None:
        self.done += count
        self.monitor.show(self.done, None, self.total)

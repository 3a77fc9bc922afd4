"""What `fit_path` returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from fastgd._base.types import Floats
from fastgd._results.result import Result, Stored

_ROWS_SHOWN = 8  # evenly spaced penalties in the repr, besides the best and the simplest


class Results(Sequence[Result]):
    """A list whose items may be made on first use. On a small table, making them all would take a fifth of the time."""

    def __init__(self) -> None:
        self._items: list[Result | tuple[Callable[[int], Result], int]] = []

    def append(self, result: Result) -> None:
        self._items.append(result)

    def defer(self, count: int, make: Callable[[int], Result]) -> None:
        self._items += [(make, len(self))] * count

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self[k] for k in range(len(self))[index])
        if isinstance(item := self._items[index], tuple):
            make, first = item
            item = self._items[index] = make(range(len(self))[index] - first)
        return item

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self[:],)


@dataclass(frozen=True, eq=False, repr=False)
class PenaltyPath(Stored, Sequence[Result]):
    """A `Result` for each penalty λ, from the strongest to the weakest. It is immutable, and prints as a short table.

    Attributes:
        penalties: the λ.
        theta: every result's θ, stacked.
        cv_cost: (folds, penalties), each fold's weighted mean loss on its test rows; None without `cv`.
        best: the result with the least mean of those.
        simplest: the most penalised result within one standard error of the best.
    """

    __module__ = "fastgd"
    _FORMAT = 1  # the pickle format's version

    _results: Sequence[Result]  # a tuple, once it has been pickled
    penalties: Floats
    cv_cost: Floats | None = None
    format_version: int = _FORMAT

    def __len__(self) -> int:
        return len(self._results)

    @overload
    def __getitem__(self, index: int) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Result, ...]: ...
    def __getitem__(self, index: Any) -> Any:
        return self._results[index]

    @property
    def theta(self) -> Floats:
        return np.stack([result.theta for result in self])

    @property
    def best(self) -> Result:
        return self[self._choices()[0]]

    @property
    def simplest(self) -> Result:
        return self[self._choices()[1]]

    def _choices(self) -> tuple[int, int]:
        if self.cv_cost is None:
            raise ValueError("this path was not cross-validated, so has no best penalty: call fit_path with cv=5")
        means, folds = self.cv_cost.mean(axis=0), len(self.cv_cost)
        best = int(means.argmin())
        error = self.cv_cost[:, best].std(ddof=1) / np.sqrt(folds) if folds > 1 else 0.0
        return best, int((means <= means[best] + error).argmax())

    def __repr__(self) -> str:
        marks = {} if self.cv_cost is None else dict(zip(self._choices()[::-1], ("simplest", "best"), strict=True))
        lines = [f"{'':>5}{'penalty':>12}{'non-zero':>10}{'cost':>13}{'cv cost' * bool(marks):>13}  status"]
        for k in sorted({*np.linspace(0, len(self) - 1, _ROWS_SHOWN).round().astype(int).tolist(), *marks}):
            result, held_out = self[k], "" if self.cv_cost is None else f"{self.cv_cost[:, k].mean():.6g}"
            figures = f"{self.penalties[k]:>12.4g}{np.count_nonzero(result.coef):>10}{result.cost:>13.6g}{held_out:>13}"
            lines.append(f"{k:>5}{figures}  {result.status}{f'  ← {marks[k]}' if k in marks else ''}")
        return "\n".join([f"PenaltyPath of {len(self)} penalties", *lines])

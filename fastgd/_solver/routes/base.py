"""What a route is."""

import abc
from collections.abc import Iterable
from typing import NamedTuple

from fastgd._base.types import Array
from fastgd._penalties import Penalty
from fastgd._solver.objective import Objective
from fastgd._solver.search.loop import Search


class Optima(NamedTuple):
    """A row for each of some penalties."""

    theta: Array
    starting_costs: Array
    costs: Array
    is_proven: Array


class Route(abc.ABC):
    """A way to finish a search. It keeps what it has prepared, so a second run, under another penalty, is cheaper."""

    @abc.abstractmethod
    def run(self, search: Search) -> str:
        """Start the search if it has no point yet, take it as far as it will go, and return the status."""

    def run_all(self, objective: Objective, penalties: Iterable[Penalty], tol: float) -> Optima | None:
        """One step to each optimum, if this route has a quicker way to them all than a search for each."""
        return None

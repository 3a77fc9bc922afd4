"""What a route is."""

import abc

from fastgd._optimum.search import Search


class Route(abc.ABC):
    """A way to finish a search. It keeps what it has prepared, so a second run, under another penalty, is cheaper."""

    @abc.abstractmethod
    def run(self, search: Search) -> str:
        """Start the search if it has no point yet, take it as far as it will go, and return the status."""

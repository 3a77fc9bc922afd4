"""Recognises X and y that were persisted one by one after a shuffle, and so each have an order of their own.

Persisting discards the graph. What remains is the index, the names of the last tasks, and a cluster's record.
"""

import itertools
import re
from typing import Any

import dask
from dask.base import get_scheduler
from dask.delayed import Delayed

from fastgd._checks import kinds

# The fused tasks that follow a shuffle. A name of more than four steps keeps only the first and the last.
_MERGE = re.compile("getitem-getitem-blockwisemerge")
_MAYBE_MERGE = re.compile("getitem-(getitem-blockwisemerge|fused)")
_SET_INDEX = re.compile("getitem-operation-(getitem-)?sort_index")


def refuse_persisted_apart(values: dict[str, Any]) -> None:
    for (name, first), (other, second) in itertools.pairwise(values.items()):
        shuffles = _separate_shuffles(first, second)
        if any(is_join for _, is_join in shuffles) or _frames_differ_in_order(first, second, is_apart=bool(shuffles)):
            raise ValueError(
                f"{name} and {other} were persisted one by one after a merge or a shuffle, which Dask leaves in no "
                "fixed order, so their rows do not pair: persist the frame whole, and then take its columns"
            )


def _frames_differ_in_order(*frames: Any, is_apart: bool) -> bool:
    if not all(map(kinds.is_dask_frame, frames)) or frames[0].npartitions != frames[1].npartitions:
        return False
    from dask.dataframe.dask_expr.io import FromGraph

    first, second = ({step.operand("keys")[0][0] for step in each.expr.find_operations(FromGraph)} for each in frames)
    own = first - second, second - first
    if not all(own):
        return False
    if all(any(map(_MAYBE_MERGE.match, names)) for names in own) and any(map(_MERGE.match, first ^ second)):
        return not frames[0].known_divisions  # which a join on sorted indexes has, and needs no shuffle
    is_sorted = all(any(_SET_INDEX.match(n) or (is_apart and "sort_index" in n) for n in names) for names in own)
    pairs = zip(*(each.index.to_delayed() for each in frames), strict=True)
    return any(dask.compute(*(dask.delayed(_is_reordered)(*pair, is_sorted) for pair in pairs)))


def _is_reordered(first: Any, second: Any, is_sorted: bool) -> bool:
    """Whether two indexes have the same labels in different orders, or ties that a sort left in any order."""
    if first.equals(second):
        return is_sorted and not first.is_unique
    return len(first) == len(second) and bool(first.isin(second).all() and second.isin(first).all())


def _separate_shuffles(*values: Any) -> set[tuple[str, bool]]:
    """On a cluster, the last shuffles behind one value and not the other, and whether each is a join."""
    client = getattr(get_scheduler(cls=Delayed), "__self__", None)
    if not kinds.is_instance(client, "distributed", "Client"):
        return set()
    from distributed import futures_of, wait

    # Nested, so that the scheduler need not import fastgd.
    def last_shuffles(keys: set[Any], dask_scheduler: Any) -> set[Any]:
        tasks, seen = {dask_scheduler.tasks[key] for key in keys}, set()
        while tasks:
            seen |= tasks
            tasks = {each for task in tasks if "shuffle-barrier" not in task.key for each in task.dependencies} - seen
        barriers = (task for task in seen if "shuffle-barrier" in task.key)
        return {(task.key, any("hash-join" in each.key[0] for each in task.dependencies)) for task in barriers}

    futures = [futures_of(value) for value in values]
    keys = [{future.key for future in each} for each in futures]
    if keys[0] <= keys[1] or keys[1] <= keys[0]:
        return set()
    wait(futures)
    first, second = (client.run_on_scheduler(last_shuffles, each) for each in keys)  # type: ignore[union-attr]
    return first ^ second if first and second else set()

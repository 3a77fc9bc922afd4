"""Keeps row i of X with row i of y, the weights and the offset.

A merge or a shuffle leaves a partition's rows in the order that its pieces arrive, which changes with each computation,
and Dask's optimiser gives X and y a shuffle each. So values that share a shuffle are computed once, unoptimised, and
kept for all the passes. Values whose order depends on a shuffle that another value lacks are refused.
"""

import functools
import re
import uuid
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask._task_spec import convert_legacy_graph
from dask.base import get_scheduler
from dask.delayed import Delayed
from dask.optimization import cull
from dask.task_spec import Task, TaskRef

from fastgd._checks import kinds
from fastgd._data.dask.persisted import refuse_persisted_apart

# Dask has no public test for a shuffle, so match the names of its tasks.
_UNORDERED = re.compile("diskshuffle|p2pshuffle|hashjoinp2p")
_ORDERED = re.compile("taskshuffle|simpleshuffle")  # repeatable, but the optimiser may rewrite X's and y's differently


def _name(key: Any) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


class _Lazy:
    """A Dask array or frame, as one unoptimised task for each block of whole rows."""

    def __init__(self, value: Any) -> None:
        self.value = value.rechunk({1: -1}) if kinds.is_dask(value) and value.ndim == 2 else value
        self.pieces = self.value.to_delayed(optimize_graph=False)
        self.pieces = list(self.pieces.ravel()) if kinds.is_dask(value) else self.pieces
        self.graph = dict(self.pieces[0].dask)
        # Persisted data keeps the name of the task that made it, but is no task.
        self.names = {_name(key) for key, task in self.graph.items() if isinstance(task, Task | tuple)}
        self.shuffles = set(filter(_UNORDERED.match, self.names))

    def depends_on_order(self, shuffles: set[str]) -> bool:
        """Whether reversing the rows out of these shuffles changes the value. A sort by a unique key hides that."""
        tasks, token = convert_legacy_graph(self.graph), uuid.uuid4().hex

        @functools.cache
        def reversed_key(key: Any) -> Any:
            new = f"fastgd-reversed-{token}", str(key)
            if _name(key) in shuffles:
                tasks[new] = Task(new, _reversed, TaskRef(key))
            elif key in tasks and not _UNORDERED.match(_name(key)):  # a later shuffle forgets the order
                inputs = tuple(tasks[key].dependencies)
                if (changed := tuple(map(reversed_key, inputs))) != inputs:
                    tasks[new] = Task(new, functools.partial(_call, tasks[key], inputs), *map(TaskRef, changed))
            return new if new in tasks else key

        checks = [(f"fastgd-differs-{token}", k) for k in range(len(self.pieces))]
        for check, piece in zip(checks, self.pieces, strict=True):
            tasks[check] = Task(check, _differs, TaskRef(piece.key), TaskRef(reversed_key(piece.key)))
        return any(get_scheduler(cls=Delayed)(cull(tasks, checks)[0], checks))

    def rebuilt(self, pieces: list[Delayed]) -> Any:
        value = self.value
        if kinds.is_dask_frame(value):
            import dask.dataframe as dd

            return dd.from_delayed(pieces, meta=dd.utils.make_meta(value), verify_meta=False)
        blocks = zip(pieces, value.chunks[0], strict=True)
        return da.concatenate([da.from_delayed(piece, (rows, *value.shape[1:]), value.dtype) for piece, rows in blocks])


def _reversed(piece: Any) -> Any:
    return piece.iloc[::-1]


def _call(task: Any, keys: tuple[Any, ...], *inputs: Any) -> Any:
    return task(dict(zip(keys, inputs, strict=True)))


def _differs(first: Any, second: Any) -> bool:
    import pandas as pd

    first, second = (pd.DataFrame(piece).reset_index(drop=True) for piece in (first, second))
    return not first.equals(second)


def _has_an_order(name: str, value: Any) -> bool:
    """False for a number, and for weights or offsets that are all equal."""
    if value is None or np.isscalar(value) or getattr(value, "ndim", None) == 0:
        return False
    return name not in ("sample_weight", "offset") or len(np.unique(np.asarray(value))) > 1


def refuse_unpaired(values: dict[str, Any]) -> dict[str, _Lazy]:
    """Returns the lazy values."""
    lazy = {name: _Lazy(value) for name, value in values.items() if kinds.is_lazy(value) and value.ndim in (1, 2)}
    refuse_persisted_apart({name: each.value for name, each in lazy.items()})
    if any(each.shuffles for each in lazy.values()):
        shuffles = {name: lazy[name].shuffles if name in lazy else set() for name in values}
        shuffles = {name: found for name, found in shuffles.items() if found or _has_an_order(name, values[name])}
        for name, each in lazy.items():
            others = [other for other in shuffles if each.shuffles - shuffles[other]]
            if others and each.depends_on_order(each.shuffles - set.intersection(*shuffles.values())):
                raise ValueError(_unpaired(name, others[0], others[0] in lazy))
    return lazy


def paired(values: dict[str, Any]) -> tuple[Any, ...]:
    """The same values, with their rows in an order that is the same for all, and in every pass."""
    shuffled = {
        name: each
        for name, each in refuse_unpaired(values).items()
        if each.shuffles or (kinds.is_dask_frame(each.value) and any(map(_ORDERED.match, each.names)))
    }
    # Dask assumes that equal keys mean equal data, so without new keys it could return X from an earlier shuffle.
    renamed = dask.delayed(lambda piece: piece, pure=False)
    [kept] = dask.persist([list(map(renamed, each.pieces)) for each in shuffled.values()], optimize_graph=False)
    fixed = {name: each.rebuilt(pieces) for (name, each), pieces in zip(shuffled.items(), kept, strict=True)}
    return tuple((values | fixed).values())


def _unpaired(name: str, other: str, is_lazy: bool) -> str:
    if is_lazy:
        cause = f"{name} and {other} come from separate shuffles, or only {name} from one"
        remedy = "pass columns of one Dask frame, without .values or to_dask_array(), or persist that frame whole first"
    else:
        cause = f"{name} comes from a merge or a shuffle, which Dask leaves in no fixed order, but {other} is in memory"
        remedy = f"take both from one Dask frame, or persist that frame whole before you derive {other} from it"
    return f"{cause}, so their rows do not pair: {remedy}"

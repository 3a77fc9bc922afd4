"""Absorbed factors: reading them from a frame, and choosing and ordering the rows that say something."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from fastgd._base.columns import Absorbed, Effects, absorbed_name
from fastgd._base.types import Array, read_only
from fastgd._checks import frames, grouping, kinds
from fastgd._data.features import Labelled, read_levels, refuse_unseen
from fastgd._data.in_memory import Prepared, Rows
from fastgd._jit import threads
from fastgd._matrices.kernels import levels as kernels
from fastgd._matrices.panel import Levels


def read_option(absorb: Any) -> Absorbed:
    """The columns of each factor. One name stands for a list of it."""
    if isinstance(absorb, tuple):
        raise TypeError(
            f"absorb={absorb!r} is ambiguous: pass {list(absorb)!r} for a factor each, or [{absorb!r}] for their "
            "combinations"
        )
    entries = absorb if isinstance(absorb, list) else [absorb]
    absorbed = tuple(entry if isinstance(entry, tuple) else (entry,) for entry in entries)
    if not all(isinstance(name, Hashable) for names in absorbed for name in names):
        raise TypeError(f"absorb must be a list of X's column names, or of tuples of them, not {absorb!r:.80}")
    if not (absorbed and all(absorbed)):
        raise ValueError("absorb names no column: leave it out, or name some")
    if len(set(map(frozenset, absorbed))) < len(absorbed) or len(set(map(absorbed_name, absorbed))) < len(absorbed):
        raise ValueError(f"absorb names a factor twice: {absorb!r:.200}")
    return absorbed


def split(X: Any, absorbed: Absorbed, first_row: int = 0, takes_floats: bool = False) -> tuple[Any, list[Labelled]]:
    """The frame of the other columns, and each factor."""
    others, X = (X, X.source) if isinstance(X, Prepared) else (None, X)
    if kinds.is_lazy(X):
        raise TypeError("absorb needs a data frame in memory, not Dask input: pass X.compute()")
    frame = None if kinds.is_plain(X) or kinds.is_sparse(X) else frames.wrapped("X", X)
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(f"absorb names columns, so X must be a data frame, not a {type(X).__name__}")
    columns: dict[Hashable, Any] = dict(zip(frame.columns, frame.iter_columns(), strict=True))
    used = dict.fromkeys(name for names in absorbed for name in names)
    if missing := [name for name in used if name not in columns]:
        hint = ". A tuple stands for a combination, so nest a name that is one: [(name,)]"
        hint *= any(names in columns for names in absorbed)
        raise ValueError(f"X lacks the absorbed {missing}: its columns are {list(columns)!s:.300}{hint}")
    if len(used) == len(columns) and not others:
        raise ValueError("every column of X is absorbed: it needs those that have coefficients too, at least one")
    read = {name: read_levels(name, columns[name], first_row) for name in used}
    if not takes_floats and (floats := [name for name in used if columns[name].dtype.is_float()]):
        raise TypeError(f"absorb takes categories, integers or text, but X's column {floats[0]!r} has floats: cast it")
    others = others or frame[:, [place for place, name in enumerate(columns) if name not in used]].to_native()
    return others, [_combined([read[name] for name in names]) for names in absorbed]


def look_up(X: Any, absorbed: Absorbed, effects: Effects, refuses_unseen: bool, first_row: int) -> tuple[Any, Array]:
    """The frame of the other columns, and the sum of each row's effects."""
    others, factors = split(X, absorbed, first_row, takes_floats=True)
    sums = np.zeros(len(factors[0].codes))
    for name, factor in zip(map(absorbed_name, absorbed), factors, strict=True):
        found = np.array([effects[name].get(label, np.nan) for label in factor.labels])
        if refuses_unseen:
            refuse_unseen(name, factor, np.isnan(found), first_row)
        sums += np.nan_to_num(found)[factor.codes]
    return others, sums


def _combined(parts: list[Labelled]) -> Labelled:
    if len(parts) == 1:
        return parts[0]
    labels, codes = [(label,) for label in parts[0].labels], parts[0].codes.astype(np.intp)
    for part in parts[1:]:
        width = len(part.labels)
        pairs, codes = grouping.factorise("absorb", codes * width + part.codes, len(codes))
        labels = [(*labels[pair // width], part.labels[pair % width]) for pair in pairs.tolist()]
    return Labelled(labels, codes, all(part.is_ordered for part in parts))


class Selection(NamedTuple):
    """The rows that are kept, and the levels that they have."""

    order: Array  # of those rows, by their group
    levels: Levels
    ranks: list[int]  # each factor's place in `levels`
    labels: list[list[Any]]  # of each factor's levels
    dropped: int  # rows that had weight

    def by_factor(self, effects: Array) -> list[dict[Hashable, float]]:
        parts = np.split(effects, np.cumsum(self.levels.sizes)[:-1])
        return [dict(zip(own, parts[k].tolist(), strict=True)) for own, k in zip(self.labels, self.ranks, strict=True)]


def gathered(
    columns: Sequence[Array] | Array, order: Array, dtype: Any, n_threads: int | None, spare: int = 0
) -> Array:
    """A row for each column, with its values in this order, and so many `spare` rows."""
    results, workers = np.empty((len(columns) + spare, len(order)), dtype), threads.count_for(len(order), n_threads)
    with threads.running_on(workers):
        for column, result in zip(columns, results, strict=False):
            source, bits = np.ascontiguousarray(column, dtype), f"u{results.itemsize}"
            kernels.gather(threads.team_of(workers), read_only(source.view(bits)), order, result.view(bits))
    return results


def select(rows: Rows, factors: Sequence[Labelled], counts_copies: bool) -> Selection:
    """Leave out, until none is left, each level's only row and the rows that infinite effects would fit exactly."""
    m, firsts = rows.shape[0], np.cumsum([0, *(len(factor.labels) for factor in factors)])
    codes, copies = np.empty((len(factors), m), np.uint32), np.ones(m, np.int8)
    for own, factor, first in zip(codes, factors, firsts, strict=False):
        np.add(factor.codes, first, out=own, casting="unsafe")
    if rows.weights is not None:
        copies = np.add(rows.weights > 0, (rows.weights > 1) & counts_copies, dtype=np.int8)
    recession = rows.family.recession(rows.y).astype(np.int8) if rows.family.saturates else np.zeros(m, np.int8)
    sizes = _peel(codes, copies, recession, firsts)
    while recession.any() and len(separated := _separated_by_pairs(codes, copies, recession, sizes)):
        copies[separated] = 0
        sizes = _peel(codes, copies, recession, firsts)
    if not (count := int(np.count_nonzero(copies))):
        raise ValueError(
            "absorb leaves no rows: each is the only one of a level, or in a level whose y are all at one limit. "
            "Absorb fewer factors, or coarser ones"
        )

    kept = [first + np.flatnonzero(own) for first, own in zip(firsts, sizes, strict=False)]
    largest, *others = ranking = sorted(range(len(factors)), key=lambda k: -len(kept[k]))
    starts, order = np.r_[0, sizes[largest][sizes[largest] > 0].cumsum()], np.empty(count, np.intp)
    places, numbers = np.zeros(firsts[-1], np.intp), np.zeros(firsts[-1], np.uint32)
    in_turn = np.concatenate([np.empty(0, np.intp), *(kept[k] for k in others)])
    places[kept[largest]], numbers[in_turn] = starts[:-1], np.arange(len(in_turn))
    kernels.sort_rows(codes[largest], copies, places, order)
    other_codes = gathered([numbers.take(codes[k]) for k in others], order, np.uint32, rows.n_threads)
    levels = Levels(starts, other_codes, [len(kept[k]) for k in ranking])
    labels = [list(itertools.compress(each.labels, own.tolist())) for each, own in zip(factors, sizes, strict=True)]
    return Selection(order, levels, np.argsort(ranking).tolist(), labels, rows.targets.rows - count)


def _peel(codes: Array, copies: Array, recession: Array, firsts: Array) -> list[Array]:
    """Returns the rows that each factor's levels still have."""
    index = np.int32 if 2 * codes.size < 1 << 31 else np.int64
    tallies, links = np.zeros((firsts[-1], kernels.TALLIES), index), np.empty(codes.size, index)
    kernels.peel(codes, copies, recession, tallies, links, np.empty(len(tallies) + 1, np.intp))
    return np.split(tallies[:, kernels.ROWS], firsts[1:-1])


def _separated_by_pairs(codes: Array, copies: Array, recession: Array, sizes: list[Array]) -> Array:
    """The rows whose loss can vanish as some levels of one factor rise for ever and some of another fall.

    Take the levels as vertices. A row at a limit is an edge that points the way its score may not go, and any other row
    points both ways. A row can then be moved exactly when its two levels are not strongly connected.
    """
    is_tie, found = (copies > 0) & (recession == 0), [np.empty(0, np.intp)]
    for first, second in itertools.combinations(range(len(codes)), 2):
        roots, count = np.arange(sum(map(len, sizes))), sum(np.count_nonzero(sizes[k]) for k in (first, second))
        if kernels.join(codes[first], codes[second], is_tie, roots, count) > 1:
            from scipy.sparse import coo_array, csgraph

            rows = np.flatnonzero(copies * recession)
            ends, rises = (roots[codes[first, rows]], roots[codes[second, rows]]), recession[rows] > 0
            edges = np.where(rises, *ends), np.where(rises, *ends[::-1])
            graph = coo_array((np.ones(len(rows), bool), edges), (len(roots),) * 2)
            components = csgraph.connected_components(graph, connection="strong")[1]
            found.append(rows[components[ends[0]] != components[ends[1]]])
    return np.concatenate(found)

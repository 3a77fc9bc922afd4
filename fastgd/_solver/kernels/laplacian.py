"""An approximate Cholesky factor of a graph's Laplacian (Kyng and Sachdeva, 2016; Gao, Kyng and Spielman, 2023).

Eliminating a vertex joins all its neighbours to one another. Here a random tree with the same expectation stands for
that clique, so the graph never gains edges. Vertices go in the order of their numbers, and each lists its edges to
later ones.
"""

from typing import NamedTuple

from fastgd._base.types import Array
from fastgd._jit.compile import Kernel
from fastgd._jit.pointers import read, start_of, write
from fastgd._jit.procedures import keep_small, linked
from fastgd._jit.simd.vectors import LANES

_MULTIPLIER, _MODULUS = 48271, (1 << 31) - 1  # Park and Miller's generator, so that the factor is always the same


class Graph(NamedTuple):
    heads: Array  # each vertex's first edge, or −1
    following: Array  # each edge's next in its list
    ends: Array  # its later vertex
    weights: Array


class Factor(NamedTuple):
    """Of the last vertices, numbered from 0. Vertex v passes `shares` of its value on to its `neighbours`."""

    starts: Array  # of each one's entries, and then their number
    neighbours: Array
    shares: Array
    inverses: Array  # of the pivots. The last vertex of each component has 0.


@linked
def _merge(graph: Graph, vertex: int, found: Array, edges: Array) -> int:
    """List one edge to each neighbour, with the weight of them all, lightest first. Returns their number."""
    degree, edge = 0, graph.heads[vertex]
    while edge >= 0:
        if found[graph.ends[edge]] >= 0:
            graph.weights[found[graph.ends[edge]]] += graph.weights[edge]
        elif graph.weights[edge] > 0.0:
            found[graph.ends[edge]] = edges[degree] = edge
            degree += 1
        edge = graph.following[edge]
    for k in range(degree):
        found[graph.ends[edges[k]]] = -1
    gap = degree // 3 | 1
    while gap:  # Shell's sort
        for k in range(gap, degree):
            edge, place = edges[k], k
            while place >= gap and graph.weights[edges[place - gap]] > graph.weights[edge]:
                edges[place], place = edges[place - gap], place - gap
            edges[place] = edge
        gap = gap // 3 | 1 if gap > 1 else 0
    return degree


@Kernel
def eliminate(graph: Graph, factor: Factor, found: Array, edges: Array, tails: Array) -> bool:
    """Use up the graph. False if the factor has too little room. `found` has −1 for each vertex, and the other two
    have room for a vertex's neighbours and one more."""
    keep_small()
    first, used, seed = len(graph.heads) - len(factor.inverses), 0, 1
    for vertex in range(len(graph.heads)):
        degree = _merge(graph, vertex, found, edges)
        tails[degree] = 0.0
        for k in range(degree - 1, -1, -1):
            tails[k] = tails[k + 1] + graph.weights[edges[k]]
        if vertex >= first:
            if used + degree > len(factor.shares):
                return False
            for k in range(degree):
                factor.neighbours[used + k] = graph.ends[edges[k]] - first
                factor.shares[used + k] = graph.weights[edges[k]] / tails[0]
            used += degree
            factor.starts[vertex - first + 1], factor.inverses[vertex - first] = used, 1.0 / tails[0] if degree else 0.0
        for k in range(degree - 1):  # join each neighbour to a heavier one, which is drawn by its weight
            seed = seed * _MULTIPLIER % _MODULUS
            mark, low, high = seed / _MODULUS * tails[k + 1], k + 1, degree
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if tails[middle] > mark else (low, middle)
            edge, own, other = edges[k], graph.ends[edges[k]], graph.ends[edges[low]]
            graph.weights[edge] *= tails[k + 1] / tails[0]
            graph.ends[edge], graph.following[edge] = max(own, other), graph.heads[min(own, other)]
            graph.heads[min(own, other)] = edge
    return True


@Kernel
def solve(factor: Factor, vectors: Array) -> None:
    """In place, for a row of `LANES` right-hand sides at each vertex."""
    keep_small()
    x, starts, neighbours, shares = (
        start_of(vectors),
        factor.starts,
        start_of(factor.neighbours),
        start_of(factor.shares),
    )
    for vertex in range(len(vectors)):
        value = read(x, vertex * LANES)
        for k in range(starts[vertex], starts[vertex + 1]):
            write(x, neighbours[k] * LANES, read(x, neighbours[k] * LANES) + shares[k] * value)
    for vertex in range(len(vectors) - 1, -1, -1):
        value = read(x, vertex * LANES) * factor.inverses[vertex]
        for k in range(starts[vertex], starts[vertex + 1]):
            value += shares[k] * read(x, neighbours[k] * LANES)
        write(x, vertex * LANES, value)

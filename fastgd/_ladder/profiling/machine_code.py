"""Reads an assembly listing: its innermost loops, and how many numbers each arithmetic instruction takes."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from numba.core.controlflow import CFGraph

_X86 = re.compile(r"v?(add|sub|mul|div|sqrt|fn?m(?:add|sub))\d*([ps])([sd])\s")
_ARM = re.compile(r"f(add|sub|mul|div|sqrt|ml[as]|n?m(?:add|sub))(?:\.|\s+v\d+\.|\s+)(\d?)([sd])")
_REGISTER_BITS = {"zmm": 512, "ymm": 256, "xmm": 128}
_LABEL = re.compile(r"\.?LBB\d+_\d+")
_LEAVES = re.compile(r"(jmpq?|retq?|ud2|b|br|brk)(\s|$)")  # and so never reaches the next instruction
_STORES = re.compile(r"\)( \{%k\d\})?$|^st[a-z\d]*\s")


class Arithmetic(NamedTuple):
    operation: str
    numbers: int
    bits: int  # of each


def arithmetic(instruction: str) -> Arithmetic | None:
    """What an x86 or Arm instruction computes, if that is floating-point arithmetic."""
    if match := _X86.match(instruction):
        operation, packing, precision = match.groups()
        width = next(bits for register, bits in _REGISTER_BITS.items() if register in instruction)
        bits = 32 if precision == "s" else 64
        return Arithmetic(operation, width // bits if packing == "p" else 1, bits)
    if match := _ARM.match(instruction):
        return Arithmetic(match[1], int(match[2] or 1), 32 if match[3] == "s" else 64)
    return None


def simd_bits(listing: str) -> int:
    """The widest vectors that this code computes with, or 0 if it is scalar."""
    found = filter(None, map(arithmetic, map(str.strip, listing.splitlines())))
    return max((each.numbers * each.bits for each in found if each.numbers > 1), default=0)


def innermost_loops(listing: str) -> list[list[str]]:
    """The most deeply nested loops that do arithmetic, as their labels and instructions.

    The compiler leaves several versions of a loop: a wide one, and narrower ones for the rest. Only the best is kept.
    """
    loops = [
        (("parfor" in name, depth), lines)  # the body of a `prange` is a function of its own
        for name, blocks in _functions(listing)
        for depth, lines in _loops(blocks)
        if any(map(arithmetic, lines))
    ]
    deepest = max((depth for depth, _ in loops), default=None)
    versions = sorted((lines for depth, lines in loops if depth == deepest), key=_merit)
    return list({_role(lines): lines for lines in versions}.values())


def _merit(lines: list[str]) -> tuple[int, ...]:
    """The widest, then the one with the fewest branches and kinds of arithmetic, and then the most unrolled."""
    found = list(filter(None, map(arithmetic, lines)))
    branches, kinds = sum(map(bool, map(_LABEL.search, lines))), len({each.operation for each in found})
    return max(each.numbers for each in found), -branches, -kinds, len(found)


def _role(lines: list[str]) -> tuple[bool, bool]:
    """Whether it writes to memory, and whether it divides. That tells a dot product, a gradient and an update apart."""
    return any(map(_STORES.search, lines)), any(each and each.operation == "div" for each in map(arithmetic, lines))


def _functions(listing: str) -> Iterator[tuple[str, list[list[str]]]]:
    """Each function's name and its basic blocks."""
    _, *parts = re.split(r"(?m)^(?!\.?L)(\S+):$", listing)
    for name, body in zip(parts[::2], parts[1::2], strict=True):
        blocks: list[list[str]] = [[]]
        for line in (" ".join(line.split()) for line in body.splitlines()):
            if _LABEL.match(line):
                blocks.append([line])
            elif line and not line.startswith("."):
                blocks[-1].append(line)
                blocks += [[]] if _LABEL.search(line) or _LEAVES.match(line) else []
        yield name, list(filter(None, blocks))


def _loops(blocks: list[list[str]]) -> Iterator[tuple[int, list[str]]]:
    """Each loop that has no other inside it, with the number of loops around it."""
    graph, places = CFGraph(), {block[0].strip(".:"): k for k, block in enumerate(blocks)}
    for k in range(len(blocks) + 1):
        graph.add_node(k)
    for k, (*_, last) in enumerate(blocks):
        if target := _LABEL.search(last):
            graph.add_edge(k, places[target[0].strip(".")])
        if not _LEAVES.match(last):
            graph.add_edge(k, k + 1)
    graph.set_entry_point(0)
    graph.process()
    bodies = [loop.body for loop in graph.loops().values()]
    for body in bodies:
        if not any(other < body for other in bodies):
            yield sum(body < other for other in bodies), [line for k in sorted(body) for line in blocks[k]]

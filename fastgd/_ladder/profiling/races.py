"""Finds a data race in the source of a `prange` loop.

Running the loop cannot be relied on to: one thread often finishes its share before the next has woken.
"""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from typing import Any

import numba
from numba.extending import is_jitted


def find_race(function: Any) -> str | None:
    """Where every thread writes to the same element, in this function or a jitted one that it names."""
    for each in _jitted_within(function, set()):
        if each.targetoptions.get("parallel"):
            try:
                lines, first = inspect.getsourcelines(each.py_func)
                tree = ast.parse(textwrap.dedent("".join(lines)))
            except (OSError, SyntaxError):  # typed at a prompt, or a lambda within a longer line
                continue
            aliases = {"prange"} | {name for name, value in _named(each.py_func).items() if value is numba.prange}
            if targets := [target for loop in _parallel_loops(tree, aliases) for target in _shared_writes(loop)]:
                places = " and ".join(dict.fromkeys(map(ast.unparse, targets)))
                return f"at line {first + targets[0].lineno - 1}, where every thread writes to {places}"
    return None


def _named(function: Any) -> dict[str, Any]:
    variables = inspect.getclosurevars(function)
    return {**variables.globals, **variables.nonlocals}


def _jitted_within(function: Any, seen: set[Any]) -> Iterator[Any]:
    plain = inspect.unwrap(getattr(function, "func", function))
    if inspect.isfunction(plain) and function not in seen:
        seen.add(function)
        yield from filter(is_jitted, [getattr(function, "func", function)])
        for callee in filter(is_jitted, _named(plain).values()):
            yield from _jitted_within(callee, seen)


def _parallel_loops(node: ast.AST, aliases: set[str]) -> Iterator[ast.For]:
    """Only the outermost `prange` of a nest is spread over threads."""
    call = node.iter if isinstance(node, ast.For) else None
    if isinstance(node, ast.For) and isinstance(call, ast.Call) and ast.unparse(call.func).split(".")[-1] in aliases:
        yield node
    else:
        for child in ast.iter_child_nodes(node):
            yield from _parallel_loops(child, aliases)


def _names(node: ast.AST) -> set[str]:
    """Those that it reads, with a method or an attribute counted as one."""
    return {getattr(part, "id", None) or getattr(part, "attr", "") for part in ast.walk(node)} - {""}


def _shared_writes(loop: ast.For) -> Iterator[ast.Subscript]:
    """Writes that differ from one iteration to the next, to a place that does not."""
    bindings = [
        (_stored(node), node.iter if isinstance(node, ast.For) else node.value)
        for node in ast.walk(loop)
        if isinstance(node, ast.For | ast.Assign | ast.AugAssign)
    ]
    private, varying = {name for names, _ in bindings for name in names}, _names(loop.target) | {"get_thread_id"}
    for _ in bindings:  # enough rounds for any chain of assignments
        varying |= {name for names, source in bindings if _names(source) & varying for name in names}
    for statement in _unguarded(loop, varying):
        for target in _targets(statement):
            if isinstance(target, ast.Subscript) and not _names(target) & varying:
                is_shared = ast.unparse(target).partition("[")[0] not in private
                if is_shared and (isinstance(statement, ast.AugAssign) or _names(statement) & varying):
                    yield target


def _targets(statement: Any) -> list[ast.expr]:
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    return [part for target in targets for part in getattr(target, "elts", [target])]


def _stored(statement: ast.stmt) -> set[str]:
    return {ast.unparse(target) for target in _targets(statement) if not isinstance(target, ast.Subscript)}


def _unguarded(node: ast.AST, varying: set[str]) -> Iterator[ast.stmt]:
    """The assignments, but for those under a test that varies, which may pick out one iteration or one thread."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Assign | ast.AugAssign):
            yield child
        elif not (isinstance(child, ast.If) and _names(child.test) & varying):
            yield from _unguarded(child, varying)

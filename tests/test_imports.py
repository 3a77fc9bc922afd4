"""The rules that keep the package's tree true to docs/architecture.md. Imports inside functions count too."""

import ast
import graphlib
import re
from pathlib import Path

import fastgd
from fastgd._jit.cache import COMPILED_FOLDERS
from fastgd._solver.routes.base import Route

PACKAGE = Path(fastgd.__file__).parent
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
TREES = {module: ast.parse(path.read_text(encoding="utf-8")) for module, path in FILES.items()}
FACES = ["fastgd.__main__", "fastgd._cli", "fastgd.plot", "fastgd.estimators", "fastgd._estimator_base"]
SOLVER = ["_solver.routes", "_solver.search", "_solver.proof", "_solver.hessians", "_solver.subproblem", "_solver"]
BELOW = ["_solver.kernels", "_data", "_matrices", "_penalties", "_losses", "_checks", "_jit", "_base"]
# Highest first. A module belongs to the innermost of these that it lies in.
LAYERS = FACES + [
    f"fastgd.{name}" for name in ("_ladder", "datasets", "_fitting", "_results", "_inference", *SOLVER, *BELOW)
]


def lies_in(module, *packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def imports(module):
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            if node.module in FILES:
                yield from (whole if (whole := f"{node.module}.{n.name}") in FILES else node.module for n in node.names)
        elif isinstance(node, ast.Import):
            yield from (name.name for name in node.names if name.name in FILES)


def depth(module):
    """`fastgd` itself lies beneath the faces, which use it as a user would."""
    if module == "fastgd":
        return len(FACES) - 0.5
    return LAYERS.index(max((layer for layer in LAYERS if lies_in(module, layer)), key=len))


EDGES = [(module, imported) for module in FILES for imported in imports(module)]


def test_imports_point_down():
    assert [edge for edge in EDGES if depth(edge[1]) < depth(edge[0])] == []


def test_there_is_no_cycle():
    graph = {module: set(imports(module)) for module in FILES}
    for module in ("summary", "report"):
        graph[f"fastgd._results.{module}"].remove("fastgd._results.result")  # for annotations only
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(FILES)


def test_the_ladder_stands_apart_from_the_solver():
    solver = [f"fastgd.{name}" for name in ("_solver", "_fitting", "_inference", "_penalties")]
    assert [edge for edge in EDGES if lies_in(edge[0], "fastgd._ladder") and lies_in(edge[1], *solver)] == []
    users = {module for module, imported in EDGES if lies_in(imported, "fastgd._ladder")}
    assert {module for module in users if not lies_in(module, "fastgd._ladder", *FACES)} == {"fastgd"}


def test_compiled_code_lies_only_where_the_caches_key_looks():
    makers = r"njit|jit|intrinsic|register_jitable|overload|Kernel|Callee|helper|reduction|linked"

    def compiles(node):
        used = [node.func, *node.args[:1]] if isinstance(node, ast.Call) else []
        used += [each for each in getattr(node, "decorator_list", []) if ast.unparse(each) != "overload"]  # typing's
        return any(re.fullmatch(rf"(numba\.)?({makers})", ast.unparse(each)) for each in used)

    found = {module for module, tree in TREES.items() if any(map(compiles, ast.walk(tree)))}
    assert len(found) > 30
    assert [module for module in found if not set(module.split(".")) & set(COMPILED_FOLDERS)] == []


def test_only_choose_builds_a_route_or_asks_for_its_type():
    def descendants(kind):
        return {name for each in kind.__subclasses__() for name in (each.__name__, *descendants(each))}

    def uses(tree):
        """A route's name may stand in an annotation, as a base class, or before a constant's."""
        for node in ast.walk(tree):
            if isinstance(node, ast.Call):
                parts = [node.func, *node.args, *(keyword.value for keyword in node.keywords)]
                yield from (part.id for part in parts if isinstance(part, ast.Name))
                yield from ast.unparse(node.args[1]).split(" | ") if ast.unparse(node.func) == "isinstance" else ()
            elif isinstance(node, ast.Compare):
                yield from map(ast.unparse, node.comparators)

    routes = descendants(Route)
    assert len(routes) >= 9
    assert [module for module, tree in TREES.items() if routes & set(uses(tree))] == ["fastgd._solver.routes.choose"]

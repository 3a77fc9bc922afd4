"""Imports point one way, those inside functions included."""

import ast
import graphlib
from pathlib import Path

import pytest

import fastgd

PACKAGE = Path(fastgd.__file__).parent
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
# Lowest first, as in docs/architecture.md.
LAYERS = ["_kernels", "_losses", "_data", "_optimum", "_inference", "_solvers", "_profiling", "_cli"]


def imports(module):
    for node in ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module in FILES:
            yield from (
                whole if (whole := f"{node.module}.{name.name}") in FILES else node.module for name in node.names
            )


def modules_of(layers):
    return {name for name in FILES if name.partition(".")[2].partition(".")[0] in layers}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_has_no_cycle_and_imports_none_above_it(layer):
    graph = {module: set(imports(module)) for module in modules_of([layer])}
    assert set().union(*graph.values()) & modules_of(LAYERS[LAYERS.index(layer) + 1 :]) == set()
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(graph)  # which raises on a cycle

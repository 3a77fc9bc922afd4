"""Versions, CPU, threads and cache, and the SIMD width of the compiled hot loops."""

import platform
from collections.abc import Iterator
from importlib import metadata
from typing import Any

import llvmlite.binding
import numba
import numpy as np

from fastgd._base.version import __version__
from fastgd._jit import cache, threads
from fastgd._ladder.profiling.machine_code import simd_bits
from fastgd._losses import BUILT_IN
from fastgd._matrices.dense import Dense
from fastgd._matrices.kernels import crossproduct


def describe() -> dict[str, Any]:
    numba.get_num_threads()  # Numba chooses its threading layer when it starts its pool
    versions = {"fastgd": __version__, "python": platform.python_version()}
    folder = cache.FOLDERS.holding("*.nbc") or cache.FOLDERS.writable
    cached = len(list(folder.glob("*.nbc"))) if folder else 0
    return {
        "versions": versions | {name: metadata.version(name) for name in ("numba", "llvmlite", "numpy", "scipy")},
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": llvmlite.binding.get_host_cpu_name(),
        "threads": threads.available(),
        "threading_layer": numba.threading_layer(),
        "cache": {"folder": folder and str(folder), "kernels": cached},
    }


def hot_loops() -> Iterator[tuple[str, int]]:
    """Each hot loop's name and SIMD width, read from its machine code."""
    for order in "CF":
        for dtype in ("float64", "float32"):
            stages = Dense(np.zeros((2, 2), dtype, order)).stages  # type: ignore[call-overload]
            yield f"scores, {order} order, {dtype}", simd_bits(stages.add_scores.assembly())
            yield f"gradient, {order} order, {dtype}", simd_bits(stages.add_gradient.assembly())
    for name, family in BUILT_IN.items():
        yield f"{name} loss", simd_bits(family.block(weighted=False).assembly())
    yield "Gram matrix", simd_bits(crossproduct.assembly(np.zeros((2, 2))))

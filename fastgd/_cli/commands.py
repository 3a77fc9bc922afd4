"""What each command does. Their docstrings are their `--help`."""

import contextlib
import importlib.util
import json
import math
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np

import fastgd
from fastgd._base.text import format_table
from fastgd._data import Dataset, load
from fastgd._jit import cache, target
from fastgd._jit.compile import NOTICE
from fastgd._ladder.profiling import machine, sweeps
from fastgd._ladder.profiling import show as kernels
from fastgd._ladder.profiling.compare import BUSY, COLUMNS, compare_announcing, format_seconds
from fastgd._ladder.profiling.contenders import resolve_variants
from fastgd._results.progress import progress_bar_class
from fastgd.datasets import RAND_HEALTH_FEATURES, load_rand_health, make_problem


def _announce(variant: str) -> None:
    NOTICE.expect(f"compiling {variant}...")


def _sample(chosen: Namespace) -> Dataset:
    return load(*make_problem(8, 1, loss=chosen.loss), chosen.loss)


def _rungs(chosen: Namespace) -> list[str]:
    """Those asked for, or all that take the loss."""
    return list(dict(resolve_variants(chosen.variants, _sample(chosen), batched=False)))


def demo(_: Namespace) -> None:
    X, y = load_rand_health()
    print(f"Visits to a doctor in {len(y):,} person-years of the RAND Health Insurance Experiment.\n", flush=True)
    NOTICE.expect("compiling fit for this machine; later runs reuse the result...")
    fastgd.fit(X, y, loss="poisson")
    result = fastgd.fit(X, y, loss="poisson")
    print(f'fastgd.fit(X, y, loss="poisson") is {result.status} after {format_seconds(result.seconds)}.')
    meanings = {"intercept": ""} | RAND_HEALTH_FEATURES
    table = [[name, f"{value:.4f}", f"{np.exp(value):.3f}"] for name, value in zip(meanings, result.theta, strict=True)]
    lines = format_table([["", "coefficient", "rate ratio"], *table]).splitlines()
    for line, meaning in zip(lines, ["", *meanings.values()], strict=True):
        print(f"{line}  {meaning}".rstrip())

    print("\nLeast squares on the same data: the same steps of gradient descent, from six loop structures.", flush=True)
    print(compare_announcing(_announce, X, y, None, 200, {}))
    print("\nThe gaps widen with the number of features: try `fastgd compare`, or `fastgd --help`.")


def compare(chosen: Namespace) -> None:
    """Run the same descent in each variant on synthetic data, check that they agree, and time them."""
    save_plot = chosen.plot and _comparison_saver(chosen.plot)
    X, y = make_problem(*chosen.shape, loss=chosen.loss, dtype=chosen.dtype, order=chosen.order)
    # Safe for these features, whose scale is known, so that no time goes on finding a rate.
    rate = 0.1 / (1 + X.shape[1] / len(X))
    settings = dict(loss=chosen.loss, learning_rate=rate, n_threads=chosen.threads)
    variants = [*_rungs(chosen), *chosen.loop] if chosen.loop else chosen.variants
    with contextlib.redirect_stdout(sys.stderr):  # what a loop prints must not spoil the JSON
        comparison = compare_announcing(_announce, X, y, variants, chosen.iterations, settings)
    if save_plot:
        save_plot(comparison)
    if not chosen.json:
        print(comparison)
        return
    problem = {name: getattr(chosen, name) for name in ("shape", "loss", "dtype", "order", "threads", "iterations")}
    nullable = ("speedup", "max_deviation")  # JSON has no NaN or infinity
    rows = [row | {key: None for key in nullable if not math.isfinite(row[key])} for row in comparison.rows]
    _print_json({"problem": problem, "floor_seconds": comparison.floor_seconds, "busy": comparison.busy, "rows": rows})


def _comparison_saver(path: Path) -> Callable[[fastgd.Comparison], None]:
    """Whatever would stop the figure from being saved is refused now, before the timing."""
    if not importlib.util.find_spec("matplotlib"):
        raise ValueError("--plot needs Matplotlib: install fastgd[plot]")
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 5.2), layout="constrained")
    if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes() or not path.parent.is_dir():
        raise ValueError(f"--plot needs a file such as ladder.png or ladder.pdf, in a folder that exists, not {path}")

    def save(comparison: fastgd.Comparison) -> None:
        bars, roofs = figure.subplots(1, 2)
        fastgd.plot.comparison(comparison, ax=bars)
        fastgd.plot.roofline(comparison, ax=roofs)
        figure.savefig(path, dpi=110)

    return save


def show(chosen: Namespace) -> None:
    """Print the source of a variant's kernel, or of your own jitted loop, or what the compiler made of it."""
    subject = kernels.of_variant(chosen.kernel) if isinstance(chosen.kernel, str) else kernels.of_loop(*chosen.kernel)
    NOTICE.expect("compiling it afresh, to see what the compiler does...")
    parts = [subject.machine_code] * chosen.asm + [subject.parallel_report] * chosen.parallel
    print("\n\n".join(part().rstrip() for part in parts or [subject.source]))


def profile(chosen: Namespace) -> None:
    """Time an iteration of each variant as the problem changes, and fit how it grows with the samples and the features.
    Points that would overrun the budget are skipped. Writes profile.json, and with Matplotlib profile.png."""
    entries = resolve_variants([*_rungs(chosen), *chosen.loop], _sample(chosen), batched=False)
    names = list(dict.fromkeys(chosen.sweeps))
    chosen.output.mkdir(parents=True, exist_ok=True)
    bar = progress_bar_class()(total=sweeps.count_settings(names), unit="problem", disable=None)
    with bar, contextlib.redirect_stdout(sys.stderr):

        def tick(sweep: str) -> None:
            bar.set_description(sweep, refresh=False)
            bar.update()

        report = sweeps.profile(names, entries, chosen.loss, chosen.budget, tick) | {"machine": machine.describe()}
    (chosen.output / "profile.json").write_text(json.dumps(report, indent=2) + "\n")
    if importlib.util.find_spec("matplotlib"):
        from fastgd.plot._timings import sweep_figure

        sweep_figure(report).savefig(chosen.output / "profile.png", dpi=110)
    else:
        print("For charts, install fastgd[plot].", file=sys.stderr)
    if chosen.json:
        _print_json(report)
        return
    for sweep in names:
        print(_sweep_table(report, sweep), end="\n\n")
    print("Each time is one iteration, in the best round, and - is over budget.")
    print(f"  spread: {COLUMNS['spread'].meaning}, at the row's worst")
    print("  growth: the power of the size that the row's last three times follow")
    print("  expected: the power that counting operations gives. Overheads lower it, and leaving a cache raises it")
    print(f"The files are in {chosen.output}.")
    if report["busy"]:
        print(BUSY)


def _sweep_table(report: dict[str, Any], sweep: str) -> str:
    points = [point for point in report["points"] if point["sweep"] == sweep]
    values = list(dict.fromkeys(point[sweep] for point in points))
    symbol = {"samples": "m", "features": "n"}.get(sweep)
    table = [[sweep, *map(str, values), "spread", *["growth", "expected"] * bool(symbol)]]
    for variant, exponents in report["exponents"].items():
        own, exponent = [point for point in points if point["variant"] == variant], exponents.get(sweep)
        times = [COLUMNS["seconds_per_iter"].cell(point["seconds_per_iter"]) for point in own]
        spread = max((point["spread"] for point in own if point["spread"] is not None), default=None)
        growth = "-" if exponent is None else f"{symbol}^{round(exponent, 1) + 0.0}"
        expected = report["expected_exponents"].get(variant, {}).get(sweep)
        powers = [growth, "-" if expected is None else f"{symbol}^{expected}"] * bool(symbol)
        table.append([variant, *times, COLUMNS["spread"].cell(spread), *powers])
    return f"With {', '.join(sweeps.held_fixed(points, sweep))}:\n{format_table(table)}"


def info(chosen: Namespace) -> None:
    """Show versions, the CPU, the threading layer and the cache, and each hot loop's SIMD width."""
    facts = machine.describe()
    if chosen.json:
        _print_json(facts | {"simd_bits": dict(machine.hot_loops())})
        return
    kept = facts["cache"]
    print(", ".join(f"{name} {version}" for name, version in facts["versions"].items()))
    print(f"{facts['system']}, CPU {facts['cpu']}, {facts['threads']} threads on the {facts['threading_layer']} layer")
    print("cache:", f"{kept['kernels']} kernels in {kept['folder']}" if kept["folder"] else "no folder is writable")
    NOTICE.expect("compiling the hot loops, to read their machine code...")
    for name, bits in machine.hot_loops():
        print(f"{name:<28}{f'{bits}-bit SIMD' if bits else 'scalar'}", flush=True)


def compile_ahead(_: Namespace) -> None:
    """Compile every built-in kernel into the cache, on all cores, so that no later call has to. The cache is in
    NUMBA_CACHE_DIR if that is set. With NUMBA_CPU_NAME, it serves any processor that has that one's instructions."""
    from fastgd._cli import ahead

    if not (folder := cache.FOLDERS.writable) or (folder != cache.FOLDERS.candidates[0] and numba.config.CACHE_DIR):
        place = numba.config.CACHE_DIR or "the usual places"
        raise ValueError(f"cannot cache in {place}: set NUMBA_CACHE_DIR to a folder that you, and no others, can write")
    began = time.perf_counter()
    ahead.compile_all()
    megabytes = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
    count, seconds = len(list(folder.glob("*.nbc"))), time.perf_counter() - began
    print(f"{count} kernels for {target.NAME}, {megabytes:.0f} MB, are in {folder} after {seconds:.0f} s")


def _print_json(report: dict[str, Any]) -> None:
    print(json.dumps(report, indent=2, allow_nan=False))

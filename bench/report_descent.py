"""The tables and charts of gradient descent, and of what any call costs: threads, start-up, memory and Dask."""

import itertools
import textwrap
from collections import defaultdict
from statistics import geometric_mean

import matplotlib.pyplot as plt
from results import ROOT, lead, megabytes, ranked_rivals, table, times

import fastgd
from fastgd._ladder.profiling.compare import COLUMNS, format_seconds
from fastgd.plot._style import COLOURS, GREY

IMAGES = ROOT / "docs" / "images"


def iteration(results):
    grid, over_floor = defaultdict(dict), []
    for name, case in results.suite("iteration").items():
        (shape, kind), ours, rival = name.split(" ", 1), case["fastgd"], ranked_rivals(case)[0]
        each = ours["seconds"] / ours["evaluations"]
        over_floor.append(each / min(ours["floors"]))
        ahead = f"{times(rival['seconds'] / each)} {rival['contender']}"
        grid[shape][kind] = f"{format_seconds(each)} ({over_floor[-1]:.2f}; {ahead})"
    kinds, singles = list(next(iter(grid.values()))), results.suite("dtype")
    rows = [[shape, *cells.values()] for shape, cells in grid.items()]
    gains = (singles[kind]["float64"]["seconds"] / singles[kind]["float32"]["seconds"] for kind in kinds)
    rows.append(["float32's speed over float64's, 500k×100", *map(times, gains)])
    remark = (
        f"The geometric mean over the floor is {geometric_mean(over_floor):.2f}, and the worst {max(over_floor):.2f}."
    )
    return f"{table(['time (over the floor; lead over the fastest rival)', *kinds], rows)}\n\n{remark}"


def descent(results):
    rows = []
    for name, case in results.suite("descent").items():
        seconds = (format_seconds(case[contender]["seconds"]) for contender in ("fastgd", "NumPy"))
        rows.append([name, f"`{case['fastgd']['variant']}`", *seconds, times(lead(case))])
    return table(["1,000 iterations", "rung", "fastgd", "NumPy loop", "lead"], rows)


def ladder(results):
    [(shape, case)] = results.suite("ladder in turns").items()
    rungs, iterations = case["all"]["rows"], 20
    title = f"{iterations} iterations of least squares on {shape}"
    ax = fastgd.plot.comparison(fastgd.Comparison(rungs, title, None))
    ax.axvline(
        case["all"]["floor"] * iterations, color=GREY, linestyle=":", label="reading X once an iteration", ymin=1 / 6
    )
    ax.legend(loc="lower right", frameon=False)
    ax.figure.set_size_inches(7, 3.2)
    ax.figure.savefig(IMAGES / "ladder.png", dpi=110)
    reads = [iterations * rung["passes_per_iter"] or 2 for rung in rungs]  # `gram` forms XᵀX, and the final cost
    gains = [
        [times(reads[k - 1] / reads[k]), times(rungs[k - 1]["seconds"] / rungs[k]["seconds"])] if k else ["-", "-"]
        for k in range(len(rungs))
    ]
    keys = "passes_per_iter", "floor_share", "seconds", "speedup"
    rows = [
        [f"`{rung['variant']}`", *(COLUMNS[key].cell(rung[key]) for key in keys), *gain]
        for rung, gain in zip(rungs, gains, strict=True)
    ]
    head = [title, *(COLUMNS[key].title for key in keys), "gain predicted", "gain measured"]
    return results.page("ladder in turns", table(head, rows))


def climb(results):
    cases = {shape: case["all"] for shape, case in results.suite("climb in turns").items()}
    *ideas, _ = (row["variant"] for row in next(iter(cases.values()))["rows"])
    columns = [[*ideas, "`blocked` itself", "the floor"]]
    for case in cases.values():
        each = [row["seconds_per_iter"] for row in case["rows"]]
        shares = [round(100 * (before - after) / (each[0] - each[-1])) for before, after in itertools.pairwise(each)]
        columns += [map(format_seconds, [*each, case["floor"]]), ["", *(f"{s}%".replace("-", "−") for s in shares), ""]]
    head = ["a logistic pass", *(title for shape in cases for title in (shape, "share of the gain"))]
    return results.page("climb in turns", table(head, zip(*columns, strict=True)))


def threads(results):
    cases = results.suite("threads")
    counts, (_, ax) = list(cases["floor"]), plt.subplots(figsize=(5.5, 3.4), layout="constrained")
    rows = []
    for (name, case), colour, marker in zip(cases.items(), (GREY, *COLOURS), "o^s", strict=False):
        each = [case[count]["seconds"] / case[count]["evaluations"] for count in counts]
        rows.append([name, *map(format_seconds, each), times(each[0] / each[-1])])
        ax.plot(
            list(map(int, counts)), [each[0] / seconds for seconds in each], marker=marker, color=colour, label=name
        )
    ax.set(xlabel="threads", ylabel="speed-up over one thread", xticks=list(map(int, counts)), ylim=0)
    ax.legend(frameon=False)
    ax.figure.savefig(IMAGES / "threads.png", dpi=110)
    head = [f"logistic {cases['fit']['1']['shape']}, threads:", *counts, "speed-up"]
    return table(head, rows)


def crowded(results):
    means = {name: case["all"]["means"] for name, case in results.suite("crowded").items()}
    rows = [[name, *map(format_seconds, pair), times(pair[1] / pair[0])] for name, pair in means.items()]
    return table(["logistic, in a crowd", "all threads", "one thread", "speed-up"], rows)


def startup(results):
    cases = results.suite("start-up")
    theirs = cases["warm cache"]["scikit-learn"]["seconds"]
    rows = [
        [f"{name}, {cache}", format_seconds(facts["seconds"]), times(facts["seconds"] / theirs)]
        for cache, case in cases.items()
        for name, facts in case.items()
    ]
    ahead = results.suite("ahead")[""]["fastgd compile"]
    remark = f"`fastgd compile` takes {ahead['seconds']:.0f} s, and its cache {ahead['cache_bytes'] / 1e6:.0f} MB."
    return "\n\n".join([table(["a new process", "time", "over scikit-learn's"], rows), remark])


def memory(results):
    small, large = results.suite("growth")[""].values()
    rows = [[f"{name}, on 400 MB of X", "", megabytes(facts)] for name, facts in results.suite("memory")[""].items()]
    rows += [[f"`fit`, {facts['rows']:,} rows", format_seconds(facts["seconds"]), ""] for facts in (small, large)]
    for name, facts in results.suite("path memory")[""].items():
        rows.append([f"five-fold L2 logistic, 50 features, {name}", format_seconds(facts["seconds"]), megabytes(facts)])
    return table(["work", "time", "peak extra memory (of X's)"], rows)


def dask(results):
    cases = results.suite("Dask")
    [(shape, race)] = [(name, case) for name, case in cases.items() if "×" in name]
    ours = race["fastgd"]["seconds"]
    names = {"fastgd": "`fit` on Dask", "in memory": "`fit` in memory", "dask-glm": "dask-glm"}
    rows = [
        [label, format_seconds(race[name]["seconds"]), f"{race[name]['seconds'] / ours:.2f}"]
        for name, label in names.items()
    ]

    whole, empty = cases["20 passes"]["whole chunks"], cases["20 passes"]["one row of each"]
    overhead = empty["seconds"] / empty["evaluations"] / empty["chunks"]
    work = whole["seconds"] / whole["evaluations"] / whole["chunks"] * whole["workers"]
    chunks = 1e12 / whole["chunk_bytes"]
    far = cases["out of core"]["fastgd"]
    remark = (
        f"A pass takes a worker {format_seconds(work)} for each chunk of {whole['chunk_bytes'] / 1e6:.0f} MB, and "
        f"Dask's overhead is {format_seconds(overhead)} for each. **A prediction, not a measurement:** 100 "
        f"single-threaded workers that held a terabyte would take {format_seconds(chunks * work / 100)} a pass, or up "
        f"to {format_seconds(chunks * overhead)} if all the overhead fell on the one scheduler, which larger chunks "
        f"would cut in proportion. Out of core, `fit` read {far['x_bytes'] / 1e9:.1f} GB of Parquet in {far['passes']} "
        f"passes and {format_seconds(far['seconds'])}, on workers limited to {far['limit_bytes'] / 1e9:.2f} GB in all, "
        f"whose peaks added up to {far['peak_bytes'] / 1e9:.2f} GB."
    )
    return "\n\n".join([table([f"logistic, hard {shape}", "time", "relative"], rows), textwrap.fill(remark, 120)])


TABLES = [ladder, climb, iteration, descent, threads, crowded, startup, memory, dask]

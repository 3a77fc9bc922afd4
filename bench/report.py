"""Rewrite the tables and charts in the docs from pytest-benchmark's JSON: `python bench/report.py RESULTS.json`.

A table stands between `<!-- name -->` and `<!-- /name -->`. Those whose suite is not in the JSON are left as they are.
"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

import matplotlib.pyplot as plt

import fastgd
from fastgd._profiling.tables import COLUMNS, format_number, format_seconds
from fastgd.plot._style import COLOURS, GREY

ROOT = Path(__file__).parent.parent
IMAGES = ROOT / "docs" / "images"


class Results:
    def __init__(self, path):
        report = json.loads(Path(path).read_text())
        if not report["fastgd"]["full"]:
            raise SystemExit("the docs take only the published sizes: run `pytest bench --full`")
        self.versions = report["fastgd"]["versions"]
        self.hardware = f"{report['fastgd']['threads']} threads of {report['machine_info']['cpu']['brand_raw']}"
        self.hardware += f" ({report['fastgd']['cpu']})"
        self.groups = defaultdict(dict)
        for entry in report["benchmarks"]:
            facts = entry["extra_info"]
            self.groups[entry["group"]][facts["contender"]] = facts | {"seconds": entry["stats"]["min"]}

    def suite(self, name):
        """{case: {contender: facts}}. Raises KeyError if the suite was not run."""
        cases = {group.partition(": ")[2]: rows for group, rows in self.groups.items() if group.split(":")[0] == name}
        if not cases:
            raise KeyError(name)
        return cases


def table(head, rows):
    rule = [":--", *["--:"] * (len(head) - 1)]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [head, rule, *rows])


def times(ratio):
    return f"{format_number(ratio)}×"


def best_rival(case):
    rivals = (facts for name, facts in case.items() if name not in ("fastgd", "floor"))
    return min(rivals, key=lambda facts: facts["seconds"])


def lead(case):
    return best_rival(case)["seconds"] / case["fastgd"]["seconds"]


def hardware(results):
    results.suite("optimum")
    return f"Measured on {results.hardware}, with {', '.join(map(' '.join, results.versions.items()))}."


def iteration(results):
    rows, over_floor = [], []
    for name, case in results.suite("iteration").items():
        ours, rival = case["fastgd"], best_rival(case)
        over_floor.append(ours["seconds"] / case["floor"]["seconds"])
        each = format_seconds(ours["seconds"] / ours["evaluations"])
        rows.append([name, each, f"{over_floor[-1]:.2f}", rival["contender"], times(lead(case))])
    summary = (
        f"The geometric mean over the floor is {geometric_mean(over_floor):.2f}, and the worst {max(over_floor):.2f}."
    )
    return f"{table(['shape, loss, order', 'iteration', 'over the floor', 'fastest rival', 'lead'], rows)}\n\n{summary}"


def dtype(results):
    cases = results.suite("dtype")
    gains = [times(case["float64"]["seconds"] / case["float32"]["seconds"]) for case in cases.values()]
    return table(["500k×100", *cases], [["float32's speed over float64's", *gains]])


def descent(results):
    rows = [
        [name, format_seconds(case["fastgd"]["seconds"]), format_seconds(case["NumPy"]["seconds"]), times(lead(case))]
        for name, case in results.suite("descent").items()
    ]
    return table(["1,000 iterations", "fastgd", "NumPy loop", "lead"], rows)


def ladder(results):
    [(shape, case)] = results.suite("ladder").items()
    slowest, floor = case["naive"]["seconds"], case["floor"]["seconds"]
    rungs = [dict(case[name], variant=name, speedup=slowest / case[name]["seconds"]) for name in fastgd.VARIANTS]
    title = f"{case['naive']['iterations']} iterations of least squares on {shape}"
    ax = fastgd.plot.comparison(fastgd.Comparison(rungs, title, None))
    ax.axvline(floor, color=GREY, linestyle=":", label="reading X once an iteration", zorder=0)
    ax.legend(loc="lower right", frameon=False)
    ax.figure.set_size_inches(7, 3.2)
    ax.figure.savefig(IMAGES / "ladder.png", dpi=110)
    for rung in rungs:
        passes = rung["passes"] // (rung["iterations"] + 1)  # the start is evaluated too
        rung.update(passes_per_iter=passes, floor_share=floor / rung["seconds"] if passes else None)
    keys = "passes_per_iter", "floor_share", "seconds", "speedup"
    rows = [[f"`{rung['variant']}`", *(COLUMNS[key].cell(rung[key]) for key in keys)] for rung in rungs]
    return f"{table([title, *(COLUMNS[key].title for key in keys)], rows)}\n\nMeasured on {results.hardware}."


def five_logistic(results):
    cases = results.suite("optimum")
    return [lead(case) for name, case in cases.items() if name.startswith("logistic") and "1000×10" not in name]


def optimum(results):
    rows = []
    for name, case in results.suite("optimum").items():
        ours, rival = case["fastgd"], best_rival(case)
        setting = f"{rival['contender']} {rival['solver']}{', scaled' * rival['standardise']}"
        theirs = format_seconds(rival["seconds"]), f"{max(rival['gap'], 0):.0e}"
        rows.append(
            [name, format_seconds(ours["seconds"]), ours["passes"], setting, *theirs, f"**{times(lead(case))}**"]
        )
    largest = max(abs(case["fastgd"]["gap"]) for case in results.suite("optimum").values())
    summary = f"The first five have a geometric mean of {times(geometric_mean(five_logistic(results)))}. "
    summary += f"fastgd's largest gap is {largest:.0e}."
    return (
        f"{table(['problem', 'fastgd', 'passes', 'fastest rival', 'its time', 'its gap', 'lead'], rows)}\n\n{summary}"
    )


def headline(results):
    cases, leads = results.suite("optimum"), five_logistic(results)
    rows = [["logistic regression, five problems", f"{times(min(leads))} to {times(max(leads))}"]]
    for name in ("least squares, hard", "Poisson", "lasso, easy 500k", "L1 logistic", "softmax", "sparse"):
        rows += [[case, times(lead(cases[case]))] for case in cases if case.startswith(name)]
    return f"{table(['time to the optimum', 'lead over the fastest rival'], rows)}\n\nMeasured on {results.hardware}."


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
    return f"{table(head, rows)}\n\nMeasured on {results.hardware}."


def startup(results):
    cases = results.suite("start-up").items()
    return table(
        ["a new process", "time"],
        [
            [f"{name}, {cache}", format_seconds(facts["seconds"])]
            for cache, case in cases
            for name, facts in case.items()
        ],
    )


def memory(results):
    case = results.suite("memory")[""]
    shares = [
        f"{facts['peak_bytes'] / 1e6:.0f} MB ({facts['peak_bytes'] / facts['x_bytes']:.1%})" for facts in case.values()
    ]
    small, large = results.suite("growth")[""].values()
    ratio = times(large["seconds"] / small["seconds"])
    growth = f"From {small['rows']:,} rows to {large['rows']:,}, `fit` takes {ratio} as long."
    return f"{table(['400 MB of X', *case], [['peak extra memory', *shares]])}\n\n{growth}"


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
    return f"""{table([f"logistic, hard {shape}", "time", "relative"], rows)}

A pass takes a worker {format_seconds(work)} for each chunk of {whole["chunk_bytes"] / 1e6:.0f} MB. With chunks of
one row, which leave only Dask's overhead, the whole cluster takes {format_seconds(overhead)} for each.

**A prediction, not a measurement:** a terabyte in such chunks, held in memory by 100 single-threaded workers, would
take {format_seconds(chunks * work / 100)} a pass. If all the overhead fell on the one scheduler, it would take up to
{format_seconds(chunks * overhead)}, which larger chunks would cut in proportion.

Out of core, `fit` read {far["x_bytes"] / 1e9:.1f} GB of Parquet in {far["passes"]} passes and
{format_seconds(far["seconds"])}, on workers limited to {far["limit_bytes"] / 1e9:.2f} GB in all. Their peaks added up
to {far["peak_bytes"] / 1e9:.2f} GB.

Measured on {results.hardware}, as two worker processes."""


def main(path):
    results = Results(path)
    pages = {page: page.read_text() for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}
    for make in (hardware, headline, ladder, iteration, dtype, descent, optimum, threads, startup, memory, dask):
        try:
            text = make(results)
        except KeyError as missing:
            print(f"{make.__name__}: left as it is, for want of {missing}")
            continue
        block = re.compile(f"(<!-- {make.__name__} -->\n).*?(<!-- /{make.__name__} -->)", re.DOTALL)
        pages = {
            page: block.sub(lambda match, text=text: f"{match[1]}{text}\n{match[2]}", old)
            for page, old in pages.items()
        }
    for page, text in pages.items():
        page.write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])

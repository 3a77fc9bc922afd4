"""The tables of time to the optimum."""

import itertools
from collections import defaultdict
from statistics import geometric_mean, median

from results import lead, megabytes, ranked_rivals, table, times

from fastgd._ladder.profiling.compare import format_seconds

PASSES = {"passes": lambda ours: ours["passes"]}
MEMORY = {"extra memory (of X's)": lambda ours: megabytes(ours) if "peak_bytes" in ours else ""}
HEADLINES = ["least squares, hard", "Poisson", "lasso, easy 500k", "embeddings", "flights", "text 100k×200k, `l2=1`"]
HEADLINES += ["the flights, from a formula"]


def races(results, *suites, columns=None):
    """A row for each case. `columns` maps further headings to functions of fastgd's facts."""
    rows, columns = [], columns or {}
    for name, case in itertools.chain(*(results.suite(suite).items() for suite in suites)):
        ours, (rival, *others) = case["fastgd"], ranked_rivals(case)
        mine = [format_seconds(ours["seconds"]), *(cell(ours) for cell in columns.values())]
        theirs = [rival["contender"], format_seconds(rival["seconds"]), f"**{times(lead(case))}**"]
        behind = "; ".join(f"{other['contender']} {times(other['seconds'] / ours['seconds'])}" for other in others)
        rows.append([name, *mine, *theirs, behind])
    return table(["problem", "fastgd", *columns, "fastest rival", "its time", "lead", "lead over others"], rows)


def hardware(results):
    """It speaks for the whole page."""
    results.suite("optimum")
    cases = [case for suite in results.suites.values() for case in suite.values() if "gap" in case.get("fastgd", ())]
    ours = max(case["fastgd"]["gap"] for case in cases)
    theirs = max(ranked_rivals(case)[0].get("gap", 0) for case in cases if len(case) > 1)
    return (
        f"{results.measured(*results.suites)}, with {', '.join(map(' '.join, results.versions.items()))}.\n"
        f"fastgd's largest gap is {ours:.0e}, and a fastest rival's {theirs:.0e}."
    )


def five_logistic(results):
    cases = results.suite("optimum")
    return [lead(case) for name, case in cases.items() if name.startswith("logistic") and "1000×10" not in name]


def optimum(results):
    remark = f"The first five have a geometric mean of {times(geometric_mean(five_logistic(results)))}."
    return f"{races(results, 'optimum', 'glm', 'wide', columns=PASSES)}\n\n{remark}"


def headline(results):
    cases, leads = results.suite("optimum"), five_logistic(results)
    cases = cases | results.suite("outputs") | results.suite("categories") | results.suite("sparse")
    cases |= results.suite("report")
    rows = [["logistic regression, five problems", f"{times(min(leads))} to {times(max(leads))}"]]
    for name in HEADLINES:
        rows += [[case, times(lead(cases[case]))] for case in cases if case.startswith(name)]
    return results.page("optimum", table(["time to the optimum", "lead over the fastest rival"], rows))


def small(results):
    return races(results, "small", "groups")


def paths(results):
    return races(results, "paths", "small paths", columns=MEMORY)


def options(results):
    rows = []
    for name, case in results.suite("options").items():
        ours, [other] = case["fastgd"]["seconds"], ranked_rivals(case)
        rows.append(
            [name, format_seconds(ours), other["contender"], format_seconds(other["seconds"]), times(1 / lead(case))]
        )
    return table(["work", "time", "beside", "its time", "ratio"], rows)


def outputs(results):
    return races(results, "outputs", columns=PASSES | MEMORY)


def sparse(results):
    return races(results, "sparse", "categories", columns=PASSES)


def levels(results):
    rows = []
    for name, case in results.suite("levels").items():
        first, *_ = case.values()
        for facts in case.values():
            seconds, peak = facts["seconds"], facts["peak_bytes"]
            time = f"{format_seconds(seconds)} ({times(seconds / first['seconds'])})"
            memory = f"{peak / 1e6:.0f} MB ({times(peak / first['peak_bytes'])})"
            rows.append([name, *(f"{size:,}" for size in facts["shape"]), facts["passes"], time, memory])
    return table(["frame", "rows", "levels", "passes", "time", "extra memory"], rows)


def tables(results):
    cases, models = results.suite("tables"), defaultdict(list)
    for name, case in cases.items():
        models[name.split()[0]].append(case)
    rows = []
    for name, fits in (models | {"both": list(cases.values())}).items():
        worst, leads = min(fits, key=lead), list(map(lead, fits))
        shape = "×".join(map(str, worst["fastgd"]["shape"]))
        ours = format_seconds(median(case["fastgd"]["seconds"] for case in fits))
        spread = times(median(leads)), times(max(leads)), times(min(leads))
        rows.append([name, len(fits), ours, *spread, f"{worst['fastgd']['source']}, {shape}"])
    m, n = map(median, zip(*(case["fastgd"]["shape"] for case in cases.values()), strict=True))
    head = ["real tables", "fits", "fastgd's median", "median lead", "largest", "least", "where it is least"]
    return f"{table(head, rows)}\n\nThe median table has {m:.0f} rows and {n:.0f} features."


def sweep(results):
    grid = defaultdict(dict)
    for name, case in results.suite("sweep").items():
        m, n = case["fastgd"]["shape"]
        cell = f"{format_seconds(case['fastgd']['seconds'])} ({times(lead(case))})"
        grid[f"{name.rpartition(' ')[0]}, {n} features"][m] = cell
    sizes = sorted(set().union(*grid.values()))
    rows = [[name, *(cells.get(m, "") for m in sizes)] for name, cells in grid.items()]
    return table(["time (lead), by rows", *(f"{m:,}" for m in sizes)], rows)


def softmax_pass(results):
    rows = []
    for name, case in results.suite("softmax pass").items():
        seconds, limits = case["fastgd"]["seconds"], list(map(min, zip(*case["fastgd"]["limits"], strict=True)))
        rows.append([name, *map(format_seconds, [seconds, *limits]), f"{seconds / max(limits):.2f}"])
    head = ["one softmax pass", "time", "arithmetic limit", "memory floor", "over the larger"]
    return table(head, rows)


def reports(results):
    return races(results, "report", "effects")


def effects_growth(results):
    rows = [
        [
            f"{loss}, {m} rows",
            f"{facts['levels']:,}",
            format_seconds(facts["seconds"]),
            f"{facts['peak_bytes'] / 1e6:.0f} MB",
        ]
        for loss, case in results.suite("effects growth").items()
        for m, facts in case.items()
    ]
    return table(["a fifth move", "levels", "time", "extra memory"], rows)


TABLES = [hardware, headline, optimum, small, tables, sweep, paths, options, outputs, softmax_pass, sparse, levels]
TABLES += [reports, effects_growth]

"""pytest-benchmark's JSON files, read by suite, case and contender, and the formats that the tables share."""

import json
from collections import defaultdict
from pathlib import Path

from fastgd._ladder.profiling.compare import format_number

ROOT = Path(__file__).parent.parent


class Results:
    """A case in a later file replaces the whole of it in an earlier one, so that each ratio comes from one run."""

    def __init__(self, paths):
        self.suites, self.machines, self.versions = defaultdict(dict), defaultdict(dict), {}
        for path in paths:
            report = json.loads(Path(path).read_text())
            run, groups = report["fastgd"], defaultdict(dict)
            if not run["full"]:
                raise SystemExit(f"{path}: the docs take only the published sizes, so run `pytest bench --full`")
            self.versions |= run["versions"]
            for entry in report["benchmarks"]:
                facts = entry["extra_info"]
                if "contender" in facts:  # else its answer failed the check
                    groups[entry["group"]][facts["contender"]] = facts | {"seconds": entry["stats"]["min"]}
            machine = f"{run['threads']} threads of {report['machine_info']['cpu']['brand_raw']} ({run['cpu']})"
            for group, contenders in groups.items():
                suite, _, case = group.partition(": ")
                self.suites[suite][case], self.machines[suite][case] = contenders, machine

    def suite(self, name):
        """{case: {contender: facts}}. Raises KeyError if the suite was not run."""
        if name not in self.suites:
            raise KeyError(name)
        return self.suites[name]

    def measured(self, *suites):
        machines = dict.fromkeys(machine for suite in suites for machine in self.machines[suite].values())
        return f"Measured on {' and on '.join(machines)}"

    def page(self, suite, text):
        """With the hardware behind it, for a table that stands apart from the benchmarks' own page."""
        return f"{text}\n\n{self.measured(suite)}."


def table(head, rows):
    rule = [":--", *["--:"] * (len(head) - 1)]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [head, rule, *rows])


def times(ratio):
    return f"{format_number(ratio)}×"


def megabytes(facts):
    return f"{facts['peak_bytes'] / 1e6:.0f} MB ({facts['peak_bytes'] / facts['x_bytes']:.1%})"


def ranked_rivals(case):
    """Fastest first. Raises KeyError if none was timed."""
    rivals = sorted((facts for name, facts in case.items() if name != "fastgd"), key=lambda facts: facts["seconds"])
    if not rivals:
        raise KeyError("a rival")
    return rivals


def lead(case):
    return ranked_rivals(case)[0]["seconds"] / case["fastgd"]["seconds"]

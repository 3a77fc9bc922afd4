"""Rewrite the tables and charts in the docs from pytest-benchmark's JSON: `python bench/report.py RESULTS.json ...`.

A table stands between `<!-- name -->` and `<!-- /name -->`. Those whose suite is in no file are left as they are.
"""

import re
import sys

import report_descent
import report_fits
from results import ROOT, Results


def main(paths):
    results = Results(paths)
    pages = {page: page.read_text() for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}
    for make in (*report_fits.TABLES, *report_descent.TABLES):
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
    main(sys.argv[1:])

"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import fastgd

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run_and_print_what_they_say(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for example in examples(page):
        exec(example, names)
        printed = capsys.readouterr().out.splitlines()
        assert [line for line in re.findall(r"print\(.*\)  # (.*)", example) if line not in printed] == []
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_ladder_quotes_the_kernels_that_run():
    text = (ROOT / "docs" / "ladder.md").read_text(encoding="utf-8")
    excerpts = re.findall(r"^```py\n# (\S+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert {Path(file).stem for file, _ in excerpts} >= set(fastgd.VARIANTS)
    for file, code in excerpts:
        source = (ROOT / file).read_text(encoding="utf-8")
        assert [piece for piece in code.split("\n\n\n") if piece not in source] == []

"""`fastgd show`."""

import inspect
import re

import pytest

import fastgd
from fastgd._cli import main
from fastgd._ladder.rungs import interchanged, naive, refactored

MINE = """
from numba import njit, prange

def plain(X, y, theta, learning_rate, iterations):
    for i in prange(len(y)):
        theta[i] -= learning_rate * y[i]
    return theta

threaded, serial = njit(parallel=True)(plain), njit(plain)
"""


@pytest.fixture
def show(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "mine.py").write_text(MINE)

    def show(*arguments):
        assert main(["show", *arguments]) == 0
        return capsys.readouterr().out

    return show


@pytest.mark.parametrize("variant", fastgd.VARIANTS)
def test_the_source_comes_with_its_place(show, variant):
    text = show(variant)
    assert re.match(rf"# fastgd._ladder.rungs.{variant}\.py", text)
    assert "def descend(" in text


@pytest.mark.parametrize("rung", [naive, refactored, interchanged])
def test_a_prange_rung_is_a_plain_numba_function(show, rung):
    source = inspect.getsource(rung.descend.py_func)
    assert source.startswith("@njit(parallel=True")
    assert source in show(rung.__name__.rpartition(".")[2])


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["naive", "interchanged", "blocked", "gram", "mine.py:serial"])
def test_the_machine_code_is_a_loop_with_its_widths(show, kernel):
    assert re.search(r"# takes \d+\n", show(kernel, "--asm"))


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["interchanged", "mine.py:threaded"])
def test_the_report_is_numbas(show, kernel):
    assert "Parallel loop listing" in show(kernel, "--parallel")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("vectorized --asm", "BLAS does the arithmetic"),
        ("gram --parallel", "no prange loop"),
        ("mine.py:serial --parallel", "prange is plain range"),
        ("mine.py:threaded", "compiled by njit(parallel=True)"),
    ],
)
def test_it_says_what_cannot_be_seen(show, arguments, words):
    assert words in show(*arguments.split())


@pytest.mark.parametrize(("arguments", "words"), [("mine.py:plain --asm", "@njit"), ("fast", "not one of naive")])
def test_what_cannot_be_shown_is_refused(show, capsys, arguments, words):
    with pytest.raises(SystemExit, match="2"):
        show(*arguments.split())
    assert words in capsys.readouterr().err

"""The command line."""

import inspect
import json
import re

import numpy as np
import pytest
from loops import descend
from reference import Model

import fastgd
from fastgd._cli import main


class TestCommands:
    @pytest.mark.slow
    def test_the_demo(self, capsys):
        assert main([]) == 0
        lines = {line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.splitlines() if line.strip()}
        X, y = fastgd.datasets.load_rand_health()
        shown = [float(lines[name][0]) for name in ["intercept", *fastgd.datasets.RAND_HEALTH_FEATURES]]
        assert Model(X, y, "poisson").gap(np.array(shown)) < 1e-5
        assert all(float(lines[variant][-1]) < 1e-9 for variant in fastgd.VARIANTS)

    @pytest.mark.slow
    def test_compare(self, capsys):
        main(
            [
                "compare",
                "--shape=2e3x3",
                "--loss=logistic",
                "--order=F",
                "--dtype=float32",
                "--variants=vectorized,blocked",
                "--threads=1",
                "--json",
            ]
        )
        report = json.loads(capsys.readouterr().out)
        assert report["problem"] == dict(
            shape=[2000, 3], loss="logistic", dtype="float32", order="F", threads=1, iterations=10
        )
        assert [(row["variant"], row["agrees"]) for row in report["rows"]] == [("vectorized", True), ("blocked", True)]

    @pytest.mark.slow
    @pytest.mark.parametrize(("budget", "measured"), [("1000", True), ("1e-9", False)])
    def test_profile_keeps_to_its_budget(self, capsys, tmp_path, budget, measured):
        main(
            [
                "profile",
                "--sweeps=features,threads",
                "--variants=blocked",
                "--budget",
                budget,
                "--output",
                str(tmp_path),
            ]
        )
        report = json.loads((tmp_path / "profile.json").read_text())
        assert {point["seconds_per_iter"] is not None for point in report["points"]} == {measured}
        title, _, row = capsys.readouterr().out.splitlines()[:3]
        assert re.fullmatch(r"With [\d,]+ samples, \d+ threads?, C order, float64:", title)
        assert (row.count("n^"), row.endswith("n^1")) == (1 + measured, True)
        assert (tmp_path / "profile.png").read_bytes().startswith(b"\x89PNG")

    @pytest.mark.slow
    def test_info_finds_every_hot_loop_vectorised(self, capsys):
        main(["info", "--json"])
        report = json.loads(capsys.readouterr().out)
        assert report["versions"]["fastgd"] == fastgd.__version__
        assert min(report["simd_bits"].values()) >= 128

    @pytest.mark.parametrize(
        "arguments",
        [
            "--nope",
            "nope",
            "compare --shape 5",
            "compare --shape 0x3",
            "compare --threads 1.5",
            "compare --variants fast",
            "compare --loss poisson --variants gram",
            "compare --plot bars.txt",
            "compare --plot absent/bars.png",
            "profile --budget nan",
        ],
    )
    def test_a_bad_flag_gets_one_line_and_status_2(self, capsys, arguments):
        with pytest.raises(SystemExit, match="2"):
            main(arguments.split())
        assert len(capsys.readouterr().err.splitlines()) == 1


@pytest.mark.usefixtures("one_round")
class TestAUsersLoop:
    @pytest.fixture(autouse=True)
    def files(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(tmp_path)  # so that the path is restored
        (tmp_path / "names.py").write_text(f"{inspect.getsource(descend)}_first = second = descend")
        chatty = "def lost(X, y, theta, *_):\n    print('hello')\n    return theta * float('nan')\n"
        (tmp_path / "json.py").write_text(f"print('hello')\n{inspect.getsource(descend)}{chatty}")
        (tmp_path / "broken.py").write_text("\n1 / 0\n")

    @pytest.mark.slow
    def test_compare(self, capsys):
        main(["compare", "--shape=200x3", "--variants=gram", "--loop=json.py:descend", "--loop=json.py:lost", "--json"])
        out, err = capsys.readouterr()
        rows = [(row["variant"], row["speedup"] is None) for row in json.loads(out)["rows"]]
        assert rows == [("gram", False), ("descend", False), ("lost", True)]
        assert "fastgd: warning: lost is not finite" in err

    @pytest.mark.slow
    def test_loops_keep_the_names_that_were_typed_and_are_plotted(self, capsys, tmp_path):
        loops = ["--loop=names.py:_first", "--loop=names.py:second"]
        main(["compare", "--shape=200x3", "--variants=blocked", *loops, "--json", "--plot=bars.svg"])
        assert [row["variant"] for row in json.loads(capsys.readouterr().out)["rows"]] == [
            "blocked",
            "_first",
            "second",
        ]
        assert "_first: " in (tmp_path / "bars.svg").read_text(encoding="utf-8")

    @pytest.mark.slow
    def test_profile(self, capsys):
        main(["profile", "--sweeps=order", "--variants=blocked", "--loop=json.py:descend", "--budget=1e4", "--json"])
        points = json.loads(capsys.readouterr().out)["points"]
        assert [point["variant"] for point in points if point["seconds_per_iter"] > 0] == ["blocked", "descend"] * 2

    @pytest.mark.parametrize(
        ("loop", "message"),
        [
            ("json.py", "not FILE.py:FUNCTION"),
            ("absent.py:descend", "no file absent.py"),
            ("json.py:ascend", "it defines descend, lost"),
            ("broken.py:descend", "ZeroDivisionError at line 2"),
        ],
    )
    def test_a_loop_that_cannot_be_loaded(self, capsys, loop, message):
        with pytest.raises(SystemExit, match="2"):
            main(["compare", "--loop", loop])
        assert message in capsys.readouterr().err

"""A new process, from its start to its first result."""

import os
import subprocess
import sys
import tempfile

import pytest

import fastgd

DATA = "import numpy as np; X = np.random.default_rng(0).normal(size=(200, 3)); y = X[:, 0] > np.sin(np.arange(200))\n"
PROGRAMS = {
    "fit": DATA + "import fastgd; print(fastgd.fit(X, y, loss='logistic', l2=1.0).coef[0])",
    "gradient_descent": DATA + "import fastgd; print(fastgd.gradient_descent(X, y, loss='logistic', l2=1.0).coef[0])",
    "scikit-learn": DATA + "from sklearn.linear_model import LogisticRegression as L; print(L().fit(X, y).coef_[0, 0])",
}


def run(arguments, cache):
    return subprocess.check_output([sys.executable, *arguments], env=os.environ | {"NUMBA_CACHE_DIR": str(cache)})


def start(contender, cache):
    return float(run(["-c", PROGRAMS[contender]], cache))


@pytest.fixture(scope="module")
def agrees(tmp_path_factory):
    expected = start("scikit-learn", tmp_path_factory.mktemp("unused"))

    def check(coefficient):
        assert coefficient == pytest.approx(expected, rel=1e-2)

    return check


@pytest.mark.parametrize("contender", ["fit", "gradient_descent"])
def test_cold(benchmark, agrees, full, tmp_path, contender):
    benchmark.group, benchmark.extra_info["contender"] = "start-up: cold cache", contender
    agrees(benchmark.pedantic(lambda: start(contender, tempfile.mkdtemp(dir=tmp_path)), rounds=2 if full else 1))


@pytest.mark.parametrize("contender", ["fit", "scikit-learn"])
def test_warm(race, agrees, tmp_path, contender):
    race("start-up: warm cache", contender, lambda: start(contender, tmp_path), agrees, seconds=6)


def test_serving(race, tmp_path):
    X, y = fastgd.datasets.make_problem(200, 3, loss="logistic")
    model = fastgd.fit(X, y, loss="logistic")
    code = f"import fastgd; print(fastgd.Result.from_json({model.to_json()!r}).predict([[1, 2, 3]])[0])"

    def check(probability):
        assert probability == pytest.approx(model.predict([[1, 2, 3]])[0])

    race("start-up: no cache", "predict", lambda: float(run(["-c", code], tmp_path)), check, seconds=3)


def test_compile(race, full, tmp_path):
    if not full:
        pytest.skip("it takes minutes")

    def weigh(_):
        return dict(cache_bytes=sum(path.stat().st_size for path in tmp_path.rglob("*")))

    race("ahead", "fastgd compile", lambda: run(["-m", "fastgd", "compile"], tmp_path), weigh, once=True)

"""`pytest bench` runs every suite on a tenth of the rows. `pytest bench --full` runs the published sizes."""

import functools
import math
import os
import time

import pytest
from contest import SETTLE_SECONDS, Contest, version
from llvmlite.binding import get_host_cpu_name

import fastgd
from fastgd._jit import threads
from fastgd._ladder.profiling import timing

PACKAGES = [
    "numba",
    "numpy",
    "scipy",
    "scikit-learn",
    "scikit-learn-intelex",
    "glum",
    "statsmodels",
    "pyfixest",
    "skglm",
    "celer",
    "python-glmnet",
    "jax",
    "dask",
    "dask-glm",
]
MOST_ROUNDS = 2000


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="use the published sizes")
    parser.addoption("--search", action="store_true", help="find and cache the rivals' settings, and time nothing")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--search", False):
        items[:] = [item for item in items if "compete" in item.fixturenames and item.callspec.params["rival"] is None]


def pytest_benchmark_update_json(config, benchmarks, output_json):
    output_json["fastgd"] = {
        "full": config.getoption("--full"),
        "threads": threads.available(),
        "cpu": get_host_cpu_name(),
        "versions": {"fastgd": fastgd.__version__} | {name: version(name) for name in PACKAGES if version(name)},
    }


def pytest_report_header(config):
    pinned = [name for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE") if name in os.environ]
    return [f"unset {name}: it may slow the rivals" for name in pinned]


@pytest.fixture(scope="session")
def full(request):
    return request.config.getoption("--full")


@pytest.fixture(scope="session")
def rows(full):
    """Scales a published number of rows to this run."""
    return lambda m: m if full else m // 10


@pytest.fixture
def race(benchmark, full):
    """Times one contender, after a warm-up run whose answer `check` has passed. What `check` returns is recorded.

    Work that is too slow to repeat runs `once`, and is recorded only if that run's answer passes. `between` runs
    before each round, off the clock.
    """

    def run(group, contender, work, check=None, seconds=1.0, once=False, between=None, **facts):
        benchmark.group, seconds = group, seconds if full else seconds / 5
        began = time.perf_counter()
        answer, compiling = timing.with_compile_seconds((lambda: benchmark.pedantic(work)) if once else work)
        took = time.perf_counter() - began - compiling
        benchmark.extra_info.update(contender=contender, **facts, **((check and check(answer)) or {}))
        if once:
            return
        if benchmark.disabled:
            benchmark(lambda: answer)
            return
        time.sleep(min(SETTLE_SECONDS, seconds))
        if took < seconds / 3:  # a short first run says little about the later ones
            took = timing.with_seconds(work)[1]
        benchmark.pedantic(work, setup=between, rounds=min(max(2, math.ceil(seconds / took)), MOST_ROUNDS))

    return run


@pytest.fixture
def in_turns(race, full):
    """Records the best of some `compare` runs. Its contenders take turns, so small gains survive a machine's drift."""

    def run(group, X, y, repeats, **options):
        def best(outcomes):
            each_row = list(zip(*(outcome.rows for outcome in outcomes), strict=True))
            assert all(row["agrees"] for rows in each_row for row in rows)
            rows = [min(rows, key=lambda row: row["seconds"]) for rows in each_row]
            return dict(rows=rows, floor=min(outcome.floor_seconds for outcome in outcomes))

        def work():
            return [fastgd.compare(X, y, max_iter=20 if full else 2, **options) for _ in range(repeats if full else 1)]

        race(group, "all", work, best, once=True)

    return run


@pytest.fixture(scope="module")
def contest(rows, full, request):
    """A case's contest. The last is kept, since its contenders follow one another."""
    return functools.lru_cache(maxsize=1)(lambda case: Contest(case, rows, full, request.config.cache))


@pytest.fixture
def compete(contest, race, case, rival, request):
    """Times `rival` on `case`, as part of the named suite. `weigh` records fastgd's peak memory too."""

    def run(suite, weigh=False):
        if request.config.getoption("--search"):
            print(case.name, contest(case).prepare())
        elif rival:
            contest(case).time_rival(race, f"{suite}: {case.name}", rival)
        else:
            contest(case).time_fastgd(race, f"{suite}: {case.name}", weigh)

    return run

"""`pytest bench` runs every suite on a tenth of the rows. `pytest bench --full` runs the published sizes."""

import os
import time
from importlib import metadata

import pytest
from llvmlite.binding import get_host_cpu_name

import fastgd
from fastgd._kernels import threads

PACKAGES = [
    "numba",
    "numpy",
    "scipy",
    "scikit-learn",
    "scikit-learn-intelex",
    "glum",
    "skglm",
    "jax",
    "dask",
    "dask-glm",
]
# Long enough for the last contender's idle threads to stop spinning.
SETTLE_SECONDS = 0.3
LONG_SECONDS = 2.0


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="use the published sizes (an hour, the first time)")


def pytest_benchmark_update_json(config, benchmarks, output_json):
    installed = {dist.name: dist.version for dist in metadata.distributions()}
    output_json["fastgd"] = {
        "full": config.getoption("--full"),
        "threads": threads.available(),
        "cpu": get_host_cpu_name(),
        "versions": {"fastgd": fastgd.__version__} | {name: installed[name] for name in PACKAGES if name in installed},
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
    """Times one contender, after a warm-up run whose answer `check` has passed. What `check` returns is stored."""

    def run(group, contender, work, check=None, seconds=1.0, **facts):
        benchmark.group = group
        began = time.perf_counter()
        answer = work()
        slow = time.perf_counter() - began > LONG_SECONDS and contender != "fastgd"  # whose first run may compile
        benchmark.extra_info.update(contender=contender, **facts, **((check and check(answer)) or {}))
        if benchmark.disabled:
            return benchmark(lambda: answer)
        time.sleep(SETTLE_SECONDS if full else SETTLE_SECONDS / 3)
        if slow:
            return benchmark.pedantic(work, rounds=2)
        began = time.perf_counter()
        work()
        rounds = (seconds if full else seconds / 5) / (time.perf_counter() - began)
        return benchmark.pedantic(work, rounds=max(3 if full else 2, min(200, int(rounds))))

    return run

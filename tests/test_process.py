"""fastgd inside someone else's program."""

import importlib.util
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fastgd

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these rely on fork, signals and memory limits")

WORK = """
import fastgd, numpy as np
X, y = fastgd.datasets.make_problem(100_000, 6, loss="logistic")
TASKS = [*fastgd.VARIANTS, "fit"]
def work(task):
    if task == "fit":
        return fastgd.fit(X, y, loss="logistic").cost
    return fastgd.gradient_descent(X, y, variant=task, learning_rate=0.1, max_iter=3, grad_tol=0).cost
expected = [work(task) for task in TASKS]
"""
SMALL = "import fastgd; print(round(fastgd.cost_and_gradient([0, 0], [1, 2], [2, 2])[0], 9))"


@pytest.mark.parametrize("layer", ["workqueue", "omp", "tbb"])
def test_many_python_threads_get_right_answers_and_leave_the_settings_alone(python, layer):
    try:
        importlib.import_module("numba.np.ufunc." + {"omp": "omppool", "tbb": "tbbpool"}.get(layer, layer))
    except ImportError:
        pytest.skip(f"the {layer} layer is not installed")
    code = """
import numba, threadpoolctl
from concurrent.futures import ThreadPoolExecutor
def settings():
    pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    return numba.get_num_threads(), numba.config.THREADING_LAYER, pools
before = settings()
fastgd.fit(X, y, n_threads=2)
print(np.allclose(list(ThreadPoolExecutor(7).map(work, TASKS * 8)), expected * 8, rtol=1e-13), settings() == before)
"""
    assert python(WORK + code, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS=4) == "True True"


def test_forked_spawned_and_joblib_workers(python):
    code = """
import functools, joblib, multiprocessing, warnings
warnings.filterwarnings("ignore", ".*fork.*", DeprecationWarning)
fit = functools.partial(fastgd.fit, y=y, loss="logistic")
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(np.allclose(pool.map_async(work, TASKS).get(600), expected, rtol=1e-13))
with multiprocessing.get_context("spawn").Pool(1) as pool:
    print(pool.apply(fit, [X]).cost == expected[-1])
print([run.cost for run in joblib.Parallel(2)(joblib.delayed(fit)(X) for _ in range(2))] == expected[-1:] * 2)
"""
    assert python(WORK + code).split() == ["True"] * 3


def test_a_first_import_in_a_child_forked_from_a_numba_user(python):
    code = """
import multiprocessing, numba, numpy as np, warnings
warnings.filterwarnings("ignore", ".*fork.*", DeprecationWarning)
numba.njit(parallel=True)(lambda values: values.sum())(np.ones(9))
def child():
    import fastgd
    print(fastgd.fit(*fastgd.datasets.make_problem(100_000, 6)).status)
process = multiprocessing.get_context("fork").Process(target=child)
process.start()
process.join()
"""
    assert python(code) == "optimal"


def test_ctrl_c_ends_each_kind_of_long_call_and_leaves_the_library_usable(python):
    """None of these calls would end before the test's time limit, and the first two are all one iteration."""
    code = """
import signal
signal.signal(signal.SIGALRM, signal.default_int_handler)
wide = np.zeros((16, 2_000_000))
endless = dict(learning_rate=1e-9, max_iter=10**15, grad_tol=0)
calls = [lambda v=v: fastgd.gradient_descent(wide, y[:16], variant=v, **endless) for v in fastgd.VARIANTS[:2]]
calls += [lambda v=v: fastgd.gradient_descent(X, y, variant=v, **endless) for v in fastgd.VARIANTS]
calls += [lambda: fastgd.gradient_descent(X, y, batch_size=1, **endless), lambda: [work("fit") for _ in range(10**9)]]
fastgd.gradient_descent(X, y, batch_size=1, **endless | {"max_iter": 1})
interrupted = 0
for call in calls:
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.4)
        call()
    except KeyboardInterrupt:
        interrupted += 1
print(interrupted, np.allclose([work(task) for task in TASKS], expected, rtol=1e-13))
"""
    assert python(WORK + code) == "10 True"


def test_a_warm_cache_compiles_nothing(python):
    counted = f"""
    from numba.core import event
    with event.install_recorder("numba:run_pass") as passes:
        exec({WORK!r})
    print(len(passes.buffer))
    """
    python(WORK)
    assert python(counted) == "0"


def test_processes_that_start_cold_together_leave_a_sound_cache(python, tmp_path):
    def gradient(dtype):
        code = f"""
        import fastgd, numpy as np
        print(*fastgd.cost_and_gradient([0, 0, 0], np.eye(2, dtype="{dtype}"), [2, 4])[1])
        """
        return python(code, NUMBA_CACHE_DIR=tmp_path)

    with ThreadPoolExecutor(3) as pool:
        for _ in ("cold", "warm"):
            assert set(pool.map(gradient, ["f8", "f4", "f8"])) == {"-3.0 -1.0 -2.0"}


@pytest.fixture
def installed_copy(tmp_path):
    shutil.copytree(Path(fastgd.__file__).parent, tmp_path / "fastgd", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path / "fastgd"


def test_an_edit_to_a_callee_never_runs_stale_code(python, installed_copy):
    code = SMALL.replace("[2, 2])", "[2, 2], variant='vectorized')")
    assert python(code, PYTHONPATH=installed_copy.parent) == "2.0"
    losses = installed_copy / "_kernels" / "losses.py"
    losses.write_text(losses.read_text().replace("return 0.5 * (z - y)", "return 1.5 * (z - y)"))
    assert python(code, PYTHONPATH=installed_copy.parent) == "6.0"


def test_nowhere_to_cache(python, installed_copy):
    # Files where the folders should be stop even the superuser, whom permissions do not.
    for folder in [installed_copy, *(path for path in installed_copy.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    nowhere = installed_copy / "py.typed" / "cache"
    code = SMALL + "; print(fastgd._kernels.jit.cache_folder())"
    assert python(code, PYTHONPATH=installed_copy.parent, NUMBA_CACHE_DIR=nowhere, XDG_CACHE_HOME=nowhere).split() == [
        "2.0",
        "None",
    ]


def test_importing_and_using_it_brings_in_no_extras_and_fixes_no_start_method(python):
    code = """
import multiprocessing, sys, threading, fastgd
print([name for name in ("dask", "matplotlib", "narwhals", "pandas", "sklearn", "tqdm") if name in sys.modules])
fastgd.fit([1, 2, 3], [1, 2, 4])
print(multiprocessing.get_start_method(allow_none=True), threading.active_count())
"""
    assert python(code).splitlines() == ["[]", "None 1"]


def test_limits_refuse_before_they_allocate(python):
    code = """
import fastgd, numpy as np, resource
wide = np.ones((2, 20_001))
fastgd.gradient_descent([1, 2], [1, 2])
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
for call in (
    lambda: fastgd.normal_equation(wide, [1, 2]),
    lambda: fastgd.gradient_descent(wide, [1, 2], variant="gram"),
    lambda: fastgd.fit(wide, [0, 10**9], loss="softmax"),
):
    try:
        call()
    except ValueError as error:
        print(error)
print(fastgd.gradient_descent([1, 2], [1, 2], max_iter=10**18, record_path=True).status)
"""
    normal, gram, classes, endless = python(code).splitlines()
    assert "20,000 features" in normal
    assert "20,000 features" in gram
    assert "10,000 classes" in classes
    assert endless == "grad_tol"


@pytest.mark.parametrize("order", "CF")
def test_indices_past_two_to_the_31(python, order):
    code = f"""
import fastgd, mmap, numpy as np
m, n = 2**21 + 5, 1025
pages = mmap.mmap(-1, 4 * m * n, flags=mmap.MAP_PRIVATE)  # untouched pages take no memory
X = np.ndarray((m, n), np.float32, pages, order="{order}")
X[-1, -1] = m
print(np.flatnonzero(fastgd.cost_and_gradient(np.zeros(n), X, -np.ones(m), fit_intercept=False)[1] == 1))
"""
    assert python(code) == "[1024]"

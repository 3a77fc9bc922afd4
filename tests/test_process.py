"""fastgd inside someone else's program."""

import importlib.util
import sys

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="these rely on fork, signals and memory limits"),
]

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
# Forks while another thread is inside `pause()`, and prints the child's answer.
FORK = """
import fastgd, os, signal, threading, warnings
fastgd.fit  # loads the solver, whose fork hooks must be registered first so that they run after the one below
warnings.filterwarnings("ignore", ".*fork.*", DeprecationWarning)
paused, forking, forked = (threading.Event() for _ in range(3))
os.register_at_fork(before=forking.set, after_in_parent=forked.set)
def pause(until=forking):
    if not paused.is_set():
        paused.set()
        until.wait()
def fork_during(work, child):
    thread = threading.Thread(target=work)
    thread.start()
    paused.wait()
    if os.fork() == 0:
        signal.alarm(600)
        print(child(), flush=True)
        os._exit(0)
    thread.join()
    assert os.wait()[1] == 0
def slope():
    return round(fastgd.fit([0, 1, 2], [1, 3, 5]).coef[0], 9)
"""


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


OPENMP_USERS = {
    "numba": "numba.njit(parallel=True)(lambda values: values.sum())(np.ones(9))",
    "another library": """
gomp = ctypes.CDLL("libgomp.so.1")
gomp.GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)
""",
    "none": "",
}


@pytest.mark.parametrize("user", OPENMP_USERS)
def test_a_first_import_after_a_plain_fork_is_serial_only_if_the_parent_had_openmp(python, user):
    pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    code = f"""
import ctypes, numba, numpy as np, os, signal, warnings
warnings.filterwarnings("ignore", ".*fork.*", DeprecationWarning)
{OPENMP_USERS[user]}
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
signal.alarm(600)
import fastgd
print(fastgd.fit(*fastgd.datasets.make_problem(100_000, 6)).status, fastgd._jit.threads.available(), flush=True)
os._exit(0)
"""
    child, parent = python(code, NUMBA_THREADING_LAYER="omp", NUMBA_NUM_THREADS=2).splitlines()
    assert (child, parent) == (f"optimal {2 if user == 'none' else 1}", "optimal 2")


def test_a_fork_while_another_thread_compiles(python, tmp_path):
    code = """
from numba.core import event
class Pause(event.Listener):
    on_start = on_end = lambda *_: pause()
event.register("numba:run_pass", Pause())
fork_during(slope, slope)
"""
    assert python(FORK + code, NUMBA_CACHE_DIR=tmp_path) == "2.0"


def test_a_fork_while_another_thread_computes_a_cached_property(python):
    code = """
from fastgd._base.forks import cached_property
class Lazy:
    @cached_property
    def value(self):
        pause(until=forked)
        return object()
lazy = Lazy()
fork_during(lambda: lazy.value, lambda: lazy.value is lazy.value)
"""
    assert python(FORK + code) == "True"


def test_a_fork_while_another_thread_fits_gives_the_child_its_blas_back(python):
    code = """
import threadpoolctl
def counts():
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}
def work():
    fastgd.fit([0, 1, 2, 3], [0, 1, 0, 1], loss="logistic", callback=lambda _: pause(until=forked))
slope()
with threadpoolctl.threadpool_limits(3, "blas"):
    fork_during(work, lambda: (counts(), float(slope()), counts()))
"""
    assert python(FORK + code) == "({3}, 2.0, {3})"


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


def test_without_the_jit_every_entry_says_why_not(python):
    code = """
import fastgd, fastgd.estimators
X, y = [0, 1, 2], [1, 3, 5]
calls = [lambda v=v: fastgd.gradient_descent(X, y, variant=v) for v in fastgd.VARIANTS]
calls += [lambda f=f: f(X, y) for f in (fastgd.fit, fastgd.normal_equation, fastgd.compare)]
calls += [lambda: fastgd.fit(X, y, loss=fastgd.Loss(lambda z, y: ((z - y) ** 2, 2 * (z - y))))]
for call in calls:
    try:
        call()
    except RuntimeError as error:
        print("NUMBA_DISABLE_JIT" in str(error))
"""
    assert python(code, NUMBA_DISABLE_JIT=1).split() == ["True"] * 10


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

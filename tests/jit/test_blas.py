"""fastgd holds BLAS to fewer threads while it runs, and leaves it as it was found."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.linalg  # noqa: F401 (loads SciPy's own BLAS)
import threadpoolctl

import fastgd
from fastgd._jit import blas
from fastgd._jit.threads import blas_threads

LIBRARIES = threadpoolctl.ThreadpoolController().select(internal_api="openblas").select(threading_layer="pthreads")
needs_openblas = pytest.mark.skipif(not LIBRARIES.lib_controllers, reason="no BLAS here has one count for the process")


def counts():
    return {library["num_threads"] for library in LIBRARIES.info()}


@pytest.fixture
def four_threads():
    with LIBRARIES.limit(limits=4):
        yield


@pytest.fixture
def two_workers():
    """Two functions, each of which runs its argument on a thread of its own and waits for the answer."""
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        yield [lambda task, pool=pool: pool.submit(task).result() for pool in (first, second)]


@needs_openblas
@pytest.mark.parametrize("limits", [(1, 1), (1, 2), (2, 1)], ids=str)
@pytest.mark.parametrize("leaving", [(0, 1), (1, 0)], ids=str)
def test_overlapping_calls_get_the_least_count_until_the_last_leaves(four_threads, two_workers, limits, leaving):
    calls, (early, late) = [blas_threads(limit) for limit in limits], leaving
    for worker, call in zip(two_workers, calls, strict=True):
        worker(call.__enter__)
    seen = [counts()]
    for index in (early, late):
        two_workers[index](calls[index].__exit__)
        seen.append(counts())
    assert seen == [{1}, {limits[late]}, {4}]


@needs_openblas
def test_a_fit_that_fails_restores_the_count(four_threads):
    def fail(_):
        raise LookupError(counts())

    with pytest.raises(LookupError, match=r"^\{1\}$"):
        fastgd.fit([0, 1, 2, 3], [0, 1, 0, 1], loss="logistic", callback=fail)
    assert counts() == {4}


@needs_openblas
def test_other_threads_can_still_set_the_count_after_a_fit(two_workers):
    def limited():
        with LIBRARIES.limit(limits=3):
            return counts()

    two_workers[0](lambda: fastgd.fit([0, 1], [0, 1]))
    assert two_workers[1](limited) == {3}


@needs_openblas
def test_someone_elses_limit_is_neither_raised_nor_prolonged(four_threads):
    call = blas_threads(2)
    with LIBRARIES.limit(limits=1):
        call.__enter__()
        during = counts()
    call.__exit__()
    assert (during, counts()) == ({1}, {4})


def test_a_count_for_each_thread_is_restored_in_each(monkeypatch, two_workers):
    class Library(threading.local):
        count = 4

    library = Library()
    hold = blas._PerThreadLimiter([(lambda: library.count, lambda count: setattr(library, "count", count))])
    monkeypatch.setattr(blas, "_limiters", lambda: [hold])
    calls, seen = [blas_threads(1), blas_threads(2)], []
    for step in ("__enter__", "__exit__"):
        for worker, call in zip(two_workers, calls, strict=True):
            worker(getattr(call, step))
            seen.append([each(lambda: library.count) for each in two_workers])
    assert seen == [[1, 4], [1, 2], [4, 2], [4, 4]]

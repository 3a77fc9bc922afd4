"""`fit` on two worker processes: beside dask-glm and the same fit in memory, and on data larger than their memory."""

import time
import warnings
from dataclasses import replace

import numpy as np
import pytest
import search
from contest import LONGEST, REPEATED, Ledger, version
from problems import label, synthetic

import fastgd

da = pytest.importorskip("dask.array", reason="Dask is not installed")
distributed = pytest.importorskip("distributed", reason="distributed is not installed")

CHUNKS = 16
BUDGET = 3.0
GUESSES = {"newton": 1e-1, "lbfgs": 1e1}  # dask-glm's solvers, and the tolerance to try first
WORKER_LIMIT = 700 * 2**20


def cluster(**options):
    return distributed.Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, **options)


@pytest.fixture(scope="class")
def spread(rows, request):
    """The problem, its least cost, and its arrays in the workers' memory."""
    problem = synthetic(rows(4_000_000), 50, "logistic", hard=True)
    least = Ledger(problem, request.config.cache).optimum()[1]
    with cluster() as client:

        def scatter(array):
            pieces = np.array_split(array, CHUNKS)
            workers = list(client.scheduler_info()["workers"]) * CHUNKS
            futures = [client.scatter(piece, workers=[worker], hash=False) for piece, worker in zip(pieces, workers)]  # noqa: B905
            chunks = [da.from_delayed(f, p.shape, p.dtype) for f, p in zip(futures, pieces, strict=True)]
            return da.concatenate(chunks).persist()

        yield problem, least, scatter(problem.X), scatter(problem.y)


def with_dask_glm(solver, X, y, tol):
    """On standardised features, which dask-glm makes itself. It has no way to spare the intercept from a penalty,
    and at this size `l2=1` moves the cost by less than the gap that is asked, so it runs without one."""
    from dask_glm import algorithms, families, utils

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theta = getattr(algorithms, solver)(utils.add_intercept(X), y, family=families.Logistic, tol=tol, max_iter=500)
    return theta[-1], theta[:-1]


class TestInMemory:
    @pytest.mark.parametrize("contender", ["in memory", "fastgd"])
    def test_fit(self, race, spread, contender):
        problem, least, *arrays = spread
        X, y = arrays if contender == "fastgd" else (problem.X, problem.y)

        def check(result):
            gap = problem.cost(result.intercept, result.coef) / least - 1
            assert abs(gap) < 1e-10
            return dict(gap=gap, passes=result.n_passes)

        race(f"Dask: {label(*X.shape)}", contender, lambda: fastgd.fit(X, y, **problem.options), check, seconds=BUDGET)

    def test_dask_glm(self, race, spread, cache):
        pytest.importorskip("dask_glm", reason="dask-glm is not installed")
        problem, _, X, y = spread
        ledger = Ledger(replace(problem, l2=0.0), cache)
        problem, least = ledger.optimum()

        def calibrate(solver):
            def attempt(tol):  # by the wall clock, since the work is in other processes
                began = time.perf_counter()
                answer = with_dask_glm(solver, X, y, tol)
                return dict(solver=solver, seconds=time.perf_counter() - began, gap=problem.gaps(answer, least)[0])

            return ledger.recall(
                f"dask-glm {solver} {version('dask-glm')}",
                lambda: search.loosest(attempt, GUESSES[solver], LONGEST[True]),
            )

        def check(answer):
            [gap] = problem.gaps(answer, least)
            assert -1e-10 <= gap <= search.GOOD_ENOUGH
            return dict(gap=gap, solver=setting["solver"], tol=setting["tol"])

        def work():
            return with_dask_glm(setting["solver"], X, y, setting["tol"])

        setting = min(filter(None, map(calibrate, GUESSES)), key=lambda setting: setting["seconds"])
        race(f"Dask: {label(*X.shape)}", "dask-glm", work, check, seconds=BUDGET, once=setting["seconds"] > REPEATED)

    @pytest.mark.parametrize("contender", ["whole chunks", "one row of each"])
    def test_pass(self, race, spread, contender):
        """The difference between these is the work, and the second is Dask's overhead."""
        problem, _, X, y = spread
        if contender == "one row of each":
            problem = problem.sample(len(y) // CHUNKS)
            X, y = (array[:: len(y) // CHUNKS].persist() for array in (X, y))
        steps = dict(loss="logistic", learning_rate=1e-6, max_iter=19, grad_tol=0)
        facts = dict(evaluations=20, chunks=CHUNKS, workers=2, chunk_bytes=X.nbytes // CHUNKS)

        def check(result):
            assert result.cost == pytest.approx(replace(problem, l2=0.0).cost(result.intercept, result.coef))

        race("Dask: 20 passes", contender, lambda: fastgd.gradient_descent(X, y, **steps), check, **facts)


def peak_resident_bytes():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


def test_out_of_core(benchmark, rows, tmp_path):
    import dask.dataframe as dd
    import pandas as pd

    files, m, n, theta = rows(120), 100_000, 50, np.linspace(-0.3, 0.3, 50)
    for index in range(files):
        rng = np.random.default_rng(index)
        X = rng.standard_normal((m, n))
        frame = pd.DataFrame(X).add_prefix("x").assign(y=X @ theta > rng.logistic(size=m))
        frame.to_parquet(tmp_path / f"{index:03}.parquet", compression=None, use_dictionary=False)

    benchmark.group = "Dask: out of core"
    with cluster(memory_limit=WORKER_LIMIT) as client:
        table = dd.read_parquet(tmp_path)
        X, y = table.drop(columns="y").to_dask_array(), table["y"].to_dask_array()
        workers = set(client.run(peak_resident_bytes))
        result = benchmark.pedantic(lambda: fastgd.fit(X, y, loss="logistic"), rounds=1)
        peaks = client.run(peak_resident_bytes)
    for file in tmp_path.iterdir():
        file.unlink()

    assert set(peaks) == workers, "a worker ran out of memory and was replaced"
    assert result.status == "optimal"
    np.testing.assert_allclose(result.coef, theta, atol=12 / np.sqrt(files * m))
    benchmark.extra_info.update(
        contender="fastgd",
        x_bytes=8 * files * m * n,
        limit_bytes=2 * WORKER_LIMIT,
        peak_bytes=sum(peaks.values()),
        passes=result.n_passes,
    )

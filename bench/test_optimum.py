"""Time to the optimum: `fit` at its default tolerance, against each rival at the loosest that gets within 1e-6."""

import functools
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
import rivals
import scipy.sparse
from problems import OPTIMA, optimum_problem, synthetic

import fastgd

# A rival is not pursued past this multiple of the fastest rival's time, nor past these many seconds.
ALSO_RAN, LONGEST = 1.5, 30.0
QUICK = ("logistic, hard 2M×20", "logistic, flights 327k×32", "least squares, hard 500k×100", "lasso, easy 500k×100")
fastest_rival = {}


@functools.cache
def least_costs(name, size):
    """By NumPy, at fastgd's tightest answer. No rival may come in below it, which checks that answer in turn."""
    problem = optimum_problem(name, size)

    def least(problem):
        result = fastgd.fit(problem.X, problem.y, tol=1e-14, **problem.options)
        return problem.cost(result.intercept, result.coef)

    costs = {"raw": least(problem)}
    # Scaling would move an L1 optimum far, and centring would fill a sparse matrix in.
    if not problem.l1 and not scipy.sparse.issparse(problem.X):
        scales = problem.X.std(axis=0)
        costs |= {"scales": scales, "scaled": least(replace(problem, X=problem.X / scales))}
    return costs


def entrants():
    for name in OPTIMA:
        for contender in ("fastgd", *rivals.LIBRARIES):
            yield pytest.param(name, contender, id=f"{name}-{contender}".replace("×", "x"))


@pytest.mark.parametrize(("name", "contender"), list(entrants()))
def test_optimum(race, rows, full, cache, name, contender):
    if contender != "fastgd" and not full and name not in QUICK:
        pytest.skip("rivals run on this problem only with --full")
    size = rows(OPTIMA[name][0])
    problem, least = optimum_problem(name, size), least_costs(name, size)

    if contender == "fastgd":

        def check(result):
            gap = rivals.gap(problem, (result.intercept, result.coef), False, least)
            assert result.status == "optimal"
            assert abs(gap) <= 1e-10
            return dict(gap=gap, passes=result.n_passes)

        race(
            f"optimum: {name}", contender, lambda: fastgd.fit(problem.X, problem.y, **problem.options), check, seconds=2
        )
        return

    module, solvers_for = rivals.LIBRARIES[contender]
    pytest.importorskip(module, reason=f"{contender} is not installed")
    solvers = solvers_for(problem) or pytest.skip(f"{contender} has no solver for this")
    # The search takes far longer than the timing, so its outcome is kept until `--cache-clear` or an upgrade.
    key = f"rivals/{name}/{size}/{contender}/{import_module(module).__dict__.get('__version__')}"
    setting = cache.get(key, None)
    if setting is None:
        small = synthetic(2000, 5, problem.loss, hard=False, l1=problem.l1 and 1.0, l2=problem.l2)
        for solve in solvers_for(small).values():
            rivals.run(solve, small, False, 1e-3)  # whatever it imports or compiles on first use
        limit = min(LONGEST, ALSO_RAN * fastest_rival.get(name, np.inf) + 0.1)
        setting = rivals.calibrate(solvers, problem, least, limit) or dict(seconds=limit)
        cache.set(key, setting)
    if "solver" not in setting:
        pytest.skip(f"{contender} is not within 1e-6 after {setting['seconds']:.2g} s")
    fastest_rival[name] = min(setting["seconds"], fastest_rival.get(name, np.inf))

    def check(answer):
        gap = rivals.gap(problem, answer, setting["standardise"], least)
        assert -1e-12 <= gap <= 2 * rivals.GOOD_ENOUGH  # some solvers shuffle, so vary from run to run
        return dict(gap=gap)

    work = functools.partial(rivals.run, solvers[setting["solver"]], problem, setting["standardise"], setting["tol"])
    race(
        f"optimum: {name}", contender, work, check, **{fact: setting[fact] for fact in ("solver", "standardise", "tol")}
    )


@pytest.mark.parametrize("m", [200_000, 2_000_000])
def test_growth(race, rows, m):
    problem = synthetic(rows(m), 50, "logistic", hard=True)

    def check(result):
        assert result.status == "optimal"
        return dict(passes=result.n_passes)

    race("growth", f"{rows(m)} rows", lambda: fastgd.fit(problem.X, problem.y, **problem.options), check, rows=rows(m))

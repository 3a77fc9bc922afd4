"""A few slopes beside three factors of fixed effects, with clustered errors."""

import functools
import warnings

import numpy as np
import pandas as pd
import pytest
from contest import peak_bytes

import fastgd

SLOPES, FACTORS, TRUTH = ["x1", "x2", "x3"], ["worker", "firm", "year"], np.array([0.3, -0.2, 0.1])
# The loss, the rows, the share of them that move, and whether those go only to the next firm.
CASES = {
    "least squares, all move": ("squared", 1_000_000, 1.0, False),
    "least squares, 3% move": ("squared", 500_000, 0.03, False),
    "least squares, 3% move in a chain": ("squared", 200_000, 0.03, True),
    "Poisson, all move": ("poisson", 500_000, 1.0, False),
    "Poisson, 3% move": ("poisson", 200_000, 0.03, False),
}
TOLERANCES = 10.0 ** -np.arange(2, 11)


@functools.lru_cache(maxsize=1)
def employment(loss, m, moving, is_chain):
    """Ten rows to a worker, and twenty workers to a firm."""
    rng, firms = np.random.default_rng(0), m // 200
    worker, year = rng.integers(0, m // 10, m), rng.integers(0, 12, m)
    elsewhere = worker // 20 + 1 if is_chain else rng.integers(0, firms, m)
    firm = np.where(rng.random(m) < moving, elsewhere, worker // 20)
    effects = sum(rng.normal(0, 0.25, codes.max() + 1)[codes] for codes in (worker, firm, year))
    X = rng.standard_normal((m, 3)) + effects[:, None]
    z = 1 + X @ TRUTH + effects
    y = rng.normal(z) if loss == "squared" else rng.poisson(np.exp(z))
    return pd.DataFrame(X, columns=SLOPES).assign(worker=worker, firm=firm, year=year, y=y)


def ours(table, loss):
    request = dict(absorb=FACTORS, covariance="robust", clusters=table.worker)
    return fastgd.fit(table[SLOPES + FACTORS], table.y, loss=loss, **request)


def is_sound(result):
    assert result.status == "optimal"
    assert (abs(result.coef - TRUTH) < 6 * result.std_error).all()


def theirs(pf, table, loss, demeaner, tolerance):
    if demeaner == "MAP":
        chosen = pf.MapDemeaner(fixef_tol=tolerance)
    else:
        chosen = pf.LsmrDemeaner(fixef_atol=tolerance, fixef_btol=tolerance)
    formula = f"y ~ {' + '.join(SLOPES)} | {' + '.join(FACTORS)}"
    with warnings.catch_warnings(action="ignore"):  # of the rows that it drops
        solve = pf.feols if loss == "squared" else pf.fepois
        return solve(formula, table, vcov={"CRV1": "worker"}, demeaner=chosen, lean=True).coef().to_numpy()


@pytest.mark.parametrize("contender", ["fastgd", "pyfixest MAP", "pyfixest LSMR"])
@pytest.mark.parametrize("case", CASES)
def test_effects(race, rows, case, contender):
    loss, m, *movers = CASES[case]
    table, group = employment(loss, rows(m), *movers), f"effects: {case}, {rows(m):,} rows"
    if contender == "fastgd":
        race(group, contender, lambda: ours(table, loss), is_sound)
        return
    run = functools.partial(theirs, pytest.importorskip("pyfixest"), table, loss, contender.split()[1])
    best = ours(table, loss)
    for tolerance in TOLERANCES:
        try:
            if (abs(run(tolerance) - best.coef) < 1e-3 * best.std_error).all():
                break
        except ValueError as error:
            pytest.skip(f"{contender} gives up: {error}")
    else:
        pytest.skip(f"{contender} never comes near enough")
    race(group, contender, lambda: run(tolerance), tolerance=tolerance)


@pytest.mark.parametrize("m", [1_000_000, 10_000_000])
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_growth(race, rows, loss, m):
    table = employment(loss, rows(m), 0.2, False)

    def weigh(result):
        is_sound(result)
        return dict(peak_bytes=peak_bytes(lambda: ours(table, loss)), levels=sum(map(len, result.effects.values())))

    race(f"effects growth: {loss}", f"{rows(m):,}", lambda: ours(table, loss), weigh)

"""From a table to a report: a formula, robust errors, the statistics and the printed summary."""

import functools

import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from problems import flights_table

import fastgd

NUMBERS, FACTORS = ["dep_delay", "distance", "air_time"], ["dest", "carrier", "origin", "month", "hour"]
FORMULA = "late ~ dep_delay + distance + air_time + dest + carrier + origin + C(month) + C(hour)"
REPORT = dict(loss="logistic", covariance="robust")


@functools.lru_cache(maxsize=1)
def flights(m):
    """Without the rarest destinations and carriers, which would be separated."""
    table, late = flights_table(m)
    table = table.assign(late=late)
    table = table[
        (table.groupby("dest").late.transform("sum") >= 10) & (table.groupby("carrier").late.transform("sum") >= 10)
    ]
    return table, table.astype(dict.fromkeys(FACTORS, "category"))


def printed(result):
    str(result.summary())
    return result


def by_frame(table, **options):
    return fastgd.fit(table[NUMBERS + FACTORS].astype(dict.fromkeys(FACTORS, "category")), table.late, **options)


@pytest.mark.parametrize("contender", ["fastgd", "statsmodels' glm"])
def test_report(race, rows, contender):
    table, group = flights(rows(327_000))[0], "report: the flights, from a formula to a summary with robust errors"
    expected = by_frame(table, **REPORT)

    def agrees(slope, aic):
        """Not the errors: statsmodels' come out as NaN here, where some probabilities round to 1."""
        assert expected.status == "optimal"
        assert_allclose([slope, aic], [expected.coef[0], expected.statistics["aic"]], rtol=1e-5)

    def ours():
        return printed(fastgd.fit_formula(FORMULA, table, **REPORT))

    def theirs():
        return printed(smf.glm(FORMULA, table, family=sm.families.Binomial()).fit(cov_type="HC1"))

    if contender == "fastgd":
        race(group, contender, ours, lambda run: agrees(run.coef[0], run.statistics["aic"]))
    else:
        race(
            group,
            contender,
            theirs,
            lambda run: agrees(run.params["dep_delay"], run.aic),
            once=True,
        )


@pytest.mark.parametrize("contender", ["fastgd", "fit on the frame"])
@pytest.mark.parametrize("columns", ["text", "categorical"])
def test_formula(race, rows, columns, contender):
    table = flights(rows(327_000))[columns == "categorical"]
    work = functools.partial(
        *(fastgd.fit_formula, FORMULA) if contender == "fastgd" else (by_frame,), table, loss="logistic"
    )
    least = by_frame(table, loss="logistic").cost
    race(
        f"report: the same fit alone, from {columns} columns",
        contender,
        work,
        lambda run: assert_allclose(run.cost, least, rtol=1e-9),
    )

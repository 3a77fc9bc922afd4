"""Logistic regression on a frame with categorical columns."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
import rivals
import scipy.sparse
from contest import Case, contenders, peak_bytes
from objective import Problem
from problems import draw, flights_table
from sklearn.preprocessing import OneHotEncoder

import fastgd

NUMBERS, FACTORS = ["dep_delay", "distance", "air_time"], ["dest", "carrier", "origin", "month", "hour"]


@dataclass
class FrameProblem(Problem):
    """Every contender starts from the frame. X is its encoding, on which their answers are judged."""

    frame: object = None

    def fit(self):
        return fastgd.fit(self.frame, self.y, **self.options)

    def subset(self, rows):
        return replace(super().subset(rows), frame=self.frame.iloc[rows])


def encoded(frame):
    factors = frame.select_dtypes("category")
    encoder = OneHotEncoder(categories=[column.cat.categories.to_numpy() for _, column in factors.items()])
    return scipy.sparse.csr_array(scipy.sparse.hstack([frame[NUMBERS].to_numpy(float), encoder.fit_transform(factors)]))


def flights(m, factors):
    table, y = flights_table(m)
    frame = table[NUMBERS].join(table[factors].astype("category"))
    return FrameProblem(encoded(frame), y, "logistic", frame=frame)


def on(prepare, rival):
    return replace(rival, solve=lambda problem, tol: rival.solve(replace(problem, X=prepare(problem.frame)), tol))


FIELD = [on(lambda frame: frame, rivals.GLUM), on(encoded, rivals.NEWTON_CHOLESKY), on(encoded, rivals.NEWTON_CG)]


@contenders(
    [
        Case("flights frame", lambda rows: flights(rows(327_000), FACTORS), FIELD),
        Case("flights frame, with aircraft", lambda rows: flights(rows(327_000), [*FACTORS, "tailnum"]), FIELD),
    ]
)
def test_categories(compete):
    compete("categories")


@pytest.mark.parametrize("crossed", [False, True], ids=["one large factor", "two large factors"])
@pytest.mark.parametrize(("m", "levels"), [(300_000, 3000), (3_000_000, 3000), (300_000, 30_000)])
def test_growth(race, rows, m, levels, crossed):
    """Ten times the rows, and then ten times the levels, beside two numbers and a second factor."""
    rng, m, counts = np.random.default_rng(0), rows(m), [rows(levels), rows(levels) // 3 if crossed else 12]
    numbers, codes = rng.standard_normal((2, m)), [rng.permutation(m) % count for count in counts]
    y = draw(rng, numbers.sum(axis=0) + sum(rng.standard_normal(each.max() + 1)[each] for each in codes), "logistic")
    frame = pd.DataFrame(dict(zip("abcd", [*numbers, *map(pd.Categorical, codes)], strict=True)))

    def work():
        return fastgd.fit(frame, y, loss="logistic", l2=1.0)

    def check(result):
        def sums(columns, values):
            return np.concatenate([columns @ values, *(np.bincount(each, values) for each in codes)])

        p = result.predict(frame)
        gradient, curvatures = sums(numbers, p - y) + result.coef, sums(numbers**2, p * (1 - p)) + 1
        assert result.status == "optimal"
        assert gradient**2 @ (1 / curvatures) < 1e-9 * m * result.cost  # no coefficient has anything to gain
        return dict(peak_bytes=peak_bytes(work), passes=result.n_passes, shape=(m, counts[0]))

    race(f"levels: {'two large factors' if crossed else 'one large factor'}", f"{m}×{counts[0]}", work, check)

"""Logistic regression on a frame with categorical columns."""

from dataclasses import dataclass, replace

import rivals
import scipy.sparse
from contest import Case, entrants
from objective import Problem
from problems import flights_table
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


@entrants(
    [
        Case("flights frame", lambda rows: flights(rows(327_000), FACTORS), FIELD),
        Case("flights frame, with aircraft", lambda rows: flights(rows(327_000), [*FACTORS, "tailnum"]), FIELD),
    ]
)
def test_categories(compete):
    compete("categories")

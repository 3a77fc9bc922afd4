"""Many small fits: `fit_groups` against a loop."""

from dataclasses import replace

import numpy as np
import rivals
from contest import Case, contenders
from objective import Problem
from problems import draw

import fastgd

ROWS, FEATURES = 100, 5


class Groups(Problem):
    """Each group's rows lie together, which spares the loops a sort. The cost is the sum over the groups."""

    def parts(self):
        pieces = zip(self.X.reshape(-1, ROWS, FEATURES), self.y.reshape(-1, ROWS), strict=True)
        return [Problem(X, y, **self.options) for X, y in pieces]

    def fit(self):
        return fastgd.fit_groups(self.X, self.y, np.arange(len(self.y) // ROWS).repeat(ROWS), **self.options)

    def read(self, results):
        assert set(results.status) == {"optimal"}
        return (results.theta[:, 0], results.theta[:, 1:]), {}

    def cost(self, intercepts, coefs):
        return sum(part.cost(*answer) for part, *answer in zip(self.parts(), intercepts, coefs, strict=True))

    def least(self):
        return sum(part.least() for part in self.parts())

    def sample(self, step):
        rows = max(1, len(self.y) // ROWS // step) * ROWS
        return replace(self, X=self.X[:rows], y=self.y[:rows])


def groups(count, loss, l2):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((count, ROWS, FEATURES))
    z = X @ rng.standard_normal((count, FEATURES, 1))
    return Groups(X.reshape(-1, FEATURES), draw(rng, z.ravel(), loss), loss, l2=l2)


def looped(rival):
    def solve(problem, tol):
        return tuple(zip(*(rival.solve(part, tol) for part in problem.parts()), strict=True))

    return replace(rival, name=f"a loop of {rival.name}", solve=solve)


def case(name, loss, l2, field):
    def make(rows):
        return groups(rows(rows(10_000)), loss, l2)

    # Threads cannot help fits this small, so processor time ranks the loops closely.
    return Case(f"`fit_groups`, 10k groups of 100×5, {name}", make, list(map(looped, field)), heat=True, near=1.1)


@contenders(
    [
        case("logistic", "logistic", 1.0, [rivals.LIBLINEAR, rivals.NEWTON_CHOLESKY, rivals.LBFGS]),
        case("least squares", "squared", 0.0, [rivals.LSTSQ]),
    ]
)
def test_groups(compete):
    compete("groups")

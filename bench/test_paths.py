"""Whole paths of penalties, with and without cross-validation."""

from dataclasses import replace

import numpy as np
import reference
import rivals
from contest import Case, contenders
from objective import Problem
from problems import common_factor, label, synthetic
from rivals import MANY, Rival, column_means, per_row
from sklearn import linear_model
from spelling import penalised

import fastgd

FOLDS = 5


class Path(Problem):
    def fit(self, **options):
        penalties = dict(penalties=self.l1 + self.l2, l1_ratio=float(np.any(self.l1)))
        return fastgd.fit_path(self.X, self.y, loss=self.loss, **penalties, **options)

    def read(self, path):
        assert {result.status for result in path} == {"optimal"}
        return (path.theta[:, 0], path.theta[:, 1:]), {}


class CrossValidation(Path):
    """An answer is each fold's mean test loss at each penalty, and the best penalty's model of all the rows."""

    def folds(self):
        rows = np.arange(len(self.y))
        return [(np.delete(rows, test), test) for test in np.array_split(rows, FOLDS)]

    def fit(self):
        return super().fit(cv=self.folds())

    def read(self, path):
        return (path.cv_cost, path.best.intercept, path.best.coef), super().read(path)[1]

    def least(self):
        def held_out(train, test):
            (intercepts, coefs), rows = reference.solve(self.subset(train)), self.subset(test)
            return (rows.total_loss((rows.X @ coefs.T + intercepts).T) / len(test)).tolist()

        return dict(held_out=[held_out(*fold) for fold in self.folds()], path=super().least())

    def gaps(self, answer, least):
        """Test loss moves in proportion to an error in the model, and a gap with its square."""
        held_out, intercept, coef = answer
        best = np.mean(held_out, axis=0).argmin()
        refit = self.cost(intercept, coef)[best] / least["path"][best] - 1
        return np.r_[refit, (held_out / np.array(least["held_out"]) - 1).ravel() ** 2]


def l1_path(kind, m, n, loss, count):
    """Penalties that fall from the least that zeroes every coefficient, as `fit_path` would choose them."""
    data = common_factor(m, n, loss)
    largest = abs((data.y - data.y.mean()) @ data.X).max()
    return kind(data.X, data.y, loss, l2=0.0, l1=largest * np.geomspace(1, 1e-4 if m > n else 1e-2, count))


def l2_folds(m, n):
    data = synthetic(m, n, "logistic", hard=True)
    return CrossValidation(data.X, data.y, "logistic", l2=len(data.y) * np.geomspace(10, 1e-6, 20))


def centred(name, package, path, guess):
    """A path function that fits no intercept, and works on columns."""

    def solve(problem, tol):
        means, y = column_means(problem.X), problem.y
        coefs = path(np.subtract(problem.X, means, order="F"), y - y.mean(), alphas=per_row(problem), tol=tol)[1].T
        return y.mean() - coefs @ means, coefs

    return Rival(name, package, solve, guess)


def lasso_path(X, y, **options):
    return linear_model.lasso_path(X, y, copy_X=False, max_iter=MANY, **options)


def celer_path(X, y, **options):
    import celer

    return celer.celer_path(X, y, "lasso", prune=1, max_iter=100, **options)


def lasso_cv(problem, tol):
    model = linear_model.LassoCV(alphas=per_row(problem), cv=problem.folds(), tol=tol, max_iter=MANY, n_jobs=-1)
    model.fit(problem.X, problem.y)
    return model.mse_path_.T / 2, model.intercept_, model.coef_


def logistic_cv(solver, guess):
    def solve(problem, tol):
        # Its own refit would keep a fold's penalty, which suits only that share of the rows.
        X, y, options = problem.X, problem.y, dict(solver=solver, tol=tol, max_iter=MANY)
        strengths = problem.l2 * (FOLDS - 1) / FOLDS
        choices = dict(l1_ratios=(0.0,), cv=problem.folds(), refit=False)
        search = penalised(linear_model.LogisticRegressionCV, strengths, scoring="neg_log_loss", **choices, **options)
        search.fit(X, y)
        held_out = -search.scores_[:, 0]
        best = held_out.mean(axis=0).argmin()
        start = search.coefs_paths_[:, 0, best].mean(axis=0)
        model = penalised(linear_model.LogisticRegression, problem.l2[best], warm_start=True, **options)
        model.coef_, model.intercept_ = start[:, :-1], start[:, -1]
        model.fit(X, y)
        return held_out, model.intercept_[0], model.coef_[0]

    return Rival(f"LogisticRegressionCV {solver}", "scikit-learn", solve, guess)


LASSO_PATH = centred("scikit-learn lasso_path", "scikit-learn", lasso_path, guess=1e-4)
CELER = centred("celer", "celer", celer_path, guess=1e-5)
GLMNET = replace(rivals.GLMNET, guess=1e-10)


def l1_case(name, m, n, field, kind=Path):
    def make(rows):
        shape = (rows(m), n) if m > n else (rows(m), rows(n))
        return l1_path(kind, *shape, "logistic" if "logistic" in name else "squared", rows(100))

    return Case(f"{name} {label(m, n)}", make, field, heat=m > n)


CASES = [
    l1_case("lasso", 100_000, 100, [LASSO_PATH, rivals.GRAM_LASSO, GLMNET]),
    l1_case("lasso", 2000, 5000, [GLMNET, CELER, LASSO_PATH]),
    l1_case("lasso", 500, 20_000, [GLMNET, CELER, LASSO_PATH]),
    l1_case("L1 logistic", 100_000, 100, [GLMNET]),
    l1_case("L1 logistic", 2000, 5000, [GLMNET]),
    l1_case("five-fold lasso", 100_000, 100, [Rival("LassoCV", "scikit-learn", lasso_cv)], CrossValidation),
    Case(
        "five-fold L2 logistic, hard 200k×50",
        lambda rows: l2_folds(rows(rows(200_000)), rows(50)),
        [logistic_cv("newton-cholesky", 1e-2), logistic_cv("newton-cg", 1e-3)],
        heat=True,
    ),
]


@contenders(CASES)
def test_path(compete):
    compete("paths", weigh=True)


SMALL = [
    Case("lasso 400×50", lambda rows: l1_path(Path, 400, 50, "squared", rows(100)), [GLMNET, LASSO_PATH], 0.3),
    Case("L1 logistic 800×30", lambda rows: l1_path(Path, 800, 30, "logistic", rows(100)), [GLMNET], 0.3),
    Case(
        "five-fold lasso 2k×30",
        lambda rows: l1_path(CrossValidation, rows(2000), 30, "squared", rows(100)),
        [Rival("LassoCV", "scikit-learn", lasso_cv)],
        0.3,
    ),
    Case(
        "five-fold L2 logistic, hard 4k×20",
        lambda rows: l2_folds(rows(4000), 20),
        [logistic_cv("newton-cholesky", 1e-2)],
    ),
]


@contenders(SMALL)
def test_small_path(compete):
    compete("small paths")

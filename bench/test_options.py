"""What an option costs, beside the nearest work without it. A cliff between two routes would show here."""

import functools
import itertools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import common_factor
from sklearn import linear_model

import fastgd

GROUP = 100  # rows


def group_work(count, separated=False, clustered=False, **options):
    """Checked on the first group, against the general solver, which a callback calls in."""
    data, rng = common_factor(count * GROUP, 5, "logistic"), np.random.default_rng(0)
    X, y, labels = data.X.copy(), data.y, np.arange(count * GROUP) // GROUP
    if separated:
        X[:, 0] = y * (rng.random(len(y)) < 0.3)

    def of(rows):
        return dict(options, loss="logistic", **dict(clusters=np.arange(rows) // 4) if clustered else {})

    def check(fits):
        first = fastgd.fit(X[:GROUP], y[:GROUP], callback=lambda _: False, **of(GROUP))
        assert (fits[0].status, fits[0].cost) == (first.status, pytest.approx(first.cost, rel=1e-9))
        if "covariance" in options:
            assert_allclose(fits[0].std_error, first.std_error, rtol=1e-6)

    return functools.partial(fastgd.fit_groups, X, y, labels, **of(len(y))), check


def ridge(X, y, l2):
    centred = X - X.mean(axis=0)
    return np.linalg.lstsq(np.vstack([centred, l2**0.5 * np.eye(X.shape[1])]), np.r_[y - y.mean(), 0 * X[0]])[0]


def ridge_path(m, n, looped=False, **options):
    data, penalties = common_factor(m, n, "squared"), np.geomspace(1e3, 1, 100 if n < 10 else 10)

    def work():
        if looped:
            return [fastgd.fit(data.X, data.y, l2=l2) for l2 in penalties]
        return fastgd.fit_path(data.X, data.y, penalties=penalties, l1_ratio=0, **options)

    return work, lambda path: assert_allclose(path[-1].coef, ridge(data.X, data.y, 1.0), atol=1e-5)


def wide(m, n, solve, positive):
    """The answer is a model at l2 = 100, whose gradient must vanish wherever no bound holds it."""
    data = common_factor(m, n, "squared")
    X, y = data.X, data.y + data.X.mean(axis=1)

    def check(model):
        coef, intercept = (model.coef, model.intercept) if hasattr(model, "coef") else (model.coef_, model.intercept_)
        gradient = (X @ coef + intercept - y) @ X + getattr(model, "alpha_", 100.0) * coef
        left = np.where(positive & (coef == 0), np.minimum(gradient, 0), gradient)
        assert abs(left).max() < (1e-4 if hasattr(model, "coef") else 0.05) * abs(y @ X).max()  # rivals stop sooner

    return functools.partial(solve, X, y), check


def small_fits(is_new):
    """Sizes that keep changing, for longer than `fit` remembers them, or always the same."""
    data = common_factor(1000, 5, "squared")
    tables = [(data.X[:m].copy(), data.y[:m]) for m in (range(100, 700) if is_new else [400] * 600)]

    def work():
        return [fastgd.fit(X, y, l2=1.0) for X, y in tables]

    return work, lambda fits: assert_allclose(fits[-1].coef, ridge(*tables[-1], 1.0))


def many_targets(m, looped):
    data, rng = common_factor(m, 100, "logistic"), np.random.default_rng(0)
    X, options = data.X, dict(loss="logistic", l2=1.0)
    Y = (rng.normal(0, 0.2, (30, 100)) @ X.T > rng.logistic(size=(30, m))).astype(float)

    def work():
        return [fastgd.fit(X, y, **options).theta for y in Y] if looped else fastgd.fit(X, Y.T, **options).theta

    def check(thetas):
        exact = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, Y[-1])
        assert_allclose(thetas[-1], np.r_[exact.intercept_, exact.coef_[0]], atol=1e-4)

    return work, check


def lasso_softmax(m, n, classes, l1, noise):
    """The check is that of the KKT conditions."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(m, n))
    y = (X @ rng.normal(size=(n, classes)) + noise * rng.gumbel(size=(m, classes))).argmax(axis=1)
    y[:classes] = range(classes)

    def check(model):
        gradient = (model.predict(X) - np.eye(classes)[y]).T @ X
        assert model.status == "optimal"
        assert_allclose(
            gradient, np.where(model.coef, -l1 * np.sign(model.coef), gradient.clip(-l1, l1)), atol=l1 / 100
        )

    return functools.partial(fastgd.fit, X, y, loss="softmax", l1=l1), check


WIDE = np.geomspace(1e5, 100, 20)
# The work, then what it is set beside. Each maker takes the `rows` fixture.
CASES = {
    "2,000 logistic groups of 100×5, `l1=1`": {
        "fastgd": lambda rows: group_work(rows(2000), l1=1.0),
        "`l2=1`": lambda rows: group_work(rows(2000), l2=1.0),
    },
    "the same, non-negative": {
        "fastgd": lambda rows: group_work(rows(2000), l2=1.0, bounds=(0, None)),
        "no bounds": lambda rows: group_work(rows(2000), l2=1.0),
    },
    "the same, with clustered errors": {
        "fastgd": lambda rows: group_work(rows(2000), clustered=True, covariance="robust"),
        "robust errors": lambda rows: group_work(rows(2000), covariance="robust"),
    },
    "the same, each partly separated": {
        "fastgd": lambda rows: group_work(rows(2000), separated=True),
        "not separated": lambda rows: group_work(rows(2000)),
    },
    "ridge path 200×5, 100 penalties": {
        "fastgd": lambda _: ridge_path(200, 5),
        "a loop of `fit`": lambda _: ridge_path(200, 5, looped=True),
    },
    "leave-one-out ridge 2,000×10, 10 penalties": {
        "fastgd": lambda rows: ridge_path(rows(2000), 10, cv=rows(2000)),
        "a quarter of the rows": lambda rows: ridge_path(rows(500), 10, cv=rows(500)),
    },
    "five-fold ridge 200×3,000, 20 penalties": {
        "fastgd": lambda rows: wide(
            200, rows(3000), lambda *a: fastgd.fit_path(*a, penalties=WIDE, l1_ratio=0, cv=5)[-1], False
        ),
        "`RidgeCV`, which leaves one out": lambda rows: wide(200, rows(3000), linear_model.RidgeCV(WIDE).fit, False),
    },
    "non-negative ridge 200×3,000": {
        "fastgd": lambda rows: wide(200, rows(3000), functools.partial(fastgd.fit, l2=100.0, bounds=(0, None)), True),
        "`Ridge(positive=True)`": lambda rows: wide(
            200, rows(3000), linear_model.Ridge(100.0, positive=True).fit, True
        ),
    },
    "30 logistic targets on 200k×100": {
        "fastgd": lambda rows: many_targets(rows(200_000), looped=False),
        "a loop of `fit`": lambda rows: many_targets(rows(200_000), looped=True),
    },
    "softmax 3,000×10, `l1=1`, 200 classes": {
        "fastgd": lambda rows: lasso_softmax(rows(3000), 10, rows(200), 1.0, noise=1),
        "20 classes": lambda rows: lasso_softmax(rows(3000), 10, 20, 1.0, noise=1),
    },
    "separable softmax 400×400, 5 classes, `l1=0.01`": {
        "fastgd": lambda rows: lasso_softmax(rows(400), rows(400), 5, 0.01, noise=0),
        "`l1=1`": lambda rows: lasso_softmax(rows(400), rows(400), 5, 1.0, noise=0),
    },
    "600 ridge fits of about 400×5, each of a new shape": {
        "fastgd": lambda _: small_fits(True),
        "all of one shape": lambda _: small_fits(False),
    },
}
PAIRS = list(itertools.chain.from_iterable(itertools.product([name], case) for name, case in CASES.items()))


@pytest.mark.parametrize(("name", "contender"), PAIRS, ids=[f"{k // 2}-{'ab'[k % 2]}" for k in range(len(PAIRS))])
def test_option(race, rows, name, contender):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fastgd.ConvergenceWarning)  # the checks compare the statuses
        race(f"options: {name}", contender, *CASES[name][contender](rows), seconds=0.5)

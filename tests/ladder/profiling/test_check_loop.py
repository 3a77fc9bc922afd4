"""A user's own descent in `compare`: timed if it is right, and diagnosed if not."""

import functools
import math

import numba
import pytest
import scipy.sparse
from loops import descend
from reference import Model

import fastgd

pytestmark = pytest.mark.usefixtures("one_round")

MODEL = Model.random(300, 3)
MODEL.X += 0.5 * MODEL.X[:, :1] + 1


def in_stages(stages, scale=1, **fields):
    """A loop that moves these parts of θ one after another."""

    def mine(X, y, theta, learning_rate, iterations):
        for _ in range(iterations):
            for part in stages:
                theta[part] -= scale * learning_rate * Model(X, y, **fields).gradient(theta)[part]
        return theta

    return mine


EVERY, FIRST, REST = slice(None), 0, slice(1, None)


@pytest.mark.parametrize("options", [{}, dict(learning_rate=0.1, init="random"), dict(n_threads=1)])
def test_a_right_loop_is_timed_beside_the_rungs(options):
    rows = MODEL.solve(fastgd.compare, variants=[descend, "gram", functools.partial(descend)], **options).rows
    assert [(row["variant"], row["agrees"]) for row in rows] == [
        ("descend", True),
        ("gram", True),
        ("descend (2)", True),
    ]
    assert max(row["max_deviation"] for row in rows) < 1e-12
    assert all(row["seconds_per_iter"] > 0 and row["setup_seconds"] > 0 for row in rows)
    assert (rows[0]["speedup"], rows[0]["passes_per_iter"]) == (1, None)


@pytest.mark.slow
def test_a_loop_may_be_jitted_with_a_signature():
    jitted = numba.njit("f8[::1](f8[:, ::1], f8[::1], f8[::1], f8, i8)")(descend)
    assert MODEL.solve(fastgd.compare, variants=jitted).rows[0]["agrees"]


@pytest.mark.parametrize("loss", ["logistic", "poisson", "softmax"])
def test_a_loop_may_apply_any_objective(loss):
    model = Model.random(200, 3, loss, extras=True)
    assert model.solve(fastgd.compare, variants=[in_stages([EVERY], **model.options)]).rows[0]["agrees"]
    with pytest.warns(UserWarning, match="not passed sample_weight or offset or l2 or loss"):
        model.solve(fastgd.compare, variants=[in_stages([EVERY], loss=loss)])


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "poisson"])
@pytest.mark.parametrize(
    ("stages", "scale", "words"),
    [
        (range(4), 1, "not simultaneous, as each"),
        ([FIRST, REST], 1, "not simultaneous, as θ₀"),
        ([REST, FIRST], 1, "not simultaneous, as the others"),
        ([EVERY], 300, "missing the 1/m"),
        ([REST], 1, "θ₀ never moves"),
        ([EVERY], -1, "sign is flipped"),
        ([EVERY], 2, "twice"),
        ([EVERY], 0.9, "none of the usual slips"),
        ([EVERY], math.nan, "not finite"),
    ],
)
def test_a_slip_is_named(stages, scale, words, loss):
    variants = [in_stages(stages, scale, loss=loss), "blocked"]
    with pytest.warns(UserWarning, match=f"^mine .*{words}") as caught:
        outcome = fastgd.compare(MODEL.X, abs(MODEL.y), loss=loss, variants=variants, learning_rate=0.05)
    assert [warning.filename for warning in caught] == [__file__]
    assert [row["agrees"] for row in outcome.rows] == [False, True]
    assert "disagrees" in str(outcome)


@pytest.mark.slow
@pytest.mark.parametrize("divides_in_place", [False, True])
def test_a_gradient_that_is_not_zeroed_is_named(divides_in_place):
    def mine(X, y, theta, learning_rate, iterations):
        sums = 0 * theta
        for _ in range(iterations):
            sums += len(y) * Model(X, y).gradient(theta)
            theta -= learning_rate * sums / len(y)
            sums /= len(y) if divides_in_place else 1
        return theta

    with pytest.warns(UserWarning, match="after 2 steps: its gradient is not zeroed"):
        MODEL.solve(fastgd.compare, variants=[mine], learning_rate=0.05)


@pytest.mark.slow
def test_a_race_is_named_even_if_no_threads_collide():
    @numba.njit(parallel=True)
    def mine(X, y, theta, learning_rate, iterations):
        for _ in range(iterations):
            sums = 0 * theta
            for i in numba.prange(len(y)):
                error = theta[0] + theta[1] * X[i, 0] - y[i]
                sums[0] += error
                sums[1] += error * X[i, 0]
            theta -= learning_rate / len(y) * sums
        return theta

    with pytest.warns(
        UserWarning, match=r"data race at line \d+, where every thread writes to sums\[0\] and sums\[1\]"
    ):
        [row] = fastgd.compare(MODEL.X[:, :1].copy(), MODEL.y, variants=[mine], n_threads=1).rows
    assert not row["agrees"]


def test_a_slip_is_caught_even_if_it_reaches_the_optimum():
    with pytest.warns(UserWarning, match="simultaneous"):
        [row] = Model.random(300, 3).solve(fastgd.compare, variants=[in_stages(range(4))], max_iter=60).rows
    assert (row["max_deviation"] < 1e-9, row["agrees"]) == (True, False)


def test_a_loop_that_needs_an_iteration_has_no_setup_time():
    def mine(X, y, theta, learning_rate, iterations):
        return Model(X, y).path(learning_rate, iterations)[1:][-1]

    [row] = MODEL.solve(fastgd.compare, variants=[mine]).rows
    assert (row["agrees"], row["setup_seconds"]) == (True, None)


@pytest.mark.parametrize(
    ("loop", "message"),
    [
        (lambda X, y, theta, *_: None, r"shape \(4,\), not NoneType"),
        (lambda X, y, theta, *_: (theta, [1.0]), "not tuple"),
        (lambda X, y, theta, *_: theta[1:], r"not shape \(3,\)"),
        (lambda X, y, theta, *_: X @ theta, r"raised ValueError at line \d+"),
        (lambda X, y: None, "learning_rate, iterations.* raised TypeError"),
        (lambda X, y, theta, *_: X.fill(0) or theta, "writes to X"),
        (lambda X, y, theta, *_: y.fill(0) or theta, "writes to y"),
    ],
)
def test_a_broken_loop_is_told_why_and_spoils_nothing(loop, message):
    with pytest.raises(ValueError, match=message):
        MODEL.solve(fastgd.compare, variants=[loop])
    assert MODEL.X.all()
    assert MODEL.y.all()


@pytest.mark.parametrize(
    "option",
    [dict(momentum=0.5), dict(batch_size=9), dict(feature_scaling=True), dict(fit_intercept=False), dict(callback=id)],
)
def test_steps_that_are_not_plain_are_refused(option):
    with pytest.raises(ValueError, match=f"leave out {next(iter(option))}"):
        MODEL.solve(fastgd.compare, variants=[descend], **option)


def test_a_loop_needs_a_dense_array():
    with pytest.raises(ValueError, match="NumPy array"):
        MODEL.solve(fastgd.compare, scipy.sparse.csr_array(MODEL.X), variants=[descend])

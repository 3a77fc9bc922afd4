"""The plots draw what was computed."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import Model

import fastgd
from fastgd import plot


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def descend(model, rate=0.3, **options):
    return model.solve(
        fastgd.gradient_descent,
        learning_rate=rate,
        max_iter=40,
        grad_tol=0,
        record_path=True,
        on_divergence="return",
        **options,
    )


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_diverged_run_does_not_flatten_the_others():
    model = Model.random(50, 1)
    good, bad = descend(model), descend(model, 5.0)
    ax = plot.cost(good, bad)
    assert legend_of(ax) == ["α = 0.3", "α = 5 (diverged)"]
    assert good.cost_history[0] < ax.get_ylim()[1] < 5 * good.cost_history[0]


@pytest.mark.parametrize(
    ("option", "words"),
    [
        (dict(momentum=0.5), ["no momentum", "momentum 0.5"]),
        (dict(batch_size=10), ["all rows", "batches of 10"]),
        (dict(feature_scaling=True), ["unscaled", "scaled"]),
        (dict(init=[1.0, 2.0]), ["from (0, 0)", "from (1, 2)"]),
        ({}, ["run 1", "run 2"]),
    ],
)
def test_a_legend_says_what_differs(option, words):
    model = Model.random(50, 1)
    runs = [pickle.loads(pickle.dumps(descend(model, **options))) for options in ({}, option)]
    assert legend_of(plot.cost(*runs)) == [f"α = 0.3, {each}" for each in words]


def test_a_step_crosses_its_contour_at_a_right_angle():
    model = Model.random(50, 1)
    ax = plot.contour(model.X, model.y, descend(model, 0.01))
    ax.figure.canvas.draw()
    origin, across, up = ax.transData.transform([(0, 0), (1, 0), (0, 1)])
    assert (across - origin)[0] == pytest.approx((up - origin)[1])
    assert "optimum" in legend_of(ax)
    [mark] = (each for each in ax.collections if each.get_label() == "optimum")
    assert model.gap(np.array(mark.get_offsets()[0])) < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_the_window_round_a_lone_fit_is_wide(seed):
    X, y = fastgd.datasets.make_problem(40, 1, seed=seed)
    run = fastgd.fit(X, y)
    ax = plot.contour(X, y, run)
    for (low, high), value in zip((ax.get_xlim(), ax.get_ylim()), run.theta, strict=True):
        assert low < value < high
        assert high - low > np.abs(run.theta).max()


def test_the_fitted_curve_is_the_prediction():
    model = Model.random(50, 1, "logistic")
    run, (_, given) = descend(model), plt.subplots()
    assert plot.line(pd.DataFrame(model.X, columns=["dose"]), model.y, run, ax=given) is given
    assert given.get_xlabel() == "dose"
    assert_allclose(given.lines[0].get_ydata(), run.predict(given.lines[0].get_xdata()))


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_the_boundary_is_where_two_classes_tie(loss):
    model = Model.random(200, 2, loss)
    run = model.solve(fastgd.fit)
    chances = run.predict(plot.line(model.X, model.y, run).collections[-1].get_paths()[0].vertices)
    ranked = np.sort(np.c_[chances, 1 - chances] if loss == "logistic" else chances)
    assert_allclose(ranked[:, -1], ranked[:, -2], atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("n", "fit_intercept"), [(1, True), (2, False)])
def test_paths_lie_on_the_landscape(n, fit_intercept):
    model = Model.random(50, n, "poisson", extras=True, fit_intercept=fit_intercept)
    run, extras = descend(model), dict(sample_weight=model.weights, offset=model.offset)
    assert_array_equal(plot.contour(model.X, model.y, run, **extras).lines[0].get_xydata(), run.path)
    assert_allclose(plot.surface(model.X, model.y, run, **extras).lines[0].get_data_3d()[2], run.cost_history)


@pytest.mark.slow
def test_the_animation_has_its_frames():
    model = Model.random(30, 1)
    assert plot.animate(model.X, model.y, descend(model), frames=4).to_jshtml().count("data:image/png") == 4


@pytest.mark.slow
def test_the_comparison_has_a_bar_for_each_variant():
    outcome = Model.random(100, 2).solve(fastgd.compare, variants=["blocked", "gram"])
    assert_allclose(
        [bar.get_width() for bar in plot.comparison(outcome).patches], [row["seconds"] for row in outcome.rows]
    )


@pytest.mark.slow
def test_the_roofline_has_each_rung_under_its_roof():
    def _mine(X, y, theta, learning_rate, iterations):
        return Model(X, y).path(learning_rate, iterations)[-1]

    model = Model.random(2000, 6)
    ax = plot.roofline(model.solve(fastgd.compare, variants=["vectorized", "blocked", "gram", _mine], max_iter=3))
    vectorized, blocked, gram, loop, roof = ax.lines
    assert blocked.get_xdata() == pytest.approx(2 * vectorized.get_xdata())
    assert blocked.get_xdata() == pytest.approx([4 * 6 / (8 * 7)])
    for rung in (vectorized, blocked):
        assert rung.get_ydata() <= np.interp(rung.get_xdata(), *roof.get_data()) * (1 + 1e-9)
    assert gram.get_xdata() > blocked.get_xdata()
    assert (loop.get_xdata(), loop.get_fillstyle()) == (blocked.get_xdata(), "none")
    assert legend_of(ax)[-1].startswith("_mine: ")
    with pytest.raises(ValueError, match=r"plot\.comparison"):
        plot.roofline(model.solve(fastgd.compare, scipy.sparse.csr_array(model.X)))


@pytest.mark.parametrize(
    ("m", "columns"),
    [
        (40, lambda x: np.c_[x, x**2]),
        (40, lambda x: np.vander(x, 5)),
        (6, lambda x: x[:, None] ** [1, 3, 5, 7, 9, 11, 13]),
        (40, lambda x: (x[:, None] ** [1, 2, 3] - [0.5, 1, 2]) / [1, 2, 3]),
    ],
    ids=["quadratic", "falling powers", "more powers than points", "standardised"],
)
def test_a_polynomial_fit_is_drawn_as_its_curve(m, columns):
    x = np.linspace(-1, 2, m)
    run = fastgd.fit(columns(x), np.sin(3 * x), l2=0.1)
    along, heights = plot.line(columns(x), np.sin(3 * x), run).lines[0].get_data()
    assert len(along) > m
    assert_allclose(heights, run.predict(columns(np.linspace(-1, 2, len(along)))), atol=1e-9)


def test_a_curve_matches_columns_by_name():
    x = np.linspace(-1, 2, 20)
    frame = pd.DataFrame({"cube": x**3, "dose": x, "square": x**2})
    ax = plot.line(frame, x**2, fastgd.fit(frame[["square", "cube", "dose"]], x**2))
    assert ax.get_xlabel() == "dose"
    assert_allclose(ax.lines[0].get_ydata(), ax.lines[0].get_xdata() ** 2, atol=1e-9)


@pytest.mark.parametrize("draw", [plot.line, plot.contour, plot.surface, plot.animate])
def test_what_cannot_be_drawn_says_what_to_do(draw):
    wide, narrow = Model.random(30, 3), Model.random(30, 1)
    with pytest.raises(ValueError, match="feature"):
        draw(wide.X, wide.y, descend(wide))
    if draw is not plot.line:
        with pytest.raises(ValueError, match="record_path=True"):
            draw(narrow.X, narrow.y, narrow.solve(fastgd.gradient_descent))


@pytest.mark.parametrize("loss", ["squared", "softmax"])
def test_a_path_draws_each_coefficient_and_marks_the_best_penalty(loss):
    model = Model.random(90, 2, loss)
    path = fastgd.fit_path(pd.DataFrame(model.X, columns=["a", "b"]), model.y, loss=loss, penalties=6, cv=3)
    lines = {line.get_label(): line for line in plot.path(path).get_lines()}
    label, drawn = ("a", path.theta[:, 1]) if loss == "squared" else ("a, class 1", path.theta[:, 1, 1])
    assert_array_equal(lines[label].get_ydata(), drawn)
    assert lines["best"].get_xdata()[0] == path.best.l1
    with pytest.raises(TypeError, match="fit_path"):
        plot.path(path[0])

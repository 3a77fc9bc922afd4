import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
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


def test_a_diverged_run_does_not_flatten_the_others():
    model = Model.random(50, 1)
    good, bad = descend(model), descend(model, 5.0)
    ax = plot.cost(good, bad)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["α = 0.3", "α = 5 (diverged)"]
    assert good.cost_history[0] < ax.get_ylim()[1] < 5 * good.cost_history[0]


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


@pytest.mark.parametrize(("n", "fit_intercept"), [(1, True), (2, False)])
def test_paths_lie_on_the_landscape(n, fit_intercept):
    model = Model.random(50, n, "poisson", extras=True, fit_intercept=fit_intercept)
    run, extras = descend(model), dict(sample_weight=model.weights, offset=model.offset)
    assert_array_equal(plot.contour(model.X, model.y, run, **extras).lines[0].get_xydata(), run.path)
    assert_allclose(plot.surface(model.X, model.y, run, **extras).lines[0].get_data_3d()[2], run.cost_history)


def test_the_animation_has_its_frames():
    model = Model.random(30, 1)
    assert plot.animate(model.X, model.y, descend(model), frames=4).to_jshtml().count("data:image/png") == 4


def test_the_comparison_has_a_bar_for_each_variant():
    outcome = Model.random(100, 2).solve(fastgd.compare, variants=["blocked", "gram"])
    assert_allclose(
        [bar.get_width() for bar in plot.comparison(outcome).patches], [row["seconds"] for row in outcome.rows]
    )


@pytest.mark.parametrize("draw", [plot.line, plot.contour, plot.surface, plot.animate])
def test_what_cannot_be_drawn_says_what_to_do(draw):
    wide, narrow = Model.random(30, 3), Model.random(30, 1)
    with pytest.raises(ValueError, match="feature"):
        draw(wide.X, wide.y, descend(wide))
    if draw is not plot.line:
        with pytest.raises(ValueError, match="record_path=True"):
            draw(narrow.X, narrow.y, narrow.solve(fastgd.gradient_descent))

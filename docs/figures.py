"""Draw the pictures in how-it-works.md, ladder.md and paths.md: `python docs/figures.py`."""

from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import fastgd
from fastgd import plot

IMAGES = Path(__file__).parent / "images"
descend = partial(fastgd.gradient_descent, grad_tol=0, record_path=True, on_divergence="return")
rng = np.random.default_rng(0)


def pair():
    return plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")


x = rng.uniform(-1, 3, 60)
y = 4 + 2 * x + rng.normal(size=60)
run = descend(x, y, learning_rate=0.1, max_iter=60)
plot.animate(x, y, run, frames=24).save(IMAGES / "descent.gif", writer="pillow", dpi=70)

figure = plt.figure(figsize=(10, 4.2), layout="constrained")
runs = [descend(x, y, learning_rate=rate, max_iter=60) for rate in (0.01, 0.1, 0.6, 0.9)]
plot.cost(*runs, ax=figure.add_subplot(1, 2, 1))
plot.surface(x, y, *runs[:3], ax=figure.add_subplot(1, 2, 2, projection="3d"))
figure.savefig(IMAGES / "learning-rate.png", dpi=90)

X = rng.normal(size=(200, 2)) * [1, 5]
y = X @ [2, 0.5] + rng.normal(size=200)
unscaled = descend(X, y, learning_rate=0.07, max_iter=30, fit_intercept=False)
scaled = descend(X, y, learning_rate=0.7, feature_scaling=True, max_iter=30, fit_intercept=False)
figure, (left, right) = pair()
plot.contour(X, y, unscaled, scaled, ax=left)
plot.cost(unscaled, scaled, ax=right)
figure.savefig(IMAGES / "scaling.png", dpi=90)

figure, (left, right) = pair()
X, y = fastgd.datasets.make_problem(150, 1, loss="poisson")
plot.line(X, y, fastgd.fit(X, y, loss="poisson"), ax=left, labels=["Poisson"])
y = np.arange(150) % 3
X = rng.normal(size=(150, 2)) + np.array([[0, 0], [3, 0], [1, 3]])[y]
plot.line(X, y, fastgd.fit(X, y, loss="softmax", l2=1.0), ax=right, labels=["softmax"])
figure.savefig(IMAGES / "losses.png", dpi=90)

x = np.linspace(-1, 1, 15)
powers, wave = x[:, None] ** np.arange(1, 13), np.sin(3 * x) + rng.normal(0, 0.2, 15)
ax = plot.line(powers, wave, *(fastgd.fit(powers, wave, l2=l2) for l2 in (0.0, 0.01)))
ax.figure.set_size_inches(6.4, 3.6)
ax.figure.savefig(IMAGES / "polynomial.png", dpi=90)

X, visits = fastgd.datasets.load_rand_health()
frame = pd.DataFrame(X, columns=list(fastgd.datasets.RAND_HEALTH_FEATURES))
ax = plot.path(fastgd.fit_path(frame, visits, loss="poisson", standardize=True, cv=5))
ax.figure.savefig(IMAGES / "path.png", dpi=100)

ax = plot.roofline(fastgd.compare(*fastgd.datasets.make_problem(200_000, 50), max_iter=5))
ax.figure.savefig(IMAGES / "roofline.png", dpi=100)

"""Seeded problems that mix losses, layouts and options, with columns that only some of the rows can tell apart."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy.sparse
from reference import LOSSES, MORE_LOSSES, Model, draw_targets
from scipy.special import logit, ndtri


@dataclass
class Mixture:
    frame: pd.DataFrame
    layout: str
    y: np.ndarray
    by_row: dict
    options: dict

    @classmethod
    def draw(cls, seed, m, extra_columns=0):
        """The first half of the rows has a constant column, an empty one, twins, and too few of the levels."""
        rng, first = np.random.default_rng(seed), np.arange(m) < m // 2
        loss, layout = (
            kinds[rng.integers(len(kinds))] for kinds in ([*LOSSES, *MORE_LOSSES], ["C", "F", "csr", "frame"])
        )
        x, noise = rng.normal(size=(2, m))
        awkward = dict(
            constant=np.where(first, rng.choice([1, 2.3]), noise * (noise > 0)),
            empty=np.where(first, 0, noise**2),
            twin=np.where(first, x, noise),
            level=pd.Categorical(np.where(first, rng.integers(1, 4, m), rng.integers(0, 6, m))),
        )
        kept = {
            name: each
            for name, each in awkward.items()
            if rng.random() < 0.5 and (name != "level" or layout == "frame")
        }
        frame = pd.DataFrame({"x": x} | kept | {f"z{j}": rng.normal(size=m) for j in range(1 + extra_columns)})
        y = draw_targets(rng, x + noise / 2, loss)
        by_row = dict(
            sample_weight=rng.uniform(0.5, 2, m), offset=rng.normal(0, 0.2, (m, 3) if loss == "softmax" else m)
        )
        options = dict(loss=loss, fit_intercept=bool(rng.random() < 0.8), standardize=bool(rng.random() < 0.5))
        if rng.random() < 0.5:
            options["penalty_weights"] = np.r_[rng.integers(0, 2, len(kept) + 1), np.ones(1 + extra_columns)]
        if loss != "softmax" and rng.random() < 0.2:
            options["bounds"] = -0.3, 0.5
        return cls(frame, layout, y, {name: each for name, each in by_row.items() if rng.random() < 0.4}, options)

    @property
    def X(self):
        convert = dict(C=np.ascontiguousarray, F=np.asfortranarray, csr=scipy.sparse.csr_array).get(self.layout)
        return convert(self.frame.to_numpy()) if convert else self.frame

    @property
    def weights(self):
        return self.by_row.get("sample_weight", np.ones(len(self.y)))

    def rows(self, picks):
        by_row = {name: each[picks] for name, each in self.by_row.items()}
        return replace(self, frame=self.frame.iloc[picks], y=self.y[picks], by_row=by_row)

    def solve(self, solver, *arguments, **options):
        return solver(self.X, self.y, *arguments, **self.by_row | self.options | options)

    def mean_loss(self, run):
        """From the predictions of a fit."""
        loss, mean = self.options["loss"], run.predict(self.X, offset=self.by_row.get("offset"), unseen="zero")
        link = {"squared": np.asarray, "logistic": logit, "probit": ndtri}.get(loss, np.log)
        z = mean if hasattr(loss, "delta") else link(mean)
        return np.average(Model(None, self.y, loss).terms(z)[0], weights=self.weights)

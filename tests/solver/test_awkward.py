"""On any mixture of awkward traits, "optimal" is true, and nearly always reached.

Each problem is a tame one in disguise, so the reference solves the tame one. Every disguise is exact in floating point.
"""

import collections
import warnings
from dataclasses import replace

import numpy as np
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from penalised import Penalised
from reference import LOSSES

import fastgd

TRAITS = ["scales", "shifts", "collinear", "sparse", "weights", "offsets", "wide", "l1", "l2", "far start", "no θ₀"]


def tame_problem(traits, loss, rng):
    m, n = (30, int(rng.choice([45, 280]))) if "wide" in traits else (int(rng.choice([90, 400])), 5)
    model = Penalised.random(m, n, loss, rng.integers(10**6), extras=True, fit_intercept="no θ₀" not in traits)
    model.X = np.round(model.X * 256) / 256
    if "sparse" in traits:
        model.X *= rng.random((m, n)) < 0.4
    if "collinear" in traits:
        model.X[:, -2:] = np.c_[model.X[:, 0], model.X[:, 1] - 2 * model.X[:, 2]]
    model.sample_weight = rng.lognormal(0, 1.5, m) * (np.arange(m) % 11 != 10) if "weights" in traits else None
    model.offset = 5 * model.offset if "offsets" in traits else None
    model.l1 = m * 10 ** rng.uniform(-2, -0.7) if "l1" in traits else 0.0
    model.l2 = 10 ** rng.uniform(-1, 1.5) if "l2" in traits or ("wide" in traits and not model.l1) else 0.0
    return model


def disguised(model, traits, rng):
    """The same least cost in other units. The penalty weights undo the scales, which they can for one penalty only."""
    n = model.X.shape[1]
    scales = 2.0 ** rng.integers(-20, 20, 1 if model.l1 and model.l2 else n) if "scales" in traits else np.ones(1)
    shifts = rng.choice([0, 2000, -(2**24)], n) if "shifts" in traits and model.fit_intercept else 0
    if len(scales) == 1:
        return replace(model, X=(model.X + shifts) * scales, l1=model.l1 * scales[0], l2=model.l2 * scales[0] ** 2)
    return replace(model, X=(model.X + shifts) * scales, penalty_weights=scales if model.l1 else scales**2)


def test_optimal_is_never_false_and_nearly_every_problem_ends_proven():
    statuses = collections.Counter()

    @settings(max_examples=200)
    @given(st.tuples(*[st.booleans()] * len(TRAITS)), st.sampled_from(LOSSES), st.integers(0, 10**6))
    def check(flags, loss, seed):
        traits, rng = {trait for trait, flag in zip(TRAITS, flags, strict=True) if flag}, np.random.default_rng(seed)
        tame = tame_problem(traits, loss, rng)
        model = disguised(tame, traits, rng)
        X = scipy.sparse.csr_array(model.X) if "sparse" in traits else model.X
        init = rng.normal(0, 50, model.zeros().shape) if "far start" in traits else None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", fastgd.ConvergenceWarning)
            run = model.solve(fastgd.fit, X, init=init)
        statuses[run.status] += 1
        if run.status == "optimal":
            with np.errstate(all="ignore"):
                least = tame.cost(tame.optimum())
            cost = model.cost(run.theta.astype(np.longdouble))
            assert cost <= least * (1 + 2e-10), traits
            assert abs(run.cost - cost) <= 1e-7 * cost, traits

    check()
    assert statuses["optimal"] >= 0.99 * statuses.total(), statuses

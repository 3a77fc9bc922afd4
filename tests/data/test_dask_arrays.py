"""Dask arrays, against the same data in memory."""

import os
import signal
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from reference import LOSSES, Model

import fastgd
from fastgd.estimators import GLMClassifier, GLMRegressor

ROWS = (700, 0, 1, 1299)


def chunked(model, rows=ROWS):
    """Uneven, empty and column-split chunks, with everything else chunked differently or not at all."""
    offset = None if model.offset is None else da.from_array(model.offset, 900)
    return dict(X=da.from_array(model.X, (rows, 2)), y=da.from_array(model.y, 450)) | model.options | {"offset": offset}


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("l1", [0.0, 40.0])
def test_every_loss_and_penalty_gives_the_answer_in_memory(loss, l1):
    model = Model.random(2000, 3, loss, extras=True, l1=l1)
    model.sample_weight[:701] = 0
    run = fastgd.fit(**chunked(model))
    assert_allclose(run.theta, model.solve(fastgd.fit).theta, atol=1e-10)
    predicted = run.predict(chunked(model)["X"], offset=chunked(model)["offset"])
    assert isinstance(predicted, da.Array)
    assert_allclose(predicted.compute(), run.predict(model.X, offset=model.offset))


@pytest.mark.parametrize("loss", LOSSES)
def test_descent_takes_the_same_steps(loss):
    model, steps = Model.random(2000, 3, loss, extras=True), dict(momentum=0.5, max_iter=4, grad_tol=0)
    run = fastgd.gradient_descent(**chunked(model), **steps)
    assert_allclose(run.theta, model.solve(fastgd.gradient_descent, **steps).theta, atol=1e-12)
    assert_allclose(fastgd.cost_and_gradient(run.theta, **chunked(model))[1], model.gradient(run.theta), atol=1e-12)


@pytest.mark.numerics
def test_wide_collinear_and_many_chunks():
    model = Model.random(100, 400, l1=20.0)
    assert model.l1_violation(fastgd.fit(da.from_array(model.X, (5, 400)), model.y, l1=20.0).theta) < 1e-6
    model = Model.random(2000, 3)
    model.X[:, 2] = model.X[:, 1]
    assert model.gap(fastgd.normal_equation(da.from_array(model.X, (40, 3)), model.y).theta) < 1e-14


def test_chunks_of_unknown_size_are_measured_on_a_copy():
    model = Model.random(2000, 3)
    X, keep = da.from_array(model.X, (300, 3)), model.y > 0
    X, y = X[da.from_array(keep, 300)], model.y[keep]
    assert_allclose(fastgd.fit(X, y).predict(X).compute(), fastgd.fit(model.X[keep], y).predict(model.X[keep]))
    assert np.isnan(X.shape[0])


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_the_estimators_stay_lazy(loss):
    model = Model.random(2000, 3, loss)
    X, labels, weights = chunked(model)["X"], np.array(["p", "q", "r"])[model.y.astype(int)], np.linspace(0, 1, 2000)
    spread = GLMClassifier(class_weight="balanced").fit(X, da.from_array(labels, 300), weights)
    local = GLMClassifier(class_weight="balanced").fit(model.X, labels, weights)
    assert_array_equal(spread.predict(X).compute(), local.predict(model.X))
    assert_allclose(spread.predict_proba(X).compute(), local.predict_proba(model.X))
    assert_allclose(
        GLMRegressor().fit(X, model.y).predict(X).compute(), GLMRegressor().fit(model.X, model.y).predict(model.X)
    )


@pytest.mark.parametrize("name", ["X", "y", "sample_weight", "offset"])
def test_a_bad_value_is_reported_with_its_row_in_the_whole(name):
    model = Model.random(2000, 3, extras=True)
    getattr(model, name)[1501] = np.nan
    with pytest.raises(ValueError, match=f"{name} has a missing value .* at row 1501"):
        fastgd.fit(**chunked(model))


def test_what_dask_cannot_do_is_refused_with_a_remedy():
    for solve in (fastgd.fit, GLMRegressor().fit):
        with pytest.raises(TypeError, match=r"y\.compute\(\)"):
            solve([[1.0], [2.0]], dd.from_pandas(pd.Series([1.0, 2])))
    for options, message in [
        (dict(batch_size=1), "in memory"),
        (dict(variant="gram"), "blocked"),
        (dict(offset=[1, 2, 3]), "offset has 3"),
    ]:
        with pytest.raises(ValueError, match=message):
            fastgd.gradient_descent(da.ones(2), [1, 2], **options)


@pytest.fixture(scope="class")
def client():
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        yield client


@pytest.mark.slow
@pytest.mark.usefixtures("client")
class TestOnACluster:
    @pytest.fixture
    def data(self):
        """Chunks that Dask can make again."""
        rng = da.random.default_rng(0)
        X = rng.standard_normal((400_000, 5), chunks=(50_000, 5))
        return X, X[:, 0] > rng.logistic(size=400_000, chunks=50_000)

    def test_a_killed_worker_changes_nothing(self, client, data):
        X, y = client.persist(data)
        expected, victim = fastgd.fit(X, y, loss="logistic"), next(iter(client.run(os.getpid).values()))

        def kill(state):
            if state.iteration == 1:
                os.kill(victim, signal.SIGKILL)

        assert_array_equal(fastgd.fit(X, y, loss="logistic", callback=kill).theta, expected.theta)
        assert Model(X.compute(), y.compute() * 1.0, "logistic").gap(expected.theta) < 2e-10
        client.wait_for_workers(2)
        assert victim not in client.run(os.getpid).values()

    @pytest.mark.slow
    def test_a_users_loss_travels(self, data):
        loss = fastgd.Loss(lambda z, y: ((z - y) ** 2 / 2, z - y))
        assert_allclose(fastgd.fit(*data, loss=loss).theta, fastgd.fit(*data).theta, atol=1e-5)

    @pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
    def test_a_failure_leaves_no_tasks_behind(self, client, data, failure):
        X, y = data
        before = signal.signal(signal.SIGALRM, signal.default_int_handler)
        if failure is KeyboardInterrupt:
            signal.setitimer(signal.ITIMER_REAL, 1.5)
        with pytest.raises(failure) as held:  # its traceback keeps the frames alive, as a notebook would
            fastgd.gradient_descent(X * np.nan if failure is ValueError else X, y, learning_rate=1e-9, max_iter=10**9)
        signal.signal(signal.SIGALRM, before)
        for _ in range(300):
            if not (left := client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))):
                break
            time.sleep(0.1)
        assert (left, held.type) == (0, failure)

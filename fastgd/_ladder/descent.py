"""`gradient_descent` and `cost_and_gradient`."""

from typing import Any, Literal

import numpy as np

from fastgd._base.errors import OVERFLOW_AT_START, warn_unconverged
from fastgd._base.types import Array, Floats
from fastgd._checks import options
from fastgd._data import Dataset, Rows, load, passes
from fastgd._data.column_options import References
from fastgd._ladder import variants
from fastgd._ladder.driver import Descent, Epochs
from fastgd._ladder.learning_rate import Design, Scaling, automatic_rate, standardise
from fastgd._losses import AnyLoss
from fastgd._results.progress import Monitor
from fastgd._results.result import Callback, DivergenceError, Result, result_of

_TYPICAL_ITERATIONS = 100  # the run length that variant="auto" assumes when a tolerance may end the run
# "The cost rose" ignores rounding: thousands of ε of the cost's scale, plus (1e-12)² for a start at an exact fit.
_RISE_RTOL, _RISE_ATOL = 1e-12, 1e-24


def gradient_descent(
    X: Any,
    y: Any,
    *,
    variant: str = "auto",
    loss: AnyLoss = "squared",
    learning_rate: float | Literal["auto"] = "auto",
    max_iter: int = 3000,
    grad_tol: float = 1e-6,
    cost_tol: float = 0.0,
    init: Any = "zeros",
    l2: float = 0.0,
    fit_intercept: bool = True,
    feature_scaling: bool | Literal["auto"] = "auto",
    momentum: float = 0.0,
    batch_size: int | None = None,
    sample_weight: Any = None,
    offset: Any = None,
    on_divergence: Literal["raise", "return"] = "raise",
    callback: Callback | None = None,
    record_path: bool = False,
    progress: bool | Literal["auto"] = "auto",
    n_threads: int | None = None,
    random_state: Any = None,
) -> Result:
    """The textbook algorithm, step for step: θ ← θ − α·∇J(θ). For the optimum by the fastest route, use `fit`.

    Args:
        X, y: the features, (m, n) or (m,), and the targets.
        variant: one of `fastgd.VARIANTS`, or "auto" for the fastest. All take the same steps.
        loss: "squared", "logistic", "probit", "poisson", "gamma", "softmax", a `Tweedie`, `NegativeBinomial`, `Huber`
            or `Loss`.
        learning_rate: α. "auto" is 1/L from the data, halved whenever a step would raise the cost.
        max_iter, grad_tol, cost_tol: stop after this many steps, once every |∂J/∂θⱼ| < `grad_tol`, or once a step
            changes the cost by less than `cost_tol`. A tolerance of 0 is off.
        init: "zeros", "random", or an array like `theta`.
        l2: the penalty l2/2·Σθⱼ² on the summed loss. The intercept is not penalised.
        fit_intercept: whether θ has a θ₀.
        feature_scaling: whether to step on standardised features. "auto" does so when the rate is "auto".
        momentum: μ in v ← μ·v + ∇J, θ ← θ − α·v.
        batch_size: the rows in a mini-batch. An iteration is then an epoch.
        sample_weight, offset: a weight for each row, and a known amount to add to each score.
        on_divergence: "raise" a `DivergenceError`, or "return" the diverged run.
        callback: called with a `state` after each iteration. A true return value stops the run.
        record_path: whether to keep every θ.
        progress: whether to show a bar. "auto" does after two seconds, on a terminal or in a notebook.
        n_threads: the most threads for this call.
        random_state: the seed or generator for `init="random"` and for shuffling.
    """
    monitor = Monitor(callback, progress)
    automatic = options.is_auto("learning_rate", learning_rate, "a positive number")
    rate = 0.0 if automatic else options.real("learning_rate", learning_rate, positive=True)
    max_iter = options.integer("max_iter", max_iter, least=0)
    grad_tol, cost_tol = options.real("grad_tol", grad_tol), options.real("cost_tol", cost_tol)
    l2, momentum = options.real("l2", l2), options.real("momentum", momentum, below=1)
    fit_intercept, record_path = options.flag("fit_intercept", fit_intercept), options.flag("record_path", record_path)
    scaled = options.flag_or_auto("feature_scaling", feature_scaling)
    scaled = automatic if scaled is None else scaled
    batched = batch_size is not None
    options.choice("on_divergence", on_divergence, ("raise", "return"))
    generator = options.generator(random_state) if batched or random_state is not None else None

    data = load(X, y, loss, sample_weight, offset, n_threads)
    m, n = data.shape
    batch = min(options.integer("batch_size", batch_size, least=1), m) if batched else m
    if batched and not isinstance(data, Rows):
        raise ValueError("batch_size needs X in memory: leave it out for a Dask array, or use fastgd.fit")
    start = _starting_point(init, data, fit_intercept, generator)
    if (references := References.of(data, fit_intercept, l2)).factors:
        data, start = data.map(Rows.without_levels, references.columns), references.rebased(start)
    # `gram`'s costs are too inexact to test against `cost_tol`.
    expected = 0 if cost_tol else min(max_iter, _TYPICAL_ITERATIONS) if grad_tol else max_iter
    variant = variants.choose(variant, data, expected, batched)
    engine = variants.prepare(variant, data)

    scaling = Scaling.identity(n)
    if scaled or automatic:
        design = engine.design or Design.of(data)
        scaling = standardise(design, l2, fit_intercept) if scaled else scaling
        if automatic:
            rate = automatic_rate(data, design, scaling, l2, fit_intercept, batch) * (1 - momentum if batch < m else 1)
    # With momentum or mini-batches the cost is not monotone, so backtrack only if the curvature is unbounded.
    backtrack = automatic and (data.family.curvature_bound is None or (momentum == 0 and batch == m))
    rules = dict(max_iter=max_iter, grad_tol=grad_tol, cost_tol=cost_tol, momentum=momentum, learning_rate=rate)
    cost_at_zero = abs(_evaluate(data, engine, data.zero_theta(), l2)[0]) if start.any() else 0.0
    rules.update(l2=l2, fit_intercept=fit_intercept, backtrack=backtrack, cost_scale=cost_at_zero)
    descent = Descent(data, engine, start, scaling, **rules)
    epochs = Epochs(data, batch, automatic, generator) if isinstance(data, Rows) and generator and batch < m else None
    with monitor:
        status: Any = descent.finish(monitor, record_path, epochs)
    if descent.state["iteration"] < 0:
        raise ValueError(OVERFLOW_AT_START)

    theta, history = descent.theta, np.concatenate(descent.costs)
    if variant == "gram":
        history[-1] = _exact_cost(data, theta, l2)
    result = result_of(
        data,
        history,
        theta=data.public_theta(theta, fit_intercept),
        path=data.public_theta(np.concatenate(descent.path), fit_intercept) if record_path else None,
        n_passes=data.counter.passes,
        seconds=monitor.seconds,
        status="diverged" if status == "overflowed" else status,
        l1=0.0,
        l2=l2,
        fit_intercept=fit_intercept,
        variant=variant,
        learning_rate=float(descent.state["learning_rate"]),
        feature_scaling=scaled,
        _momentum=momentum,
        _batch_size=batch * (batch < m),
    )
    if result.status != "diverged":
        _warn_if_unconverged(result, bool(grad_tol or cost_tol), descent.state["cost_scale"])
    elif on_divergence == "raise":
        safe = automatic_rate(data, engine.design or Design.of(data), scaling, l2, fit_intercept, batch)
        remedy = ":" if scaled else ", with feature_scaling off: turn it on,"
        raise DivergenceError(
            f"the cost diverged after {result.n_iter} iterations at learning_rate={rate:g}{remedy} "
            f"try learning_rate={min(safe * (1 - momentum), rate / 3):.2g}, or leave the rate at 'auto'",
            result,
        )
    return result


def cost_and_gradient(
    theta: Any,
    X: Any,
    y: Any,
    *,
    variant: str = "auto",
    loss: AnyLoss = "squared",
    l2: float = 0.0,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    offset: Any = None,
    n_threads: int | None = None,
) -> tuple[float, Floats]:
    """J(θ) and ∇J(θ), ready for `scipy.optimize.minimize(cost_and_gradient, start, args=(X, y), jac=True)`.

    `theta` may be flat, and the gradient has its shape. The other arguments are those of `gradient_descent`. Where θ is
    so large that the loss overflows, the cost is infinite.
    """
    l2, fit_intercept = options.real("l2", l2), options.flag("fit_intercept", fit_intercept)
    data = load(X, y, loss, sample_weight, offset, n_threads)
    point = data.private_theta("theta", theta, fit_intercept)
    variant = variants.choose(variant, data)
    cost, gradient = _evaluate(data, variants.prepare(variant, data), point, l2)
    if variant == "gram":
        cost = _exact_cost(data, point, l2)
    return cost, data.public_theta(gradient, fit_intercept).reshape(np.shape(theta))


def _evaluate(data: Dataset, engine: variants.Engine, theta: Array, l2: float) -> tuple[float, Array]:
    """The cost and gradient at `theta`, from a descent of zero steps."""
    descent = Descent(data, engine, theta, Scaling.identity(data.shape[1]), l2=l2)
    descent.evaluate()
    gradient = descent.gradient
    gradient[:, 1:] += l2 * theta[:, 1:]
    cost = np.inf if descent.status == "overflowed" else float(descent.state["cost"])
    return cost, gradient / data.targets.total_weight


@np.errstate(over="ignore")
def _exact_cost(data: Dataset, theta: Array, l2: float) -> float:
    """The cost computed from X. `gram`'s rounding error is relative to the initial cost, however small the cost."""
    penalty = np.square(np.sqrt(l2) * theta[:, 1:]).sum() / 2
    return float((data.reduce(passes.evaluate, theta)[0] + penalty) / data.targets.total_weight)


def _starting_point(init: Any, data: Dataset, fit_intercept: bool, random_state: Any) -> Array:
    if not isinstance(init, str):
        return data.private_theta("init", init, fit_intercept)
    theta = data.zero_theta()
    if init == "random":
        # Small, so that the scores start near zero even on features in the hundreds.
        theta[:] = options.generator(random_state).normal(0.0, 0.01, theta.shape)
        theta[:, 0] *= fit_intercept
    elif init != "zeros":
        raise ValueError(f"init must be 'zeros', 'random' or an array like theta, not {init!r}")
    return theta


def _warn_if_unconverged(result: Result, has_tolerance: bool, cost_scale: float) -> None:
    if result.status == "callback":
        return
    first = result.cost_history[0]
    if result.cost > first + _RISE_RTOL * cost_scale + _RISE_ATOL:
        warn_unconverged(f"the cost rose from {first:.6g} to {result.cost:.6g}: lower learning_rate")
    elif result.status == "stalled":
        warn_unconverged("no step lowers the cost: check that the loss's slope is its derivative, or loosen grad_tol")
    elif result.status == "max_iter" and has_tolerance:
        remedy = "raise max_iter" if result.feature_scaling else "raise max_iter, set feature_scaling=True"
        warn_unconverged(f"not converged after {result.n_iter} iterations: {remedy}, or use fastgd.fit")

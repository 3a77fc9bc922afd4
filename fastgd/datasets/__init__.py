"""One real data set, and synthetic problems of any size."""

from importlib import resources
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastgd._checks import options
from fastgd._losses import AnyLoss, Huber, Loss, NegativeBinomial, Tweedie, family_of

__all__ = ["RAND_HEALTH_FEATURES", "load_rand_health", "make_problem"]

RAND_HEALTH_FEATURES = {
    "lncoins": "log of 1 + the coinsurance rate in percent",
    "idp": "on the individual deductible plan",
    "lpi": "log of the annual payment for taking part",
    "fmde": "log of the spending limit over the coinsurance rate",
    "physlm": "has a physical limitation",
    "disea": "index of chronic disease",
    "hlthg": "rates own health good (not excellent)",
    "hlthf": "rates own health fair",
    "hlthp": "rates own health poor",
}
_CLASSES = 3  # in a softmax problem


def load_rand_health() -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The RAND Health Insurance Experiment: 20,190 person-years, for which y counts visits to a doctor.

    The columns of X are `RAND_HEALTH_FEATURES`. The RAND Corporation collected this public-domain data.
    This is the extract in Cameron and Trivedi's *Microeconometrics* (2005), as the statsmodels package distributes it.
    """
    with resources.as_file(resources.files(__name__) / "rand_health.csv.gz") as path:
        table = np.loadtxt(path, delimiter=",", skiprows=1)
    return table[:, 1:].copy(), table[:, 0].copy()


def make_problem(
    m: int,
    n: int,
    *,
    loss: AnyLoss = "squared",
    dtype: DTypeLike = "float64",
    order: Literal["C", "F"] = "C",
    seed: int = 0,
) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """m samples of n independent standard normal features, and targets drawn from a true model for this loss.

    The values do not depend on `order`, nor on `dtype` beyond rounding. Softmax gets three classes, and Huber gets
    errors with heavy tails.
    """
    m, n = options.integer("m", m, least=1), options.integer("n", n, least=1)
    if isinstance(loss, Loss):
        raise ValueError("loss must be a built-in one, since a Loss does not say how to draw y")
    family = family_of(loss)
    options.choice("dtype", np.dtype(dtype).name, ("float64", "float32"))
    options.choice("order", order, ("C", "F"))
    generator = np.random.default_rng(options.integer("seed", seed, least=0))
    outputs = _CLASSES if loss == "softmax" else 1

    coef = generator.standard_normal((outputs, n))
    coef /= np.linalg.norm(coef, axis=1, keepdims=True)
    X, z, step = np.empty((m, n), dtype, order), np.empty((outputs, m)), (1 << 18) // n + 1
    for start in range(0, m, step):  # in blocks, so that X is never held twice
        X[start : start + step] = block = generator.standard_normal((min(step, m - start), n))
        z[:, start : start + step] = 0.5 + np.einsum("kj,ij->ki", coef, block)

    mean = family.hypothesis(z)
    return X, (_draw_classes(generator, mean) if outputs > 1 else _draw(generator, mean[0], loss)).astype(np.float64)


def _draw(generator: np.random.Generator, mean: NDArray[np.float64], loss: AnyLoss) -> NDArray[Any]:
    match loss:
        case "logistic" | "probit":
            return generator.random(len(mean)) < mean
        case "poisson" | Tweedie(1):
            return generator.poisson(mean)
        case "gamma" | Tweedie(2):
            return generator.gamma(2, mean / 2)
        case Tweedie(power):  # the sum of a Poisson number of gamma amounts
            counts = generator.poisson(mean ** (2 - power) / (2 - power))
            return generator.gamma(counts * (2 - power) / (power - 1), (power - 1) * mean ** (power - 1))
        case NegativeBinomial(float(dispersion)):
            return generator.poisson(generator.gamma(1 / dispersion, dispersion * mean))
        case Huber(delta):
            return mean + delta * generator.standard_t(3, len(mean))
    return generator.normal(mean)


def _draw_classes(generator: np.random.Generator, probabilities: NDArray[np.float64]) -> NDArray[Any]:
    m = probabilities.shape[1]
    y = (generator.random(m) > probabilities.cumsum(axis=0)[:-1]).sum(axis=0)
    y[:_CLASSES] = np.arange(min(m, _CLASSES))  # every class must be present
    return y

"""The losses, one per file. Each is a `Family`: its compiled terms, and the methods that solvers call."""

from collections.abc import Callable
from typing import Any

from fastgd._losses.custom import Custom, Loss
from fastgd._losses.family import Family
from fastgd._losses.gamma import Gamma
from fastgd._losses.huber import Huber, HuberFamily
from fastgd._losses.logistic import Logistic
from fastgd._losses.negative_binomial import NegativeBinomial, NegativeBinomialFamily
from fastgd._losses.poisson import Poisson
from fastgd._losses.probit import Probit
from fastgd._losses.softmax import Softmax
from fastgd._losses.squared import Squared
from fastgd._losses.tweedie import Tweedie, tweedie_family

AnyLoss = str | Tweedie | NegativeBinomial | Huber | Loss

BUILT_IN = {family.name: family for family in (Squared(), Logistic(), Probit(), Poisson(), Gamma(), Softmax())}
PARAMETRIC: dict[type, Callable[[Any], Family]] = {
    Tweedie: tweedie_family,
    NegativeBinomial: NegativeBinomialFamily,
    Huber: HuberFamily,
}
SQUARED = BUILT_IN["squared"]


def family_of(loss: object) -> Family:
    if isinstance(loss, str) and loss in BUILT_IN:
        return BUILT_IN[loss]
    if type(loss) in PARAMETRIC:
        return PARAMETRIC[type(loss)](loss)
    if isinstance(loss, Loss):
        return Custom(loss)
    if isinstance(loss, type) and loss in PARAMETRIC:
        raise TypeError(f"loss is a class: pass a value of it, as in fastgd.{loss.__name__}(1.5)")
    if callable(loss):
        raise TypeError("loss is a function: pass it as fastgd.Loss(function)")
    names, classes = ", ".join(map(repr, BUILT_IN)), ", ".join(f"fastgd.{kind.__name__}" for kind in PARAMETRIC)
    raise ValueError(f"loss must be one of {names}, or a {classes} or fastgd.Loss, not {loss!r}")

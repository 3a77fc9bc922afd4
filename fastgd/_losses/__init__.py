"""The losses, one to a file. Each is a `Family`: its compiled terms, and its answers to the solvers' questions."""

from fastgd._losses.custom import Custom, Loss
from fastgd._losses.family import Family
from fastgd._losses.logistic import Logistic
from fastgd._losses.poisson import Poisson
from fastgd._losses.softmax import Softmax
from fastgd._losses.squared import Squared

__all__ = ["BUILT_IN", "SQUARED", "Family", "Loss", "family_of"]

BUILT_IN = {family.name: family for family in (Squared(), Logistic(), Poisson(), Softmax())}
SQUARED = BUILT_IN["squared"]


def family_of(loss: object) -> Family:
    if isinstance(loss, Loss):
        return Custom(loss)
    if isinstance(loss, str) and loss in BUILT_IN:
        return BUILT_IN[loss]
    if callable(loss):
        raise TypeError("loss is a function: pass it as fastgd.Loss(function)")
    raise ValueError(f"loss must be one of {', '.join(map(repr, BUILT_IN))} or a fastgd.Loss, not {loss!r}")

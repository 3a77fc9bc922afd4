"""What the solvers know about each loss. Its values and slopes come from `fastgd._kernels.losses`."""

from fastgd._losses.builtin import Logistic, Poisson, Squared
from fastgd._losses.custom import Custom, Loss
from fastgd._losses.family import Family
from fastgd._losses.softmax import Softmax

__all__ = ["BUILT_IN", "LOGISTIC", "SOFTMAX", "SQUARED", "Family", "Loss", "family_of"]

SQUARED, LOGISTIC, SOFTMAX = Squared(), Logistic(), Softmax()
BUILT_IN = {family.name: family for family in (SQUARED, LOGISTIC, Poisson(), SOFTMAX)}


def family_of(loss: object) -> Family:
    if isinstance(loss, Loss):
        return Custom(loss)
    if isinstance(loss, str) and loss in BUILT_IN:
        return BUILT_IN[loss]
    if callable(loss):
        raise TypeError("loss is a function: pass it as fastgd.Loss(function)")
    raise ValueError(f"loss must be one of {', '.join(map(repr, BUILT_IN))} or a fastgd.Loss, not {loss!r}")

"""Far more features than rows, under an L2 penalty."""

from dataclasses import replace

import rivals
from contest import Case, contenders
from problems import label, smooth

# The least cost is tiny here, so a relative gap takes a tight tolerance.
NEWTON_CG = [replace(rival, guess=1e-8) for rival in (rivals.NEWTON_CG, rivals.INTELEX_NEWTON_CG)]


def wide(name, loss, m, n, field):
    return Case(f"{name} {label(m, n)}", lambda rows: smooth(m, rows(n), loss), field, seconds=0.5)


@contenders(
    [
        wide("ridge", "squared", 100, 1900, [rivals.RIDGE]),
        wide("ridge", "squared", 200, 20_000, [rivals.RIDGE]),
        wide("logistic", "logistic", 100, 1900, [*NEWTON_CG, rivals.LIBLINEAR, rivals.LBFGS, rivals.INTELEX_LBFGS]),
        # The others are far behind on the smaller problem, and this one is worse conditioned.
        wide("logistic", "logistic", 200, 20_000, NEWTON_CG),
    ]
)
def test_wide(compete):
    compete("wide")

"""Far more features than rows, under an L2 penalty."""

import rivals
from contest import Case, entrants
from problems import label, smooth

FIELDS = {
    "ridge": ("squared", [rivals.RIDGE]),
    "logistic": (
        "logistic",
        [rivals.NEWTON_CG, rivals.LIBLINEAR, rivals.LBFGS, rivals.INTELEX_NEWTON_CG, rivals.INTELEX_LBFGS],
    ),
}


@entrants(
    Case(f"{name} {label(m, n)}", lambda rows, m=m, n=n, loss=loss: smooth(m, rows(n), loss), field, seconds=0.5)
    for name, (loss, field) in FIELDS.items()
    for m, n in [(100, 1900), (200, 20_000)]
)
def test_wide(compete):
    compete("wide")

"""Logistic regression on CSR: crossed factors, and text."""

import rivals
from contest import Case, contenders
from problems import crossed, lectures, text

L2 = [rivals.NEWTON_CG, rivals.INTELEX_NEWTON_CG, rivals.LIBLINEAR, rivals.LBFGS]
L1 = [rivals.LIBLINEAR, rivals.SKGLM_LOGISTIC, rivals.GLMNET]


def on_text(penalty, size, field):
    penalties = dict(l2=0.0) | {penalty: size}
    return Case(f"text 100k×200k, `{penalty}={size:g}`", lambda rows: text(rows(rows(100_000)), **penalties), field)


@contenders(
    [
        Case("crossed factors 100k×(3000 + 1000)", lambda rows: crossed(*map(rows, (100_000, 3000, 1000))), L2),
        Case("lecture ratings 73k×4126", lambda rows: lectures(rows(73_421)), L2),
        *(on_text("l2", size, L2) for size in (1.0, 0.01)),
        *(on_text("l1", size, L1) for size in (1.0, 0.1)),
    ]
)
def test_sparse(compete):
    compete("sparse")

"""How `fit` finds the optimum, and proves it.

A route chooses which Hessians to measure, and a `Search` takes Newton and L-BFGS steps with them. A poor Hessian can
cost passes but never correctness, because only `certificate` can call a point optimal, and its bound holds for any.

    objective      the cost and its gradient, on centred features
    penalties      what is added to the losses
    hessian        the curvature of some rows, as a matrix; `implicit` is one too large to form
    solver         the minimum of a quadratic model: by `factor`, by `active_set`, or by `preconditioner`
    lbfgs          corrections to a Hessian that is stale or approximate
    line_search    how far to go
    certificate    the duality gap; `separation` is for when no finite optimum exists
    search         the loop that all routes share
    together       the work that the searches for many targets can share
    routes         which Hessians are worth their `prices`, and `sampling`, which rows stand in for the rest
"""

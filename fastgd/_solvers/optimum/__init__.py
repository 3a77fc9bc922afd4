"""The pieces of `fit`: quasi-Newton descent, preconditioned by a Hessian that may come from a sample.

A poor sample can cost passes but never correctness, because only `stop_test` can call a point optimal, and its bound
holds whatever rows the Hessian came from.

    objective     the cost and its gradient, on centred features
    sampling      which rows stand in for the rest
    curvature     the Hessian of those rows, and `metrics`, how to solve with it
    strategy      which Hessian is worth its price, and when
    model         the quadratic model and its step, and `proximal`, the step under an L1 penalty
    line_search   how far to go
    stop_test     how far the optimum can still be
    search        the loop, and `working_set`, the loop around it for wide L1 problems
"""

"""The iteration that the routes share: an L-BFGS or Newton step, and a line search."""

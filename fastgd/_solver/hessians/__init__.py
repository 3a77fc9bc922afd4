"""The Hessian of the losses: as a matrix, in blocks, or as an operator."""

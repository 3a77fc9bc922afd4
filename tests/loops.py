"""A correct descent, as a user would write it."""


def descend(X, y, theta, learning_rate, iterations):
    for _ in range(iterations):
        errors = theta[0] + X @ theta[1:] - y
        theta[0] -= learning_rate * errors.mean()
        theta[1:] -= learning_rate * (errors @ X) / len(y)
    return theta

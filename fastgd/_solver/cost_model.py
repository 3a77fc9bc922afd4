"""Estimated times for each kind of work. They come from shapes, never from timings, so runs repeat bit for bit."""

import math

from fastgd._data import Dataset

# Seconds on a nominal machine, as `python bench/unit_costs.py` measures them. A layout's own are its `unit_costs`.
CALL = 1e-4  # Python's part in an iteration
ROW, ROW_CURVATURE = 4e-9, 2e-8  # a row's loss, and its weight in the Hessian
MATRIX_ENTRY, CHOLESKY_STEP = 2e-8, 1e-11  # times p² and p³, to scale and factorise a Hessian
JOINT_PATH, JOINT_MODEL = 300 * CALL, CALL  # Python's part in a joint solve, and in each of its models
FACTOR_ENTRY = 1e-9  # times p², for each change to an active set

# Policy, in those seconds.
BRIEF_PASS = 3 * CALL  # a few shorter passes gain less from threads than idle threads cost the work between them
SMALL = 5e-3  # a problem whose Hessian takes at most this is solved to rounding
QUICK, LAST_RESORT = 0.3, 10.0  # a Hessian is always affordable within the first, and after a failure within the second
# Policy, in passes: the most to pay for a Hessian before trying without, and for a Gram matrix in place of a sample's.
FIRST_HESSIAN, WHOLE_GRAM = 100, 5
# The first of those on a path, where few of a set's new columns enter, and L-BFGS would take hundreds for each penalty.
PATH_HESSIAN = 1000
JOINT_PASSES = 25  # what a joint path's starts, Hessians and copies of X cost, however few its models
HESSIANS_A_FIT = 5  # what Newton's method costs in all, its passes included
ALWAYS_FITS = 5000  # the side of a matrix of 200 MB. A larger one is allowed only if X is larger still.
SCREENED = 256  # under L1 or bounds, more features than this go through a working set


def parameters(data: Dataset) -> int:
    return data.outputs * (data.shape[1] + 1)


def fits(size: int, data: Dataset) -> bool:
    return size * size <= max(ALWAYS_FITS**2, data.elements)


def of_pass(data: Dataset) -> float:
    return CALL + (data.elements * data.unit_costs.read + data.shape[0] * ROW) * (data.outputs + 1) / 2


def of_gram(data: Dataset, share: float = 1.0) -> float:
    return CALL + share * data.shape[0] * (data.elements / data.shape[0] + 8) ** 2 * data.unit_costs.multiply


def of_factor(size: int) -> float:
    return size * size * (MATRIX_ENTRY + size * CHOLESKY_STEP)


def of_hessian(data: Dataset, share: float = 1.0) -> float:
    weights = 0.0 if data.family.is_quadratic else of_pass(data) + ROW_CURVATURE * data.shape[0] * data.outputs
    grams = max(1, math.comb(data.outputs, 2))
    return grams * of_gram(data, share) + of_pass(data) + weights + of_factor(parameters(data))


def of_elimination(data: Dataset) -> float:
    """Of a Hessian whose largest factor is eliminated. Infinite if there is none, or the rest would not fit."""
    if data.factor_of is None or data.outputs > 1:
        return math.inf
    levels = int((data.factor_of == 0).sum())
    rest = parameters(data) - levels
    if not fits(math.isqrt(rest * parameters(data)), data):
        return math.inf
    complement = levels * rest * (MATRIX_ENTRY / 2 + 2 * rest * CHOLESKY_STEP)
    return of_hessian(data) - of_factor(parameters(data)) + of_factor(rest) + complement


def of_active_set(size: int, newcomers: int) -> float:
    return size * size * (newcomers + size / 16) * FACTOR_ENTRY


def of_row_space(data: Dataset) -> float:
    m, n = data.shape
    return n * (data.elements / n + 8) ** 2 * data.unit_costs.multiply + of_factor(m) + of_factor(m * data.outputs)


def saved_by_joint_passes(data: Dataset, models: int) -> float:
    """On a dense X. A model takes about four passes, and jointly they read X at a quarter of the cost.

    The loss is no cheaper, and there are more passes of it, which takes up the gain on the first few columns.
    """
    reading = data.shape[0] * (data.shape[1] - 8) * data.unit_costs.read
    return models * (3 * reading - JOINT_MODEL) - JOINT_PASSES * of_pass(data) - JOINT_PATH


def in_passes(seconds: float, data: Dataset) -> float:
    return seconds / of_pass(data)


def is_affordable(seconds: float, data: Dataset) -> bool:
    """Whether a Hessian that takes this long is worth having when all else has failed."""
    return seconds <= LAST_RESORT or in_passes(seconds, data) <= 10 * FIRST_HESSIAN


def is_small(data: Dataset, passes: int = 0) -> bool:
    return of_hessian(data) + passes * of_pass(data) <= SMALL


def affords_gram(data: Dataset, passes: float) -> bool:
    """Whether the whole Gram matrix costs less than the passes that it saves."""
    m, n = data.shape
    return n < m and fits(n + 1, data) and in_passes(of_hessian(data), data) <= passes


def affords_gram_of(data: Dataset, columns: int) -> bool:
    """Whether one Gram matrix of that many of the columns is cheap beside a path."""
    seconds = of_gram(data, (columns / data.shape[1]) ** 2) + of_factor(columns + 1)
    return columns < data.shape[0] and fits(columns + 1, data) and in_passes(seconds, data) <= FIRST_HESSIAN


def affords_kronecker(data: Dataset) -> bool:
    """Whether the features' whole Gram matrix, and its eigenvectors, are cheap beside passes for every class."""
    size = data.shape[1] + 1
    seconds = of_gram(data) + 6 * of_factor(size)
    return data.outputs > 1 and fits(size, data) and (seconds <= QUICK or in_passes(seconds, data) <= FIRST_HESSIAN / 4)

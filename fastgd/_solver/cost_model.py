"""What each kind of work costs. Prices come from shapes, never from timings, so that runs repeat bit for bit."""

import math

from fastgd._data import Dataset

# Nominal seconds. Only their ratios matter. The layout's own are in `Dataset.unit_costs`.
CALL = 1e-4  # Python's part in a pass
ROW = 4e-9  # a row's loss
ROW_CURVATURE = 2e-8
MATRIX_ENTRY, CHOLESKY_STEP = 2e-8, 1e-11
FACTOR_ENTRY = 1e-9  # in a change to an active set

# A few passes shorter than this gain less from threads than the work between them loses to their spinning.
BRIEF_PASS = 3 * CALL
# A problem whose Hessian takes no longer than this is small, and is solved to rounding.
SMALL = 5e-3
# A working set gets a dense Hessian if that takes no longer than this.
QUICK = 0.3
LAST_RESORT = 10.0
# In passes: the most to pay for a Hessian before trying without, and for a Gram matrix in place of a sample's.
FIRST_HESSIAN, WHOLE_GRAM = 100, 5
HESSIANS_A_FIT = 5  # what Newton's method costs in all, its passes included
# A square matrix of this size is always allowed, and a larger one if X is larger still.
ALWAYS_FITS = 5000
# Under a penalty with kinks, more features than this are screened.
SCREENED = 256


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


def in_passes(seconds: float, data: Dataset) -> float:
    return seconds / of_pass(data)


def is_affordable(seconds: float, data: Dataset) -> bool:
    """Whether a Hessian at this price is worth having when all else has failed."""
    return seconds <= LAST_RESORT or in_passes(seconds, data) <= 10 * FIRST_HESSIAN


def is_small(data: Dataset, passes: int = 0) -> bool:
    return of_hessian(data) + passes * of_pass(data) <= SMALL


def affords_gram(data: Dataset, passes: float) -> bool:
    """Whether the whole Gram matrix costs less than the passes that it saves."""
    m, n = data.shape
    return n < m and fits(n + 1, data) and in_passes(of_hessian(data), data) <= passes


def affords_kronecker(data: Dataset) -> bool:
    """Whether the features' whole Gram matrix, and its eigenvectors, are cheap beside passes for every class."""
    size = data.shape[1] + 1
    price = of_gram(data) + 6 * of_factor(size)
    return data.outputs > 1 and fits(size, data) and (price <= QUICK or in_passes(price, data) <= FIRST_HESSIAN / 4)

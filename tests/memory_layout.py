"""Arrays placed in memory as NumPy itself would not place them."""

import numpy as np


def unaligned(array):
    """A read-only copy, of the same dtype and order, that starts at an odd byte."""
    order = "F" if np.isfortran(array) else "C"
    return np.ndarray(array.shape, array.dtype, b"." + array.tobytes(order), offset=1, order=order)

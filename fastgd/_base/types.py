"""The arrays that pass between the layers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = np.ndarray[Any, Any]
Floats = NDArray[np.float64]


def read_only(array: Array) -> Array:
    """A view that no kernel can write through. Numba would also compile separately for a writable one."""
    view = array.view(np.ndarray)
    view.setflags(write=False)
    return view

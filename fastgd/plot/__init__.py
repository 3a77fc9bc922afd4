"""Pictures of runs and of timings. They need the `plot` extra.

Each function draws on the `ax` given, or on a new figure, and returns the axes. `labels` fills the legend.
"""

from fastgd.plot._landscape import animate, contour, surface
from fastgd.plot._paths import path
from fastgd.plot._roofline import roofline
from fastgd.plot._runs import cost, line
from fastgd.plot._timings import comparison

__all__ = ["animate", "comparison", "contour", "cost", "line", "path", "roofline", "surface"]

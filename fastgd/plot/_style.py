"""What the plots share."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from fastgd._ladder.variants import VARIANTS
from fastgd._results.result import Result

try:
    import matplotlib.pyplot as plt
except ImportError as error:
    raise ImportError("fastgd.plot needs Matplotlib: install fastgd[plot]") from error

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_VARIANT_COLOURS = dict(zip(VARIANTS, ("#D55E00", "#E69F00", "#CC79A7", "#009E73", "#0072B2", "#56B4E9"), strict=True))
GREY = "#777777"
Style = dict[str, str]  # keyword arguments for `ax.plot`


def colour_of(variant: str) -> str:
    """A user's loop is black."""
    return _VARIANT_COLOURS.get(variant, COLOURS[-1])


def axes(ax: Any, **kind: Any) -> Any:
    return plt.figure(figsize=(6.4, 4.4), layout="constrained").add_subplot(**kind) if ax is None else ax


def styled(results: Sequence[Any], labels: Sequence[str] | None) -> Iterator[tuple[Result, Style]]:
    """Each result, with the label and style of its line."""
    if invalid := [result for result in results if not isinstance(result, Result)]:
        raise TypeError(f"pass each fastgd.Result as an argument of its own, not a {type(invalid[0]).__name__}")
    if labels is not None and len(labels) != len(results):
        raise ValueError(f"there are {len(results)} results but {len(labels)} labels")
    styles = itertools.cycle(itertools.product(("-", "--", ":"), COLOURS))
    for result, label, (dashes, colour) in zip(results, labels or _labels(results), styles, strict=False):
        yield result, dict(label=label + " (diverged)" * (result.status == "diverged"), color=colour, linestyle=dashes)


def _labels(results: Sequence[Result]) -> list[str]:
    """The learning rate, and whatever else tells the runs apart."""
    labels = ["fit" if result.learning_rate is None else f"α = {result.learning_rate:.3g}" for result in results]
    details = {
        "feature_scaling": lambda on: "scaled" if on else "unscaled",
        "variant": str,
        "l2": "l2 = {:g}".format,
        "l1": "l1 = {:g}".format,
    }
    for field, show in details.items():
        values = [getattr(result, field) for result in results]
        if len(set(values) - {None}) > 1:
            for i, value in enumerate(values):
                labels[i] += "" if value is None else f", {show(value)}"
    return [f"{label}, run {i}" if labels.count(label) > 1 else label for i, label in enumerate(labels, 1)]

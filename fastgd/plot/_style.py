"""What the plots share."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fastgd._ladder.variants import VARIANTS
from fastgd._losses import Loss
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
    for describe in (*_SETTINGS, *_OUTCOMES):
        words = [describe(result) for result in results]
        for members in _alike(labels) if describe in _OUTCOMES else [list(range(len(labels)))]:
            if len({words[i] for i in members} - {None}) > 1:
                for i in members:
                    labels[i] += f", {words[i]}" * (words[i] is not None)
    return [f"{label}, run {i}" if labels.count(label) > 1 else label for i, label in enumerate(labels, 1)]


def _alike(labels: list[str]) -> list[list[int]]:
    return [[i for i, each in enumerate(labels) if each == label] for label in dict.fromkeys(labels)]


def _start(run: Result) -> str:
    if run.path is None or run.theta.size > 3:
        return f"from J = {run.cost_history[0]:.3g}"
    return f"from ({', '.join(f'{value:.3g}' for value in run.path[0])})"


# Named wherever they differ. None does not apply.
_SETTINGS: tuple[Callable[[Result], str | None], ...] = (
    lambda run: "custom loss" if isinstance(run.loss, Loss) else str(run.loss),
    lambda run: {True: "scaled", False: "unscaled", None: None}[run.feature_scaling],
    lambda run: None if run._momentum is None else f"momentum {run._momentum:g}" if run._momentum else "no momentum",
    lambda run: None if (size := run._batch_size) is None else f"batches of {size}" if size else "all rows",
    lambda run: f"l2 = {run.l2:g}",
    lambda run: f"l1 = {run.l1:g}",
    lambda run: "with θ₀" if run.fit_intercept else "without θ₀",
)
# Named only for runs that nothing before has told apart.
_OUTCOMES: tuple[Callable[[Result], str | None], ...] = (
    lambda run: run.variant,
    lambda run: None if run.learning_rate is None else _start(run),
    lambda run: f"{run.coef.shape[-1]} feature{'s' * (run.coef.shape[-1] > 1)}",
    lambda run: None if run._rows is None else f"{run._rows:,} rows",
    lambda run: f"{run.n_iter} iteration{'s' * (run.n_iter != 1)}",
)


def literal(text: str) -> str:
    """So that Matplotlib does not read it as mathematics."""
    return text.replace("$", r"\$")


def legend(owner: Any, lines: Sequence[Any], **options: Any) -> None:
    """Matplotlib's own leaves out a label that starts with an underscore."""
    entries = owner.legend(lines, ["label"] * len(lines), **options).get_texts()
    for entry, line in zip(entries, lines, strict=True):
        entry.set_text(line.get_label())

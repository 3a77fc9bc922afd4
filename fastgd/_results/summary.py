"""A fitted model's coefficients as a table, with Wald tests and intervals."""

from __future__ import annotations

import html
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastgd._base.text import format_table
from fastgd._checks import options
from fastgd._losses import Loss

if TYPE_CHECKING:
    from fastgd._base.types import Floats
    from fastgd._results.result import Result

_FORMATS = dict(estimate=".6g", std_error=".4g", statistic=".2f", p_value=".3g", lower=".4g", upper=".4g")
_MAX_ROWS_SHOWN = 200  # when printed; `rows` has them all


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints in a terminal and in a notebook. `rows` has a dict for each coefficient, ready for a data frame."""

    __module__, __qualname__ = "fastgd", "_Summary"

    rows: list[dict[str, Any]]
    _caption: tuple[str, ...]
    _columns: tuple[str, ...]  # those that are shown

    def __repr__(self) -> str:
        return "\n".join([*self._caption, format_table(self._cells())])

    def _repr_html_(self) -> str:
        def row(tag: str, cells: list[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        (titles, *lines), caption = self._cells(), "<br>".join(map(html.escape, self._caption))
        body = "".join(row("td", line) for line in lines)
        return f"<table><caption>{caption}</caption><thead>{row('th', titles)}</thead><tbody>{body}</tbody></table>"

    def _cells(self) -> list[list[str]]:
        cells = [[_cell(key, row[key]) for key in self._columns] for row in self.rows[:_MAX_ROWS_SHOWN]]
        if hidden := len(self.rows) - len(cells):
            cells.append([f"and {hidden:,} more in .rows", *[""] * (len(self._columns) - 1)])
        return [list(self._columns), *cells]


def _cell(key: str, value: Any) -> str:
    if key in _FORMATS:
        return "-" if math.isnan(value) else format(value, _FORMATS[key])
    # A name comes from the data, and must not inject newlines or terminal escape sequences.
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(value))


def summarise(result: Result, level: Any) -> Summary:
    level = options.real("level", level, positive=True, below=1)
    estimates, names = np.atleast_2d(result.theta), ("intercept",) * result.fit_intercept + result.coef_names
    errors = np.full(estimates.shape, np.nan) if result.std_error is None else np.atleast_2d(result.std_error)
    freedom = np.reshape(math.inf if result._degrees_of_freedom is None else result._degrees_of_freedom, (-1, 1))

    columns: dict[str, Any] = {"name": np.array([names] * len(estimates), object)}
    if len(estimates) > 1:
        columns["output"] = np.indices(estimates.shape)[0]
    columns |= dict(estimate=estimates, std_error=errors) | _wald(estimates, errors, freedom, level)
    each_row = zip(*(column.ravel().tolist() for column in columns.values()), strict=True)
    rows = [dict(zip(columns, values, strict=True)) for values in each_row]
    shown = [key for key in columns if result.covariance is not None or key in ("name", "output", "estimate")]
    return Summary(rows, _caption(result, freedom, level), tuple(shown))


@np.errstate(all="ignore")
def _wald(estimates: Floats, errors: Floats, freedom: Floats, level: float) -> dict[str, Floats]:
    """Wald tests and intervals from Student's t, or from the normal where the degrees of freedom are infinite."""
    from scipy import special

    statistic, tail, is_normal = estimates / errors, (1 - level) / 2, np.isinf(freedom)
    p_value = 2 * np.where(is_normal, special.ndtr(-abs(statistic)), special.stdtr(freedom, -abs(statistic)))
    half_width = -errors * np.where(is_normal, special.ndtri(tail), special.stdtrit(freedom, tail))
    return dict(statistic=statistic, p_value=p_value, lower=estimates - half_width, upper=estimates + half_width)


def _caption(result: Result, freedom: Floats, level: float) -> tuple[str, ...]:
    loss = "custom" if isinstance(result.loss, Loss) else result.loss
    rows = "" if result._rows is None else f" on {result._rows:,} rows"
    problem = [f"{loss} loss{rows}: {result.status}, at a cost of {result.cost:.6g}"]
    if result.effects is not None:
        factors = ", ".join(f"{_cell('', name)} ({len(levels):,} levels)" for name, levels in result.effects.items())
        dropped = (
            f"{result.dropped:,} row{'s' * (result.dropped != 1)} dropped, alone in a level or with an infinite effect"
        )
        problem.append(f"absorbed {factors}{f'; {dropped}' if result.dropped else ''}")
    if result.covariance is None:
        return *problem, "no covariance"
    tests = (f"t({each:.8g})" if each < math.inf else "the normal" for each in np.unique(freedom[freedom > 0]))
    legend = "; - is not determined by the data" * bool(np.isnan(result.covariance.diagonal(0, -2, -1)).any())
    source = " or ".join(tests) or "no degrees of freedom"
    return *problem, f"{result._covariance_kind} covariance, with {100 * level:g}% intervals from {source}{legend}"

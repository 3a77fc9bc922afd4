"""A fitted model's coefficients as a table, with Wald tests and intervals."""

from __future__ import annotations

import html
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastgd._base.text import format_table
from fastgd._checks import options
from fastgd._losses import Loss
from fastgd._results import wald

if TYPE_CHECKING:
    from fastgd._base.types import Floats
    from fastgd._results.result import Result

_FORMATS = dict(estimate=".6g", std_error=".4g", statistic=".2f", p_value=".3g", lower=".4g", upper=".4g")
_MAX_ROWS_SHOWN = 200  # when printed; `rows` has them all
_MAX_TARGETS_SHOWN = 10
_STATISTICS = (
    dict(
        deviance="deviance {:.6g}",
        residual_df="residual df {:,.10g}",
        null_deviance="null deviance {:.6g}",
        r_squared="R² {:.4g}",
    ),
    dict(dispersion="dispersion {:.6g}", log_likelihood="log-likelihood {:.2f}", aic="AIC {:.2f}", bic="BIC {:.2f}"),
)


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints in a terminal and in a notebook. `rows` has a dict for each coefficient, ready for a data frame."""

    __module__, __qualname__ = "fastgd", "_Summary"

    rows: list[dict[str, Any]]
    _caption: tuple[str, ...]
    _columns: tuple[str, ...]  # those that are shown
    _footer: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return "\n".join([*self._caption, format_table(self._cells()), *self._footer])

    def _repr_html_(self) -> str:
        def row(tag: str, cells: list[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        (titles, *lines), caption = self._cells(), "<br>".join(map(html.escape, self._caption))
        body = "".join(row("td", line) for line in lines)
        notes = "".join(f"<p>{html.escape(line)}</p>" for line in self._footer)
        return (
            f"<table><caption>{caption}</caption><thead>{row('th', titles)}</thead><tbody>{body}</tbody></table>{notes}"
        )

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
    names, freedom = ("intercept",) * result.fit_intercept + result.coef_names, result._degrees_of_freedom
    rows = coefficient_rows(names, np.atleast_2d(result.theta)[None], result.std_error, freedom, level)
    shown = [key for key in rows[0] if result.covariance is not None or key in ("name", "output", "estimate")]
    footer = tuple(_footer(result.statistics)) if result.statistics else ()
    return Summary(rows, _caption(result, level), tuple(shown), footer)


def coefficient_rows(
    names: Sequence[str], theta: Floats, errors: Floats | None, freedom: Floats | None, level: float, **first: Any
) -> list[dict[str, Any]]:
    """For a stack of models, with `theta` as (models, outputs, names). `first` are columns with a value for each."""
    errors = np.full(theta.shape, np.nan) if errors is None else errors.reshape(theta.shape)
    freedom = np.array(math.inf) if freedom is None else freedom.reshape(len(theta), -1, 1)
    columns = {key: values[:, None, None] for key, values in first.items()} | {"name": np.array(names, object)}
    if theta.shape[1] > 1:
        columns["output"] = np.arange(theta.shape[1])[:, None]
    columns |= dict(estimate=theta, std_error=errors) | wald.of_each(theta, errors, freedom, level)
    each_row = zip(*(np.broadcast_to(column, theta.shape).ravel().tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, values, strict=True)) for values in each_row]


def _footer(statistics: Mapping[str, Any]) -> Iterator[str]:
    """Two lines for each target, without what the loss does not define."""
    columns = {key: np.atleast_1d(values) for key, values in statistics.items()}
    count = len(columns["rank"])
    for k in range(min(count, _MAX_TARGETS_SHOWN)):
        for line in _STATISTICS:
            if parts := [text.format(columns[key][k]) for key, text in line.items() if not np.isnan(columns[key][k])]:
                yield f"output {k}: " * (count > 1) + ", ".join(parts)
    if count > _MAX_TARGETS_SHOWN:
        yield f"and {count - _MAX_TARGETS_SHOWN:,} more in .statistics"


def _caption(result: Result, level: float) -> tuple[str, ...]:
    loss = "custom" if isinstance(result.loss, Loss) else result.loss
    rows = "" if result._rows is None else f" on {result._rows:,} rows"
    problem = [f"{loss} loss{rows}: {result.status}, at a cost of {result.cost:.6g}"]
    if result._formula:
        problem.insert(0, _cell("", " ".join(result._formula.text.split())))
    if result.effects is not None:
        factors = ", ".join(f"{_cell('', name)} ({len(levels):,} levels)" for name, levels in result.effects.items())
        dropped = (
            f"{result.dropped:,} row{'s' * (result.dropped != 1)} dropped, alone in a level or with an infinite effect"
        )
        problem.append(f"absorbed {factors}{f'; {dropped}' if result.dropped else ''}")
    if result.covariance is None or (freedom := result._degrees_of_freedom) is None:
        return *problem, "no covariance"
    tests = (f"t({each:.8g})" if each < math.inf else "the normal" for each in np.unique(freedom[freedom > 0]))
    legend = "; - is not determined by the data" * bool(np.isnan(result.covariance.diagonal(0, -2, -1)).any())
    source = " or ".join(tests) or "no degrees of freedom"
    return *problem, f"{result._covariance_kind} covariance, with {100 * level:g}% intervals from {source}{legend}"

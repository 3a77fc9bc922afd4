"""Random rows, reweighted so that their sums estimate the whole data's. The seed is fixed."""

from typing import Any

import numpy as np

from fastgd._data import Dataset, Rows
from fastgd._data.dataset import Ledger
from fastgd._kernels.jit import Array


def gather(data: Dataset, share: float, centre: Array) -> Rows:
    """A copy, in this process, of about this share of the rows."""
    pieces = zip(*data.reduce(_take, share, data.targets.mean), strict=True)
    X, y, weights, inflation, offset = (parts[0] if len(parts) == 1 else _join(parts) for parts in pieces)
    sample = Rows(X, data.family, data.n_threads)
    sample.ledger = Ledger(known_finite=True)  # a bad value is reported by the next full pass, which knows its row
    return sample.centred_on(centre).replace(
        y=y,
        weights=weights,
        inflation=inflation,
        offset=None if offset is None else np.ascontiguousarray(offset.T),
        has_offset=data.has_offset,
        targets=data.targets,
    )


def thin(data: Dataset, share: float) -> Dataset:
    """The same without a copy: the other rows stay, with no weight."""
    return data.map(_reweight, share, data.targets.mean)


def _join(parts: tuple[Any, ...]) -> Any:
    return None if parts[0] is None else np.concatenate(parts)


def _take(rows: Rows, share: float, mean: Array) -> list[tuple[Any, ...]]:
    picks, inflation = _draw(rows, share, mean)
    if len(picks) == 0:
        return []
    weights = inflation if rows.weights is None else inflation * rows.weights[picks]
    return [
        (
            rows.matrix.take(picks),
            rows.y[picks],
            weights,
            inflation,
            None if rows.offset is None else rows.offset.T[picks],
        )
    ]


def _reweight(rows: Rows, share: float, mean: Array) -> Rows:
    picks, inflation = _draw(rows, share, mean)
    factors = np.zeros(rows.shape[0])
    factors[picks] = inflation
    return rows.replace(weights=rows.weighted(factors), inflation=rows.inflation * factors)


def _draw(rows: Rows, share: float, mean: Array) -> tuple[Array, Array]:
    """The rows drawn, in order, and how many rows each stands for.

    One is drawn from each of equal stretches of cumulative importance, so sorted or periodic rows are covered evenly.
    """
    m, generator = rows.shape[0], np.random.default_rng(rows.first_row)
    importance = _importance(rows, mean)
    if importance is None:
        run = rows.matrix.cheap_run
        runs = -(-m // run)
        count = max(1, round(share * runs))
        edges = np.arange(count + 1) * runs // count
        lengths = np.diff(edges)
        picks = (
            (edges[:-1] + (generator.random(count) * lengths).astype(np.intp))[:, None] * run + np.arange(run)
        ).ravel()
        return picks[picks < m], np.repeat(lengths, run)[picks < m].astype(np.float64)

    cumulative, count = np.cumsum(importance), max(1, round(share * m))
    stretch = cumulative[-1] / count
    marks = (np.arange(count) + generator.random(count)) * stretch
    picks, draws = np.unique(cumulative.searchsorted(marks[marks < cumulative[-1]], "right"), return_counts=True)
    return picks, draws * stretch / importance[picks]


def _importance(rows: Rows, mean: Array) -> Array | None:
    """About how much each row adds to the Hessian, judged by y and the weights, or None if all add much the same."""
    name, importance = rows.family.name, None
    if name == "poisson" and mean[0] > 0:
        importance = rows.y + mean[0]
    elif name == "logistic" and 0 < min(mean[0], 1 - mean[0]) < 0.1:
        importance = abs(rows.y - mean[0]) + 2 * mean[0] * (1 - mean[0])
    elif name == "softmax" and mean.min() < 0.2 / len(mean):
        importance = (1 + 1 / (len(mean) * mean))[rows.y.astype(np.intp)]
    return rows.weights if importance is None else rows.weighted(importance)

"""Row subsampling with a fixed seed, reweighted so that sums estimate those of the full data."""

from dataclasses import replace

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Dataset, Rows


def gather(data: Dataset, share: float) -> Rows:
    """An in-memory copy of about this fraction of the rows."""
    first, *others = parts = data.reduce(_take, share, data.targets.mean)
    if others:
        joined = {name: np.concatenate([getattr(part, name) for part in parts], axis=-1) for name in first.by_row()}
        first = first.with_matrix(first.matrix.vstack([part.matrix for part in others]), **joined)
    sample = replace(first, targets=data.targets, n_threads=data.n_threads, first_row=0)
    return sample.centred_on(first.unpadded_centre())


def thin(data: Dataset, share: float) -> Dataset:
    """Like `gather`, but without a copy: unsampled rows get weight 0."""
    return data.map(_reweight, share, data.targets.mean)


def _take(rows: Rows, share: float, mean: Array) -> list[Rows]:
    picks, sampling_weight = _draw(rows, share, mean)
    if len(picks) == 0:
        return []
    sample = rows.take(picks)
    weights = sampling_weight * sample.weights_or_ones()
    return [replace(sample, weights=weights, sampling_weight=sampling_weight, whole=None)]


def _reweight(rows: Rows, share: float, mean: Array) -> Rows:
    picks, sampling_weight = _draw(rows, share, mean)
    factors = np.zeros(rows.shape[0])
    factors[picks] = sampling_weight
    earlier = 1 if rows.sampling_weight is None else rows.sampling_weight
    return replace(rows, weights=rows.weighted(factors), sampling_weight=factors * earlier)


def _draw(rows: Rows, share: float, mean: Array) -> tuple[Array, Array]:
    """The sampled rows, in order, and their sampling weights.

    Stratified sampling: one draw per equal interval of cumulative importance covers sorted or periodic rows evenly.
    """
    m, generator = rows.shape[0], np.random.default_rng(rows.first_row)
    importance = rows.family.importance(rows.y, mean) if rows.n_targets == 1 else None
    importance = rows.weights if importance is None else rows.weighted(importance)
    if importance is None:
        run = rows.matrix.gather_length
        runs = -(-m // run)
        count = max(1, round(share * runs))
        edges = np.arange(count + 1) * runs // count
        lengths = np.diff(edges)
        firsts = edges[:-1] + (generator.random(count) * lengths).astype(np.intp)
        picks = (firsts[:, None] * run + np.arange(run)).ravel()
        return picks[picks < m], np.repeat(lengths, run)[picks < m].astype(np.float64)

    cumulative, count = np.cumsum(importance), max(1, round(share * m))
    interval = cumulative[-1] / count
    marks = (np.arange(count) + generator.random(count)) * interval
    picks, draws = np.unique(cumulative.searchsorted(marks[marks < cumulative[-1]], "right"), return_counts=True)
    return picks, draws * interval / importance[picks]

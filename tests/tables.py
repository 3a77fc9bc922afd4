"""Frames with categorical columns, each beside the one-hot `Model` that it stands for."""

from dataclasses import replace

import numpy as np
import pandas as pd
from reference import Model, draw_targets


def one_hot(frame):
    """A column for each level that occurs, in its declared order."""
    columns = []
    for _, column in frame.items():
        if column.dtype == "category":
            codes = column.cat.codes.to_numpy()
            columns.append(codes[:, None] == np.unique(codes))
        else:
            columns.append(column)
    return np.column_stack(columns).astype(float)


def table(m, levels, loss="squared", seed=0, extras=False, **fields):
    """`levels` has a count for each categorical column, and 0 for each numeric one."""
    rng = np.random.default_rng(seed)
    columns = [pd.Categorical(rng.permutation(m) % count) if count else rng.normal(3, 1, m) for count in levels]
    frame = pd.DataFrame({f"c{j}": column for j, column in enumerate(columns)})
    X = one_hot(frame)
    z = X @ rng.normal(0, 0.3, X.shape[1])
    return frame, replace(
        Model.random(m, 1, loss, seed, extras, **fields), X=X, y=draw_targets(rng, z - z.mean(), loss)
    )

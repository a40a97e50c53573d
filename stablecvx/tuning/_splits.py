"""Validation splits that differ from their training rows, as a new environment would."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from ..common import Array

Split = tuple[Array, Array]

_HELD_OUT = 0.25


def by_group(groups: ArrayLike) -> list[Split]:
    codes, labels = pd.factorize(pd.Series(groups), sort=True)
    if (codes < 0).any() or len(labels) < 2:
        raise ValueError("groups must name at least two environments, and one for every row.")
    return [(np.flatnonzero(codes != c), np.flatnonzero(codes == c)) for c in range(len(labels))]


def shifted(X: Array, count: int, random: np.random.RandomState) -> list[Split]:
    """Hold out each end, in turn, of the leading principal components of the features' ranks.

    Ranks keep a few outliers from defining a direction. Directions are random once the components
    run out.
    """
    n, p = X.shape
    ranks = rankdata(X, axis=0) / n
    ranks -= ranks.mean(axis=0)
    directions = np.linalg.eigh(ranks.T @ ranks)[1][:, ::-1]
    directions = np.hstack([directions, random.standard_normal((p, count))])
    size, splits = max(1, int(_HELD_OUT * n)), []
    for index in range(count):
        direction = directions[:, index // 2]
        direction = direction * np.sign(direction[np.abs(direction).argmax()]) * (-1) ** index
        order = np.lexsort((random.random_sample(n), (ranks @ direction).round(9)))
        splits.append((np.sort(order[size:]), np.sort(order[:size])))
    return splits

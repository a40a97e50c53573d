"""Validation splits that differ from their training rows, as a new environment would."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.model_selection import LeaveOneGroupOut

from .._common import Array, Matrix, dense_columns

_HELD_OUT = 0.25


class Fold(NamedTuple):
    """Rows to fit and rows to score, each with how many times it counts there."""

    train: Array
    train_counts: Array
    test: Array
    test_counts: Array

    @classmethod
    def holding_out(cls, held: Array, counts: Array) -> Fold:
        """``held`` is the part of each row's count that is scored."""
        train, test = np.flatnonzero(held < counts), np.flatnonzero(held)
        return cls(train, (counts - held)[train], test, held[test])


def by_group(codes: Array, counts: Array) -> list[Fold]:
    """``codes`` numbers each row's environment, and is -1 for a gap."""
    if (codes < 0).any() or len(np.unique(codes)) < 2:
        raise ValueError("groups must name at least two environments, and one for every row.")
    folds = LeaveOneGroupOut().split(codes, groups=codes)
    return [Fold(train, counts[train], test, counts[test]) for train, test in folds]


def ranks(values: Array, counts: Array) -> Array:
    """Each value's mean rank among all copies of the rows, as a fraction of their number."""
    places = np.unique(values, return_inverse=True)[1]
    sizes = np.bincount(places, counts)
    return ((np.cumsum(sizes) - (sizes - 1) / 2) / sizes.sum())[places]


def shifted(X: Matrix, counts: Array, count: int, random: np.random.RandomState) -> list[Fold]:
    """Hold out each end, in turn, of the leading principal components of the features' ranks.

    Ranks keep a few outliers from defining a direction. Directions are random once the components
    run out.
    """
    (n, p), total = X.shape, counts.sum()
    table = _ranked(X, counts)
    means = counts @ table / total
    scatter = table.T @ (table * counts[:, None]) - total * np.outer(means, means)
    directions = np.linalg.eigh(scatter)[1][:, ::-1]
    directions = np.hstack([directions, random.standard_normal((p, count))])
    whole = not np.any(counts % 1)
    size, splits = max(1, int(_HELD_OUT * total)) if whole else _HELD_OUT * total, []
    for index in range(count):
        direction = directions[:, index // 2]
        direction = direction * np.sign(direction[np.abs(direction).argmax()]) * (-1) ** index
        places = (table @ direction - means @ direction).round(9)
        order, held = np.lexsort((random.random_sample(n), places)), np.empty(n)
        held[order] = np.clip(size - np.cumsum(counts[order]) + counts[order], 0, counts[order])
        splits.append(Fold.holding_out(held, counts))
    return splits


def _ranked(X: Matrix, counts: Array) -> Matrix:
    """Each column's ranks. A sparse column's are measured from that of 0, so it stays sparse."""
    columns = dense_columns(X, range(X.shape[1]))
    if not sparse.issparse(X):
        return np.column_stack([ranks(column, counts) for column in columns])
    found = (ranks(np.append(column, 0.0), np.append(counts, 0.0)) for column in columns)
    return sparse.vstack([sparse.csr_array([each[:-1] - each[-1]]) for each in found]).T.tocsr()

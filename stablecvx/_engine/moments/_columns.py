"""Find the columns that several matrices share, as the slices in a loop over features do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._common import Array, Matrix, dense, is_constant, same_matrix

#: At a random point, numbers that agree to this relative distance come from the same formula.
_SAME_NUMBER = 1e-11


class Columns(NamedTuple):
    """Column k of a matrix is ``scale[k] * merged[:, place[k]] + shift[k]``."""

    place: Array
    scale: Array
    shift: Array


def distinct(numbers: Array) -> tuple[Array, Array]:
    """The first position of each distinct number, and each number's index among those."""
    order = np.argsort(numbers, kind="stable")
    ordered = numbers[order]
    labels = np.empty(len(numbers), dtype=int)
    labels[order] = np.cumsum(np.r_[0, np.diff(ordered) > _SAME_NUMBER * np.abs(ordered[1:])])
    first = np.unique(labels, return_index=True)[1]
    return np.sort(first), np.argsort(np.argsort(first))[labels]


def merge_columns(matrices: Sequence[Matrix]) -> tuple[Matrix, list[Columns]]:
    """One matrix from which each of these follows, column by column.

    If they are all the same, it is that one and is not copied. Otherwise columns are merged if they
    differ only in their origin and unit, and a column of two values becomes one of 0s and 1s.
    """
    if all(same_matrix(matrices[0], other) for other in matrices[1:]):
        p = matrices[0].shape[1]
        return matrices[0], [Columns(np.arange(p), np.ones(p), np.zeros(p))] * len(matrices)
    direction = np.random.default_rng(0).standard_normal(matrices[0].shape[0])
    direction /= np.linalg.norm(direction)
    mean, spread, angle = np.hstack([_signature(each, direction) for each in matrices])
    first, index = distinct(1 + np.abs(angle))
    owner = np.repeat(np.arange(len(matrices)), [each.shape[1] for each in matrices])
    place = np.arange(len(owner)) - np.searchsorted(owner, owner)
    merged = np.hstack([dense(matrices[owner[k]][:, [place[k]]]) for k in first], dtype=float)
    low, high = merged.min(axis=0), merged.max(axis=0)
    two_valued = ((merged == low) | (merged == high)).all(axis=0)
    merged[:, two_valued] = (merged > low)[:, two_valued]
    own_mean, own_spread, own_angle = _signature(merged, direction)[:, index]
    scale = np.sign(angle * own_angle) * spread / np.where(own_spread > 0, own_spread, 1.0)
    shift = mean - scale * own_mean
    masks = (owner == k for k in range(len(matrices)))
    return merged, [Columns(index[own], scale[own], shift[own]) for own in masks]


def _signature(matrix: Matrix, direction: Array) -> Array:
    """Each column's mean and spread, and the product of its z-scores with a direction."""
    columns = np.asfortranarray(dense(matrix), dtype=float)
    mean = columns.mean(axis=0)
    varies = ~is_constant(columns.min(axis=0), columns.max(axis=0))
    centred = (columns - mean) * varies
    spread = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(centred))
    return np.array([mean, spread, direction @ centred / np.where(varies, spread, 1.0)])

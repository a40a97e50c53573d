"""The rows that a program is posed on: each distinct one once, with its count."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from .._common import Array, Matrix, dense_blocks

#: Whether equal rows become one; each row stays, with its count; or each is really repeated.
Treatment = Literal["merge", "keep", "repeat"]


@dataclass(frozen=True)
class Rows:
    """``y`` has a number for each row, and ``counts`` is None if each row counts once.

    ``shares[i, k]`` is the part of row k's weight that belongs to row i of the user's data. It is
    None if the rows are the user's own.
    """

    X: Matrix
    y: Array
    counts: Array | None = None
    shares: Matrix | None = None

    @classmethod
    def of(cls, X: Matrix, y: Array, sample_weight: Array | None, how: Treatment) -> Rows:
        """A row whose ``sample_weight`` is 0 is left out."""
        n = len(y)
        if sample_weight is None and (how != "merge" or _plainly_distinct(X, y)):
            return cls(X, y)
        given = np.ones(n) if sample_weight is None else sample_weight
        source = np.flatnonzero(given)
        places, first, weights = np.arange(len(source)), source, given[source]
        if how == "repeat":
            if np.any(given % 1):
                raise ValueError(
                    "A program that changes more than row_losses knows nothing of sample_weight, "
                    "so its rows are repeated. That needs whole numbers."
                )
            source = first = np.repeat(source, weights.astype(int))
            places, weights = np.arange(len(source)), np.ones(len(source))
        elif how == "merge" and (merged := _merge(X, y, source, bool(np.any(weights != 1)))):
            first, places = merged
        if len(first) < 2:
            raise ValueError("sample_weight leaves only 1 sample; at least 2 rows are needed.")
        counts = np.bincount(places, weights)
        repeated = None if np.all(counts == 1) else counts
        if np.array_equal(first, np.arange(n)):
            return cls(X, y, repeated)
        shares = sparse.csr_array((weights / counts[places], (source, places)), (n, len(first)))
        return cls(X[first], y[first], repeated, shares)

    def spread(self, W: Array) -> Array:
        """The weights of the user's rows."""
        return W if self.shares is None else self.shares @ W

    def gather(self, weights: Array) -> Array:
        """The inverse of `spread`. It is empty for weights that belong to other data."""
        if self.shares is None:
            return weights
        if len(weights) != self.shares.shape[0]:
            return np.empty(0)
        return (weights / np.maximum(np.diff(self.shares.indptr), 1)) @ (self.shares > 0)


def _plainly_distinct(X: Matrix, y: Array) -> bool:
    columns = (y,) if sparse.issparse(X) else (y, X[:, 0])
    return any(
        np.diff(np.sort(column[:100])).all() and np.diff(np.sort(column)).all()
        for column in columns
    )


def _merge(X: Matrix, y: Array, rows: Array, always: bool) -> tuple[Array, Array] | None:
    """One of each set of equal rows, and each row's place among those.

    Their order depends only on their values. So repeated rows and counted rows give the very same
    program, however they are shuffled. Rows that are all distinct keep their order.
    """
    _, first, places = np.unique(_keys(X, y)[rows], return_index=True, return_inverse=True)
    if len(first) < 2 or (len(first) == len(rows) and not always):
        return None
    later = rows[first[places]] != rows
    copies, originals = rows[later], rows[first[places[later]]]
    for part in np.array_split(np.arange(len(copies)), len(copies) // 10_000 + 1):
        one, other = copies[part], originals[part]
        if (X[one] != X[other]).sum() or np.any(y[one] != y[other]):
            return None  # two keys are equal by chance
    return rows[first], places


def _keys(X: Matrix, y: Array) -> Array:
    """A hash of each row, in whole numbers, since rounding could tell equal rows apart."""
    odd = np.random.default_rng(0).integers(0, 2**64, X.shape[1] + 1, dtype=np.uint64) | np.uint64(
        1
    )

    def mixed(values: Array) -> Array:
        bits = (values + 0.0).view(np.uint64)  # the sum makes -0.0 into 0.0
        return bits ^ (bits >> np.uint64(29)) ^ (bits >> np.uint64(52))

    keys = mixed(y.astype(float)) * odd[-1]
    if sparse.issparse(X):
        return keys + sparse.csr_array((mixed(X.data), X.indices, X.indptr), X.shape) @ odd[:-1]
    for rows, block in dense_blocks(X):
        keys[rows] += mixed(block) @ odd[:-1]
    return keys

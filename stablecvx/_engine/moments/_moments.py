"""The moments of the weights: ``M @ w / n``, for a matrix M whose rows are of order 1."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from ..._common import BLOCK_ENTRIES, Array, Matrix, dense
from ._passes import products_of
from ._products import Products

#: Up to this many moments, a dense matrix is the quicker way to apply a Jacobian to them.
FEW_MOMENTS = 130
#: A sparse matrix with this fraction of its entries filled is quicker as a dense one.
_FILLED = 0.2


class Moments:
    """M has ``size`` rows and ``n`` columns. It need not exist as a matrix."""

    n: int
    size: int

    @abstractmethod
    def of(self, w: Array) -> Array:
        """``M @ w / n``."""

    @abstractmethod
    def pull_back(self, multipliers: Array) -> Array:
        """``multipliers @ M``."""

    @abstractmethod
    def lift(self, rows: slice | Array, first: int = 0) -> Array:
        """``M[first:, rows]``, which is what some rows of the data add to the moments."""

    @abstractmethod
    def take(self, rows: Array) -> Moments:
        """The same moments, averaged over only some rows of the data."""

    @abstractmethod
    def pull_back_all(self, multipliers: Matrix) -> Array:
        """``multipliers @ M``, for a matrix of them."""

    def matrix(self) -> Any:
        """M, as a sparse matrix. Only a generic solver needs it."""
        return sparse.csr_array(self.lift(slice(None)))

    def use_double_precision(self) -> None:
        """From now on, give up no precision for speed."""


class MatrixMoments(Moments):
    """M is given, and may be sparse."""

    def __init__(self, matrix: Matrix) -> None:
        self.size, self.n = matrix.shape
        filled = not sparse.issparse(matrix) or matrix.nnz > _FILLED * self.size * self.n
        self._matrix = dense(matrix) if filled else sparse.csc_array(matrix)

    def of(self, w: Array) -> Array:
        return self._matrix @ w / self.n

    def pull_back(self, multipliers: Array) -> Array:
        return self._matrix.T @ multipliers

    def lift(self, rows: slice | Array, first: int = 0) -> Array:
        return dense(self._matrix[:, rows])[first:].copy()

    def pull_back_all(self, multipliers: Matrix) -> Array:
        return dense(multipliers @ self._matrix)

    def take(self, rows: Array) -> Moments:
        return MatrixMoments(self._matrix[:, rows])

    def matrix(self) -> Any:
        return sparse.csr_array(self._matrix)


class GramMoments(Moments):
    """The entries of a weighted Gram product of two standardised designs, with rows z and f::

        mean(w z_j f_k) for each of the ``pairs``,  mean(w z),  mean(w f),  mean(w)

    If z is f, its means are there only once. One pass over the data gives them all.
    """

    def __init__(self, products: Products, pairs: Array) -> None:
        self.products, self.pairs, self.n = products, pairs, products.f.n
        self.symmetric = products.z is products.f
        #: The number of pairs, and the positions of mean(w z), mean(w f) and mean(w).
        self.m = self.z_at = int(np.count_nonzero(pairs))
        self.f_at = self.z_at + (0 if self.symmetric else products.z.p)
        self.total_at = self.f_at + products.f.p
        self.size = self.total_at + 1

    @cached_property
    def indices(self) -> tuple[Array, ...]:
        """j and k of each pair."""
        return np.nonzero(self.pairs)

    def of(self, w: Array) -> Array:
        return self.from_gram(self.products.gram(w))

    def from_gram(self, gram: Array) -> Array:
        means = [gram[-1]] if self.symmetric else [gram[:-1, -1], gram[-1]]
        return np.concatenate([gram[:-1, :-1][self.pairs], *means])

    def as_gram(self, moments: Array) -> Array:
        """The moments laid out as `Products.gram` is, with 0 for the pairs that are left out."""
        gram = np.zeros((self.products.z.p + 1, self.products.f.p + 1))
        gram[:-1, :-1][self.pairs] = moments[: self.m]
        gram[:-1, -1] = moments[self.z_at : self.z_at + self.products.z.p]
        gram[-1] = moments[self.f_at :]
        return gram

    def as_square(self, values: Array) -> Array:
        """One value for each pair, as a matrix."""
        matrix = np.zeros(self.pairs.shape)
        matrix[self.pairs] = values
        return matrix

    def pull_back(self, multipliers: Array) -> Array:
        matrix = self.as_gram(multipliers)
        if self.symmetric:
            matrix[:-1, -1] = 0.0
        return self.products.forms(matrix)

    def lift(self, rows: slice | Array, first: int = 0) -> Array:
        return self._lift(rows, slice(first, None))[max(first - self.m, 0) :]

    def _lift(self, rows: slice | Array, pairs: slice | Array) -> Array:
        """With only some of the pairs."""
        f = self.products.f.block(rows)
        z = f if self.symmetric else self.products.z.block(rows)
        j, k = (index[pairs] for index in self.indices)
        return np.concatenate([z[j] * f[k], z[: self.f_at - self.z_at], f])

    def pull_back_all(self, multipliers: Matrix) -> Array:
        """Only the pairs that have a multiplier are formed."""
        pairs = np.flatnonzero(abs(multipliers).sum(axis=0)[: self.m])
        multipliers = multipliers[:, np.r_[pairs, self.m : self.size]]
        size = max(BLOCK_ENTRIES // multipliers.shape[1], 100)
        blocks = (slice(start, start + size) for start in range(0, self.n, size))
        return np.hstack([multipliers @ self._lift(rows, pairs) for rows in blocks])

    def take(self, rows: Array) -> GramMoments:
        f = self.products.f.take(rows)
        z = f if self.symmetric else self.products.z.take(rows)
        return GramMoments(products_of(z, f), self.pairs)

    def use_double_precision(self) -> None:
        self.products.use_double_precision()


class Stacked(Moments):
    """Several sets of moments, one after another."""

    def __init__(self, parts: Sequence[Moments]) -> None:
        ends = [0, *accumulate(part.size for part in parts)]
        self.parts, self.n, self.size = parts, parts[0].n, ends[-1]
        self.slices = [slice(*pair) for pair in pairwise(ends)]

    def of(self, w: Array) -> Array:
        return np.concatenate([part.of(w) for part in self.parts])

    def pull_back(self, multipliers: Array) -> Array:
        first, *rest = (
            part.pull_back(multipliers[at]) for part, at in zip(self.parts, self.slices)
        )
        return sum(rest, first)

    def lift(self, rows: slice | Array, first: int = 0) -> Array:
        places = zip(self.parts, self.slices)
        lifted = [part.lift(rows, max(first - at.start, 0)) for part, at in places]
        return np.concatenate(lifted) if len(lifted) > 1 else lifted[0]

    def pull_back_all(self, multipliers: Matrix) -> Array:
        places = zip(self.parts, self.slices)
        first, *rest = (part.pull_back_all(multipliers[:, at]) for part, at in places)
        return sum(rest, first)

    def take(self, rows: Array) -> Stacked:
        return Stacked([part.take(rows) for part in self.parts])

    def matrix(self) -> Any:
        return sparse.vstack([part.matrix() for part in self.parts], "csr")

    def use_double_precision(self) -> None:
        for part in self.parts:
            part.use_double_precision()

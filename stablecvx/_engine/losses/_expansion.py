"""A loss to second order. Its Hessian is a sum of weighted Gram matrices of the data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import bandwidth

from ..._common import Array, Matrix
from ..moments import Products
from ._model import Model, streamed_qr, triangular_factor


@dataclass(frozen=True, eq=False)
class HessianPart:
    """``factor * Σ weights[i] * outer(g, g)``, with ``g = (1, *f) @ change`` as in `Predictor`.

    ``centred`` is ``change`` for coordinates in which the intercept takes up the features' means.
    """

    products: Products
    change: Matrix
    centred: Matrix
    weights: Array
    factor: float
    #: Whether the weights are the program's own, whose Gram matrix a weight step has just used.
    reused: bool = False

    @cached_property
    def _order(self) -> Array:
        return np.append(self.products.f.p, np.flatnonzero(self.products.f.varies))

    @cached_property
    def gram(self) -> Array:
        products, order = self.products, self._order
        gram = products.gram(self.weights) if self.reused else products.rough_gram(self.weights)
        return gram.take(order, 0).take(order, 1) * (self.factor * products.f.n)

    def rows(self, rows: Array) -> Array:
        """Some rows of the matrix whose Gram matrix is `gram`."""
        block = self.products.f.block(rows)[self._order]
        return (block * np.sqrt(self.factor * self.weights[rows])).T

    def root(self) -> Array:
        """A few rows whose Gram matrix is this part, as accurate as the data allow."""

        def blocks() -> Iterator[Array]:
            design, rows = self.products.f, np.flatnonzero(self.weights)
            size = max(design.block_rows, 4 * design.p)
            return map(self.rows, np.split(rows, range(size, len(rows), size)))

        return triangular_factor(self.gram, blocks) @ self.change


@dataclass(frozen=True, eq=False)
class Expansion:
    """θ starts with any intercept. ``means`` is what that takes up of the other coefficients.

    If there are no ``parts``, the Hessian is the Gram matrix of ``root``.
    """

    theta: Array
    n_intercepts: int
    gradient: Array
    parts: Sequence[HessianPart] = ()
    means: Array | None = None
    root: Array | None = None

    @cached_property
    def model(self) -> Model:
        """The same, factored so that it shows which coefficients the data determine."""
        size, sizes = len(self.theta), np.zeros(len(self.theta) - self.n_intercepts)
        roots = [part.root() for part in self.parts] + ([] if self.root is None else [self.root])
        is_square = len(roots) == 1 and len(roots[0]) == size
        is_triangular = is_square and bandwidth(roots[0])[0] == 0
        factor = roots[0] if is_triangular else streamed_qr(roots, size)
        for part in self.parts:
            lengths = np.sqrt(np.abs(part.gram.diagonal())) @ abs(part.change)
            sizes = np.hypot(sizes, lengths[self.n_intercepts :])
        return Model.of(self.theta, factor, self.gradient, self.n_intercepts, sizes)

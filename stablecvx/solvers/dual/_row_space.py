"""The dual's Newton system, solved exactly on the side of the rows when those are the fewer.

The Hessian is ``S + A A' / (n mu)`` plus a few terms of rank one. S is diagonal, with one value for
all the residuals, and A has a column for each row of positive weight. So Woodbury's identity needs
only the residuals' matrix of inner products between rows.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import blas

from ...common import Array
from ._balance import Linearisation
from ._sketch import Solve, cholesky, inner_products

#: Equalities have no curvature of their own. They are given this fraction of the data's.
_LEAST_CURVATURE = 1e-11
#: The terms of rank one stop this far short, relatively, which keeps the matrix positive definite.
_SHORTFALLS = (1e-10, 1e-7, 1e-4, 1e-1, 1.0)


class RowSpace:
    def __init__(self, linearisation: Linearisation) -> None:
        self.linearisation, balance = linearisation, linearisation.balance
        # A pair's squared slope is a factor for its treatment times one for its feature.
        squares = balance.square(linearisation.coefficients[: balance.m, 0] ** 2)
        squares = squares + squares.T if balance.symmetric else squares
        v = balance.design.scale**2 * squares.any(axis=0)
        u = np.divide(squares, v, out=np.zeros(squares.shape), where=v > 0).max(axis=1)
        on_residuals = np.arange(len(linearisation.offset)) < balance.m
        self._kernel = inner_products(linearisation, 1.0 * on_residuals, u, v)
        #: The rows of A after the residuals: the drift, the mean and the equalities.
        self._rest = linearisation.jacobian[balance.m :, balance.m :] @ balance.first_moments(
            slice(None)
        )

    def solver(
        self,
        active: Array,
        mu: float,
        diagonal: Array,
        free: Array,
        terms: list[tuple[float, Array]],
    ) -> Solve:
        """``diagonal`` is S, and ``terms`` has pairs of c and v for ``c * outer(v, v)``."""
        base = self._without_terms(np.flatnonzero(active), mu, diagonal, free)
        if not terms:
            return base
        vectors = np.array([vector * free for _, vector in terms])
        solved, weights = np.array(list(map(base, vectors))), np.array([c for c, _ in terms])
        for shortfall in _SHORTFALLS:
            scaled = weights * (1 - shortfall)
            small = np.eye(len(terms)) + scaled[:, None] * (vectors @ solved.T)
            if np.isfinite(small).all() and np.linalg.eigvals(small).real.min() > 0:
                mixing = np.linalg.solve(small, np.diag(scaled))
                return lambda vector: base(vector) - (mixing @ (solved @ vector)) @ solved
        return base

    def _without_terms(self, rows: Array, mu: float, diagonal: Array, free: Array) -> Solve:
        linearisation, balance = self.linearisation, self.linearisation.balance
        n, m, tail = balance.design.n, balance.m, slice(balance.mean_row, None)
        least = _LEAST_CURVATURE * np.trace(self._kernel) / (n * mu * m)
        inverse = free / np.maximum(diagonal, least)
        inverse[tail] = 0.0  # these few rows are eliminated apart
        if not rows.size:
            return lambda vector: vector * free / np.maximum(diagonal, least)
        matrix = self._kernel.take(rows, axis=0).take(rows, axis=1)
        drift = self._rest[:, rows] * np.sqrt(inverse[m:, None])
        blas.dsyrk(1.0, drift.T, inverse[0], matrix.T, lower=True, overwrite_c=True)
        matrix.flat[:: len(rows) + 1] += n * mu
        inner = cholesky(matrix, matrix.diagonal())
        normals = self._rest[balance.mean_row - m :, rows] * free[tail, None]
        responses = inner(normals.T)
        schur = np.linalg.pinv(normals @ responses + np.diag(diagonal[tail]), hermitian=True)

        def solve(vector: Array) -> Array:
            change = np.zeros(n)
            change[rows] = inner(linearisation.pull_back(vector * inverse)[rows])
            last = schur @ (vector[tail] * free[tail] - normals @ change[rows])
            change[rows] += responses @ last
            moved = linearisation.at(balance.moments(n * change)) - linearisation.offset
            found = (vector - moved) * inverse
            found[tail] = last
            return found

        return solve

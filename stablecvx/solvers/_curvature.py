"""Approximations to the inverse Hessian of the dual function.

The data's part of the Hessian is ``J K J' / mu``, where K sums the outer products of the moments
of the rows with positive weight. K does not depend on the linearisation, so it is kept for the
whole fit and corrected only for the rows that enter or leave.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from ..programs._balance import Balance
from ..programs._design import Array, over_blocks
from ._dual_function import DualFunction, DualPoint

Solve = Callable[[Array], Array]

_MOST_DENSE = 3000  # unknowns in the largest Hessian that is ever formed
_MOST_HEAVY_ENTRIES = 12_000_000
_CHEAP_FLOPS = 3e7


class Curvature:
    """L-BFGS on top of a factorised Hessian, rebuilt whenever that is worth its cost."""

    def __init__(self, balance: Balance) -> None:
        self.balance = balance
        n, p, size = balance.design.n, balance.design.p, balance.size
        self._pass_flops = 6.0 * n * (p + 6) ** 2 + 2e6
        self._dense_flops = n * size * (size + 40.0)
        self.dense = size <= _MOST_DENSE and self._dense_flops <= max(
            30 * self._pass_flops, 20 * _CHEAP_FLOPS
        )
        self._active = np.zeros(n, dtype=bool)
        self._fourth: Array | None = None
        self._solve: Solve | None = None
        self._pairs: deque[tuple[Array, Array, float]] = deque(maxlen=30)
        self._age, self._life = 0, 0.0
        self._spent = 0

    def forget(self) -> None:
        self._solve = None

    def begin_step(self) -> None:
        self._spent = 0
        if self._life <= 4:
            self.forget()

    def direction(
        self, dual: DualFunction, point: DualPoint, gradient: Array, rows: Array, slow: bool
    ) -> Array:
        """A descent direction. ``slow`` says that the last one made poor progress."""
        self._spent += 1
        too_long = self._spent > 15 + self._dense_flops / self._pass_flops / 2
        if not self.dense and too_long and self.balance.size <= _MOST_DENSE:
            self.dense, self._solve = True, None
        self._age += slow
        if self._solve is None or self._age > self._life:
            self._pairs.clear()
            self._age = 0
            self._solve = self._factorise(dual, point, rows) if self.dense else self._sketch(
                dual, point
            )
        q, alphas = gradient.copy(), []
        for s, change, rho in reversed(self._pairs):
            alphas.append(rho * (s @ q))
            q -= alphas[-1] * change
        q = self._solve(q)
        for (s, change, rho), alpha in zip(self._pairs, reversed(alphas)):
            q += (alpha - rho * (change @ q)) * s
        return -q * dual.free

    def learn(self, s: Array, change: Array) -> None:
        product = float(s @ change)
        if product > 0:
            self._pairs.append((s, change, 1 / product))

    def _support(self, dual: DualFunction, point: DualPoint) -> Array:
        active = point.gain > 0
        rows = dual.step.guarded
        active[rows] = point.w[rows] > dual.step.minima
        return active

    def _factorise(self, dual: DualFunction, point: DualPoint, rows: Array) -> Solve:
        balance, active = self.balance, self._support(dual, point)
        changed = np.flatnonzero(active != self._active)
        if self._fourth is None or len(changed) > np.count_nonzero(active):
            self._fourth = self._outer_products(np.flatnonzero(active))
        elif changed.size:
            self._fourth += self._outer_products(changed[active[changed]])
            self._fourth -= self._outer_products(changed[~active[changed]])
        self._active = active
        self._life = (balance.size**3 / 3 + 40.0 * balance.size**2) // (
            self._pass_flops + _CHEAP_FLOPS / 10
        )
        jacobian = dual.linearisation.jacobian
        hessian = jacobian @ (jacobian @ self._fourth).T / (dual.n * point.mu)
        diagonal, terms = dual.support_curvature(point)
        # The size of an entry before cancellation tells what is only rounding error.
        size = np.einsum("ij,ij->i", *[dual.linearisation.coefficients] * 2) / point.mu
        hessian.flat[:: len(size) + 1] += diagonal * (1 + 1e-11) + 1e-13 * size
        if dual.binds(point):
            terms.append((-1 / (point.mu * dual.dispersion), rows - dual.linearisation.offset))
        if terms:
            vectors = np.array([vector for _, vector in terms])
            hessian += (vectors.T * [weight for weight, _ in terms]) @ vectors
        if not dual.free.all():
            hessian *= np.outer(dual.free, dual.free)
            hessian[~dual.free, ~dual.free] = 1.0
        return _cholesky(hessian, np.abs(hessian.diagonal()) + 1e-6 * size)

    def _outer_products(self, rows: Array) -> Array | float:
        def block(part: slice) -> Array:
            lifted = self.balance.lift(rows[part])
            return lifted @ lifted.T

        size = self.balance.size
        length = max(2**16 // size, 400)
        # Summing batch by batch bounds the memory that the partial products take.
        batch = length * max(4, 2**21 // size**2)
        total = np.zeros((size, size))
        for start in range(0, len(rows), batch):
            count = min(batch, len(rows) - start)
            for part in over_blocks(
                lambda s, at=start: block(slice(at + s.start, at + s.stop)), count, length
            ):
                total += part
        return total

    def _sketch(self, dual: DualFunction, point: DualPoint) -> Solve:
        """The diagonal, and exactly the few rows that dominate it, as those of rare groups do."""
        balance, n = self.balance, dual.n
        active, coefficients = self._support(dual, point), dual.linearisation.coefficients
        base = dual.support_curvature(point)[0]
        leverage = self._leverage(coefficients, base * n * point.mu) * active
        typical = np.median(leverage[active]) if active.any() else 0.0
        heavy = np.flatnonzero(leverage > max(10 * typical, 1.0))
        most = min(_MOST_HEAVY_ENTRIES // balance.size, 1500)
        heavy = heavy[np.argsort(leverage[heavy])[::-1][:most]]
        active[heavy] = False
        squares = self._squares(coefficients, active) / point.mu
        diagonal = base + squares + 1e-13 * (coefficients**2).sum(axis=1) / point.mu
        root = np.divide(1, np.sqrt(diagonal), out=np.zeros(len(base)), where=dual.free)
        self._life = 25
        if not heavy.size:
            return lambda vector: vector * root**2
        tall = dual.linearisation.jacobian @ balance.lift(heavy)
        tall *= (root / np.sqrt(n * point.mu))[:, None]
        small = tall.T @ tall + np.eye(len(heavy))
        inner = _cholesky(small, small.diagonal())
        return lambda vector: root * (root * vector - tall @ inner((root * vector) @ tall))

    def _leverage(self, coefficients: Array, base: Array) -> Array:
        """Roughly, each data row's curvature relative to ``base``."""
        balance, design = self.balance, self.balance.design
        matrix = np.zeros((design.p + 1, design.p + 1))
        squares = coefficients[: balance.m, 0] ** 2
        matrix[balance.j, balance.k] = squares / np.maximum(base[: balance.m], 1e-6 * squares)

        def block(rows: slice) -> Array:
            left = np.square(balance.left[:, rows], dtype=float)
            return np.einsum("ij,ij->j", matrix @ design.F[:, rows] ** 2, left)

        return np.concatenate(design.blocks(block))

    def _squares(self, coefficients: Array, active: Array) -> Array:
        """The diagonal of J K J' / n, from the moments of z and f up to their squares."""
        balance, design, q = self.balance, self.balance.design, self.balance.design.p + 1

        def block(rows: slice) -> Array:
            f, z = design.F[:, rows][:, active[rows]], balance.left[:, rows][:, active[rows]]
            z = z.astype(float, copy=False)
            return np.concatenate([z, z * z]) @ np.concatenate([f, f * f]).T

        gram = sum(design.blocks(block), np.zeros((2 * q, 2 * q))) / design.n
        one = np.full(len(coefficients), q - 1)
        j, k = one.copy(), one.copy()
        j[: balance.m], k[: balance.m], j[balance.drifts] = balance.j, balance.k, np.arange(q - 1)
        z_power, f_power = [one, j, q + j], [one, k, q + k]
        powers = ((1, 1), (1, 0), (0, 1), (0, 0))  # of z and f, in each of the four moments
        total = np.zeros(len(coefficients))
        for a, (za, fa) in enumerate(powers):
            for b, (zb, fb) in enumerate(powers):
                moment = gram[z_power[za + zb], f_power[fa + fb]]
                total += coefficients[:, a] * coefficients[:, b] * moment
        return np.maximum(total, 0)


def _cholesky(matrix: Array, size: Array) -> Solve:
    """Factorise, adding just enough of ``diag(size)`` to make the matrix positive definite."""
    size = np.maximum(size, 1e-300)
    for shift in (1e-12, 1e-9, 1e-6, 1e-3, 1.0, 1e3):
        shifted = matrix.copy()
        shifted.flat[:: len(size) + 1] += shift * size
        factor, info = lapack.dpotrf(shifted.T, lower=True, overwrite_a=True, clean=False)
        if info == 0:
            return lambda vector, factor=factor: lapack.dpotrs(factor, vector, lower=True)[0]  # type: ignore[misc]
    return lambda vector: vector / size

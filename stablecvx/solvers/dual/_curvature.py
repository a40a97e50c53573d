"""Approximations to the inverse Hessian of the dual function.

The data's part of the Hessian is ``J K J' / mu``, where K sums the outer products of the moments
of the rows with positive weight. K does not depend on the linearisation, so it is kept for the
whole fit and corrected only for the rows that enter or leave.
"""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from ...common import Array
from ...steps import Counts
from ._balance import FEW_MOMENTS, Balance, Linearisation
from ._cholesky import Solve, cholesky
from ._dual_function import DualFunction, DualPoint
from ._heavy_rows import HeavyRows, Secant, heaviest_rows
from ._threads import sum_over_blocks

_DIAGONAL, _HEAVY, _DENSE = range(3)
#: The slow iterations that the heavy rows' inner products may last, and how often they are worked
#: out before the rows are chosen again.
_HEAVY_LIFE, _HEAVY_STEPS = 20, 5
#: They serve the next step too, unless a group's weight has changed by this fraction.
_SAME_GROUPS = 0.05
ALWAYS_DENSE, _EASILY_DENSE, _MOST_DENSE = 260, 1500, 3000  # unknowns
#: The iterations that a step may spend on the diagonal.
_ON_DIAGONAL = 30.0
#: The diagonal is worked out again once mu has changed by this factor.
_STALE_MU = 3.0
#: Its moments are, once this fraction of the rows have entered or left.
_STALE_ROWS = 0.2
#: Relative regularisations: of the diagonal alone; of the dense matrix's two parts; and the least
#: size that its Cholesky shifts are reckoned from.
_DIAGONAL_FLOOR, _CONE_SHIFT, _DATA_SHIFT, _LEAST_SHIFTED = 1e-10, 1e-11, 1e-13, 1e-6
#: After a step of at most this many iterations, a small dense factorisation serves the next too.
_FEW_ITERATIONS = 6
#: On large and regular data, this many rows for each unknown are a good enough sample for K.
_AMPLE = 2000
_MIRRORED = 0.98  # the most that a group's mark is taken to correlate with its feature
_RECENT = 8  # secants that are used, except beside the heavy rows
_OVERHEAD_FLOPS = 5e6  # what the interpreter adds to an iteration


class Curvature:
    """L-BFGS on top of the Hessian's diagonal, that and its heaviest rows, or all of it.

    It starts with the cheapest that is likely to do, and moves to the next once a single step has
    spent about as much on iterations as that would cost to build.
    """

    def __init__(self, balance: Balance, counts: Counts) -> None:
        self.balance, self.counts = balance, counts
        n, size = balance.n, balance.size
        iteration = 6.0 * n * (len(balance.pairs) + 6) ** 2 + _OVERHEAD_FLOPS
        factor_cost = (size**3 / 3 + 100.0 * size**2) / iteration
        dense_cost = 20 + n * size**2 / iteration / 2 + factor_cost
        #: The slow iterations that a dense factorisation may last. A small one costs no more.
        self._life = 0 if size <= FEW_MOMENTS else max(factor_cost // 2, 2)
        #: Each kind in turn, with the iterations that one step may spend on it.
        self._ladder = [(_DIAGONAL, _ON_DIAGONAL), (_HEAVY, math.inf)]
        small = size <= ALWAYS_DENSE and (n <= 10_000 or size <= FEW_MOMENTS)
        if small or balance.stored or not balance.m:
            self._ladder = [(_DENSE, math.inf)]
        elif size <= _EASILY_DENSE:
            self._ladder = [(_DIAGONAL, dense_cost), (_DENSE, math.inf)]
        elif size <= _MOST_DENSE:
            self._ladder[1:] = [(_HEAVY, dense_cost), (_DENSE, math.inf)]
        self._active = np.zeros(n, dtype=bool)
        self._fourth: Array | None = None
        self._squared = self._active, np.empty(0)  # some rows, and their `Products.squares`
        self._sampled: Array | None = None
        self._count = n
        if n > _AMPLE * size and counts.values is None and balance.products.regular:
            self._sampled = np.random.default_rng(0).random(n) < _AMPLE * size / n
            self._count = int(self._sampled.sum())
        self._heavy: HeavyRows | None = None
        self._solve: Solve | None = None
        self._exact, self._sizes = False, np.empty(0)
        self._pairs: deque[Secant] = deque(maxlen=20)
        self._slow, self._spent, self._heavy_age, self._mu = 0, 0, 0, 0.0

    @property
    def rough(self) -> bool:
        """Whether the curvature along y itself is left out."""
        return self._ladder[0][0] != _DENSE

    def forget(self) -> None:
        self._solve = self._heavy = None
        self._pairs.clear()

    def begin_step(self) -> None:
        if not self._life and not 0 < self._spent <= _FEW_ITERATIONS:
            self.forget()
        elif not self._life:
            self._pairs.clear()
        self._spent = 0

    def direction(
        self, dual: DualFunction, point: DualPoint, gradient: Array, rows: Array, slow: bool
    ) -> Array:
        """A descent direction. ``slow`` says that the last one made poor progress."""
        self._spent += 1
        self._slow += slow
        if self._spent > self._ladder[0][1]:
            self._ladder, self._spent = self._ladder[1:], 0
            self.forget()
        if self._ladder[0][0] == _HEAVY:
            return (
                self._heavy_rows(dual, point).direction(dual, point, gradient, self._pairs)
                * dual.free
            )
        solve = self._refresh(dual, point, rows)
        q, alphas, pairs = gradient.copy(), [], list(self._pairs)[-_RECENT:]
        for s, change, rho in reversed(pairs):
            alphas.append(rho * (s @ q))
            q -= alphas[-1] * change
        q = solve(q)
        if self._pairs and not self._exact:  # the usual scaling, to the latest curvature
            _, change, rho = self._pairs[-1]
            q /= rho * (change @ solve(change))
        for (s, change, rho), alpha in zip(pairs, reversed(alphas)):
            q += (alpha - rho * (change @ q)) * s
        return -q * dual.free

    def _refresh(self, dual: DualFunction, point: DualPoint, rows: Array) -> Solve:
        self._exact = self._ladder[0][0] == _DENSE
        if self._exact:
            if self._solve is None or self._slow > self._life:
                self.forget()
                self._solve, self._slow = self._factorise(dual, point, rows), 0
        elif self._solve is None or not 1 / _STALE_MU < point.mu / self._mu < _STALE_MU:
            inverse = self._inverse_diagonal(dual, point, self._support(dual, point))
            self._solve, self._mu = self._with_mirrors(dual, point, inverse), point.mu
        return self._solve

    def _with_mirrors(self, dual: DualFunction, point: DualPoint, inverse: Array) -> Solve:
        """CRLR's pairs (j, k) and (k, j) move together, as far as each z follows its feature."""
        balance, gram, p = self.balance, self._squared[1], self.balance.design.p
        if balance.symmetric or len(balance.pairs) != p or not gram.size:
            return lambda vector: vector * inverse
        gram = gram / gram[p, p]
        z, f = gram[:p, p], gram[p, :p]
        spreads = np.sqrt(np.maximum(z * (1 - z) * (gram[p, p + 1 : -1] - f * f), 1e-300))
        follows = ((gram.diagonal()[:p] - z * f) / spreads).clip(-_MIRRORED, _MIRRORED)
        (j, k), mirror = balance.indices, np.arange(len(inverse))
        places = balance.square(np.arange(balance.m)).astype(int)
        mirror[: balance.m] = np.where(balance.pairs[k, j], places[k, j], places[j, k])
        of_data = np.sqrt((1 - inverse * dual.support_curvature(point)[0]).clip(0))
        link = of_data * of_data[mirror] * (mirror != np.arange(len(mirror)))
        link[: balance.m] *= follows[j] * follows[k]
        own, other = (
            inverse / (1 - link**2),
            np.sqrt(inverse * inverse[mirror]) * link / (1 - link**2),
        )
        return lambda vector: vector * own - vector[mirror] * other

    def _inverse_diagonal(self, dual: DualFunction, point: DualPoint, active: Array) -> Array:
        linearisation = dual.linearisation
        diagonal = _DIAGONAL_FLOOR * (linearisation.coefficients**2).sum(axis=1)
        if active.any():
            if np.count_nonzero(active != self._squared[0]) > _STALE_ROWS * np.count_nonzero(
                active
            ):
                self._squared = (
                    active,
                    self.balance.products.squares(self.counts.times(1.0 * active)),
                )
            diagonal += _hessian_diagonal(linearisation, self._squared[1])
        diagonal = diagonal / point.mu + dual.support_curvature(point)[0]
        return np.divide(1, diagonal, out=np.zeros(len(diagonal)), where=dual.free & (diagonal > 0))

    def _heavy_rows(self, dual: DualFunction, point: DualPoint) -> HeavyRows:
        sizes = self.balance.denominators(dual.step.at)
        if self._heavy is not None and self._spent == 1:
            self._slow += _HEAVY_LIFE * bool(np.any(abs(sizes / self._sizes - 1) > _SAME_GROUPS))
        stale = (
            self._slow >= _HEAVY_LIFE or not 1 / _STALE_MU < point.mu / (self._mu or 1) < _STALE_MU
        )
        if self._heavy is None or stale:
            if self._heavy is None or self._heavy_age >= _HEAVY_STEPS:
                rows, self._heavy_age = heaviest_rows(dual.linearisation, self.counts), 0
            else:
                rows = self._heavy.rows
            light = self._support(dual, point)
            if not self._heavy_age:  # one heavy row among the light ones would swamp them
                self._squared = np.zeros(dual.n, dtype=bool), np.empty(0)
            light[rows], self._heavy_age = False, self._heavy_age + 1
            self._heavy = HeavyRows(dual, rows, self._inverse_diagonal(dual, point, light))
            self._slow, self._mu, self._sizes = 0, point.mu, sizes
        return self._heavy

    def _rank_ones(
        self, dual: DualFunction, point: DualPoint, rows: Array
    ) -> list[tuple[float, Array]]:
        terms = dual.support_curvature(point)[1]
        if dual.binds(point):
            moving, budget, step = rows - dual.linearisation.offset, dual.dispersion, dual.step
            if (held := step.kept[point.w[step.kept] <= step.minima]).size:
                fixed = self.balance.lift(held) @ point.w[held] / dual.n
                moving = moving - dual.linearisation.jacobian @ fixed
                budget -= point.w[held] ** 2 @ (1 / self.counts.at(held)) / dual.n
            terms.append((-1 / (point.mu * budget), moving))
        return terms

    def learn(self, s: Array, change: Array, before: Array, after: Array) -> None:
        """From a step, the change in the gradient, and the weights at its two ends."""
        if self._heavy is not None:
            rows = self._heavy.rows
            change = change + self._heavy.effect(after[rows] - before[rows]) * (s != 0)
        product = float(s @ change)
        if product > 0:
            self._pairs.append((s, change, 1 / product))

    def _support(self, dual: DualFunction, point: DualPoint) -> Array:
        active = point.gain > 0
        rows = dual.step.kept
        active[rows] = point.w[rows] > dual.step.minima
        return active

    def _factorise(self, dual: DualFunction, point: DualPoint, rows: Array) -> Solve:
        active = self._support(dual, point)
        if self._sampled is not None and dual.is_thin(
            point
        ):  # a sample would hide the flat direction
            self._sampled, self._fourth, self._count = None, None, dual.n
        if self._sampled is not None:
            active &= self._sampled
        changed = np.flatnonzero(active != self._active)
        if self._fourth is None or len(changed) > np.count_nonzero(active):
            self._fourth = self._outer_products(np.flatnonzero(active))
        elif changed.size:
            self._fourth += self._outer_products(changed[active[changed]])
            self._fourth -= self._outer_products(changed[~active[changed]])
        self._active = active
        jacobian = dual.linearisation.jacobian
        hessian = jacobian @ (jacobian @ self._fourth).T / (self._count * point.mu)
        diagonal, terms = dual.support_curvature(point)[0], self._rank_ones(dual, point, rows)
        # The size of an entry before cancellation tells what is only rounding error.
        size = np.einsum("ij,ij->i", *[dual.linearisation.coefficients] * 2) / point.mu
        hessian.flat[:: len(size) + 1] += diagonal * (1 + _CONE_SHIFT) + _DATA_SHIFT * size
        if terms:
            vectors = np.array([vector for _, vector in terms])
            hessian += (vectors.T * [weight for weight, _ in terms]) @ vectors
        if not dual.free.all():
            hessian *= np.outer(dual.free, dual.free)
            hessian[~dual.free, ~dual.free] = 1.0
        return cholesky(hessian.copy, np.abs(hessian.diagonal()) + _LEAST_SHIFTED * size)

    def _outer_products(self, rows: Array) -> Array:
        def block(part: slice) -> Array:
            lifted = self.balance.lift(rows[part])
            if self.counts.values is not None:
                lifted *= np.sqrt(self.counts.mass[rows[part]])
            return lifted @ lifted.T

        size = self.balance.size
        if not rows.size:
            return np.zeros((size, size))
        return sum_over_blocks(block, len(rows), max(2**16 // size, 400))


def _hessian_diagonal(linearisation: Linearisation, gram: Array) -> Array:
    """The diagonal of J K J' / n, from the moments of z and f up to their squares."""
    balance, coefficients = linearisation.balance, linearisation.coefficients
    p, q = len(balance.pairs), balance.design.p
    j, k = np.full(len(coefficients), p), np.full(len(coefficients), q)
    (j[: balance.m], k[: balance.m]), j[balance.drifts] = balance.indices, np.arange(p)
    z_power, f_power = (p, j, p + 1 + j), (q, k, q + 1 + k)
    powers = ((1, 1), (1, 0), (0, 1), (0, 0))  # of z and f, in each of the four moments
    total = np.zeros(len(coefficients))
    for a, (za, fa) in enumerate(powers):
        for b, (zb, fb) in enumerate(powers):
            total += (
                coefficients[:, a] * coefficients[:, b] * gram[z_power[za + zb], f_power[fa + fb]]
            )
    return np.maximum(total, 0)

"""Directions for the dual that treat its heaviest rows exactly, kinks and all.

A row of a rare group adds far more curvature than a diagonal can describe, and that curvature
switches on and off as its weight leaves and reaches 0. So the direction minimises an L-BFGS model
of the rest of the dual function, plus those rows' own terms. The dual of that problem is a small
non-negative least-squares problem in their weights, which needs only their inner products.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.linalg import blas, solve_triangular

from ..._common import Array
from ..moments import GramMoments
from ..terms import KernelPlan
from ._cholesky import cholesky
from ._diagonal import Diagonal
from ._dual_function import DualFunction, DualPoint
from ._lbfgs import Preconditioner, SecantPair

_SOME_HEAVY = 1200  # rows
_MOST_PIVOTS = 8
#: The pivots end once the signs that are wrong amount to this fraction of the move.
_WRONG_SIGNS = 0.05
#: The slow iterations that the rows' inner products may last, and how often those are worked out
#: before the rows are chosen again.
_LIFE, _SAME_ROWS = 20, 5
#: They serve the next step too, unless a group's weight has changed by this fraction.
_SAME_GROUPS = 0.05


class HeavyRowsHessian(Preconditioner):
    """Chooses the heavy rows, and keeps their inner products while those stay near the truth."""

    _MEMORY = 20

    def __init__(self) -> None:
        super().__init__()
        self._heavy: _HeavyRows | None = None
        self._diagonal, self._sizes, self._slow, self._age = Diagonal(), np.empty(0), 0, 0

    def forget(self) -> None:
        super().forget()
        self._heavy = None

    def learn(self, s: Array, change: Array, before: Array, after: Array) -> None:
        if (heavy := self._heavy) is not None:
            change = change + heavy.effect(after[heavy.rows] - before[heavy.rows])
            super().learn(s, change, before, after)

    def direction(self, dual: DualFunction, point: DualPoint, gradient: Array, slow: bool) -> Array:
        term, heavy, self._slow = dual.step.closed_form, self._heavy, self._slow + slow
        assert term is not None
        sizes = term.denominators(dual.step.linearised_at)
        if (
            heavy is None
            or self._slow >= _LIFE
            or self._diagonal.is_stale(dual, point)
            or np.any(abs(sizes / self._sizes - 1) > _SAME_GROUPS)
        ):
            if heavy is None or self._age >= _SAME_ROWS:
                lengths = term.lengths(term.derivative_at(dual.step.linearised_at))
                leverage = dual.step.counts.times(lengths)
                chosen = np.sort(np.argsort(leverage)[-_SOME_HEAVY:])
                self._diagonal, self._age = Diagonal(), 0
            else:
                chosen = heavy.rows
            light = dual.slopes(point)
            light[chosen] = 0.0
            self._heavy = heavy = _HeavyRows(
                dual, chosen, self._diagonal.inverse(dual, point, light)
            )
            self._sizes, self._slow, self._age = sizes, 0, self._age + 1
        return heavy.direction(dual, point, gradient, self._secants)


class _HeavyRows:
    """``inverse`` is that of the diagonal of the Hessian without these rows.

    It is replaced by the nearest that lets the rows' inner products factor.
    """

    def __init__(self, dual: DualFunction, rows: Array, inverse: Array) -> None:
        step, term = dual.step, dual.step.closed_form
        assert term is not None
        pairs, m = term.moment_map, term.residuals
        self.rows, self._n, self._mass = rows, step.n, step.counts.at(rows)
        self._part = step.moments.take(rows)
        self._jacobian, self._transposed = step.jacobian, step.jacobian.T
        (j, k), squares = pairs.indices, term.factor[term.pairs] ** 2
        u, v = _rank_one(pairs, squares * inverse[:m])
        self._inverse = np.concatenate([u[j] * v[k] / squares, inverse[m:]])
        u, v = (u / np.sqrt(2),) * 2 if pairs.symmetric else (u, v)
        plan = KernelPlan.of(pairs.as_square(squares * self._inverse[:m]), u, v, pairs.symmetric)
        rest = step.jacobian[m:, m:] @ self._part.lift(slice(None), m) * np.sqrt(inverse[m:, None])
        assert isinstance(some := self._part.parts[0], GramMoments)
        kernel = term.derivative_at(step.linearised_at).kernel(some.products, plan)
        kernel = blas.dsyrk(1.0, rest.T, 1.0, kernel, lower=True, overwrite_c=True)
        self._kernel = np.tril(kernel).T + np.tril(kernel, -1)
        self._images: dict[int, tuple[SecantPair, Array, Array]] = {}
        self._free: Array | None = None

    def effect(self, change: Array) -> Array:
        """Of a change in these rows' weights, on the linearisation."""
        return self._jacobian @ self._part.of(change * (len(change) / self._n))

    def _pull_back(self, y: Array) -> Array:
        return self._part.pull_back(self._transposed @ y)

    def direction(
        self, dual: DualFunction, point: DualPoint, gradient: Array, secants: Sequence[SecantPair]
    ) -> Array:
        """The ``secants`` are of the dual function without these rows."""
        size, vectors, images, middle = self._model(secants)

        def inverse(vector: Array) -> Array:
            return size * self._inverse * vector + (middle @ (vectors @ vector)) @ vectors

        plain, w = inverse(gradient), point.w[self.rows]
        slope = point.mu * w / self._mass - point.gain[self.rows] - self._pull_back(plain)
        least = np.bincount(dual.rule.box.kept, dual.rule.box.minima, self._n)[self.rows] - w
        move = self._best_move(least, self._n * slope, self._n * point.mu, size, images, middle)
        return inverse(self.effect(move)) - plain

    def _model(self, secants: Sequence[SecantPair]) -> tuple[float, Array, Array, Array]:
        """L-BFGS's inverse Hessian as ``size * diagonal + vectors.T @ middle @ vectors``.

        The third result has the vectors' effects on the rows' reduced costs.
        """
        if not secants:
            return 1.0, np.empty((0, len(self._inverse))), np.empty((0, len(self.rows))), np.eye(0)
        pull_back, known = self._pull_back, self._images
        self._images = {
            id(x): known.get(id(x)) or (x, pull_back(x[0]), pull_back(self._inverse * x[1]))
            for x in secants
        }
        steps, changes = (np.array([secant[side] for secant in secants]) for side in (0, 1))
        products, scaled = steps @ changes.T, changes * self._inverse
        squares = scaled @ changes.T
        size = products[-1, -1] / squares[-1, -1]
        mixing = solve_triangular(np.triu(products), np.eye(len(secants)), check_finite=False)
        corner = mixing.T @ (np.diag(products.diagonal()) + size * squares) @ mixing
        middle = np.block([[corner, -size * mixing.T], [-size * mixing, 0 * mixing]])
        images = np.array([each[side] for side in (1, 2) for each in self._images.values()])
        return size, np.vstack([steps, scaled]), images, middle

    def _best_move(
        self, least: Array, slope: Array, ridge: float, size: float, images: Array, middle: Array
    ) -> Array:
        """Minimise ``slope @ e + e @ H @ e / 2`` over ``e >= least``, by block pivots."""
        added, mixed = ridge / self._mass, middle @ images
        diagonal = size * self._kernel.diagonal() + added
        free = (least < 0) if self._free is None else self._free

        def gradient(move: Array) -> Array:
            return slope + size * (self._kernel @ move) + added * move + (images @ move) @ mixed

        for _ in range(_MOST_PIVOTS):
            at, move = np.flatnonzero(free), np.where(free, 0.0, least)

            def build(at: Array = at) -> Array:
                matrix = self._kernel.take(at, axis=0).take(at, axis=1)
                if len(images):
                    left, right = images[:, at], mixed[:, at]
                    blas.dgemm(1.0, left, right, size, matrix.T, trans_a=True, overwrite_c=True)
                matrix.flat[:: len(at) + 1] += added[at]
                return matrix

            if at.size:
                move[at] = -cholesky(build, diagonal[at])(gradient(move)[at])
            wrong = np.where(free, move - least, gradient(move) / diagonal).clip(max=0)
            self._free = free = free ^ (wrong < 0)
            if wrong**2 @ diagonal <= _WRONG_SIGNS**2 * abs(move @ (gradient(move) - slope)):
                break
        return move


def _rank_one(balance: GramMoments, values: Array) -> tuple[Array, Array]:
    """Vectors with ``u[j] * v[k]`` near each pair's value, on the log scale."""
    logs, present = balance.as_square(np.log(values)), 1.0 * balance.pairs
    if balance.symmetric:
        logs, present = logs + logs.T, present + present.T
    half = logs.sum() / present.sum() / 2
    u, v = (
        np.exp(logs.sum(axis) / np.maximum(present.sum(axis), 1) - half) * present.any(axis)
        for axis in (1, 0)
    )
    return u, v

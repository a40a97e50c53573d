"""A primal-dual active set method for a weight step whose Hessians are at hand.

For given multipliers, one Cholesky factorisation minimises the Lagrangian over the rows that are
free, and says how the answer moves with the multipliers. The step is solved exactly along those
few directions, which gives the next multipliers, and the signs then give the next free rows. The
method is quick but not sure to converge, so the dual method stands behind it.

Every gradient is multiplied by n.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from ..._common import Array
from ...errors import SolverFailure
from ._cholesky import cholesky
from ._subspace import Factors, Subspace

_MOST_FACTORISATIONS = 40
#: The least error that is asked for, since the Hessians square the condition number.
_LEAST_ERROR = 1e-9
#: A slack bound keeps this multiplier, which keeps the Lagrangian strictly convex.
_SLACK = 1e-11
#: A direction this close, relatively, to those before it is left out.
_PARALLEL = 1e-9
_CACHED_ROWS = 64

#: From gradients and gaps in the linear constraints, to Newton's moves and their multipliers.
_Newton = Callable[[Array, Array], tuple[Array, Array]]


class Quadratic(NamedTuple):
    """``value + (slope @ e + e @ hessian @ e / 2) / n``, where e is w less the step's centre."""

    value: float
    slope: Array
    hessian: Array


class RowProblem(NamedTuple):
    """Minimise ``mean(costs * w)`` plus the penalties, over ``w >= lower``.

    The bounds are ``mean(w² / mass) <= dispersion`` and ``‖r‖ + proximal * ‖d‖² <= radius``.
    The ``penalties`` are on the halves of those three squares. The rows ``normals`` have their
    ``targets`` as means. The first is the total, which may instead miss its target by ``room``, or
    at the cost of half its squared error times ``stiffness``.
    """

    costs: Array
    centre: Array
    mass: Array
    lower: Array
    dispersion: float
    radius: float
    proximal: float
    penalties: tuple[float, float, float]
    normals: Array
    targets: Array
    room: float
    stiffness: float
    ceiling: float  # on the optimum


class ActiveSetMethod:
    def __init__(self, step: RowProblem, residual: Quadratic, drift: Quadratic) -> None:
        self._step, self._n, self._quadratics = step, len(step.costs), (residual, drift)
        self._loss, self._mass, self._lower = step.costs, step.mass, step.lower
        self._radius, self._penalties = step.radius, Factors(*step.penalties)
        self._usual = 1 / float(np.median(residual.hessian.diagonal()) or 1.0)  # for rho / mu
        self._least = Factors(max(self._penalties.mu, _SLACK), _SLACK * self._usual, 0.0)
        self._normals, self._targets = step.normals, step.targets
        self._room, self._stiffness = step.room, step.stiffness
        #: The total is held at its lower bound (-1), at its upper bound (1), or not at all (0).
        self._side, self._linear = -1, np.zeros(len(self._targets))
        self.at, self.factorisations, self.lower_bound = self._penalties, 0, -math.inf

    def solve(
        self, start: tuple[float, float] | None, tolerance: float, exact: bool, max_iter: int
    ) -> Array | None:
        step, lower, (mu, rho) = self._step, self._lower, start or self._first_multipliers()
        self.at = Factors(mu, rho, 2 * step.proximal * rho * self._radius)
        if self._radius == math.inf:
            self.at = Factors(mu, *self._penalties[1:])
        free, tolerance, hopeless = step.centre > lower, max(tolerance, _LEAST_ERROR), 0
        while self.factorisations < min(max_iter, _MOST_FACTORISATIONS) and free.any():
            newton, w = self._factorise(free), np.where(free, step.centre, lower)
            w += newton(self._gradient(w, self._slopes(w)), self._gaps(w))[0]
            basis = self._directions(newton, w)
            slopes, forms = self._restricted(w, basis)
            space = Subspace(forms, step.dispersion, self._radius, step.proximal)
            self.at, x, reached = space.minimise(self.at, self._least)
            w, excesses = w + x[1:] @ basis, space.excesses(x)
            gradient = self._gradient(w, slopes @ x)
            if not math.isfinite(gradient.sum()):
                return None
            error, self._linear = newton(gradient, self._gaps(w))
            gradient += self._linear @ self._normals
            entering = np.minimum(gradient, 0) / self._diagonal()
            error = np.where(free, np.maximum(np.abs(error), lower - w), entering)
            size = math.sqrt(float(error @ (error / self._mass)) / self._n)
            lagrangian = self._lagrangian(w, forms @ x @ x / 2, excesses)
            if not self._change_side(w, tolerance) and reached and size <= tolerance:
                self._bound(w, gradient, lagrangian)
                return np.maximum(w, lower)
            # This only estimates the dual function, so an exact step is left to the dual method.
            estimate = lagrangian - float(gradient @ (entering * ~free)) / (2 * self._n)
            hopeless = hopeless + 1 if not reached and estimate > step.ceiling else 0
            if hopeless == 2:
                if exact:
                    return None
                raise SolverFailure("DUAL", "weight step", "infeasible")
            free = np.where(free, w > lower, gradient < 0)
        return None

    def multipliers(self) -> tuple[float, float, float]:
        """Those of the bounds on half the dispersion, on the balance and on the total."""
        at, least = self.at, self._least
        on_dispersion = (at.mu - self._penalties.mu) * (at.mu > least.mu)
        return on_dispersion, self._on_cone() * (at.rho > least.rho), abs(float(self._linear[0]))

    def _on_cone(self) -> float:
        return self.at.sigma / (2 * self._step.proximal)

    def _first_multipliers(self) -> tuple[float, float]:
        """Those that make the centre most nearly the least dispersed, sized for the loss."""
        w = self._step.centre
        mu = max(self._least.mu, float(np.std(self._loss)))
        if self._radius == math.inf:
            return max(mu, self._penalties.rho / self._usual / 10), self._penalties.rho
        free = w > self._lower
        columns = np.vstack([self._quadratics[0].slope, self._normals])[:, free]
        ratio = -np.linalg.lstsq(columns.T, (w / self._mass)[free])[0][0]
        return mu, mu * (ratio if ratio > self._usual / 1000 else self._usual)

    def _diagonal(self) -> Array:
        residual, drift = (each.hessian.diagonal() for each in self._quadratics)
        return self.at.mu / self._mass + self.at.rho * residual + self.at.sigma * drift

    def _factorise(self, free: Array) -> _Newton:
        self.factorisations += 1
        rows, at = np.flatnonzero(free), self.at

        def build() -> Array:
            matrix = np.zeros((len(rows), len(rows)))
            for start in range(0, len(rows), _CACHED_ROWS):  # only the triangle, and within cache
                some, first = rows[start : start + _CACHED_ROWS], rows[start]
                residual, drift = (each.hessian.T[some, first:] for each in self._quadratics)
                residual *= at.rho
                residual += at.sigma * drift
                matrix[start : start + _CACHED_ROWS, start:] = residual.take(
                    rows[start:] - first, 1
                )
            matrix.flat[:: len(rows) + 1] += at.mu / self._mass[rows]
            return matrix

        inverse, normals = cholesky(build, self._diagonal()[rows]), self._normals[:, rows].copy()
        normals[0] *= bool(self._side)
        responses = inverse(normals.T)
        schur = normals @ responses / self._n
        schur[0, 0] += 1 / self._stiffness if self._stiffness else 0.0
        schur = np.linalg.pinv(schur, hermitian=True)

        def newton(gradient: Array, gaps: Array) -> tuple[Array, Array]:
            move, plain = np.zeros(gradient.shape), inverse(gradient[rows])
            linear = schur @ (gaps - normals @ plain / self._n)
            move[rows] = -plain - responses @ linear
            return move, linear

        return newton

    def _gaps(self, w: Array) -> Array:
        gaps = self._normals @ w / self._n - self._targets
        gaps[0] -= self._side * self._room
        return gaps

    def _slopes(self, w: Array) -> Array:
        """The gradients of the two quadratics."""
        move, slopes = w - self._step.centre, np.array([each.slope for each in self._quadratics])
        if move.any():
            slopes += [blas.dsymv(1.0, each.hessian, move, lower=True) for each in self._quadratics]
        return slopes

    def _gradient(self, w: Array, slopes: Array) -> Array:
        at = self.at
        return self._loss + at.mu * w / self._mass + at.rho * slopes[0] + at.sigma * slopes[1]

    def _directions(self, newton: _Newton, w: Array) -> Array:
        """Orthonormal rows, which span the moves that a change in the multipliers would cause."""
        pushes = [w / self._mass, self._loss, self._normals[0] * bool(self._stiffness)]
        stacked = np.column_stack([push for push in pushes if push.any()])
        moves = newton(stacked, np.zeros((len(self._targets), 1)))[0]
        moves /= np.maximum(np.linalg.norm(moves, axis=0), 1e-300)
        vectors, singular, _ = np.linalg.svd(moves, full_matrices=False)
        basis = vectors[:, singular > _PARALLEL]
        # What is left of nearly parallel moves has magnified their errors in the constraints.
        fixed = self._normals[bool(self._stiffness or not self._side) :] * moves.any(axis=1)
        if len(fixed) and basis.size:
            basis -= np.linalg.pinv(fixed) @ (fixed @ basis)
        return basis.T[np.linalg.norm(basis, axis=0) > 0.5]

    def _restricted(self, w: Array, basis: Array) -> tuple[Array, Array]:
        """At ``w + z @ basis``: the quadratics' gradients as maps of (1, z), and the forms."""
        n, size, move = self._n, len(basis) + 1, w - self._step.centre
        slopes, forms = np.empty((2, n, size)), np.zeros((4, size, size))
        points = np.vstack([w, basis])
        for index, (value, slope, hessian) in enumerate(self._quadratics):
            slopes[index] = np.transpose(
                [blas.dsymv(1.0, hessian, x, lower=True) for x in (move, *basis)]
            )
            slopes[index, :, 0] += slope
            form = forms[2 + index]
            form[1:] = basis @ slopes[index] / n
            form[0] = 2 * value + (slope + slopes[index, :, 0]) @ move / n, *form[1:, 0]
        forms[1] = points @ (points / self._mass).T / n
        forms[0, 0] = points @ self._loss / n
        forms[0] += forms[0].T.copy()
        gaps = points.mean(axis=1) - np.eye(size)[0] * self._targets[0]
        forms[0] += self._stiffness * np.outer(gaps, gaps)
        return slopes, forms

    def _lagrangian(self, w: Array, values: Array, excesses: tuple[float, ...]) -> float:
        value = values @ [1.0, *self._penalties]
        if self._step.dispersion < math.inf:
            value += (self.at.mu - self._penalties.mu) / 2 * excesses[0]
        if self._radius < math.inf:
            value += self._on_cone() * excesses[1]
        return float(value + self._linear[1:] @ self._gaps(w)[1:])

    def _bound(self, w: Array, gradient: Array, lagrangian: float) -> None:
        """The Lagrangian is at least as curved as its part from the dispersion."""
        if self.at.mu > self._least.mu or self._penalties.mu:
            move = np.maximum(-self._mass * gradient / self.at.mu, self._lower - w)
            gain = (gradient + self.at.mu / 2 * move / self._mass) @ move / self._n
            self.lower_bound = lagrangian + float(gain)

    def _change_side(self, w: Array, tolerance: float) -> bool:
        before, gap = self._side, float(w.mean() - self._targets[0])
        if self._room and self._side * self._linear[0] < 0:
            self._side = 0
        elif not self._side and abs(gap) > self._room + tolerance:
            self._side = int(np.sign(gap))
        return self._side != before

"""The diagonal of the dual function's Hessian."""

from __future__ import annotations

import numpy as np

from ..._common import Array
from ..moments import GramMoments
from ._cholesky import Solve
from ._dual_function import DualFunction, DualPoint
from ._lbfgs import Preconditioner, two_loops

#: The diagonal is worked out again once a multiplier has changed by this factor.
_STALE = 3.0
#: Its moments are, once this fraction of the rows have entered or left.
_STALE_ROWS = 0.2
_FLOOR = 1e-10  # a relative regularisation
_MIRRORED = 0.98  # the most that a group's mark is taken to correlate with its feature


class Diagonal:
    """For any set of rows. ``squares`` has their `Products.squares`, or nearly."""

    def __init__(self) -> None:
        self.squares, self._sizes = np.empty(0), np.empty(0)
        self._rows: Array | bool = False

    @staticmethod
    def _sizes_at(dual: DualFunction, point: DualPoint) -> Array:
        """The multipliers that the diagonal is inversely proportional to."""
        balls = (x.stiffness * x.radius + np.linalg.norm(point.y[x.rows]) for x in dual.balls)
        return np.array([point.mu, *balls])

    def is_stale(self, dual: DualFunction, point: DualPoint) -> bool:
        sizes = self._sizes_at(dual, point)
        if len(sizes) != len(self._sizes):
            return True
        return not np.all((self._sizes / _STALE < sizes) & (sizes < self._sizes * _STALE))

    def inverse(self, dual: DualFunction, point: DualPoint, slopes: Array) -> Array:
        """``slopes`` are those of `DualFunction`, with 0 for any rows that are left out."""
        step, term, rows = dual.step, dual.step.closed_form, slopes > 0
        diagonal, self._sizes = step.squared_lengths * slopes.mean(), self._sizes_at(dual, point)
        if term is not None and step.coefficients is not None and rows.any():
            if np.count_nonzero(rows != self._rows) > _STALE_ROWS * np.count_nonzero(rows):
                self._rows, self.squares = rows, term.products.squares(slopes)
            exact = _of_data(term.moment_map, step.coefficients, self.squares)
            diagonal[: len(exact)] = exact
        diagonal = (diagonal + _FLOOR * step.squared_lengths) / point.mu + dual.set_diagonal(point)
        return np.divide(1, diagonal, out=np.zeros(len(diagonal)), where=diagonal > 0)


class DiagonalHessian(Preconditioner):
    def __init__(self) -> None:
        super().__init__()
        self._diagonal = Diagonal()
        self._solve: Solve | None = None

    def forget(self) -> None:
        super().forget()
        self._solve = None

    def direction(self, dual: DualFunction, point: DualPoint, gradient: Array, slow: bool) -> Array:
        if self._solve is None or self._diagonal.is_stale(dual, point):
            inverse = self._diagonal.inverse(dual, point, dual.slopes(point))
            self._solve = _with_mirrors(dual, point, inverse, self._diagonal.squares)
        solve, size = self._solve, 1.0
        if self._secants:  # the usual scaling, to the latest curvature
            _, change, rho = self._secants[-1]
            size = rho * (change @ solve(change))
        return two_loops(self._secants, lambda vector: solve(vector) / size, gradient)


def _with_mirrors(dual: DualFunction, point: DualPoint, inverse: Array, gram: Array) -> Solve:
    """CRLR's pairs (j, k) and (k, j) move together, as far as each z follows its own feature."""
    term = dual.step.closed_form
    if term is None or term.moment_map.symmetric or np.ptp(term.pairs.shape) or not gram.size:
        return lambda vector: vector * inverse
    balance, p = term.moment_map, term.design.p
    gram = gram / gram[p, p]
    z, f = gram[:p, p], gram[p, :p]
    spreads = np.sqrt(np.maximum(z * (1 - z) * (gram[p, p + 1 : -1] - f * f), 1e-300))
    follows = ((gram.diagonal()[:p] - z * f) / spreads).clip(-_MIRRORED, _MIRRORED)
    (j, k), mirror = balance.indices, np.arange(len(inverse))
    places = balance.as_square(np.arange(balance.m)).astype(int)
    mirror[: balance.m] = np.where(balance.pairs[k, j], places[k, j], places[j, k])
    of_data = np.sqrt((1 - inverse * dual.set_diagonal(point)).clip(0))
    link = of_data * of_data[mirror] * (mirror != np.arange(len(mirror)))
    link[: balance.m] *= follows[j] * follows[k]
    own = inverse / (1 - link**2)
    other = np.sqrt(own * own[mirror]) * link
    return lambda vector: vector * own - vector[mirror] * other


def _of_data(moments: GramMoments, coefficients: Array, gram: Array) -> Array:
    """The data's part of the diagonal, from the moments of z and f up to their squares."""
    (p, q), m = moments.pairs.shape, moments.m
    j, k = np.full(len(coefficients), p), np.full(len(coefficients), q)
    (j[:m], k[:m]), j[m:] = moments.indices, np.arange(p)
    z_power, f_power = (p, j, p + 1 + j), (q, k, q + 1 + k)
    powers = ((1, 1), (1, 0), (0, 1), (0, 0))  # of z and f, in each of the four moments
    total = np.zeros(len(coefficients))
    for a, (za, fa) in enumerate(powers):
        for b, (zb, fb) in enumerate(powers):
            total += (
                coefficients[:, a] * coefficients[:, b] * gram[z_power[za + zb], f_power[fa + fb]]
            )
    return np.maximum(total, 0)

"""The diagonal of the dual function's Hessian."""

from __future__ import annotations

import numpy as np

from ...common import Array
from ._balance import Linearisation
from ._cholesky import Solve
from ._dual_function import DualFunction, DualPoint
from ._rung import Rung, two_loops

#: The diagonal is worked out again once mu has changed by this factor.
_STALE_MU = 3.0
#: Its moments are, once this fraction of the rows have entered or left.
_STALE_ROWS = 0.2
_FLOOR = 1e-10  # a relative regularisation
_MIRRORED = 0.98  # the most that a group's mark is taken to correlate with its feature


class Diagonal:
    """For any set of rows. ``squares`` has their `Products.squares`, or nearly."""

    def __init__(self) -> None:
        self.squares, self._mu = np.empty(0), 0.0
        self._rows: Array | bool = False

    def is_stale(self, point: DualPoint) -> bool:
        return not self._mu / _STALE_MU < point.mu < self._mu * _STALE_MU

    def inverse(self, dual: DualFunction, point: DualPoint, rows: Array) -> Array:
        line, self._mu = dual.linearisation, point.mu
        diagonal = _FLOOR * (line.coefficients**2).sum(axis=1)
        if rows.any():
            if np.count_nonzero(rows != self._rows) > _STALE_ROWS * np.count_nonzero(rows):
                masses = dual.step.counts.times(1.0 * rows)
                self._rows, self.squares = rows, dual.balance.products.squares(masses)
            diagonal += _of_data(line, self.squares)
        diagonal = diagonal / point.mu + dual.support_curvature(point)[0]
        return np.divide(1, diagonal, out=np.zeros(len(diagonal)), where=dual.free & (diagonal > 0))


class DiagonalRung(Rung):
    def __init__(self) -> None:
        super().__init__()
        self._diagonal = Diagonal()
        self._solve: Solve | None = None

    def forget(self) -> None:
        super().forget()
        self._solve = None

    def direction(
        self, dual: DualFunction, point: DualPoint, gradient: Array, rows: Array, slow: bool
    ) -> Array:
        if self._solve is None or self._diagonal.is_stale(point):
            inverse = self._diagonal.inverse(dual, point, dual.support(point))
            self._solve = _with_mirrors(dual, point, inverse, self._diagonal.squares)
        solve, size = self._solve, 1.0
        if self._secants:  # the usual scaling, to the latest curvature
            _, change, rho = self._secants[-1]
            size = rho * (change @ solve(change))
        return two_loops(self._secants, lambda vector: solve(vector) / size, gradient)


def _with_mirrors(dual: DualFunction, point: DualPoint, inverse: Array, gram: Array) -> Solve:
    """CRLR's pairs (j, k) and (k, j) move together, as far as each z follows its own feature."""
    balance, p = dual.balance, dual.balance.design.p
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
    own = inverse / (1 - link**2)
    other = np.sqrt(own * own[mirror]) * link
    return lambda vector: vector * own - vector[mirror] * other


def _of_data(linearisation: Linearisation, gram: Array) -> Array:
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

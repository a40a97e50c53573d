"""A weight step solved exactly along a few directions, which gives its next multipliers."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import brentq

from ..._common import Array

#: A multiplier changes by at most this factor at a time.
_TRUST = 300.0


class Factors(NamedTuple):
    """The multipliers of half the dispersion, and of half the residual's and drift's squares."""

    mu: float
    rho: float
    sigma: float


class Subspace:
    """``forms[i]`` gives a quadratic in z as ``x @ forms[i] @ x / 2``, with ``x = (1, *z)``.

    The first is the loss, with any penalty on the total. The others go with the `Factors`.
    The bounds are ``mean(w²) <= dispersion`` and ``‖r‖ + proximal * ‖d‖² <= radius``.
    """

    def __init__(self, forms: Array, dispersion: float, radius: float, proximal: float) -> None:
        self._forms, self._flat = forms, forms.reshape(len(forms), -1)
        self._dispersion, self._radius, self._proximal = dispersion, radius, proximal

    def _minimiser(self, at: Factors) -> Array:
        lagrangian = (np.array([1.0, *at]) @ self._flat).reshape(self._forms.shape[1:])
        x = np.ones(len(lagrangian))
        if len(x) > 1:
            x[1:] = lapack.dgesv(lagrangian[1:, 1:], -lagrangian[0, 1:])[2]
        return x

    def excesses(self, x: Array) -> tuple[float, float, float]:
        """Over the two bounds; and the residual's length."""
        _, dispersion, residual, drift = self._forms @ x @ x
        length = math.sqrt(max(residual, 0.0))
        return dispersion - self._dispersion, length + self._proximal * drift - self._radius, length

    def minimise(self, at: Factors, least: Factors) -> tuple[Factors, Array, bool]:
        """The new multipliers, x, and whether the multipliers were free to go as far as needed."""
        ratio = at.sigma / at.rho if at.rho else 0.0

        @cache
        def balanced(mu: float) -> tuple[Factors, bool]:
            if self._radius == math.inf:
                return Factors(mu, at.rho, at.sigma), True

            def excess(rho: float) -> float:
                return self.excesses(self._minimiser(Factors(mu, rho, ratio * rho)))[1]

            rho, reached = _root(excess, at.rho, least.rho)
            return Factors(mu, rho, ratio * rho), reached

        def excess(mu: float) -> float:
            return self.excesses(self._minimiser(balanced(mu)[0]))[0]

        mu, reached = _root(excess, at.mu, least.mu)
        found, also = balanced(mu)
        x = self._minimiser(found)
        if self._radius < math.inf:  # the cone's gradient weighs the drift by the residual's length
            found = Factors(mu, found.rho, 2 * self._proximal * found.rho * self.excesses(x)[2])
        return found, x, reached and also


def _root(excess: Callable[[float], float], start: float, least: float) -> tuple[float, bool]:
    """Where a falling function crosses 0, but at least ``least``; and whether it got there."""
    start = max(start, least)
    over = excess(start) > 0
    end = start * _TRUST if over else max(start / _TRUST, least)
    if not (excess(end) <= 0 if over else excess(end) > 0):
        return end, end == least
    return brentq(excess, start, end, xtol=1e-300, rtol=1e-12, disp=False), True

"""The weights' rule: from each row's gain, the weights that minimise the Lagrangian.

With a multiplier μ for each divergence d, the best weight of a row solves ``Σ μ d'(w) = gain``
and is then clipped to its bounds. For one sum of squares that is ``w = max(gain, 0) / μ``, and for
one entropy it is ``w ∝ exp(gain / μ)``. Each μ is as small as its divergence's bound allows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import wrightomega

from ..._common import EPS, Array
from ...errors import SolverFailure
from ..terms import Counts, Divergence

#: This stands for a multiplier of 0 wherever one is divided by.
_TINY = 1e-150
#: The logarithm of a weight is kept within this, so that sums of its powers do not overflow.
_LARGEST_EXPONENT = 300.0
#: Multipliers this large are running away, as they do for an infeasible step.
DIVERGED = 1e30
#: In the search for a multiplier, a change by this factor is too large to trust.
_STEEP = 1e3
_MOST_PROPOSALS = 100


@dataclass(frozen=True)
class Box:
    """``lower <= w <= upper``, and ``w[kept] >= minima``. The first two may be numbers."""

    lower: Any
    upper: Any
    kept: Array
    minima: Array

    @property
    def is_orthant(self) -> bool:
        return not isinstance(self.lower, np.ndarray)

    def clip(self, w: Array) -> Array:
        w.clip(self.lower, self.upper, out=w)
        w[self.kept] = np.maximum(w[self.kept], self.minima)
        return w

    def inside(self, w: Array) -> Array:
        """Marks the weights that are free to move."""
        free = w > self.lower if self.is_orthant else (w > self.lower) & (w < self.upper)
        free[self.kept] &= w[self.kept] > self.minima
        return free


@dataclass(frozen=True)
class Minimiser:
    """The minimiser w, the divergences' multipliers with their penalties, and the minimum."""

    w: Array
    multipliers: Array
    value: float


class WeightRule:
    """``mean(d(w))`` is at most ``budgets``, and is penalised by ``penalties``, for each d.

    The first divergence is always ``w² / (2 mass)``. Each has a curvature of about 1 at w = 1.
    """

    def __init__(
        self,
        divergences: list[Divergence],
        budgets: Array,
        penalties: Array,
        box: Box,
        counts: Counts,
    ) -> None:
        self.divergences, self.budgets, self.penalties = divergences, budgets, penalties
        self.box, self.counts = box, counts
        #: Whether the first divergence is the only one, and the weights have no caps or floors.
        self.plain = len(divergences) == 1 and box.is_orthant
        #: The relative error that is left in a bound.
        self.tolerance = 0.0
        self._bounded = np.flatnonzero(budgets < math.inf)[::-1].tolist()
        self._everywhere = np.array([1.0, *(np.min(x.weights) > 0 for x in divergences[1:])])
        self._last = np.where(budgets < math.inf, 1.0, 0.0)

    def curvature(self, found: Minimiser) -> float:
        """About how strongly convex the Lagrangian is in every weight."""
        return max(float(found.multipliers @ self._everywhere), _TINY)

    def minimise(self, gain: Array) -> Minimiser:
        """Of ``mean(−gain * w)`` plus the penalties, within the bounds."""
        if self.plain and (found := self._in_closed_form(gain)):
            return found
        multipliers = np.maximum(self._last, self.penalties)
        w, values = self._search(gain, multipliers, self._bounded)
        if np.isfinite(values).all():
            self._last = multipliers * (multipliers > self.penalties)
        value = float(multipliers @ values - gain @ w / len(w))
        value -= float((multipliers - self.penalties)[self._bounded] @ self.budgets[self._bounded])
        return Minimiser(w, multipliers.copy(), value)

    def _in_closed_form(self, gain: Array) -> Minimiser | None:
        """None if a row that must be kept would fall below its minimum."""
        w, penalty = self.counts.times(np.maximum(gain, 0)), self.penalties[0]
        squares = float(w @ (w if self.counts.values is None else gain)) / len(w)
        mu = max(penalty, math.sqrt(squares / (2 * self.budgets[0])), _TINY)
        self._last[0] = mu * (mu > penalty)
        if self.box.kept.size and (w[self.box.kept] < mu * self.box.minima).any():
            return None
        w *= 1 / mu
        return Minimiser(w, np.array([mu]), squares * (penalty / (2 * mu * mu) - 1 / mu))

    def _coefficients(self, multipliers: Array) -> tuple[Any, Any, Any]:
        """a, b and c, where the divergences' total gradient is ``a w + b log(w) − c``."""
        a = b = c = 0.0
        for multiplier, each in zip(multipliers, self.divergences):
            if multiplier and each.entropic:
                b = b + multiplier * each.weights
                c = c + multiplier * each.weights * np.log(each.centre)
            elif multiplier:
                a, c = a + multiplier * each.weights, c + multiplier * each.weights * each.centre
        return a, b, c

    def _weights(self, gain: Array, multipliers: Array) -> Array:
        a, b, c = self._coefficients(multipliers)
        if not np.any(b):
            return self.box.clip((gain + c) / np.maximum(a, _TINY))
        b = np.maximum(b, _TINY)
        if not np.any(a):
            exponent = ((gain + c) / b).clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT)
            return self.box.clip(np.exp(exponent))
        ratio = np.maximum(a, _TINY) / b
        return self.box.clip(wrightomega((gain + c) / b + np.log(ratio)) / ratio)

    def slopes(self, w: Array, multipliers: Array) -> Array:
        """The derivative of each weight in its gain, while the multipliers stay as they are."""
        a, b, _ = self._coefficients(multipliers)
        curvature = a + b / np.maximum(w, _TINY) if np.any(b) else a
        return self.box.inside(w) / np.maximum(curvature, _TINY)

    def binding(self, multipliers: Array) -> Array:
        """The positions of the divergences that are on their bounds."""
        return np.flatnonzero(multipliers > np.maximum(self.penalties, _TINY))

    def normals(self, w: Array, which: Any) -> Array:
        return np.array([self.divergences[at].gradient(np.maximum(w, _TINY)) for at in which])

    def _search(self, gain: Array, multipliers: Array, bounded: list[int]) -> tuple[Array, Array]:
        """Set the multipliers of the ``bounded`` divergences. Returns w and each one's mean.

        The first is found by Newton's method within a bracket, and the rest anew for each trial.
        """
        if not bounded:
            w = self._weights(gain, multipliers)
            needed = (multipliers > 0) | (self.budgets < math.inf)
            sums = [x.above_least(w) if used else 0.0 for x, used in zip(self.divergences, needed)]
            return w, np.array(sums) / len(w)
        at, rest = bounded[0], bounded[1:]
        least, budget = self.penalties[at], self.budgets[at]
        low, high = -math.inf, math.inf
        for _ in range(_MOST_PROPOSALS):
            w, values = self._search(gain, multipliers, rest)
            mu, ratio = multipliers[at], values[at] / budget
            low, high = (low, mu) if ratio < 1 else (mu, high)
            if abs(ratio - 1) <= self.tolerance or high == least or low >= high * (1 - EPS):
                break
            if low > DIVERGED:
                raise SolverFailure("DUAL", "weight step", "infeasible")
            # The logarithm of a divergence is nearly linear in that of its multiplier.
            change = np.log(ratio) * values[at] / self._sensitivity(w, multipliers, at, rest)
            multipliers[at] = _within(mu * np.exp(change / mu) if mu else change, low, high, least)
        return w, values

    def _sensitivity(self, w: Array, multipliers: Array, at: int, rest: list[int]) -> float:
        """How fast one divergence falls as its multiplier rises and the rest keep their bounds."""
        others = [each for each in self.binding(multipliers) if each in rest]
        normals = self.normals(w, [at, *others])
        gram = (normals * self.slopes(w, multipliers)) @ normals.T / len(w)
        if not (others and np.isfinite(gram).all()):
            return gram[0, 0]
        return gram[0, 0] - gram[0, 1:] @ np.linalg.lstsq(gram[1:, 1:], gram[0, 1:])[0]


def _within(proposal: float, low: float, high: float, least: float) -> float:
    """Newton's proposal if it is of use, and else another point of the bracket."""
    if high == math.inf:
        return proposal if low < proposal < _STEEP * max(low, 1.0) else 10 * max(low, 0.1)
    if max(low, least, high / _STEEP) < proposal < high:
        return proposal
    return least if low < least else max(math.sqrt(low * high), high / 10)

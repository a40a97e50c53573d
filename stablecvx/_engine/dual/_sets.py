"""The sets in which the rows ``v = K @ w + k`` must lie.

For multipliers y, a set gives the v that maximises ``y @ v − stiffness * ‖v − anchor‖² / 2`` over
it. That is the projection of ``anchor + y / stiffness``. Without the proximal term, the dual
function would have a kink wherever a constraint is slack. The term is small, and it vanishes once
the anchor is the answer.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq

from ..._common import EPS, Array

#: A ball's curvature is reckoned as if the residual had at least this fraction of its radius.
_LEAST_RESIDUAL = 1e-3


class SetCurvature(NamedTuple):
    """The derivative of v in y is ``diag(diagonal) + vectors.T @ middle @ vectors``."""

    diagonal: Any
    vectors: Array | None = None
    middle: Array | None = None


class Set:
    #: Whether it has the proximal term. An equality and a penalty need none.
    smoothed = True

    def __init__(self, rows: slice) -> None:
        self.rows, self.stiffness = rows, 1.0
        self.anchor: Any = 0.0

    @abstractmethod
    def project(self, point: Array) -> Array: ...

    @abstractmethod
    def curvature(self, y: Array) -> SetCurvature: ...

    def beyond(self, y: Array) -> Array:
        """The point whose projection is v."""
        return self.anchor + y / self.stiffness

    def support(self, y: Array) -> tuple[Array, float]:
        """v, and the maximum that it attains."""
        v = self.project(self.beyond(y))
        move = v - self.anchor
        return v, float(y @ v - self.stiffness / 2 * (move @ move))

    def normal(self, y: Array) -> Array:
        """The part of y that is the constraint's multiplier, and not the proximal term's."""
        point = self.beyond(y)
        return self.stiffness * (point - self.project(point))

    def multiplier(self, y: Array) -> Any:
        """Of the constraint, or of each of its entries."""
        return np.abs(self.normal(y)) if self.smoothed else y


class Zero(Set):
    """``v == 0``."""

    smoothed = False

    def project(self, point: Array) -> Array:
        return np.zeros(len(point))

    def support(self, y: Array) -> tuple[Array, float]:
        return np.zeros(len(y)), 0.0

    def curvature(self, y: Array) -> SetCurvature:
        return SetCurvature(0.0)


class Penalty(Set):
    """Any v, at the cost ``weight * ‖v‖²``."""

    smoothed = False

    def __init__(self, rows: slice, weight: float) -> None:
        super().__init__(rows)
        self.stiffness = 2 * weight

    def project(self, point: Array) -> Array:
        return point

    def curvature(self, y: Array) -> SetCurvature:
        return SetCurvature(1 / self.stiffness)


class Interval(Set):
    """``low <= v <= high``."""

    def __init__(self, rows: slice, low: float, high: float) -> None:
        super().__init__(rows)
        self.low, self.high = low, high

    def project(self, point: Array) -> Array:
        return point.clip(self.low, self.high)

    def curvature(self, y: Array) -> SetCurvature:
        point = self.beyond(y)
        return SetCurvature(((point > self.low) & (point < self.high)) / self.stiffness)


class NormBall(Set):
    """``‖r‖ + ‖d‖² <= radius``, where r is the first ``residuals`` of v and d is the drift.

    The norm's order is 2, or is infinite for a bound on each residual, which if it is ``signed``
    holds only from above. With a multiplier τ, the projection shrinks r to a norm s, and divides d
    by 1 + 2τ.
    """

    def __init__(
        self, rows: slice, residuals: int, radius: float, order: float, signed: bool
    ) -> None:
        super().__init__(rows)
        self.residuals, self.radius, self.order, self._signed = residuals, radius, order, signed

    def _sizes(self, residual: Array) -> Array:
        return np.maximum(residual, 0) if self._signed else np.abs(residual)

    def _solve(self, point: Array) -> tuple[float, float]:
        """s and τ."""
        residual, drift = point[: self.residuals], point[self.residuals :]
        squared, radius = float(drift @ drift), self.radius
        sizes = None if self.order == 2 else self._sizes(residual)
        norm = math.sqrt(residual @ residual) if sizes is None else float(sizes.max())

        def multiplier(s: float) -> float:
            return norm - s if sizes is None else float(np.maximum(sizes - s, 0).sum())

        def excess(s: float) -> float:
            return s + squared / (1 + 2 * multiplier(s)) ** 2 - radius

        if not radius < norm + squared < 1 / EPS**4:
            return norm, 0.0
        if excess(0.0) >= 0:  # the drift takes up the whole radius
            return 0.0, (math.sqrt(squared / radius) - 1) / 2
        s = min(norm, radius)
        if excess(s) > 0:
            low = max(radius - squared / (1 + 2 * multiplier(s)) ** 2, 0.0)
            if excess(low) < -EPS * radius:  # a small drift needs no search
                low = brentq(excess, low, s, xtol=EPS * radius, rtol=4 * EPS, disp=False)
            s = low
        return s, multiplier(s)

    def project(self, point: Array) -> Array:
        (s, tau), m = self._solve(point), self.residuals
        if not tau:
            return point
        v, low = point / (1 + 2 * tau), -math.inf if self._signed else -s
        v[:m] = point[:m] * (s and s / (s + tau)) if self.order == 2 else point[:m].clip(low, s)
        return v

    def multiplier(self, y: Array) -> Any:
        if self.order == 2:
            return self.stiffness * self._solve(self.beyond(y))[1]
        return super().multiplier(y)[: self.residuals]

    def curvature(self, y: Array) -> SetCurvature:
        point, m = self.beyond(y), self.residuals
        s, tau = self._solve(point)
        if not tau:
            return SetCurvature(1 / self.stiffness)
        # The two vectors are the direction in which s moves r, and the one in which τ moves d.
        diagonal, vectors = np.full(len(y), 1 / (1 + 2 * tau)), np.zeros((2, len(y)))
        vectors[1, m:] = 2 * point[m:] / (1 + 2 * tau) ** 2
        along_drift = float(vectors[1] @ vectors[1]) * (1 + 2 * tau)
        if self.order == 2:
            diagonal[:m] = across = max(s, _LEAST_RESIDUAL * self.radius) / (s + tau)
            vectors[0, :m], slope = point[:m] / (s + tau), 1.0
        else:
            on_bound, across = self._sizes(point[:m]) > s, 0.0
            diagonal[:m], slope = ~on_bound, max(int(on_bound.sum()), 1) ** -0.5
            vectors[0, :m] = np.sign(point[:m]) * on_bound * slope
        if not s:
            vectors[0], slope = 0.0, 0.0
        middle = np.array([[along_drift, -slope], [-slope, -1.0]]) / (slope**2 + along_drift)
        middle[0, 0] -= across
        return SetCurvature(diagonal / self.stiffness, vectors, middle / self.stiffness)

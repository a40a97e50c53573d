"""The dual function of the weight step.

With multipliers y on the linearisation's rows, row i of the data has the reduced cost
``g_i = loss_i + (rows' gradient)_i @ y``, and the Lagrangian's minimiser is
``w = mass * max(-g, 0) / mu``, where mu is as small as the dispersion bound allows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ...common import Array
from ._units import ScaledStep

#: The cone's curvature is reckoned as if the residual had at least this fraction of its radius.
_LEAST_RESIDUAL = 1e-3
_THIN = 5.0  # the least mu that is large


@dataclass
class DualPoint:
    """The negated dual function at y: convex, and to be minimised."""

    y: Array
    gain: Array  # -g
    w: Array
    mu: float
    value: float
    target: Array  # the rows' values that the constraints want at y
    t: float  # the multiplier of the balance cone


class DualFunction:
    """Everything is divided by the step's scale, so that tolerances are relative."""

    def __init__(self, step: ScaledStep) -> None:
        self.step, self.linearisation = step, step.linearisation
        self.balance = balance = step.balance
        self.n, limits = balance.n, step.limits
        self.ceiling = step.ceiling()
        self.ridge = 2 * limits.dispersion.penalty / step.scale
        self.dispersion = limits.dispersion.bound
        self.radius = math.sqrt(limits.balance.bound)
        self.cone = balance.m > 0 and 0 < self.radius < math.inf
        self.coupled = slice(0, balance.mean_row)  # the residual and the drift
        #: A proximal term around `anchor` smooths the dual when nothing else bounds mu below.
        self.proximal, self.anchor = 0.0, step.centre
        #: Outside the cone each row wants `wanted + compliance * y`.
        self.wanted = np.zeros(len(step.linearisation.offset))
        self.compliance = np.zeros(len(self.wanted))
        self.free = np.ones(len(self.wanted), dtype=bool)
        if not balance.m:
            self.free[self.coupled] = False
        elif not self.cone:
            if limits.balance.bound > 0:
                self.compliance[balance.residuals] = step.scale / (2 * limits.balance.penalty)
            self.compliance[balance.drifts] = step.scale / (2 * step.damping)
        if limits.mean.penalty:
            self.compliance[balance.mean_row] = step.scale / (2 * limits.mean.penalty)

    def base_gain(self) -> Array | float:
        """The gains at y = 0."""
        gain = 0.0 if self.step.loss is None else self.step.loss / -self.step.scale
        return gain + self.proximal * self.step.counts.over(self.anchor) if self.proximal else gain

    def at(self, y: Array) -> DualPoint:
        gain = self.linearisation.pull_back(-y)
        gain += self.base_gain()
        return self.evaluate(y, gain)

    def evaluate(self, y: Array, gain: Array) -> DualPoint:
        w, mu, inner = self._best_weights(gain)
        target = self.wanted + self.compliance * y
        support, t = float((self.wanted + target) @ y) / 2, 0.0
        if self.cone:
            on_residual, on_drift = y[self.balance.residuals], y[self.balance.drifts]
            length, squared = math.sqrt(on_residual @ on_residual), float(on_drift @ on_drift)
            t = max(length, math.sqrt(squared / self.radius) / 2)
            if t > 0:
                support += self.radius * t + squared / (4 * t)
                target[self.balance.drifts] = on_drift / (2 * t)
                target[self.balance.residuals] = (
                    on_residual / t * (self.radius - squared / (4 * t * t))
                )
        value = support - inner - float(y @ self.linearisation.offset)
        return DualPoint(y, gain, w, mu, value, target, t)

    def _best_weights(self, gain: Array) -> tuple[Array, float, float]:
        counts, w = self.step.counts, np.maximum(gain, 0)
        if counts.values is not None:
            w *= counts.mass
        least, total = self.ridge + self.proximal, float(w @ (w if counts.values is None else gain))
        budget = self.n * self.dispersion
        mu = max(least, math.sqrt(total / budget), 1e-150)
        rows, minima = self.step.kept, self.step.minima
        if not (rows.size and (w[rows] < mu * minima).any()):
            w *= 1 / mu
            return w, mu, total / self.n * (least / (2 * mu * mu) - 1 / mu)
        kept, mass = w[rows], counts.at(rows)
        for _ in range(5):
            held = (kept < mu * minima) / mass
            rest = max(total - held @ kept**2, 0.0)
            mu = max(least, math.sqrt(rest / (budget - held @ minima**2)), 1e-150)
        w *= 1 / mu
        w[rows] = np.maximum(w[rows], minima)
        return w, mu, float(least / 2 * (w @ counts.over(w)) - gain @ w) / self.n

    def support(self, point: DualPoint) -> Array:
        """The rows whose weights are free to move."""
        free, kept = point.gain > 0, self.step.kept
        free[kept] = point.w[kept] > self.step.minima
        return free

    def binds(self, point: DualPoint) -> bool:
        """Whether the dispersion bound, and not a penalty, sets mu."""
        return point.mu > self.ridge + self.proximal

    def is_thin(self, point: DualPoint) -> bool:
        """Whether the two bounds leave the weights little room."""
        return self.cone and point.mu > _THIN and self.binds(point)

    def support_curvature(self, point: DualPoint) -> tuple[Array, list[tuple[float, Array]]]:
        """The derivative of ``target`` in y: a diagonal, and terms ``c * outer(v, v)``."""
        diagonal = self.compliance.copy()
        if not (self.cone and point.t > 0):
            return diagonal, []
        residuals, drifts, t = self.balance.residuals, self.balance.drifts, point.t
        drift = point.target[drifts]
        squared = float(drift @ drift)
        stiffness = max(self.radius - squared, _LEAST_RESIDUAL * self.radius) / t
        diagonal[residuals], diagonal[drifts] = stiffness, 1 / (2 * t)
        radial, turning = np.zeros((2, len(diagonal)))
        radial[residuals] = point.y[residuals] / t
        turning[drifts] = drift
        # The function is homogeneous, so it has no curvature along y itself.
        terms = [(2 * squared / t - stiffness, radial)]
        terms += [(-0.5 / t, radial + turning), (0.5 / t, radial - turning)]
        return diagonal, terms

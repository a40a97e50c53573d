"""The dual function of the weight step.

With multipliers y on the rows ``K @ w + k``, row i of the data has the *gain*
``−cost[i] − (y @ K)[i]``. The weights' rule turns the gains into weights, and each set turns its
part of y into the values that it wants its rows to have. The gradient is the gap between the two.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..._common import SUM_ERROR, Array
from ._rule import Minimiser
from ._sets import NormBall, Set
from ._step import DualStep

#: A set's proximal term adds about this fraction to the Lagrangian's curvature in the weights.
_SMOOTHING = 1e-2
#: A multiplier of the dispersion above this says that the bounds leave the weights little room.
_LARGE_MU = 5.0


@dataclass
class DualPoint:
    """The negated dual function at y, which is convex and is to be minimised.

    ``mu`` is the Lagrangian's curvature in the weights, and ``target`` is what the sets want.
    """

    y: Array
    gain: Array
    weights: Minimiser
    mu: float
    value: float
    target: Array

    @property
    def w(self) -> Array:
        return self.weights.w

    @property
    def noise(self) -> float:
        """The rounding error in the value."""
        return SUM_ERROR / 10 * (abs(self.value) + self.mu + float(np.abs(self.y).max()))


class DualFunction:
    def __init__(self, step: DualStep) -> None:
        self.step, self.rule, self.sets, self.n = step, step.rule, step.sets, step.n
        self.balls = [each for each in step.sets if isinstance(each, NormBall)]
        #: The penalty on the squared weights, without the proximal term.
        self.ridge = float(step.rule.penalties[0])
        #: ``proximal * mean((w − anchor)² / mass) / 2`` keeps mu from 0 where no bound does.
        self.proximal, self.anchor = 0.0, step.centre
        self._lengths = {each: self._length_of(each) for each in step.sets if each.smoothed}
        self._ceiling = self.ceiling = step.ceiling()
        rows = step.rows_at_centre()
        for each in self._lengths:
            each.anchor = rows[each.rows]

    def _length_of(self, held: Set) -> float:
        """The most that the set's proximal term can add to the curvature, for a stiffness of 1."""
        lengths = self.step.squared_lengths[held.rows]
        together = isinstance(held, NormBall) and held.order == 2
        return float(lengths.sum() if together else lengths.max()) or 1.0

    def smooth(self, proximal: float, mu: float) -> None:
        """Set the proximal terms: on the weights, and for a curvature of about mu on the sets."""
        self.proximal, self.rule.penalties[0] = proximal, self.ridge + proximal
        self.ceiling = math.inf if proximal else self._ceiling
        for each, length in self._lengths.items():
            each.stiffness = _SMOOTHING * mu / length
            most = (
                float(self.step.squared_lengths[each.rows].sum())
                * 2
                * self.step.largest_dispersion()
            )
            self.ceiling += each.stiffness * most

    def base_gain(self) -> Array | float:
        """The gains at y = 0."""
        gain = 0.0 if (costs := self.step.costs()) is None else np.negative(costs, out=costs)
        return gain + self.proximal * self.step.counts.over(self.anchor) if self.proximal else gain

    def at(self, y: Array) -> DualPoint:
        gain = self.step.pull_back(-y)
        gain += self.base_gain()
        return self.evaluate(y, gain)

    def evaluate(self, y: Array, gain: Array) -> DualPoint:
        weights, target = self.rule.minimise(gain), np.empty(len(y))
        value = -weights.value - float(y @ self.step.offset)
        for each in self.sets:
            target[each.rows], support = each.support(y[each.rows])
            value += support
        return DualPoint(y, gain, weights, self.rule.curvature(weights), value, target)

    def slopes(self, point: DualPoint) -> Array:
        """The derivative of each weight in its gain, times mu."""
        return self.rule.slopes(point.w, point.weights.multipliers / point.mu)

    def has_little_room(self, point: DualPoint) -> bool:
        """Whether balance and dispersion conflict, which makes the function nearly flat along y."""
        binds = point.mu > self.rule.penalties.sum()
        return bool(self.balls) and point.mu > _LARGE_MU and binds

    def set_diagonal(self, point: DualPoint) -> Array:
        """The diagonal part of the derivative of ``target`` in y."""
        diagonal = np.empty(len(point.y))
        for each in self.sets:
            diagonal[each.rows] = each.curvature(point.y[each.rows]).diagonal
        return diagonal

    def multipliers(self, point: DualPoint) -> Array:
        """y without the part that is due to the sets' proximal terms."""
        y = point.y.copy()
        for each in self._lengths:
            y[each.rows] = each.normal(y[each.rows])
        return y

    def bias(self, point: DualPoint) -> float:
        """About how much the sets' proximal terms change a row's gain."""
        moves = {each: point.target[each.rows] - each.anchor for each in self._lengths}
        return sum(x.stiffness * math.sqrt(self._lengths[x] * (v @ v)) for x, v in moves.items())

    def move_anchors(self, point: DualPoint) -> None:
        self.anchor = point.w
        for each in self._lengths:
            each.anchor = point.target[each.rows]

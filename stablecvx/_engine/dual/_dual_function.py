"""The dual function of the weight step, which `_shape` states.

With multipliers y on the rows ``K @ w + k``, the Lagrangian is a sum of one term for each weight
and one for each set, so it can be minimised in closed form.

- Weight i has the *gain* ``−cost[i] − (y @ K)[i]``, and the `WeightRule` turns gains into weights.
  Under a sum of squares with the multiplier mu, it gives ``w = max(gain, 0) / mu``.
- Each set turns its part of y into a *target*, which is the value that it wants its rows to have.

We minimise the negated dual. Its gradient in y is the target less the rows' actual values, so it is
0 when the constraints hold.

The function has a kink wherever a multiplier is 0. Small *proximal terms* smooth those kinks. Each
is a squared distance from an *anchor*, and so has no effect once the anchor is the answer. They are
inside one step, and have nothing to do with the step's own proximal weight κ.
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
#: If mu is above this, loosening the dispersion bound would gain much, so the bounds nearly
#: conflict and leave the weights little room.
_LARGE_MU = 5.0


@dataclass
class DualPoint:
    """The negated dual function at y. It is convex, and is to be minimised.

    ``mu`` is the Lagrangian's curvature in the weights, which the divergences' multipliers give it.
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
        #: The step's own penalty on the squared weights.
        self.ridge = float(step.rule.penalties[0])
        #: The term ``proximal * mean((w − anchor)² / mass) / 2`` keeps mu above 0 if no bound does.
        #: The mass of a weight is 1, unless the rows have counts.
        self.proximal = 0.0
        self.anchor = step.centre
        #: No optimum is above this, so by weak duality a higher dual value proves infeasibility.
        self.ceiling = self._ceiling_of_step = step.ceiling()
        #: For each set that has a proximal term: the most curvature that a stiffness of 1 adds.
        self._curvatures = {each: self._curvature_from(each) for each in step.sets if each.smoothed}
        rows = step.rows_at_centre()
        for each in self._curvatures:
            each.anchor = rows[each.rows]

    def _curvature_from(self, smoothed: Set) -> float:
        lengths = self.step.squared_lengths[smoothed.rows]
        rows_act_together = isinstance(smoothed, NormBall) and smoothed.order == 2
        return float(lengths.sum() if rows_act_together else lengths.max()) or 1.0

    def smooth(self, proximal: float, mu: float) -> None:
        """Set the proximal term on the weights, and make those on the sets small beside mu."""
        self.proximal = proximal
        self.rule.penalties[0] = self.ridge + proximal
        self.ceiling = math.inf if proximal else self._ceiling_of_step
        for each, curvature in self._curvatures.items():
            each.stiffness = _SMOOTHING * mu / curvature
            # The term raises the optimum by at most its largest value. By Cauchy and Schwarz, the
            # rows' squared move is at most their squared length times that of the weights' move.
            squared_length = float(self.step.squared_lengths[each.rows].sum())
            self.ceiling += each.stiffness * (squared_length * 2 * self.step.largest_dispersion())

    def base_gain(self) -> Array | float:
        """The gains at y = 0."""
        costs = self.step.costs()
        gain = 0.0 if costs is None else np.negative(costs, out=costs)
        if self.proximal:
            return gain + self.proximal * self.step.counts.over(self.anchor)
        return gain

    def at(self, y: Array) -> DualPoint:
        gain = self.step.pull_back(-y)
        gain += self.base_gain()
        return self.evaluate(y, gain)

    def evaluate(self, y: Array, gain: Array) -> DualPoint:
        """The same, if the gains at y are known. They are what takes a pass over the data."""
        weights = self.rule.minimise(gain)
        target = np.empty(len(y))
        value = -weights.value - float(y @ self.step.offset)
        for each in self.sets:
            target[each.rows], support = each.support(y[each.rows])
            value += support
        return DualPoint(y, gain, weights, self.rule.curvature(weights), value, target)

    def slopes(self, point: DualPoint) -> Array:
        """The derivative of each weight in its gain, times mu."""
        return self.rule.slopes(point.w, point.weights.multipliers / point.mu)

    def has_little_room(self, point: DualPoint) -> bool:
        """Whether the bounds nearly conflict.

        The multipliers then dwarf the costs. So scaling all of y leaves the weights almost as they
        are, and hardly changes the value.
        """
        dispersion_binds = point.mu > self.rule.penalties.sum()
        return bool(self.balls) and point.mu > _LARGE_MU and dispersion_binds

    def set_diagonal(self, point: DualPoint) -> Array:
        """The diagonal part of the derivative of ``target`` in y."""
        diagonal = np.empty(len(point.y))
        for each in self.sets:
            diagonal[each.rows] = each.curvature(point.y[each.rows]).diagonal
        return diagonal

    def multipliers(self, point: DualPoint) -> Array:
        """y without the part that is due to the sets' proximal terms."""
        y = point.y.copy()
        for each in self._curvatures:
            y[each.rows] = each.normal(y[each.rows])
        return y

    def smoothing_error(self, point: DualPoint) -> float:
        """About how much the sets' proximal terms change a weight's gain."""
        error = 0.0
        for each, curvature in self._curvatures.items():
            move = point.target[each.rows] - each.anchor
            error += each.stiffness * math.sqrt(curvature * (move @ move))
        return error

    def move_anchors(self, point: DualPoint) -> None:
        self.anchor = point.w
        for each in self._curvatures:
            each.anchor = point.target[each.rows]

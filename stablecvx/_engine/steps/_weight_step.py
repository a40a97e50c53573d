"""The weight step: the convex problem in W that stands for a form near a point.

Each non-convex bound ``‖R(W)‖² <= λ`` becomes ``‖R̃(W)‖ + κ ‖drift(W)‖² <= √λ``. R̃ is R linearised,
the drift is linear and 0 at the centre, and κ is the *proximal weight*.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._common import SAMPLED_ROWS, Array
from ..form import Form, Limit, Multipliers, Point
from ..terms import Balance, Linearisation, LinearTerm, Term, highest_minima

#: The least damping, relative to the objective, and the least ‖R‖ that it is reckoned for.
_LEAST_DAMPING = 1e-3
#: The most, likewise. A residual of tiny scale has a huge multiplier, which would freeze the rest.
_MOST_DAMPING = 3.0
#: A step's objective is taken to be at least this fraction of a typical row's loss.
_LEAST_SCALE = 1e-3


@dataclass(frozen=True, eq=False)
class WeightStep:
    """The numbers that define one step. ``moments`` are where each non-convex term is linearised.

    Under a penalty or a bound of 0 there is no cone to hold the drift. Its squared norm then
    joins the objective, times the limit's ``damping``. The rows ``kept`` stay above ``minima``.
    """

    form: Form
    centre: Array
    loss: Term | None
    moments: dict[str, Array]
    own_moments: dict[str, Array]  # those of the centre
    scale: float
    proximal: float
    damping: dict[str, float]
    directions: dict[str, Array]
    kept: Array
    minima: Array

    @classmethod
    def around(
        cls,
        form: Form,
        point: Point,
        moments: dict[str, Array] | None = None,
        proximal: float = 1.0,
        least_damping: float = _LEAST_DAMPING,
    ) -> WeightStep:
        loss, scale = point.loss, form.scale(point)
        if isinstance(loss, LinearTerm):  # the weights may have found rows with next to no loss
            typical = np.sort(np.abs(loss.losses[:: form.n // SAMPLED_ROWS + 1]))
            scale = max(scale, _LEAST_SCALE * form.total * float(typical[len(typical) // 2]))
        own = {limit.name: point.moments(term) for limit, term in form.non_convex}
        moments = moments or own
        damping, directions = {}, {}
        for limit, term in form.non_convex:
            name, usual = limit.name, scale / term.natural_size
            if limit.equality:
                damping[name] = least_damping * usual
                if isinstance(multipliers := point.multipliers.get(name), np.ndarray):
                    directions[name], size = multipliers, float(np.linalg.norm(multipliers))
                    damping[name] = max(damping[name], min(size, _MOST_DAMPING * usual))
            elif limit.penalty:
                size = max(math.sqrt(term.value(moments[name])), _LEAST_DAMPING * term.natural_size)
                damping[name] = 2 * limit.penalty * size
        held = [term.kept_rows(point.W) for _, term in form.non_convex]
        kept, minima = held.pop() if held else (np.empty(0, dtype=int), np.empty(0))
        for rows, least in held:
            kept, minima = highest_minima(np.r_[kept, rows], np.r_[minima, least])
        numbers = scale, proximal, damping, directions
        return cls(form, point.W, loss, moments, own, *numbers, kept, minima)

    def linearise(self, limit: Limit, proximal: float = 1.0) -> Linearisation:
        """Of a non-convex limit, with its squared drift multiplied by ``proximal``."""
        assert isinstance(limit.term, Balance)
        w = self.centre if self.form.unit == 1 else self.centre / self.form.unit
        at, direction = self.moments[limit.name], self.directions.get(limit.name)
        return limit.term.linearise(at, w, proximal, direction)

    @property
    def lower(self) -> Any:
        """The least value of each weight."""
        lower = self.form.box[0]
        if self.kept.size:
            lower = np.full(self.form.n, lower)
            lower[self.kept] = np.maximum(lower[self.kept], self.minima)
        return lower


@dataclass(frozen=True)
class StepSolution:
    """A step's minimiser. A limit that holds each residual apart has a multiplier for each."""

    x: Array
    multipliers: Multipliers = field(default_factory=dict)
    moments: dict[Term, Array] = field(default_factory=dict)  # of x, if the solver has them anyway
    lower_bound: float = -math.inf  # on the optimum, by weak duality

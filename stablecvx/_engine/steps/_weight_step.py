"""The weight step: the convex problem in w that stands for a form near a point.

Each non-convex bound ``‖R(w)‖² <= λ`` becomes ``‖R̃(w)‖ + κ ‖drift(w)‖² <= √λ``. R̃ is R linearised.
The *drift* is linear in w and is 0 at the point, and its squared norm is about the error of R̃. So
the *proximal weight* κ sets how cautious the step is.

Under a penalty or a bound of 0, there is no such inequality to hold the drift. Its squared norm
then joins the objective, with a factor that is called the *damping*.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._common import SAMPLED_ROWS, Array
from ..form import Form, Limit, Multipliers, Point
from ..terms import Balance, Linearisation, LinearTerm, Term, highest_minima

#: The least damping, relative to the objective. Under a penalty the damping is in proportion to
#: ‖R‖, which is then taken to be at least this fraction of its natural size.
_LEAST_DAMPING = 1e-3
#: The greatest damping, relative to the objective. One tiny entry of R can have a huge multiplier,
#: and a damping in proportion to that would keep all the weights from moving.
_MOST_DAMPING = 3.0
#: The weights may have found rows with next to no loss. So a step's objective is taken to be at
#: least this fraction of what typical rows would give.
_LEAST_SCALE = 1e-3


class WeightStep:
    """The numbers that define one step, whichever solver takes it.

    Each non-convex term is linearised at the point's own moments, or at a ``guess`` of the
    answer's.
    """

    def __init__(
        self,
        form: Form,
        point: Point,
        guess: dict[str, Array] | None = None,
        proximal: float = 1.0,
        least_damping: float = _LEAST_DAMPING,
    ) -> None:
        self.form, self.centre, self.loss, self.proximal = form, point.w, point.loss, proximal
        #: The objective's order of magnitude.
        self.scale = form.objective(point).scale
        if isinstance(self.loss, LinearTerm):
            sample = np.sort(np.abs(self.loss.losses[:: form.n // SAMPLED_ROWS + 1]))
            self.scale = max(self.scale, _LEAST_SCALE * form.n * float(sample[len(sample) // 2]))
        #: By each limit's name: the centre's moments, and those at which it is linearised.
        self.own_moments = {limit.name: point.moments(term) for limit, term in form.non_convex}
        self.moments = guess or self.own_moments
        self.damping: dict[str, float] = {}
        #: The linearisation's error is estimated along R. Under a bound of 0, R vanishes, so its
        #: multipliers give the direction instead.
        self._directions: dict[str, Array] = {}
        #: The rows that must keep some weight, so that no group is emptied, and their minima.
        self.kept, self.minima = np.empty(0, dtype=int), np.empty(0)
        for limit, term in form.non_convex:
            if limit.equality:
                self._damp_equality(limit, point.multipliers.get(limit.name), least_damping)
            elif limit.penalty:
                norm = math.sqrt(term.value(self.moments[limit.name]))
                self.damping[limit.name] = (
                    2 * limit.penalty * max(norm, _LEAST_DAMPING * term.natural_size)
                )
            if term.divides:  # by the weight of a group, which must not reach 0
                rows, minima = term.kept_rows(point.w)
                self.kept, self.minima = highest_minima(
                    np.append(self.kept, rows), np.append(self.minima, minima)
                )

    def _damp_equality(self, limit: Limit, multipliers: Any, least_damping: float) -> None:
        usual, size = self.scale / limit.natural_size, 0.0
        if isinstance(multipliers, np.ndarray):
            self._directions[limit.name], size = multipliers, float(np.linalg.norm(multipliers))
        self.damping[limit.name] = max(least_damping * usual, min(size, _MOST_DAMPING * usual))

    def linearise(self, limit: Limit, proximal: float = 1.0) -> Linearisation:
        """Of a non-convex limit. DUAL has κ applied here, and a stated step applies it itself."""
        assert isinstance(limit.term, Balance)
        moments, direction = self.moments[limit.name], self._directions.get(limit.name)
        return limit.term.linearise(moments, self.centre, proximal, direction)

    @property
    def lower(self) -> Any:
        """The least value of each weight, as a number or a vector."""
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
    #: The terms' moments at x, if the solver has them anyway.
    moments: dict[Term, Array] = field(default_factory=dict)
    #: On the optimum, by weak duality.
    lower_bound: float = -math.inf

"""A point that a method visits, and what has been worked out there."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._common import Array
from ..losses import Metric
from ..terms import Term

#: By a constraint's name, the rate at which loosening it lowers the objective.
Multipliers = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Point:
    """The weights w, which average 1, and θ, which is all the other variables in one vector."""

    w: Array
    #: It is empty until there has been a β-step or a warm start.
    theta: Array = field(default_factory=lambda: np.empty(0))
    #: The loss at this θ, as a function of w.
    loss: Term | None = None
    #: Those of the steps that led here.
    multipliers: Multipliers = field(default_factory=dict)
    #: The loss's curvature in θ, from the last β-step.
    metric: Metric | None = None
    #: What is known so far about each term. Its moments take a pass over the data.
    known_moments: dict[Term, Array] = field(default_factory=dict)
    known_values: dict[Term, float] = field(default_factory=dict)
    #: Each form's objective here. A copy with another θ starts without them.
    objectives: dict[Any, Any] = field(default_factory=dict, init=False)

    def moments(self, term: Term) -> Array:
        if term not in self.known_moments:
            self.known_moments[term] = term.moments(self.w)
        return self.known_moments[term]

    def value(self, term: Term) -> float:
        if term not in self.known_values:
            self.known_values[term] = term.value(self.moments(term))
        return self.known_values[term]

    def moved_to(self, w: Array) -> Point:
        """The point with other weights, and the same θ."""
        return Point(w, self.theta, self.loss, self.multipliers, self.metric)

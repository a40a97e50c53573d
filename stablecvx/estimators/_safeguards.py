"""Two conditions that a default fit must meet: its mean prediction, and each column's variance.

Slack in the dispersion bound goes to dropping the rows that fit worst. With skewed errors those lie
on one side, which biases every prediction. They may also be all the rows that have a rare flag.
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from .._common import Array
from ..programs import CRLRProgram, DWRProgram
from ._link import linked
from ._solve import Fit, ProgramSolver
from ._warnings import RELATIVE_SHIFT, Baseline

#: The mean prediction may move by this many standard deviations of y, or by less for a rare class.
MOST_SHIFT = 0.1


class Safeguards:
    """For fits of one program, on its own rows. For CRLR, a prediction is a probability."""

    def __init__(self, solver: ProgramSolver, baseline: Baseline) -> None:
        self._solver, self._program, self.baseline = solver, solver.program, baseline
        self._mean = mean = self._average(self._program.y)
        self.spread = math.sqrt(self._average((self._program.y - mean) ** 2))
        self._allowed = MOST_SHIFT * self.spread
        if isinstance(self._program, CRLRProgram):
            self._allowed = min(self._allowed, RELATIVE_SHIFT * min(mean, 1 - mean))
        #: Without the link, a regression's mean prediction is not known, and so cannot be kept.
        self.knows_mean = isinstance(self._program, CRLRProgram) or not self._program.lacks_link()

    def accepts(self, fit: Fit, margin: float = 0.0) -> bool:
        """Whether the fit breaks neither condition by more than a ``margin``."""
        return self.keeps_mean(fit, margin) and not self.baseline.crushes(fit.W, margin)

    def keeps_mean(self, fit: Fit, margin: float = 0.0) -> bool:
        is_checked = self.spread and self.knows_mean
        return not is_checked or self.shift(fit) <= (1 + margin) * self._allowed

    def shift(self, fit: Fit) -> float:
        """How far the mean prediction is from the unweighted fit's."""
        return abs(self._mean_prediction(fit) - self._unweighted_mean)

    def scores(self, fit: Fit) -> Array:
        return self._program.X @ fit.beta + fit.intercept

    @cached_property
    def unweighted(self) -> Fit:
        return self._solver.fit_for(self._solver.uniform_weights)

    @cached_property
    def _unweighted_mean(self) -> float:
        """Under the papers' losses, a free intercept makes it the mean of y."""
        if self._program.fit_intercept and type(self._program) in (DWRProgram, CRLRProgram):
            return self._mean
        return self._mean_prediction(self.unweighted)

    def _mean_prediction(self, fit: Fit) -> float:
        return self._average(linked(self._program.inverse_link, self.scores(fit)))

    def _average(self, values: Array) -> float:
        return float(np.average(values, weights=self._program.sample_weight))

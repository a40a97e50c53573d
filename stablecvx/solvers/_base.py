"""What the loop asks of a solver."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from ..programs._steps import BetaStep, StepSolution, WeightStep

WEIGHT_STEP, BETA_STEP = "weight step", "beta step"


class StepSolver(ABC):
    """Solves the steps of one fit, and may keep warm starts between them.

    Failure is a ``SolverFailure``. A solution is only a claim: the loop checks it.
    """

    def __init__(self, name: str, accuracy: float, options: Mapping[str, Any]) -> None:
        self.name, self.accuracy, self.options = name, accuracy, dict(options)
        self.compile_time = 0.0
        #: Whether the underlying solver reported full success on its last problem.
        self.claimed = True

    @abstractmethod
    def weights(self, step: WeightStep, precision: float = 0.0) -> StepSolution:
        """``precision`` is an error in w that the caller can bear; 0 asks for full accuracy."""

    @abstractmethod
    def beta(self, step: BetaStep) -> StepSolution: ...

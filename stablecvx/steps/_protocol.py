"""What the loop asks of a solver."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

from ._problem import StepProblem
from ._split import Point, Split
from ._weight_step import StepSolution, WeightStep
from ._work import Work


class Solver:
    """Serves one fit, and may keep compiled problems and warm starts between its steps.

    Failure is a ``SolverFailure``. An answer is only a claim: the loop checks it.
    """

    #: Whether it needs the matrix of pairs by rows.
    lifts = False

    def __init__(self, name: str, accuracy: float, options: Mapping[str, Any]) -> None:
        self.name, self.accuracy, self.options = name, accuracy, dict(options)
        self.compile_time, self.work = 0.0, Work()
        #: Whether the underlying solver reported full success on its last problem.
        self.claimed = True
        #: Whether it has solved any step yet.
        self.succeeded = False


class StepSolver(Solver, ABC):
    """Solves the convex steps."""

    @staticmethod
    def objection(split: Split, weights: bool) -> str | None:
        """Why it cannot take the split's weight step, or else its β-step; None if it can try."""
        return None

    def reset(self) -> None:
        """Forget any warm starts, so that the next steps do not depend on the earlier ones."""

    @abstractmethod
    def weights(self, step: WeightStep, precision: float = 0.0) -> StepSolution:
        """``precision`` is a relative error in W that the caller can bear; 0 asks for the least."""

    @abstractmethod
    def coefficients(self, split: Split, point: Point, precision: float = 0.0) -> Point:
        """The point with the best θ for its weights, up to a relative error of ``precision``."""

    @abstractmethod
    def solve(self, problem: StepProblem) -> None:
        """Solve a stated step, and write its status, values and dual values."""


class WholeSolver(Solver, ABC):
    """Solves the whole split without convex steps, from a feasible point."""

    def check(self, split: Split) -> None:
        """Raise ``ValueError`` for a split that this method cannot take."""

    @abstractmethod
    def iterates(self, split: Split, start: Point) -> Iterator[Point]:
        """A point for each round, until the method can do no more."""

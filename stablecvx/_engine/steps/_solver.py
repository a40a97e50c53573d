"""What the loop asks of a solver, and the record of the work that a solver has done."""

from __future__ import annotations

import json
import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..form import Form, Point
from ._problem import StepProblem
from ._weight_step import StepSolution, WeightStep

#: The columns that `Work.row` fills.
WORK_COLUMNS = (
    *("steps", "iterations", "qps_per_step", "retries"),
    *("primal_residual", "dual_residual", "settings"),
)


@dataclass
class Work:
    """The residuals are the largest that the solver reported, in its own scaling.

    ``settings`` are the last that it was given for a weight step, or failing that for any other.
    """

    steps: int = 0
    compile_time: float = 0.0
    iterations: int = 0
    qps: int = 0
    retries: int = 0
    #: The package's help: Newton steps in β after a generic solver, and corrections of W.
    newton_steps: int = 0
    corrections: int = 0
    primal_residual: float = math.nan
    dual_residual: float = math.nan
    settings: dict[str, Any] = field(default_factory=dict)

    def count_iteration(self) -> None:
        self.iterations += 1

    def count_newton_step(self) -> None:
        self.newton_steps += 1

    def count_correction(self) -> None:
        self.corrections += 1

    def report(self, primal: float, dual: float) -> None:
        self.primal_residual = _larger(self.primal_residual, primal)
        self.dual_residual = _larger(self.dual_residual, dual)

    def row(self) -> dict[str, Any]:
        values = {
            **vars(self),
            "qps_per_step": self.qps / self.steps if self.qps else math.nan,
            "settings": json.dumps(self.settings, sort_keys=True, default=repr),
        }
        return {name: values[name] for name in WORK_COLUMNS}


def _larger(first: float, second: float) -> float:
    return first if math.isnan(second) or first > second else float(second)


class Solver:
    """Serves one fit, and may keep compiled problems and warm starts between its steps.

    Failure is a ``SolverFailure``. An answer is only a claim: the loop checks it.
    """

    #: Whether it needs the matrix of pairs by rows.
    lifts = False

    def __init__(self, name: str, accuracy: float, options: Mapping[str, Any]) -> None:
        self.name, self.accuracy, self.options, self.work = name, accuracy, dict(options), Work()
        #: Whether the underlying solver reported full success on its last problem.
        self.claimed = True
        #: Whether it has solved any step yet.
        self.succeeded = False


class StepSolver(Solver):
    """Solves the convex steps."""

    @staticmethod
    def objection(form: Form, weights: bool) -> str | None:
        """Why it cannot take the form's weight step, or else its β-step; None if it can try."""
        return None

    def reset(self) -> None:
        """Forget any warm starts, so that the next steps do not depend on the earlier ones."""

    @abstractmethod
    def weights(self, step: WeightStep, precision: float = 0.0) -> StepSolution:
        """``precision`` is a relative error in W that the caller can bear; 0 asks for the least."""

    @abstractmethod
    def coefficients(self, form: Form, point: Point, precision: float = 0.0) -> Point:
        """The point with the best θ for its weights, up to a relative error of ``precision``."""

    @abstractmethod
    def solve(self, problem: StepProblem) -> None:
        """Solve a stated step, and write its status, values and dual values."""


class WholeSolver(Solver):
    """Solves the whole form without convex steps, from a feasible point."""

    def check(self, form: Form) -> None:
        """Raise ``ValueError`` for a form that this method cannot take."""

    @abstractmethod
    def iterates(self, form: Form, start: Point, whole: Any) -> Iterator[Point]:
        """A point for each round, until it can do no more. ``whole`` is a `WholeProgram`."""

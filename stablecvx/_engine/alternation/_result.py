"""What `alternate` returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import pandas as pd

from ..._common import Array
from ..certificate import Certificate
from ..form import Form, Point
from ..steps import BetaProblem, WeightProblem


@dataclass(frozen=True)
class AlternationResult:
    """What `alternate` found. The variables' values and the dual values are on the problem too.

    Attributes
    ----------
    objective : float
        The problem's objective at the answer.
    certificate : Certificate
        The checks of the answer against the problem's own expressions.
    history : DataFrame
        For each round: the objective, each constraint's value, the residual, the times, and
        what the solvers did.
    duals : dict
        Each constraint's dual value, under its label or else ``"constraint0"``, ... by position.
    solver : str
        The solver of the weight step, and after a ``+`` that of the other step if it differs.
    restarts : DataFrame or None
        For each start: the objective, its gap and distance from the best, and the value of each
        variable but the weights, under that variable's name.
    fallbacks : dict
        For each step that ``"auto"`` gave to Clarabel, the expression that DUAL could not take.
    rounds : int
        The rounds that led to the answer from its start.
    claimed : bool
        Whether the solvers themselves reported success. The certificate does not rely on that.
    """

    objective: float
    certificate: Certificate
    history: pd.DataFrame
    duals: dict[str, Any]
    solver: str
    restarts: pd.DataFrame | None
    fallbacks: dict[str, str]
    rounds: int
    claimed: bool
    _form: Form = field(repr=False)
    _point: Point = field(repr=False)

    def value(self, variable: cp.Variable) -> Array:
        """A ``variable``'s value in this answer, whatever has been solved since."""
        for known, value in zip(*self._form.inputs(self._point)):
            if known is variable:
                return value
        raise ValueError(f"{variable} is not a variable of the problem that was solved.")

    @property
    def determined(self) -> bool:
        """Whether the weighted rows are known to determine every coefficient."""
        return self._point.model is not None and self._point.model.determined

    def weight_step(self) -> cp.Problem:
        """The convex problem in the weights, built around the answer."""
        return WeightProblem.around(self._form, self._point)

    def beta_step(self) -> cp.Problem:
        """The convex problem in the other variables, with the answer's weights fixed."""
        return BetaProblem(self._form, self._point.W)

"""What the convex steps share as CVXPY problems."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from ..autodiff import describe_problem
from ..boundary import (
    Node,
    QuietProblem,
    SolverStats,
    cvxpy_settings,
    set_value,
    write_answer,
    write_dual,
    write_failure,
)
from ..form import Form, Gauge

#: CVXPY's memory for compiling parameters can grow with their size times the problem's. So with
#: more entries than this they are compiled as constants, anew for each solve.
_MOST_PARAMETERS = 10_000


@dataclass(frozen=True, eq=False)
class Cone:
    """``‖vector‖ + ‖drift‖² <= radius``. Its multiplier times ``rate`` is the dual value."""

    vector: Node
    radius: Node
    drift: Node | None = None
    rate: float = 1.0


@dataclass
class Equilibration:
    """An objective or a constraint is multiplied by c if each parameter is by c to its power."""

    parameters: list[tuple[cp.Parameter, float]] = field(default_factory=list)
    factor: float = 1.0  # the c that brings it to the size that solvers expect


class StepProblem(QuietProblem):
    """A convex step. Its parameters change from round to round, so it is stated only once.

    Attributes
    ----------
    named : dict of cvxpy.Constraint
        All its constraints, by name.
    bounds : dict of cvxpy.Constraint
        Those that stand for the program's constraints.
    """

    kind = "step"
    #: The size of the objective that solvers work best with.
    magnitude: float = 1.0
    #: The form that it is a step of, and the objective's order of magnitude.
    form: Form
    scale: float
    #: The parameters' values as they were set, to tell whether a user has changed them.
    loaded: list[tuple[cp.Parameter, Any]]

    def __init__(
        self,
        objective: Node,
        named: Mapping[str, cp.Constraint],
        cones: Mapping[str, Cone] | None = None,
        equilibrations: Mapping[str | None, Equilibration] | None = None,
        names: Mapping[int, str] | None = None,
    ) -> None:
        super().__init__(cp.Minimize(objective), list(named.values()))
        self.named, self.cones, self._names = dict(named), dict(cones or {}), names
        #: By constraint name; the objective's is under None.
        self.equilibrations = dict(equilibrations or {})
        #: The matrices that the last solver was given.
        self.data: Any = None

    @property
    def bounds(self) -> dict[str, cp.Constraint]:
        return self.named

    @cached_property
    def compiles_once(self) -> bool:
        return sum(x.size for x in self.parameters()) <= _MOST_PARAMETERS and self.is_dpp()

    def get_problem_data(
        self,
        solver: Any,
        gp: bool = False,
        enforce_dpp: bool = False,
        ignore_dpp: bool = False,
        *arguments: Any,
        **options: Any,
    ) -> Any:
        ignore_dpp = ignore_dpp or not (enforce_dpp or self.compiles_once)
        found = super().get_problem_data(solver, gp, enforce_dpp, ignore_dpp, *arguments, **options)
        self.data = found[0]
        return found

    @contextmanager
    def equilibrated(self) -> Iterator[None]:
        """Within this, the parameters are rescaled so that a solver sees numbers of order 1.

        The solution is the same. Afterwards the value and the dual values are in the step's units.
        """
        saved = []
        for scaling in self.equilibrations.values():
            for parameter, power in scaling.parameters:
                saved.append((parameter, parameter.value))
                parameter.value = parameter.value * scaling.factor**power
        try:
            yield
        finally:
            for parameter, value in reversed(saved):
                set_value(parameter, value)
        if self.status in cvxpy_settings.SOLUTION_PRESENT:
            for name, constraint in self.named.items():
                factor = self._factor(name) / self._factor(None)
                for dual in constraint.dual_variables:
                    set_value(dual, None if dual.value is None else dual.value * factor)
            self.record(self.status, {}, self.solver_stats)

    def violation(self) -> float:
        """The largest relative violation of its constraints, at its variables' values."""
        variables, worst = self.variables(), 0.0
        values = [np.asarray(variable.value) for variable in variables]
        for name, constraint in self.named.items():
            gauge = Gauge(constraint, variables)
            gauge.size = self._size_of(name, gauge.sides(values))
            worst = max(worst, gauge.excess(values))
        return worst

    def _size_of(self, name: str, sides: list[Any]) -> Any:
        """The program's own constraints are measured as a certificate would measure them."""
        form, limit = self.form, self.form.limit(name)
        if limit is not None and limit.equality:
            return limit.natural_size
        if limit is None and name in form.constraints:
            return np.min(form.gauge(name, form.uniform()).size)
        return max(np.abs(side).max() for side in sides) or 1.0

    @property
    def edited(self) -> bool:
        return not all(np.array_equal(parameter.value, value) for parameter, value in self.loaded)

    @property
    def has_duals(self) -> bool:
        values = (dual.value for each in self.constraints for dual in each.dual_variables)
        return all(value is not None and not np.isnan(value).any() for value in values)

    @property
    def objective_factor(self) -> float:
        """The objective that a solver sees is the step's times this."""
        return self._factor(None)

    def _factor(self, name: str | None) -> float:
        return self.equilibrations[name].factor if name in self.equilibrations else 1.0

    def record(self, status: str, duals: Mapping[str, Any], statistics: SolverStats) -> None:
        """Take the variables' present values as an answer that was found by other means."""
        write_answer(self, status, statistics)
        for name, dual in duals.items():
            write_dual(self.named[name], dual)
        self.raw_result = None

    def record_failure(self, status: str, statistics: SolverStats) -> None:
        """``status`` is that of a `SolverFailure`, which may be in words of its own."""
        if status == self.status and self.raw_result is not None:
            return  # CVXPY has already written this solve's status
        if status not in cvxpy_settings.INF_OR_UNB:
            status = cp.USER_LIMIT if "limit" in status else cp.SOLVER_ERROR
        write_failure(self, status, statistics)

    def __str__(self) -> str:
        return describe_problem(self.objective, self.named, self._names)

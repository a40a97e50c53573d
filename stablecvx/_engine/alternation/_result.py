"""What `alternate` returns, and the choice of the run that it describes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from ..._common import Array, Summary
from ..certificate import Certificate
from ..form import FEASIBILITY, Form, Joined, Point, ReadableProblem, unused_name
from ..steps import BetaProblem, WeightProblem
from ._descent import MAX_ITER
from ._runs import Job, Run
from ._summary import summary_of


@dataclass(frozen=True, repr=False)
class AlternationResult:
    """What `alternate` found. The variables' values and the dual values are on the problem too.

    Attributes
    ----------
    problem : cvxpy.Problem
        The problem, with any parameters fixed at the values that they had. It prints as a formula.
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

    problem: ReadableProblem
    objective: float
    certificate: Certificate
    history: pd.DataFrame
    duals: dict[str, Any]
    solver: str
    restarts: pd.DataFrame | None
    fallbacks: dict[str, str]
    rounds: int
    claimed: bool
    _form: Form
    _point: Point
    #: Set if the problem that the engine solved has other variables than the user's.
    _joined: Joined | None = None

    def __repr__(self) -> str:
        return f"{self.problem}\n\nObjective: {self.objective:.6g}. {self.certificate}"

    def value(self, variable: cp.Variable) -> Array:
        """A ``variable``'s value in this answer, whatever has been solved since."""
        values = values_of(self)
        if getattr(variable, "id", None) not in values:
            raise ValueError(f"{variable} is not a variable of the problem that was solved.")
        return values[variable.id]

    @property
    def weights(self) -> Array:
        """The value of the weights."""
        return self.value(self._joined.W if self._joined else self._form.space.W)

    @property
    def coefficients(self) -> pd.Series:
        """Each entry, by a name such as ``beta[0]``, of the variables that are shorter than W."""
        entries: dict[str, float] = {}
        for variable in self.problem.variables():
            if variable.size < len(self.weights):
                for at, value in np.ndenumerate(self.value(variable)):
                    entries[unused_name(f"{variable.name()}{list(at) or ''}", entries)] = value
        return pd.Series(entries, dtype=float)

    def summary(self) -> Summary:
        """The variables, and each constraint's value, slack and dual, as text, HTML or LaTeX."""
        return summary_of(self)

    @property
    def determined(self) -> bool:
        """Whether the weighted rows are known to determine every coefficient."""
        return self._point.metric is not None and self._point.metric.determined

    def weight_step(self) -> cp.Problem:
        """The convex problem in the weights, built around the answer."""
        return WeightProblem.around(self._form, self._point)

    def beta_step(self) -> cp.Problem:
        """The convex problem in the other variables, with the answer's weights fixed."""
        return BetaProblem(self._form, self._point.w)


def values_of(result: AlternationResult) -> dict[int, Array]:
    """Each variable's value, by its id."""
    values = result._form.values_by_id(result._point)
    return result._joined.to_user(values) if result._joined else values


def as_given(result: AlternationResult, joined: Joined) -> AlternationResult:
    """The result for the user's own problem and variables."""
    return replace(result, problem=ReadableProblem.as_it_stands(joined.given), _joined=joined)


def result_of(job: Job, runs: list[Run]) -> AlternationResult:
    """The best run, with its figures as the problem states them."""
    best, solvers = _best_of(job.form, runs), job.solvers
    outcome, certificate = best.outcome, best.verdict.certificate
    if certificate.max_violation <= FEASIBILITY and not certificate.converged:
        certificate = replace(certificate, stop_reason=outcome.reason)
    restarts = _restart_table(job.form, runs, best) if job.settings.n_restarts else None
    sign = -1.0 if isinstance(job.whole.problem.objective, cp.Maximize) else 1.0
    for table in (best.history, restarts):
        if table is not None and sign < 0:
            table["objective"] *= sign
    return AlternationResult(
        problem=ReadableProblem.as_it_stands(job.whole.problem),
        objective=sign * (best.verdict.objective + job.form.constant),
        certificate=certificate,
        history=best.history,
        duals=best.verdict.duals,
        solver=solvers.name,
        restarts=restarts,
        fallbacks=dict(solvers.fallbacks),
        rounds=max(outcome.rounds, len(best.history)),
        claimed=outcome.reason != MAX_ITER and not outcome.failure and solvers.claimed,
        _form=job.form,
        _point=outcome.point,
    )


def _best_of(form: Form, runs: list[Run]) -> Run:
    """The lowest run that is feasible. A certified one wins a tie."""
    feasible = [run for run in runs if run.verdict.certificate.max_violation <= FEASIBILITY] or runs
    lowest = min(feasible, key=lambda run: run.verdict.objective)
    tie = lowest.verdict.objective + form.rounding_error(lowest.outcome.point)
    tied = [run for run in feasible if run.verdict.objective <= tie]
    return min([lowest, *tied], key=lambda run: not run.verdict.certificate.converged)


def _restart_table(form: Form, runs: list[Run], best: Run) -> pd.DataFrame:
    """A row for each run. Each variable but the weights has a column, under its own name."""
    least, block, rows = best.verdict.objective, form.coefficients, []
    for outcome, verdict, history, _ in runs:
        difference = (outcome.point.theta - best.outcome.point.theta)[block.n_intercepts :]
        row: dict[str, Any] = {
            "objective": verdict.objective + form.constant,
            "gap": (verdict.objective - least) / abs(least) if least else 0.0,
            "coef_distance": float(np.linalg.norm(difference)),
            "kkt_residual": verdict.residual,
            "n_iter": len(history),
        }
        for variable, value in zip(block.variables, form.values(outcome.point)[1:]):
            row[unused_name(variable.name(), row)] = value if variable.shape else value.item()
        rows.append(row)
    return pd.DataFrame(rows).rename_axis("start")

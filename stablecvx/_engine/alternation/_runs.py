"""The ways from a feasible start to a solution: joint with restarts, or two-stage."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from ...errors import SolverFailure
from ..autodiff import flatten
from ..certificate import Stage, Verdict
from ..form import FEASIBILITY, NEARLY_FEASIBLE, Form, Point, unused_name
from ..kkt import Stationarity, project
from ..solvers import Solvers
from ..steps import WholeProblem, WholeSolver
from ..terms import LinearTerm
from ._anderson import Anderson
from ._contradiction import refuse_contradictions
from ._history import History
from ._loop import INFEASIBLE_ANSWER, PlainRounds, Rounds, descend
from ._monitor import CONVERGED, STALLED, Descent
from ._settings import Settings

#: A lone β-step that stops short of ``tol`` is resumed, up to this many times in all.
_BETA_STEPS = 12
#: An objective's scale is far off if its optimum's is below this fraction of it.
_FAR_OFF = 1e-2
#: A convex problem whose scales were far off is solved again, up to this many times in all.
_CONVEX_SOLVES = 3


@dataclass(frozen=True)
class Run:
    descent: Descent
    verdict: Verdict
    history: pd.DataFrame


@dataclass(frozen=True)
class Job:
    """What every run needs. ``certify`` takes the variables' values, and a first stage if any."""

    form: Form
    solvers: Solvers
    settings: Settings
    history: History
    certify: Callable[..., Verdict]

    def verdict(self, point: Point, stage: Stage | None = None) -> Verdict:
        values = {variable.id: value for variable, value in zip(*self.form.inputs(point))}
        return self.certify(values, stage=stage)

    def run(self, descent: Descent, verdict: Verdict) -> Run:
        return Run(descent, verdict, self.history.take(self.form, verdict.state))


def joint(job: Job, start: Point) -> list[Run]:
    """Alternate from feasible weights, and again from as many random ones as there are restarts."""
    form, runs = job.form, [_run(job, start)]
    random = check_random_state(job.settings.random_state)
    for _ in range(job.settings.n_restarts):
        # The feasible weights that are best for a random loss lie all over the boundary.
        size = form.scale(runs[0].descent.point) / form.total
        tilted = Point(start.W, loss=LinearTerm(random.exponential(size, form.n)))
        try:
            moved = PlainRounds(form, job.solvers, 1.0).weight_step(tilted)
        except SolverFailure:
            moved = start
        runs.append(_run(job, replace(moved, theta=None, loss=None)))
    return runs


def _run(job: Job, start: Point) -> Run:
    (plain, point), settings = _first_beta_step(job, start), job.settings
    verdicts: list[Verdict] = []

    def watch(point: Point, residual: float) -> None:
        job.history.record(plain.form, point, residual)

    def judge(point: Point) -> Stationarity:
        verdicts[:] = [job.verdict(point)]
        return verdicts[0].state

    rounds: Rounds = Anderson(plain, point) if settings.accelerate else plain
    if job.solvers.whole is not None:
        rounds = _WholeRounds(plain.form, job.solvers.whole, point)
    descent = descend(rounds, point, settings.tol, settings.max_iter - 1, watch, judge)
    return job.run(descent, verdicts[0])


def _first_beta_step(job: Job, start: Point) -> tuple[PlainRounds, Point]:
    """Far from the origin, the step is taken again with the scales at its answer."""
    block = job.form.coefficients
    needs_scales = block is not None and block.needs_scales
    plain = PlainRounds(job.form.around_data(start.W) if needs_scales else job.form, job.solvers)
    point = plain.beta_step(start)
    if needs_scales and (near := job.form.around(point)).scales.sizes.is_far:
        with suppress(SolverFailure):  # there is a feasible point already, which must not be lost
            return (closer := PlainRounds(near, job.solvers)), closer.beta_step(point)
    return plain, point


class _WholeRounds(Rounds):
    """The points of a method that does not alternate, which are judged like any others."""

    def __init__(self, form: Form, method: WholeSolver, start: Point) -> None:
        self.form, self.solver, self._points = form, method, method.iterates(form, start)

    def take(self, point: Point, precision: float) -> Point | None:
        if (found := next(self._points, None)) is None:
            return None
        projected = project(self.form, found, count=self.solver.work.count_correction)
        block = self.form.coefficients
        if projected is None or (block and not block.excess(found.theta) <= NEARLY_FEASIBLE):
            raise SolverFailure(self.solver.name, "whole program", INFEASIBLE_ANSWER)
        return projected


def as_one(form: Form, solvers: Solvers) -> Point:
    """The solver's answer to a convex problem. It is solved again if its scale was far off."""
    form = form.around_data(form.uniform().W)
    values = [(sample[0], flatten(sample[1:])) for sample in form.scales.samples]
    points = [form.with_theta(Point(W), theta) if theta.size else Point(W) for W, theta in values]
    scale = float(np.median([form.scale(point) for point in points]))
    for _ in range(_CONVEX_SOLVES):
        problem = WholeProblem(form, scale)
        try:
            solvers.weights.solve(problem)
        except SolverFailure:
            refuse_contradictions(form, form.constraints)
            raise
        point = problem.answer()
        near = form.around(point)
        was_right = near.convex_scale(point) > _FAR_OFF * scale
        if was_right and near.scales.sizes.is_far == form.scales.sizes.is_far:
            break
        form, scale = near, near.convex_scale(point)
    return point


def convex(job: Job) -> list[Run]:
    """Solve both blocks together, which leaves nothing to alternate."""
    point = as_one(job.form, job.solvers)
    verdict = job.verdict(point)
    job.history.record(job.form, point, verdict.state.residual)
    return [job.run(Descent(point, verdict.state, STALLED, 1), verdict)]


def fixed_weights(job: Job, first: Descent, stage: Stage) -> list[Run]:
    """Keep the weights of the first stage, and take one β-step."""
    plain, point = _first_beta_step(job, first.point)
    verdict = job.verdict(point, stage)
    for _ in range(_BETA_STEPS - 1 if job.form.coefficients else 0):
        if verdict.state.residual <= max(job.settings.tol, 2 * first.state.residual):
            break
        point = plain.beta_step(point)
        verdict = job.verdict(point, stage)
    job.history.record(job.form, point, verdict.state.residual)
    reason = STALLED if first.reason == CONVERGED else first.reason
    return [job.run(replace(first, point=point, state=verdict.state, reason=reason), verdict)]


def best_of(form: Form, runs: list[Run]) -> Run:
    """The lowest run that is feasible. A certified one wins a tie."""
    feasible = [x for x in runs if x.verdict.certificate.max_violation <= FEASIBILITY] or runs
    lowest = min(feasible, key=lambda run: run.descent.state.objective)
    tie = lowest.descent.state.objective + form.noise(lowest.descent.point)
    tied = [run for run in feasible if run.descent.state.objective <= tie]
    return min([lowest, *tied], key=lambda run: not run.verdict.certificate.converged)


def restart_table(form: Form, runs: list[Run], best: Run) -> pd.DataFrame:
    """A row for each run. Each variable but the weights has a column, under its own name."""
    least, block, rows = best.descent.state.objective, form.coefficients, []
    for run in runs:
        point, objective, distance = run.descent.point, run.descent.state.objective, 0.0
        if block is not None and point.theta is not None:
            distance = float(
                np.linalg.norm((point.theta - best.descent.point.theta)[block.n_intercepts :])
            )
        row: dict[str, Any] = {
            "objective": objective + form.constant,
            "gap": (objective - least) / abs(least) if least else 0.0,
            "coef_distance": distance,
            "kkt_residual": run.descent.state.residual,
            "n_iter": len(run.history),
        }
        variables, values = form.inputs(point)
        for variable, value in zip(variables[1:], values[1:]):
            row[unused_name(variable.name(), row)] = value if variable.shape else value.item()
        rows.append(row)
    return pd.DataFrame(rows).rename_axis("start")

"""The ways from a feasible start to an answer: jointly with restarts, in two stages, or as one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from ..._common import Array
from ...errors import SolverFailure
from ..boundary import Node
from ..certificate import FirstStage, Verdict, certify
from ..form import Form, Point, Reader
from ..solvers import Solvers, WholeProgram
from ..steps import WholeProblem
from ..terms import LinearTerm
from ._anderson import Anderson
from ._contradictions import refuse_contradictions
from ._descent import CONVERGED, STALLED, Descent, Outcome, Rounds
from ._history import History, Stopwatch
from ._rounds import PlainRounds, WholeRounds
from ._settings import Settings

#: A lone β-step that stops short of ``tol`` is resumed, up to this many times in all.
_BETA_STEPS = 12
#: An objective's scale was far off if that at the optimum is below this fraction of it.
_FAR_OFF = 1e-2
#: A convex problem whose scales were far off is solved again, up to this many times in all.
_CONVEX_SOLVES = 3

#: From a round's number, each variable's value by its id, and the KKT residual: whether to stop.
StopAt = Callable[[int, Mapping[int, Array], float], bool]


class Run(NamedTuple):
    outcome: Outcome
    verdict: Verdict
    history: pd.DataFrame
    was_stopped: bool = False


@dataclass(frozen=True)
class Job:
    """One solve of one problem. Each method that gives a `Run` is a way to finish it."""

    whole: WholeProgram
    form: Form
    reader: Reader
    solvers: Solvers
    settings: Settings
    #: Expressions for the history and the certificate to list, whether they are bounded or not.
    terms: Mapping[str, Node]
    stopwatch: Stopwatch
    stop_at: StopAt | None

    def joint(self, start: Point) -> list[Run]:
        """Alternate from feasible weights, and again from random ones for each restart."""
        form, runs = self.form, [self._alternate(start)]
        random = check_random_state(self.settings.random_state)
        for _ in range(self.settings.n_restarts):
            if runs[-1].was_stopped:
                break
            # The feasible weights that are best for a random loss lie all over the boundary.
            mean_loss = form.objective(runs[0].outcome.point).scale / form.n
            tilted = Point(start.w, loss=LinearTerm(random.exponential(mean_loss, form.n)))
            try:
                moved = PlainRounds(form, self.solvers, proximal=1.0).weight_step(tilted)
            except SolverFailure:
                moved = start
            runs.append(self._alternate(replace(moved, theta=np.empty(0), loss=None)))
        return runs

    def _alternate(self, start: Point) -> Run:
        descent = self._descent_from(start)
        history = History(descent.form, self.solvers, self.terms, self.stopwatch)
        for number, residual in enumerate(descent, 1):
            history.record(descent.point, residual)
            if was_stopped := self._is_told_to_stop(number, descent.point, residual):
                break
        outcome = descent.outcome()
        assert isinstance(outcome.state, Verdict)
        return Run(outcome, outcome.state, history.table(outcome.state), was_stopped)

    def _is_told_to_stop(self, number: int, point: Point, residual: float) -> bool:
        if self.stop_at is None:
            return False
        is_told = self.stop_at(number, self.form.values_by_id(point), residual)
        self.stopwatch.restart()  # the caller's time is not the next round's
        return is_told

    def _descent_from(self, start: Point) -> Descent:
        """The first β-step counts as the first round."""
        plain, point = self._first_beta_step(start)
        rounds: Rounds = Anderson(plain, point) if self.settings.accelerate else plain
        if self.solvers.whole is not None:
            rounds = WholeRounds(plain.form, self.solvers.whole, point, self.whole)
        return Descent(rounds, point, self.settings.tol, self.settings.max_iter - 1, self._certify)

    def _first_beta_step(self, start: Point) -> tuple[PlainRounds, Point]:
        """The rounds that are to follow, and the point after the step.

        A conic β-step is scaled by the typical sizes of the unknowns. If the data are far from the
        origin, those are known only roughly before the step. So it is then taken again.
        """
        needs_scales = self.form.coefficients.needs_scales
        plain = PlainRounds(
            self.form.around_data(start.w) if needs_scales else self.form, self.solvers
        )
        point = plain.beta_step(start)
        if needs_scales and (near := self.form.around(point)).scales.sizes.is_far:
            closer = PlainRounds(near, self.solvers)
            # There is a feasible point already, which a failure must not lose.
            with suppress(SolverFailure):
                return closer, closer.beta_step(point)
        return plain, point

    def with_fixed_weights(self, first: Outcome, stage: FirstStage) -> Run:
        """Keep the weights of the first stage, and solve for θ."""
        plain, point = self._first_beta_step(first.point)
        verdict = self._certify(point, stage)
        # If the weights have missed the tolerance, no β-step can bring the residual below theirs.
        tol, of_weights = self.settings.tol, first.state.residual
        goal = tol if of_weights <= tol else 2 * of_weights
        for _ in range(_BETA_STEPS - 1 if self.form.coefficients.size else 0):
            if verdict.residual <= goal:
                break
            point = plain.beta_step(point)
            verdict = self._certify(point, stage)
        # The reason is shown only if the point is not certified, and then it has not converged.
        reason = STALLED if first.reason == CONVERGED else first.reason
        return self._of_one_round(replace(first, point=point, reason=reason), verdict)

    def convex(self) -> Run:
        """Solve both blocks together, which leaves nothing to alternate."""
        point = self.solve_as_one()
        return self._of_one_round(Outcome(point, reason=STALLED), self._certify(point))

    def solve_as_one(self) -> Point:
        """The solver's answer to a convex problem. It is solved again if its scale was far off."""
        form = self.form.around_data(self.form.counts.uniform())
        scale = float(
            np.median([form.objective(form.point_at(x)).scale for x in form.scales.samples])
        )
        for _ in range(_CONVEX_SOLVES):
            problem = WholeProblem(form, scale)
            try:
                self.solvers.weights.solve(problem)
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

    def _certify(self, point: Point, stage: FirstStage | None = None) -> Verdict:
        values = self.form.values_by_id(point)
        return certify(
            self.whole.problem, self.reader, values, self.settings.tol, self.terms, stage
        )

    def _of_one_round(self, outcome: Outcome, verdict: Verdict) -> Run:
        history = History(self.form, self.solvers, self.terms, self.stopwatch)
        history.record(outcome.point, verdict.residual)
        self._is_told_to_stop(1, outcome.point, verdict.residual)  # there is nothing left to stop
        return Run(outcome, verdict, history.table(verdict))

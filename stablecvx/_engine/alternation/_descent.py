"""The loop: take rounds from a feasible point, until there is a reason to stop."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from ...errors import SolverFailure
from ..certificate import SADDLE
from ..form import Form, Point
from ..kkt import Stationarity
from ..steps import Solver, StepSolver
from ._monitor import Judge, Monitor

CONVERGED = "the KKT residual is within tol"
MAX_ITER = "max_iter was reached"
STALLED = "the solver found no lower point"
STOPPED = "it was stopped early"


class Rounds(Protocol):
    """A way to go from one feasible point to the next."""

    form: Form
    solver: Solver

    def take(self, point: Point, precision: float) -> Point | None:
        """The next feasible point, or None if there is no better one."""


@dataclass(frozen=True)
class Outcome:
    """Where a descent ended, and why. ``failure`` is set if a solver failed."""

    point: Point
    state: Stationarity = Stationarity(math.inf)
    reason: str = STOPPED
    rounds: int = 0
    failure: SolverFailure | None = None


class Descent:
    """Its ``point`` is the start, and then moves with each round.

    Iterating over it gives each point's KKT residual, and the caller may stop at any point. That
    residual is a cheap estimate. Once it is within ``tol``, any ``judge`` gives the costly verdict,
    and only that can end the descent as converged. A saddle's residual is infinite.
    """

    def __init__(
        self, rounds: Rounds, start: Point, tol: float, max_iter: int, judge: Judge | None = None
    ) -> None:
        self.form, self.point = rounds.form, start
        self._rounds, self._tol, self._max_iter = rounds, tol, max_iter
        self._monitor = Monitor(rounds.form, start, tol, judge)
        self._reason = STOPPED
        self._failure: SolverFailure | None = None

    def __iter__(self) -> Iterator[float]:
        reason = None
        while reason is None:
            self._monitor.measure(self.point)
            yield self._monitor.state.residual
            reason = self._advance()
        self._reason = reason

    def _advance(self) -> str | None:
        """Move to the next point, or give the reason why there is none."""
        monitor, solver = self._monitor, self._rounds.solver
        # A method for the whole program keeps its own iterate, and decides when it has stalled.
        alternates = isinstance(solver, StepSolver)
        has_time = monitor.rounds < self._max_iter
        if (lower := monitor.state.lower_point) is not None:
            if not (alternates and has_time):
                return SADDLE
            # The certificate has its own terms, so only the values are taken from its point.
            self.point = self.form.with_theta(self.point.moved_to(lower.w), lower.theta)
            return None
        if alternates and monitor.has_stalled:
            return STALLED
        if monitor.state.residual <= self._tol:
            return CONVERGED
        if not has_time:
            return MAX_ITER
        try:
            better = self._rounds.take(self.point, monitor.precision())
        except SolverFailure as failure:
            if solver.options and not solver.succeeded:
                raise  # with the user's options, it cannot solve any step
            self._failure = failure
            return str(failure)
        if better is None:
            return STALLED
        self.point = better
        return None

    def outcome(self) -> Outcome:
        state, rounds = self._monitor.verdict(self.point), self._monitor.rounds
        if state.residual <= self._tol:
            return Outcome(self.point, state, CONVERGED, rounds)
        return Outcome(self.point, state, self._reason, rounds, self._failure)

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
    """Iterating over it gives the start, and then the point after each round.

    The caller may stop at any of those. If there is a ``judge``, a point counts as converged only
    by its verdict.
    """

    def __init__(
        self, rounds: Rounds, start: Point, tol: float, max_iter: int, judge: Judge | None = None
    ) -> None:
        self._rounds, self._point, self._tol, self._max_iter = rounds, start, tol, max_iter
        self._monitor = Monitor(rounds.form, start, tol, judge)
        self._reason = STOPPED
        self._failure: SolverFailure | None = None

    @property
    def residual(self) -> float:
        """That of the last point."""
        return self._monitor.state.residual

    def __iter__(self) -> Iterator[Point]:
        reason = None
        while reason is None:
            self._monitor.measure(self._point)
            yield self._point
            reason = self._advance()
        self._reason = reason

    def _advance(self) -> str | None:
        """Move to the next point, or give the reason why there is none."""
        monitor, solver = self._monitor, self._rounds.solver
        # A method for the whole program keeps its own iterate, and decides when it has stalled.
        alternates = isinstance(solver, StepSolver)
        has_time = monitor.rounds < self._max_iter
        if (lower := monitor.state.lower) is not None:
            if not (alternates and has_time):
                return SADDLE
            # The certificate has its own terms, so only the values are taken from its point.
            self._point = self._rounds.form.with_theta(self._point.moved_to(lower.w), lower.theta)
            return None
        if alternates and monitor.has_stalled:
            return STALLED
        if self.residual <= self._tol:
            return CONVERGED
        if not has_time:
            return MAX_ITER
        try:
            better = self._rounds.take(self._point, monitor.precision())
        except SolverFailure as failure:
            if solver.options and not solver.succeeded:
                raise  # with the user's options, it cannot solve any step
            self._failure = failure
            return str(failure)
        if better is None:
            return STALLED
        self._point = better
        return None

    def outcome(self) -> Outcome:
        state, rounds = self._monitor.verdict(self._point), self._monitor.rounds
        if state.residual <= self._tol:
            return Outcome(self._point, state, CONVERGED, rounds)
        return Outcome(self._point, state, self._reason, rounds, self._failure)

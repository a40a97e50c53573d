"""The engine: from a problem to its feasible start, its runs and its result."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import cvxpy as cp
import numpy as np

from ..._common import SUM_ERROR, Array, dense, showing_progress
from ...errors import InfeasibleBoundsError, SolverFailure, UnsupportedError
from ..autodiff import flatten, quote
from ..boundary import Node
from ..certificate import check
from ..form import Form, Limit, Point, Reader, unused_name
from ..kkt import project
from ..moments import row_threads
from ..solvers import Solvers, WholeProgram
from ..terms import Dispersion
from ._contradictions import refuse_contradictions, refuse_contradictions_in_weights
from ._frontier import ROUGH, Aim, Found, Frontier
from ._history import Stopwatch
from ._result import AlternationResult, result_of
from ._rounds import PlainRounds
from ._runs import Job, Run, StopAt
from ._settings import Settings


@dataclass(frozen=True)
class Start:
    """Values in the user's units, by the id of their variable. Any of them may be missing."""

    values: Mapping[int, Any] = field(default_factory=dict)
    #: If the weights are far from feasible: whether to search from them, or from uniform weights.
    guides_search: bool = False

    def weights(self, form: Form) -> Point | None:
        W = self.values.get(form.space.W.id)
        return None if W is None else Point(form.space.from_user(W))

    def theta(self, form: Form) -> Array:
        """It is empty unless it is complete, and is known to meet its constraints."""
        block = form.coefficients
        values = [self.values.get(variable.id) for variable in block.variables]
        if block.others or any(value is None for value in values):
            return np.empty(0)
        theta = flatten(map(dense, values)).astype(float)
        # Coefficients that were on a ball may be just outside it after a change of units.
        is_feasible = block.beyond_balls(theta[block.n_intercepts :]) <= SUM_ERROR
        return theta if is_feasible else np.empty(0)


def refuse_miss(frontier: Frontier, miss: Found, aim: Aim) -> NoReturn:
    """Raise the error for bounds that no weights were found to meet."""
    check_miss(frontier, miss, aim)
    form, point, missed = frontier.form, miss.point, []
    for name, term in frontier.terms.items():
        if not point.value(term) <= miss.bounds[name]:
            gauge = form.gauge(name, point)
            value = check(gauge, gauge.sides(form.values(point)))[0].value
            missed.append(f"{name} ({quote(gauge.constraint)}) reached {value:.6g}")
    raise InfeasibleBoundsError(
        f"No weights were found that meet all the constraints. At best, {' and '.join(missed)}."
        " The search is local, so this says what was found, and not what is possible.",
        {},
    )


def check_miss(frontier: Frontier, miss: Found, aim: Aim) -> None:
    """Raise if a miss is due to the convex constraints or to the solver, and not to the search."""
    if frontier.most_uniform_within(aim.cap) is None:
        refuse_contradictions_in_weights(frontier.form)
    if miss.outcome.failure and not frontier.solvers.weights.succeeded:
        raise miss.outcome.failure


class Engine:
    """Solves related problems with one set of solvers.

    They may differ in their loss, and in their bounds on the imbalance, on the dispersion and on β.
    Their terms are derived once, and no search for a start is repeated. So an estimator uses one
    engine to choose its bounds and then to solve, and for all of its classes.

    The history and the certificate list the ``terms``, whether they are bounded or not.
    ``dispersion`` is the name of the one that measures the dispersion of the weights.
    """

    def __init__(
        self, reader: Reader, terms: Mapping[str, Node] | None = None, dispersion: str = ""
    ) -> None:
        self._reader, self._terms, self._dispersion = reader, terms or {}, dispersion
        self._solvers: Solvers | None = None
        self._searches: dict[Any, Any] = {}
        self.stopwatch = Stopwatch()

    def solvers(self, form: Form, settings: Settings) -> Solvers:
        """They are chosen for the first form."""
        self._solvers = self._solvers or Solvers.assign(
            form, settings.solver, settings.beta_solver, settings.accuracy, settings.solver_options
        )
        return self._solvers

    def frontier(self, form: Form, settings: Settings) -> Frontier:
        solvers, dispersion = self.solvers(form, settings), self._dispersion_limit(form)
        return Frontier(form, solvers, dispersion, self._searches, settings.accelerate)

    def _dispersion_limit(self, form: Form) -> Limit:
        """The form's own bound; failing that the named term, its penalty, or the mean square."""
        if form.dispersion and form.dispersion.bounded:
            return form.dispersion
        if self._reader.terms and self._dispersion in self._terms:
            term = self._reader.terms.term(self._terms[self._dispersion])
            if isinstance(term, Dispersion):
                return Limit(self._dispersion, term)
        name = unused_name("dispersion", form.constraints)
        return form.dispersion or Limit(name, Dispersion(form.space, 1 / form.n))

    def solve(
        self,
        problem: cp.Problem,
        settings: Settings,
        start: Start | None = None,
        *,
        program: Any = None,
        refuse: Callable[[Frontier, Found, Aim], NoReturn] = refuse_miss,
        stop_at: StopAt | None = None,
    ) -> AlternationResult:
        """The variables' own values play no part in this.

        A method for the whole problem is told which ``program`` states it. If no feasible weights
        are found, ``refuse`` raises the error. ``stop_at`` is asked after each round.
        """
        with row_threads(), showing_progress(settings.verbose), _refusing_too_large(self._reader.W):
            form = self._reader.read_problem(problem)
            job = Job(
                whole=WholeProgram(problem, self._reader.W, program),
                form=form,
                reader=self._reader,
                solvers=self.solvers(form, settings),
                settings=settings,
                terms=self._terms,
                stopwatch=self.stopwatch,
                stop_at=stop_at,
            )
            start = start or Start()
            return result_of(job, _directly(job, start) or self._after_search(job, start, refuse))

    def _after_search(self, job: Job, start: Start, refuse: Callable[..., NoReturn]) -> list[Run]:
        """Find the least dispersed feasible weights, and go on from them."""
        form, frontier = job.form, self.frontier(job.form, job.settings)
        aim, given = Aim.of(job.settings, frontier.cap), start.weights(form)
        near = frontier.nearest_to(given) if given and start.guides_search else None
        found = frontier.find(frontier.bounds, aim, near)
        if not found.reached:
            refuse(frontier, found, aim)

        named = form.limit(self._dispersion)
        if job.settings.scheme == "joint":
            if (first := frontier.only_point(found, aim)) is None:
                return job.joint(replace(found.point, theta=start.theta(form)))
            # No other weights are feasible, so there is nothing to alternate.
            stage = frontier.as_first_stage(is_only_point=True)
        elif named and named is not form.dispersion:
            # A variant measures dispersion in its own way, as by an entropy. Its first stage must
            # minimise that measure, and not the sum of squares that the search used.
            first = frontier.least_of(named, found.point, aim)
            stage = frontier.as_first_stage(named)
        else:
            first, stage = found.outcome, frontier.as_first_stage()
        point = replace(first.point, theta=start.theta(form))
        return [job.with_fixed_weights(replace(first, point=point), stage)]


def _directly(job: Job, start: Start) -> list[Run] | None:
    """The runs, if the problem needs no search for a start: it is convex, or one was given."""
    form, is_joint = job.form, job.settings.scheme == "joint"
    is_one_solve = form.convex and is_joint and job.solvers.conic
    if is_one_solve and form.coefficients.size:
        return [job.convex()]
    if form.coupled:
        raise UnsupportedError(
            f"{quote(next(iter(form.coupled.values())))} couples the weights with the other "
            "variables, so the problem must be solved as one, by 'auto' or by a conic solver."
        )
    if form.coefficients.others:
        refuse_contradictions(form, form.coefficients.constraints)
    # A conic solver's answer in the weights alone is a start, which the loop makes exact.
    given = job.solve_as_one() if is_one_solve else start.weights(form)
    theta = start.theta(form)
    if is_joint and given and (point := _made_feasible(job, given.w, theta)):
        return job.joint(replace(point, theta=theta, loss=None))
    return None


def _made_feasible(job: Job, w: Array, theta: Array) -> Point | None:
    """The weights, moved onto the constraints; None if they are too far from them."""
    form, point = job.form, Point(np.clip(w, *job.form.box))
    if any(np.any(point.w[term.kept_rows(point.w)[0]] <= 0) for _, term in form.non_convex):
        return None  # a group has no weight, so its mean is undefined
    if (near := project(form, point)) or not theta.size:
        return near
    # One step often gets there, as after a bound has been tightened along a path.
    with suppress(SolverFailure):
        return PlainRounds(form, job.solvers).weight_step(form.with_theta(point, theta), ROUGH)
    return None


@contextmanager
def _refusing_too_large(weights: cp.Variable) -> Iterator[None]:
    """The sizes that are known in advance are checked before any work. This covers the rest."""
    try:
        yield
    except MemoryError as error:
        message = f"This problem, with {weights.size:,} weights, is too large for the memory."
        raise ValueError(f"{message} {error}") from None

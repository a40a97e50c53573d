"""The search for a feasible start, along the frontier between imbalance and dispersion.

Uniform weights are the least dispersed, but usually break the bounds on the imbalance. So the
search first lowers the imbalance until those bounds hold, and then lowers the dispersion within
them. Both are descents by the usual loop, on forms that have no loss.

The search's path does not depend on the dispersion bound. So a fit under the ``bounds_`` of an
earlier fit comes to the very weights from which those bounds were chosen.

Here every dispersion is relative to that of uniform weights, and a bound on it is called a *cap*.
While it lowers the imbalance, the search sets itself a cap, and raises that until it reaches a
*ceiling*.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from ..._common import Progress
from ...errors import SolverFailure
from ..certificate import FirstStage, examine
from ..form import Form, Limit, Point, unused_name
from ..kkt import is_feasible
from ..solvers import Solvers
from ..terms import Affine, AffineNorm, ConvexTerm, Dispersion, SquaredNorm
from ._anderson import Anderson
from ._contradictions import refuse_contradictions_in_weights
from ._descent import Descent, Outcome, Rounds
from ._rounds import PlainRounds
from ._settings import Settings

#: A bound on each non-convex term, by name.
Bounds = Mapping[str, float]
#: From a point and its residual, whether a search may stop there.
StopTest = Callable[[Point, float], bool]

#: The first cap while the imbalance is lowered, and the factor by which that cap is then raised.
FIRST_CEILING = 4.0
#: The KKT residual at which a start is good enough. Its dispersion is then off by about the square.
ROUGH = 1e-3
#: Where little slack is left, the residual must be below this multiple of the slack's square root.
_OF_SLACK = 0.01
#: A start is refined to this fraction of ``tol`` before it is taken to be infeasible or unique.
_FINER = 0.1
#: Dispersions this close, relatively, are equal.
_EQUAL = 1e-9
#: Among weights of equal imbalance, this penalty picks the least dispersed.
_TIE_BREAK = 1e-5
#: The tolerance and the most rounds for one descent of the imbalance.
_IMBALANCE_TOL, _IMBALANCE_ROUNDS = 1e-5, 100
#: With several non-convex bounds, the penalties on those still violated grow by this factor.
_REWEIGHTINGS, _REWEIGHTING = 6, 10.0
#: Once the imbalance has stopped falling, no single step removes this fraction of its natural size.
_TOO_FAR = 0.1
#: Above this residual, a descent may be on its way out of a saddle, where one round gains little.
_LARGE_RESIDUAL = 0.1


@dataclass(frozen=True)
class Aim:
    """How well to minimise the dispersion: to ``tol``, or if ``rough`` just enough for a start."""

    tol: float
    max_iter: int
    rough: bool
    #: The start must be within this cap, or will get one of ``ratio`` times its own dispersion.
    cap: float = math.inf
    ratio: float | None = None

    @classmethod
    def of(cls, settings: Settings, cap: float, ratio: float | None = None) -> Aim:
        if settings.scheme == "two_stage":
            return cls(settings.tol, settings.max_iter, False, cap, ratio)
        tol, max_iter = min(settings.tol, Settings.tol), max(settings.max_iter, Settings.max_iter)
        return cls(tol * _FINER, max_iter, True, cap, ratio)

    def allowed_residual(self, dispersion: float) -> float:
        """The residual at which weights of this dispersion will do for a start; or else -1."""
        slack = min(self.cap / dispersion, self.ratio or math.inf) - 1
        return min(ROUGH, _OF_SLACK * math.sqrt(slack)) if self.rough and slack > 0 else -1.0

    def is_like(self, other: Aim, dispersion: float) -> bool:
        """Whether a search that ended at this dispersion would have done so under either aim."""
        same = (self.tol, self.max_iter, self.rough) == (other.tol, other.max_iter, other.rough)
        mine, theirs = self.allowed_residual(dispersion), other.allowed_residual(dispersion)
        return same and math.isclose(mine, theirs, rel_tol=ROUGH)


@dataclass(frozen=True)
class Found:
    """The weights at which a search for some ``bounds`` ended."""

    bounds: Bounds
    outcome: Outcome
    dispersion: float
    #: Whether they meet those bounds. If not, they are the nearest that the search came.
    reached: bool

    @property
    def point(self) -> Point:
        return self.outcome.point

    def is_within(self, cap: float) -> bool:
        return self.reached and self.dispersion <= cap * (1 + _EQUAL)


class _Memory(NamedTuple):
    found: Found
    #: The aim that the search has met, or None if it was stopped before that.
    aim: Aim | None = None
    #: The highest dispersion that it was allowed.
    ceiling: float = math.inf


class Frontier:
    """The searches on one form's weights.

    ``dispersion`` is the limit on the squared weights. The ``memo`` has what earlier searches
    found, by their bounds and their start. That does not depend on the loss, so forms can share it.
    """

    def __init__(
        self,
        form: Form,
        solvers: Solvers,
        dispersion: Limit,
        memo: dict[Any, Any],
        accelerate: bool,
    ) -> None:
        assert isinstance(dispersion.term, Dispersion)
        self.form, self.solvers, self.dispersion = form, solvers, dispersion
        self._memo, self._accelerate, self._uniform = memo, accelerate, dispersion.term.uniform
        convex = [x for x in form.limits if x.term.convex and x is not form.dispersion]
        self._convex = [replace(limit, penalty=0.0) for limit in convex]
        self._non_convex = [limit for limit, _ in form.non_convex if limit.bounded]
        #: The non-convex terms, and the form's own bounds on them and on the dispersion.
        self.terms = {limit.name: term for limit, term in form.non_convex if limit.bounded}
        self.bounds = {limit.name: limit.bound for limit in self._non_convex}
        self.cap = dispersion.bound / self._uniform

    def dispersion_of(self, point: Point) -> float:
        return point.value(self.dispersion.term) / self._uniform

    def find(self, bounds: Bounds, aim: Aim, start: Point | None = None) -> Found:
        """The least dispersed weights within the bounds and the cap, or else the nearest miss."""
        found = self.least_dispersion(bounds, aim, start=start)
        if found.is_within(aim.cap):
            return found
        # Under the cap itself the search takes another path, which may end somewhere better.
        start = self.most_uniform_within(aim.cap)
        if start is None:
            return self._found(bounds, Outcome(self.most_uniform), reached=False)
        if not found.reached and found.dispersion <= aim.cap:
            start = found.point
        cap = min(aim.cap, max(self.form.counts.most_dispersion, FIRST_CEILING))
        closest = self.least_imbalance(cap, start, bounds, ROUGH)
        if self._meets(bounds, closest.point):
            return self.least_dispersion(bounds, aim, start=closest.point)
        return self._found(bounds, closest, reached=False)

    def least_dispersion(
        self,
        bounds: Bounds,
        aim: Aim,
        ceiling: float = math.inf,
        start: Point | None = None,
        may_stop: StopTest | None = None,
    ) -> Found:
        """Minimise the dispersion within the bounds. An earlier call's work is taken up again.

        The search gives up on the bounds once it would need a dispersion above the ``ceiling``.
        """
        key, ceiling = (*bounds.values(), start), max(ceiling, FIRST_CEILING)
        found, old_aim, old_ceiling = self._memo.get(key, (None, None, None))
        if found is None or (not found.reached and old_ceiling != ceiling):
            found, old_aim = self._enter(bounds, start, ceiling), None
            self._memo[key] = _Memory(found, ceiling=ceiling)
        if not found.reached or (old_aim and old_aim.is_like(aim, found.dispersion)):
            return found
        if may_stop and may_stop(found.point, found.outcome.state.residual):
            return found

        form = self._dispersion_form(self._within(bounds), math.inf, penalty=1.0)
        # The weights of a two-stage fit are its answer, so they get the full verdict. Those of a
        # trial from another trial's weights are never the answer.
        is_answer = not (aim.rough or (may_stop and start))
        descent, met = self._descent(form, found.point, aim.tol, aim.max_iter, is_answer), True
        for residual in descent:
            Progress.tick("finding a feasible start", residual)
            if residual <= aim.allowed_residual(self.dispersion_of(descent.point)):
                break
            if may_stop and may_stop(descent.point, residual):
                met = False
                break
        found = self._found(bounds, descent.outcome(), reached=True)
        self._memo[key] = _Memory(found, aim if met else None)
        return found

    def _enter(self, bounds: Bounds, start: Point | None, ceiling: float) -> Found:
        """Reach the bounds: in one step if possible, or else by lowering the imbalance."""
        point = start or self.most_uniform
        if start is None:  # warm starts from other searches would change this one's path
            self.solvers.weights.reset()
            self.form.reset()
        # The first cap leaves the start room to double its dispersion.
        cap = max(FIRST_CEILING, 2 * self.dispersion_of(point))
        inside = point if self._meets(bounds, point) else self._step_into(bounds, point, cap)
        while inside is None:
            lowered = self.least_imbalance(cap, point, bounds)
            if self._meets(bounds, point := lowered.point):
                inside = point
            elif not (lowered.failure or self._is_too_far(bounds, point)):
                inside = self._step_into(bounds, point, cap)
            # On ever fewer rows the search grows ill-conditioned, so a failure ends it too.
            is_last = lowered.failure or cap >= min(ceiling, self.form.counts.most_dispersion)
            if inside is None and is_last:
                return self._found(bounds, lowered, reached=False)
            cap *= FIRST_CEILING
        return self._found(bounds, Outcome(inside), reached=True)

    def _step_into(self, bounds: Bounds, point: Point, cap: float) -> Point | None:
        form = self._dispersion_form(self._within(bounds), cap, penalty=1.0)
        try:
            return PlainRounds(form, self.solvers, proximal=1.0).weight_step(point, ROUGH)
        except SolverFailure:
            return None  # a linearised step can be infeasible where the problem is not

    def _is_too_far(self, bounds: Bounds, point: Point) -> bool:
        """Proving that a step is infeasible is slow, so one that is hopeless is not tried."""
        return any(
            point.value(term) - bounds[name] > _TOO_FAR * term.natural_size**2
            for name, term in self.terms.items()
        )

    def least_imbalance(self, cap: float, start: Point, goal: Bounds, tol: float = 0.1) -> Outcome:
        """Lower the non-convex terms under a cap, until they meet the ``goal`` or level off."""
        penalties = {name: term.natural_size**-2 for name, term in self.terms.items()}
        rounds = _IMBALANCE_ROUNDS if cap > self._least_possible * (1 + _EQUAL) else 0
        for _ in range(_REWEIGHTINGS if len(self.terms) > 1 else 1):
            held = [
                Limit(name, term.squared, penalty=penalties[name])
                for name, term in self.terms.items()
            ]
            form = self._dispersion_form(held, cap, _TIE_BREAK / self._uniform)
            descent, totals = self._descent(form, start, _IMBALANCE_TOL, rounds), []
            for residual in descent:
                Progress.tick("lowering the imbalance", residual)
                start = descent.point
                excesses = {
                    name: start.value(term) - goal[name] for name, term in self.terms.items()
                }
                totals.append(sum(penalties[name] * max(x, 0) for name, x in excesses.items()))
                if not totals[-1] or _has_levelled_off(totals, residual, tol):
                    break
            if not totals[-1]:
                break
            penalties = {
                name: x * _REWEIGHTING ** (excesses[name] > 0) for name, x in penalties.items()
            }
        return descent.outcome()

    def least_of(self, own: Limit, start: Point, aim: Aim) -> Outcome:
        """Minimise a variant's own measure of dispersion, within the other constraints on w."""
        held = [replace(limit, penalty=0.0) for limit in self.form.limits if limit is not own]
        form = self.form.weights_only([*held, replace(own, bound=math.inf, penalty=1.0)])
        descent = self._descent(form, Point(start.w), aim.tol, aim.max_iter, is_answer=True)
        for residual in descent:
            Progress.tick("finding a feasible start", residual)
        return descent.outcome()

    def only_point(self, found: Found, aim: Aim) -> Outcome | None:
        """The least dispersed weights, to full accuracy, if the cap leaves no others feasible."""
        # If the weights may shrink, these are the nearest to uniform ones, and not the least.
        if self._distance or self.cap > found.dispersion * (1 + _EQUAL):
            return None
        precise = replace(aim, rough=False, cap=math.inf)
        exact = self.least_dispersion(self.bounds, precise, start=Point(found.point.w))
        return exact.outcome if self.cap <= exact.dispersion * (1 + _EQUAL) else None

    def as_first_stage(self, own: Limit | None = None, is_only_point: bool = False) -> FirstStage:
        """For the certificate: what has been minimised, which is ``own`` or else the dispersion."""
        term = (own or self._distance or self.dispersion).term
        name = (own or self.form.dispersion or self.dispersion).name
        assert isinstance(term, ConvexTerm | SquaredNorm)
        measure = term.expression if isinstance(term, ConvexTerm) else cp.sum_squares(term.inner)
        return FirstStage(measure, name, is_only_point)

    # The weights that meet only the convex constraints.

    @cached_property
    def most_uniform(self) -> Point:
        """Uniform weights, or the least dispersed ones that the convex constraints allow."""
        if is_feasible(self._convex_form, uniform := self.form.uniform()):
            return uniform  # they are cheap to make again, so the memo does not hold them
        if "most uniform" not in self._memo:
            self._memo["most uniform"] = self._find_most_uniform(uniform)
        return self._memo["most uniform"]

    def _find_most_uniform(self, point: Point) -> Point:
        convex = self._convex_form
        # Looking for a contradiction can cost far more than the step, so it comes second.
        try:
            point = self._least_dispersed_from(point)
        except SolverFailure:
            refuse_contradictions_in_weights(convex)
            raise
        if not is_feasible(convex, point):
            refuse_contradictions_in_weights(convex)
        return point

    def most_uniform_within(self, cap: float) -> Point | None:
        """The same under a cap, which may call for a lower total."""
        point = self.most_uniform
        if self.dispersion_of(point) > cap * (1 + _EQUAL):
            point = Point(point.w * math.sqrt(cap / self.dispersion_of(point)))
            if not is_feasible(self._convex_form, point):
                point = self._least_dispersed_from(self.most_uniform)
        return point if self.dispersion_of(point) <= cap * (1 + _EQUAL) else None

    def nearest_to(self, point: Point) -> Point:
        """The weights nearest to the given ones that meet the convex constraints."""
        uniform = self.most_uniform
        form = self.form.weights_only([self._distance_from(point, 1.0), *self._convex])
        nearest = PlainRounds(form, Solvers.assign(form)).weight_step(uniform)
        # A little of every row keeps each group's mean defined.
        return Point(nearest.w + ROUGH * (uniform.w - nearest.w))

    def _least_dispersed_from(self, point: Point) -> Point:
        form = self._dispersion_form([], math.inf, penalty=1.0)
        return PlainRounds(form, self.solvers).weight_step(point)

    @cached_property
    def _least_possible(self) -> float:
        """A lower bound on the dispersion. A cap at that bound leaves no room for any round.

        It is the dispersion of equal weights, at the lowest level that a bound such as the papers'
        ``(mean(w) − 1)² <= λ`` allows.
        """
        level = 0.0 if self._distance is not None else 1.0
        for limit in self._convex:
            if isinstance(limit.term, AffineNorm) and limit.term.residuals == 1:
                level = min(level, max(1 - math.sqrt(limit.bound) / limit.natural_size, 0.0))
        return level**2 if all(rows.equality for rows in self.form.linear) else 0.0

    # The forms and the descents that the searches are made of.

    @cached_property
    def _convex_form(self) -> Form:
        return self.form.weights_only(self._convex)

    def _dispersion_form(self, held: list[Limit], cap: float, penalty: float) -> Form:
        """The convex constraints and ``held``, with a cap and a penalty on the dispersion."""
        dispersion = replace(self.dispersion, bound=cap * self._uniform, penalty=penalty)
        own = [dispersion]
        if self._distance is not None:
            own = [replace(dispersion, penalty=0), replace(self._distance, penalty=penalty)]
        return self.form.weights_only([*held, *own, *self._convex])

    @cached_property
    def _distance(self) -> Limit | None:
        """Where nothing keeps the weights from 0, their distance from uniform ones is minimised."""
        form, factor = self.form, math.sqrt(self._uniform / self.form.n)
        if form.space.extras:  # so it is beside other variables, which are merely kept small
            is_weight = np.arange(form.n) < form.n - form.space.extras.count
            return self._distance_from(
                Point(1.0 * is_weight), factor * np.maximum(is_weight, ROUGH)
            )
        if form.fixed_total or not is_feasible(self._convex_form, Point(np.zeros(form.n))):
            return None
        return self._distance_from(form.uniform(), factor)

    def _distance_from(self, point: Point, factor: Any) -> Limit:
        space = self.form.space
        inner = cp.multiply(factor / np.sqrt(space.counts.mass), space.W / space.unit - point.w)
        term = AffineNorm(inner, Affine(inner, space.W, space.unit))
        return Limit(unused_name("distance", self.form.constraints), term, penalty=1.0)

    def _within(self, bounds: Bounds) -> list[Limit]:
        return [replace(limit, bound=bounds[limit.name]) for limit in self._non_convex]

    def _meets(self, bounds: Bounds, point: Point) -> bool:
        return is_feasible(self.form.weights_only([*self._within(bounds), *self._convex]), point)

    def _descent(
        self, form: Form, start: Point, tol: float, max_iter: int, is_answer: bool = False
    ) -> Descent:
        plain = PlainRounds(form, self.solvers)
        rounds: Rounds = Anderson(plain, start) if self._accelerate else plain
        # The certificate will use the terms as they are written, so the judge must do the same.
        judge = partial(examine, form.as_written(), tol=tol) if is_answer else None
        return Descent(rounds, start, tol, max_iter, judge)

    def _found(self, bounds: Bounds, outcome: Outcome, reached: bool) -> Found:
        return Found(bounds, outcome, self.dispersion_of(outcome.point), reached)


def _has_levelled_off(excesses: list[float], residual: float, tol: float) -> bool:
    """Whether the latest gain is below ``tol`` of the gain so far, and of twice what is left."""
    if len(excesses) < 3:
        return False
    # On the way out of a saddle one round gains little, so the last two are taken together.
    rounds = 2 if residual > _LARGE_RESIDUAL else 1
    gain = excesses[-1 - rounds] - excesses[-1]
    return gain < tol * min(excesses[0] - excesses[-1], 2 * excesses[-1])

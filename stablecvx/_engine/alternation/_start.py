"""The search for a feasible start, along the frontier between imbalance and dispersion.

Its path depends only on the non-convex bounds, and not on the dispersion bound. So a fit under the
``bounds_`` of an earlier fit comes to the very weights from which those bounds were chosen.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NoReturn

import cvxpy as cp
import numpy as np

from ..._common import Progress
from ...errors import InfeasibleBoundsError, SolverFailure
from ..autodiff import quote
from ..certificate import Stage, check, examine
from ..form import Form, Limit, Point, unused_name
from ..kkt import is_feasible
from ..solvers import Solvers
from ..terms import Affine, AffineNorm, ConvexTerm, Dispersion, SquaredNorm
from ._anderson import Anderson
from ._contradiction import refuse_contradictions
from ._loop import PlainRounds, Watcher, descend
from ._monitor import Descent
from ._settings import Settings

#: The points of a descent, each with its residual.
Path = list[tuple[Point, float]]
Bounds = Mapping[str, float]  # on the non-convex terms, by name

#: The search first allows this many times the dispersion of uniform weights, then its square, ...
FIRST_CEILING = 4.0
#: Dispersions this close, relatively, are equal.
_EQUAL = 1e-9
#: Among weights of equal imbalance, this penalty picks the least dispersed.
_TIE_BREAK = 1e-5
#: The KKT residual at which a start is good enough; its dispersion is then off by about the square.
ROUGH = 1e-3
#: Where little slack is left, the residual must be below this multiple of the slack's square root.
_OF_SLACK = 0.01
#: The tolerance and the most rounds for one descent of the imbalance.
_IMBALANCE_TOL, _IMBALANCE_ROUNDS = 1e-5, 100
#: With several non-convex bounds, the penalties on those still violated grow by this factor.
_REWEIGHTINGS, _REWEIGHTING = 6, 10.0
#: Where the imbalance has stopped falling, no step can remove this fraction of its natural size.
_OUT_OF_REACH = 0.1
#: A residual that is large.
_LARGE_RESIDUAL = 0.1
#: A start is refined to this fraction of ``tol`` before it is taken to be infeasible or unique.
_FINER = 0.1
#: With more rows than this, the weights that led to the start take too much memory to keep.
_MANY_ROWS = 200_000


@dataclass(frozen=True)
class Aim:
    """How well to minimise the dispersion: to ``tol``, or if ``rough`` just enough for a start.

    A start must be within ``cap``, or will get a bound of ``ratio`` times its own dispersion.
    Dispersions are relative to that of uniform weights.
    """

    tol: float
    max_iter: int
    rough: bool
    cap: float = math.inf
    ratio: float | None = None

    @classmethod
    def of(cls, settings: Settings, cap: float, ratio: float | None = None) -> Aim:
        if settings.scheme == "two_stage":
            return cls(settings.tol, settings.max_iter, False, cap, ratio)
        tol, max_iter = min(settings.tol, Settings.tol), max(settings.max_iter, Settings.max_iter)
        return cls(tol * _FINER, max_iter, True, cap, ratio)

    def enough(self, dispersion: float) -> float:
        """The residual at which weights of this dispersion will do for a start; or else -1."""
        slack = min(self.cap / dispersion, self.ratio or math.inf) - 1
        return min(ROUGH, _OF_SLACK * math.sqrt(slack)) if self.rough and slack > 0 else -1.0

    def covers(self, other: Aim, dispersion: float) -> bool:
        """Whether a search with this aim, which ended at this dispersion, serves the other too."""
        same = (self.tol, self.max_iter, self.rough) == (other.tol, other.max_iter, other.rough)
        residuals = self.enough(dispersion), other.enough(dispersion)
        return same and math.isclose(*residuals, rel_tol=ROUGH)


@dataclass
class StartMemory:
    """What the search has found. None of it depends on the loss."""

    most_uniform: Point | None = None
    #: By bounds and start: the least dispersed weights so far, and the aim that they have met.
    found: dict[Any, tuple[Descent, Aim | None]] = field(default_factory=dict)
    #: By the same and the highest dispersion: the nearest that the search came to the bounds.
    missed: dict[Any, Point] = field(default_factory=dict)
    #: By cap: the points on the way from the most uniform weights to less imbalance.
    paths: dict[float, Path] = field(default_factory=dict)


class StartSearch:
    """``dispersion`` is the limit on the squared weights, if the program has a name for one."""

    def __init__(
        self,
        form: Form,
        solvers: Solvers,
        dispersion: Limit | None,
        memory: StartMemory,
        accelerate: bool,
    ) -> None:
        self.form, self.solvers = form, solvers
        self._memory, self._accelerate = memory, accelerate
        term = Dispersion(form.W, 1 / (form.n * form.unit**2), form.unit, form.counts)
        self.dispersion = dispersion or Limit(unused_name("dispersion", form.constraints), term)
        self._uniform: float = self.dispersion.term.uniform  # type: ignore[attr-defined]
        self._convex = [
            replace(limit, penalty=0.0)
            for limit in form.limits
            if limit.term.convex and limit is not form.dispersion
        ]
        self._non_convex = [limit for limit, _ in form.non_convex if limit.bounded]
        #: Set if the solver could not take even the first step towards less imbalance.
        self.failure: SolverFailure | None = None
        #: The form's own bounds.
        self.bounds = {limit.name: limit.bound for limit in self._non_convex}
        self.cap = self.dispersion.bound / self._uniform

    def dispersion_of(self, point: Point) -> float:
        return point.value(self.dispersion.term) / self._uniform

    def _descend(self, form: Form, start: Point, *stopping: Any) -> Descent:
        plain = PlainRounds(form, self.solvers)
        return descend(Anderson(plain, start) if self._accelerate else plain, start, *stopping)

    def least_of(self, own: Limit, start: Point, aim: Aim) -> Descent:
        """Minimise a term that the program bounds, within the other constraints on W."""
        held = [replace(x, penalty=0.0) for x in self.form.limits if x is not own]
        form = self.form.weights_only([*held, replace(own, bound=math.inf, penalty=1.0)])
        judge = partial(examine, form, tol=aim.tol)
        return self._descend(form, Point(start.W), aim.tol, aim.max_iter, None, judge)

    def stage(self, own: Limit | None = None, only: bool = False) -> Stage:
        """What the first stage has minimised: the limit ``own``, or else the dispersion."""
        term = (own or self._distance or self.dispersion).term
        name = (own or self.form.dispersion or self.dispersion).name
        if isinstance(term, ConvexTerm):
            return Stage(term.expression, name, only)
        assert isinstance(term, SquaredNorm)
        return Stage(cp.sum_squares(term.inner), name, only)

    def _form(self, held: list[Limit], cap: float, penalty: float) -> Form:
        """The convex constraints and ``held``, with a cap and a penalty on the dispersion."""
        dispersion = replace(self.dispersion, bound=cap * self._uniform, penalty=penalty)
        own = [dispersion]
        if self._distance is not None:
            own = [replace(dispersion, penalty=0), replace(self._distance, penalty=penalty)]
        return self.form.weights_only([*held, *own, *self._convex])

    @cached_property
    def _distance(self) -> Limit | None:
        """Where nothing keeps the weights from 0, their distance from uniform ones is minimised."""
        form = self.form
        if not is_feasible(form.weights_only(self._convex), Point(np.zeros(form.n))):
            return None
        return self._distance_from(form.uniform(), math.sqrt(self._uniform / form.n))

    def _distance_from(self, point: Point, factor: float) -> Limit:
        form = self.form
        slopes = factor / form.unit / np.sqrt(form.counts.mass)
        inner = cp.multiply(slopes, form.W - point.W)
        term = AffineNorm(inner, Affine(inner, form.W), form.unit)
        return Limit(unused_name("distance", form.constraints), term, penalty=1.0)

    def _within(self, bounds: Bounds) -> list[Limit]:
        return [replace(limit, bound=bounds[limit.name]) for limit in self._non_convex]

    def meets(self, bounds: Bounds, point: Point) -> bool:
        return is_feasible(self.form.weights_only([*self._within(bounds), *self._convex]), point)

    @property
    def most_uniform(self) -> Point:
        """Uniform weights, or the least dispersed ones that the convex constraints allow."""
        self._memory.most_uniform = self._memory.most_uniform or self._find_most_uniform()
        return self._memory.most_uniform

    def _find_most_uniform(self) -> Point:
        point, convex = self.form.uniform(), self.form.weights_only(self._convex)
        if is_feasible(convex, point):
            return point
        # Looking for a contradiction can cost far more than the step, so it comes second.
        try:
            point = PlainRounds(self._form([], math.inf, 1.0), self.solvers).weight_step(point)
        except SolverFailure:
            refuse_contradictions(convex, convex.on_weights)
            raise
        if not is_feasible(convex, point):
            refuse_contradictions(convex, convex.on_weights)
        return point

    def near(self, point: Point) -> Point:
        """The weights nearest to the given ones that meet the convex constraints."""
        most_uniform = self.most_uniform
        convex = self.form.weights_only([self._distance_from(point, 1.0), *self._convex])
        nearest = PlainRounds(convex, Solvers.assign(convex)).weight_step(most_uniform)
        # A little of every row keeps each group's mean defined.
        return Point(nearest.W + ROUGH * (most_uniform.W - nearest.W))

    def most_uniform_within(self, cap: float) -> Point | None:
        """The same under a cap on the dispersion, which may call for a lower total."""
        point, form = self.most_uniform, self._form([], math.inf, 1.0)
        if self.dispersion_of(point) > cap * (1 + _EQUAL):
            point = Point(point.W * math.sqrt(cap / self.dispersion_of(point)))
            if not is_feasible(form, point):
                point = PlainRounds(form, self.solvers).weight_step(self.most_uniform)
        return point if self.dispersion_of(point) <= cap * (1 + _EQUAL) else None

    def least_imbalance(
        self, cap: float, start: Point, enough: Bounds, tol: float = 0.1
    ) -> tuple[Point, SolverFailure | None]:
        """Lower the non-convex terms under a cap, stopping early once they are within ``enough``.

        It also stops once a round gains less than ``tol`` of the gain so far and of the excess,
        or two together do where the residual is still large, as it is on the way out of a saddle.
        """
        terms = {x.name: term for x, term in self.form.non_convex if x.name in self.bounds}
        penalties = {name: term.natural_size**-2 for name, term in terms.items()}
        values: list[float] = []

        def enough_gained(point: Point, residual: float) -> bool:
            over = (penalties[k] * max(point.value(t) - enough[k], 0) for k, t in terms.items())
            values.append(sum(over))
            if not values[-1] or len(values) < 3:
                return not values[-1]
            gain = values[-3 if residual > _LARGE_RESIDUAL else -2] - values[-1]
            return gain < tol * min(values[0] - values[-1], 2 * values[-1])

        for _ in range(_REWEIGHTINGS if len(terms) > 1 else 1):
            held = [Limit(k, term.squared, penalty=penalties[k]) for k, term in terms.items()]
            form = self._form(held, cap, _TIE_BREAK / self._uniform)
            rounds = _IMBALANCE_ROUNDS if cap > self._least_possible * (1 + _EQUAL) else 0
            known = self._memory.paths if start is self.most_uniform and len(terms) == 1 else {}
            path = known.setdefault(cap, [(start, math.inf)])
            start, failure = self._follow(form, path, enough_gained, rounds)
            values.clear()
            if failure is not None and not self.solvers.weights.succeeded:
                self.failure = failure
            if not (violated := [k for k, term in terms.items() if start.value(term) > enough[k]]):
                break
            for name in violated:
                penalties[name] *= _REWEIGHTING
        return start, failure

    def _follow(
        self, form: Form, path: Path, stop: Watcher, rounds: int
    ) -> tuple[Point, SolverFailure | None]:
        """Go along a path that is known in part, until ``stop`` says so. New points are added."""
        if point := next((point for point, residual in path if stop(point, residual)), None):
            return point, None
        start = path[-1][0]

        def watch(point: Point, residual: float) -> bool:
            if point is start:
                return False
            Progress.tick("lowering the imbalance", residual)
            path.append((point, residual))
            return bool(stop(point, residual))

        found = self._descend(form, start, _IMBALANCE_TOL, rounds + 1 - len(path), watch)
        return found.point, found.failure

    @cached_property
    def _least_possible(self) -> float:
        """The dispersion of equal weights at the lowest total that is allowed."""
        level = 0.0 if self._distance is not None else 1.0
        for limit in self._convex:
            if isinstance(limit.term, AffineNorm) and limit.term.inner.size == 1:
                level = min(level, max(1 - math.sqrt(limit.bound) / limit.term.natural_size, 0.0))
        return level**2 if all(rows.equality for rows in self.form.linear) else 0.0

    def least_dispersion(
        self,
        bounds: Bounds,
        aim: Aim,
        highest: float = math.inf,
        start: Point | None = None,
        enough: Watcher | None = None,
    ) -> Descent | Point:
        """Minimise the dispersion within the bounds, or only until ``enough`` says so.

        Where no weights with a dispersion up to ``highest`` are found to meet them, this returns
        the least imbalanced ones instead. What an earlier call has found is taken up from there.
        """
        memory, key = self._memory, (*bounds.values(), start)
        found, met = memory.found.get(key, (None, None))
        if found and met and met.covers(aim, self.dispersion_of(found.point)):
            return found
        if found and enough and enough(found.point, found.state.residual):
            return found
        if not found and (miss := memory.missed.get((*key, max(highest, FIRST_CEILING)))):
            return miss
        point = found.point if found else start or self.most_uniform
        if start is None and not found:
            self.solvers.weights.reset()
            self.form.reset()
        if not (found or self.meets(bounds, point)):
            point, entered = self._enter(bounds, point, highest)
            if not entered:
                memory.missed[*key, max(highest, FIRST_CEILING)] = point
                return point
        early = False

        def watch(point: Point, residual: float) -> bool:
            nonlocal early
            Progress.tick("finding a feasible start", residual)
            if residual <= aim.enough(self.dispersion_of(point)):
                return True
            return (early := bool(enough and enough(point, residual)))

        form = self._form(self._within(bounds), math.inf, 1.0)
        final = not (aim.rough or (enough and start))
        judge = partial(examine, form, tol=aim.tol) if final else None
        found = self._descend(form, point, aim.tol, aim.max_iter, watch, judge)
        memory.found[key] = found, None if early else aim
        return found

    def _enter(self, bounds: Bounds, point: Point, highest: float) -> tuple[Point, bool]:
        """Reach the bounds: in one step if possible, or else by lowering the imbalance."""
        ceiling, lowered = FIRST_CEILING * max(1.0, self.dispersion_of(point) / 2), False
        while True:
            # Proving that a step is infeasible is slow, so one that is hopeless is not tried.
            known = self._memory.paths.get(ceiling, [])[1:2] if point is self.most_uniform else []
            if not any(self._too_far(bounds, x) for x, _ in ([(point, 0)] if lowered else known)):
                with suppress(SolverFailure):  # a step can be infeasible where the program is not
                    form = self._form(self._within(bounds), ceiling, 1.0)
                    return PlainRounds(form, self.solvers, 1.0).weight_step(point, ROUGH), True
            if lowered:
                if ceiling >= min(highest, self.form.counts.most_dispersion):
                    return point, False
                ceiling *= FIRST_CEILING
            point, failure = self.least_imbalance(ceiling, point, bounds)
            if self.meets(bounds, point):
                return point, True
            if failure is not None:  # on ever fewer rows, the search grows ill-conditioned
                return point, False
            lowered = True

    def _too_far(self, bounds: Bounds, point: Point) -> bool:
        """Whether steps that did nothing but lower the imbalance ended far from the bounds."""
        return any(
            point.value(term) - bounds[limit.name] > _OUT_OF_REACH * term.natural_size**2
            for limit, term in self.form.non_convex
            if limit.name in bounds
        )

    def find(self, bounds: Bounds, aim: Aim, start: Point | None = None) -> Descent | Point:
        """The least dispersed weights within the bounds and the cap, or else the nearest miss."""
        found = self.least_dispersion(bounds, aim, start=start)
        if self.accepts(found, aim.cap):
            return found
        # Under the cap itself the search takes another path, which may end somewhere better.
        closest = self.most_uniform_within(aim.cap)
        if closest is None:
            return self.most_uniform
        if isinstance(found, Point) and self.dispersion_of(found) <= aim.cap:
            closest = found
        cap = min(aim.cap, max(self.form.counts.most_dispersion, FIRST_CEILING))
        closest = self.least_imbalance(cap, closest, bounds, ROUGH)[0]
        if self.meets(bounds, closest):
            return self.least_dispersion(bounds, aim, start=closest)
        return closest

    def accepts(self, found: Descent | Point, cap: float) -> bool:
        return isinstance(found, Descent) and self.dispersion_of(found.point) <= cap * (1 + _EQUAL)

    def conclude(self, first: Descent, aim: Aim) -> tuple[Descent, bool]:
        """The start for the joint steps, and whether no other weights are feasible."""
        if self.form.n > _MANY_ROWS:
            self._memory.paths.clear()
        # If the weights may shrink, these are the nearest to uniform ones, and not the least.
        if self._distance or self.cap > self.dispersion_of(first.point) * (1 + _EQUAL):
            return first, False
        precise = replace(aim, rough=False, cap=math.inf)
        exact = self.least_dispersion(self.bounds, precise, start=Point(first.point.W))
        assert isinstance(exact, Descent)
        return exact, self.cap <= self.dispersion_of(exact.point) * (1 + _EQUAL)

    def refuse_contradictions(self, aim: Aim) -> None:
        """Raise if a miss is due to the convex constraints or the solver, and not to the search."""
        if self.most_uniform_within(aim.cap) is None:
            refuse_contradictions(self.form, self.form.on_weights)
        if self.failure is not None:
            raise self.failure

    def refuse(self, aim: Aim, closest: Point) -> NoReturn:
        """Say which bounds the nearest miss does not meet."""
        self.refuse_contradictions(aim)
        missed = []
        for limit, term in self.form.non_convex:
            if limit.bounded and not closest.value(term) <= limit.bound:
                gauge = self.form.gauge(limit.name, closest)
                value = check(gauge, gauge.sides([closest.W]))[0].value
                missed.append(f"{limit.name} ({quote(gauge.constraint)}) reached {value:.6g}")
        raise InfeasibleBoundsError(
            f"No weights were found that meet all the constraints. At best, {' and '.join(missed)}."
            " The search is local, so this says what was found, and not what is possible.",
            {},
        )

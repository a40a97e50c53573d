"""The search for a feasible start, along the frontier between imbalance and dispersion.

Its path depends only on the non-convex bounds, and not on the dispersion bound. So a fit under the
``bounds_`` of an earlier fit comes to the very weights from which those bounds were chosen.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import cvxpy as cp
import numpy as np

from ..common import Progress
from ..errors import SolverFailure
from ..solvers import Solvers
from ..steps import AffineNorm, Dispersion, Limit, Point, Task
from ._contradiction import refuse_contradictions
from ._loop import Descent, Watcher, descend
from ._memory import Memory, Path
from ._polish import is_feasible
from ._rounds import Rounds

Bounds = Mapping[str, float]  # on the non-convex terms, by name

#: The search first allows this many times the dispersion of uniform weights, then its square, ...
FIRST_CEILING = 4.0
#: Dispersions this close, relatively, are equal.
SAME = 1e-9
#: Among weights of equal imbalance, this penalty picks the least dispersed.
_TIE_BREAK = 1e-5
#: The KKT residual at which a start is good enough; its dispersion is then off by about the square.
_ROUGH = 1e-3
#: Where little slack is left, the residual must be below this multiple of the slack's square root.
_OF_SLACK = 0.01
#: The tolerance and the most rounds for one descent of the imbalance.
_IMBALANCE_TOL, _MOST_ROUNDS = 1e-5, 100
#: With several non-convex bounds, the penalties on those still violated grow by this factor.
_REWEIGHTINGS, _REWEIGHTING = 6, 10.0
#: Where the imbalance has stopped falling, no step can remove this fraction of its natural size.
_OUT_OF_REACH = 0.1
#: A residual that is large.
_FAR = 0.1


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


class Search:
    def __init__(self, task: Task, solvers: Solvers, memory: Memory | None = None) -> None:
        self.task, self.solvers, self._memory = task, solvers, memory or Memory()
        term = Dispersion(task.W, 1 / (task.n * task.unit**2), task.unit, task.counts)
        self.dispersion = task.dispersion or Limit("dispersion", term)
        self._uniform: float = self.dispersion.term.uniform  # type: ignore[attr-defined]
        self._convex = [
            replace(limit, penalty=0.0)
            for limit in task.limits
            if limit.term.convex and limit is not task.dispersion
        ]
        self._non_convex = [limit for limit, _ in task.non_convex if limit.bounded]
        #: Set if the solver could not take even the first step towards less imbalance.
        self.failure: SolverFailure | None = None
        #: The task's own bounds.
        self.bounds = {limit.name: limit.bound for limit in self._non_convex}
        self.cap = self.dispersion.bound / self._uniform

    def dispersion_of(self, point: Point) -> float:
        return point.value(self.dispersion.term) / self._uniform

    def _task(self, held: list[Limit], cap: float, penalty: float) -> Task:
        """The convex constraints and ``held``, with a cap and a penalty on the dispersion."""
        dispersion = replace(self.dispersion, bound=cap * self._uniform, penalty=penalty)
        if self._distance is None:
            return self.task.weights_only([*held, dispersion, *self._convex])
        distance = Limit("distance", self._distance, penalty=penalty)
        return self.task.weights_only(
            [*held, replace(dispersion, penalty=0), distance, *self._convex]
        )

    @cached_property
    def _distance(self) -> AffineNorm | None:
        """Where nothing keeps the weights from 0, their distance from uniform ones is minimised."""
        task = self.task
        if not is_feasible(task.weights_only(self._convex), Point(np.zeros(task.n))):
            return None
        return self._distance_from(task.uniform(), math.sqrt(self._uniform / task.n))

    def _distance_from(self, point: Point, factor: float) -> AffineNorm:
        task = self.task
        slopes = factor / task.unit / np.sqrt(task.counts.mass)
        return AffineNorm(cp.multiply(slopes, task.W - point.W), task.W, task.unit)

    def _within(self, bounds: Bounds) -> list[Limit]:
        return [replace(limit, bound=bounds[limit.name]) for limit in self._non_convex]

    def meets(self, bounds: Bounds, point: Point) -> bool:
        return is_feasible(self.task.weights_only([*self._within(bounds), *self._convex]), point)

    @property
    def plainest(self) -> Point:
        """Uniform weights, or the least dispersed ones that the convex constraints allow."""
        self._memory.plainest = self._memory.plainest or self._find_plainest()
        return self._memory.plainest

    def _find_plainest(self) -> Point:
        point, convex = self.task.uniform(), self.task.weights_only(self._convex)
        if is_feasible(convex, point):
            return point
        # Looking for a contradiction can cost far more than the step, so it comes second.
        try:
            point = Rounds(self._task([], math.inf, 1.0), self.solvers).weight_step(point)
        except SolverFailure:
            refuse_contradictions(convex, weights=True)
            raise
        if not is_feasible(convex, point):
            refuse_contradictions(convex, weights=True)
        return point

    def near(self, point: Point) -> Point:
        """The weights nearest to the given ones that meet the convex constraints."""
        task, plainest = self.task, self.plainest
        distance = self._distance_from(point, 1.0)
        convex = task.weights_only([Limit("distance", distance, penalty=1.0), *self._convex])
        nearest = Rounds(convex, Solvers.assign(convex)).weight_step(plainest)
        # A little of every row keeps each group's mean defined.
        return Point(nearest.W + _ROUGH * (plainest.W - nearest.W))

    def plainest_within(self, cap: float) -> Point | None:
        """The same under a cap on the dispersion, which may call for a lower total."""
        point, task = self.plainest, self._task([], math.inf, 1.0)
        if self.dispersion_of(point) > cap * (1 + SAME):
            point = Point(point.W * math.sqrt(cap / self.dispersion_of(point)))
            if not is_feasible(task, point):
                point = Rounds(task, self.solvers).weight_step(self.plainest)
        return point if self.dispersion_of(point) <= cap * (1 + SAME) else None

    def least_imbalance(
        self, cap: float, start: Point, enough: Bounds, tol: float = 0.1
    ) -> tuple[Point, SolverFailure | None]:
        """Lower the non-convex terms under a cap, stopping early once they are within ``enough``.

        It also stops once a round gains less than ``tol`` of the gain so far and of the excess,
        or two together do where the residual is still large, as it is on the way out of a saddle.
        """
        terms = {x.name: term for x, term in self.task.non_convex if x.name in self.bounds}
        penalties = {name: term.natural_size**-2 for name, term in terms.items()}
        values: list[float] = []

        def enough_gained(point: Point, residual: float) -> bool:
            over = (penalties[k] * max(point.value(t) - enough[k], 0) for k, t in terms.items())
            values.append(sum(over))
            if not values[-1] or len(values) < 3:
                return not values[-1]
            gain = values[-3 if residual > _FAR else -2] - values[-1]
            return gain < tol * min(values[0] - values[-1], 2 * values[-1])

        for _ in range(_REWEIGHTINGS if len(terms) > 1 else 1):
            held = [
                Limit(name, term.squared, penalty=penalties[name]) for name, term in terms.items()
            ]
            task = self._task(held, cap, _TIE_BREAK / self._uniform)
            rounds = _MOST_ROUNDS if cap > self._least_possible * (1 + SAME) else 0
            known = self._memory.paths if start is self.plainest and len(terms) == 1 else {}
            start, failure = self._follow(
                task, known.setdefault(cap, [(start, math.inf)]), enough_gained, rounds
            )
            values.clear()
            if failure is not None and not self.solvers.weights.succeeded:
                self.failure = failure
            if not (violated := [k for k, term in terms.items() if start.value(term) > enough[k]]):
                break
            for name in violated:
                penalties[name] *= _REWEIGHTING
        return start, failure

    def _follow(
        self, task: Task, path: Path, stop: Watcher, rounds: int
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

        found = descend(
            task, self.solvers, start, _IMBALANCE_TOL, rounds + 1 - len(path), watch, goal=math.inf
        )
        return found.point, found.failure

    @cached_property
    def _least_possible(self) -> float:
        """The dispersion of equal weights at the lowest total that is allowed."""
        level = 0.0 if self._distance is not None else 1.0
        for limit in self._convex:
            if isinstance(limit.term, AffineNorm) and limit.bounded and len(limit.term.offset) == 1:
                level = min(level, max(1 - math.sqrt(limit.bound) / limit.term.natural_size, 0.0))
        return level**2 if all(rows.equality for rows in self.task.rows) else 0.0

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
        key = *bounds.values(), max(highest, FIRST_CEILING), start
        found, met, residual = self._memory.found.get(key, (None, None, math.inf))
        if isinstance(found, Point) or met == aim:
            return found
        if found and enough and enough(found.point, residual):
            return found
        point = found.point if found else start or self.plainest
        if start is None and not found:
            self.solvers.weights.reset()
        if not (found or self.meets(bounds, point)):
            point, entered = self._enter(bounds, point, highest)
            if not entered:
                self._memory.found[key] = point, None, math.inf
                return point
        early = False

        def rough_enough(point: Point) -> float:
            slack = min(aim.cap / self.dispersion_of(point), aim.ratio or math.inf) - 1
            return min(_ROUGH, _OF_SLACK * math.sqrt(slack)) if aim.rough and slack > 0 else -1.0

        def watch(point: Point, residual: float) -> bool:
            nonlocal early
            Progress.tick("finding a feasible start", residual)
            if residual <= rough_enough(point):
                return True
            return (early := bool(enough and enough(point, residual)))

        task = self._task(self._within(bounds), math.inf, 1.0)
        trial = bool(enough and start)
        final, goal = not (aim.rough or trial), math.inf if trial else rough_enough(point)
        found = descend(task, self.solvers, point, aim.tol, aim.max_iter, watch, final, goal)
        self._memory.found[key] = found, None if early else aim, found.state.residual
        return found

    def _enter(self, bounds: Bounds, point: Point, highest: float) -> tuple[Point, bool]:
        """Reach the bounds: in one step if possible, or else by lowering the imbalance."""
        ceiling, lowered = FIRST_CEILING * max(1.0, self.dispersion_of(point) / 2), False
        while True:
            # Proving that a step is infeasible is slow, so one that is hopeless is not tried.
            known = self._memory.paths.get(ceiling, [])[1:2] if point is self.plainest else []
            if not any(self._too_far(bounds, x) for x, _ in ([(point, 0)] if lowered else known)):
                with suppress(SolverFailure):  # a step can be infeasible where the program is not
                    task = self._task(self._within(bounds), ceiling, 1.0)
                    return Rounds(task, self.solvers, 1.0).weight_step(point, _ROUGH), True
            if lowered:
                if ceiling >= min(highest, self.task.counts.most_dispersion):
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
            for limit, term in self.task.non_convex
            if limit.name in bounds
        )

    def find(self, bounds: Bounds, aim: Aim, start: Point | None = None) -> Descent | Point:
        """The least dispersed weights within the bounds and the cap, or else the nearest miss."""
        found = self.least_dispersion(bounds, aim, start=start)
        if self.accepts(found, aim.cap):
            return found
        # Under the cap itself the search takes another path, which may end somewhere better.
        closest = self.plainest_within(aim.cap)
        if closest is None:
            return self.plainest
        if isinstance(found, Point) and self.dispersion_of(found) <= aim.cap:
            closest = found
        cap = min(aim.cap, max(self.task.counts.most_dispersion, FIRST_CEILING))
        closest = self.least_imbalance(cap, closest, bounds, _ROUGH)[0]
        if self.meets(bounds, closest):
            return self.least_dispersion(bounds, aim, start=closest)
        return closest

    def accepts(self, found: Descent | Point, cap: float) -> bool:
        return isinstance(found, Descent) and self.dispersion_of(found.point) <= cap * (1 + SAME)

"""Rounds that start from an extrapolated θ and linearisation point, which saves most of them."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ..common import Array
from ..errors import SolverFailure
from ..solvers import with_theta
from ..steps import Point
from ._anderson import Anderson
from ._rounds import Rounds

#: A linearisation point may differ from the present one by this factor in any denominator.
_TRUSTED_RATIO = 2.0


class Accelerated:
    """Wraps plain rounds. If an extrapolated round does not pay, it takes the plain one.

    The state is one vector: the moments of each non-convex term, and θ if the loss is smooth.
    """

    def __init__(self, plain: Rounds, start: Point) -> None:
        self._plain, self._task, self._model = plain, plain.task, start.model
        self._terms = [term for _, term in self._task.non_convex]
        self._ends = [0, *accumulate(len(start.moments(term)) for term in self._terms), None]
        self._size = math.sqrt(2 * self._task.scale(start))
        self._past, self._resting = Anderson(self._image), False

    def _pack(self, point: Point) -> Array:
        theta: Any = [] if self._model is None else point.theta
        return np.concatenate([*(point.moments(term) for term in self._terms), theta])

    def _split(self, state: Array) -> list[Array]:
        return [state[start:end] for start, end in pairwise(self._ends)]

    def _image(self, change: Array) -> Array:
        *moments, theta = self._split(change)
        parts = [term.nonlinear(part) for term, part in zip(self._terms, moments)]
        return np.concatenate(
            [*parts, self._model.image(theta) / self._size if self._model else []]
        )

    def take(self, point: Point, precision: float) -> Point | None:
        if self._past.swinging:
            self._plain.steady()
        source = None if self._resting else self._past.propose()
        better = None if source is None else self._extrapolated(point, source, precision)
        self._resting = source is not None and better is None
        if self._resting:
            self._past.clear()
        if better is None:
            source, better = self._pack(point), self._plain.take(point, precision)
        if better is not None and source is not None and source.size:
            self._past.record(source, self._pack(better))
        return better

    def _extrapolated(self, point: Point, state: Array, precision: float) -> Point | None:
        *moments, theta = self._split(state)
        for term, guess in zip(self._terms, moments):
            ratios = term.denominators(guess) / term.denominators(point.moments(term))
            trusted = np.all((ratios > 1 / _TRUSTED_RATIO) & (ratios < _TRUSTED_RATIO))
            if not (trusted and math.isfinite(term.value(guess))):
                return None
        ahead = point if self._model is None else with_theta(self._task, point, theta)
        if not math.isfinite(self._task.objective(ahead)):
            return None
        centres = {limit.name: guess for (limit, _), guess in zip(self._task.non_convex, moments)}
        try:
            moved = self._plain.weight_step(ahead, precision, centres, attempts=1)
            del ahead
            # The extrapolated θ may be infeasible, so the β-step starts from the last one.
            moved = self._plain.beta_step(
                replace(moved, theta=point.theta, loss=point.loss), precision
            )
        except SolverFailure:
            return None  # a step around a guess may well be infeasible
        return moved if self._plain.improves(moved, point) else None

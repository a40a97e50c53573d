"""Rounds that start from an extrapolated θ and linearisation point, which saves most of them."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ..common import Array
from ..errors import SolverFailure
from ..steps import Point
from ..terms import Balance
from ._anderson import Anderson
from ._rounds import Rounds

#: A linearisation point may differ from the present one by this factor in any denominator.
_TRUSTED_RATIO = 2.0


class Accelerated:
    """Wraps plain rounds. If an extrapolated round does not pay, it takes the plain one.

    The state is one vector: the moments of each non-convex term, and θ if the loss is smooth.
    """

    def __init__(self, plain: Rounds, start: Point) -> None:
        self._plain, self._split, self._model = plain, plain.split, start.model
        terms = {limit.name: term for limit, term in self._split.non_convex}
        self._terms = {name: term for name, term in terms.items() if isinstance(term, Balance)}
        self._ends = [0, *accumulate(len(start.moments(term)) for term in terms.values()), None]
        self._size = math.sqrt(2 * self._split.scale(start))
        self._past = Anderson(self._image)

    def take(self, point: Point, precision: float) -> Point | None:
        source, better = self._past.propose(), None
        if source is not None and (better := self._extrapolated(point, source, precision)) is None:
            self._past.clear()
        if better is None:
            source, better = self._pack(point), self._plain.take(point, precision)
        if better is not None and source is not None and source.size:
            self._past.record(source, self._pack(better))
        return better

    def _extrapolated(self, point: Point, state: Array, precision: float) -> Point | None:
        """A round from the given state, or None if it finds nothing lower than the point."""
        plain, (*moments, theta) = self._plain, self._unpack(state)
        for term, guess in zip(self._terms.values(), moments):
            ratios = term.denominators(guess) / term.denominators(point.moments(term))
            trusted = np.all((ratios > 1 / _TRUSTED_RATIO) & (ratios < _TRUSTED_RATIO))
            if not (trusted and math.isfinite(term.value(guess))):
                return None
        ahead = point if self._model is None else self._split.with_theta(point, theta)
        if not math.isfinite(self._split.objective(ahead)):
            return None
        try:
            moved = plain.weight_step(ahead, precision, dict(zip(self._terms, moments)), attempts=1)
            # Under constraints the extrapolated θ may be infeasible, so the β-step does not use it.
            if (block := self._split.coefficients) is not None and block.constraints:
                moved = replace(moved, theta=point.theta, loss=point.loss)
            del ahead
            moved = plain.beta_step(moved, precision)
        except SolverFailure:
            return None  # a step around a guess may well be infeasible
        return moved if plain.improves(moved, point) else None

    def _pack(self, point: Point) -> Array:
        theta: Any = [] if self._model is None else point.theta
        return np.concatenate([*(point.moments(term) for term in self._terms.values()), theta])

    def _unpack(self, state: Array) -> list[Array]:
        return [state[start:end] for start, end in pairwise(self._ends)]

    def _image(self, change: Array) -> Array:
        """A change of state, in coordinates where its length says how much it matters."""
        *moments, theta = self._unpack(change)
        parts = [term.nonlinear(part) for term, part in zip(self._terms.values(), moments)]
        in_theta = self._model.image(theta) / self._size if self._model else []
        return np.concatenate([*parts, in_theta])

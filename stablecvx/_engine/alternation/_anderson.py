"""Anderson acceleration: rounds that start from an extrapolated θ and linearisation point."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ..._common import Array
from ...errors import SolverFailure
from ..form import Point
from ._loop import PlainRounds, Rounds

_DEPTH = 10  # past rounds
#: Directions in which past rounds differ by less than this, relatively, are noise.
_RCOND = 1e-6
#: If a round leaves more than this fraction of the squared residual, it is not contracting.
_NO_CONTRACTION = 0.8
#: A linearisation point may differ from the present one by this factor in any denominator.
_TRUSTED_RATIO = 2.0


class Anderson(Rounds):
    """Wraps plain rounds. If an extrapolated round does not pay, it takes the plain one.

    A round maps a *state* to the next: the moments of each non-convex term, and θ if the loss is
    smooth. The extrapolated state is the mixture of past outputs whose residual is least.
    """

    def __init__(self, plain: PlainRounds, start: Point) -> None:
        self._plain, self.form, self.solver = plain, plain.form, plain.solver
        self._terms = {limit.name: term for limit, term in self.form.balances}
        self._ends = [0, *accumulate(len(start.moments(x)) for x in self._terms.values()), None]
        self._model, self._size = start.model, math.sqrt(2 * self.form.scale(start))
        self._last: tuple[Array, Array] | None = None  # an output and its residual
        #: The differences between successive outputs, and between their residuals.
        self._moves: deque[Array] = deque(maxlen=_DEPTH)
        self._changes: deque[Array] = deque(maxlen=_DEPTH)

    def take(self, point: Point, precision: float) -> Point | None:
        state = self._mixture()
        better = None if state is None else self._extrapolated(point, state, precision)
        if state is not None and better is None:
            self._last = None
            self._moves.clear()
            self._changes.clear()
        if state is None or better is None:
            state, better = self._pack(point), self._plain.take(point, precision)
        if better is not None and state.size:
            output = self._pack(better)
            residual = self._image(output - state)
            if self._last is not None:
                self._moves.append(output - self._last[0])
                self._changes.append(residual - self._last[1])
            self._last = output, residual
        return better

    def _mixture(self) -> Array | None:
        if self._last is None or not self._moves:
            return None
        (output, residual), changes = self._last, np.array(self._changes)
        values, vectors, _ = lapack.dsyevd(changes @ changes.T)
        kept = values > _RCOND**2 * values[-1]
        shares = vectors[:, kept] @ ((changes @ residual) @ vectors[:, kept] / values[kept])
        jump, before = -shares @ np.array(self._moves), residual - changes[-1]
        # Where the rounds move steadily away from a saddle, the mixture points back at it. The
        # opposite jump speeds them on their way, which saves CRLR a third of its steps.
        leaving = (
            residual @ residual > _NO_CONTRACTION * (before @ before) and before @ residual > 0
        )
        return output - jump if leaving and self._image(jump) @ residual < 0 else output + jump

    def _extrapolated(self, point: Point, state: Array, precision: float) -> Point | None:
        """A round from the given state, or None if it finds nothing lower than the point."""
        plain, (*moments, theta) = self._plain, self._unpack(state)
        for term, guess in zip(self._terms.values(), moments):
            ratios = term.denominators(guess) / term.denominators(point.moments(term))
            trusted = ((ratios > 1 / _TRUSTED_RATIO) & (ratios < _TRUSTED_RATIO)).all()
            if not (trusted and math.isfinite(term.value(guess))):
                return None
        ahead = point if self._model is None else self.form.with_theta(point, theta)
        if not math.isfinite(self.form.objective(ahead)):
            return None
        try:
            moved = plain.weight_step(ahead, precision, dict(zip(self._terms, moments)))
            # Under constraints the extrapolated θ may be infeasible, so the β-step does not use it.
            if (block := self.form.coefficients) is not None and block.constraints:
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
        in_theta = self._model.image(theta) / self._size if self._model else theta
        return np.concatenate([*parts, in_theta])

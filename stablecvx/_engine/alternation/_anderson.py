"""Anderson acceleration: rounds that start from an extrapolated θ and linearisation point.

A round maps a *state* to the next. The state is the moments of each non-convex term, and θ if the
loss is smooth. A round's *residual* is the change that it makes to the state. The extrapolated
state is the combination of the last rounds' outputs whose combined residual is least.
"""

from __future__ import annotations

import math
from collections import deque
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ..._common import Array
from ...errors import SolverFailure
from ..form import Point
from ..terms import Balance
from ._rounds import PlainRounds

_DEPTH = 10  # past rounds
#: Directions in which past rounds differ by less than this, relatively, are noise.
_RCOND = 1e-6
#: If a round leaves more than this fraction of the squared residual, it is not contracting.
_NO_CONTRACTION = 0.8
#: An extrapolated state may change any of a term's denominators by up to this factor.
_TRUSTED_RATIO = 2.0


class Anderson:
    """Wraps plain rounds. If an extrapolated round ends higher, it takes the plain one."""

    def __init__(self, plain: PlainRounds, start: Point) -> None:
        self._plain, self.form, self.solver = plain, plain.form, plain.solver
        self._terms = {limit.name: term for limit, term in self.form.balances}
        self._ends = [0, *accumulate(len(start.moments(x)) for x in self._terms.values()), None]
        #: How much a change of θ matters. There is none if the loss is not smooth.
        self._metric = start.metric
        self._theta_unit = math.sqrt(2 * self.form.objective(start).scale)
        self._last: tuple[Array, Array] | None = None  # an output and its residual
        self._output_changes: deque[Array] = deque(maxlen=_DEPTH)
        self._residual_changes: deque[Array] = deque(maxlen=_DEPTH)

    def take(self, point: Point, precision: float) -> Point | None:
        if (state := self._extrapolate()) is not None:
            if better := self._round_from(point, state, precision):
                self._remember(state, better)
                return better
            self._forget()
        if better := self._plain.take(point, precision):
            self._remember(self._state_of(point), better)
        return better

    def _remember(self, state: Array, result: Point) -> None:
        if not state.size:
            return
        output = self._state_of(result)
        residual = self._scaled(output - state)
        if self._last is not None:
            self._output_changes.append(output - self._last[0])
            self._residual_changes.append(residual - self._last[1])
        self._last = output, residual

    def _forget(self) -> None:
        self._last = None
        self._output_changes.clear()
        self._residual_changes.clear()

    def _extrapolate(self) -> Array | None:
        if self._last is None or not self._output_changes:
            return None
        (output, residual), changes = self._last, np.array(self._residual_changes)
        # Least squares, by the eigenvectors of the small Gram matrix.
        values, vectors, _ = lapack.dsyevd(changes @ changes.T)
        kept = values > _RCOND**2 * values[-1]
        shares = vectors[:, kept] @ ((changes @ residual) @ vectors[:, kept] / values[kept])
        jump = -shares @ np.array(self._output_changes)
        # Where the rounds move steadily away from a saddle, the combination points back at it. The
        # opposite jump speeds them on their way, which saves CRLR a third of its steps.
        before = residual - changes[-1]
        is_leaving = (
            residual @ residual > _NO_CONTRACTION * (before @ before) and before @ residual > 0
        )
        return output - jump if is_leaving and self._scaled(jump) @ residual < 0 else output + jump

    def _round_from(self, point: Point, state: Array, precision: float) -> Point | None:
        """A round from the given state, or None if it ends higher than the point."""
        plain, (*moments, theta) = self._plain, self._parts(state)
        if not all(map(partial(_is_trusted, point), self._terms.values(), moments)):
            return None
        moved = point if self._metric is None else self.form.with_theta(point, theta)
        if not math.isfinite(self.form.objective(moved).value):
            return None
        try:
            moved = plain.weight_step(moved, precision, dict(zip(self._terms, moments)))
            # The extrapolated θ may break its constraints, so the β-step must not start from it.
            if self.form.coefficients.constraints:
                moved = replace(moved, theta=point.theta, loss=point.loss)
            moved = plain.beta_step(moved, precision)
        except SolverFailure:
            return None  # a step around a guess may well be infeasible
        return moved if plain.improves(moved, point) else None

    def _state_of(self, point: Point) -> Array:
        theta: Any = [] if self._metric is None else point.theta
        return np.concatenate([*map(point.moments, self._terms.values()), theta])

    def _parts(self, state: Array) -> list[Array]:
        return [state[start:end] for start, end in pairwise(self._ends)]

    def _scaled(self, change: Array) -> Array:
        """A change of state, in coordinates where its length says how much it matters."""
        *moments, theta = self._parts(change)
        # A moment in which a term is linear does not change that term's linearisation.
        parts = [term.nonlinear(part) for term, part in zip(self._terms.values(), moments)]
        in_theta = self._metric.image(theta) / self._theta_unit if self._metric else theta
        return np.concatenate([*parts, in_theta])


def _is_trusted(point: Point, term: Balance, guess: Array) -> bool:
    """Whether a term can be linearised at guessed moments, which no weights may attain."""
    if term.divides:
        ratios = term.denominators(guess) / term.denominators(point.moments(term))
        if not ((ratios > 1 / _TRUSTED_RATIO) & (ratios < _TRUSTED_RATIO)).all():
            return False
    return math.isfinite(term.value(guess))

"""The network's step: the printed loss under the printed constraints, with the weights fixed.

The step is not convex. It is solved by an augmented Lagrangian over L-BFGS, and Newton's method
then puts the answer within the constraints.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy.optimize import minimize, nnls

from .._common import Array
from ..programs import Network
from ._jax import compiled

#: The terms that depend on the network or on beta, in the order that `_terms` gives them.
TERMS = ("lambda1", "lambda2", "lambda4", "lambda5", "lambda7")

#: The multipliers are updated this often in a step.
_UPDATES = 4
#: The quadratic penalty starts at the first of these with which the bounds end up met. Under a
#: soft one the decoder can decay to 0, which is a saddle that no later multiplier frees it from.
_STIFFNESSES = (3.0, 300.0, 3e4)
#: A step aims this far inside each bound, relatively, so that rounding cannot put it outside.
_MARGIN = 1e-7
_MOST_CORRECTIONS = 30
#: A constraint that is slack by less than this, relatively, may take a multiplier.
_ACTIVE = 1e-3

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Parameters:
    network: Network
    beta: Array
    intercept: float

    @property
    def parts(self) -> list[Array]:
        layers = (*self.network.encoder, *self.network.decoder)
        return [*(part for layer in layers for part in layer), self.beta, np.array(self.intercept)]

    @classmethod
    def of(cls, vector: Any, shapes: Shapes) -> Parameters:
        ends = pairwise([0, *accumulate(map(math.prod, shapes))])
        *parts, beta, intercept = (vector[a:b].reshape(s) for (a, b), s in zip(ends, shapes))
        layers = list(zip(parts[::2], parts[1::2]))
        return cls(Network(layers[: len(layers) // 2], layers[len(layers) // 2 :]), beta, intercept)


def random_network(random: Any, widths: Sequence[int]) -> Network:
    """``widths`` runs from the features to the codes. The decoder mirrors the encoder."""

    def layers(widths: Sequence[int]) -> list[tuple[Array, Array]]:
        return [(random.normal(size=s), np.zeros(s[1])) for s in pairwise(widths)]

    return Network(layers(widths), layers(widths[::-1]))


def _terms(jax: Any, shapes: Shapes, balanced: bool) -> Any:
    """The loss, then the `TERMS`. The balance term is costly, so it is 0 unless it is needed."""
    xp = jax.numpy

    def terms(vector: Any, columns: Any, y: Any, W: Any, squares: Any, contrasts: Any) -> Any:
        X, at = columns.T, Parameters.of(vector, shapes)
        network, beta, balance = at.network, at.beta, 0.0
        loss = W @ xp.logaddexp(0, (1 - 2 * y) * (network.codes(X) @ beta + at.intercept))
        if balanced:
            balance = xp.sum(xp.sum(contrasts[:, None] * network.masked_codes(X).mT, axis=2) ** 2)
        errors = squares @ network.errors(X)
        return xp.array([loss, balance, errors, beta @ beta, xp.abs(beta).sum(), network.size()])

    return terms


def _lagrangian(jax: Any, shapes: Shapes, balanced: bool) -> Any:
    terms, xp = _terms(jax, shapes, balanced), jax.numpy

    def value(vector: Any, data: Any, *numbers: Any) -> Any:
        slopes, inverse_bounds, multipliers, stiffness = numbers
        found = terms(vector, *data)
        # A norm is better conditioned than its square. Without a bound, the excess is -1.
        excess = xp.sqrt(found[1:] * inverse_bounds + 1e-30) - 1
        pushed = xp.maximum(multipliers + stiffness * excess, 0)
        return slopes @ found + pushed @ pushed / (2 * stiffness), found

    return jax.value_and_grad(value, has_aux=True)


class NetworkStep:
    """``bounds`` and ``penalties`` are keyed by term. ``moving`` says what else may change."""

    def __init__(
        self,
        X: Array,
        y: Array,
        W: Array,
        counts: Array,
        start: Parameters,
        bounds: Mapping[str, float],
        penalties: Mapping[str, float] | None = None,
        moving: Sequence[str] = (),
    ) -> None:
        self._shapes = tuple(part.shape for part in start.parts)
        self._start = np.concatenate([np.ravel(part) for part in start.parts])
        self._free = np.ones(len(self._start), dtype=bool)
        self._free[-1 - len(start.beta) : -1] = "beta" in moving
        self._free[-1] = "intercept" in moving
        self._bounds = np.array([bounds.get(name, math.inf) for name in TERMS])
        self._slopes = np.array([1.0, *((penalties or {}).get(name, 0.0) for name in TERMS)])
        self._held = (0 < self._bounds) & (self._bounds < math.inf)
        self._evaluate = compiled(_lagrangian, self._shapes, bool(self._bounds[0] < math.inf))
        inside, outside = X.T * W, (1 - X.T) * W
        totals = [
            np.where(part.any(axis=1), part.sum(axis=1), np.nan) for part in (inside, outside)
        ]
        contrasts = np.nan_to_num(inside / totals[0][:, None] - outside / totals[1][:, None])
        self._data = np.ascontiguousarray(X.T), y, W, W**2 / counts, np.ascontiguousarray(contrasts)

    def _combination(self, vector: Array, slopes: Array) -> tuple[Array, Array]:
        """The loss and the terms, and the gradient of a linear combination of them."""
        nothing = np.zeros(len(TERMS))
        (_, found), gradient = self._evaluate(vector, self._data, slopes, nothing, nothing, 1.0)
        return found, gradient * self._free

    def _normals(self, vector: Array, which: Array) -> Array:
        """The gradients of the chosen terms, each relative to its bound."""
        rows = np.eye(len(TERMS) + 1)[1:][which] / self._bounds[which, None]
        return np.reshape([self._combination(vector, row)[1] for row in rows], (-1, len(vector)))

    def _stationarity(self, vector: Array) -> tuple[Array, float, float]:
        """The best multipliers, the fraction of the gradient that they leave, and the objective."""
        found, gradient = self._combination(vector, self._slopes)
        active = self._held & (found[1:] >= (1 - _ACTIVE) * self._bounds)
        multipliers, length = np.zeros(len(TERMS)), float(np.linalg.norm(gradient))
        left = length
        if active.any():
            multipliers[active], left = nnls(self._normals(vector, active).T, -gradient)
        return multipliers, left / (length or 1.0), float(self._slopes @ found)

    def residual(self) -> float:
        """The KKT residual at the start: 0 if it is stationary, and at most 1."""
        return self._stationarity(self._start)[1]

    def solve(self, iterations: int) -> tuple[Parameters, list[str]]:
        """Where that many iterations lead, and the bounds that are not met there."""
        for stiffness in _STIFFNESSES:
            vector, unmet = self._correct(self._descend(iterations, stiffness))
            if not unmet:
                break
        found = Parameters.of(vector, self._shapes)
        return replace(found, intercept=float(found.intercept)), unmet

    def _descend(self, iterations: int, stiffness: float) -> Array:
        vector = self._start.copy()
        multipliers, _, objective = self._stationarity(vector)
        slopes, multipliers = self._slopes / objective, 2 * multipliers / objective
        inverse = np.divide(1, self._bounds, out=np.zeros(len(TERMS)), where=self._held)

        def lagrangian(vector: Array) -> tuple[float, Array]:
            numbers = slopes, inverse, multipliers, stiffness
            (value, _), gradient = self._evaluate(vector, self._data, *numbers)
            return float(value), gradient * self._free

        updates = _UPDATES if self._held.any() else 1
        for _ in range(updates):
            options = {"maxiter": iterations // updates, "maxcor": 20}
            vector = minimize(lagrangian, vector, jac=True, method="L-BFGS-B", options=options).x
            excess = np.sqrt(self._combination(vector, slopes)[0][1:] * inverse) - 1
            multipliers = np.maximum(multipliers + stiffness * excess, 0)
            stiffness *= 2
        return vector

    def _correct(self, vector: Array) -> tuple[Array, list[str]]:
        targets, aimed = (1 - _MARGIN) * self._bounds, np.zeros(len(TERMS), dtype=bool)
        for attempt in range(_MOST_CORRECTIONS + 1):
            values = self._combination(vector, self._slopes)[0][1:]
            unmet = ~(values <= self._bounds)
            if attempt == _MOST_CORRECTIONS or not (unmet & self._held).any():
                break
            aimed |= unmet & self._held
            excess = (values[aimed] - targets[aimed]) / self._bounds[aimed]
            move = np.linalg.lstsq(self._normals(vector, aimed), excess)[0]
            vector = vector - move / max(1.0, float(np.abs(move).max()))
        return vector, [name for name, missed in zip(TERMS, unmet) if missed]

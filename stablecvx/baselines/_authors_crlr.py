"""The algorithm of the code that CRLR's authors released."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.utils import check_random_state

from .._common import Array, check_count, check_finite
from ..programs import check_size, thresholds
from ._binary import BinaryClassifier

#: The rounds end once the objective moves by less than this.
_LEAST_CHANGE = 1e-3
#: A step is halved at most this often, by when it is below rounding error.
_MOST_HALVINGS = 60

Smooth = Callable[[Array], tuple[float, Array]]


class AuthorsCRLR(BinaryClassifier):
    """The penalised form with W = ω², by accelerated proximal gradient with backtracking::

        minimise  Σᵢ Wᵢ lossᵢ + μ1 balance + μ2 ‖W‖² + μ3 ‖β‖² + μ4 ‖β‖₁ + μ5 (Σ W − 1)²

    A round is one step on β and one on ω, from β = 0.5 and ω ~ U(0, 1). The defaults are those of
    the authors' demonstration. As there, the model has no intercept and sees features of ±1: each
    is split as `stablecvx.CRLR` splits it.

    Parameters
    ----------
    multipliers
        μ1 to μ5.
    max_iter
        The most rounds.
    random_state
        The seed, or a random number generator.
    """

    def __init__(
        self,
        multipliers: tuple[float, ...] = (0.1, 1.0, 0.0, 0.001, 1.0),
        max_iter: int = 1000,
        random_state: Any = None,
    ) -> None:
        self.multipliers = multipliers
        self.max_iter = max_iter
        self.random_state = random_state

    def _fit(self, X: Array, y: Array) -> None:
        check_size(*X.shape)
        check_count("max_iter", self.max_iter, 1)
        mu = check_finite("multipliers", self.multipliers, 1)
        if len(mu) != 5 or mu.min() < 0:
            raise ValueError(f"multipliers must be five numbers, 0 or more; got {mu.tolist()}.")
        self.thresholds_ = thresholds(X, "auto")
        objective = Objective(self._signs(X), 1 - 2 * y, mu)
        beta = _Descent(np.full(X.shape[1], 0.5), mu[3])
        omega, before = _Descent(check_random_state(self.random_state).rand(len(X)), 0.0), np.inf
        for index in range(1, self.max_iter + 1):
            beta.step(partial(objective.in_beta, omega.point**2), index)
            value = omega.step(partial(objective.in_omega, beta.point), index)
            value += mu[2] * beta.point @ beta.point + mu[3] * np.abs(beta.point).sum()
            if abs(before - value) < _LEAST_CHANGE:
                break
            before = value
        self.beta_, self.weights_, self.n_iter_ = beta.point, omega.point**2, index

    def _signs(self, X: Array) -> Array:
        return np.where(X > self.thresholds_, 1.0, -1.0)

    def _log_odds(self, X: Array) -> Array:
        return self._signs(X) @ self.beta_


@dataclass(frozen=True)
class Objective:
    """The smooth terms that depend on each block, with their gradient. ``sign`` is 1 − 2y."""

    X: Array
    sign: Array
    mu: Array

    def in_beta(self, W: Array, beta: Array) -> tuple[float, Array]:
        margins, ridge = self.sign * (self.X @ beta), self.mu[2]
        gradient = (W * self.sign * expit(margins)) @ self.X + 2 * ridge * beta
        return W @ np.logaddexp(0, margins) + ridge * beta @ beta, gradient

    def in_omega(self, beta: Array, omega: Array) -> tuple[float, Array]:
        X, W, (balance, dispersion, _, _, total) = self.X, omega**2, self.mu
        splits = np.flatnonzero(np.ptp(X, axis=0))
        treated = X[:, splits] > 0
        groups = [group / (W @ group) for group in (treated, ~treated)]
        means = [(group.T * W) @ X for group in groups]
        gaps = means[0] - means[1]
        gaps[np.arange(len(splits)), splits] = 0.0
        along = X @ gaps.T
        inside, outside = (
            (group * (along - (gaps * mean).sum(axis=1))).sum(axis=1)
            for group, mean in zip(groups, means)
        )
        losses, excess = np.logaddexp(0, self.sign * (X @ beta)), W.sum() - 1
        value = W @ losses + balance * np.sum(gaps**2) + dispersion * W @ W + total * excess**2
        slopes = losses + 2 * (balance * (inside - outside) + dispersion * W + total * excess)
        return value, 2 * omega * slopes


class _Descent:
    """One block's point, with the momentum and the step size that carry over between rounds."""

    def __init__(self, point: Array, l1: float) -> None:
        self.point, self._previous, self._l1, self._size = point, point, l1, 1.0

    def step(self, smooth: Smooth, index: int) -> float:
        ahead = self.point + index / (index + 3) * (self.point - self._previous)
        value, gradient = smooth(ahead)
        for _ in range(_MOST_HALVINGS):
            point = ahead - self._size * gradient
            point = np.sign(point) * np.maximum(np.abs(point) - self._size * self._l1, 0)
            reached, move = smooth(point)[0], point - ahead
            if reached <= value + gradient @ move + move @ move / (2 * self._size):
                break
            self._size /= 2
        self._previous, self.point = self.point, point
        return reached

"""GBR as the KDD paper's code fits it, which is not the CRLR paper's algorithm."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.utils import check_random_state

from .._common import SUM_ERROR, Array, check_count
from ..programs import check_binary, check_size
from ._binary import LinearClassifier
from ._rmsprop import directions, rmsprop_step

#: The multipliers of the balance (times p), of (ΣW − n)² (times n) and of ‖β‖₁, and the step size.
_BALANCE, _TOTAL, _SPARSITY, _RATE = 1e4, 1e-3, 0.01, 1e-3


class AuthorsGBR(LinearClassifier):
    """Joint steps of RMSProp on G and β, for features of 0s and 1s. With W = G², it minimises::

        Σᵢ Wᵢ lossᵢ / ΣW  +  (10000 / p) Σⱼ ‖gapⱼ‖  +  (0.001 / n) (ΣW − n)²  +  0.01 ‖β‖₁

    gapⱼ is the treated minus the control weighted means of X₋ⱼ, and its norm is not squared. G
    starts from 1, and β and the free intercept from N(0, 1).

    Parameters
    ----------
    steps
        The number of steps, each at the rate 0.001.
    random_state
        The seed, or a random number generator.
    """

    def __init__(self, steps: int = 3000, random_state: Any = None) -> None:
        self.steps = steps
        self.random_state = random_state

    def _fit(self, X: Array, y: Array) -> None:
        check_binary(X, "Turn them into 0s and 1s first.")
        check_size(*X.shape)
        check_count("steps", self.steps, 1)
        n, p = X.shape
        point = np.append(np.ones(n), check_random_state(self.random_state).normal(size=p + 1))
        mean_square = np.ones_like(point)
        for _ in range(self.steps):
            point, mean_square = rmsprop_step(point, mean_square, gradient(X, y, point), _RATE)
        self.weights_, self.coef_, self.intercept_ = point[:n] ** 2, point[None, n:-1], point[-1:]


def gradient(X: Array, y: Array, point: Array) -> Array:
    """Of the objective, at the point that has G, then β, then the intercept."""
    n, p = X.shape
    G, beta = point[:n], point[n:-1]
    W, scores = G**2, X @ beta + point[-1]
    total, losses = W.sum(), np.logaddexp(0, (1 - 2 * y) * scores)
    in_W = (losses - W @ losses / total) / total + 2 * _TOTAL / n * (total - n)
    in_W += _BALANCE / p * _imbalance_gradient(X, W)
    in_scores = W * (expit(scores) - y) / total
    in_beta = X.T @ in_scores + _SPARSITY * np.sign(beta)
    return np.concatenate([2 * G * in_W, in_beta, [in_scores.sum()]])


def _imbalance_gradient(X: Array, W: Array) -> Array:
    """Of Σⱼ ‖gapⱼ‖, in W. A constant feature has no two groups, so it has no gap."""
    together = X.T @ (W[:, None] * X)
    ones, total = np.diag(together), W.sum()
    varies = np.minimum(ones, total - ones) > SUM_ERROR * total
    treated, control = (varies / np.where(varies, part, 1.0) for part in (ones, total - ones))
    treated_means, control_means = treated[:, None] * together, control[:, None] * (ones - together)
    along = directions((treated_means - control_means) * (1 - np.eye(len(ones))))
    # A row pulls its group's means towards itself, by one over that group's weight.
    treated_levels = treated * np.sum(along * treated_means, axis=1)
    control_levels = control * np.sum(along * control_means, axis=1)
    quadratic = np.einsum("ij,ij->i", X, X @ (along.T * (treated + control)))
    linear = X @ (control @ along + treated_levels + control_levels)
    return quadratic - linear + control_levels.sum()

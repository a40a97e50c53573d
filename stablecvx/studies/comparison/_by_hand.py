"""The test set's programs in plain CVXPY. Each is DWR, but for the change that its name gives."""

from __future__ import annotations

import cvxpy as cp
import numpy as np

from ..._common import Array
from ...datasets import make_selection_bias

CHANGES = ("loop", "pairs", "cap", "entropy", "huber", "poisson")
SIZES = ((100, 6), (300, 8))
#: The balance bound, as a share of the imbalance at uniform weights.
_SHARE = 0.3


def by_hand(change: str, n: int, p: int, seed: int) -> tuple[cp.Problem, cp.Variable]:
    """A new copy of the problem, and its weights."""
    data = make_selection_bias(n, p, random_state=seed)
    W, beta = cp.Variable(n, nonneg=True, name="W"), cp.Variable(p, name="beta")
    imbalance = _imbalance(change, data.X, W)
    at_uniform = _imbalance(change, data.X, cp.Constant(np.ones(n))).value
    constraints = [imbalance <= _SHARE * at_uniform, cp.sum(W) == n]
    if change == "entropy":
        constraints.append(-cp.sum(cp.entr(W)) / n <= 0.5)
    elif change == "trim":  # the weights may keep any quarter of the rows
        constraints.append(W <= 4)
    else:
        constraints.append(cp.sum_squares(W) / n <= 2)
    if change == "cap":
        constraints.append(W <= 2.5)
    losses = _losses(change, data.X @ beta, data.y, seed)
    return cp.Problem(cp.Minimize(W @ losses), constraints), W


def _imbalance(change: str, X: Array, W: cp.Expression) -> cp.Expression:
    n, p = X.shape
    if change == "loop":  # the paper's sum over j
        columns = [(X[:, j], np.delete(X, j, axis=1)) for j in range(p)]
        return sum(
            cp.sum_squares(cp.multiply(x, W) @ rest / n - (x @ W / n) * (rest.T @ W / n))
            for x, rest in columns
        )
    means = X.T @ W / n
    covariances = X.T @ cp.multiply(W[:, None], X) / n - cp.outer(means, means)
    pairs = cp.multiply(1 - np.eye(p), covariances)
    return cp.max(cp.abs(pairs)) if change == "pairs" else cp.sum_squares(pairs)


def _losses(change: str, prediction: cp.Expression, y: Array, seed: int) -> cp.Expression:
    if change == "poisson":
        counts = np.random.default_rng(seed).poisson(np.exp(y / 2))
        return cp.exp(prediction) - cp.multiply(counts, prediction)
    return cp.huber(y - prediction, 0.2) if change == "huber" else cp.square(y - prediction)

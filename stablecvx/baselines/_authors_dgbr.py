"""The algorithms of the code that DGBR's authors released, in single precision as there."""

from __future__ import annotations

from functools import partial
from importlib import import_module
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from .._common import Array, check_count
from ..deep import compiled
from ..programs import Network, check_binary, check_size
from ._binary import BinaryClassifier
from ._rmsprop import directions, rmsprop_step, squared_weights


class _Stage(NamedTuple):
    reconstruction: float
    decay: float
    rate: float


_UNWEIGHTED, _WEIGHTED = _Stage(10.0, 1e-4, 0.01), _Stage(15.0, 5e-4, 0.005)
#: The multiplier of (ΣW − n)², the least that a group's weight counts as, and the step size.
_TOTAL, _LEAST_GROUP, _RATE = 0.0011, 0.1, 0.005


class _Deep(BinaryClassifier):
    """A network p → h → h → h → p with h = p / 2, and a logistic model on its middle layer."""

    random_state: Any

    def _train(self, X: Array, y: Array, W: Array, stage: _Stage, steps: int, random: Any) -> None:
        check_count("steps", steps, 1)
        p, h = X.shape[1], max(X.shape[1] // 2, 1)
        layers = [
            (random.normal(size=shape), random.normal(size=shape[1]))
            for shape in pairwise([p, h, h, h, p])
        ]
        first = Network(layers[:2], layers[2:]), random.normal(size=h), random.normal()
        train = compiled(_training, stage, steps, double=False)
        self.network_, self.beta_, intercept = train(first, np.ascontiguousarray(X.T), y, W)
        self.intercept_ = float(intercept)

    def _log_odds(self, X: Array) -> Array:
        return self.network_.codes(X) @ self.beta_ + self.intercept_


class DLR(_Deep):
    """The network without balancing, trained from N(0, 1) values by RMSProp at the rate 0.01.

    It minimises mean log loss + (10 / h) mean squared reconstruction error + 1e-4 Σ ‖A‖².

    Parameters
    ----------
    steps
        The number of steps of RMSProp.
    random_state
        The seed, or a random number generator.
    """

    def __init__(self, steps: int = 3000, random_state: Any = None) -> None:
        self.steps = steps
        self.random_state = random_state

    def _fit(self, X: Array, y: Array) -> None:
        random = check_random_state(self.random_state)
        self._train(X, y, np.ones(len(X)), _UNWEIGHTED, self.steps, random)


class AuthorsDGBR(_Deep):
    """Three stages of RMSProp, each run once, for as long as ``steps`` says.

    1. `DLR`'s network is trained.
    2. With W = G², G minimises the unsquared balance norms of its codes plus 0.0011 (ΣW − n)².
    3. A fresh network minimises the weighted mean log loss + (15 / h) mean (W error)² +
       5e-4 Σ ‖A‖².

    Parameters
    ----------
    steps
        The number of steps in each stage.
    random_state
        The seed, or a random number generator.
    """

    def __init__(
        self, steps: tuple[int, int, int] = (2000, 4000, 4000), random_state: Any = None
    ) -> None:
        self.steps = steps
        self.random_state = random_state

    def _fit(self, X: Array, y: Array) -> None:
        check_binary(X, "Turn them into 0s and 1s first.")
        check_size(*X.shape)
        (first, second, third), random = self.steps, check_random_state(self.random_state)
        self._train(X, y, np.ones(len(X)), _UNWEIGHTED, first, random)
        codes = np.ascontiguousarray(self.network_.masked_codes(X).mT, np.float32)
        gradient = partial(weight_gradient, codes, np.array([X.T, 1 - X.T], np.float32))
        self.weights_ = squared_weights(gradient, len(X), _RATE, second)
        self._train(X, y, self.weights_, _WEIGHTED, third, random)


def weight_gradient(codes: Array, groups: Array, W: Array) -> Array:
    """Of stage 2. ``codes`` has shape (p, h, n), and ``groups`` (2, p, n), treated first."""
    w = W.astype(codes.dtype)
    totals = groups @ w
    scales = np.array([[1], [-1]], codes.dtype) / np.maximum(totals, _LEAST_GROUP)
    contrasts = np.einsum("gj,gjn->jn", scales, groups)
    gaps = (codes @ (contrasts * w)[:, :, None])[:, :, 0]
    along = (directions(gaps)[:, None, :] @ codes)[:, 0]
    through_totals = np.einsum("gjn,jn->gj", groups, along * w) * scales * np.abs(scales)
    imbalance = np.einsum("jn,jn->n", contrasts, along)
    imbalance -= np.tensordot(through_totals * (totals > _LEAST_GROUP), groups)
    return imbalance + 2 * _TOTAL * (W.sum() - len(W))


def _training(jax: Any, stage: _Stage, steps: int) -> Any:
    xp, flatten = jax.numpy, import_module("jax.flatten_util").ravel_pytree

    def train(first: Any, columns: Any, y: Any, W: Any) -> Any:
        X, (start, unflatten) = columns.T, flatten(first)

        def objective(vector: Any) -> Any:
            network, beta, intercept = unflatten(vector)
            losses = xp.logaddexp(0, (1 - 2 * y) * (network.codes(X) @ beta + intercept))
            errors = stage.reconstruction / len(beta) * (W**2 @ network.errors(X)) / X.size
            return W @ losses / W.sum() + errors + stage.decay * network.size()

        def step(_: Any, state: Any) -> Any:
            vector, mean_square = state
            return rmsprop_step(vector, mean_square, jax.grad(objective)(vector), stage.rate)

        return unflatten(jax.lax.fori_loop(0, steps, step, (start, xp.ones_like(start)))[0])

    return train

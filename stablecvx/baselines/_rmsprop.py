"""Full-batch RMSProp, as the authors' code for DWR and DGBR runs it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._common import Array

#: The mean square of the gradient starts at 1, and keeps this share of itself at each step.
_DECAY = 0.9
#: This is added under the root, so that a gradient of 0 divides nothing by 0.
_FLOOR = 1e-10


def rmsprop_step(x: Any, mean_square: Any, gradient: Any, rate: float) -> tuple[Any, Any]:
    """The next point and mean square, for NumPy's arrays or JAX's."""
    mean_square = _DECAY * mean_square + (1 - _DECAY) * gradient**2
    return x - rate * gradient / (mean_square + _FLOOR) ** 0.5, mean_square


def squared_weights(gradient: Callable[[Array], Array], n: int, rate: float, steps: int) -> Array:
    """Descend on G from 1, given the gradient in W = G². Returns W."""
    G, mean_square = np.ones(n), np.ones(n)
    for _ in range(steps):
        G, mean_square = rmsprop_step(G, mean_square, 2 * G * gradient(G**2), rate)
    return G**2


def directions(rows: Array) -> Array:
    """The gradient of the sum of the rows' unsquared norms."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.divide(rows, lengths, out=np.zeros_like(rows), where=lengths > 0)

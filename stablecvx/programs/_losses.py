"""The two losses, as functions of the linear predictor, one value for each row."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from ._design import Array


class Loss(Protocol):
    quadratic: bool
    negligible: float  # a mean loss that is zero for all purposes

    def values(self, eta: Array) -> Array: ...

    def derivatives(self, eta: Array) -> tuple[Array, Array | float]:
        """The first and second derivatives in ``eta``."""

    def separated(self, eta: Array, w: Array) -> bool:
        """Whether scaling ``eta`` up lowers the weighted loss without end."""


class SquaredLoss:
    quadratic = True

    def __init__(self, y: Array) -> None:
        self.y = y
        self.negligible = 1e-11 * float(y.var()) + 1e-28 * float(y @ y) / len(y) + 1e-300

    def values(self, eta: Array) -> Array:
        return np.square(eta - self.y)

    def derivatives(self, eta: Array) -> tuple[Array, float]:
        return 2 * (eta - self.y), 2.0

    def separated(self, eta: Array, w: Array) -> bool:
        return False


class LogisticLoss:
    quadratic = False
    negligible = 1e-8

    def __init__(self, y: Array) -> None:
        self.sign = 1 - 2 * y

    def values(self, eta: Array) -> Array:
        # Several times faster than logaddexp, and as safe from overflow.
        return np.maximum(self.sign * eta, 0) + np.log1p(np.exp(-np.abs(eta)))

    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        wrong = 1 / (1 + np.exp(np.minimum(-self.sign * eta, 700)))
        return self.sign * wrong, wrong * (1 - wrong)

    def separated(self, eta: Array, w: Array) -> bool:
        return bool(np.all((self.sign * eta)[w > 1e-6] < 0))

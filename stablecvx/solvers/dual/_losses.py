"""Fast twins of the squared and the logistic loss of a marked linear predictor."""

from __future__ import annotations

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from ...common import Array, Matrix
from ...programs import Predictor, structure_of
from ...steps import DerivedLoss, LinearTerm, Loss, Model, summands, triangular_factor
from ._products import Products

#: Beyond this, the exponential function overflows.
_LARGEST_EXPONENT = 700


def loss_twin(loss: DerivedLoss, atom: Any, products_of: Callable[[Matrix], Products]) -> Loss:
    """A twin if the loss is written as one of the papers' is, and else the loss itself."""
    inner, data = atom.args[0], None
    kind: type[LossTwin] | None = None
    if isinstance(atom, cp.logistic) and isinstance(inner, cp.multiply):
        kind, (data, inner) = _Logistic, inner.args
    elif not isinstance(atom, cp.logistic):
        pieces = summands(inner, lambda node: structure_of(node) is not None)
        if [factor for factor, _ in pieces] == [1, -1]:
            kind, (data, inner) = _Squared, (node for _, node in pieces)
    predictor = structure_of(inner)
    if kind is None or not isinstance(predictor, Predictor) or not isinstance(data, cp.Constant):
        return loss
    expected = [x.id for x in (predictor.intercept, predictor.beta) if x is not None]
    same = [x.id for x in loss.variables] == expected and loss.free == len(expected) - 1
    if not (same and loss.rows and loss.rows[0][0] == 1):
        return loss
    return kind(loss, products_of(predictor.X), predictor.origin, data.value)


class LossTwin(Loss):
    """The predictor is ``intercept + (mean + scale * design.F[:-1].T) @ beta``."""

    smooth = True

    def __init__(self, loss: DerivedLoss, products: Products, origin: Array, data: Array) -> None:
        self._loss, self.products, self.design, self._data = loss, products, products.f, data
        self.scale, self.mean = self.design.scale * self.design.varies, self.design.mean + origin
        self._last: deque[tuple[Array, Array]] = deque(maxlen=2)

    @property
    def stated(self) -> DerivedLoss:
        return self._loss

    def _predictor(self, theta: Array) -> Array:
        known = next((each for each in self._last if each[0] is theta), None)
        if known is None:
            free, beta = self._loss.free, theta[self._loss.free :]
            factors = np.empty(len(beta) + 1)
            factors[:-1], factors[-1] = self.scale * beta, self.mean @ beta + theta[:free].sum()
            self._last.append(known := (theta, self.design.times(factors)))
        return known[1]

    @cached_property
    def _change(self) -> tuple[Array, Array]:
        """The rows of F that vary, with the row of ones first, and the map from θ to their factors.

        In that order the map keeps a factor triangular.
        """
        change = np.zeros((self.design.p + 1, self.design.p + 1))
        change[:-1, 1:], change[-1] = np.diag(self.scale), np.append(1.0, self.mean)
        order = np.r_[self.design.p, np.flatnonzero(self.design.varies)]
        return order, change[order, 1 - self._loss.free :]

    def derivatives(self, W: Array, theta: Array) -> tuple[Array, Array]:
        """The weighted loss's first and second derivative in each row's predictor."""
        first, second = self._derivatives(self._predictor(theta))
        first *= W
        return first, W * second

    @abstractmethod
    def _values(self, eta: Array) -> Array: ...

    @abstractmethod
    def _derivatives(self, eta: Array) -> tuple[Array, Array | float]:
        """Each row's first and second derivative in its predictor."""

    def at(self, theta: Array) -> LinearTerm:
        return LinearTerm(self._values(self._predictor(theta)))

    def model(self, W: Array, theta: Array) -> Model:
        design, (order, change) = self.design, self._change
        first, curvature = self.derivatives(W, theta)
        # For DWR, the weight step has just asked for the Gram matrix of these very weights.
        gram = 2 * self.products.gram(W) if self.quadratic else self.products.rough_gram(curvature)
        gram = gram[order][:, order] * design.n

        def blocks() -> Iterator[Array]:
            rows, size = np.flatnonzero(curvature), max(design.block_rows, 4 * design.p)
            for some in np.split(rows, range(size, len(rows), size)):
                yield (design.block(some)[order] * np.sqrt(curvature[some])).T

        factor = triangular_factor(gram, blocks) @ change
        if not self._loss.free or len(factor) < len(theta):
            padded: Array = np.vstack([factor, np.zeros((len(theta), len(theta)))])
            factor = np.asarray(np.linalg.qr(padded, mode="r"))
        sizes = np.sqrt(gram.diagonal()) @ np.abs(change[:, self._loss.free :])
        gradient = design.sums(first)[order] @ change
        return Model.of(theta, factor, gradient, self._loss.free, sizes)


class _Squared(LossTwin):
    quadratic = True

    def _values(self, eta: Array) -> Array:
        return np.square(eta - self._data)

    def _derivatives(self, eta: Array) -> tuple[Array, float]:
        return 2 * (eta - self._data), 2.0


class _Logistic(LossTwin):
    quadratic = False

    def _values(self, eta: Array) -> Array:
        # Several times faster than logaddexp, and as safe from overflow.
        margin = self._data * eta
        return np.maximum(margin, 0) + np.log1p(np.exp(-np.abs(margin)))

    def _derivatives(self, eta: Array) -> tuple[Array, Array]:
        wrong = 1 / (1 + np.exp(np.minimum(-self._data * eta, _LARGEST_EXPONENT)))
        slope = self._data * wrong
        return slope, slope * (self._data - slope)

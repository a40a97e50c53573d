"""Fast twins of the squared and the logistic loss of a marked linear predictor."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import cvxpy as cp
import numpy as np

from ...common import Array
from ...programs import Predictor, structure_of
from ...steps import DerivedLoss, LinearTerm, Loss, Model, summands, triangular_factor
from ._design import Design

#: Beyond this, the exponential function overflows.
_LARGEST_EXPONENT = 700


def loss_twin(loss: DerivedLoss, atom: Any, design_of: Callable[[Array], Design]) -> Loss:
    """A twin if the loss is written as one of the papers' is, and else the loss itself."""
    inner, data = atom.args[0], None
    kind: type[_LossTwin] | None = None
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
    return kind(loss, design_of(predictor.X), predictor.origin, data.value)


class _LossTwin(Loss):
    smooth = True

    def __init__(self, loss: DerivedLoss, design: Design, origin: Array, data: Array) -> None:
        self._loss, self._design, self._data = loss, design, data
        # The predictor is `(change @ theta) @ design.F`.
        change = np.zeros((design.p + 1, design.p + 1))
        change[:-1, 1:] = np.diag(design.scale * design.varies)
        change[-1] = 1.0, *(design.mean + origin)
        self._change = change[:, 1 - loss.free :]
        # With the row of ones first, that change of variables keeps a factor triangular.
        self._order = np.r_[design.p, np.flatnonzero(design.varies)]
        self._last: tuple[Array | None, Array] = None, np.empty(0)

    @property
    def stated(self) -> DerivedLoss:
        return self._loss

    def _predictor(self, theta: Array) -> Array:
        if theta is not self._last[0]:
            self._last = theta, (self._change @ theta) @ self._design.F
        return self._last[1]

    @abstractmethod
    def _values(self, eta: Array) -> Array: ...

    @abstractmethod
    def _derivatives(self, eta: Array) -> tuple[Array, Array | float]:
        """Each row's first and second derivative in its predictor."""

    def at(self, theta: Array) -> LinearTerm:
        return LinearTerm(self._values(self._predictor(theta)))

    def model(self, W: Array, theta: Array) -> Model:
        design, (first, second) = self._design, self._derivatives(self._predictor(theta))
        curvature, order = W * second, self._order
        gram = design.gram(curvature)[order][:, order] * design.n

        def blocks() -> Iterator[Array]:
            for start in range(0, design.n, design.block_rows):
                rows = slice(start, start + design.block_rows)
                yield (design.F[order, rows] * np.sqrt(curvature[rows])).T

        factor = triangular_factor(gram, blocks) @ self._change[order]
        if not self._loss.free or len(factor) < len(theta):
            padded: Array = np.vstack([factor, np.zeros((len(theta), len(theta)))])
            factor = np.asarray(np.linalg.qr(padded, mode="r"))
        sizes = np.sqrt(gram.diagonal()) @ np.abs(self._change[order, self._loss.free :])
        gradient = design.F @ (W * first) @ self._change
        return Model.of(theta, factor, gradient, self._loss.free, sizes)


class _Squared(_LossTwin):
    quadratic = True

    def _values(self, eta: Array) -> Array:
        return np.square(eta - self._data)

    def _derivatives(self, eta: Array) -> tuple[Array, float]:
        return 2 * (eta - self._data), 2.0


class _Logistic(_LossTwin):
    quadratic = False

    def _values(self, eta: Array) -> Array:
        # Several times faster than logaddexp, and as safe from overflow.
        margin = self._data * eta
        return np.maximum(margin, 0) + np.log1p(np.exp(-np.abs(margin)))

    def _derivatives(self, eta: Array) -> tuple[Array, Array]:
        wrong = 1 / (1 + np.exp(np.minimum(-self._data * eta, _LARGEST_EXPONENT)))
        slope = self._data * wrong
        return slope, slope * (self._data - slope)

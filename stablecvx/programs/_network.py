"""DGBR's auto-encoder. The formulas work on NumPy arrays, and on JAX's for their derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

Layers = Sequence[tuple[Any, Any]]


class Network(NamedTuple):
    """Each layer is a matrix A and a bias b, and maps a row x to ``sigmoid(x @ A + b)``.

    Attributes
    ----------
    encoder
        The layers from the features to the codes, each a pair (A, b).
    decoder
        The layers from the codes back to the features.
    """

    encoder: Layers
    decoder: Layers

    def codes(self, X: Any) -> Any:
        """φ(X), of shape (n, h)."""
        return _through(self.encoder, X.T).T

    def masked_codes(self, X: Any) -> Any:
        """φ(X₋ⱼ) for each j, of shape (p, n, h)."""
        (A, b), *rest = self.encoder
        first = _sigmoid(A.T @ X.T + b[:, None] - A[:, :, None] * X.T[:, None, :])
        return _through(rest, first).mT

    def errors(self, X: Any) -> Any:
        """‖Xᵢ − X̂ᵢ‖² for each row."""
        return ((X.T - _through([*self.encoder, *self.decoder], X.T)) ** 2).sum(axis=0)

    def size(self) -> Any:
        """Σₖ (‖A⁽ᵏ⁾‖² + ‖Â⁽ᵏ⁾‖²). The biases are free."""
        return sum((A**2).sum() for A, _ in (*self.encoder, *self.decoder))


def _sigmoid(x: Any) -> Any:
    return (1 + x.__array_namespace__().tanh(x / 2)) / 2


def _through(layers: Layers, columns: Any) -> Any:
    """With a column for each sample, the derivatives of narrow layers take a third of the time."""
    for A, b in layers:
        columns = _sigmoid(A.T @ columns + b[:, None])
    return columns

"""DGBR's auto-encoder. The formulas work on NumPy arrays, and on JAX's for their derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

Layers = Sequence[tuple[Any, Any]]


class Network(NamedTuple):
    """Each layer is a matrix A and a bias b, and maps a row x to ``sigmoid(x @ A + b)``."""

    encoder: Layers
    decoder: Layers

    def codes(self, X: Any) -> Any:
        """φ(X), of shape (n, h)."""
        return _through(self.encoder, X)

    def masked_codes(self, X: Any) -> Any:
        """φ(X₋ⱼ) for each j, of shape (p, n, h)."""
        (A, b), *rest = self.encoder
        return _through(rest, _sigmoid(X @ A + b - X.T[:, :, None] * A[:, None, :]))

    def errors(self, X: Any) -> Any:
        """‖Xᵢ − X̂ᵢ‖² for each row."""
        return ((X - _through(self.decoder, self.codes(X))) ** 2).sum(axis=1)

    def size(self) -> Any:
        """Σₖ (‖A⁽ᵏ⁾‖² + ‖Â⁽ᵏ⁾‖²). The biases are free."""
        return sum((A**2).sum() for A, _ in (*self.encoder, *self.decoder))


def _sigmoid(x: Any) -> Any:
    return (1 + x.__array_namespace__().tanh(x / 2)) / 2


def _through(layers: Layers, rows: Any) -> Any:
    for A, b in layers:
        rows = _sigmoid(rows @ A + b)
    return rows

"""Anderson extrapolation of a fixed-point iteration."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from ..common import Array

_DEPTH = 10  # past rounds
#: Directions in which past rounds differ by less than this, relatively, are noise.
_RCOND = 1e-6
#: If a round leaves more than this fraction of the squared residual, it is not contracting.
_NO_CONTRACTION = 0.8


class Anderson:
    """``image`` maps a change of state to the coordinates in which its length is measured."""

    def __init__(self, image: Callable[[Array], Array]) -> None:
        self._image = image
        self._last: tuple[Array, Array] | None = None  # an output and its residual
        #: The differences between successive outputs and residuals, and the latter's products.
        self._moves: Array = np.empty(0)
        self._changes: Array = np.empty(0)
        self._gram = np.zeros((_DEPTH, _DEPTH))
        self._count, self._before = 0, 0.0

    def clear(self) -> None:
        self._last, self._count = None, 0

    def record(self, source: Array, output: Array) -> None:
        residual = self._image(output - source)
        if self._last is not None:
            if not self._moves.size:
                self._moves, self._changes = (
                    np.empty((_DEPTH, len(x))) for x in (output, residual)
                )
            at, self._count = self._count % _DEPTH, self._count + 1
            np.subtract(output, self._last[0], out=self._moves[at])
            change = np.subtract(residual, self._last[1], out=self._changes[at])
            products = self._changes[: self._count] @ change
            self._gram[at, : self._count] = self._gram[: self._count, at] = products
            self._before = float(self._last[1] @ self._last[1])
        self._last = output, residual

    @property
    def _reverses(self) -> bool:
        """Whether the last round went back on the one before, and about as far."""
        if self._last is None or not self._count:
            return False
        residual = self._last[1]
        squared, along = residual @ residual, self._changes[(self._count - 1) % _DEPTH] @ residual
        return bool(along > squared > _NO_CONTRACTION * self._before)

    def propose(self) -> Array | None:
        """The mixture of past outputs whose residual is least, once there are two."""
        if self._last is None or not self._count:
            return None
        (output, residual), used = self._last, slice(self._count)
        values, vectors, _ = lapack.dsyevd(self._gram[used, used])
        kept = values > _RCOND**2 * values[-1]
        along = (self._changes[used] @ residual) @ vectors[:, kept]
        jump = -(vectors[:, kept] @ (along / values[kept])) @ self._moves[used]
        # Where the iteration moves away from a saddle, the mixture points back at it. Momentum
        # speeds it on its way instead, unless it is only swinging from side to side.
        if residual @ residual > _NO_CONTRACTION * self._before and not self._reverses:
            move = self._moves[(self._count - 1) % _DEPTH]
            if self._image(jump) @ residual < 0 < self._image(move) @ residual:
                jump = move
        return output + jump

"""Anderson extrapolation of a fixed-point iteration."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

import numpy as np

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
        self._outputs: deque[Array] = deque(maxlen=_DEPTH + 1)
        self._residuals: deque[Array] = deque(maxlen=_DEPTH + 1)

    def clear(self) -> None:
        self._outputs.clear()
        self._residuals.clear()

    def record(self, source: Array, output: Array) -> None:
        self._outputs.append(output)
        self._residuals.append(self._image(output - source))

    def propose(self) -> Array | None:
        """The mixture of past outputs whose residual is least, once there are two."""
        if len(self._outputs) < 2:
            return None
        changes, moves = (
            np.diff(np.array(past), axis=0) for past in (self._residuals, self._outputs)
        )
        residual = self._residuals[-1]
        jump = -np.linalg.lstsq(changes.T, residual, rcond=_RCOND)[0] @ moves
        # Where the iteration moves away from a saddle, the mixture points back at it. Momentum
        # speeds it on its way instead.
        if self._image(jump) @ residual < 0 < self._image(moves[-1]) @ residual:
            before = self._residuals[-2]
            if residual @ residual > _NO_CONTRACTION * (before @ before):
                jump = moves[-1]
        return self._outputs[-1] + jump

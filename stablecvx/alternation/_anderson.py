"""Anderson extrapolation of a fixed-point iteration."""

from __future__ import annotations

from collections import deque

import numpy as np

from ..programs._design import Array


class Anderson:
    def __init__(self, depth: int = 6) -> None:
        self._outputs: deque[Array] = deque(maxlen=depth + 1)
        self._residuals: deque[Array] = deque(maxlen=depth + 1)

    def clear(self) -> None:
        self._outputs.clear()
        self._residuals.clear()

    def record(self, output: Array, residual: Array) -> None:
        """Note what the map returned, and a linear image of its output minus its input."""
        self._outputs.append(output)
        self._residuals.append(residual)

    def propose(self) -> Array | None:
        """The mixture of past outputs whose residual is least, once there are two."""
        if len(self._outputs) < 2:
            return None
        changes = np.diff(np.array(self._residuals), axis=0)
        mixture = np.linalg.lstsq(changes.T, self._residuals[-1], rcond=1e-6)[0]
        return self._outputs[-1] - mixture @ np.diff(np.array(self._outputs), axis=0)

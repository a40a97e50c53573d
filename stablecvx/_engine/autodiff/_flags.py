"""A large matrix of 0s and 1s, as a CVXPY constant that takes a byte for each entry."""

from __future__ import annotations

import cvxpy as cp
import numpy as np

from ..._common import Array


class Flags(cp.Constant):
    """CVXPY gets floating point whenever it asks for the value. A tape reads ``flags`` itself."""

    def __init__(self, flags: Array, name: str) -> None:
        self.flags = flags
        super().__init__(np.broadcast_to(1.0, flags.shape).data, name=name)

    def is_real(self) -> bool:
        return True

    def is_imag(self) -> bool:
        return False

    def is_complex(self) -> bool:
        return False

    @property
    def value(self) -> Array:
        return self.flags.astype(float)

"""Coordinates for the coefficients in which each direction matters about as much as any other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from ..common import Array

#: A direction is *flat* if it moves the forms by less than the first fraction of what one unknown
#: does. Below the second it does not move them at all, but for rounding error.
_FLAT, _NULL = 1e-2, 1e-13


@dataclass(frozen=True)
class Frame:
    """A move of order 1 is multiplied by ``sizes``, after it is stretched along flat directions.

    A column far from the origin makes one such direction with the intercept. A solver would not
    notice what can be gained along it.
    """

    sizes: Array
    flat: Any = None  # a sparse matrix with orthonormal rows
    stretches: Any = None

    @classmethod
    def of(
        cls, sizes: Array, columns: Sequence[int], slopes: Array, too_far: Callable[[Array], bool]
    ) -> Frame:
        """``slopes`` are those of the forms in some ``columns``, and are of order 1."""
        _, singular, vectors = np.linalg.svd(slopes, full_matrices=False)
        is_flat = (singular > _NULL) & (singular < _FLAT)
        flat = np.zeros((np.count_nonzero(is_flat), len(sizes)))
        flat[:, columns], stretches = vectors[is_flat], 1 / singular[is_flat]
        for at, direction in enumerate(flat * sizes):
            while stretches[at] > 1 and too_far(stretches[at] * direction):
                stretches[at] = max(stretches[at] / 10, 1.0)
        return (
            cls(sizes, sparse.csr_array(flat), stretches) if np.any(stretches > 1) else cls(sizes)
        )

    def stretched(self, move: Any) -> Any:
        """For a vector of numbers, or a CVXPY expression."""
        if self.flat is None:
            return move
        return move + (self.flat.T @ sparse.diags_array(self.stretches - 1)) @ (self.flat @ move)

    def as_far_as(self, theta: Array) -> Frame:
        """The same, stretched no further than θ itself lies along each direction."""
        if self.flat is None:
            return self
        reach = np.abs(self.flat @ (theta / self.sizes))
        return replace(self, stretches=np.clip(reach, 1.0, self.stretches))

    @property
    def extents(self) -> Array:
        """How far a move of order 1 takes each unknown."""
        if self.flat is None:
            return self.sizes
        return self.sizes * np.sqrt(1 + (self.stretches**2 - 1) @ self.flat**2)

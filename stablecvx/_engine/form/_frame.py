"""Coordinates for the coefficients in which each direction matters about as much as any other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ..._common import Array

#: A direction is *flat* if it moves the arguments by less than the first fraction of what one
#: unknown does. Below the second it does not move them at all, but for rounding error.
_FLAT, NULL = 1e-2, 1e-13


@dataclass(frozen=True)
class Frame:
    """A move of order 1 is stretched along the flat directions, and then multiplied by ``sizes``.

    A column far from the origin makes such a direction with the intercept, and so do columns that
    are nearly equal. A solver would not notice what can be gained along it.
    """

    sizes: Array
    flat: Any = None  # a sparse matrix with orthonormal rows
    stretches: Any = None
    #: The part of the stretches that only makes up for the columns' distance from the origin.
    for_origin: Any = None

    @classmethod
    def of(
        cls, sizes: Array, columns: Sequence[int], slopes: Array, too_far: Callable[[Array], bool]
    ) -> Frame:
        """``slopes`` are those of the arguments in some ``columns``, and are of order 1."""
        _, singular, vectors = np.linalg.svd(slopes, full_matrices=False)
        is_flat = (singular > NULL) & (singular < _FLAT)
        flat = np.zeros((np.count_nonzero(is_flat), len(sizes)))
        flat[:, columns], stretches = vectors[is_flat], 1 / singular[is_flat]
        for at, direction in enumerate(flat * sizes):
            while stretches[at] > 1 and too_far(stretches[at] * direction):
                stretches[at] = max(stretches[at] / 10, 1.0)
        if not np.any(stretches > 1):
            return cls(sizes)
        # The rows' signs may differ, as they do in a classifier's margins.
        spreads = np.linalg.norm(np.abs(slopes) - np.abs(slopes).mean(axis=0), axis=0)
        alone = np.maximum(np.linalg.norm(vectors[is_flat] * spreads, axis=1), NULL)
        return cls(sizes, sparse.csr_array(flat), stretches, np.clip(1 / alone, 1.0, stretches))

    def stretched(self, move: Any) -> Any:
        """For a vector of numbers, or a CVXPY expression."""
        if self.flat is None:
            return move
        return move + (self.flat.T @ sparse.diags_array(self.stretches - 1)) @ (self.flat @ move)

    @property
    def typical(self) -> Frame:
        """For typical points. These do not go far merely because two columns are nearly equal."""
        return Frame(self.sizes, self.flat, self.for_origin, self.for_origin)

    @property
    def extents(self) -> Array:
        """How far a move of order 1 takes each unknown."""
        if self.flat is None:
            return self.sizes
        return self.sizes * np.sqrt(1 + (self.stretches**2 - 1) @ self.flat**2)

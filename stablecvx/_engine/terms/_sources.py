"""Read a balance term's sources as weighted sums of columns, and of products of two columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..._common import SUM_ERROR, Array, Matrix
from ..autodiff import GramProduct, Tape, flatten
from ..boundary import Node
from ..moments import Columns, merge_columns


class WeightedSum(NamedTuple):
    """``factor * left.T @ diag(W) @ right``. A side that is None is a column of ones."""

    left: Matrix | None
    right: Matrix | None
    factor: float

    @property
    def has_pairs(self) -> bool:
        return self.left is not None and self.right is not None


class Pairs(NamedTuple):
    """The columns that some sources multiply, merged into the two matrices Z and F.

    ``sides`` has, for each of those sources, how its left and its right side follow from them.
    """

    Z: Matrix
    F: Matrix
    sides: list[tuple[Columns, Columns]]

    @classmethod
    def apart(cls, sums: Sequence[WeightedSum]) -> Pairs:
        """Z has the columns of the left sides, and F those of the right."""
        Z, left = merge_columns([each.left for each in sums])
        F, right = merge_columns([each.right for each in sums])
        return cls(Z, F, list(zip(left, right)))

    @classmethod
    def together(cls, sums: Sequence[WeightedSum]) -> Pairs:
        """Z is F, and has the columns of both sides."""
        F, columns = merge_columns([side for each in sums for side in (each.left, each.right)])
        return cls(F, F, list(zip(columns[::2], columns[1::2])))


def as_weighted_sum(source: Node, W: cp.Variable) -> WeightedSum | None:
    """What a source is, or None if it is some other affine function of W."""
    if (product := GramProduct.match(source)) is None:
        return None
    if (slopes := _slopes(product.args[0], W)) is None:
        return None
    left, right = product.left, product.right
    if np.ptp(slopes) == 0:
        return WeightedSum(left, right, product.factor * float(slopes[0]))
    if left is None:
        left = slopes[:, None]
    else:
        right = slopes[:, None] if right is None else sparse.diags_array(slopes) @ right
    return WeightedSum(left, right, product.factor)


def _slopes(vector: Node, W: cp.Variable) -> Array | None:
    """s, if the vector is ``s * W`` entry by entry."""
    if vector is W or (isinstance(vector, cp.reshape) and vector.args[0] is W):
        return np.ones(1)
    if vector.size != W.size:
        return None
    tape, random = Tape(vector, [W]), np.random.default_rng(0).uniform(1, 2, W.size)
    slopes, expected = (flatten([tape.value([at])]) for at in (np.ones(W.size), random))
    same = np.all(np.abs(slopes * random - expected) <= SUM_ERROR * np.abs(expected))
    return slopes if same else None

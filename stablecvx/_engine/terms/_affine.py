"""Affine functions of the weights, and their squared norms."""

from __future__ import annotations

from functools import cached_property

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..._common import Array, dense
from ..autodiff import affine_map
from ..boundary import Node
from ..moments import MatrixMoments
from ._base import SquaredNorm
from ._divergence import Divergence


class Affine:
    """An expression as ``matrix @ w + offset``, where ``W = unit * w``.

    The matrix is sparse, unless it is one row of several entries.
    """

    def __init__(self, expression: Node, W: cp.Variable, unit: float = 1.0) -> None:
        self.matrix, self.offset = affine_map(expression, W)
        if unit != 1:
            self.matrix = unit * self.matrix
        is_one_row = not sparse.issparse(self.matrix)
        #: Whether it is a function of the weights' total alone.
        self.is_total = is_one_row and np.ptp(self.matrix) == 0 != self.matrix[0, 0]
        if self.is_total:  # one number stands for the row, which saves memory on long data
            self.matrix = np.broadcast_to(float(self.matrix[0, 0]), self.matrix.shape)
        elif is_one_row and np.count_nonzero(self.matrix) == 1:
            self.matrix = sparse.csr_array(self.matrix)

    def times(self, w: Array) -> Array:
        return self.matrix[:, 0] * w.sum() if self.is_total else self.matrix @ w

    def __call__(self, w: Array) -> Array:
        return self.times(w) + self.offset

    def rows(self, mask: Array) -> Array:
        return dense(self.matrix if mask.all() else self.matrix[mask])

    @cached_property
    def entrywise(self) -> bool:
        """Whether no row involves more than one weight."""
        return sparse.issparse(self.matrix) and bool(np.all(np.diff(self.matrix.indptr) <= 1))

    @cached_property
    def level(self) -> float | None:
        """If it is one row of entries of one sign: the positive weight that makes it 0."""
        if sparse.issparse(self.matrix) or self.matrix.min() < 0 < self.matrix.max():
            return None
        total = self.matrix.sum()
        return float(-self.offset[0] / total) if self.offset[0] * total < 0 else None

    @cached_property
    def lengths(self) -> Array:
        """How much each row can change when every weight moves by 1."""
        sums = abs(self.matrix).sum(axis=1)
        return np.where(sums > 0, sums, 1.0)

    @cached_property
    def sizes(self) -> Array:
        """Each row's root mean square."""
        squares = (self.matrix**2).sum(axis=1) / self.matrix.shape[1]
        return np.where(squares > 0, np.sqrt(squares), 1.0)

    @cached_property
    def moment_map(self) -> MatrixMoments:
        """The rows, each divided by its size."""
        return MatrixMoments(sparse.diags_array(1 / self.sizes) @ self.matrix)


class AffineNorm(SquaredNorm):
    """``‖affine(W)‖²``, such as the printed bound on the weights' total."""

    def __init__(self, inner: Node, affine: Affine) -> None:
        self.inner, self.affine, self.residuals = inner, affine, len(affine.offset)
        self.natural_size = float(np.linalg.norm(abs(affine.matrix).sum(axis=1))) or 1.0

    def moments(self, w: Array) -> Array:
        return self.affine.times(w)

    def residual(self, moments: Array) -> Array:
        return moments + self.affine.offset

    def gradient(self, moments: Array) -> Array:
        return np.ravel(2 * self.residual(moments) @ self.affine.matrix)

    def jacobian(self, moments: Array, entries: Array) -> Array:
        return self.affine.rows(entries)

    @property
    def separable(self) -> bool:
        return self.affine.entrywise

    @cached_property
    def curvature(self) -> Array | float:
        # One row spreads its curvature over all the weights, which leaves none to speak of.
        return 0.0 if self.residuals == 1 else 2 * (self.affine.matrix**2).sum(axis=0)

    @cached_property
    def divergence(self) -> Divergence | None:
        matrix, offset = self.affine.matrix, self.affine.offset
        if not (self.affine.entrywise and matrix.nnz):
            return None
        squares = (matrix**2).sum(axis=0)
        centre = -(offset @ matrix) / np.where(squares > 0, squares, 1.0)
        least = float(np.sum(self.affine(centre) ** 2))
        return Divergence(2 * squares, centre if centre.any() else 0.0, least=least)
